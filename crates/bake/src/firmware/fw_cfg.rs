//! What a guest's firmware learns through fw_cfg (QEMU's `docs/specs/fw_cfg.rst`), laid out for the
//! start of the guest's ROM.

use hardtack_manifest::DiskRole;
use hardtack_manifest::layout::{self, port, rom, slot};
use hardtack_types::{low32, to_usize};

use super::{Memory, smbios, table_loader};
use crate::config::Guest;

mod spec {
    pub const SIGNATURE: u16 = 0x00;
    pub const ID: u16 = 0x01;
    /// The traditional interface, and DMA.
    pub const FEATURES: u32 = 0b11;
    pub const RAM_SIZE: u16 = 0x03;
    pub const NOGRAPHIC: u16 = 0x04;
    pub const NB_CPUS: u16 = 0x05;
    pub const MAX_CPUS: u16 = 0x0f;
    pub const FILE_DIR: u16 = 0x19;
    pub const FILE_FIRST: u16 = 0x20;
    pub const NAME_LEN: usize = 56;
}

/// The table of items, and then their bytes.
struct Items {
    bytes: Vec<u8>,
    /// A record for each file.
    directory: Vec<Vec<u8>>,
}

/// The items of a guest that can boot from these `disks`, and where the host writes in them.
pub fn items(
    guest: &Guest,
    disks: &[DiskRole],
    credentials: &[String],
) -> (Vec<u8>, smbios::Places) {
    let (memory, cpus) = (guest.settings.memory, u16::from(guest.settings.cpus).to_le_bytes());
    let table = vec![0; usize::from(rom::KEYS) * size_of::<u64>()];
    let mut items = Items { bytes: table, directory: Vec::new() };
    items.add(spec::SIGNATURE, b"QEMU");
    items.add(spec::ID, &spec::FEATURES.to_le_bytes());
    items.add(spec::RAM_SIZE, &memory.to_le_bytes());
    items.add(spec::NOGRAPHIC, &1u16.to_le_bytes());
    items.add(spec::NB_CPUS, &cpus);
    items.add(spec::MAX_CPUS, &cpus);

    // The two parts lie end to end, as `tables` expects.
    let (smbios, places) = smbios::tables(guest, credentials, items.end());
    let (anchor, tables) = smbios.split_at(smbios::ENTRY_POINT_LEN.into());
    items.add_file("etc/smbios/smbios-anchor", anchor);
    items.add_file("etc/smbios/smbios-tables", tables);
    for (name, bytes) in table_loader::files(&guest.settings) {
        items.add_file(name, &bytes);
    }
    items.add_file("etc/e820", &e820(memory));
    items.add_file("bootorder", &boot_order(disks));
    // SeaBIOS's MP table then has the timer on the IO-APIC's pin 2, as the MADT does.
    items.add_file("etc/irq0-override", &[1]);
    // SeaBIOS then mirrors the screen and the keyboard of INT 10h and 16h there.
    items.add_file("etc/sercon-port", &port::COM1.to_le_bytes());

    let count = low32(items.directory.len() as u64).to_be_bytes();
    items.add(spec::FILE_DIR, &[&count[..], &items.directory.concat()].concat());
    (items.bytes, places)
}

fn e820(memory: u64) -> Vec<u8> {
    let ranges = layout::ram(memory).into_iter().filter(|range| !range.is_empty());
    let entries = ranges.map(|range| {
        let [start, len] = [range.start, range.end - range.start].map(u64::to_le_bytes);
        [&start[..], &len, &(Memory::Ram as u32).to_le_bytes()].concat()
    });
    entries.flatten().collect()
}

/// Each disk's Open Firmware path, as QEMU names virtio-blk and virtio-scsi devices.
fn boot_order(disks: &[DiskRole]) -> Vec<u8> {
    let paths = disks.iter().zip(slot::FIRST_DISK..).map(|(role, slot)| {
        let channel = if *role == DiskRole::CdRom { "/channel@0" } else { "" };
        format!("/pci@i0cf8/scsi@{slot:x}{channel}/disk@0,0")
    });
    (Vec::from_iter(paths).join("\n") + "\0").into()
}

pub fn file_name(name: &str) -> [u8; spec::NAME_LEN] {
    let mut padded = [0; _];
    padded[..name.len()].copy_from_slice(name.as_bytes());
    padded
}

impl Items {
    fn end(&self) -> u64 {
        rom::RANGE.start + self.bytes.len() as u64
    }

    fn add(&mut self, key: u16, bytes: &[u8]) {
        let len = bytes.len() as u64;
        assert!(len <= rom::MAX_ITEM.into(), "the limits on CPUs and credentials leave room");
        let at = rom::item_entry(key).expect("there are few files").0 - rom::RANGE.start;
        let entry = (len << 32 | self.end()).to_le_bytes();
        self.bytes[to_usize(at)..][..entry.len()].copy_from_slice(&entry);
        self.bytes.extend(bytes);
    }

    fn add_file(&mut self, name: &str, bytes: &[u8]) {
        let key = (spec::FILE_FIRST..).nth(self.directory.len()).expect("there are few files");
        let len = low32(bytes.len() as u64).to_be_bytes();
        self.directory.push([&len[..], &key.to_be_bytes(), &[0; 2], &file_name(name)].concat());
        self.add(key, bytes);
    }
}
