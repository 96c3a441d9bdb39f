//! Reading a GUID partition table (UEFI 2.10, 5.3). Nothing here writes one.

use core::fmt::Write;
use core::ops::Range;

use crc::{CRC_32_ISO_HDLC, Crc, NoTable};
use hardtack_types::to_usize;
use zerocopy::FromBytes;

use crate::{BlockingDisk, IO_CHUNK, Why};

const CRC: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC);

mod spec {
    use core::ops::Range;

    use zerocopy::FromBytes;
    use zerocopy::little_endian::{U16, U32, U64};

    pub const SIGNATURE: [u8; 8] = *b"EFI PART";
    pub const HEADER_CRC: Range<usize> = 16..20;
    /// The types of the MBR's four partitions, one of which must say that there is a GPT.
    pub const MBR_TYPES: [usize; 4] = [450, 466, 482, 498];
    pub const PROTECTIVE: u8 = 0xee;
    /// The order in which a GUID's bytes are written.
    pub const GUID_ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];

    #[derive(FromBytes)]
    #[repr(C)]
    pub struct Header {
        pub signature: [u8; 8],
        _revision: U32,
        pub len: U32,
        pub crc: U32,
        _reserved: U32,
        pub own: U64,
        pub other: U64,
        pub first_usable: U64,
        pub last_usable: U64,
        _disk: [u8; 16],
        pub entries_at: U64,
        pub entries: U32,
        pub entry_len: U32,
        pub entries_crc: U32,
    }
    static_assertions::const_assert_eq!(size_of::<Header>(), 92);

    #[derive(FromBytes)]
    #[repr(C)]
    pub struct Entry {
        pub kind: [u8; 16],
        pub guid: [u8; 16],
        pub first: U64,
        pub last: U64,
        _attributes: U64,
        pub name: [U16; 36],
    }
    static_assertions::const_assert_eq!(size_of::<Entry>(), 128);
}

/// An entry of a [`Table`].
pub struct Partition {
    /// The partition's name. Control characters have become `?`.
    pub label: heapless::String<108>,
    /// The partition's own UUID, in lower case.
    pub uuid: heapless::String<36>,
    /// Its bytes on the disk, unless they overlap the tables or another partition.
    pub bytes: Option<Range<u64>>,
}

/// A table whose checksums are right.
pub struct Table<'a> {
    entries: core::slice::ChunksExact<'a, u8>,
    usable: Range<u64>,
    sector: u64,
    /// Whether the primary copy is damaged.
    pub is_backup: bool,
}

impl<'a> Table<'a> {
    /// Reads the primary table, or else the backup.
    pub fn read(disk: &mut BlockingDisk, buffer: &'a mut [u8; IO_CHUNK]) -> Result<Self, Why> {
        const NONE: Why = "it has no GPT";
        let shape = disk.disk.shape;
        let sector = u64::from(shape.sector);
        let mbr = buffer.get_mut(..to_usize(sector)).ok_or(NONE)?;
        disk.read(0, mbr)?;
        // Without a protective MBR any GPT is stale, and the sectors that it describes may have
        // been reused.
        if !spec::MBR_TYPES.iter().any(|&at| mbr.get(at) == Some(&spec::PROTECTIVE)) {
            return Err(NONE);
        }
        let sectors = shape.size.checked_div(sector).ok_or(NONE)?;
        let ((len, stride, usable), is_backup) = [1, sectors.saturating_sub(1)]
            .into_iter()
            .find_map(|at| Some((Self::read_copy(disk, at, sectors, buffer)?, at != 1)))
            .ok_or("both copies of its GPT are damaged")?;
        let entries = buffer.get(..len).ok_or(NONE)?.chunks_exact(stride);
        Ok(Self { entries, usable, sector, is_backup })
    }

    /// Reads into `buffer` the entries of the header in sector `at`. Returns their total length,
    /// the length of one, and the sectors that partitions may use.
    fn read_copy(
        disk: &mut BlockingDisk,
        at: u64,
        sectors: u64,
        buffer: &mut [u8],
    ) -> Option<(usize, usize, Range<u64>)> {
        let sector = u64::from(disk.disk.shape.sector);
        let bytes = buffer.get_mut(..to_usize(sector))?;
        disk.read(at.checked_mul(sector)?, bytes).ok()?;
        let (header, _) = spec::Header::read_from_prefix(bytes).ok()?;
        bytes.get_mut(spec::HEADER_CRC)?.fill(0);
        let stride = header.entry_len.get() as usize;
        let is_valid = (header.signature, header.own.get()) == (spec::SIGNATURE, at)
            && header.len.get() as usize >= size_of::<spec::Header>()
            && header.crc == CRC.checksum(bytes.get(..header.len.get() as usize)?)
            && stride >= size_of::<spec::Entry>();
        let len = stride.checked_mul(header.entries.get() as usize).filter(|_| is_valid)?;
        let padded = len.checked_next_multiple_of(to_usize(sector))?;
        let entries_at = header.entries_at.get();
        disk.read(entries_at.checked_mul(sector)?, buffer.get_mut(..padded)?).ok()?;

        // Whatever the header allows, a partition stays clear of both copies.
        let span = (padded as u64).checked_div(sector)?;
        let backup = at.max(header.other.get()).min(sectors.checked_sub(1)?);
        let (first, last) = if at == 1 { (entries_at, u64::MAX) } else { (0, entries_at) };
        let start = first.max(2).checked_add(span)?;
        let end = header.last_usable.get().saturating_add(1).min(backup.checked_sub(span)?);
        let end = end.min(last);
        let usable = header.first_usable.get().max(start)..end;
        (header.entries_crc == CRC.checksum(buffer.get(..len)?)).then_some((len, stride, usable))
    }

    fn used(&self) -> impl Iterator<Item = spec::Entry> {
        let entries = self.entries.clone().filter_map(|at| spec::Entry::read_from_prefix(at).ok());
        entries.map(|(entry, _)| entry).filter(|entry| entry.kind != [0; 16])
    }

    /// The entries that are in use.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.used().map(|entry| {
            let (first, last) = (entry.first.get(), entry.last.get());
            let overlaps = |other: &spec::Entry| other.first <= last && other.last >= first;
            let is_valid = self.usable.contains(&first)
                && (first..self.usable.end).contains(&last)
                && self.used().filter(overlaps).count() == 1;
            let offset = |sector: u64| sector.saturating_mul(self.sector);
            let bytes = is_valid.then(|| offset(first)..offset(last.saturating_add(1)));

            let (mut label, mut uuid) = (heapless::String::new(), heapless::String::new());
            let units = entry.name.iter().map(|unit| unit.get()).take_while(|&unit| unit != 0);
            for letter in char::decode_utf16(units) {
                let _fits = label.push(letter.ok().filter(|c| !c.is_control()).unwrap_or('?'));
            }
            for (index, at) in spec::GUID_ORDER.into_iter().enumerate() {
                let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
                let _fits = write!(uuid, "{dash}{:02x}", entry.guid.get(at).unwrap_or(&0));
            }
            Partition { label, uuid, bytes }
        })
    }
}
