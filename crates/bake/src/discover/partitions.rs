//! A disk image's partitions: GPT (UEFI 2.10, 5.3) or MBR (5.2.1), with its logical ones.

use std::ops::Range;

use crate::Result;
use crate::file_kind::FileKind;
use crate::input::InputFile;

mod spec {
    use zerocopy::little_endian::{U32, U64};
    use zerocopy::{FromBytes, IntoBytes};

    pub const SECTORS: [u64; 2] = [512, 4096];
    pub const MBR_ENTRIES: u64 = 446;
    pub const MBR_BOOTABLE: u8 = 0x80;
    pub const MBR_SIGNATURE: (u64, [u8; 2]) = (510, [0x55, 0xaa]);
    pub const GPT_SIGNATURE: [u8; 8] = *b"EFI PART";
    /// The most partitions that Linux numbers.
    pub const MAX_ENTRIES: u32 = 256;
    pub const MBR_EXTENDED: [u8; 3] = [0x05, 0x0f, 0x85];
    pub const FIRST_LOGICAL: u32 = 5;
    /// The Discoverable Partitions Specification's type for an x86-64 root,
    /// 4f68bce3-e8cd-4db1-96e7-fbcaf984b709, and its no-auto flag.
    pub const GPT_ROOT: [u8; 16] =
        *b"\xe3\xbc\x68\x4f\xcd\xe8\xb1\x4d\x96\xe7\xfb\xca\xf9\x84\xb7\x09";
    pub const GPT_NO_AUTO: u64 = 1 << 63;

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
        _header: [u8; 40],
        pub last_usable: U64,
        _id: [u8; 16],
        pub entries_at: U64,
        pub entries: U32,
        pub entry_size: U32,
    }
    static_assertions::const_assert_eq!(size_of::<GptHeader>(), 88);

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct GptEntry {
        pub kind: [u8; 16],
        pub id: [u8; 16],
        pub first: U64,
        pub last: U64,
        pub flags: U64,
    }
}

#[derive(Default)]
pub struct Partition {
    /// None for the whole disk, and for an ISO's boot image.
    pub number: Option<u32>,
    pub bytes: Range<u64>,
    /// Its UUID, if its type says that it is the root.
    pub root_uuid: Option<String>,
}

#[derive(Default)]
pub struct Table {
    pub partitions: Vec<Partition>,
    /// Where a GPT's usable sectors end. Linux ignores a table if that is beyond its disk.
    pub usable_end: u64,
}

/// Reads the partition table. A disk without one is a single partition. A hybrid ISO is too,
/// followed by the partitions that it has for USB sticks.
pub fn of(disk: &InputFile) -> Result<Table> {
    let table = has_signature(disk, 0).then(|| gpt(disk).unwrap_or_else(|| mbr(disk)));
    let mut table = table.transpose()?.unwrap_or_default();
    if table.partitions.is_empty() || disk.kind == FileKind::Iso {
        table.partitions.insert(0, Partition { bytes: 0..disk.len, ..Partition::default() });
    }
    Ok(table)
}

/// A UUID as text, from its bytes in the order in which it is written.
pub fn uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

pub(super) fn has_signature(disk: &InputFile, sector_at: u64) -> bool {
    let (at, signature) = spec::MBR_SIGNATURE;
    disk.read(sector_at + at).is_ok_and(|bytes: [u8; 2]| bytes == signature)
}

fn gpt(disk: &InputFile) -> Option<Result<Table>> {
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
        let is_root = entry.kind == spec::GPT_ROOT && entry.flags.get() & spec::GPT_NO_AUTO == 0;
        // A GUID's first three fields are little-endian.
        let mut id = entry.id;
        [0..4, 4..6, 6..8].into_iter().for_each(|field| id[field].reverse());
        let number = Some(index + 1);
        let root_uuid = is_root.then(|| uuid(id));
        Ok((entry.kind != [0; 16]).then_some(Partition { number, bytes, root_uuid }))
    };
    let indices = 0..header.entries.get().min(spec::MAX_ENTRIES);
    let partitions: Result<_> = indices.map(read).filter_map(Result::transpose).collect();
    let usable_end = offset(header.last_usable.get()).saturating_add(sector);
    Some(partitions.map(|partitions| Table { partitions, usable_end }))
}

fn mbr(disk: &InputFile) -> Result<Table> {
    let entries: [spec::MbrEntry; 4] = disk.read(spec::MBR_ENTRIES)?;
    let mut table = Table::default();
    // A FAT volume has the same signature, after boot code or an entry for itself.
    if entries.iter().any(|entry| entry.flags & !spec::MBR_BOOTABLE != 0) {
        return Ok(table);
    }
    let bytes = |entry: &spec::MbrEntry, base: u64| {
        let [start, len] =
            [entry.first, entry.sectors].map(|n| u64::from(n.get()) * spec::SECTORS[0]);
        base + start..base + start + len
    };
    let is_extended = |entry: &spec::MbrEntry| spec::MBR_EXTENDED.contains(&entry.kind);
    let mut add = |entry: &spec::MbrEntry, base, number| {
        if entry.kind != 0 && entry.first != 0 && !is_extended(entry) {
            let number = Some(number);
            let bytes = bytes(entry, base);
            table.partitions.push(Partition { number, bytes, root_uuid: None });
        }
    };
    entries.iter().zip(1..).for_each(|(entry, number)| add(entry, 0, number));

    // Each logical partition follows an extended boot record, which also links to the next one.
    let extended = entries.iter().find(|entry| is_extended(entry)).map(|e| bytes(e, 0).start);
    let mut next = extended;
    for number in spec::FIRST_LOGICAL..spec::MAX_ENTRIES {
        let Some(at) = next else { break };
        let [logical, link]: [spec::MbrEntry; 2] = disk.read(at + spec::MBR_ENTRIES)?;
        if !has_signature(disk, at) {
            break;
        }
        add(&logical, at, number);
        next = extended.filter(|_| is_extended(&link)).map(|base| bytes(&link, base).start);
    }
    Ok(table)
}
