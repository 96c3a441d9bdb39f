//! What the loader says about the machine (Linux's Documentation/arch/x86/zero-page.rst).

use core::mem::offset_of;
use core::ops::Range;

use hardtack_types::join32;
use static_assertions::const_assert_eq;

/// The longest command line that is kept.
pub(crate) const COMMAND_LINE: usize = 511;
pub(crate) const E820_COUNT: usize = 0x1e8;
pub(crate) const E820_TABLE: usize = 0x2d0;
const RAM: u32 = 1;
const ACPI_TABLES: u32 = 3;
const ACPI_NVS: u32 = 4;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct E820 {
    start: u64,
    bytes: u64,
    kind: u32,
}

#[repr(C, packed)]
pub(crate) struct BootParams {
    _0x000: [u8; 0x70],
    rsdp: u64,
    _0x078: [u8; 0x50],
    command_line_high: u32,
    _0x0cc: [u8; 0x11c],
    e820_count: u8,
    _0x1e9: [u8; 0x3f],
    command_line: u32,
    _0x22c: [u8; 0xa4],
    e820: [E820; 128],
}
const_assert_eq!(offset_of!(BootParams, rsdp), 0x70);
const_assert_eq!(offset_of!(BootParams, command_line_high), 0xc8);
const_assert_eq!(offset_of!(BootParams, e820_count), E820_COUNT);
const_assert_eq!(offset_of!(BootParams, command_line), 0x228);
const_assert_eq!(offset_of!(BootParams, e820), E820_TABLE);

impl BootParams {
    /// Where the loader found ACPI's root, if it looked.
    pub fn rsdp(&self) -> Option<u64> {
        Some(self.rsdp).filter(|&address| address != 0)
    }

    /// Where the command line is, if there is one.
    pub fn command_line(&self) -> Option<u64> {
        Some(join32(self.command_line_high, self.command_line)).filter(|&address| address != 0)
    }

    /// The ranges that the firmware calls RAM. They may overlap each other and [`Self::reserved`].
    pub fn ram(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges(|kind| kind == RAM)
    }

    /// All the other ranges.
    pub fn reserved(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges(|kind| kind != RAM)
    }

    /// The ranges that ACPI tables can lie in.
    pub fn acpi(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges(|kind| matches!(kind, ACPI_TABLES | ACPI_NVS))
    }

    fn ranges(&self, wanted: fn(u32) -> bool) -> impl Iterator<Item = Range<u64>> {
        let entries = self.e820.iter().take(self.e820_count.into());
        entries.filter(move |e| wanted(e.kind)).map(|e| e.start..e.start.saturating_add(e.bytes))
    }
}
