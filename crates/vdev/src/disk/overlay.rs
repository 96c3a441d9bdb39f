//! The blocks that a guest has changed: a fixed pool, filled in order, and its index.
//!
//! The index is a hash table whose buckets are digital search trees. A block's low bits pick its
//! bucket, and each further bit picks a branch, so a search visits no more nodes than a block
//! number has bits, whichever blocks the guest writes. Runs of blocks do not collide at all.

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::to_usize;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{BLOCK, Block, Error};

/// A slot of the pool, or [`NONE`].
type Link = U32;
const NONE: Link = Link::MAX_VALUE;
/// Keeps every slot below [`NONE`]: eight tebibytes.
const MAX_BLOCKS: u64 = 1 << 31;

/// Says which block the slot of the same index holds.
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
struct Node {
    block: U64,
    children: [Link; 2],
}

pub struct Overlay<'a> {
    /// One more than there are nodes, so that a full pool still has a [`spare`](Self::spare).
    slots: &'a mut [Block],
    nodes: &'a mut [Node],
    /// Their number is a power of two.
    buckets: &'a mut [Link],
    /// Slots and nodes from this index on are uninitialized, and no link leads to them.
    used: u32,
}

/// The numbers of slots, nodes and buckets in an overlay of `bytes`.
fn dimensions(bytes: u64) -> (usize, usize, usize) {
    let blocks = to_usize(bytes.div_ceil(BLOCK as u64).min(MAX_BLOCKS));
    (blocks.saturating_add(1), blocks, blocks.next_power_of_two())
}

impl<'a> Overlay<'a> {
    pub fn memory_needed(bytes: u64) -> usize {
        let (slots, nodes, buckets) = dimensions(bytes);
        (slots.saturating_mul(BLOCK))
            .saturating_add(nodes.saturating_mul(size_of::<Node>()))
            .saturating_add(buckets.saturating_mul(size_of::<Link>()))
    }

    /// An empty overlay with room for `bytes` of changes. Touches only the buckets.
    pub fn new(bytes: u64, memory: &'a mut [u8]) -> Option<Self> {
        let (slots, nodes, buckets) = dimensions(bytes);
        let (slots, memory) = FromBytes::mut_from_prefix_with_elems(memory, slots).ok()?;
        let (nodes, memory) = FromBytes::mut_from_prefix_with_elems(memory, nodes).ok()?;
        let (buckets, _) = FromBytes::mut_from_prefix_with_elems(memory, buckets).ok()?;
        let mut overlay = Self { slots, nodes, buckets, used: 0 };
        overlay.clear();
        Some(overlay)
    }

    pub fn clear(&mut self) {
        self.buckets.fill(NONE);
        self.used = 0;
    }

    /// The block, if it has been changed.
    pub fn get(&mut self, block: u64) -> Option<&mut Block> {
        let slot = self.link(block)?.get();
        self.slots.get_mut(slot as usize)
    }

    /// The next free slot, with stale contents, in which to build a block before it is committed.
    pub fn spare(&mut self) -> Result<&mut Block, Error> {
        self.slots.get_mut(self.used as usize).ok_or(Error::Full)
    }

    /// Makes the spare slot the contents of `block`, which must not be in the overlay yet.
    pub fn commit_spare(&mut self, block: u64) -> Result<(), Error> {
        let slot = self.used;
        let node = self.nodes.get_mut(slot as usize).ok_or(Error::Full)?;
        *node = Node { block: block.into(), children: [NONE; 2] };
        self.link(block).ok_or(Error::Full)?.set(slot);
        self.used = slot.saturating_add(1);
        Ok(())
    }

    /// The link that leads to `block`, or the empty one that would.
    fn link(&mut self, block: u64) -> Option<&mut Link> {
        let bucket = to_usize(block) & self.buckets.len().wrapping_sub(1);
        let mut link = *self.buckets.get(bucket)?;
        let mut parent = None;
        for bit in self.buckets.len().trailing_zeros()..u64::BITS {
            let slot = link.get() as usize;
            let Some(node) = self.nodes.get(slot).filter(|node| node.block != block) else { break };
            let branch = to_usize(block >> bit & 1);
            link = *node.children.get(branch)?;
            parent = Some((slot, branch));
        }
        match parent {
            Some((slot, branch)) => self.nodes.get_mut(slot)?.children.get_mut(branch),
            None => self.buckets.get_mut(bucket),
        }
    }
}

/// Only the count is saved: the next host adopts the memory, and indexes its nodes anew.
impl Snapshot for Overlay<'_> {
    fn visit(&mut self, archive: &mut Archive) {
        let used = archive.pass(self.used);
        if !archive.is_restoring() {
            return;
        }
        self.clear();
        let mut index = |slot: u32| {
            let block = self.nodes.get(slot as usize)?.block.get();
            self.get(block).is_none().then(|| self.commit_spare(block).ok())?
        };
        archive.require((0..used).all(|slot| index(slot).is_some()));
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use super::*;

    fn depth(overlay: &Overlay, link: Link) -> usize {
        let Some(node) = overlay.nodes.get(link.get() as usize) else { return 0 };
        1 + node.children.iter().map(|&child| depth(overlay, child)).max().unwrap()
    }

    /// Fills an overlay of 1,024 blocks with `block(0)`, `block(1)`... and returns its depth.
    fn depth_with(block: impl Fn(u64) -> u64) -> usize {
        let bytes = 1024 * BLOCK as u64;
        let mut memory = vec![0; Overlay::memory_needed(bytes)];
        let mut overlay = Overlay::new(bytes, &mut memory).unwrap();
        for index in 0..1024_u64 {
            assert!(overlay.get(block(index)).is_none());
            overlay.spare().unwrap()[..8].copy_from_slice(&index.to_le_bytes());
            overlay.commit_spare(block(index)).unwrap();
        }
        assert_eq!(overlay.commit_spare(block(1024)), Err(Error::Full));
        for index in 0..1024_u64 {
            assert_eq!(overlay.get(block(index)).unwrap()[..8], index.to_le_bytes());
        }
        overlay.buckets.iter().map(|&link| depth(&overlay, link)).max().unwrap()
    }

    #[test]
    fn a_restored_overlay_finds_the_blocks_in_its_memory_unless_they_are_too_many_or_repeat() {
        let bytes = 4 * BLOCK as u64;
        let mut memory = vec![0; Overlay::memory_needed(bytes)];
        let mut old = Overlay::new(bytes, &mut memory).unwrap();
        for block in [0, 8, 16] {
            old.spare().unwrap()[0] = block + 1;
            old.commit_spare(block.into()).unwrap();
        }
        let mut new = Overlay::new(bytes, &mut memory).unwrap();
        let mut restore = |used: u32| {
            hardtack_types::snapshot::restore(&used.to_le_bytes(), &mut |it| new.visit(it))
        };
        assert_eq!([4, 5, 3].map(&mut restore), [false, false, true]);
        assert_eq!(
            [0, 8, 16, 24].map(|block| new.get(block).map(|it| it[0])),
            [Some(1), Some(9), Some(17), None]
        );
    }

    #[test]
    fn a_run_of_blocks_never_collides() {
        assert_eq!(depth_with(|index| 12_345 + index), 1);
    }

    #[test]
    fn blocks_of_one_bucket_all_fit_and_stay_shallow() {
        assert_eq!(depth_with(|index| index << 10), 11);
        assert!(depth_with(|index| index << 41) <= 1 + 52 - 10);
    }
}
