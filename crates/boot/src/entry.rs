//! The image's entry code: the bzImage and PE headers, relocation, and the first stack.

use hardtack_platform::internal::constant;
use hardtack_platform::symbol;

#[cfg(target_os = "none")]
core::arch::global_asm!(
    include_str!("setup.s"),
    include_str!("entry.s"),
    COMMAND_LINE = const crate::params::COMMAND_LINE,
    E820_COUNT = const crate::params::E820_COUNT,
    E820_TABLE = const crate::params::E820_TABLE,
    EARLY_FRAMES = const crate::boot_map::EARLY_FRAMES,
    STACK = const 768 * hardtack_types::KIB,
    checksum = sym checksum,
    start = sym crate::discover::start,
    uefi_start = sym crate::uefi::start,
    options(att_syntax),
);

/// The checksum of the host as it was loaded. This runs before relocation, so it may follow no
/// pointer that is stored in the image.
#[cfg_attr(not(target_os = "none"), expect(dead_code, reason = "the entry code calls it"))]
extern "sysv64" fn checksum() -> u64 {
    let sealed = symbol!(hardtack_sealed_start)..symbol!(hardtack_sealed_end);
    // SAFETY: the loader maps the image, and the slice is gone before anything writes to it.
    hardtack_manifest::checksum(unsafe { constant(sealed) })
}
