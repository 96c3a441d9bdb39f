//! The barriers between address spaces: IBPB and the L1D flush.

use core::arch::asm;
use core::arch::x86_64::__cpuid;

use hardtack_types::{PAGE_SIZE, low32, to_usize};

use super::spec::{CACHE_LINE, flush_cmd, pred_cmd};
use super::{Defences, Plan};
use crate::msr;

/// The bytes that a software flush reads: twice the L1 data cache of any part with L1TF, since
/// its replacement is not exactly LRU.
pub const FLUSH_BUFFER: usize = 64 << 10;

impl Plan {
    /// Call before this CPU switches from a guest's address space to any other.
    #[inline]
    pub fn leave_guest_data(&self) {
        if self.defences.contains(Defences::IBPB_ON_LEAVING) {
            self.forget_predictions();
        }
    }

    /// Call between the last exit of one guest and the first entry of another, beside
    /// [`Plan::leave_guest_data`], whose IBPB, if it issues one, serves for both.
    #[inline]
    pub fn switch_guest(&self) {
        let barriers = self.defences & (Defences::IBPB_BETWEEN_GUESTS | Defences::IBPB_ON_LEAVING);
        if barriers == Defences::IBPB_BETWEEN_GUESTS {
            self.forget_predictions();
        }
    }

    /// Call once this CPU is in a guest's address space and done with all other data, before the
    /// guest runs, the first time too. `buffer` is any cached memory that holds no secret; it is
    /// read only under [`Defences::EVICT_L1D`].
    #[inline]
    pub fn return_to_guest_data(&self, buffer: &[u8; FLUSH_BUFFER]) {
        if self.defences.contains(Defences::FLUSH_L1D) {
            // SAFETY: the flush writes the cache back, and changes nothing architectural.
            unsafe { msr::write(msr::FLUSH_CMD, flush_cmd::L1D) };
        } else if self.defences.contains(Defences::EVICT_L1D) {
            evict(buffer);
        }
    }

    #[inline]
    fn forget_predictions(&self) {
        // One block, so that no return comes between the barrier and the refill.
        // SAFETY: neither changes anything architectural but flags and the stack below RSP.
        unsafe {
            asm!(
                "wrmsr",
                "test {defences:e}, {refill}",
                "jz 2f",
                crate::refill_returns!(),
                "2: lfence",
                defences = in(reg) self.defences.bits(),
                refill = const Defences::REFILL_AFTER_IBPB.bits(),
                in("ecx") msr::PRED_CMD,
                in("eax") low32(pred_cmd::IBPB),
                in("edx") 0,
            );
        }
    }
}

fn evict(buffer: &[u8; FLUSH_BUFFER]) {
    let read_every = |step| {
        for byte in buffer.iter().step_by(step) {
            // SAFETY: it is a reference.
            unsafe { core::ptr::read_volatile(byte) };
        }
    };
    // The TLB is filled first, so that no page walk disturbs the order of replacement.
    read_every(to_usize(PAGE_SIZE));
    __cpuid(0);
    read_every(CACHE_LINE);
    // SAFETY: a fence.
    unsafe { asm!("lfence", options(nostack, preserves_flags)) };
}
