//! A statistics counter that any CPU may read.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::FromZeros;

/// A 64-bit counter. At a billion a second, it wraps after 584 years.
#[derive(FromZeros)]
pub struct Counter(AtomicU64);

impl Counter {
    /// The current value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Replaces the value.
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Adds atomically.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Adds without a locked instruction, for a counter that only this CPU writes.
    #[inline(always)]
    pub(crate) fn add_exclusive(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}
