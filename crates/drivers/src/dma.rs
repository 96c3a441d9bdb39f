//! Memory that a device reads and writes. Drivers get their DMA addresses from nowhere else.

#![expect(unsafe_code, reason = "shares memory with a device")]

use core::sync::atomic::{Ordering, fence};

use hardtack_mmu::{Arena, OutOfMemory};
use zerocopy::FromBytes;

/// An address as a device sees it.
#[derive(Clone, Copy)]
pub struct DmaAddress(u64);

impl DmaAddress {
    pub fn get(self) -> u64 {
        self.0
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
    pub fn new(arena: &mut Arena, len: usize) -> Result<Self, OutOfMemory> {
        let pages = arena.pages(len as u64)?;
        pages.fill(0);
        Ok(Self { start: pages.as_mut_ptr(), len })
    }

    pub fn address(&self, offset: usize) -> DmaAddress {
        DmaAddress(self.start.wrapping_add(offset).expose_provenance() as u64)
    }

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
