//! A guest's RAM and the nested table that confines the guest to it.

use core::any::TypeId;
use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

use hardtack_types::{GIB, GuestPhysAddr, GuestRam, HostPhysAddr, NotRam, to_usize};

use crate::device_map::{DeviceFormat, DeviceMap, DevicePages};
use crate::{Access, Extent, Format, FramePool, Frames, OutOfMemory, PageSize, PageTable};

/// The most regions of one guest. Internal to Hardtack's crates.
pub const MAX_REGIONS: usize = 64;
const LARGE: u64 = PageSize::Large as u64;

/// A range of guest RAM that is contiguous in host-physical memory too.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// The guest-physical address.
    pub at: GuestPhysAddr,
    /// The host-physical pages.
    pub extent: Extent,
}

/// Owns every frame that its nested table maps, and the table. That never changes, but for the
/// registers of devices that the guest owns.
///
/// No reference ever points into the RAM, since the guest's CPUs write it at will: access is by
/// copy or by atomic.
pub struct GuestMemory {
    regions: heapless::Vec<Region, MAX_REGIONS>,
    /// The host address and the length of the region at guest address 0, for the fast path. It is
    /// most guests' only region.
    low: (HostPhysAddr, u64),
    root: HostPhysAddr,
    format: TypeId,
    /// Until the one [`DeviceMap`] has been made.
    device_format: Option<DeviceFormat>,
}

