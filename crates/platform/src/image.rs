//! The host in memory: where the linker and the loader put its parts.

use core::ops::Range;

use hardtack_cpu::cpuid;
use hardtack_mmu::{Access, Extent};
use hardtack_types::to_usize;

/// The address of a symbol of the linker script or of assembly. Only an image has them.
/// Internal to Hardtack's crates.
#[doc(hidden)]
#[macro_export]
macro_rules! symbol {
    ($name:ident) => {{
        #[cfg(target_os = "none")]
        let address: u64 = {
            let address;
            // SAFETY: this only computes an address.
            unsafe {
                core::arch::asm!(
                    concat!("lea {}, [rip + ", stringify!($name), "]"),
                    out(reg) address,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            address
        };
        #[cfg(not(target_os = "none"))]
        let address: u64 = 0;
        address
    }};
}
pub(crate) use symbol;

/// Memory that nothing writes.
///
/// # Safety
/// `range` must be mapped whenever the result is read, and must never change.
pub unsafe fn constant(range: Range<u64>) -> &'static [u8] {
    let start = core::ptr::with_exposed_provenance(to_usize(range.start));
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts(start, to_usize(range.end.saturating_sub(range.start))) }
}

/// All that the loader placed, up to the payload.
pub fn host_range() -> Range<u64> {
    symbol!(hardtack_sealed_start)..symbol!(hardtack_payload)
}

/// The host's code and constants, as relocated. They start and end on page boundaries.
pub fn code_and_constants() -> &'static [u8] {
    let range = host_range().start..symbol!(hardtack_data);
    // SAFETY: every address space maps them, and nothing writes them after relocation.
    unsafe { constant(range) }
}

/// What every address space maps.
pub(crate) fn parts() -> [(Extent, Access); 3] {
    let (constants, data) = (symbol!(hardtack_constants), symbol!(hardtack_data));
    [
        (Extent::covering(host_range().start..constants), Access::Code),
        (Extent::covering(constants..data), Access::ReadOnly),
        (Extent::covering(data..symbol!(hardtack_bss_end)), Access::Data),
    ]
}

/// The end of the addresses that the CPU has and that can be mapped one to one.
pub fn physical_limit() -> u64 {
    1 << cpuid::physical_bits(&cpuid::host).min(47)
}
