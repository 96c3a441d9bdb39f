//! Any virtio device as a device on the PCI bus.

use core::ops::Range;

#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Random, Width};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::virtio::{AdaptivePolling, Device, Rng, VirtioPci};

use super::device::{BusDevice, DeviceIo, PollReason, PowerOn, Status};
use crate::stop_reason::StopReason;

/// Connects one kind of virtio device to the host. The methods are [`BusDevice`]'s, less what the
/// transport does for every kind.
pub(crate) trait VirtioBackend: Send + 'static {
    type Device: Device + Send;

    /// The transport fills in the interrupt level, and whether a queue has work.
    fn update(&mut self, _pci: &mut VirtioPci<Self::Device>, _io: &dyn DeviceIo) -> Status {
        Status::IDLE
    }

    /// Wakes the queues that have work, for any reason but [`PollReason::Work`].
    fn poll(&mut self, _: &mut VirtioPci<Self::Device>, _: PollReason, _: &dyn DeviceIo) {}

    /// Answers [`PollReason::Work`], with a slice for `_queue`.
    fn serve(&mut self, pci: &mut VirtioPci<Self::Device>, _queue: u16, io: &dyn DeviceIo) {
        serve(pci, io);
    }

    fn quiesce(&mut self, _pci: &mut VirtioPci<Self::Device>) -> Result<(), &'static str> {
        Ok(())
    }

    /// Follows the transport's own reset.
    fn reset(&mut self, _device: &mut Self::Device, _power_on: &PowerOn) {}

    #[cfg(any(test, feature = "handover"))]
    fn can_be_saved(_device: &mut Self::Device) -> bool {
        true
    }

    #[cfg(any(test, feature = "handover"))]
    fn is_draining(_device: &mut Self::Device) -> bool {
        false
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, device: &mut Self::Device, archive: &mut Archive);
}

/// Gives the caller's next queue a slice.
pub(crate) fn serve<D: Device>(pci: &mut VirtioPci<D>, io: &dyn DeviceIo) {
    let _reported_by_update = pci.serve(io.memory(), &mut msi_sender(io));
}

/// The vCPU that is to take a service's signals for `queue`: the one that the queue interrupts,
/// which then needs no IPI for that, or else the BSP.
pub(crate) fn owner<D: Device>(pci: &VirtioPci<D>, queue: u16, io: &dyn DeviceIo) -> u8 {
    let message = pci.message(queue).filter(|_| io.config().cpus > 1);
    message.and_then(|message| io.target(message)).unwrap_or(0)
}

/// Tells a queue's polling state why the queue is about to be woken.
pub(crate) fn prepare_poll(polling: &mut AdaptivePolling, reason: PollReason) {
    if reason == PollReason::Idle { polling.halt() } else { polling.poll(false) }
}

pub(crate) struct VirtioFunction<B: VirtioBackend> {
    pub pci: VirtioPci<B::Device>,
    pub backend: B,
}

impl<B: VirtioBackend> BusDevice for VirtioFunction<B> {
    fn read(&mut self, offset: u64, width: Width, _: &dyn DeviceIo) -> u64 {
        self.pci.read_bar(offset, width)
    }

    fn write(&mut self, offset: u64, width: Width, value: u64, io: &dyn DeviceIo) {
        self.pci.set_caller(io.acts_for());
        self.pci.write_bar(offset, width, value, &mut msi_sender(io));
    }

    fn read_config(&mut self, register: u16, width: Width) -> u64 {
        self.pci.read_config(register, width)
    }

    fn write_config(&mut self, register: u16, width: Width, value: u64, io: &dyn DeviceIo) {
        self.pci.set_caller(io.acts_for());
        self.pci.write_config(register, width, value, &mut msi_sender(io));
    }

    fn bar(&self) -> Option<Range<u64>> {
        self.pci.window()
    }

    fn update(&mut self, io: &dyn DeviceIo) -> Status {
        self.pci.set_caller(io.acts_for());
        let status = self.backend.update(&mut self.pci, io);
        Status { irq: self.pci.intx(), has_work: self.pci.has_work(), ..status }
    }

    fn poll(&mut self, reason: PollReason, io: &dyn DeviceIo) -> Result<(), StopReason> {
        self.pci.set_caller(io.acts_for());
        if reason != PollReason::Work {
            self.backend.poll(&mut self.pci, reason, io);
            return Ok(());
        }
        // Two queues get a slice each, so that neither of a NIC's directions waits for the other.
        for _ in 0..B::Device::QUEUES.min(2) {
            let Some(queue) = self.pci.next_queue() else { break };
            self.backend.serve(&mut self.pci, queue, io);
        }
        Ok(())
    }

    fn quiesce(&mut self) -> Result<(), &'static str> {
        self.backend.quiesce(&mut self.pci)
    }

    fn reset(&mut self, power_on: &PowerOn) {
        self.pci.reset();
        self.backend.reset(self.pci.device_mut(), power_on);
    }

    #[cfg(any(test, feature = "handover"))]
    fn can_be_saved(&mut self) -> bool {
        B::can_be_saved(self.pci.device_mut())
    }

    #[cfg(any(test, feature = "handover"))]
    fn is_draining(&mut self) -> bool {
        B::is_draining(self.pci.device_mut())
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, archive: &mut Archive) {
        self.pci.visit(archive);
        self.backend.visit(self.pci.device_mut(), archive);
    }
}

/// One closure type for every caller, so that the transport is compiled once for each device.
fn msi_sender(io: &dyn DeviceIo) -> impl FnMut(Msi) {
    |msi| io.send_msi(msi)
}

/// virtio-rng, with a fresh seed for each boot.
pub(crate) struct Entropy;

impl VirtioBackend for Entropy {
    type Device = Rng;

    fn reset(&mut self, rng: &mut Rng, power_on: &PowerOn) {
        *rng = Rng::new(Random::new(power_on.seed));
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, _: &mut Rng, _: &mut Archive) {}
}