impl GuestMemory {
    /// Takes RAM for `ranges`, whose bounds are multiples of 2 MiB, and maps it with pages of up
    /// to `largest`. It is not cleared.
    pub fn new<F: Format + 'static>(
        pool: &FramePool,
        ranges: &[Range<u64>],
        largest: PageSize,
    ) -> Result<Self, OutOfMemory> {
        Self::with_rom::<F>(pool, ranges, 0..0, largest)
    }

    /// Internal to Hardtack's crates. As [`Self::new`], but the guest's CPUs cannot write to the
    /// one of `ranges` that is `rom`. The host can.
    #[doc(hidden)]
    pub fn with_rom<F: Format + 'static>(
        pool: &FramePool,
        ranges: &[Range<u64>],
        rom: Range<u64>,
        largest: PageSize,
    ) -> Result<Self, OutOfMemory> {
        Self::adopting::<F>(pool, ranges, rom, largest, None)
    }

    /// Internal to Hardtack's crates. As [`Self::with_rom`], but any `kept` RAM is used in place of the
    /// pool's: one run for each of the [regions](Self::regions) that it was.
    #[doc(hidden)]
    #[inline(always)]
    pub fn adopting<F: Format + 'static>(
        pool: &FramePool,
        ranges: &[Range<u64>],
        rom: Range<u64>,
        largest: PageSize,
        mut kept: Option<&mut dyn Iterator<Item = Frames>>,
    ) -> Result<Self, OutOfMemory> {
        let mut table = PageTable::<F>::new(pool, largest)?;
        let mut regions = heapless::Vec::<Region, MAX_REGIONS>::new();
        for mut rest in ranges.iter().cloned() {
            let access = if rest == rom { Access::Code } else { Access::All };
            while !rest.is_empty() {
                let at = GuestPhysAddr(rest.start);
                let extent = match &mut kept {
                    None => allocate(pool, &rest)?,
                    Some(kept) => kept.next().filter(|it| fits(it, &rest)).ok_or(OutOfMemory)?,
                };
                let extent = extent.extent();
                table.map(pool, at.0, extent, access)?;
                let merged = regions.last_mut().is_some_and(|last| {
                    last.at.checked_add(last.extent.bytes()) == Some(at)
                        && last.extent.try_extend(extent)
                });
                if !merged {
                    // The pool gives its large runs first, so a full list means that the free
                    // RAM is too fragmented to make up the guest's from `MAX_REGIONS` runs.
                    regions.push(Region { at, extent }).map_err(|_| OutOfMemory)?;
                }
                rest.start = at.0.saturating_add(extent.bytes());
            }
        }
        let low = regions.first().filter(|first| first.at.0 == 0);
        let low = low.map_or((HostPhysAddr(0), 0), |low| (low.extent.start(), low.extent.bytes()));
        let device_format =
            Some(DeviceFormat { table: F::TABLE, leaf: F::leaf(Access::Device), largest });
        Ok(Self { regions, low, root: table.root(), format: TypeId::of::<F>(), device_format })
    }

    /// Internal to Hardtack's crates. The means to map `bars` while the guest runs, which only the
    /// first call gets. It can be used wherever the pages are mapped that `share` is given.
    #[doc(hidden)]
    pub fn device_map(
        &mut self,
        pool: &FramePool,
        bars: impl Iterator<Item = DevicePages>,
        share: &mut dyn FnMut(Extent) -> Result<(), OutOfMemory>,
    ) -> Result<DeviceMap, OutOfMemory> {
        DeviceMap::new(pool, self.root, self.device_format.take().ok_or(OutOfMemory)?, bars, share)
    }

    /// The regions, in the order of the ranges that they were allocated for.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The root of the nested page table, if the table is of format `F`.
    pub fn root<F: 'static>(&self) -> Option<HostPhysAddr> {
        (self.format == TypeId::of::<F>()).then_some(self.root)
    }

    /// Fills `bytes` from `at` with zeros.
    pub fn clear(&self, at: GuestPhysAddr, bytes: u64) -> Result<(), NotRam> {
        self.for_each_piece(at, to_usize(bytes), |ram, piece| {
            // SAFETY: `for_each_piece` gives only RAM that we own and that no reference points
            // into.
            unsafe {
                asm!(
                    "rep stosq",
                    "mov ecx, {tail:e}",
                    "rep stosb",
                    tail = in(reg) piece.len() % 8,
                    inout("rdi") ram => _,
                    inout("rcx") piece.len() / 8 => _,
                    in("rax") 0u64,
                    options(nostack, preserves_flags),
                );
            }
        })
    }

    /// Internal to Hardtack's crates. Atomically replaces the aligned word at `at`, and returns
    /// whether it was `old`.
    #[doc(hidden)]
    pub fn compare_exchange_u32(&self, at: GuestPhysAddr, old: u32, new: u32) -> bool {
        let exchange = |cell: &AtomicU32| {
            cell.compare_exchange(old, new, Ordering::AcqRel, Ordering::Relaxed).is_ok()
        };
        self.atomic(at, exchange) == Ok(true)
    }

    /// A pointer to `at`, if `len` bytes from there are in the lowest region.
    #[inline(always)]
    fn locate_low(&self, at: GuestPhysAddr, len: usize) -> Option<*mut u8> {
        let (start, bytes) = self.low;
        let host = to_usize(start.0.wrapping_add(at.0));
        (at.0.checked_add(len as u64)? <= bytes)
            .then(|| core::ptr::with_exposed_provenance_mut(host))
    }

    /// A pointer to `at`, and the bytes from there to the end of its region.
    #[inline(always)]
    fn locate(&self, at: GuestPhysAddr) -> Result<(*mut u8, usize), NotRam> {
        for region in &self.regions {
            let offset = at.0.wrapping_sub(region.at.0);
            if offset < region.extent.bytes() {
                let host = to_usize(region.extent.start().0.wrapping_add(offset));
                let room = to_usize(region.extent.bytes().wrapping_sub(offset));
                return Ok((core::ptr::with_exposed_provenance_mut(host), room));
            }
        }
        Err(NotRam)
    }

    /// Splits `len` bytes from `at` by region. `visit` gets each pointer and its part of `0..len`.
    #[inline(never)]
    fn for_each_piece(
        &self,
        at: GuestPhysAddr,
        len: usize,
        mut visit: impl FnMut(*mut u8, Range<usize>),
    ) -> Result<(), NotRam> {
        let mut done = 0;
        while done < len {
            let (ram, room) = self.locate(at.checked_add(done as u64).ok_or(NotRam)?)?;
            let end = done.saturating_add(room).min(len);
            visit(ram, done..end);
            done = end;
        }
        Ok(())
    }

    /// Like [`Self::for_each_piece`], with an inline fast path for an access within the lowest
    /// region.
    #[inline(always)]
    fn visit(
        &self,
        at: GuestPhysAddr,
        len: usize,
        mut visit: impl FnMut(*mut u8, Range<usize>),
    ) -> Result<(), NotRam> {
        let Some(ram) = self.locate_low(at, len) else {
            return self.for_each_piece(at, len, visit);
        };
        visit(ram, 0..len);
        Ok(())
    }

    /// Hands `access` the atomic integer at `at`.
    #[inline(always)]
    fn atomic<A: Atomic, R>(
        &self,
        at: GuestPhysAddr,
        access: impl FnOnce(&A) -> R,
    ) -> Result<R, NotRam> {
        if !at.0.is_multiple_of(size_of::<A>() as u64) {
            return Err(NotRam);
        }
        let ram = match self.locate_low(at, 1) {
            Some(ram) => ram,
            None => {
                core::hint::cold_path();
                self.locate(at)?.0
            }
        };
        // SAFETY: regions are whole pages, so an integer that is aligned for the guest is aligned
        // here, and ends in the region where it starts. An atomic is valid with any contents and
        // lets them change.
        Ok(access(unsafe { &*ram.cast::<A>() }))
    }
}

