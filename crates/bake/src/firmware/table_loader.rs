//! The commands by which firmware places ACPI tables, and then fixes their pointers and checksums
//! (QEMU's `hw/acpi/bios-linker-loader.c`).

use std::ops::Range;

use hardtack_manifest::Guest;
use hardtack_types::{low32, to_usize};

use super::Profile;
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
    pub const RSDP_RSDT: usize = 16;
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
    let mut tables = acpi::tables(guest, Profile::Firmware, 0);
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
    let listed = Vec::from_iter(entries.clone().map(|entry| number(&tables, entry)));
    let fadt = listed.iter().find(|&&start| tables[start..].starts_with(b"FACP"));
    let fadt = extent(*fadt.expect("every guest has a FADT"));

    // GRUB reads only the RSDT, which OVMF makes itself and SeaBIOS does not.
    let start = tables.len();
    tables.extend(acpi::rsdt(&Vec::from_iter(listed.into_iter().flat_map(word))));
    let rsdt = start..tables.len();
    *rsdp[spec::RSDP_RSDT..].first_chunk_mut().expect("it is in the RSDP") = word(rsdt.start);

    for (at, size) in spec::FADT_POINTERS {
        commands.add_pointer(TABLES, fadt.start + at, size);
    }
    entries.for_each(|entry| commands.add_pointer(TABLES, entry, 8));
    for entry in (rsdt.start + spec::HEADER_LEN..rsdt.end).step_by(size_of::<u32>()) {
        commands.add_pointer(TABLES, entry, 4);
    }
    for table in [fadt, xsdt, rsdt] {
        commands.add_checksum(TABLES, &mut tables, table.start + spec::CHECKSUM, table);
    }
    commands.add_pointer(RSDP, spec::RSDP_RSDT, 4);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn number(bytes: &[u8], at: usize, len: usize) -> usize {
        bytes[at..at + len].iter().rfold(0, |number, &byte| number << 8 | usize::from(byte))
    }

    fn sum(bytes: &[u8]) -> u8 {
        bytes.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
    }

    /// Runs the commands as firmware does. Returns RAM, and the RSDP's address.
    fn load() -> (Vec<u8>, usize) {
        let files = files(&Guest { cpus: 2, memory: 1 << 28, ..Guest::default() });
        let index = |name: &[u8]| files.iter().position(|file| file_name(file.0) == name).unwrap();
        let (mut ram, mut places) = (vec![0; 0x1001], [0; 2]);
        for command in files[2].1.chunks(128) {
            let (file, field) = (index(&command[4..60]), |at| number(command, at, 4));
            match field(0) {
                1 => {
                    places[file] = ram.len().next_multiple_of(field(60));
                    ram.resize(places[file], 0);
                    ram.extend(&files[file].1);
                }
                2 => {
                    let (at, len) = (places[file] + field(116), command[120].into());
                    let pointer = number(&ram, at, len) + places[index(&command[60..116])];
                    ram[at..at + len].copy_from_slice(&pointer.to_le_bytes()[..len]);
                }
                3 => {
                    let file = &mut ram[places[file]..];
                    assert_eq!(file[field(60)], 0);
                    file[field(60)] = sum(&file[field(64)..][..field(68)]).wrapping_neg();
                }
                other => panic!("command {other}"),
            }
        }
        (ram, places[0])
    }

    #[test]
    fn both_root_tables_lead_to_every_table_once_loaded() {
        let (ram, rsdp) = load();
        assert_eq!([20, 36].map(|len| sum(&ram[rsdp..][..len])), [0, 0]);
        let table = |at: usize| {
            let table = &ram[at..][..number(&ram, at + 4, 4)];
            assert_eq!(sum(table), 0, "{}", table[..4].escape_ascii());
            table
        };
        for (signature, at, size) in [(b"RSDT", 16, 4), (b"XSDT", 24, 8)] {
            let root = table(number(&ram, rsdp + at, size));
            let listed = root[36..].chunks(size).map(|entry| table(number(entry, 0, size)));
            let listed = Vec::from_iter(listed);
            let dsdts = [(40, 4), (140, 8)].map(|(at, len)| table(number(listed[0], at, len)));
            let found = [&[root], &listed[..], &dsdts].concat();
            let found = Vec::from_iter(found.iter().map(|table| &table[..4]));
            assert_eq!(found, [signature, b"FACP", b"APIC", b"MCFG", b"DSDT", b"DSDT"]);
            let facs = number(listed[0], 36, 4);
            assert_eq!((&ram[facs..][..4], facs % 64), (&b"FACS"[..], 0));
        }
    }
}
