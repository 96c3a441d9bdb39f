//! How a service reaches one guest.

use hardtack_platform::Cpu;
use hardtack_vmm::{ControlChannel, Waker};

pub(crate) struct GuestHandle {
    pub channel: &'static ControlChannel,
    /// The tasks that take the services' signals. Those for vCPU N go to task N, modulo their
    /// number.
    pub(super) wakers: &'static [Waker],
}

impl GuestHandle {
    /// Wakes the task that takes what the console and the supervisor send.
    pub fn wake(&self, cpu: &Cpu) {
        self.wakers.first().inspect(|waker| waker.wake(cpu));
    }

    /// Sends `signal` to the devices of each vCPU in the mask `vcpus`.
    #[cfg(any(feature = "network", feature = "storage"))]
    pub fn signal(&self, signal: hardtack_vmm::Signal, mut vcpus: u64, cpu: &Cpu) {
        while vcpus != 0 {
            let task =
                (vcpus.trailing_zeros() as usize).checked_rem(self.wakers.len()).unwrap_or(0);
            self.channel.flag(signal, task).store(true, core::sync::atomic::Ordering::Release);
            self.wakers.get(task).inspect(|waker| waker.wake(cpu));
            vcpus &= vcpus.wrapping_sub(1);
        }
    }
}
