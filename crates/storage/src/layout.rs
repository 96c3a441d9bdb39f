//! Creating partitions, on a blank disk or on one that Hardtack has laid out. Internal to Hardtack's
//! crates.
//!
//! No entry is ever changed or removed. A power cut leaves the old table or the new: the copy that was
//! read is overwritten only once the other is on the disk, and a first table counts only once its
//! protective MBR has replaced a record that says that it is being written.

use core::ops::Range;

use hardtack_types::{MIB, low32};
use zerocopy::{FromZeros, IntoBytes};

use crate::gpt::{NO_GPT, Table};
use crate::gpt_spec::{self as spec, CRC, Entry, Header};
use crate::partition::{Partition, parts};
use crate::{BlockingDisk, IO_CHUNK, Why};

/// The start of the GUID of a disk that Hardtack has laid out, which reads as 48617264-7461-.
const MARK: [u8; 6] = *b"draHat";
const LAYING_OUT: [u8; 16] = *b"hardtack layout\n";
const ENTRIES: usize = 128;
const LIST_BYTES: usize = ENTRIES * size_of::<Entry>();
/// Partitions start and end at multiples of this.
pub const ALIGNMENT: u64 = MIB;

/// Whether a disk may be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Survey {
    /// It is blank, and has room for a partition of so many bytes.
    Blank(u64),
    /// Hardtack has laid it out, and it has room for one more of so many.
    Own(u64),
    /// It is someone else's, as this says.
    Foreign(Why),
}

impl Survey {
    /// The largest partition that can be created.
    pub fn room(self) -> u64 {
        match self {
            Self::Blank(room) | Self::Own(room) => room,
            Self::Foreign(_) => 0,
        }
    }
}

/// How large a partition is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// So many bytes, rounded up to [`ALIGNMENT`].
    Exactly(u64),
    /// All of a disk's largest free space, if that has at least so many.
    Rest(u64),
}

impl Size {
    fn least(self) -> u64 {
        let (Self::Exactly(bytes) | Self::Rest(bytes)) = self;
        bytes.max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX)
    }

    /// Picks one of `disks`: for the rest the one with most room, and otherwise one that is laid out
    /// before a blank one. Of equals it is the first.
    pub fn choose<T>(self, disks: impl Iterator<Item = (T, Survey)>) -> Option<T> {
        let rank = |(_, disk): &(T, Survey)| match self {
            Self::Rest(_) => !disk.room(),
            Self::Exactly(_) => matches!(disk, Survey::Blank(_)).into(),
        };
        disks.filter(|(_, disk)| disk.room() >= self.least()).min_by_key(rank).map(|(it, _)| it)
    }
}

/// A disk that may be laid out.
struct Layout<'a, 'b> {
    whole: Partition<'a, 'b>,
    entries: &'a mut [Entry; ENTRIES],
    /// The header of the copy of the table that `entries` are from, if there is a table.
    source: Option<Header>,
}

/// Memory to work in.
#[derive(FromZeros)]
#[repr(C)]
pub struct Scratch {
    buffer: [u8; IO_CHUNK],
    entries: [Entry; ENTRIES],
}

/// Completes a change that a power cut has interrupted, and follows a disk that has grown, if Hardtack
/// has laid the disk out. Returns whether anything was written.
pub fn repair(disk: &mut BlockingDisk, scratch: &mut Scratch) -> Result<bool, Why> {
    let Ok(Ok(mut layout @ Layout { source: Some(source), .. })) = Layout::read(disk, scratch)
    else {
        return Ok(false);
    };
    let last = layout.last_sector();
    let other = if source.own == 1 { last } else { 1 };
    let copy =
        Table::read_copy(layout.whole.disk, other, last.saturating_add(1), layout.whole.buffer);
    let agrees = |(copy, ..): (Header, _, _)| {
        (copy.disk, copy.entries_crc, copy.other, copy.own)
            == (source.disk, source.entries_crc, source.own, source.other)
    };
    if copy.is_some_and(agrees) { Ok(false) } else { layout.write(source.disk).map(|()| true) }
}

/// Finds out whose `disk` is. An error means that it could not be read, or that its table is damaged.
pub fn survey(disk: &mut BlockingDisk, scratch: &mut Scratch) -> Result<Survey, Why> {
    let layout = Layout::open(disk, scratch)?;
    Ok(layout.map_or_else(Survey::Foreign, |layout| {
        let room = layout.gaps().map(len).max().unwrap_or(0);
        if layout.source.is_some() { Survey::Own(room) } else { Survey::Blank(room) }
    }))
}

