//! One builder for every four-level table: the host's, AMD's nested one and Intel's extended one.

use core::marker::PhantomData;

use hardtack_types::{GIB, HostPhysAddr, MIB, PAGE_SIZE, to_usize};

use crate::{Extent, FramePool, OutOfMemory};

/// The bits of a long-mode entry (AMD APM vol. 2, 5.4.1).
pub mod entry {
    /// The entry is valid.
    pub const PRESENT: u64 = 1 << 0;
    /// Writes are allowed.
    pub const WRITABLE: u64 = 1 << 1;
    /// User-mode accesses are allowed.
    pub const USER: u64 = 1 << 2;
    /// PWT and PCD together: PAT entry 3.
    pub const UNCACHED: u64 = 3 << 3;
    /// Accessed. Setting it in advance spares the CPU a locked write.
    pub const ACCESSED: u64 = 1 << 5;
    /// Dirty. Setting it in advance spares the CPU a locked write.
    pub const DIRTY: u64 = 1 << 6;
    /// The entry maps a large page. EPT has it in the same place.
    pub const LARGE: u64 = 1 << 7;
    /// Instruction fetches are refused.
    pub const NO_EXECUTE: u64 = 1 << 63;
    /// The address. EPT has it in the same place.
    pub const ADDRESS: u64 = 0x000f_ffff_ffff_f000;
}

pub(crate) const ENTRIES: u64 = 512;
/// What one entry spans at each level, from the root down.
pub(crate) const SPANS: [u64; 4] = [ENTRIES * GIB, GIB, 2 * MIB, PAGE_SIZE];

/// The sizes a leaf can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
pub enum PageSize {
    /// 4 KiB.
    Small = PAGE_SIZE,
    /// 2 MiB.
    Large = 2 * MIB,
    /// 1 GiB.
    Huge = GIB,
}

/// What a mapping allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read and execute.
    Code,
    /// Read.
    ReadOnly,
    /// Read and write.
    Data,
    /// Read and write, uncached.
    Device,
    /// Read, write and execute: a guest's RAM, and the host's until it has real address spaces.
    All,
}

/// The flag bits in which table formats differ. Neither may be zero.
pub trait Format {
    /// The flags of an entry that points to a further table.
    const TABLE: u64;

    /// The flags of an entry that maps a page.
    fn leaf(access: Access) -> u64;
}

/// A page table to which mappings are only ever added. Its pages come from the pool and are in no
/// arena, so no address space but the boot map can reach them.
pub struct PageTable<F> {
    root: HostPhysAddr,
    largest: PageSize,
    format: PhantomData<F>,
}

impl<F: Format> PageTable<F> {
    /// An empty table that will use pages of up to `largest`.
    pub fn new(pool: &FramePool, largest: PageSize) -> Result<Self, OutOfMemory> {
        Ok(Self { root: empty_table(pool)?, largest, format: PhantomData })
    }

    /// The top-level table.
    pub fn root(&self) -> HostPhysAddr {
        self.root
    }

    /// Maps `to` at the page-aligned address `from`, with the largest pages that fit. What is
    /// mapped already stays as it is.
    pub fn map(
        &mut self,
        pool: &FramePool,
        from: u64,
        to: Extent,
        access: Access,
    ) -> Result<(), OutOfMemory> {
        self.map_with(pool, from, to, F::leaf(access))
    }

    /// Like [`Self::map`], with the leaves' `flags` given as bits.
    pub(crate) fn map_with(
        &mut self,
        pool: &FramePool,
        mut from: u64,
        to: Extent,
        flags: u64,
    ) -> Result<(), OutOfMemory> {
        // Four levels translate 48 bits. Host tables are identity mappings, so memory above that is
        // of no use to them, and no frame can back a guest's address above it.
        if from.saturating_add(to.bytes()) > ENTRIES * ENTRIES * GIB {
            return Err(OutOfMemory);
        }
        let mut rest = to.range();
        while !rest.is_empty() {
            let step = self.map_page(pool, from, rest.start, rest.end, flags)?;
            from = from.saturating_add(step);
            rest.start = rest.start.saturating_add(step);
        }
        Ok(())
    }

