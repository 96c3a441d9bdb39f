//! Finding the payload: after the host, or else in the initrd.

use core::fmt;
use core::ops::Range;

use hardtack_manifest::{Error, PAYLOAD_IN_INITRD, Payload};
use hardtack_mmu::FramePool;
use hardtack_platform::internal::{PhysMemory, host_range};
use hardtack_platform::symbol;
use hardtack_types::{MIB, PAGE_SIZE, to_usize};

/// Why there is no payload. Its text gives the cause and the remedy.
pub(crate) enum PayloadError {
    Damaged(Error),
    NoInitrd,
    ForeignInitrd,
    /// The payload would lie in this range, not all of which is RAM.
    NoRoom(Range<u64>),
}

/// Whether the `page` after the host says that the payload comes as the initrd. A whole image never
/// reads an initrd, so a signature on the image covers all that runs.
pub(crate) fn is_in_initrd(page: &[u8]) -> bool {
    page.starts_with(PAYLOAD_IN_INITRD)
}

/// Locates the payload and any tail, which may be truncated. The `initrd` is a whole image, or its payload
/// alone.
pub(crate) fn find(
    memory: &impl PhysMemory,
    ram: &FramePool,
    initrd: Range<u64>,
) -> Result<&'static [u8], PayloadError> {
    let page = |at| memory(at, to_usize(PAGE_SIZE)).unwrap_or_default();
    let mut room = host_range().end..u64::MAX;
    if is_in_initrd(page(room.start)) {
        if initrd.is_empty() {
            return Err(PayloadError::NoInitrd);
        }
        let mut starts = [0, file_len()].map(|at| initrd.start.saturating_add(at)).into_iter();
        let begins = |at| Payload::total_len(page(at)) != Err(Error::Missing);
        let start =
            starts.find(|&at| at < initrd.end && at.is_multiple_of(PAGE_SIZE) && begins(at));
        room = start.ok_or(PayloadError::ForeignInitrd)?..initrd.end;
    }
    let len = Payload::total_len(page(room.start)).map_err(PayloadError::Damaged)?;
    let bytes = take(memory, ram, &room, len)?;
    match Payload::parse(bytes).map(|payload| payload.tail_len()) {
        Ok(tail @ 1..) if cfg!(feature = "updates") => {
            take(memory, ram, &room, len.saturating_add(tail))
        }
        _ => Ok(bytes),
    }
}

/// The first `len` bytes of `room`, or as many as that has.
fn take(
    memory: &impl PhysMemory,
    ram: &FramePool,
    room: &Range<u64>,
    len: u64,
) -> Result<&'static [u8], PayloadError> {
    let range = room.start..room.start.saturating_add(len).min(room.end);
    // A loader that runs out of RAM may start a partly loaded image all the same.
    let whole_pages = range.start..range.end & !(PAGE_SIZE - 1);
    let len = whole_pages.end.saturating_sub(range.start);
    let bytes = (ram.free_within(&whole_pages) == len).then(|| memory(range.start, to_usize(len)));
    bytes.flatten().ok_or(PayloadError::NoRoom(range))
}

/// The bytes of an image's file before its payload.
fn file_len() -> u64 {
    host_range().end.wrapping_sub(symbol!(hardtack_image_start))
}

impl fmt::Display for PayloadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(error) => error.fmt(f),
            Self::NoInitrd => f.write_str(
                "this is an image's small kernel, and it has no initrd: give the loader the whole \
                 image as that, or boot the whole image itself",
            ),
            Self::ForeignInitrd => f.write_str(
                "the initrd is not the image that this small kernel came from: run `hardtack \
                 netboot` again, and give the loader that image as its only initrd",
            ),
            Self::NoRoom(Range { start, end }) => write!(
                f,
                "the image is truncated: its {} MiB do not fit in one piece of RAM at {start:#x}: \
                 give the machine more RAM, or boot the small kernel and initrd that `hardtack \
                 netboot` writes",
                end.saturating_sub(*start).div_ceil(MIB),
            ),
        }
    }
}
