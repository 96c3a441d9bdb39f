//! The privileged instructions that a vCPU needs between entries (chapter 31). Tests put a model of
//! the CPU in this module's place.

use core::arch::asm;

pub(crate) use hardtack_cpu::msr::write as write_msr;
use hardtack_cpu::spec::cr4;
use hardtack_types::to_usize;

use crate::backend::HostState;

const SINGLE_CONTEXT: u64 = 1;

/// A field of the current VMCS.
#[inline(always)]
pub(crate) fn vmread(field: u32) -> u64 {
    let value;
    // SAFETY: it changes only its operand and the flags.
    unsafe {
        asm!("vmread {}, {}", lateout(reg) value, in(reg) u64::from(field), options(nostack, nomem))
    };
    value
}

/// # Safety
/// The current VMCS must be the caller's.
#[inline(always)]
pub(crate) unsafe fn vmwrite(field: u32, value: u64) {
    // SAFETY: the caller's promise. A field has no effect before an entry.
    unsafe {
        asm!("vmwrite {}, {}", in(reg) u64::from(field), in(reg) value, options(nostack, nomem))
    };
}

/// The address of the current VMCS.
pub(crate) fn vmptrst() -> Option<u64> {
    let mut address = u64::MAX;
    // SAFETY: it writes only `address`.
    unsafe { asm!("vmptrst [{}]", in(reg) &raw mut address, options(nostack)) };
    (address != u64::MAX).then_some(address)
}

/// Makes a VMCS current, and returns whether the CPU took it.
///
/// # Safety
/// The page is the CPU's until [`vmclear`], and whoever had the current VMCS must get it back.
pub(crate) unsafe fn vmptrld(address: u64) -> bool {
    let took: u8;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("vmptrld [{}]", "seta {}", in(reg) &raw const address, lateout(reg_byte) took, options(nostack));
    }
    took != 0
}

/// Writes a VMCS back to its page, and makes it neither current nor launched.
///
/// # Safety
/// The page must be the caller's.
pub(crate) unsafe fn vmclear(address: u64) {
    // SAFETY: the caller's promise.
    unsafe { asm!("vmclear [{}]", in(reg) &raw const address, options(nostack)) };
}

/// Leaves VMX operation, which unblocks INIT.
///
/// # Safety
/// It must be on, with no VMCS active, and `host` must describe this CPU.
pub(crate) unsafe fn vmxoff(host: &HostState) {
    // SAFETY: the caller's promise.
    unsafe { asm!("vmxoff", "mov cr4, {}", in(reg) host.cr4 & !cr4::VMXE, options(nostack)) };
}

/// Drops the translations of one VPID.
pub(crate) fn invvpid(vpid: u16) {
    let descriptor = [u64::from(vpid), 0];
    // SAFETY: dropping translations is always harmless.
    unsafe {
        asm!("invvpid {}, [{}]", in(reg) SINGLE_CONTEXT, in(reg) &raw const descriptor, options(nostack));
    }
}

/// Drops this CPU's translations by any extended page table.
pub(crate) fn invept() {
    const ALL_CONTEXTS: u64 = 2;
    // SAFETY: dropping translations is always harmless.
    unsafe { asm!("invept {}, [{}]", in(reg) ALL_CONTEXTS, in(reg) &[0u64; 2], options(nostack)) };
}

/// Runs the host's handler for an NMI that an exit consumed. Its IRET unblocks NMIs.
pub(crate) fn forward_nmi() {
    // SAFETY: the handler keeps every register, and may run at any time anyway.
    unsafe { asm!("int 2") };
}

/// Runs the host's handler for an interrupt that an exit has acknowledged, on a frame like the
/// CPU's.
#[inline(always)]
pub(crate) fn forward_interrupt(host: &HostState, vector: u8) {
    let idt = core::ptr::with_exposed_provenance::<[u64; 2]>(to_usize(host.idt));
    // SAFETY: the host's IDT is mapped everywhere, and has a gate without an IST for each vector.
    // Its handlers keep every register and end in IRET, and interrupts are off as a gate leaves
    // them.
    unsafe {
        let [low, high] = idt.add(vector.into()).read_volatile();
        asm!(
            "mov {scratch}, rsp", "and rsp, -16",
            "push {ss}", "push {scratch}", "pushfq", "push {cs}",
            "lea {scratch}, [rip + 3f]", "push {scratch}",
            // A retpoline, as the guest may have trained the predictor of indirect branches.
            "call 2f", "int3",
            "2: mov [rsp], {handler}", "ret",
            "3:",
            scratch = out(reg) _,
            ss = in(reg) u64::from(host.ss),
            cs = in(reg) u64::from(host.cs),
            handler = in(reg) low & 0xffff | low >> 48 << 16 | high << 32,
        );
    }
}
