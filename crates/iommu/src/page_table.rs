//! I/O page tables. Unlike the CPU's, their depth and format are known only at boot, an entry may
//! name the level below it, and a unit may not snoop them.

#![expect(unsafe_code, reason = "follows entries to the tables below")]

use hardtack_mmu::{Arena, Extent, FramePool, OutOfMemory, PageSize, entry};
use hardtack_types::{PAGE_SIZE, to_usize};

use crate::hardware::Table;

const INDEX_BITS: u32 = 9;
/// Marks a leaf above the last level. VT-d defines it so, and AMD-Vi ignores it.
const LARGE: u64 = 1 << 7;

/// What a unit's page tables look like. Level 1 maps 4 KiB pages.
#[derive(Clone, Copy)]
pub struct Format {
    pub levels: u32,
    /// How many bits of a device's address the unit translates.
    pub address_bits: u32,
    pub largest: PageSize,
    pub is_snooped: bool,
    /// The flags of an entry that points to a table of the given level.
    pub table: fn(u32) -> u64,
    /// The flags of a read-only page, and the one that makes it writable.
    pub leaf: u64,
    pub writable: u64,
}

/// The bits of an address that this many levels translate.
pub fn address_bits(levels: u32) -> u32 {
    levels.wrapping_mul(INDEX_BITS).wrapping_add(PAGE_SIZE.ilog2())
}

/// Mappings are only ever added. Its pages are in no arena that an address space maps.
#[derive(Clone, Copy)]
pub struct PageTable {
    root: Table,
    format: Format,
}

impl PageTable {
    pub fn new(pool: &FramePool, format: Format) -> Result<Self, OutOfMemory> {
        Ok(Self { root: Table::new(&mut Arena::new(pool), PAGE_SIZE, format.is_snooped)?, format })
    }

    pub fn root(&self) -> u64 {
        self.root.address()
    }

    /// Whether the unit can translate `bytes` from `from` on.
    pub fn reaches(&self, from: u64, bytes: u64) -> bool {
        from.checked_add(bytes).is_some_and(|end| end <= 1 << self.format.address_bits)
    }

    /// Maps `to` at the page-aligned address `from`, which it [reaches](Self::reaches), with the
    /// largest pages that fit. What is mapped already stays as it is.
    pub fn map(
        &self,
        pool: &FramePool,
        mut from: u64,
        to: Extent,
        is_writable: bool,
    ) -> Result<(), OutOfMemory> {
        let flags = self.format.leaf | if is_writable { self.format.writable } else { 0 };
        let mut rest = to.range();
        while !rest.is_empty() {
            let step = self.map_page(pool, from, rest.start, rest.end, flags)?;
            from = from.saturating_add(step);
            rest.start = rest.start.saturating_add(step);
        }
        Ok(())
    }

    /// Maps one page at `from` unless one is there, and returns how far beyond `from` it reaches.
    fn map_page(
        &self,
        pool: &FramePool,
        from: u64,
        to: u64,
        end: u64,
        flags: u64,
    ) -> Result<u64, OutOfMemory> {
        let mut table = self.root;
        for below in (0..self.format.levels).rev() {
            let span = 1u64 << address_bits(below);
            let index = to_usize((from >> address_bits(below)) % (1 << INDEX_BITS));
            let within = span.wrapping_sub(1);
            if table.get(index) == 0 {
                let fits = (from | to) & within == 0 && end.wrapping_sub(to) >= span;
                let new = match below {
                    0 => to | flags,
                    _ if fits && span <= self.format.largest as u64 => to | flags | LARGE,
                    _ => Self::new(pool, self.format)?.root() | (self.format.table)(below),
                };
                table.set(index, new);
            }
            let found = table.get(index);
            if below == 0 || found & LARGE != 0 {
                return Ok(span.wrapping_sub(from & within));
            }
            // SAFETY: an entry that is no leaf was made above, from a table's address.
            table = unsafe { table.child(found & entry::ADDRESS) };
        }
        Ok(PAGE_SIZE)
    }
}
