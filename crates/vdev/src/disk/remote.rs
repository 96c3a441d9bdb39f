//! What a guest's disk says to the task that drives one of the machine's.
//!
//! A request is a [`Request`] and then any data to write. Each gets one answer, in their order: a
//! byte that is [`DONE`] or [`FAILED`], and then any data that was read.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The most bytes that one request reads or writes.
pub const PIECE: usize = 64 * 1024;
/// The most that one discards.
pub const DISCARD: u32 = 16 << 20;
/// It was carried out.
pub const DONE: u8 = 0;
/// It was not, or only in part.
pub const FAILED: u8 = 1;

/// What to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
#[repr(u8)]
pub enum Op {
    /// Read.
    Read,
    /// Write.
    Write,
    /// Make all earlier writes last.
    Flush,
    /// Let the disk forget.
    Discard,
}

/// Whole sectors, in bytes from the start of what the guest was given.
#[derive(Clone, Copy, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Request {
    pub op: Op,
    pub offset: U64,
    pub len: U32,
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
            Op::Write => is_sound && !self.read_only,
            Op::Discard => is_sound && !self.read_only && self.discards && len <= DISCARD.into(),
        }
    }
}
