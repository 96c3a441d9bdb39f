//! Posted interrupts, which reach a running vCPU without an exit.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hardtack_types::{Vector, low8};
use static_assertions::const_assert_eq;

/// The outstanding-notification bit (ON). The CPU clears it before it reads the requests.
const OUTSTANDING: u64 = 1 << 0;
/// Senders may not post, as APICv is not running the vCPU's APIC. An IOMMU reads this bit as
/// "suppress notification" (SN).
const CLOSED: u64 = 1 << 1;
/// Lower vectors are illegal, and only the software APIC reports that error.
const FIRST_VECTOR: u8 = 16;

/// One vCPU's posted-interrupt descriptor (Intel SDM vol. 3, "Posted-Interrupt Processing").
///
/// It is open only while the CPU runs the vCPU's APIC
/// ([`Vcpu::lend_apic`](crate::Vcpu::lend_apic)). Each request is consumed exactly once: by that
/// CPU, by [`Self::close`], or by a sender that withdraws it.
///
/// The manual aligns it to 64 bytes, and Bochs to a page.
#[derive(Debug)]
#[repr(C, align(4096))]
pub struct PostedInterruptDescriptor {
    /// The posted-interrupt requests (PIR): a bit for each vector.
    pub requests: [AtomicU64; 4],
    /// Bit 0 is "outstanding notification", which the CPU clears. Bit 1 is set while it is closed.
    pub control: AtomicU64,
}
const_assert_eq!(core::mem::offset_of!(PostedInterruptDescriptor, control), 32);

impl Default for PostedInterruptDescriptor {
    fn default() -> Self {
        Self { requests: Default::default(), control: CLOSED.into() }
    }
}

impl PostedInterruptDescriptor {
    /// The notification vector: the host interrupt that makes a CPU in guest mode process the
    /// requests. Outside guest mode it is harmless.
    pub const NOTIFICATION: Vector = Vector(0xf1);

    /// Posts an edge-triggered interrupt, and calls `notify` to send [`Self::NOTIFICATION`] if none
    /// is outstanding. Returns false if the interrupt must go through the vCPU's mailbox instead.
    #[inline]
    #[must_use]
    pub fn post(&self, vector: Vector, notify: impl FnOnce()) -> bool {
        self.is_open() && vector.0 >= FIRST_VECTOR && self.request(vector, notify, || ())
    }

    /// Calls `preempt` between its steps, so that tests can interleave the receiver's.
    #[inline]
    fn request(&self, vector: Vector, notify: impl FnOnce(), mut preempt: impl FnMut()) -> bool {
        let Some(word) = self.requests.get(usize::from(vector.0 / 64)) else { return false };
        let bit = 1 << (vector.0 % 64);
        preempt();
        word.fetch_or(bit, SeqCst);
        preempt();
        let control = self.control.fetch_or(OUTSTANDING, SeqCst);
        preempt();
        if control & CLOSED != 0 {
            return word.fetch_and(!bit, SeqCst) & bit == 0;
        }
        if control & OUTSTANDING == 0 {
            notify();
        }
        true
    }

    /// Whether senders may post.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.control.load(SeqCst) & CLOSED == 0
    }

    /// Lets senders post. The host must take no interrupt from here until just before
    /// [`Self::close`], or it could swallow a notification.
    #[inline]
    pub fn open(&self) {
        self.control.store(0, SeqCst);
    }

    /// Stops senders from posting, and gives `take` the requests that the CPU has not processed.
    #[inline]
    pub fn close(&self, mut take: impl FnMut(Vector)) {
        self.control.store(CLOSED, SeqCst);
        for (index, word) in (0u8..4).zip(&self.requests) {
            let mut bits = if word.load(SeqCst) == 0 { 0 } else { word.swap(0, SeqCst) };
            while bits != 0 {
                take(Vector(index << 6 | low8(bits.trailing_zeros().into())));
                bits &= bits.wrapping_sub(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const VECTOR: Vector = Vector(0xc3);

    #[test]
    fn only_the_first_request_notifies_and_none_is_made_while_closed() {
        let (posted, notifications) = (PostedInterruptDescriptor::default(), Cell::new(0));
        let post = |vector| posted.post(Vector(vector), || notifications.update(|n| n + 1));
        assert!(!post(0x20));
        posted.open();
        assert_eq!([0xff, 15, 0x40].map(post), [true, false, true]);
        let mut taken = Vec::new();
        posted.close(|vector| taken.push(vector.0));
        assert_eq!((notifications.get(), taken), (1, vec![0x40, 0xff]));
    }

    /// Between any two steps of a sender, the receiver may close and open any number of times, and
    /// its CPU may act on an older notification.
    #[test]
    fn a_request_arrives_once_whatever_the_receiver_does_meanwhile() {
        for mut script in 0..4u32.pow(9) {
            let (posted, arrived, notified) =
                (PostedInterruptDescriptor::default(), Cell::new(0), Cell::new(false));
            let process = || {
                posted.control.fetch_and(!OUTSTANDING, SeqCst);
                arrived.update(|n| n + posted.requests[3].swap(0, SeqCst).count_ones());
            };
            let act = || {
                for _ in 0..3 {
                    match (script % 4, posted.is_open()) {
                        (1, true) => posted.close(|_| arrived.update(|n| n + 1)),
                        (2, false) => posted.open(),
                        (3, true) => process(),
                        _ => {}
                    }
                    script /= 4;
                }
            };
            posted.open();
            let mailed = !posted.request(VECTOR, || notified.set(true), act);
            if notified.get() && posted.is_open() {
                process();
            }
            assert_eq!(arrived.get() + u32::from(mailed), 1);
        }
    }
}
