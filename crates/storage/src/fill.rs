//! Filling a blank partition from a baked image, so that a power cut never leaves half of it in
//! use.
//!
//! The first sector holds a marker while all the others are written, and gets its own bytes last. A
//! flush separates each step from the next. `docs/storage.md` describes both records.

use core::ops::Range;

use crate::partition::{BLANK_MARGIN, Partition, parts};
use crate::{BlockingDisk, IO_CHUNK, Why, sector_size};

/// Both records hold the checksum of the kernel.
const FILLING: [u8; 16] = *b"hardtack filling";
const FILLED: [u8; 16] = *b"hardtack filled\n";
const STEP: u64 = IO_CHUNK as u64;
/// The end of a filled partition, which its guest does not see.
const TRAILER_SIZE: u64 = 4096;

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
    let mut partition = Partition::new(disk, start, buffer);
    let (sector, trailer) = (partition.sector, size.saturating_sub(TRAILER_SIZE));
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
    partition.put_record(0, FILLING, image.kernel)?;
    partition.disk.flush()?;
    // A blank partition has its zeros already, but an earlier fill may have had another image.
    copy(&mut partition, image, sector as u64..len, was_interrupted)?;
    partition.put_record(trailer, FILLED, image.kernel)?;
    partition.disk.flush()?;
    copy(&mut partition, image, 0..sector as u64, true)?;
    partition.disk.flush()?;
    Ok(Ready { size: trailer, kernel: Some(image.kernel) })
}

fn copy(to: &mut Partition, image: &Image, bytes: Range<u64>, with_zeros: bool) -> Result<(), Why> {
    for (at, part) in parts(bytes) {
        to.buffer.fill(0);
        if (image.unpack)(at / STEP, to.buffer)? || with_zeros {
            to.write(at, part)?;
        }
    }
    Ok(())
}
