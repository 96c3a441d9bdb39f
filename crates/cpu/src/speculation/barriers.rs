//! The barriers between address spaces: IBPB and the L1D flush.

use core::arch::asm;
use core::arch::x86_64::__cpuid;

use hardtack_types::{PAGE_SIZE, low32, to_usize};

use super::spec::{CACHE_LINE, flush_cmd, pred_cmd};
use super::{MitigationPlan, Mitigations};
use crate::msr;

/// The bytes that a software flush reads: twice the L1 data cache of any part with L1TF, since
/// its replacement is not exactly LRU.
pub const FLUSH_BUFFER: usize = 64 << 10;

impl MitigationPlan {
    /// Call before this CPU switches from a guest's address space to any other.
    #[inline]
    pub fn leave_guest_data(&self) {
        if self.mitigations.contains(Mitigations::IBPB_ON_LEAVING) {
            self.ibpb();
        }
    }

    /// Call between the last exit of one guest and the first entry of another, beside
    /// [`MitigationPlan::leave_guest_data`], whose IBPB, if it issues one, serves for both.
    #[inline]
    pub fn switch_guest(&self) {
        let barriers =
            self.mitigations & (Mitigations::IBPB_BETWEEN_GUESTS | Mitigations::IBPB_ON_LEAVING);
        if barriers == Mitigations::IBPB_BETWEEN_GUESTS {
            self.ibpb();
        }
    }

    /// Call once this CPU is in a guest's address space and done with all other data, before the
    /// guest runs, the first time too. `buffer` is any cached memory that holds no secret; it is
    /// read only under [`Mitigations::EVICT_L1D`].
    #[inline]
    pub fn return_to_guest_data(&self, buffer: &[u8; FLUSH_BUFFER]) {
        if self.mitigations.contains(Mitigations::FLUSH_L1D) {
            // SAFETY: the flush writes the cache back, and changes nothing architectural.
            unsafe { msr::write(msr::FLUSH_CMD, flush_cmd::L1D) };
        } else if self.mitigations.contains(Mitigations::EVICT_L1D) {
            evict_l1d(buffer);
        }
    }

    #[inline]
    fn ibpb(&self) {
        // One block, so that no return comes between the barrier and the refill.
        // SAFETY: neither changes anything architectural but flags and the stack below RSP.
        unsafe {
            asm!(
                "wrmsr",
                "test {mitigations:e}, {refill}",
                "jz 2f",
                crate::refill_returns!(),
                "2: lfence",
                mitigations = in(reg) self.mitigations.bits(),
                refill = const Mitigations::REFILL_AFTER_IBPB.bits(),
                in("ecx") msr::PRED_CMD,
                in("eax") low32(pred_cmd::IBPB),
                in("edx") 0,
            );
        }
    }
}

fn evict_l1d(buffer: &[u8; FLUSH_BUFFER]) {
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