    /// Maps one page at `from` unless one is there, and returns how far beyond `from` that page
    /// reaches.
    fn map_page(
        &mut self,
        pool: &FramePool,
        from: u64,
        to: u64,
        end: u64,
        flags: u64,
    ) -> Result<u64, OutOfMemory> {
        let mut table = self.root;
        for span in SPANS {
            // SAFETY: `table` is the root or came from one of our entries, and `&mut self` makes
            // this the only writer.
            let slot = unsafe { &mut *slot(table, from, span) };
            let within = span.wrapping_sub(1);
            if *slot == 0 {
                let fits = (from | to) & within == 0 && end.wrapping_sub(to) >= span;
                *slot = match span {
                    PAGE_SIZE => to | flags,
                    _ if fits && span <= self.largest as u64 => to | flags | entry::LARGE,
                    _ => empty_table(pool)?.0 | F::TABLE,
                };
            }
            if *slot & entry::LARGE != 0 {
                return Ok(span.wrapping_sub(from & within));
            }
            table = HostPhysAddr(*slot & entry::ADDRESS);
        }
        Ok(PAGE_SIZE)
    }

    /// The address that `from` maps to, with the size and flags of its page.
    pub fn translate(&self, from: u64) -> Option<(HostPhysAddr, u64, u64)> {
        let mut table = self.root;
        for span in SPANS {
            // SAFETY: `table` is the root or came from one of our entries.
            let found = unsafe { *slot(table, from, span) };
            table = HostPhysAddr(found & entry::ADDRESS);
            if found == 0 {
                break;
            } else if span == PAGE_SIZE || found & entry::LARGE != 0 {
                let at = HostPhysAddr(table.0 | from & span.wrapping_sub(1));
                return Some((at, span, found & !(entry::ADDRESS | entry::LARGE)));
            }
        }
        None
    }
}

pub(crate) fn slot(table: HostPhysAddr, address: u64, span: u64) -> *mut u64 {
    let index = (address >> span.trailing_zeros()) % ENTRIES;
    core::ptr::with_exposed_provenance_mut::<u64>(to_usize(table.0)).wrapping_add(to_usize(index))
}

pub(crate) fn empty_table(pool: &FramePool) -> Result<HostPhysAddr, OutOfMemory> {
    let frames = pool.take(PAGE_SIZE)?;
    let at = frames.extent().start();
    frames.into_bytes().fill(0);
    Ok(at)
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub(crate) struct Plain;

    impl Format for Plain {
        const TABLE: u64 = 1;

        fn leaf(access: Access) -> u64 {
            1 | (access as u64) << 1
        }
    }

    fn table(largest: PageSize) -> (FramePool, PageTable<Plain>) {
        let pool = FramePool::over(vec![0xff; 1 << 18].leak());
        let table = PageTable::new(&pool, largest).unwrap();
        (pool, table)
    }

    #[test]
    fn each_part_gets_the_largest_page_that_fits() {
        for (largest, middle) in [(PageSize::Huge, GIB), (PageSize::Large, 2 * MIB)] {
            let (pool, mut table) = table(largest);
            let range = GIB - 2 * MIB - 4096..2 * GIB + 4096;
            table.map(&pool, range.start, Extent::covering(range.clone()), Access::Data).unwrap();
            let size = |at| table.translate(at).map(|(_, size, _)| size);
            let sizes = [range.start - 1, range.start, GIB - 1, GIB, 2 * GIB, range.end].map(size);
            assert_eq!(sizes, [None, Some(4096), Some(2 * MIB), Some(middle), Some(4096), None]);
        }
    }

    #[test]
    fn an_earlier_mapping_keeps_its_rights() {
        let (pool, mut table) = table(PageSize::Huge);
        table.map(&pool, MIB, Extent::covering(MIB..MIB + 1), Access::Code).unwrap();
        table.map(&pool, 0, Extent::covering(0..GIB), Access::Data).unwrap();
        assert_eq!(table.translate(MIB).unwrap().2, Plain::leaf(Access::Code));
        assert_eq!(table.translate(MIB + 4096).unwrap().2, Plain::leaf(Access::Data));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn exactly_the_range_is_mapped(
            from in 0..1u64 << 30, to in 0..1u64 << 30, pages in 1..3000u64, probe in 0..3100u64 << 12,
        ) {
            let (pool, mut table) = table(PageSize::Huge);
            let (from, to, len) = ((from + 1) << 12, to << 12, pages << 12);
            table.map(&pool, from, Extent::covering(to..to + len), Access::All).unwrap();
            let found = table.translate(from + probe).map(|(at, ..)| at.0);
            prop_assert_eq!(found, (probe < len).then_some(to + probe));
            prop_assert_eq!(table.translate(from - 1), None);
        }
    }
}
