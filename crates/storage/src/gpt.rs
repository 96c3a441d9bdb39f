//! Reading a GUID partition table (UEFI 2.10, 5.3).

use core::fmt::Write;
use core::ops::Range;

use hardtack_types::to_usize;
use zerocopy::FromBytes;

use crate::gpt_spec::{self as spec, CRC};
use crate::{BlockingDisk, IO_CHUNK, Why};

pub(crate) const NO_GPT: Why = "it has no GPT";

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
    pub(crate) header: spec::Header,
    /// Whether the primary copy is damaged.
    pub is_backup: bool,
}

impl<'a> Table<'a> {
    /// Reads the primary table, or else the backup.
    pub fn read(disk: &mut BlockingDisk, buffer: &'a mut [u8; IO_CHUNK]) -> Result<Self, Why> {
        let shape = disk.disk.shape;
        let sector = u64::from(shape.sector);
        let mbr = buffer.get_mut(..to_usize(sector)).ok_or(NO_GPT)?;
        disk.read(0, mbr)?;
        // Without a protective MBR any GPT is stale, and the sectors that it describes may have
        // been reused.
        if !spec::MBR_TYPES.iter().any(|&at| mbr.get(at) == Some(&spec::PROTECTIVE)) {
            return Err(NO_GPT);
        }
        let sectors = shape.size.checked_div(sector).ok_or(NO_GPT)?;
        let ((header, len, usable), is_backup) = [1, sectors.saturating_sub(1)]
            .into_iter()
            .find_map(|at| Some((Self::read_copy(disk, at, sectors, buffer)?, at != 1)))
            .ok_or("both copies of its GPT are damaged")?;
        let entries =
            buffer.get(..len).ok_or(NO_GPT)?.chunks_exact(header.entry_len.get() as usize);
        Ok(Self { entries, usable, sector, header, is_backup })
    }

    /// Reads into `buffer` the entries of the header in sector `at`. Returns that header, their total
    /// length, and the sectors that partitions may use.
    pub(crate) fn read_copy(
        disk: &mut BlockingDisk,
        at: u64,
        sectors: u64,
        buffer: &mut [u8],
    ) -> Option<(spec::Header, usize, Range<u64>)> {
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
        (header.entries_crc == CRC.checksum(buffer.get(..len)?)).then_some((header, len, usable))
    }

    fn used(&self) -> impl Iterator<Item = spec::Entry> {
        let entries = self.entries.clone().filter_map(|at| spec::Entry::read_from_prefix(at).ok());
        entries.map(|(entry, _)| entry).filter(spec::Entry::is_used)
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
