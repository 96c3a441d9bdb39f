//! The commands by which firmware places ACPI tables, and then fixes their pointers and checksums
//! (QEMU's `hw/acpi/bios-linker-loader.c`).

use std::ops::Range;

use hardtack_manifest::Guest;
use hardtack_types::{low32, to_usize};

use super::acpi;
use super::fw_cfg::file_name;

const RSDP: &str = "etc/acpi/rsdp";
const TABLES: &str = "etc/acpi/tables";

mod spec {
    pub const COMMAND_LEN: usize = 128;
    pub const ALLOCATE: u32 = 1;
    pub const ADD_POINTER: u32 = 2;
    pub const ADD_CHECKSUM: u32 = 3;
    /// Where to allocate: anywhere below 4 GiB, or where a BIOS keeps the RSDP.
    pub const ZONE_HIGH: u8 = 1;
    pub const ZONE_FSEG: u8 = 2;

    /// Offsets in the RSDP (ACPI 6.5, 5.2.5.3). Each checksum has the length that it covers.
    pub const RSDP_LEN: usize = 36;
    pub const RSDP_XSDT: usize = 24;
    pub const RSDP_CHECKSUMS: [(usize, usize); 2] = [(8, 20), (32, RSDP_LEN)];
    /// Offsets in any table's header (5.2.6).
    pub const LENGTH: usize = 4;
    pub const CHECKSUM: usize = 9;
    pub const HEADER_LEN: usize = 36;
    /// The FADT's pointers, and their sizes: `FIRMWARE_CTRL`, `DSDT` and `X_DSDT` (5.2.9).
    pub const FADT_POINTERS: [(usize, u8); 3] = [(36, 4), (40, 4), (140, 8)];
}

#[derive(Default)]
struct Commands(Vec<u8>);

/// The fw_cfg files of a guest's ACPI tables, with their names.
pub fn files(guest: &Guest) -> [(&'static str, Vec<u8>); 3] {
    // At address zero, each pointer is an offset in the file.
    let mut tables = acpi::tables(guest, true, 0);
    let mut rsdp = tables[..spec::RSDP_LEN].to_vec();
    let mut commands = Commands::default();
    commands.allocate(RSDP, 16, spec::ZONE_FSEG);
    commands.allocate(TABLES, 64, spec::ZONE_HIGH);

    let number = |bytes: &[u8], at: usize| {
        to_usize(u32::from_le_bytes(*bytes[at..].first_chunk().expect("it is in a table")).into())
    };
    let extent = |start| start..start + number(&tables, start + spec::LENGTH);
    let xsdt = extent(number(&rsdp, spec::RSDP_XSDT));
    let entries = (xsdt.start + spec::HEADER_LEN..xsdt.end).step_by(size_of::<u64>());
    let fadt = entries.clone().map(|entry| number(&tables, entry));
    let fadt = fadt.filter(|&start| tables[start..].starts_with(b"FACP")).map(extent).next_back();
    let fadt = fadt.expect("every guest has a FADT");

    for (at, size) in spec::FADT_POINTERS {
        commands.add_pointer(TABLES, fadt.start + at, size);
    }
    entries.for_each(|entry| commands.add_pointer(TABLES, entry, 8));
    for table in [fadt, xsdt] {
        commands.add_checksum(TABLES, &mut tables, table.start + spec::CHECKSUM, table);
    }
    commands.add_pointer(RSDP, spec::RSDP_XSDT, 8);
    for (at, len) in spec::RSDP_CHECKSUMS {
        commands.add_checksum(RSDP, &mut rsdp, at, 0..len);
    }
    [(RSDP, rsdp), (TABLES, tables), ("etc/table-loader", commands.0)]
}

impl Commands {
    fn allocate(&mut self, file: &str, alignment: u32, zone: u8) {
        self.push(spec::ALLOCATE, file, &[&alignment.to_le_bytes(), &[zone]]);
    }

    /// Adds the address of [`TABLES`] to the number of `size` bytes at `at`.
    fn add_pointer(&mut self, file: &str, at: usize, size: u8) {
        self.push(spec::ADD_POINTER, file, &[&file_name(TABLES), &word(at), &[size]]);
    }

    /// OVMF needs the old checksum to be zero.
    fn add_checksum(&mut self, file: &str, bytes: &mut [u8], at: usize, of: Range<usize>) {
        bytes[at] = 0;
        self.push(spec::ADD_CHECKSUM, file, &[&word(at), &word(of.start), &word(of.len())]);
    }

    fn push(&mut self, command: u32, file: &str, fields: &[&[u8]]) {
        self.0.extend([&command.to_le_bytes()[..], &file_name(file), &fields.concat()].concat());
        self.0.resize(self.0.len().next_multiple_of(spec::COMMAND_LEN), 0);
    }
}

fn word(offset: usize) -> [u8; 4] {
    low32(offset as u64).to_le_bytes()
}
