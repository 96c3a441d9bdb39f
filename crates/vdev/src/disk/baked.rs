//! A disk that is baked into the appliance, and changed only in RAM.

use core::ops::Range;

use hardtack_manifest::Section;
use hardtack_types::{NotRam, PAGE_SIZE, to_usize};

use super::base::Base;
use super::overlay::Overlay;
use super::{BLOCK, Block, Disk, Error, SECTOR};
use crate::budget::Budget;

/// A disk was given less than [`BakedDisk::memory_needed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLittleMemory;

/// A read-only image under a copy-on-write overlay. Its cost follows the overlay, not the image.
pub struct BakedDisk<'a> {
    base: Base<'a>,
    overlay: Overlay<'a>,
    size: u64,
    read_only: bool,
}

impl<'a> BakedDisk<'a> {
    /// The memory, in whole pages, for a disk that can hold `overlay_bytes` of changed 4 KiB
    /// blocks: 0.6% more than that, and 392 KiB. A read-only disk has no use for any overlay.
    pub fn memory_needed(overlay_bytes: u64) -> u64 {
        let bytes = Base::MEMORY.saturating_add(Overlay::memory_needed(overlay_bytes));
        (bytes as u64).next_multiple_of(PAGE_SIZE)
    }

    /// A disk that holds `section`, padded with zeros to a whole sector. `memory` may hold
    /// anything, and only about a thousandth of it is touched here.
    pub fn new(
        section: Section<'a>,
        read_only: bool,
        overlay_bytes: u64,
        memory: &'a mut [u8],
    ) -> Result<Self, TooLittleMemory> {
        let (cache, pool) = memory.split_at_mut_checked(Base::MEMORY).ok_or(TooLittleMemory)?;
        Ok(Self {
            base: Base::new(section, cache).ok_or(TooLittleMemory)?,
            overlay: Overlay::new(overlay_bytes, pool).ok_or(TooLittleMemory)?,
            size: section.len().div_ceil(SECTOR).saturating_mul(SECTOR),
            read_only,
        })
    }

    /// Forgets every write.
    pub fn revert(&mut self) {
        self.overlay.clear();
    }

    /// The block in which `offset` lies, and up to `limit` of its bytes from there.
    fn locate(&self, offset: u64, limit: usize) -> Result<(u64, Range<usize>), Error> {
        if offset >= self.size {
            return Err(Error::OutOfRange);
        }
        let length = to_usize(self.size.saturating_sub(offset)).min(limit);
        let start = to_usize(offset) % BLOCK;
        Ok((offset / PAGE_SIZE, start..start.saturating_add(length).min(BLOCK)))
    }
}

impl Disk for BakedDisk<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn is_read_only(&self) -> bool {
        self.read_only
    }

    fn read(&mut self, offset: u64, budget: &mut Budget) -> Result<&[u8], Error> {
        let (block, range) = self.locate(offset, BLOCK)?;
        let bytes: &Block = match self.overlay.get(block) {
            Some(changed) => changed,
            None => self.base.block(block, budget)?,
        };
        bytes.get(range).ok_or(Error::OutOfRange)
    }

    fn write(
        &mut self,
        offset: u64,
        limit: usize,
        budget: &mut Budget,
        fill: impl FnOnce(&mut [u8]) -> Result<(), NotRam>,
    ) -> Result<usize, Error> {
        if self.read_only {
            return Err(Error::ReadOnly);
        }
        let (block, range) = self.locate(offset, limit)?;
        let length = range.len();
        if let Some(changed) = self.overlay.get(block) {
            fill(changed.get_mut(range).ok_or(Error::OutOfRange)?)?;
            return Ok(length);
        }

        // The draft is kept only once all of it is overwritten, so what it held is never seen.
        let draft = self.overlay.draft()?;
        if length < BLOCK {
            draft.copy_from_slice(self.base.block(block, budget)?);
            budget.spend(BLOCK);
        }
        fill(draft.get_mut(range).ok_or(Error::OutOfRange)?)?;
        if !is_zero(draft) || !self.base.block(block, budget).is_ok_and(is_zero) {
            self.overlay.keep_draft(block)?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// Compares a word at a time, as the image has no vector instructions.
fn is_zero(block: &Block) -> bool {
    block.as_chunks().0.iter().all(|&word| u64::from_ne_bytes(word) == 0)
}
