//! Waking a task on another CPU.

use crate::atomic::{AtomicBool, Ordering};

/// Says that a task has something to look at, and decides who interrupts its CPU.
///
/// The host takes interrupts only at points after which it checks its doorbells, and the APIC
/// holds one that comes at any other time. So a ring just before a guest entry or a halt ends that
/// at once, and the receiver need not announce either.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Doorbell(AtomicBool);

impl Doorbell {
    /// A silent one.
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Rings. Returns whether the caller must interrupt the task's CPU, which only the first ring
    /// since the last answer must.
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

    /// Silences it, and returns whether it rang. What was posted before those rings is visible
    /// afterwards, and the next ring interrupts again.
    #[inline]
    pub fn answer(&self) -> bool {
        self.is_ringing() && self.0.swap(false, Ordering::AcqRel)
    }
}