/// Creates a partition of zeros. The GUIDs are made of `random`, and `announce` is called before
/// anything slow.
pub fn create(
    disk: &mut BlockingDisk,
    label: &str,
    size: Size,
    random: [[u8; 16]; 2],
    announce: &dyn Fn(),
    scratch: &mut Scratch,
) -> Result<Range<u64>, Why> {
    let mut layout = Layout::open(disk, scratch)??;
    let fitting = layout.gaps().filter(|gap| len(gap.clone()) >= size.least());
    let bytes = match size {
        Size::Rest(_) => fitting.min_by_key(|gap| (!len(gap.clone()), gap.start)),
        Size::Exactly(_) => {
            fitting.map(|gap| gap.start).min().map(|at| at..at.saturating_add(size.least()))
        }
    };
    let bytes = bytes.ok_or("it has no room")?;
    // What a deleted partition has left is not the new guest's to read.
    if layout.source.is_some() && !layout.whole.looks_blank(bytes.clone())? {
        announce();
        layout.whole.buffer.fill(0);
        parts(bytes.clone()).try_for_each(|(at, part)| layout.whole.write(at, part))?;
        layout.whole.disk.flush()?;
    }

    let [mut disk_guid, guid] = random.map(version_4);
    disk_guid.iter_mut().zip(MARK).for_each(|(byte, mark)| *byte = mark);
    let [first, end] = [bytes.start, bytes.end].map(|at| layout.sectors(at));
    let (first, last) = (first.into(), end.saturating_sub(1).into());
    let entry = layout.entries.iter_mut().find(|it| !it.is_used()).ok_or("it has no room")?;
    *entry = Entry { kind: spec::LINUX_DATA, guid, first, last, ..Entry::new_zeroed() };
    entry.name.iter_mut().zip(label.encode_utf16()).for_each(|(to, unit)| to.set(unit));
    layout.write(layout.source.map_or(disk_guid, |source| source.disk))?;
    Ok(bytes)
}

fn len(bytes: Range<u64>) -> u64 {
    bytes.end.saturating_sub(bytes.start)
}

/// A random GUID (RFC 9562, 5.4).
fn version_4(random: [u8; 16]) -> [u8; 16] {
    (u128::from_le_bytes(random) & !(0xc0f0 << 56) | 0x8040 << 56).to_le_bytes()
}

impl<'a, 'b> Layout<'a, 'b> {
    /// The disk's table, or none. The inner error says why it is someone else's.
    fn read(
        disk: &'a mut BlockingDisk<'b>,
        Scratch { buffer, entries }: &'a mut Scratch,
    ) -> Result<Result<Self, Why>, Why> {
        if disk.disk.shape.read_only {
            return Ok(Err("it is read-only"));
        }
        entries.zero();
        let source = match Table::read(disk, buffer) {
            Err(NO_GPT) => None,
            Err(why) => return Err(why),
            Ok(table) if !table.header.disk.starts_with(&MARK) => {
                return Ok(Err("it has a partition table that Hardtack did not make"));
            }
            Ok(table) => Some((table.header, table.partitions().all(|it| it.bytes.is_some()))),
        };
        let list = buffer.get(..LIST_BYTES).unwrap_or_default();
        if source.is_some() {
            entries.as_mut_bytes().copy_from_slice(list);
        }
        let whole = Partition::new(disk, 0, buffer);
        let this = Self { whole, entries, source: source.map(|(header, _)| header) };
        let is_as_made = source.is_none_or(|(header, is_sound)| {
            let shape = [header.entries, header.entry_len].map(|it| it.get() as usize);
            let (first, last) = this.usable();
            let is_inside = |it: &Entry| it.first >= first && it.last <= last;
            is_sound && shape == [ENTRIES, size_of::<Entry>()] && this.used().all(is_inside)
        });
        Ok(is_as_made.then_some(this).ok_or("another program has reshaped its partition table"))
    }

    /// Likewise, where one without a table must be blank.
    fn open(
        disk: &'a mut BlockingDisk<'b>,
        scratch: &'a mut Scratch,
    ) -> Result<Result<Self, Why>, Why> {
        let mut this = Self::read(disk, scratch)?;
        if let Ok(Self { source: None, whole, .. }) = &mut this
            && whole.record(0, LAYING_OUT)?.is_none()
            && !whole.looks_blank(0..whole.disk.disk.shape.size)?
        {
            return Ok(Err(whole.contents()));
        }
        Ok(this)
    }

    fn sectors(&self, bytes: u64) -> u64 {
        bytes.checked_div(self.whole.sector as u64).unwrap_or(0)
    }

