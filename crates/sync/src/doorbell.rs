//! Waking a task on another CPU.

use crate::atomic::{AtomicBool, Ordering};

/// A flag that tells a task that it has work, and decides which sender must send its CPU an IPI.
///
/// The host takes interrupts only at points after which it checks its doorbells, and the APIC keeps
/// one pending at any other time. So a ring just before a VM entry or a halt ends that at once, and
/// the receiver need not announce either.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Doorbell(AtomicBool);

impl Doorbell {
    /// A doorbell that is not ringing.
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Rings the doorbell. Returns whether the caller must send the task's CPU an IPI, which only
    /// the first ring since the last [`answer`](Self::answer) must.
    #[inline]
    #[must_use]
    pub fn ring(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }

    /// Whether it rang since the last answer.
    #[inline]
    pub fn is_ringing(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The flag, for a check in assembly. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline]
    pub fn flag(&self) -> &AtomicBool {
        &self.0
    }

    /// Clears the doorbell, and returns whether it rang. What was posted before those rings is
    /// visible afterwards, and the next ring sends an IPI again.
    #[inline]
    pub fn answer(&self) -> bool {
        self.is_ringing() && self.0.swap(false, Ordering::AcqRel)
    }
}
