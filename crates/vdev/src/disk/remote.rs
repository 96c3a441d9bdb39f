//! The protocol between a guest's virtio-blk device and the block service, which drives the
//! machine's own disks.
//!
//! No data passes between the two. A [`Request`] is followed by the [`Span`]s of the guest's RAM
//! that the drive is to read or write, and becomes one command. Each gets one [`Completion`], in
//! any order, and only once the drive has finished its DMA to that RAM.

use hardtack_types::PAGE_SIZE;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

pub use crate::compat::{Answer, BOUNCES, DISCARD, Line, OWED, PIECE, SPANS, Shape};

/// The most requests in flight: sent, and not yet completed.
pub const MAX_IN_FLIGHT: u8 = 64;
/// The most spans in one request.
pub const MAX_SPANS: usize = 128;
/// A span starts and ends at a multiple of this, as Linux's own buffers do.
pub const ALIGN: u64 = 512;
/// The most bytes that one request bounces or zeroes, and the size of a bounce slot.
pub const IO_CHUNK: usize = 64 * 1024;
/// The most bytes that one request discards.
pub const MAX_DISCARD: u32 = 16 << 20;
/// The slots in the bounce buffer, which is used for guest buffers that the drive cannot reach by
/// DMA or that do not meet its [`Limits`].
pub const BOUNCE_SLOTS: usize = 8;

/// A block operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
#[repr(u8)]
pub enum Op {
    /// Read.
    Read,
    /// Write.
    Write,
    /// Write zeros.
    Zero,
    /// Flush: makes every completed write durable.
    Flush,
    /// Discard (TRIM): the disk may deallocate the range.
    Discard,
}

/// The header of a request, which becomes one command of the drive's.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
pub struct Request {
    /// The operation.
    pub op: Op,
    /// Whether its spans are in the bounce buffer, and not in the guest's RAM.
    pub bounces: bool,
    /// Identifies the request. Its completion repeats it.
    pub tag: U16,
    /// The length in bytes: a whole number of sectors.
    pub len: U32,
    /// The offset in bytes from the start of the guest's disk.
    pub offset: U64,
}

/// Where in a request's tag the device puts the number of its queue. Each queue waits for its
/// completions on that lane of their pipe. Internal to Hardtack's crates.
#[doc(hidden)]
pub const TAG_QUEUE_SHIFT: u32 = 13;

/// A scatter-gather segment: contiguous bytes within one
/// [`RAM_GRANULE`](hardtack_manifest::layout::RAM_GRANULE).
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Span {
    /// A guest-physical address, or an offset in the bounce buffer.
    pub at: U64,
    /// The length in bytes.
    pub len: U32,
}

/// The result of a request.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, TryFromBytes)]
#[repr(C)]
pub struct Completion {
    /// The request's tag.
    pub tag: U16,
    /// Whether the request succeeded. One that failed may have been carried out in part.
    pub succeeded: bool,
}

/// The device's end of the channel to the block service.
pub trait BlockBackend {
    /// Queues a request. There is room for [`MAX_IN_FLIGHT`] of them.
    fn send(&mut self, request: Request, spans: &[Span]) -> bool;
    /// Takes the next completion. If there is none and `listens` is set, the block service is to
    /// send a notification with the next one.
    fn receive(&mut self, listens: bool) -> Option<Completion>;
    /// Has [`receive`](Self::receive) listen for the completions of this mask of queues. Internal
    /// to Hardtack's crates.
    #[doc(hidden)]
    fn listen_for(&mut self, _queues: u8) {}
    /// Copies into the bounce buffer.
    fn stash(&mut self, at: usize, from: &[u8]);
    /// Copies out of the bounce buffer.
    fn fetch(&self, at: usize, into: &mut [u8]);
}

/// What one command of a drive can transfer.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes: a multiple of 4096.
    pub bytes: u32,
    /// The most spans, up to [`MAX_SPANS`]. If it is zero, every transfer is bounced.
    pub spans: usize,
    /// Whether spans may join only at page boundaries, as in NVMe's PRP lists.
    pub is_paged: bool,
}

impl Limits {
    /// Whether a span that starts `at` can follow one that ends at `last`, or be the first.
    pub fn joins(&self, last: Option<u64>, at: u64) -> bool {
        let meets = |last| !self.is_paged || u64::is_multiple_of(last | at, PAGE_SIZE);
        at.is_multiple_of(ALIGN) && last.is_none_or(meets)
    }
}

/// A disk's size, sector size and capabilities.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// The capacity in bytes.
    pub size: u64,
    /// Bytes in a sector: 512 or 4096.
    pub sector: u32,
    /// Whether writes are refused.
    pub read_only: bool,
    /// Whether it takes [`Op::Discard`].
    pub discards: bool,
}

impl Geometry {
    /// Whether `op` is valid for `len` bytes at `offset`: in range, sector-aligned and permitted.
    pub fn allows(&self, op: Op, offset: u64, len: u64) -> bool {
        let is_inside = len != 0 && offset.checked_add(len).is_some_and(|end| end <= self.size);
        let is_valid = is_inside && (offset | len).is_multiple_of(self.sector.into());
        match op {
            Op::Flush => len == 0,
            Op::Read => is_valid,
            Op::Write | Op::Zero => is_valid && !self.read_only,
            Op::Discard => {
                is_valid && !self.read_only && self.discards && len <= MAX_DISCARD.into()
            }
        }
    }
}
