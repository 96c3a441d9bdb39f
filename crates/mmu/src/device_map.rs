//! The part of a nested table that changes: the BARs of the devices that its guest owns.
//!
//! No isolation rests on a TLB flush. A stale translation leads to one of those BARs, and a stale
//! pointer to a table leads to one of the same level, as tables are reused only at their own level.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use hardtack_types::{GuestPhysAddr, HostPhysAddr, PAGE_SIZE};

use crate::table::{ENTRIES, SPANS, empty_table, slot};
use crate::{Extent, FramePool, Frames, OutOfMemory, PageSize, entry};

const ADDRESS_LIMIT: u64 = ENTRIES * SPANS[0];
/// At each level, a BAR needs tables only at the two ends of its hole.
const TABLES_FOR_A_BAR: u64 = 2;

/// Pages of a device's registers that a guest may reach.
#[derive(Clone, Copy)]
pub struct DevicePages(Extent);

impl DevicePages {
    /// # Safety
    /// The pages must hold nothing but the registers of one device, whose DMA is confined.
    pub unsafe fn new(pages: Extent) -> Self {
        Self(pages)
    }
}

/// RAM in place of registers, for a test.
impl From<Frames> for DevicePages {
    fn from(frames: Frames) -> Self {
        Self(frames.extent())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct DeviceFormat {
    pub table: u64,
    pub leaf: u64,
    pub largest: PageSize,
}

/// A page of a nested table, which the guest's CPUs walk meanwhile.
#[derive(Clone, Copy)]
struct Table(HostPhysAddr);

impl Table {
    fn entry(self, address: u64, span: u64) -> &'static AtomicU64 {
        // SAFETY: a `Table` is made only from the root, an entry that points to a table, or the
        // pool. Tables are never given back, and their builder is gone.
        unsafe { AtomicU64::from_ptr(slot(self.0, address, span)) }
    }

    fn entries(self) -> impl Iterator<Item = u64> {
        (0..ENTRIES).map(move |index| self.entry(index, 1).load(Relaxed))
    }

    /// The table that an entry points to, at the level where each spans `span`.
    fn below(found: u64, span: u64) -> Option<Self> {
        let is_table = found != 0 && span != PAGE_SIZE && found & entry::LARGE == 0;
        is_table.then_some(Self(HostPhysAddr(found & entry::ADDRESS)))
    }

    fn pages(self) -> Extent {
        Extent::covering(self.0.0..self.0.0.wrapping_add(PAGE_SIZE))
    }
}

/// Maps and unmaps BARs. What it leaves unmapped faults, and can be emulated.
pub struct DeviceMap {
    root: Table,
    format: DeviceFormat,
    /// For each level below the root, a list of empty tables. Each holds the next one's address in
    /// its first entry, where a CPU sees that as absent.
    spare: [Option<Table>; 3],
}

impl DeviceMap {
    pub(crate) fn new(
        pool: &FramePool,
        root: HostPhysAddr,
        format: DeviceFormat,
        bars: impl Iterator<Item = DevicePages>,
        share: &mut dyn FnMut(Extent) -> Result<(), OutOfMemory>,
    ) -> Result<Self, OutOfMemory> {
        let mut this = Self { root: Table(root), format, spare: [None; _] };
        share_all(this.root, &SPANS, share)?;
        for DevicePages(pages) in bars {
            for (level, span) in SPANS.into_iter().enumerate().take(this.spare.len()) {
                let without_leaves =
                    pages.bytes().checked_div(span).filter(|_| span > format.largest as u64);
                for _ in 0..TABLES_FOR_A_BAR.saturating_add(without_leaves.unwrap_or(0)) {
                    let table = Table(empty_table(pool)?);
                    share(table.pages())?;
                    this.give_back(level, table);
                }
            }
        }
        Ok(this)
    }

    /// Maps `bar` from the page `at` on, but for the offsets in `hole`. What is mapped there already
    /// stays as it is.
    pub fn map(&mut self, at: GuestPhysAddr, DevicePages(bar): DevicePages, hole: Range<u64>) {
        let size = bar.bytes();
        if !(at.0 | hole.start | hole.end).is_multiple_of(PAGE_SIZE)
            || at.0.saturating_add(size) > ADDRESS_LIMIT
        {
            return;
        }
        for mut rest in [0..hole.start.min(size), hole.end..size] {
            while !rest.is_empty() {
                let [from, to] = [at.0, bar.start().0].map(|base| base.wrapping_add(rest.start));
                let Some(step) = self.map_page(from, to, rest.end.wrapping_sub(rest.start)) else {
                    return;
                };
                rest.start = rest.start.saturating_add(step);
            }
        }
    }

    /// Unmaps what [`Self::map`] did with these arguments. The vCPUs' TLBs are stale afterwards.
    pub fn unmap(&mut self, at: GuestPhysAddr, DevicePages(bar): DevicePages) {
        let end = at.0.saturating_add(bar.bytes()).min(ADDRESS_LIMIT);
        self.clear(self.root, 0, at.0..end, bar);
    }

    /// Maps one page of at most `room` bytes, and returns how far beyond `from` it reaches.
    fn map_page(&mut self, from: u64, to: u64, room: u64) -> Option<u64> {
        let (mut table, DeviceFormat { table: link, leaf, largest }) = (self.root, self.format);
        for (level, span) in SPANS.into_iter().enumerate() {
            let (slot, within) = (table.entry(from, span), span.wrapping_sub(1));
            if slot.load(Relaxed) == 0 {
                let fits = (from | to) & within == 0 && room >= span && span <= largest as u64;
                let new = match span {
                    PAGE_SIZE => to | leaf,
                    _ if fits => to | leaf | entry::LARGE,
                    _ => self.take(level)?.0.0 | link,
                };
                slot.store(new, Release);
            }
            match Table::below(slot.load(Relaxed), span) {
                Some(below) => table = below,
                None => return Some(span.wrapping_sub(from & within)),
            }
        }
        None
    }

