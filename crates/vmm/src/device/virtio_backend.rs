//! A custom virtio device's timer, and its hooks for the guest's start and stop.

use core::marker::PhantomData;

#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::Archive;
use hardtack_vdev::virtio::{Device, VirtioPci};

use crate::machine::device::{DeviceIo, PollReason, Status};
use crate::machine::virtio::VirtioBackend;

pub(super) struct Custom<D> {
    pub is_started: bool,
    pub device: PhantomData<D>,
}

impl<D: Device + Send + 'static> VirtioBackend for Custom<D> {
    type Device = D;

    fn update(&mut self, pci: &mut VirtioPci<D>, io: &dyn DeviceIo) -> Status {
        Status { deadline: pci.device_mut().timer_deadline(io.now()), ..Status::IDLE }
    }

    fn poll(&mut self, pci: &mut VirtioPci<D>, reason: PollReason, io: &dyn DeviceIo) {
        let (device, now) = (pci.device_mut(), io.now());
        if reason == PollReason::Start {
            self.is_started = true;
            device.guest_started(now);
        } else if now >= device.timer_deadline(now) {
            device.timer_expired(now);
            (0..D::QUEUES).for_each(|queue| pci.wake(queue));
        }
    }

    fn quiesce(&mut self, pci: &mut VirtioPci<D>) -> Result<(), &'static str> {
        if core::mem::take(&mut self.is_started) {
            pci.device_mut().guest_stopped();
        }
        Ok(())
    }

    #[cfg(any(test, feature = "handover"))]
    fn can_be_saved(device: &mut D) -> bool {
        device.saved_state().is_some()
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, device: &mut D, archive: &mut Archive) {
        super::mapped::visit_state(device.saved_state(), archive);
        self.is_started = archive.is_sound();
    }
}
