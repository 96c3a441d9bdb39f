//! What the vCPUs of a guest with direct interrupts leave to its device task.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use hardtack_cpu::Platform;
use hardtack_types::Instant;

use super::pending::PendingWork;
use super::vcpu_handle::VcpuHandle;

pub(crate) struct Delegation {
    /// The task, as a sender of interrupts. None is ever for it.
    pub task: VcpuHandle,
    /// The devices that were left with work or a deadline, and whether the chipset was.
    devices: AtomicU64,
    chipset: AtomicBool,
    /// When each vCPU is to be kicked, on the host's clock.
    alarms: &'static [Alarm],
}

#[repr(align(64))]
pub(crate) struct Alarm(AtomicU64);

impl Default for Alarm {
    fn default() -> Self {
        Self(Instant::NEVER.as_nanos().into())
    }
}

impl Delegation {
    pub fn new(task: VcpuHandle, alarms: &'static [Alarm]) -> Self {
        Self { task, devices: 0.into(), chipset: false.into(), alarms }
    }

    /// Relieves a vCPU of all its `pending` work.
    #[inline]
    pub fn hand_over(&self, pending: &mut PendingWork, platform: &impl Platform) {
        let (devices, chipset) = (pending.devices(), pending.chipset_due != Instant::NEVER);
        if devices != 0 || chipset {
            *pending = PendingWork::NONE;
            self.devices.fetch_or(devices, Release);
            self.chipset.fetch_or(chipset, Release);
            self.task.waker.wake(platform);
        }
    }

    /// Takes the devices that were handed over, and whether the chipset was.
    pub fn take(&self) -> (u64, bool) {
        (self.devices.swap(0, Acquire), self.chipset.swap(false, Acquire))
    }

    /// Replaces the alarm of vCPU `index`. The task finds out about a later one when the old is due.
    #[inline]
    pub fn set_alarm(&self, index: u8, due: Instant, platform: &impl Platform) {
        if let Some(Alarm(alarm)) = self.alarms.get(usize::from(index))
            && due.as_nanos() < alarm.swap(due.as_nanos(), AcqRel)
        {
            self.task.waker.wake(platform);
        }
    }

    /// Kicks those of the `vcpus` whose alarms are due, and returns when the next is.
    pub fn ring_alarms(&self, vcpus: &[VcpuHandle], platform: &impl Platform) -> Instant {
        let (now, never) = (platform.host_time().as_nanos(), Instant::NEVER.as_nanos());
        let ring = |(Alarm(alarm), vcpu): (&Alarm, &VcpuHandle)| {
            let rung = alarm.try_update(AcqRel, Acquire, |due| (due <= now).then_some(never));
            rung.inspect(|_| vcpu.waker.wake(platform)).err().unwrap_or(never)
        };
        Instant::from_nanos(self.alarms.iter().zip(vcpus).map(ring).fold(never, u64::min))
    }
}
