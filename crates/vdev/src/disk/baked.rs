//! A disk that is baked into the appliance, and changed only in RAM.

use core::ops::Range;

use hardtack_manifest::Section;
use hardtack_types::snapshot::{Archive, Snapshot};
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

    /// Discards every write, returning to the baked image.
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

        // The spare slot is committed only once all of it is overwritten, so its stale contents
        // never reach the guest.
        let spare = self.overlay.spare()?;
        if length < BLOCK {
            spare.copy_from_slice(self.base.block(block, budget)?);
            budget.spend(BLOCK);
        }
        fill(spare.get_mut(range).ok_or(Error::OutOfRange)?)?;
        if !is_zero(spare) || !self.base.block(block, budget).is_ok_and(is_zero) {
            self.overlay.commit_spare(block)?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// Compares a word at a time, as the hypervisor is built without SIMD instructions.
fn is_zero(block: &Block) -> bool {
    block.as_chunks().0.iter().all(|&word| u64::from_ne_bytes(word) == 0)
}

/// A restored disk must have been made in the `memory` of the saved one.
impl Snapshot for BakedDisk<'_> {
    fn visit(&mut self, archive: &mut Archive) {
        archive.expect((self.size, Base::MEMORY));
        self.overlay.visit(archive);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::vec;
    use std::vec::Vec;

    use hardtack_manifest::CHUNK;
    use hardtack_types::{KIB, MIB};
    use proptest::collection::vec as vec_of;
    use proptest::prelude::*;

    use super::*;
    use crate::disk::fixture::{Image, pattern};

    fn read(disk: &mut BakedDisk, offset: u64, length: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            bytes.extend(disk.read(offset + bytes.len() as u64, &mut Budget::full())?);
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    /// One call of `write`, with every byte `value`.
    fn write(disk: &mut BakedDisk, offset: u64, limit: usize, value: u8) -> Result<usize, Error> {
        disk.write(offset, limit, &mut Budget::full(), |into| {
            into.fill(value);
            Ok(())
        })
    }

    /// Whether reading a chunk's first byte has to unpack it.
    fn unpacks(disk: &mut BakedDisk, chunk: usize) -> bool {
        let mut budget = Budget::full();
        budget.spend(Budget::SLICE - CHUNK);
        disk.read((chunk * CHUNK) as u64, &mut budget).unwrap();
        budget.is_spent()
    }

    #[test]
    fn a_ragged_image_is_padded_to_a_sector() {
        let mut image = Image::new(&pattern(700), 700);
        let mut disk = image.disk(false, PAGE_SIZE);
        assert_eq!(disk.size(), 1024);
        assert_eq!(read(&mut disk, 0, 1024).unwrap(), [pattern(700), vec![0; 324]].concat());
        assert_eq!(write(&mut disk, 1000, 100, 1), Ok(24));
        assert_eq!(read(&mut disk, 1024, 1), Err(Error::OutOfRange));
        assert_eq!(write(&mut disk, 1024, 1, 1), Err(Error::OutOfRange));
    }

    #[test]
    fn a_sparse_terabyte_costs_only_its_overlay() {
        assert_eq!(BakedDisk::memory_needed(0), 392 * KIB);
        assert!(BakedDisk::memory_needed(256 * MIB) < 258 * MIB);
        let mut image = Image::new(&[], 1 << 40);
        let mut disk = image.disk(false, PAGE_SIZE);
        let last = (1 << 40) - 1;
        assert_eq!(write(&mut disk, last, 1, 7), Ok(1));
        assert_eq!(read(&mut disk, last - 1, 2).unwrap(), [0, 7]);
    }

    #[test]
    fn making_and_reverting_a_disk_leave_the_pool_alone() {
        let mut image = Image::new(&pattern(BLOCK), MIB);
        image.disk(false, 4 * MIB).revert();
        let touched = image.memory.iter().filter(|&&byte| byte != Image::POISON).count();
        assert_eq!(touched, 4 * 1024);
    }

    #[test]
    fn too_little_memory_is_refused() {
        let image = Image::new(&[], MIB);
        let section = Section::open(&image.packed).unwrap();
        for (overlay, memory) in [(0, 0), (MIB, BakedDisk::memory_needed(0)), (u64::MAX, MIB)] {
            let memory = &mut vec![0; to_usize(memory)];
            assert_eq!(
                BakedDisk::new(section, false, overlay, memory).err(),
                Some(TooLittleMemory)
            );
        }
    }

    #[test]
    fn a_read_only_disk_takes_no_write() {
        let mut image = Image::new(&[], MIB);
        assert_eq!(write(&mut image.disk(true, MIB), 0, BLOCK, 1), Err(Error::ReadOnly));
    }

    #[test]
    fn a_write_without_data_exposes_nothing() {
        let mut image = Image::new(&[], MIB);
        let mut disk = image.disk(false, MIB);
        write(&mut disk, 0, BLOCK, 0x55).unwrap();
        disk.revert();
        assert_eq!(disk.write(0, BLOCK, &mut Budget::full(), |_| Err(NotRam)), Err(Error::NoData));
        assert_eq!(read(&mut disk, 0, BLOCK).unwrap(), [0; BLOCK]);
    }

    #[test]
    fn the_least_recently_used_chunk_goes_and_holes_evict_none() {
        let mut image = Image::new(&pattern(7 * CHUNK), MIB);
        let mut disk = image.disk(true, 0);
        assert!((0..6).all(|chunk| unpacks(&mut disk, chunk)));
        assert!(!(7..16).chain([0]).any(|chunk| unpacks(&mut disk, chunk)));
        assert!(unpacks(&mut disk, 6));
        assert!(![0, 2, 3, 4, 5, 6].into_iter().any(|chunk| unpacks(&mut disk, chunk)));
        assert!(unpacks(&mut disk, 1));
    }

    #[test]
    fn writing_a_whole_block_unpacks_nothing() {
        let mut image = Image::new(&pattern(CHUNK), MIB);
        let mut disk = image.disk(false, MIB);
        assert_eq!(write(&mut disk, PAGE_SIZE, BLOCK, 1), Ok(BLOCK));
        assert!(unpacks(&mut disk, 0));
    }

    #[test]
    fn a_damaged_chunk_fails_every_time_and_alone() {
        let mut image = Image::new(&pattern(2 * CHUNK), MIB);
        let at = image.packed.windows(6).position(|bytes| bytes == b"sector").unwrap();
        image.packed[at] ^= 1;
        let mut disk = image.disk(false, MIB);
        assert_eq!(read(&mut disk, 0, 1), Err(Error::Damaged));
        assert_eq!(read(&mut disk, 0, 1), Err(Error::Damaged));
        assert_eq!(write(&mut disk, 0, 1, 1), Err(Error::Damaged));
        assert_eq!(read(&mut disk, CHUNK as u64, 16).unwrap(), b"sector 00000128\n");
    }

    #[derive(Clone, Debug)]
    enum Action {
        Read { at: usize },
        Write { at: usize, limit: usize, value: u8 },
        Revert,
    }

    const BLOCKS: usize = 160;

    fn action() -> impl Strategy<Value = Action> {
        let at = (prop_oneof![0..8_usize, 0..BLOCKS], prop_oneof![Just(0), 0..BLOCK])
            .prop_map(|(block, within)| block * BLOCK + within);
        let write = (at.clone(), prop_oneof![Just(BLOCK), 1..2 * BLOCK], 0..3_u8);
        prop_oneof![
            10 => at.prop_map(|at| Action::Read { at }),
            20 => write.prop_map(|(at, limit, value)| Action::Write { at, limit, value }),
            1 => Just(Action::Revert),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        /// The model also knows exactly which writes take a block, and so when the pool is full.
        #[test]
        fn it_behaves_like_a_vector(
            zeroed in vec_of((0..BLOCKS, 1..40_usize), 0..5),
            cut in 0..BLOCK,
            capacity in 0..40_usize,
            actions in vec_of(action(), 0..200),
        ) {
            let mut base = pattern(BLOCKS * BLOCK - cut);
            for (first, count) in zeroed {
                base.chunks_mut(BLOCK).skip(first).take(count).for_each(|block| block.fill(0));
            }
            let mut image = Image::new(&base, base.len() as u64);
            let mut disk = image.disk(false, (capacity * BLOCK) as u64);
            base.resize(base.len().next_multiple_of(512), 0);
            let (mut model, mut taken) = (base.clone(), BTreeSet::new());

            for action in actions {
                match action {
                    Action::Read { at } => {
                        let rest = model.get(at..).unwrap_or(&[]);
                        let expected = rest.chunks(BLOCK - at % BLOCK).next();
                        prop_assert_eq!(disk.read(at as u64, &mut Budget::full()).ok(), expected);
                    }
                    Action::Write { at, limit, value } if at < model.len() => {
                        let result = write(&mut disk, at as u64, limit, value);
                        let block = at / BLOCK;
                        let old = model.chunks(BLOCK).nth(block).unwrap();
                        let length = limit.min(old.len() - at % BLOCK);
                        if !taken.contains(&block) && (value != 0 || old.iter().any(|&b| b != 0)) {
                            if taken.len() == capacity {
                                prop_assert_eq!(result, Err(Error::Full));
                                continue;
                            }
                            taken.insert(block);
                        }
                        prop_assert_eq!(result, Ok(length));
                        model[at..][..length].fill(value);
                    }
                    Action::Write { at, limit, value } => {
                        let result = write(&mut disk, at as u64, limit, value);
                        prop_assert_eq!(result, Err(Error::OutOfRange));
                    }
                    Action::Revert => {
                        disk.revert();
                        (model, taken) = (base.clone(), BTreeSet::new());
                    }
                }
            }
            prop_assert!(read(&mut disk, 0, model.len()).unwrap() == model);
        }
    }
}
