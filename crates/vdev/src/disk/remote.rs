//! What a guest's disk says to the task that drives one of the machine's.
//!
//! No data passes between the two. A [`Request`] is followed by the [`Span`]s of the guest's RAM
//! that the drive is to read or write, and becomes one command. Each gets one [`Answer`], in any
//! order, and only once the drive has let go of that RAM.

use hardtack_types::PAGE_SIZE;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

/// The most requests that have no answer yet.
pub const OWED: u8 = 64;
/// The most spans in one.
pub const SPANS: usize = 128;
/// A span starts and ends at a multiple of this, as Linux's own buffers do.
pub const ALIGN: u64 = 512;
/// The most bytes that one request bounces or zeroes.
pub const PIECE: usize = 64 * 1024;
/// The most that one discards.
pub const DISCARD: u32 = 16 << 20;
/// The pieces in the bounce buffer, which stands in for RAM that the drive cannot take as it lies.
pub const BOUNCES: usize = 8;

/// What to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
#[repr(u8)]
pub enum Op {
    /// Read.
    Read,
    /// Write.
    Write,
    /// Write zeros.
    Zero,
    /// Make the writes that have been answered last.
    Flush,
    /// Let the disk forget.
    Discard,
}

/// One command.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
pub struct Request {
    /// What to do.
    pub op: Op,
    /// Whether its spans are in the bounce buffer, and not in the guest's RAM.
    pub bounces: bool,
    /// For the answer to repeat.
    pub tag: U16,
    /// Whole sectors, in bytes.
    pub len: U32,
    /// From the start of what the guest was given.
    pub offset: U64,
}

/// Bytes that lie together, within one [`RAM_GRANULE`](hardtack_manifest::layout::RAM_GRANULE).
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Span {
    pub at: U64,
    pub len: U32,
}

/// The end of a request.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, TryFromBytes)]
#[repr(C)]
pub struct Answer {
    /// The request's.
    pub tag: U16,
    /// If not, it may have been carried out in part.
    pub succeeded: bool,
}

/// A guest's end of the way to that task.
pub trait Line {
    /// Queues a request. There is room for [`OWED`] of them.
    fn send(&mut self, request: Request, spans: &[Span]) -> bool;
    /// Takes the next answer. If there is none and it `listens`, the task is to tell of the next.
    fn receive(&mut self, listens: bool) -> Option<Answer>;
    /// Copies into the bounce buffer.
    fn stash(&mut self, at: usize, from: &[u8]);
    /// Copies out of it.
    fn fetch(&self, at: usize, into: &mut [u8]);
}

/// What one command of a drive can transfer.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes: a multiple of 4096.
    pub bytes: u32,
    /// The most spans, up to [`SPANS`]. With none, all is bounced.
    pub spans: usize,
    /// Whether spans can meet only at the edges of pages, as NVMe's.
    pub is_paged: bool,
}

impl Limits {
    /// Whether a span that starts `at` can follow one that ends at `last`, or be the first.
    pub fn joins(&self, last: Option<u64>, at: u64) -> bool {
        let meets = |last| !self.is_paged || u64::is_multiple_of(last | at, PAGE_SIZE);
        at.is_multiple_of(ALIGN) && last.is_none_or(meets)
    }
}

/// What a guest was given.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// In bytes.
    pub size: u64,
    /// Bytes in a sector: 512 or 4096.
    pub sector: u32,
    /// Whether writes are refused.
    pub read_only: bool,
    /// Whether it takes [`Op::Discard`].
    pub discards: bool,
}

impl Shape {
    /// Whether `op` may be done to these bytes.
    pub fn allows(&self, op: Op, offset: u64, len: u64) -> bool {
        let is_inside = len != 0 && offset.checked_add(len).is_some_and(|end| end <= self.size);
        let is_sound = is_inside && (offset | len).is_multiple_of(self.sector.into());
        match op {
            Op::Flush => len == 0,
            Op::Read => is_sound,
            Op::Write | Op::Zero => is_sound && !self.read_only,
            Op::Discard => is_sound && !self.read_only && self.discards && len <= DISCARD.into(),
        }
    }
}
