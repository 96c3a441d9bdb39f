//! Helpers that both backends use to find the instruction at a guest's RIP.

use hardtack_emulate::{CodeSize, length_of};
use hardtack_types::{GuestVirtAddr, Width};

use crate::spec::efer;
use crate::{Exception, Vcpu};

/// The size of code whose segment has these L and D bits. EFER is read only if it matters.
#[inline(always)]
pub fn size(long: bool, big: bool, efer: impl FnOnce() -> u64) -> CodeSize {
    if long && efer() & efer::LMA != 0 {
        CodeSize::Bits64
    } else if big {
        CodeSize::Bits32
    } else {
        CodeSize::Bits16
    }
}

/// The linear address of the instruction at `rip`. The code segment's base is read only if it
/// matters.
#[inline(always)]
pub fn address(size: CodeSize, rip: u64, base: impl FnOnce() -> u64) -> GuestVirtAddr {
    GuestVirtAddr(match size {
        CodeSize::Bits64 => rip,
        _ => base().wrapping_add(rip) & Width::Dword.mask(),
    })
}

/// After a #UD exit: the instruction's length if it is the other vendor's hypercall, which has this
/// `opcode`. For any other instruction, this injects the #UD.
#[inline]
pub fn foreign_hypercall(vcpu: &mut impl Vcpu, opcode: &[u8]) -> Option<u8> {
    let size = vcpu.code_size();
    let length = vcpu.instruction().and_then(|bytes| length_of(&bytes, size, opcode));
    if length.is_none() {
        vcpu.raise(Exception::InvalidOpcode);
    }
    length
}
