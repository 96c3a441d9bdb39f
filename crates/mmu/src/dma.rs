//! Memory that a device reads and writes. Drivers get their DMA addresses from nowhere else.

use core::sync::atomic::{Ordering, fence};

use hardtack_types::{GuestPhysAddr, low32};
use zerocopy::FromBytes;

use crate::guest::MAX_REGIONS;
use crate::{Arena, GuestMemory, OutOfMemory, Region};

/// A bus address: where a device finds a byte of memory.
#[derive(Clone, Copy, Debug)]
pub struct DmaAddress(u64);

impl DmaAddress {
    /// The raw address, to write to a device's register or descriptor.
    pub fn get(self) -> u64 {
        self.0
    }
}

/// Physically contiguous bytes in a [`Dma`], or in the RAM of a [`DmaMap`]'s guest.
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

    /// The address of the first byte.
    pub fn start(self) -> DmaAddress {
        DmaAddress(self.start)
    }

    /// The address after the last byte.
    pub fn end(self) -> u64 {
        self.start.wrapping_add(self.len.into())
    }

    /// The length in bytes.
    pub fn bytes(self) -> u32 {
        self.len
    }

    /// The `len` bytes at `offset`, unless they are none or out of bounds.
    pub fn part(self, offset: u64, len: u32) -> Option<Self> {
        Self::within(self.start, self.len.into(), offset, len)
    }
}

/// Translates one guest's physical addresses to DMA addresses, for a task that programs devices and
/// does not map that guest's RAM itself.
pub struct DmaMap(heapless::Vec<Region, MAX_REGIONS>);

impl DmaMap {
    /// The map of `memory`, whose layout never changes.
    pub fn of(memory: &GuestMemory) -> Self {
        Self(memory.regions().iter().copied().collect())
    }

    /// A map of no RAM. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn empty() -> Self {
        Self(heapless::Vec::new())
    }

    /// The `len` bytes from `at`, if they are all RAM and are physically contiguous.
    #[inline]
    pub fn locate(&self, at: GuestPhysAddr, len: u32) -> Option<DmaRange> {
        self.0.iter().find_map(|Region { at: base, extent }| {
            DmaRange::within(extent.start().0, extent.bytes(), at.offset_from(*base)?, len)
        })
    }
}

/// A DMA buffer of whole pages, initially zero. No reference points into them: access is by copy.
/// An access that is out of bounds reads as zero and writes nothing.
pub struct Dma {
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its pages, which are tied to no thread.
unsafe impl Send for Dma {}

impl Dma {
    /// Allocates a buffer of at least `len` bytes.
    pub fn new(arena: &mut Arena, len: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { start: arena.dma_pages(len as u64)?.as_mut_ptr(), len })
    }

    /// The whole buffer.
    pub fn range(&self) -> DmaRange {
        DmaRange { start: self.address(0).0, len: low32(self.len as u64) }
    }

    /// The DMA address of the byte at `offset`.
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

    /// A volatile load with acquire ordering: for an index or a flag that says what else is ready.
    pub fn load<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: the place is aligned and ours, and any bits are a `T`.
        let value = self
            .aligned::<T>(offset)
            .map_or_else(T::new_zeroed, |at| unsafe { at.read_volatile() });
        fence(Ordering::Acquire);
        value
    }

    /// A volatile store with release ordering.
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

    /// Copies into a buffer that the device does not own at present.
    pub fn write(&mut self, offset: usize, from: &[u8]) {
        if let Some(at) = self.at(offset, from.len()) {
            // SAFETY: as in `read`.
            unsafe { at.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        }
    }

    /// Zeroes the buffer. The device must be stopped.
    pub fn clear(&mut self) {
        // SAFETY: the bytes are ours.
        unsafe { self.start.write_bytes(0, self.len) };
    }
}
