//! What the host does to a partition before its guest has it: reading and writing its own records,
//! and telling whether the rest is blank.

use core::ops::Range;

use hardtack_types::{MIB, to_usize};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{BlockingDisk, IO_CHUNK, Why};

/// This much of each end must be blank, whatever is to be written: signatures lie there.
pub const BLANK_MARGIN: u64 = MIB;
const VERSION: u64 = 1;

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Record {
    magic: [u8; 16],
    version: U64,
    value: U64,
}

/// Offsets are from its start.
pub struct Partition<'a, 'b> {
    pub disk: &'a mut BlockingDisk<'b>,
    pub sector: usize,
    pub buffer: &'a mut [u8; IO_CHUNK],
    start: u64,
}

/// Splits `bytes` at multiples of [`IO_CHUNK`]. Yields each part's offset, and its range within its
/// chunk.
pub fn parts(bytes: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let first = bytes.start & !(IO_CHUNK - 1) as u64;
    (first..bytes.end).step_by(IO_CHUNK).filter_map(move |base| {
        let [start, end] = [bytes.start, bytes.end].map(|at| to_usize(at.saturating_sub(base)));
        Some((base.max(bytes.start), start..end.min(IO_CHUNK))).filter(|(_, part)| !part.is_empty())
    })
}

impl<'a, 'b> Partition<'a, 'b> {
    pub fn new(disk: &'a mut BlockingDisk<'b>, start: u64, buffer: &'a mut [u8; IO_CHUNK]) -> Self {
        Self { sector: disk.disk.shape.sector as usize, disk, buffer, start }
    }

    pub fn read(&mut self, at: u64, len: usize) -> Result<&[u8], Why> {
        let bytes = self.buffer.get_mut(..len).unwrap_or_default();
        self.disk.read(self.start.saturating_add(at), bytes).map(|()| &*bytes)
    }

    /// Writes a `part` of the buffer.
    pub fn write(&mut self, at: u64, part: Range<usize>) -> Result<(), Why> {
        self.disk.write(self.start.saturating_add(at), self.buffer.get(part).unwrap_or_default())
    }

    /// The value of the record at `at`, if there is one with this `magic`.
    pub fn record(&mut self, at: u64, magic: [u8; 16]) -> Result<Option<u64>, Why> {
        match Record::read_from_prefix(self.read(at, self.sector)?) {
            Ok((record, _)) if record.magic == magic => (record.version == VERSION)
                .then_some(Some(record.value.get()))
                .ok_or("a later release of Hardtack wrote it: boot that one"),
            _ => Ok(None),
        }
    }

    pub fn put_record(&mut self, at: u64, magic: [u8; 16], value: u64) -> Result<(), Why> {
        self.buffer.fill(0);
        let record = Record { magic, version: VERSION.into(), value: value.into() };
        let _fits = record.write_to_prefix(self.buffer);
        self.write(at, 0..self.sector)
    }

    pub fn is_blank(&mut self, bytes: Range<u64>) -> Result<bool, Why> {
        for (at, part) in parts(bytes) {
            if self.read(at, part.len())?.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