/// RAM for the start of `range`. Stopping at each gibibyte boundary gives the next one its chance of a
/// huge page.
#[inline(always)]
fn allocate(pool: &FramePool, range: &Range<u64>) -> Result<Frames, OutOfMemory> {
    let wanted = range.end.wrapping_sub(range.start).min(GIB.wrapping_sub(range.start % GIB));
    let huge = (wanted == GIB).then(|| pool.take_preferred(GIB, GIB, GIB)).flatten();
    huge.map_or_else(|| pool.take_up_to(LARGE, wanted), Ok)
}

/// Whether `frames` could have been allocated for the start of `range`.
fn fits(frames: &Frames, range: &Range<u64>) -> bool {
    let (start, bytes) = (frames.extent().start().0, frames.extent().bytes());
    (start | bytes).is_multiple_of(LARGE) && bytes <= range.end.wrapping_sub(range.start)
}

/// The atomic integers.
trait Atomic {}
impl Atomic for AtomicU16 {}
impl Atomic for AtomicU32 {}
impl Atomic for AtomicU64 {}

/// Copies in assembly, so that the compiler can assume nothing about bytes that a guest changes
/// under it.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    if len == 8 {
        // SAFETY: the caller's promise.
        unsafe {
            asm!(
                "mov {word}, [{from}]",
                "mov [{to}], {word}",
                from = in(reg) from,
                to = in(reg) to,
                word = out(reg) _,
                options(nostack, preserves_flags),
            );
        }
        return;
    }
    // The size of virtqueue descriptors and of fetched instructions: a string move takes longer to
    // start than these to finish.
    if (9..=16).contains(&len) {
        // SAFETY: the caller's promise, and both words lie within `len`.
        unsafe {
            asm!(
                "mov {word}, [{from}]",
                "mov [{to}], {word}",
                "mov {word}, [{from} + {len} - 8]",
                "mov [{to} + {len} - 8], {word}",
                from = in(reg) from,
                to = in(reg) to,
                len = in(reg) len,
                word = out(reg) _,
                options(nostack, preserves_flags),
            );
        }
        return;
    }
    // SAFETY: the caller's promise. The ABI keeps the direction flag clear.
    unsafe {
        asm!(
            "rep movsq",
            "mov ecx, {tail:e}",
            "rep movsb",
            tail = in(reg) len % 8,
            inout("rsi") from => _,
            inout("rdi") to => _,
            inout("rcx") len / 8 => _,
            options(nostack, preserves_flags),
        );
    }
}

impl GuestRam for GuestMemory {
    #[inline]
    fn read(&self, at: GuestPhysAddr, into: &mut [u8]) -> Result<(), NotRam> {
        let to = into.as_mut_ptr();
        self.visit(at, into.len(), move |ram, piece| {
            // SAFETY: `visit` gives RAM that we own, and a range within `into`.
            unsafe { copy(ram, to.add(piece.start), piece.len()) }
        })
    }

    #[inline]
    fn write(&self, at: GuestPhysAddr, from: &[u8]) -> Result<(), NotRam> {
        self.visit(at, from.len(), move |ram, piece| {
            // SAFETY: `visit` gives RAM that we own, and a range within `from`.
            unsafe { copy(from.as_ptr().add(piece.start), ram, piece.len()) }
        })
    }

    #[inline]
    fn load_u16(&self, at: GuestPhysAddr) -> Result<u16, NotRam> {
        self.atomic(at, |cell: &AtomicU16| cell.load(Ordering::Acquire))
    }

    #[inline]
    fn store_u16(&self, at: GuestPhysAddr, value: u16) -> Result<(), NotRam> {
        self.atomic(at, |cell: &AtomicU16| cell.store(value, Ordering::Release))
    }

    #[inline]
    fn load_u32(&self, at: GuestPhysAddr) -> Result<u32, NotRam> {
        self.atomic(at, |cell: &AtomicU32| cell.load(Ordering::Acquire))
    }

    #[inline]
    fn store_u32(&self, at: GuestPhysAddr, value: u32) -> Result<(), NotRam> {
        self.atomic(at, |cell: &AtomicU32| cell.store(value, Ordering::Release))
    }

    #[inline(always)]
    fn load_u64(&self, at: GuestPhysAddr) -> Result<u64, NotRam> {
        self.atomic(at, |cell: &AtomicU64| cell.load(Ordering::Acquire))
    }
}

#[cfg(test)]
mod tests {
    use hardtack_types::MIB;

    use super::*;
    use crate::table::tests::Plain;

