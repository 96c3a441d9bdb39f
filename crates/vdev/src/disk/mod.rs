//! Storage backends for the block devices.

mod baked;
mod base;
pub(crate) mod cd_rom;
#[cfg(test)]
pub(crate) mod fixture;
mod overlay;
pub mod remote;

use core::fmt;

pub use baked::{BakedDisk, TooLittleMemory};
use hardtack_types::{NotRam, PAGE_SIZE, to_usize};

use crate::budget::Budget;

/// Bytes in a sector.
pub const SECTOR: u64 = 512;

/// The unit of copy-on-write: a page, and the block of the usual file systems.
const BLOCK: usize = to_usize(PAGE_SIZE);
type Block = [u8; BLOCK];

/// I/O statistics of one disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests completed, whether or not they succeeded.
    pub requests: u64,
    /// Bytes that were to be read or written.
    pub bytes: u64,
    /// Requests that failed.
    pub errors: u64,
}

impl Counts {
    pub(crate) fn transfer(&mut self, bytes: u64) {
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    pub(crate) fn finish(&mut self, succeeded: bool) {
        self.requests = self.requests.wrapping_add(1);
        self.errors = self.errors.wrapping_add((!succeeded).into());
    }
}

/// A synchronous disk: each call completes before it returns.
///
/// It exposes its own buffers, so that data is copied once on its way to or from a guest, and each
/// call covers as many bytes as suits the disk. The caller charges the budget for that copy, and
/// the disk for any other work.
pub trait Disk {
    /// Its size in bytes: a whole number of [`SECTOR`]s.
    fn size(&self) -> u64;

    /// Whether every write fails.
    fn is_read_only(&self) -> bool;

    /// The bytes from `offset` on: at least one, and far fewer than a [`Budget::SLICE`].
    fn read(&mut self, offset: u64, budget: &mut Budget) -> Result<&[u8], Error>;

    /// Writes up to `limit` bytes at `offset` and returns how many: at least one, unless `limit` is
    /// zero.
    ///
    /// `fill` must overwrite all of its argument, whose contents mean nothing, or fail. After a
    /// failure each of those bytes of the disk is either as it was or as `fill` left it.
    fn write(
        &mut self,
        offset: u64,
        limit: usize,
        budget: &mut Budget,
        fill: impl FnOnce(&mut [u8]) -> Result<(), NotRam>,
    ) -> Result<usize, Error>;

    /// Flush: makes the writes so far as durable as this disk can.
    fn flush(&mut self) -> Result<(), Error>;
}

/// Why a disk could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The offset is at or past the end.
    OutOfRange,
    /// The disk takes no writes.
    ReadOnly,
    /// The data to be written is not in the guest's RAM.
    NoData,
    /// The overlay has no room for another changed block.
    Full,
    /// The stored image is not what was baked.
    Damaged,
}

impl From<NotRam> for Error {
    fn from(_: NotRam) -> Self {
        Self::NoData
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfRange => "access past the end of the disk",
            Self::ReadOnly => "the disk is read-only",
            Self::NoData => "the data to write is outside RAM",
            Self::Full => "the disk's overlay is full, so writes fail: give it a larger one",
            Self::Damaged => "the disk's image is damaged in memory: boot the machine again",
        })
    }
}

impl core::error::Error for Error {}