    fn bytes(&self, sectors: u64) -> u64 {
        sectors.saturating_mul(self.whole.sector as u64)
    }

    fn last_sector(&self) -> u64 {
        self.sectors(self.whole.disk.disk.shape.size).saturating_sub(1)
    }

    /// The first and the last sector between the two copies.
    fn usable(&self) -> (u64, u64) {
        let copy = self.sectors(LIST_BYTES as u64).saturating_add(1);
        (copy.saturating_add(1), self.last_sector().saturating_sub(copy))
    }

    fn used(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().filter(|entry| entry.is_used())
    }

    /// The aligned ranges of bytes that are free, if an entry is.
    fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        let (first, last) = self.usable();
        let starts = self.used().map(|entry| entry.last.get().saturating_add(1)).chain([first]);
        starts.filter(|_| self.used().count() < ENTRIES).map(move |start| {
            let next = self.used().map(|entry| entry.first.get()).filter(|&at| at >= start).min();
            let end = self.bytes(next.unwrap_or(last.saturating_add(1))) & !(ALIGNMENT - 1);
            self.bytes(start).checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX)..end
        })
    }

    /// Writes both copies of the table.
    fn write(&mut self, disk: [u8; 16]) -> Result<(), Why> {
        let last = self.last_sector();
        if self.source.is_none() {
            self.whole.put_record(0, LAYING_OUT, 0)?;
            self.whole.disk.flush()?;
        }
        let from_backup = self.source.is_some_and(|source| source.own != 1);
        for (own, other) in
            if from_backup { [(1, last), (last, 1)] } else { [(last, 1), (1, last)] }
        {
            self.write_copy(disk, own, other)?;
        }
        match self.source {
            None => self.write_protective_mbr(),
            Some(source) => self.erase_old_backup(source),
        }
    }

    fn write_copy(&mut self, disk: [u8; 16], own: u64, other: u64) -> Result<(), Why> {
        let ((first, last), list) = (self.usable(), self.entries.as_bytes());
        let entries_at = if own == 1 { 2 } else { last.saturating_add(1) };
        let mut header = Header {
            signature: spec::SIGNATURE,
            revision: spec::REVISION.into(),
            len: low32(size_of::<Header>() as u64).into(),
            own: own.into(),
            other: other.into(),
            first_usable: first.into(),
            last_usable: last.into(),
            disk,
            entries_at: entries_at.into(),
            entries: low32(ENTRIES as u64).into(),
            entry_len: low32(size_of::<Entry>() as u64).into(),
            entries_crc: CRC.checksum(list).into(),
            ..Header::new_zeroed()
        };
        header.crc = CRC.checksum(header.as_bytes()).into();
        self.whole.disk.write(self.bytes(entries_at), list)?;
        self.write_sector(own, &[(0, header.as_bytes())])
    }

    fn write_protective_mbr(&mut self) -> Result<(), Why> {
        let ((at, entry), (end, signature)) = (spec::PROTECTIVE_ENTRY, spec::MBR_SIGNATURE);
        let len = u32::try_from(self.last_sector()).unwrap_or(u32::MAX).to_le_bytes();
        let ((start, code), len_at) = (spec::NOT_BOOTABLE, at.saturating_add(entry.len()));
        self.write_sector(0, &[(start, &code), (at, &entry), (len_at, &len), (end, &signature)])
    }

    /// On a disk that has grown, the backup that `source` names is in free space now.
    fn erase_old_backup(&mut self, source: Header) -> Result<(), Why> {
        let old = source.last_usable.get().saturating_add(1)..source.other.get().saturating_add(1);
        let is_free =
            self.used().all(|entry| entry.last < old.start) && old.start >= self.usable().0;
        let bytes = self.bytes(old.start)..self.bytes(old.end);
        if !is_free
            || source.own != 1
            || old.end > self.usable().1
            || len(bytes.clone()) > ALIGNMENT
        {
            return Ok(());
        }
        self.whole.buffer.fill(0);
        parts(bytes).try_for_each(|(at, part)| self.whole.write(at, part))?;
        self.whole.disk.flush()
    }

    /// Writes a sector that has these `fields` and otherwise zeros, and flushes.
    fn write_sector(&mut self, number: u64, fields: &[(usize, &[u8])]) -> Result<(), Why> {
        self.whole.buffer.fill(0);
        for &(at, field) in fields {
            let _fits = field.write_to_prefix(self.whole.buffer.get_mut(at..).unwrap_or_default());
        }
        self.whole.write(self.bytes(number), 0..self.whole.sector)?;
        self.whole.disk.flush()
    }
}
