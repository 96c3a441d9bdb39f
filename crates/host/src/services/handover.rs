//! What the services and the boot CPU share of a handover.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use hardtack_cpu::{ApicId, Platform};
use hardtack_platform::Cpu;
use hardtack_storage::update::Staging;
use hardtack_sync::Lock;

#[derive(Default)]
pub(crate) struct Handover {
    pub staging: Lock<Staging>,
    /// An image is to take over, and not to be rebooted into.
    pub is_planned: AtomicBool,
    /// A bit for each guest that it keeps.
    pub kept: AtomicU64,
    /// Every task has ended.
    is_due: AtomicBool,
}

impl Handover {
    /// Has the `boot_cpu` hand over, if that is planned. Every task must have ended.
    pub fn begin(&self, cpu: &Cpu, boot_cpu: ApicId) -> bool {
        let is_planned = self.is_planned.load(Relaxed);
        if is_planned {
            self.is_due.store(true, Release);
            cpu.kick(boot_cpu);
        }
        is_planned
    }

    pub fn is_due(&self) -> bool {
        self.is_due.load(Acquire)
    }
}
