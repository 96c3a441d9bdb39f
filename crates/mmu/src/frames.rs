//! The machine's free RAM, handed out once at boot and never taken back.

use core::cell::RefCell;
use core::ops::Range;

use hardtack_types::{HostPhysAddr, PAGE_SIZE};

/// A firmware map rarely has a hundred pieces of RAM, and each aligned allocation splits at most
/// one.
const MAX_FREE_RANGES: usize = 512;
const MAX_PREFERRED_RANGES: usize = 16;
const ANYWHERE: Range<u64> = 0..u64::MAX;

/// There is no suitable RAM for an allocation, for one of these reasons:
///
/// - No free run is large enough, at the alignment that is needed.
/// - The free RAM is too fragmented. An [`Arena`](crate::Arena) and a
///   [`GuestMemory`](crate::GuestMemory) each consist of at most 64 contiguous runs.
/// - The memory would have to be mapped at an address beyond 48 bits, which a four-level
///   [`PageTable`](crate::PageTable) cannot translate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// A contiguous range of host-physical pages. It describes them, and does not own them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    start: u64,
    end: u64,
}

impl Extent {
    /// The pages that `range` touches.
    pub fn covering(range: Range<u64>) -> Self {
        let start = range.start & !(PAGE_SIZE - 1);
        let end = range.end.saturating_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1);
        Self { start, end: end.max(start) }
    }

    /// The pages that hold `value`.
    pub fn holding<T: ?Sized>(value: &T) -> Self {
        let start = core::ptr::from_ref(value).addr() as u64;
        Self::covering(start..start.saturating_add(size_of_val(value) as u64))
    }

    /// The first byte's address.
    pub const fn start(self) -> HostPhysAddr {
        HostPhysAddr(self.start)
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.end.wrapping_sub(self.start)
    }

    /// The addresses.
    pub const fn range(self) -> Range<u64> {
        self.start..self.end
    }

    /// Extends this over `next` if that begins where this ends, and returns whether it did.
    pub(crate) fn try_extend(&mut self, next: Self) -> bool {
        let adjacent = self.end == next.start;
        if adjacent {
            self.end = next.end;
        }
        adjacent
    }
}

/// Pages of RAM that nothing else refers to. Their contents are whatever was there.
#[derive(Debug)]
pub struct Frames(Extent);

impl Frames {
    /// The pages' addresses.
    pub const fn extent(&self) -> Extent {
        self.0
    }

    /// Converts the pages into a byte slice.
    pub fn into_bytes(self) -> &'static mut [u8] {
        let start = core::ptr::with_exposed_provenance_mut(hardtack_types::to_usize(self.0.start));
        // SAFETY: `Frames` is the sole owner of this RAM for ever, and is consumed here. RAM
        // always holds some value, and any value is a valid `u8`.
        unsafe { core::slice::from_raw_parts_mut(start, hardtack_types::to_usize(self.0.bytes())) }
    }
}

/// Free RAM. Allocation is first fit from the lowest address, which keeps small things together
/// and leaves aligned gibibytes whole for guests.
#[derive(Default)]
pub struct FramePool {
    /// Disjoint, page-aligned and not empty, in no order.
    free: RefCell<heapless::Vec<Range<u64>, MAX_FREE_RANGES>>,
    preferred: RefCell<heapless::Vec<Range<u64>, MAX_PREFERRED_RANGES>>,
}

impl FramePool {
    /// A pool of the whole pages within `memory`.
    pub fn over(memory: &'static mut [u8]) -> Self {
        let pool = Self::default();
        let Range { start, end } = memory.as_mut_ptr_range();
        // SAFETY: the reference was exclusive and for ever, and is consumed here.
        unsafe { pool.add(start.expose_provenance() as u64..end.addr() as u64) };
        pool
    }

