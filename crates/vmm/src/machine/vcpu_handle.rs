//! What a vCPU shares with the other CPUs of its guest.

use core::sync::atomic::{AtomicU64, Ordering};

use hardtack_cpu::PostedInterruptDescriptor;
use hardtack_sync::Mailbox;
use hardtack_vdev::lapic::Address;

use crate::exits::ExitCounters;
use crate::scheduler::Waker;

/// How other CPUs reach one vCPU.
pub(crate) struct VcpuHandle {
    pub mailbox: Mailbox,
    pub posted: &'static PostedInterruptDescriptor,
    /// Its local APIC's [`Address`].
    pub address: AtomicU64,
    pub waker: Waker,
    pub counters: &'static ExitCounters,
}

impl VcpuHandle {
    #[inline]
    pub(super) fn address(&self) -> Address {
        self.address.load(Ordering::Acquire).into()
    }

    pub fn set_address(&self, address: Address) {
        self.address.store(address.into(), Ordering::Release);
    }
}
