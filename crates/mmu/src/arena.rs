//! A bump allocator in place of a heap: values are allocated once at boot, and never freed.

use core::mem::MaybeUninit;

use hardtack_types::{KIB, PAGE_SIZE};
use zerocopy::FromZeros;

use crate::{Extent, FramePool, Frames, OutOfMemory};

const MAX_EXTENTS: usize = 64;
const FIRST_GROWTH: u64 = 16 * KIB;

/// Lets one device reach some pages.
#[cfg(feature = "iommu")]
type DmaHook<'a> = &'a dyn Fn(Extent) -> Result<(), OutOfMemory>;

/// Places values in pages that it shares with no other arena, so that an address space can map
/// one arena and see nothing of the rest.
pub struct Arena<'pool> {
    pool: &'pool FramePool,
    spare: &'static mut [u8],
    /// The size of the next allocation from the pool. It increases, so that a large arena has few
    /// extents.
    growth: u64,
    extents: heapless::Vec<Extent, MAX_EXTENTS>,
    #[cfg(feature = "iommu")]
    dma_hook: Option<DmaHook<'pool>>,
}

impl<'pool> Arena<'pool> {
    /// An empty arena that grows from `pool`.
    pub fn new(pool: &'pool FramePool) -> Self {
        Self {
            pool,
            spare: &mut [],
            growth: FIRST_GROWTH,
            extents: heapless::Vec::new(),
            #[cfg(feature = "iommu")]
            dma_hook: None,
        }
    }

    /// An arena for the driver of one device. `hook` gets the pages of each [`Dma`](crate::Dma)
    /// that is made in it, and no others. Internal to Hardtack's crates.
    #[cfg(feature = "iommu")]
    #[doc(hidden)]
    pub fn for_device(pool: &'pool FramePool, hook: DmaHook<'pool>) -> Self {
        Self { dma_hook: Some(hook), ..Self::new(pool) }
    }