    /// Clears the leaves within `range` that lead into `bar`, and takes out the tables that this
    /// leaves empty.
    fn clear(&mut self, table: Table, level: usize, mut range: Range<u64>, bar: Extent) {
        let Some(&span) = SPANS.get(level) else { return };
        while !range.is_empty() {
            let (slot, end) = (
                table.entry(range.start, span),
                (range.start | span.wrapping_sub(1)).wrapping_add(1),
            );
            let found = slot.load(Relaxed);
            if let Some(below) = Table::below(found, span) {
                self.clear(below, level.wrapping_add(1), range.start..range.end.min(end), bar);
                if below.entries().all(|found| found == 0) {
                    slot.store(0, Release);
                    self.give_back(level, below);
                }
            } else if bar.range().contains(&(found & entry::ADDRESS)) {
                slot.store(0, Release);
            }
            range.start = end;
        }
    }

    fn take(&mut self, level: usize) -> Option<Table> {
        let list = self.spare.get_mut(level)?;
        let table = (*list)?;
        let next = table.entry(0, 1).swap(0, Relaxed);
        *list = (next != 0).then_some(Table(HostPhysAddr(next)));
        Some(table)
    }

    fn give_back(&mut self, level: usize, table: Table) {
        if let Some(list) = self.spare.get_mut(level) {
            table.entry(0, 1).store(list.replace(table).map_or(0, |next| next.0.0), Relaxed);
        }
    }
}

/// Shares `table` and all below it. `spans` starts at its level.
fn share_all(
    table: Table,
    spans: &[u64],
    share: &mut dyn FnMut(Extent) -> Result<(), OutOfMemory>,
) -> Result<(), OutOfMemory> {
    let [span, lower @ ..] = spans else { return Ok(()) };
    share(table.pages())?;
    let mut below = table.entries().filter_map(|found| Table::below(found, *span));
    below.try_for_each(|table| share_all(table, lower, share))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use hardtack_types::{GIB, MIB};
    use proptest::prelude::*;

    use super::*;
    use crate::GuestMemory;
    use crate::table::tests::Plain;

    const RAM: u64 = 2 * MIB;
    /// The size and the hole of each BAR.
    const BARS: [(u64, Range<u64>); 4] = [
        (0x1000, 0..0),
        (0x4000, 0x2000..0x3000),
        (4 * MIB, 0x1f_f000..0x20_1000),
        (4 * GIB, 0..0x1000),
    ];

    fn pages(index: usize) -> DevicePages {
        let start = (1 << 47) + index as u64 * 4 * GIB;
        DevicePages(Extent::covering(start..start + BARS[index].0))
    }

    /// Also checks that each table on the way has been shared, and has only ever been at one level.
    fn translate(map: &DeviceMap, at: u64, levels: &mut BTreeMap<u64, Option<u64>>) -> Option<u64> {
        let mut table = map.root;
        for span in SPANS {
            assert_eq!(*levels.get_mut(&table.0.0).unwrap().get_or_insert(span), span);
            let found = table.entry(at, span).load(Relaxed);
            match Table::below(found, span) {
                Some(below) => table = below,
                None => return (found != 0).then_some(found & entry::ADDRESS | (at % span)),
            }
        }
        unreachable!()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]
        #[test]
        fn bars_move_without_end_and_ram_stays(
            largest in prop::sample::select(&[PageSize::Large, PageSize::Huge][..]),
            moves in prop::collection::vec((0..4usize, 0..48u32, 0..4u64), 1..24),
        ) {
            let (pool, mut levels) = (FramePool::over(vec![0; 6 << 20].leak()), BTreeMap::new());
            let mut memory = GuestMemory::new::<Plain>(&pool, &[0..RAM, 0..0], largest).unwrap();
            let share = &mut |table: Extent| Ok(_ = levels.insert(table.start().0, None));
            let mut map = memory.device_map(&pool, (0..4).map(pages), share).unwrap();
            prop_assert!(memory.device_map(&pool, (0..4).map(pages), share).is_err());
            let mut places = [None; 4];
            for (index, shift, multiple) in moves {
                let (size, hole) = BARS[index].clone();
                let at = ((multiple << shift) % ADDRESS_LIMIT) & !(size - 1);
                if let Some(old) = places[index].take() {
                    map.unmap(GuestPhysAddr(old), pages(index));
                    prop_assert!(translate(&map, old + size - 1, &mut levels) != Some(pages(index).0.range().end - 1));
                }
                let others = places.iter().zip(&BARS).filter_map(|(at, (size, _))| Some((*at)?..(*at)? + size));
                let is_clear = others.chain([0..RAM, 0..0]).all(|other| other.end <= at || at + size <= other.start);
                map.map(GuestPhysAddr(at), pages(index), hole.clone());
                places[index] = Some(at);
                for offset in [0, hole.start.saturating_sub(1), hole.start, hole.end, size - 1] {
                    let (found, own) = (translate(&map, at + offset, &mut levels), pages(index).0.start().0 + offset);
                    match hole.contains(&offset) {
                        true => prop_assert_ne!(found, Some(own)),
                        false => prop_assert!(found == Some(own) || !is_clear),
                    }
                }
                prop_assert_eq!(translate(&map, 0, &mut levels), Some(memory.regions()[0].extent.start().0));
            }
        }
    }
}
