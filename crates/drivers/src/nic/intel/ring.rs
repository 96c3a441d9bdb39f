//! A queue's descriptors and buffers.

use hardtack_mmu::{Arena, Dma, OutOfMemory};
use hardtack_types::{high32, low32, to_usize};

use super::chip::Chip;
use super::spec::{descriptor, queue};
use crate::nic::BUF_LEN;

/// Descriptors in a ring. They fill one page, so none crosses 64 KiB (the 82545's erratum 23).
const SIZE: u64 = 256;
/// One descriptor is held back, as a full ring would look empty, and one for an I219's flush.
pub const CAPACITY: u64 = SIZE - 2;

/// Descriptors, each with a buffer of its own. Positions count from the ring's last start.
pub struct Ring {
    /// The offset of the queue's registers.
    pub at: usize,
    descriptors: Dma,
    pub buffers: Dma,
    /// The next descriptor to hand to the NIC.
    pub next_to_use: u64,
    /// What `next_to_use` was at the last write to the tail register.
    tail: u64,
    /// The next descriptor to take back from the NIC.
    pub next_to_clean: u64,
}

/// Where the buffer of the descriptor at `position` starts.
pub fn buffer(position: u64) -> usize {
    slot(position, BUF_LEN)
}

fn slot(position: u64, size: usize) -> usize {
    to_usize(position % SIZE).wrapping_mul(size)
}

impl Ring {
    pub fn new(arena: &mut Arena, at: usize) -> Result<Self, OutOfMemory> {
        let descriptors = Dma::new(arena, const { to_usize(SIZE) * descriptor::SIZE })?;
        let buffers = Dma::new(arena, const { to_usize(SIZE) * BUF_LEN })?;
        Ok(Self { at, descriptors, buffers, next_to_use: 0, tail: 0, next_to_clean: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.next_to_use.wrapping_sub(self.next_to_clean) >= CAPACITY
    }

    /// Adds a descriptor, whose second half is `rest`.
    pub fn push(&mut self, rest: u64) {
        let buffer = self.buffers.address(buffer(self.next_to_use));
        self.descriptors.store(slot(self.next_to_use, descriptor::SIZE), [buffer.get(), rest]);
        self.next_to_use = self.next_to_use.wrapping_add(1);
    }

    /// The second half of the oldest descriptor that the NIC has.
    pub fn oldest(&self) -> Option<u64> {
        let at = slot(self.next_to_clean, descriptor::SIZE) | descriptor::REST;
        (self.next_to_clean != self.tail).then(|| self.descriptors.load(at))
    }

    /// Writes the tail register, if descriptors have been added. Returns false if the write was
    /// corrupted.
    pub fn update_tail(&mut self, chip: &Chip) -> bool {
        if core::mem::replace(&mut self.tail, self.next_to_use) == self.next_to_use {
            return true;
        }
        let (register, tail) = (self.at | queue::TAIL, low32(self.next_to_use % SIZE));
        chip.write(register, tail);
        !chip.corrupts_writes || chip.read(register) == tail
    }

    /// Forgets every descriptor. Only for a NIC that has been reset.
    pub fn empty(&mut self) {
        (self.next_to_use, self.tail, self.next_to_clean) = (0, 0, 0);
    }

    pub fn attach(&self, chip: &Chip) {
        let base = self.descriptors.address(0).get();
        for (register, value) in [
            (queue::BASE, low32(base)),
            (queue::BASE | 4, high32(base)),
            (queue::LEN, const { low32(SIZE * descriptor::SIZE as u64) }),
            (queue::HEAD, 0),
            (queue::TAIL, 0),
        ] {
            chip.write(self.at | register, value);
        }
    }
}