    /// Zeroed pages that the arena's device can reach.
    pub(crate) fn dma_pages(&mut self, bytes: u64) -> Result<&'static mut [u8], OutOfMemory> {
        let pages = self.pages(bytes)?;
        pages.fill(0);
        #[cfg(feature = "iommu")]
        self.dma_hook.map_or(Ok(()), |hook| hook(Extent::holding(pages)))?;
        Ok(pages)
    }

    /// All the pages that the arena has taken so far.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// Whole pages, not zeroed: they hold whatever the machine's last owner left there.
    pub fn pages(&mut self, bytes: u64) -> Result<&'static mut [u8], OutOfMemory> {
        self.adopt(self.pool.take(bytes)?)
    }

    /// Makes `frames` some of its pages, with what they hold. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline(always)]
    pub fn adopt(&mut self, frames: Frames) -> Result<&'static mut [u8], OutOfMemory> {
        if !self.extents.iter_mut().any(|extent| extent.try_extend(frames.extent())) {
            // With the list full, only RAM that adjoins an extent is of use: `map_arena` would
            // leave any other unmapped. The pool's next run is not such RAM.
            self.extents.push(frames.extent()).map_err(|_| OutOfMemory)?;
        }
        Ok(frames.into_bytes())
    }

    /// Moves `value` into the arena. It is never dropped.
    pub fn place<T>(&mut self, value: T) -> Result<&'static mut T, OutOfMemory> {
        Ok(self.slot()?.write(value))
    }

    /// A zeroed value, which never passes through the stack.
    pub fn zeroed<T: FromZeros>(&mut self) -> Result<&'static mut T, OutOfMemory> {
        let slot = self.slot::<T>()?;
        // SAFETY: the slot is one `T` wide, and `FromZeros` makes all zeros a valid `T`.
        unsafe {
            slot.as_mut_ptr().write_bytes(0, 1);
            Ok(slot.assume_init_mut())
        }
    }

    /// A slice of `count` values. `make` gets each index, and the arena for what the value holds.
    pub fn slice<T, E: From<OutOfMemory>>(
        &mut self,
        count: usize,
        make: impl FnMut(&mut Self, usize) -> Result<T, E>,
    ) -> Result<&'static mut [T], E> {
        self.try_map(0..count, make)
    }

    /// A slice of `items`. It takes room for as many as their size hint allows, so an iterator
    /// with no upper bound needs a `take`. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn collect<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<&'static mut [T], OutOfMemory> {
        self.try_map(items, |_, item| Ok(item))
    }

    /// Like [`Self::collect`], but maps each item through `make`, which may allocate too. Internal
    /// to Hardtack's crates.
    #[doc(hidden)]
    pub fn try_map<I, T, E: From<OutOfMemory>>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut make: impl FnMut(&mut Self, I) -> Result<T, E>,
    ) -> Result<&'static mut [T], E> {
        let (items, mut written) = (items.into_iter(), 0usize);
        let slots = self.slots(items.size_hint().1.unwrap_or(usize::MAX))?;
        for (slot, item) in slots.iter_mut().zip(items) {
            slot.write(make(self, item)?);
            written = written.wrapping_add(1);
        }
        // SAFETY: the loop wrote that many slots, from the first on.
        Ok(unsafe { slots.get_unchecked_mut(..written).assume_init_mut() })
    }

    fn slot<T>(&mut self) -> Result<&'static mut MaybeUninit<T>, OutOfMemory> {
        // SAFETY: the slice has one element.
        Ok(unsafe { self.slots(1)?.get_unchecked_mut(0) })
    }

    fn slots<T>(&mut self, count: usize) -> Result<&'static mut [MaybeUninit<T>], OutOfMemory> {
        const { assert!(align_of::<T>() as u64 <= PAGE_SIZE) };
        let room = self.alloc_bytes(size_of::<T>(), count, align_of::<T>())?;
        // SAFETY: `room` is exclusive for ever, aligned for `T` and holds `count` of them, and
        // `MaybeUninit` asks nothing of their contents.
        Ok(unsafe { core::slice::from_raw_parts_mut(room.as_mut_ptr().cast(), count) })
    }

    /// Allocates bytes for `count` values of `size` bytes. It is not generic, so that one copy
    /// serves every type.
    #[inline(never)]
    fn alloc_bytes(
        &mut self,
        size: usize,
        count: usize,
        align: usize,
    ) -> Result<&'static mut [u8], OutOfMemory> {
        // A size that overflows is more than any pool holds.
        let bytes = size.saturating_mul(count).max(1);
        let padding = self.spare.as_ptr().align_offset(align);
        self.spare = core::mem::take(&mut self.spare).get_mut(padding..).unwrap_or_default();
        // New pages are aligned and large enough, so this goes round at most twice.
        loop {
            if let Some(room) = self.spare.split_off_mut(..bytes) {
                return Ok(room);
            }
            self.spare = self.pages(self.growth.max(bytes as u64))?;
            self.growth = self.growth.saturating_add(self.growth / 4);
            self.spare.fill(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(FromZeros)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);

    #[test]
    fn values_are_aligned_and_zeroed_whatever_the_ram_held() {
        let pool = FramePool::over(vec![0xaa; 1 << 20].leak());
        let mut arena = Arena::new(&pool);
        let byte = arena.place(1u8).unwrap();
        let page = arena.zeroed::<Page>().unwrap();
        let squares = arena.slice(4, |_, n| Ok::<_, OutOfMemory>(n * n)).unwrap();
        assert_eq!(page.0.as_ptr().addr() % 4096, 0);
        assert_eq!((*byte, page.0, &*squares), (1, [0; 4096], &[0, 1, 4, 9][..]));
    }

    #[test]
    fn a_filtered_iterator_gives_only_its_items() {
        let pool = FramePool::over(vec![0xaa; 1 << 20].leak());
        let mut arena = Arena::new(&pool);
        assert_eq!(arena.collect((0..9).filter(|n| n % 4 == 0)).unwrap(), [0, 4, 8]);
        assert_eq!(arena.collect(0..0), Ok(&mut [][..]));
    }

    #[test]
    fn two_arenas_share_no_page() {
        let pool = FramePool::over(vec![0; 1 << 20].leak());
        let (mut ours, mut theirs) = (Arena::new(&pool), Arena::new(&pool));
        for _ in 0..40 {
            let value = Extent::holding(ours.place([0u8; 1000]).unwrap()).start().0;
            theirs.place([0u8; 3000]).unwrap();
            assert!(ours.extents().iter().any(|extent| extent.range().contains(&value)));
            assert!(!theirs.extents().iter().any(|extent| extent.range().contains(&value)));
        }
    }

    #[test]
    fn a_size_that_overflows_is_an_error() {
        let pool = FramePool::over(vec![0; 1 << 20].leak());
        assert_eq!(Arena::new(&pool).collect(core::iter::repeat(0u64)), Err(OutOfMemory));
    }

    #[test]
    fn an_empty_pool_is_an_error() {
        let pool = FramePool::default();
        assert_eq!(Arena::new(&pool).place(1), Err(OutOfMemory));
    }
}
