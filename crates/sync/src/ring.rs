//! A single-producer, single-consumer ring buffer of bytes.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::to_usize;
use zerocopy::FromZeros;

/// A count on a cache line of its own.
#[derive(FromZeros)]
#[repr(align(64))]
struct Count(AtomicU64);

/// A queue of `N` bytes, a power of two, for one producer and one consumer at a time. Neither
/// waits. More of either would garble the bytes, and harm nothing else. All zeros is empty.
#[derive(FromZeros)]
pub struct Ring<const N: usize> {
    pushed: Count,
    popped: Count,
    bytes: [AtomicU8; N],
}

impl<const N: usize> Ring<N> {
    fn slot(&self, position: u64) -> Option<&AtomicU8> {
        const { assert!(N.is_power_of_two()) };
        self.bytes.get(to_usize(position) & N.wrapping_sub(1))
    }

    /// Queues all of `bytes`, which appear at once, or none of them.
    #[must_use]
    pub fn push(&self, bytes: &[u8]) -> bool {
        let mut position = self.pushed.0.load(Relaxed);
        let queued = to_usize(position.wrapping_sub(self.popped.0.load(Acquire)));
        if bytes.len() > N.saturating_sub(queued) {
            return false;
        }
        for &byte in bytes {
            if let Some(slot) = self.slot(position) {
                slot.store(byte, Relaxed);
            }
            position = position.wrapping_add(1);
        }
        self.pushed.0.store(position, Release);
        true
    }

    /// Takes the oldest byte.
    pub fn pop(&self) -> Option<u8> {
        let position = self.popped.0.load(Relaxed);
        if position == self.pushed.0.load(Acquire) {
            return None;
        }
        let byte = self.slot(position)?.load(Relaxed);
        self.popped.0.store(position.wrapping_add(1), Release);
        Some(byte)
    }

    /// How many bytes have ever been queued.
    pub fn pushed(&self) -> u64 {
        self.pushed.0.load(Acquire)
    }

    /// Whether no byte is queued.
    pub fn is_empty(&self) -> bool {
        self.popped.0.load(Acquire) == self.pushed()
    }
}

/// Saving empties the ring, and restoring adds to it. Nothing else may use it meanwhile.
impl<const N: usize> Snapshot for &Ring<N> {
    fn visit(&mut self, archive: &mut Archive) {
        let queued = self.pushed().wrapping_sub(self.popped.0.load(Relaxed));
        for _ in 0..archive.pass(queued) {
            let fits = match archive.is_restoring() {
                true => self.push(&[archive.pass(0)]),
                false => self.pop().map(|byte| archive.pass(byte)).is_some(),
            };
            if !archive.require(fits) {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_that_does_not_fit_queues_nothing() {
        let ring = Ring::<4>::new_zeroed();
        assert!(ring.push(b"abc") && !ring.push(b"de") && ring.push(b"f"));
        assert_eq!(core::iter::from_fn(|| ring.pop()).collect::<Vec<_>>(), b"abcf");
        assert!(ring.is_empty());
    }

    #[test]
    fn bytes_cross_threads_in_order_and_across_the_wrap() {
        let ring = Ring::<64>::new_zeroed();
        ring.pushed.0.store(u64::MAX - 100, Relaxed);
        ring.popped.0.store(u64::MAX - 100, Relaxed);
        let sent = || (0..=250).cycle().take(20_000);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for byte in sent() {
                    while !ring.push(&[byte]) {
                        std::thread::yield_now();
                    }
                }
            });
            let next = || {
                std::thread::yield_now();
                ring.pop()
            };
            assert!(core::iter::repeat_with(next).flatten().take(20_000).eq(sent()));
        });
    }
}