    /// 4 MiB at zero, in two pieces on the machine, and 2 MiB at 4 GiB.
    fn memory() -> GuestMemory {
        let ram = vec![0x55; 20 << 20].leak();
        let first = (ram.as_ptr().addr() as u64).next_multiple_of(LARGE);
        let pool = FramePool::over(ram);
        (0..5).map(|n| first + 2 * n * LARGE).for_each(|hole| pool.reserve(hole..hole + 1));
        let ranges = [0..4 * MIB, 4 * GIB..4 * GIB + LARGE];
        GuestMemory::new::<Plain>(&pool, &ranges, PageSize::Huge).unwrap()
    }

    #[test]
    fn copies_cross_regions() {
        let memory = memory();
        assert_eq!(memory.regions().len(), 3);
        let (at, mut back) = (GuestPhysAddr(LARGE - 11), [0; 27]);
        memory.write(at, b"across the seam, in two go.").unwrap();
        memory.clear(GuestPhysAddr(LARGE - 1), 10).unwrap();
        memory.read(at, &mut back).unwrap();
        assert_eq!(&back, b"across the\0\0\0\0\0\0\0\0\0\0two go.");
    }

    #[test]
    fn a_short_copy_moves_its_bytes_and_no_others() {
        let (memory, text) = (memory(), b"twenty bytes of text");
        for (at, len) in
            [0, LARGE - 24, 4 * GIB].into_iter().flat_map(|at| (0..=20).map(move |len| (at, len)))
        {
            memory.clear(GuestPhysAddr(at), 24).unwrap();
            memory.write(GuestPhysAddr(at + 1), &text[..len]).unwrap();
            let (mut all, mut back) = ([1; 24], [0; 24]);
            memory.read(GuestPhysAddr(at), &mut all).unwrap();
            memory.read(GuestPhysAddr(at + 1), &mut back[1..=len]).unwrap();
            assert_eq!((all, &back[1..=len]), (back, &text[..len]));
        }
    }

    #[test]
    fn nothing_outside_ram_can_be_reached() {
        let memory = memory();
        for at in [4 * MIB - 1, 4 * MIB, 4 * GIB - 1, 4 * GIB + LARGE - 1, u64::MAX] {
            assert_eq!(memory.write(GuestPhysAddr(at), &[0; 2]), Err(NotRam));
            assert_eq!(memory.read(GuestPhysAddr(at), &mut [0; 2]), Err(NotRam));
            assert_eq!(memory.load_u16(GuestPhysAddr(at)), Err(NotRam));
            assert_eq!(memory.clear(GuestPhysAddr(at), u64::MAX), Err(NotRam));
        }
    }

    #[test]
    fn dma_is_to_one_region_or_not_at_all() {
        let memory = memory();
        let locate = |at, len| crate::DmaMap::of(&memory).locate(GuestPhysAddr(at), len);
        for region in memory.regions() {
            let last = locate(region.at.0 + LARGE - 512, 512).unwrap();
            assert_eq!(last.end(), region.extent.range().end);
            assert!(locate(region.at.0 + LARGE - 512, 513).is_none());
            assert!(last.part(511, 1).is_some() && last.part(511, 2).is_none());
        }
        for (at, len) in [(0, 0), (4 * MIB, 1), (4 * GIB - 1, 2), (u64::MAX, 2), (1, u32::MAX)] {
            assert!(locate(at, len).is_none());
        }
    }

    #[test]
    fn atomics_must_be_aligned() {
        let memory = memory();
        memory.store_u32(GuestPhysAddr(4 * GIB + 4), 7).unwrap();
        assert_eq!(memory.load_u64(GuestPhysAddr(4 * GIB)), Ok(0x7_5555_5555));
        assert_eq!(memory.load_u64(GuestPhysAddr(4 * GIB + 4)), Err(NotRam));
    }

    #[test]
    fn aligned_gibibytes_become_huge_pages() {
        let pool = FramePool::over(vec![0; 1 << 18].leak());
        // SAFETY: this lies above any heap, so tables come from the heap; the RAM is not touched.
        unsafe { pool.add((1 << 47) + MIB..(1 << 47) + 4 * GIB) };
        let ranges = [0..2 * GIB + 4 * MIB, 0..0];
        let memory = GuestMemory::new::<Plain>(&pool, &ranges, PageSize::Huge).unwrap();
        let found: Vec<_> =
            memory.regions().iter().map(|r| (r.extent.start().0 % GIB, r.extent.bytes())).collect();
        assert_eq!(found, [(0, 2 * GIB), (2 * MIB, 4 * MIB)]);
        assert!(memory.root::<Plain>().is_some() && memory.root::<u8>().is_none());
    }
}
