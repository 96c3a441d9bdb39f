//! A test guest's memory map, which it shares with the host.

use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicU64};

use hardtack_manifest::layout::{HIGH_RAM, RAM_GRANULE};
use hardtack_types::KIB;

/// Every guest's RAM, then a piece that only the first has.
pub const RAM: [Range<u64>; 2] = [0..RAM_GRANULE, HIGH_RAM..HIGH_RAM + RAM_GRANULE];

/// Identity-mapped, and accessible from ring 3.
pub const DIRECT: Range<u64> = BOARD..APIC;
/// The [`Board`].
pub const BOARD: u64 = 0x1000;
/// The start-up code's page, which begins with its real-mode entry.
pub const START: u64 = 0x2000;
pub const FLAT_ENTRY: u64 = START + 0x100;
pub const PAE_ENTRY: u64 = START + 0x200;
pub const GDT: u64 = START + 0x300;
pub const GDT_BYTES: u16 = 0x50;
pub const IDT: u64 = 0x3000;
/// Page tables, the top one first.
pub const TABLES: Range<u64> = 0x4000..CPUS;
/// Each vCPU has an aligned block for its data and stacks.
pub const CPUS: u64 = 0x1_0000;
pub const CPU_BYTES: u64 = 64 * KIB;
/// Pages for a test's own use.
pub const SCRATCH: u64 = 0x3_0000;

// The virtual addresses of device pages.
pub const APIC: u64 = 0x4_0000;
pub const IO_APIC: u64 = 0x4_1000;
/// The entropy device's configuration space, and its BAR.
pub const CONFIG: u64 = 0x4_2000;
pub const BAR: u64 = 0x4_3000;
/// A virtual page that the guest maps to any physical page that it likes.
pub const WINDOW: u64 = 0x4_4000;
pub const READ_ONLY_BAR: u64 = 0x4_8000;

/// Where the copy of the image's code is in RAM.
pub const CODE: u64 = DIRECT.end;

/// The shared variables through which the host, the start-up code and the vCPUs communicate.
#[repr(C)]
pub struct Board {
    /// The start-up code calls `enter(main)` on `stack`.
    pub enter: AtomicU64,
    pub main: AtomicU64,
    pub stack: AtomicU64,
    pub tsc_hz: AtomicU64,
    pub tlb_tags: AtomicU64,
    /// The address of the page-table entry of [`WINDOW`].
    pub window_entry: AtomicU64,
    /// A function for the second vCPU to call. It clears this when the call has returned.
    pub remote_call: AtomicU64,
    /// How often the vCPU's task has returned to the host's scheduler, and how often the host has
    /// unloaded the vCPU.
    pub turns: AtomicU32,
    pub unloads: AtomicU32,
    /// The OR of the general registers at the flat entry.
    pub initial_registers: AtomicU32,
    /// What the real-mode or the PAE code saw.
    pub seen: [AtomicU32; 4],
}

/// The address of a field of the [`Board`].
macro_rules! on_board {
    ($field:ident) => {
        const { $crate::map::BOARD + core::mem::offset_of!($crate::map::Board, $field) as u64 }
    };
}
pub(crate) use on_board;
