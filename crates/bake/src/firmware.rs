//! What a PC's firmware would leave in RAM below 1 MiB, and the memory map that goes with it.
//!
//! ```text
//! 0x90000  the GDT, and the boot protocol's structures; the guest may reuse this
//! 0x9fc00  the extended BIOS data area; reserved from here to 1 MiB
//! 0xe0000  ACPI tables, the RSDP first
//! 0xf0000  SMBIOS
//! 0xffff0  the reset vector
//! ```
//!
//! A guest with real firmware gets the same tables through `fw_cfg` instead: see [`rom`].

mod acpi;
mod dsdt;
mod fw_cfg;
pub mod rom;
mod smbios;
mod table_loader;

use std::ops::Range;

use hardtack_manifest::Entry;
use hardtack_manifest::layout::{self, bios::EBDA};
use hardtack_types::{GuestPhysAddr, MIB, low16, low32, to_usize};
use zerocopy::{Immutable, IntoBytes};

pub use self::smbios::Places;
use crate::config::Guest;

/// Where the firmware's segment starts. A kernel may use the RAM below.
pub const START: GuestPhysAddr = GuestPhysAddr(0x9_0000);
/// Where the firmware's segment ends.
pub const END: u64 = MIB;
/// Where legacy scans find the RSDP.
pub const RSDP: u64 = 0xe_0000;

mod spec {
    /// Linux's decompressor borrows the last pages of conventional memory.
    pub const BOOT_DATA_END: u64 = 0x9_c000;
    pub const EBDA_KIB: u8 = 1;
    pub const SMBIOS: u64 = 0xf_0000;
    pub const RESET_VECTOR: u64 = 0xf_fff0;

    /// Flat 32-bit code at selector 0x10 and data at 0x18, both marked accessed.
    pub const GDT: [u64; 4] = [0, 0, 0x00cf_9b00_0000_ffff, 0x00cf_9300_0000_ffff];

    /// Real-mode code for a guest that reboots by jumping to the BIOS.
    pub const RESET: [&[u8]; 5] = [
        &[0xba, 0xf9, 0x0c], // mov dx, 0xcf9
        &[0xb0, 0x06],       // mov al, SYS_RST | RST_CPU
        &[0xee],             // out dx, al
        &[0xf4],             // hlt
        &[0xeb, 0xfd],       // jmp back to the hlt
    ];
}

/// A memory map entry's type, as E820, PVH and Multiboot all number them.
#[derive(Clone, Copy)]
pub enum Memory {
    Ram = 1,
    Reserved = 2,
}

/// The memory map of a guest with `memory` bytes, in rising order.
pub fn memory_map(memory: u64) -> impl Iterator<Item = (Range<u64>, Memory)> {
    let [low, high] = layout::ram(memory);
    let map = [
        (0..EBDA, Memory::Ram),
        (EBDA..END, Memory::Reserved),
        (END..low.end, Memory::Ram),
        (layout::ECAM, Memory::Reserved),
        (high, Memory::Ram),
    ];
    map.into_iter().filter(|(range, _)| !range.is_empty())
}

/// Which machine a guest's tables describe.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Profile {
    /// Its kernel is booted directly.
    Direct,
    /// Likewise, with room for the BARs of passed functions.
    DirectWithPci,
    Firmware,
}

/// The bytes from [`START`] to [`END`].
pub struct Firmware {
    bytes: Vec<u8>,
    /// The free part of the area for the boot protocol's structures.
    boot_data: Range<u64>,
    pub places: Places,
}

impl Firmware {
    /// Builds the firmware's tables. Also returns an [`Entry`] with the GDT filled in.
    pub fn new(guest: &Guest, credentials: &[String]) -> (Self, Entry) {
        let bytes = vec![0; to_usize(END - START.0)];
        let (smbios, places) = smbios::tables(guest, credentials, spec::SMBIOS);
        let mut firmware = Self { bytes, boot_data: START.0..spec::BOOT_DATA_END, places };
        firmware.write(EBDA, &[spec::EBDA_KIB]);
        let profile =
            if guest.pci.functions.is_empty() { Profile::Direct } else { Profile::DirectWithPci };
        firmware.write(RSDP, &acpi::tables(&guest.settings, profile, RSDP));
        firmware.write(spec::SMBIOS, &smbios);
        firmware.write(spec::RESET_VECTOR, &spec::RESET.concat());
        let gdt_base = firmware.add(&spec::GDT.map(u64::to_le_bytes));
        let gdt_limit = low16(size_of_val(&spec::GDT) as u64 - 1);
        (firmware, Entry { gdt_base, gdt_limit, ..Entry::default() })
    }

    /// Adds a boot protocol's structure and returns its address.
    pub fn add(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) -> u32 {
        let at = self.boot_data.start.next_multiple_of(align_of::<u128>() as u64);
        self.boot_data.start = at + size_of_val(value) as u64;
        assert!(!self.boot_data.is_empty(), "the limits on command lines and initrds leave room");
        self.write(at, value.as_bytes());
        low32(at)
    }

    /// Adds a NUL-terminated string and returns its address.
    pub fn add_string(&mut self, text: &str) -> u32 {
        self.add(format!("{text}\0").as_bytes())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn write(&mut self, at: u64, bytes: &[u8]) {
        self.bytes[to_usize(at - START.0)..][..bytes.len()].copy_from_slice(bytes);
    }
}
