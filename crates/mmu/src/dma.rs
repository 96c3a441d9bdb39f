//! Memory that a device reads and writes. Drivers get their DMA addresses from nowhere else.

use core::sync::atomic::{Ordering, fence};

use hardtack_types::{GuestPhysAddr, low32};
use zerocopy::FromBytes;

use crate::guest::MAX_REGIONS;
use crate::{Arena, GuestMemory, OutOfMemory, Region};

/// An address as a device sees it.
#[derive(Clone, Copy, Debug)]
pub struct DmaAddress(u64);

impl DmaAddress {
    /// For a register or a descriptor.
    pub fn get(self) -> u64 {
        self.0
    }
}

/// Bytes that lie together in a [`Dma`], or in the RAM of a [`DmaMap`]'s guest.
#[derive(Clone, Copy, Debug)]
pub struct DmaRange {
    start: u64,
    len: u32,
}

impl DmaRange {
    /// The `len` bytes at `offset`, unless they are none or not all within `size` from `start`.
    fn within(start: u64, size: u64, offset: u64, len: u32) -> Option<Self> {
        let fits = len != 0 && offset.checked_add(len.into())? <= size;
        fits.then(|| Self { start: start.wrapping_add(offset), len })
    }

    /// Its first byte.
    pub fn start(self) -> DmaAddress {
        DmaAddress(self.start)
    }

    /// The address after its last.
    pub fn end(self) -> u64 {
        self.start.wrapping_add(self.len.into())
    }

    /// Its length.
    pub fn bytes(self) -> u32 {
        self.len
    }

    /// Some of it.
    pub fn part(self, offset: u64, len: u32) -> Option<Self> {
        Self::within(self.start, self.len.into(), offset, len)
    }
}

/// Where one guest's RAM is, for a task that points devices at it and cannot reach it itself.
pub struct DmaMap(heapless::Vec<Region, MAX_REGIONS>);

impl DmaMap {
    /// That of `memory`, which never changes.
    pub fn of(memory: &GuestMemory) -> Self {
        Self(memory.regions().iter().copied().collect())
    }

    /// The `len` bytes from `at`, if they are all RAM and lie together on the machine.
    #[inline]
    pub fn locate(&self, at: GuestPhysAddr, len: u32) -> Option<DmaRange> {
        self.0.iter().find_map(|Region { at: base, extent }| {
            DmaRange::within(extent.start().0, extent.bytes(), at.offset_from(*base)?, len)
        })
    }
}

/// Whole pages, zero at first. No reference points into them: access is by copy. One that does not
/// lie within them reads as zero and writes nothing.
pub struct Dma {
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its pages, which are tied to no thread.
unsafe impl Send for Dma {}

impl Dma {
    /// At least `len` bytes.
    pub fn new(arena: &mut Arena, len: usize) -> Result<Self, OutOfMemory> {
        let pages = arena.pages(len as u64)?;
        pages.fill(0);
        Ok(Self { start: pages.as_mut_ptr(), len })
    }

    /// All of it.
    pub fn range(&self) -> DmaRange {
        DmaRange { start: self.address(0).0, len: low32(self.len as u64) }
    }

    /// That of the byte at `offset`.
    #[inline]
    pub fn address(&self, offset: usize) -> DmaAddress {
        DmaAddress(self.start.wrapping_add(offset).expose_provenance() as u64)
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.saturating_add(len) <= self.len).then_some(self.start.wrapping_add(offset))
    }

    fn aligned<T>(&self, offset: usize) -> Option<*mut T> {
        self.at(offset, size_of::<T>()).map(<*mut u8>::cast::<T>).filter(|at| at.is_aligned())
    }

    /// One load, before any that follow: for an index or a flag that says what else is ready.
    pub fn load<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: the place is aligned and ours, and any bits are a `T`.
        let value = self
            .aligned::<T>(offset)
            .map_or_else(T::new_zeroed, |at| unsafe { at.read_volatile() });
        fence(Ordering::Acquire);
        value
    }

    /// One store, after all that came before.
    pub fn store<T: FromBytes>(&mut self, offset: usize, value: T) {
        fence(Ordering::Release);
        if let Some(at) = self.aligned::<T>(offset) {
            // SAFETY: as in `load`.
            unsafe { at.write_volatile(value) };
        }
    }

    /// Copies out of a buffer that the device has given back.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        if let Some(at) = self.at(offset, into.len()) {
            // SAFETY: the bytes are ours, and no reference such as `into` points into them.
            unsafe { at.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        }
    }

    /// Copies into a buffer that the device does not have.
    pub fn write(&mut self, offset: usize, from: &[u8]) {
        if let Some(at) = self.at(offset, from.len()) {
            // SAFETY: as in `read`.
            unsafe { at.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        }
    }

    /// Only while the device is stopped.
    pub fn clear(&mut self) {
        // SAFETY: the bytes are ours.
        unsafe { self.start.write_bytes(0, self.len) };
    }
}
