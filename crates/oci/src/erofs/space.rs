//! Hands out the space of a file system that grows at its end.

use std::collections::BTreeSet;

use super::spec::{BLOCK, SLOT};

pub struct Space {
    end: u64,
    /// The length and offset of the unused end of each block that holds inodes.
    gaps: BTreeSet<(u64, u64)>,
}

impl Space {
    /// Space of which the first `used` bytes, less than a block, are taken.
    pub fn new(used: u64) -> Self {
        Self { end: BLOCK, gaps: [(BLOCK - used, used)].into() }
    }

    pub fn len(&self) -> u64 {
        self.end
    }

    /// The offset of `count` new blocks in a row.
    pub fn blocks(&mut self, count: u64) -> u64 {
        let start = self.end;
        self.end += count * BLOCK;
        start
    }

    /// The offset of `len` bytes for an inode and what follows it, in the smallest gap that has
    /// room. They cross into another block only if they are more than a block.
    pub fn slots(&mut self, len: u64) -> u64 {
        let len = len.next_multiple_of(SLOT);
        let gap = self.gaps.range((len, 0)..).next().copied().and_then(|gap| self.gaps.take(&gap));
        let (room, start) =
            gap.unwrap_or_else(|| (len.next_multiple_of(BLOCK), self.blocks(len.div_ceil(BLOCK))));
        if room > len {
            self.gaps.insert((room - len, start + len));
        }
        start
    }
}
