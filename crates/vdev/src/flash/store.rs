//! Keeps a flash's array on a partition, in a form that a power cut cannot tear.
//!
//! After a label come two slots, each a [`Header`] and a copy of the array. Saves go to them by
//! turns, and end with a flush. So one slot is always whole, and the checksum tells which.
//! `docs/firmware.md` has the format.

use core::ops::Range;

use hardtack_manifest::checksum;
use hardtack_types::low32;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::BLOCK;
use crate::disk::remote::{BlockBackend, IO_CHUNK, Limits, Op, Request, Span};

/// The start of a slot's first [`BLOCK`]. The array follows that block.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Header {
    /// Counts saves from 1, and its lowest bit is the slot's number.
    pub generation: U64,
    checksum: U64,
}

impl Header {
    fn new(generation: u64, array: &[u8]) -> Self {
        Self { generation: generation.into(), checksum: (checksum(array) ^ generation).into() }
    }

    /// Whether a save of `array` wrote it.
    pub fn covers(&self, array: &[u8]) -> bool {
        self.checksum == Self::new(self.generation.get(), array).checksum
    }
}

/// Where a slot starts in the partition, for an array of `len` bytes. There are two, so slot 2 is
/// where the store ends.
pub fn slot_offset(slot: u64, len: usize) -> u64 {
    slot.saturating_mul(len.saturating_add(BLOCK) as u64).saturating_add(BLOCK as u64)
}

/// The request of a save that is in flight.
#[derive(Clone, Copy)]
enum Step {
    Array,
    Header,
    Flush,
}

/// The guest's end of the partition. It has one request in flight at most.
pub struct Store<B> {
    backend: B,
    max_write: usize,
    /// That of the last save that succeeded.
    generation: u64,
    /// What the next save's slot lacks of the array, and what the other lacks.
    stale: [Range<usize>; 2],
    /// The array has changed since the last save began.
    is_dirty: bool,
    step: Option<Step>,
}

/// The disk has failed a save. The one before is intact.
#[derive(Debug, PartialEq, Eq)]
pub struct SaveFailed;

impl<B: BlockBackend> Store<B> {
    /// Fills `array` from the newest slot, which the host has left in the bounce buffer.
    pub fn open(backend: B, limits: Limits, array: &mut [u8]) -> Self {
        let mut header = Header::new_zeroed();
        backend.fetch(0, header.as_mut_bytes());
        backend.fetch(BLOCK, array);
        Self {
            backend,
            max_write: IO_CHUNK.min(limits.bytes as usize),
            generation: header.generation.get(),
            stale: [0..array.len(), 0..array.len()],
            is_dirty: false,
            step: None,
        }
    }

    /// Whether the partition has ever been saved to.
    pub fn has_contents(&self) -> bool {
        self.generation != 0
    }

    /// The channel to the block service.
    pub fn backend_mut(&mut self) -> &mut B {
        &mut self.backend
    }

    /// Whether a save is under way. The array must not change meanwhile.
    pub fn is_saving(&self) -> bool {
        self.step.is_some()
    }

    /// Records that `bytes` of the array have changed.
    pub fn mark(&mut self, bytes: Range<usize>) {
        let (start, end) = (bytes.start & !(BLOCK - 1), bytes.end.next_multiple_of(BLOCK));
        for stale in &mut self.stale {
            *stale = if Range::is_empty(stale) {
                start..end
            } else {
                stale.start.min(start)..stale.end.max(end)
            };
        }
        self.is_dirty = true;
    }

    /// Starts a save, if anything has changed.
    pub fn save(&mut self, array: &[u8]) {
        if core::mem::take(&mut self.is_dirty) {
            self.write_next(array);
        }
    }

    /// Goes on with a save, if its request has completed.
    pub fn poll(&mut self, array: &[u8]) -> Result<(), SaveFailed> {
        let Some(completion) = self.backend.receive(false) else { return Ok(()) };
        match self.step.take() {
            // The next save goes to the same slot, and so spares the good one.
            _ if !completion.succeeded => {
                self.stale[0] = 0..array.len();
                return Err(SaveFailed);
            }
            Some(Step::Array) => self.write_next(array),
            Some(Step::Header) => self.send(Step::Flush, Op::Flush, 0, 0),
            Some(Step::Flush) => {
                self.generation = self.generation.wrapping_add(1);
                self.stale.reverse();
            }
            None => {}
        }
        Ok(())
    }

    /// Writes a piece of what the slot lacks, or else its header.
    fn write_next(&mut self, array: &[u8]) {
        let generation = self.generation.wrapping_add(1);
        let slot = slot_offset(generation & 1, array.len());
        let Range { start, end } = self.stale[0];
        let piece = start..end.min(start.saturating_add(self.max_write));
        self.stale[0].start = piece.end;
        if let Some(bytes) = array.get(piece).filter(|bytes| !bytes.is_empty()) {
            self.backend.stash(0, bytes);
            let offset = slot.saturating_add(start.saturating_add(BLOCK) as u64);
            self.send(Step::Array, Op::Write, offset, bytes.len());
        } else {
            self.backend.stash(0, &[0; BLOCK]);
            self.backend.stash(0, Header::new(generation, array).as_bytes());
            self.send(Step::Header, Op::Write, slot, BLOCK);
        }
    }

    fn send(&mut self, step: Step, op: Op, offset: u64, len: usize) {
        let len = low32(len as u64).into();
        let request = Request { op, bounces: true, tag: 0.into(), len, offset: offset.into() };
        let _has_room = self.backend.send(request, &[Span { at: 0.into(), len }]);
        self.step = Some(step);
    }
}
