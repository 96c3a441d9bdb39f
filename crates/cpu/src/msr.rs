//! Model-specific registers: their numbers, and access that survives a #GP.

#![expect(missing_docs, reason = "each number is named as in the manuals")]

use core::arch::naked_asm;

use hardtack_types::{high32, low32};
pub use x86::msr::{rdmsr as read, wrmsr as write};

pub const TSC: u32 = 0x10;
pub const PLATFORM_ID: u32 = 0x17;
pub const APIC_BASE: u32 = 0x1b;
pub const FEATURE_CONTROL: u32 = 0x3a;
pub const TSC_ADJUST: u32 = 0x3b;
pub const SPEC_CTRL: u32 = 0x48;
pub const PRED_CMD: u32 = 0x49;
pub const MICROCODE_REVISION: u32 = 0x8b;
pub const PLATFORM_INFO: u32 = 0xce;
pub const MTRR_CAP: u32 = 0xfe;
pub const ARCH_CAPABILITIES: u32 = 0x10a;
pub const FLUSH_CMD: u32 = 0x10b;
pub const SYSENTER_CS: u32 = 0x174;
pub const SYSENTER_ESP: u32 = 0x175;
pub const SYSENTER_EIP: u32 = 0x176;
pub const MCG_CAP: u32 = 0x179;
pub const MCG_STATUS: u32 = 0x17a;
pub const MISC_ENABLE: u32 = 0x1a0;
pub const DEBUGCTL: u32 = 0x1d9;
pub const PAT: u32 = 0x277;
pub const MTRR_DEF_TYPE: u32 = 0x2ff;
pub const MC0_CTL: u32 = 0x400;
pub const TSC_DEADLINE: u32 = 0x6e0;
pub const X2APIC_FIRST: u32 = 0x800;
pub const X2APIC_LAST: u32 = 0x8ff;
pub const XSS: u32 = 0xda0;
pub const EFER: u32 = 0xc000_0080;
pub const STAR: u32 = 0xc000_0081;
pub const LSTAR: u32 = 0xc000_0082;
pub const CSTAR: u32 = 0xc000_0083;
pub const SFMASK: u32 = 0xc000_0084;
pub const FS_BASE: u32 = 0xc000_0100;
pub const GS_BASE: u32 = 0xc000_0101;
pub const KERNEL_GS_BASE: u32 = 0xc000_0102;
pub const TSC_AUX: u32 = 0xc000_0103;
pub const AMD_SYSCFG: u32 = 0xc001_0010;
pub const AMD_HWCR: u32 = 0xc001_0015;
pub const AMD_NB_CFG: u32 = 0xc001_001f;
pub const AMD_DE_CFG: u32 = 0xc001_1029;

/// The MSRs that a guest reads and writes without an exit. The CPU checks the values, the host
/// uses none of them, and every backend switches them with the vCPU.
pub const GUEST_OWNED: [u32; 10] = [
    SYSENTER_CS,
    SYSENTER_ESP,
    SYSENTER_EIP,
    STAR,
    LSTAR,
    CSTAR,
    SFMASK,
    FS_BASE,
    GS_BASE,
    KERNEL_GS_BASE,
];

/// Defines an MSR access that may fault. `rdmsr` or `wrmsr` is its first instruction, which is how
/// [`recovery`] recognizes it. Only success clears ESI.
macro_rules! attempt {
    ($name:ident, $instruction:literal) => {
        #[unsafe(naked)]
        unsafe extern "sysv64" fn $name() {
            naked_asm!($instruction, "xor esi, esi", "ret")
        }
    };
}
attempt!(attempt_read, "rdmsr");
attempt!(attempt_write, "wrmsr");

#[unsafe(naked)]
unsafe extern "sysv64" fn fixup() {
    naked_asm!("ret")
}

/// The exception fixup: where the host's #GP handler resumes, if `rip` is an MSR access that is
/// allowed to fault.
pub fn recovery(rip: u64) -> Option<u64> {
    let address = |function: unsafe extern "sysv64" fn()| function as usize as u64;
    (rip == address(attempt_read) || rip == address(attempt_write)).then_some(address(fixup))
}

/// # Safety
/// The MSR access that `function` makes must be safe.
unsafe fn attempt(function: unsafe extern "sysv64" fn(), msr: u32, value: u64) -> Option<u64> {
    let (mut low, mut high, mut faulted) = (low32(value), high32(value), 1u32);
    // SAFETY: the caller's promise. Either function changes only the registers named here.
    unsafe {
        core::arch::asm!(
            "call {}",
            in(reg) function,
            in("ecx") msr,
            inout("eax") low,
            inout("edx") high,
            inout("esi") faulted,
        );
    }
    (faulted == 0).then_some(hardtack_types::join32(high, low))
}

/// Reads an MSR that the CPU may not have.
pub fn try_read(msr: u32) -> Option<u64> {
    // SAFETY: reading an MSR changes no memory, and the host recovers from the fault.
    unsafe { attempt(attempt_read, msr, 0) }
}

/// Sets `bits` in an MSR that the CPU may not have, and returns whether they read back as set.
///
/// # Safety
/// The bits must not change how the host's memory is reached.
pub unsafe fn try_set(msr: u32, bits: u64) -> bool {
    // SAFETY: the caller's promise.
    let written = try_read(msr).and_then(|old| unsafe { attempt(attempt_write, msr, old | bits) });
    written.and(try_read(msr)).is_some_and(|new| new & bits == bits)
}

/// Writes an MSR that the CPU may not have, and returns whether the write succeeded.
///
/// # Safety
/// The value must not change how the host's memory is reached.
pub unsafe fn try_write(msr: u32, value: u64) -> bool {
    // SAFETY: the caller's promise.
    unsafe { attempt(attempt_write, msr, value) }.is_some()
}
