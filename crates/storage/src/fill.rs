//! Filling a blank partition from a baked image, so that a power cut never leaves half of it in
//! use.
//!
//! The first sector holds a marker while all the others are written, and gets its own bytes last. A
//! flush separates each step from the next. `docs/storage.md` describes both records.

use core::ops::Range;

use hardtack_types::{MIB, to_usize};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{BlockingDisk, IO_CHUNK, Why, sector_size};

const FILLING: [u8; 16] = *b"hardtack filling";
const FILLED: [u8; 16] = *b"hardtack filled\n";
const STEP: u64 = IO_CHUNK as u64;
const VERSION: u64 = 1;
/// The end of a filled partition, which its guest does not see.
const TRAILER_SIZE: u64 = 4096;
/// This much of each end must be blank, whatever the image: signatures lie there.
const BLANK_MARGIN: u64 = MIB;

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Record {
    magic: [u8; 16],
    version: U64,
    kernel: U64,
}

type Unpack<'a> = &'a dyn Fn(u64, &mut [u8; IO_CHUNK]) -> Result<bool, Why>;

/// What to fill a partition with.
pub struct Image<'a> {
    /// The image's length in bytes.
    pub len: u64,
    /// The checksum of the kernel that is baked with it.
    pub kernel: u64,
    /// Unpacks the [`IO_CHUNK`] with this index. Returns false for a hole, which is all zeros.
    pub unpack: Unpack<'a>,
    /// Called before the first write.
    pub announce: &'a dyn Fn(),
}

/// A partition that a guest can use.
#[derive(Debug, PartialEq, Eq)]
pub struct Ready {
    /// How many of its bytes are the guest's.
    pub size: u64,
    /// [`Image::kernel`] as it was at the fill, if there ever was one.
    pub kernel: Option<u64>,
}

/// Fills the partition at `bytes` if it is blank, or if a fill was cut short. An image that is too
/// large, or that was made for sectors of another size, is refused before anything is written.
pub fn prepare(
    disk: &mut BlockingDisk,
    bytes: Range<u64>,
    image: Option<&Image>,
    buffer: &mut [u8; IO_CHUNK],
) -> Result<Ready, Why> {
    let (start, size) = (bytes.start, bytes.end.saturating_sub(bytes.start));
    let sector = disk.disk.shape.sector as usize;
    let mut partition = Partition { disk, start, sector, buffer };
    let trailer = size.saturating_sub(TRAILER_SIZE);
    let was_interrupted = partition.record(0, FILLING)?.is_some();
    let ready = match partition.record(trailer, FILLED)? {
        Some(kernel) => Ready { size: trailer, kernel: Some(kernel) },
        None => Ready { size, kernel: None },
    };
    let Some(image) = image else {
        let why = "its fill was cut short: boot an appliance that gives it an `image`";
        return if was_interrupted { Err(why) } else { Ok(ready) };
    };
    let len = image.len.checked_next_multiple_of(sector as u64).unwrap_or(u64::MAX);
    let is_wanted = was_interrupted
        || partition.is_blank(0..len.max(BLANK_MARGIN).min(ready.size))?
            && partition.is_blank(size.saturating_sub(BLANK_MARGIN)..ready.size)?;
    if !is_wanted {
        return Ok(ready);
    }
    if len > trailer {
        return Err("it is too small: make it 4 KiB larger than its `image`");
    }
    sector_size::check(image, partition.disk.disk.shape.sector, partition.buffer)?;
    (image.announce)();
    partition.put_record(0, FILLING, image)?;
    partition.disk.flush()?;
    // A blank partition has its zeros already, but an earlier fill may have had another image.
    partition.copy(image, sector as u64..len, was_interrupted)?;
    partition.put_record(trailer, FILLED, image)?;
    partition.disk.flush()?;
    partition.copy(image, 0..sector as u64, true)?;
    partition.disk.flush()?;
    Ok(Ready { size: trailer, kernel: Some(image.kernel) })
}

struct Partition<'a, 'b> {
    disk: &'a mut BlockingDisk<'b>,
    start: u64,
    sector: usize,
    buffer: &'a mut [u8; IO_CHUNK],
}

/// Splits `bytes` at multiples of [`IO_CHUNK`]. Yields each part's offset, and its range within its
/// chunk.
fn parts(bytes: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let first = bytes.start & !(STEP - 1);
    (first..bytes.end).step_by(IO_CHUNK).filter_map(move |base| {
        let [start, end] = [bytes.start, bytes.end].map(|at| to_usize(at.saturating_sub(base)));
        Some((base.max(bytes.start), start..end.min(IO_CHUNK))).filter(|(_, part)| !part.is_empty())
    })
}

impl Partition<'_, '_> {
    fn read(&mut self, at: u64, len: usize) -> Result<&[u8], Why> {
        let bytes = self.buffer.get_mut(..len).unwrap_or_default();
        self.disk.read(self.start.saturating_add(at), bytes).map(|()| &*bytes)
    }

    fn write(&mut self, at: u64, part: Range<usize>) -> Result<(), Why> {
        self.disk.write(self.start.saturating_add(at), self.buffer.get(part).unwrap_or_default())
    }

    /// The kernel's checksum from the record at `at`, if there is one with this `magic`.
    fn record(&mut self, at: u64, magic: [u8; 16]) -> Result<Option<u64>, Why> {
        match Record::read_from_prefix(self.read(at, self.sector)?) {
            Ok((record, _)) if record.magic == magic => (record.version == VERSION)
                .then_some(Some(record.kernel.get()))
                .ok_or("a later release of Hardtack filled it: boot that one"),
            _ => Ok(None),
        }
    }

    fn put_record(&mut self, at: u64, magic: [u8; 16], image: &Image) -> Result<(), Why> {
        self.buffer.fill(0);
        let record = Record { magic, version: VERSION.into(), kernel: image.kernel.into() };
        let _fits = record.write_to_prefix(self.buffer);
        self.write(at, 0..self.sector)
    }

    fn is_blank(&mut self, bytes: Range<u64>) -> Result<bool, Why> {
        for (at, part) in parts(bytes) {
            if self.read(at, part.len())?.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn copy(&mut self, image: &Image, bytes: Range<u64>, with_zeros: bool) -> Result<(), Why> {
        for (at, part) in parts(bytes) {
            self.buffer.fill(0);
            if (image.unpack)(at / STEP, self.buffer)? || with_zeros {
                self.write(at, part)?;
            }
        }
        Ok(())
    }
}
