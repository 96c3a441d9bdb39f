//! A disk image's partitions: GPT (UEFI 2.10, 5.3) or the MBR's primary ones (5.2.1).

use std::ops::Range;

use crate::Result;
use crate::input::Input;
use crate::kind::Kind;

mod spec {
    use zerocopy::little_endian::{U32, U64};
    use zerocopy::{FromBytes, IntoBytes};

    pub const SECTORS: [u64; 2] = [512, 4096];
    pub const MBR_ENTRIES: u64 = 446;
    pub const MBR_BOOTABLE: u8 = 0x80;
    pub const MBR_SIGNATURE: (u64, [u8; 2]) = (510, [0x55, 0xaa]);
    pub const GPT_SIGNATURE: [u8; 8] = *b"EFI PART";
    /// As many as Linux numbers.
    pub const GPT_ENTRIES: u32 = 256;

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct MbrEntry {
        pub flags: u8,
        _start: [u8; 3],
        pub kind: u8,
        _end: [u8; 3],
        pub first: U32,
        pub sectors: U32,
    }
    static_assertions::const_assert_eq!(size_of::<MbrEntry>(), 16);

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct GptHeader {
        pub signature: [u8; 8],
        _disk: [u8; 64],
        pub entries_at: U64,
        pub entries: U32,
        pub entry_size: U32,
    }
    static_assertions::const_assert_eq!(size_of::<GptHeader>(), 88);

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct GptEntry {
        pub kind: [u8; 16],
        _id: [u8; 16],
        pub first: U64,
        pub last: U64,
    }
}

pub struct Partition {
    /// None for the whole disk.
    pub number: Option<u32>,
    pub bytes: Range<u64>,
}

/// A disk with no table is one partition. So is an ISO, whatever table it has for USB sticks.
pub fn of(disk: &Input) -> Result<Vec<Partition>> {
    let (at, signature) = spec::MBR_SIGNATURE;
    let mut found = Vec::new();
    if disk.kind != Kind::Iso && disk.read(at).is_ok_and(|bytes: [u8; 2]| bytes == signature) {
        found = gpt(disk).unwrap_or_else(|| mbr(disk))?;
    }
    if found.is_empty() {
        found.push(Partition { number: None, bytes: 0..disk.len });
    }
    found.iter().try_for_each(|partition| disk.needs(partition.bytes.end))?;
    Ok(found)
}

fn gpt(disk: &Input) -> Option<Result<Vec<Partition>>> {
    let (sector, header) = spec::SECTORS.into_iter().find_map(|sector| {
        let header: spec::GptHeader = disk.read(sector).ok()?;
        (header.signature == spec::GPT_SIGNATURE).then_some((sector, header))
    })?;
    let offset = |lba: u64| lba.saturating_mul(sector);
    let read = |index: u32| {
        let within = u64::from(index) * u64::from(header.entry_size.get());
        let entry: spec::GptEntry =
            disk.read(offset(header.entries_at.get()).saturating_add(within))?;
        let bytes = offset(entry.first.get())..offset(entry.last.get()).saturating_add(sector);
        Ok((entry.kind != [0; 16]).then_some(Partition { number: Some(index + 1), bytes }))
    };
    let indices = 0..header.entries.get().min(spec::GPT_ENTRIES);
    Some(indices.map(read).filter_map(Result::transpose).collect())
}

fn mbr(disk: &Input) -> Result<Vec<Partition>> {
    let entries: [spec::MbrEntry; 4] = disk.read(spec::MBR_ENTRIES)?;
    // A FAT volume has the same signature, after boot code or an entry for itself.
    if entries.iter().any(|entry| entry.flags & !spec::MBR_BOOTABLE != 0) {
        return Ok(Vec::new());
    }
    let used = entries.iter().zip(1..).filter(|(entry, _)| entry.kind != 0 && entry.first != 0);
    let partition = |(entry, number): (&spec::MbrEntry, u32)| {
        let [start, len] =
            [entry.first, entry.sectors].map(|n| u64::from(n.get()) * spec::SECTORS[0]);
        Partition { number: Some(number), bytes: start..start + len }
    };
    Ok(used.map(partition).collect())
}