    /// Adds the whole pages within `range`. Firmware's ranges may overlap.
    ///
    /// # Safety
    /// Whatever part of `range` is not [reserved](Self::reserve) before the next allocation must
    /// be RAM that nothing else will use, at an address that is not zero.
    pub unsafe fn add(&self, range: Range<u64>) {
        let start = range.start.checked_next_multiple_of(PAGE_SIZE).unwrap_or(u64::MAX);
        let mut range = start..range.end & !(PAGE_SIZE - 1);
        if range.is_empty() {
            return;
        }
        self.free.borrow_mut().retain(|other| {
            let touches = other.start <= range.end && range.start <= other.end;
            if touches {
                range = range.start.min(other.start)..range.end.max(other.end);
            }
            !touches
        });
        self.push_free(range);
    }

    /// Takes every page that `range` touches out of the pool.
    pub fn reserve(&self, range: Range<u64>) {
        let hole = Extent::covering(range);
        loop {
            let mut free = self.free.borrow_mut();
            let overlaps = |run: &Range<u64>| run.start.max(hole.start) < run.end.min(hole.end);
            let Some(index) = free.iter().position(overlaps) else { return };
            let run = free.swap_remove(index);
            drop(free);
            self.push_free(hole.end..run.end);
            self.push_free(run.start..hole.start);
        }
    }

    /// Adds `range` to the free list. A full list drops it, which wastes the RAM and is safe.
    fn push_free(&self, range: Range<u64>) {
        if !range.is_empty() {
            let _ = self.free.borrow_mut().push(range);
        }
    }

    /// Makes later allocations come from `ranges`, one NUMA node's, for as long as they can.
    pub fn prefer(&self, ranges: impl Iterator<Item = Range<u64>>) {
        *self.preferred.borrow_mut() = ranges.take(MAX_PREFERRED_RANGES).collect();
    }

    /// The ranges that are free now.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        self.free.borrow().clone().into_iter()
    }

    /// The bytes that are free within `range`.
    pub fn free_within(&self, range: &Range<u64>) -> u64 {
        let inside =
            |run: &Range<u64>| run.end.min(range.end).saturating_sub(run.start.max(range.start));
        self.free.borrow().iter().map(inside).sum()
    }

    /// The bytes that are free.
    pub fn free(&self) -> u64 {
        self.free_within(&ANYWHERE)
    }

    /// Takes `bytes`, rounded up to whole pages.
    pub fn take(&self, bytes: u64) -> Result<Frames, OutOfMemory> {
        // A size that cannot be rounded up is more than any pool holds.
        let bytes = bytes.max(1).checked_next_multiple_of(PAGE_SIZE).ok_or(OutOfMemory)?;
        self.take_preferred(PAGE_SIZE, bytes, bytes)
            .or_else(|| self.take_within(&ANYWHERE, PAGE_SIZE, bytes, bytes))
            .ok_or(OutOfMemory)
    }

    /// Takes the pages that `range` touches, if all are free. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn take_exactly(&self, range: Range<u64>) -> Option<Frames> {
        let extent = Extent::covering(range);
        let bytes = Some(extent.bytes()).filter(|&bytes| bytes != 0)?;
        self.take_within(&extent.range(), PAGE_SIZE, bytes, bytes)
    }

    /// Makes `frames` free RAM of this pool's. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn give(&self, frames: Frames) {
        // SAFETY: `Frames` is the sole owner of this RAM, and is consumed here.
        unsafe { self.add(frames.0.range()) };
    }

    /// Takes one aligned run of up to `most` bytes. Small fragments are used last, so that a
    /// guest's RAM has few regions however fragmented the pool is.
    pub(crate) fn take_up_to(&self, align: u64, most: u64) -> Result<Frames, OutOfMemory> {
        let halved = |&least: &u64| (least > align).then(|| (least / 2).max(align));
        let sizes = core::iter::successors(Some(most.max(align)), halved);
        let near = sizes.clone().find_map(|least| self.take_preferred(align, least, most));
        near.or_else(|| {
            sizes.clone().find_map(|least| self.take_within(&ANYWHERE, align, least, most))
        })
        .ok_or(OutOfMemory)
    }

    /// Takes one aligned run of `least` to `most` bytes, all three being multiples of `align`. If
    /// there are preferred ranges, it looks in those alone.
    pub(crate) fn take_preferred(&self, align: u64, least: u64, most: u64) -> Option<Frames> {
        let preferred = self.preferred.borrow();
        let windows = if preferred.is_empty() { &[ANYWHERE][..] } else { &preferred };
        windows.iter().find_map(|window| self.take_within(window, align, least, most))
    }

    fn take_within(
        &self,
        window: &Range<u64>,
        align: u64,
        least: u64,
        most: u64,
    ) -> Option<Frames> {
        let fit = |run: &Range<u64>| {
            let start = run.start.max(window.start).checked_next_multiple_of(align)?;
            let room = run.end.min(window.end).checked_sub(start)?;
            let bytes = room.checked_sub(room.checked_rem(align)?)?.min(most);
            (bytes >= least).then_some(Extent { start, end: start.checked_add(bytes)? })
        };
        let extent = self.free.borrow().iter().filter_map(fit).min_by_key(|extent| extent.start)?;
        self.reserve(extent.range());
        Some(Frames(extent))
    }
}

