//! A unit's registers, and the tables in RAM that it shares with the CPU.

#![expect(unsafe_code, reason = "reaches registers and tables, and flushes cache lines")]

#[cfg(not(test))]
use core::ptr::{read_volatile, write_volatile};
use core::sync::atomic::{AtomicU64, Ordering, fence};

use hardtack_mmu::{Arena, Extent, OutOfMemory};
use hardtack_types::{PAGE_SIZE, to_usize};

#[cfg(test)]
use crate::tests::machine::{flush_line, read_volatile, write_volatile};

const WORD: usize = size_of::<u64>();
const WORDS_PER_PAGE: usize = to_usize(PAGE_SIZE) / WORD;
const WORDS_PER_CACHE_LINE: usize = 8;

/// An access that is misaligned or out of bounds reads as zero and writes nothing.
#[derive(Clone, Copy)]
pub struct Registers(Extent);

impl Registers {
    /// # Safety
    /// These pages must be an IOMMU's, and mapped wherever this value is used.
    pub unsafe fn new(pages: Extent) -> Self {
        Self(pages)
    }

    pub fn pages(self) -> Extent {
        self.0
    }

    /// The address by which messages name the unit.
    pub fn base(self) -> u64 {
        self.0.start().0
    }

    fn at<T>(self, offset: u64) -> Option<*mut T> {
        let at = to_usize(self.base().wrapping_add(offset));
        let at = core::ptr::with_exposed_provenance_mut::<T>(at);
        (offset < self.0.bytes() && at.is_aligned()).then_some(at)
    }

    /// Reads a `u32` or a `u64`.
    pub fn read<T: From<u32> + Into<u64>>(self, offset: u64) -> T {
        // SAFETY: `at` gives an aligned place among the registers, and any bits are an integer.
        self.at::<T>(offset).map_or(0.into(), |at| unsafe { read_volatile(at) })
    }

    /// Writes a `u32` or a `u64`, after all earlier stores to tables.
    pub fn write<T: From<u32> + Into<u64>>(self, offset: u64, value: T) {
        fence(Ordering::SeqCst);
        if let Some(at) = self.at::<T>(offset) {
            // SAFETY: as in `read`. The drivers give a unit no address but a `Table`'s.
            unsafe { write_volatile(at, value) };
        }
    }
}

/// Whole pages of 64-bit words, initially zero. A word that is out of bounds reads as zero and
/// takes no write.
#[derive(Clone, Copy)]
pub struct Table {
    words: &'static [AtomicU64],
    /// The unit snoops the CPUs' caches when it reads this. Otherwise each write is flushed to RAM.
    is_snooped: bool,
}

impl Table {
    pub fn new(arena: &mut Arena, bytes: u64, is_snooped: bool) -> Result<Self, OutOfMemory> {
        let pages = arena.pages(bytes)?;
        pages.fill(0);
        let (start, len) = (pages.as_mut_ptr(), pages.len() / WORD);
        // SAFETY: the pages are aligned, and ours for ever. The reference is consumed here.
        let words = unsafe { core::slice::from_raw_parts(start.cast::<AtomicU64>(), len) };
        if !is_snooped {
            words.iter().step_by(WORDS_PER_CACHE_LINE).for_each(flush_line);
        }
        Ok(Self { words, is_snooped })
    }

    /// The one-page table that an entry of this one points to.
    ///
    /// # Safety
    /// `address` must be a table's [`address`](Self::address).
    pub unsafe fn child(self, address: u64) -> Self {
        let start = core::ptr::with_exposed_provenance(to_usize(address));
        // SAFETY: the caller's promise. A table has at least a page, and is never freed.
        Self { words: unsafe { core::slice::from_raw_parts(start, WORDS_PER_PAGE) }, ..self }
    }

    pub fn address(self) -> u64 {
        self.words.as_ptr().expose_provenance() as u64
    }

    pub fn is_snooped(self) -> bool {
        self.is_snooped
    }

    pub fn get(self, index: usize) -> u64 {
        self.words.get(index).map_or(0, |word| word.load(Ordering::Acquire))
    }

    /// The unit sees each write whole, and in order.
    pub fn set(self, index: usize, value: u64) {
        let Some(word) = self.words.get(index) else { return };
        word.store(value, Ordering::Release);
        if !self.is_snooped {
            flush_line(word);
        }
    }

    /// Entry number `index`, where each has `N` words.
    pub fn entry<const N: usize>(self, index: usize) -> [u64; N] {
        core::array::from_fn(|word| self.get(index.wrapping_mul(N).wrapping_add(word)))
    }

    /// Writes an entry from its last word to its first, which has the present bit in every format.
    pub fn set_entry<const N: usize>(self, index: usize, entry: [u64; N]) {
        for (word, value) in entry.into_iter().enumerate().rev() {
            self.set(index.wrapping_mul(N).wrapping_add(word), value);
        }
    }
}

#[cfg(not(test))]
fn flush_line(word: &AtomicU64) {
    // SAFETY: CLFLUSH changes no value. It is ordered after the stores to its line, and before
    // later ones.
    unsafe { core::arch::asm!("clflush [{}]", in(reg) word, options(nostack, preserves_flags)) };
}