#[cfg(test)]
mod tests {
    use hardtack_types::MIB;
    use proptest::prelude::*;

    use super::*;

    fn pool(ranges: &[Range<u64>]) -> FramePool {
        let pool = FramePool::default();
        for range in ranges {
            // SAFETY: these tests never touch the frames they take.
            unsafe { pool.add(range.clone()) };
        }
        pool
    }

    #[test]
    fn partial_pages_are_never_free() {
        let pool = pool(&[0x1001..0x9fff, 0x20000..0x20fff]);
        pool.reserve(0x3fff..0x4001);
        assert_eq!(pool.free(), 0x5000);
    }

    #[test]
    fn the_preferred_node_is_used_up_first() {
        let pool = pool(&[MIB..2 * MIB, 8 * MIB..9 * MIB]);
        pool.prefer(core::iter::once(4 * MIB..16 * MIB));
        assert_eq!(pool.take(MIB).unwrap().extent().range(), 8 * MIB..9 * MIB);
        assert_eq!(pool.take(MIB).unwrap().extent().range(), MIB..2 * MIB);
        assert_eq!(pool.take(1).unwrap_err(), OutOfMemory);
    }

    #[test]
    fn scraps_are_taken_last_but_are_taken() {
        let scraps = (1..100).map(|n| 4 * n * MIB..(4 * n + 2) * MIB);
        let pool = pool(&Vec::from_iter(scraps.chain(core::iter::once(512 * MIB..700 * MIB))));
        let piece = || pool.take_up_to(2 * MIB, 256 * MIB).unwrap().extent().range();
        assert_eq!([piece(), piece()], [512 * MIB..700 * MIB, 4 * MIB..6 * MIB]);
    }

    #[test]
    fn a_piece_is_whole_if_it_can_be() {
        let pool = pool(&[2 * MIB..14 * MIB, 16 * MIB..64 * MIB]);
        let piece = pool.take_up_to(2 * MIB, 16 * MIB).unwrap();
        assert_eq!(piece.extent().range(), 16 * MIB..32 * MIB);
    }

    fn range() -> impl Strategy<Value = Range<u64>> {
        (1..MIB, 0..MIB / 4).prop_map(|(start, len)| start..start + len)
    }

    proptest! {
        #[test]
        fn no_page_is_given_twice_or_from_a_reserved_range(
            ram in prop::collection::vec(range(), 1..8),
            holes in prop::collection::vec(range(), 0..4),
            sizes in prop::collection::vec(1..40_000u64, 1..60),
        ) {
            let pool = pool(&ram);
            holes.iter().for_each(|hole| pool.reserve(hole.clone()));
            let mut given = std::collections::HashSet::new();
            for frames in sizes.iter().filter_map(|&size| pool.take(size).ok()) {
                for page in frames.extent().range().step_by(4096) {
                    prop_assert!(given.insert(page));
                    prop_assert!(ram.iter().any(|r| r.start <= page && page + 4096 <= r.end));
                    let hit = |hole: &Range<u64>| hole.start.max(page) < hole.end.min(page + 4096);
                    prop_assert!(!holes.iter().any(hit));
                }
            }
        }
    }
}
