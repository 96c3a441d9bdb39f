//! A split virtqueue (2.7). The chains' links are kept here too, and never read back from memory
//! that the device has.
//!
//! Its three areas lie as the legacy interface requires (2.7.2), which suits the modern one too. A
//! legacy device's rings may have more entries than the driver has descriptors.

use core::sync::atomic::{Ordering, fence};

use hardtack_mmu::{Arena, Dma, DmaAddress, OutOfMemory};

const TABLE: usize = 0;
const PAGE: usize = 4096;
/// The parts of either ring. A word for an event index follows the entries.
const FLAGS: usize = 0;
const INDEX: usize = 2;
const ENTRIES: usize = 4;

const NEXT: u64 = 1;
const WRITE: u64 = 2;
/// In either ring's flags: `VIRTQ_AVAIL_F_NO_INTERRUPT`, or `VIRTQ_USED_F_NO_NOTIFY`.
const SUPPRESS: u16 = 1;

/// One buffer of a chain.
pub struct Buffer {
    pub at: DmaAddress,
    pub len: u32,
    /// The device writes it.
    pub is_writable: bool,
}

/// The driver's private copy of a descriptor's link.
#[derive(Clone, Copy, Default)]
struct Link {
    /// The next descriptor in its chain, or in the free list.
    next: u16,
    /// If it heads a chain that the device has: the chain's length.
    chain_len: u16,
}

pub struct Queue {
    rings: Dma,
    /// The most entries that `rings` has room for, and where in it the two rings are.
    pub(super) capacity: u16,
    available: usize,
    used: usize,
    links: [Link; Self::SIZE as usize],
    /// For a disk: the command tag of the chain that each descriptor heads.
    tags: [u8; Self::SIZE as usize],
    pub(super) index: u16,
    /// The number of entries in each ring.
    entries: u16,
    doorbell: usize,
    first_free: u16,
    free: u16,
    /// Counts of the chains that have been added, published to the device, and taken back.
    added: u16,
    published: u16,
    taken: u16,
}

impl Queue {
    /// The most descriptors.
    pub const SIZE: u16 = 256;

    /// A device's queue number `index`, which has no descriptors until it is attached.
    pub fn new(arena: &mut Arena, index: u16, capacity: u16) -> Result<Self, OutOfMemory> {
        let bytes = |width: usize| usize::from(capacity).wrapping_mul(width);
        let end = |ring: usize, width| ring.wrapping_add(bytes(width)).wrapping_add(ENTRIES + 2);
        let available = bytes(16);
        let used = end(available, 2).next_multiple_of(PAGE);
        Ok(Self {
            rings: Dma::new(arena, end(used, 8))?,
            capacity,
            available,
            used,
            links: [Link::default(); _],
            tags: [0; _],
            index,
            entries: 0,
            doorbell: 0,
            first_free: 0,
            free: 0,
            added: 0,
            published: 0,
            taken: 0,
        })
    }

    pub(super) fn reset(&mut self, entries: u16, doorbell: usize, interrupts: bool) {
        self.rings.clear();
        self.rings.store(self.available | FLAGS, if interrupts { 0 } else { SUPPRESS });
        self.links
            .iter_mut()
            .zip(1..=Self::SIZE)
            .for_each(|(link, next)| *link = Link { next, chain_len: 0 });
        (self.entries, self.doorbell) = (entries, doorbell);
        self.free = self.size();
        (self.first_free, self.added, self.published, self.taken) = (0, 0, 0, 0);
    }

    pub(super) fn areas(&self) -> [DmaAddress; 3] {
        [TABLE, self.available, self.used].map(|area| self.rings.address(area))
    }

    /// How many descriptors it has.
    pub fn size(&self) -> u16 {
        self.entries.min(Self::SIZE)
    }

    /// How many descriptors the device does not have.
    pub fn free(&self) -> u16 {
        self.free
    }

    fn entry(&self, ring: usize, count: u16, width: usize) -> usize {
        let position = usize::from(count & self.entries.wrapping_sub(1));
        position.wrapping_mul(width).wrapping_add(ring | ENTRIES)
    }

    /// Adds a chain of `count` buffers, unless there is no room, and returns its head. `buffer` is
    /// given the number of each descriptor, which no other chain has meanwhile.
    pub fn add(&mut self, count: u16, mut buffer: impl FnMut(u16) -> Buffer) -> Option<u16> {
        self.free = self.free.checked_sub(count).filter(|_| count != 0)?;
        let head = self.first_free;
        for left in (0..count).rev() {
            let (number, next) =
                (self.first_free, self.links.get(usize::from(self.first_free))?.next);
            let Buffer { at, len, is_writable } = buffer(number);
            let flags = if is_writable { WRITE } else { 0 } | if left == 0 { 0 } else { NEXT };
            let rest = u64::from(len) | flags << 32 | u64::from(next) << 48;
            self.rings.store(TABLE | usize::from(number) << 4, [at.get(), rest]);
            self.first_free = next;
        }
        self.links.get_mut(usize::from(head))?.chain_len = count;
        self.rings.store(self.entry(self.available, self.added, size_of::<u16>()), head);
        self.added = self.added.wrapping_add(1);
        Some(head)
    }

    /// Like [`add`](Self::add), for the command with this `tag`.
    pub fn add_tagged(&mut self, tag: u8, count: u16, buffer: impl FnMut(u16) -> Buffer) -> bool {
        let entry = self.add(count, buffer).and_then(|head| self.tags.get_mut(usize::from(head)));
        let Some(entry) = entry else { return false };
        *entry = tag;
        true
    }

    /// Like [`take`](Self::take), but returns the chain's tag.
    pub fn take_tag(&mut self) -> Option<u8> {
        self.take().and_then(|(head, _)| self.tags.get(usize::from(head)).copied())
    }

    /// Publishes the chains added. Returns where to notify the device, and with what, if it wants
    /// that.
    pub(super) fn publish(&mut self) -> Option<(usize, u16)> {
        (core::mem::replace(&mut self.published, self.added) != self.added).then_some(())?;
        self.rings.store(self.available | INDEX, self.added);
        // The device clears its flag and then loads the index (2.7.13.4).
        fence(Ordering::SeqCst);
        (self.rings.load::<u16>(self.used | FLAGS) & SUPPRESS == 0)
            .then_some((self.doorbell, self.index))
    }

    /// Whether the device is done with any chain that has not been taken.
    pub fn has_used(&self) -> bool {
        self.rings.load::<u16>(self.used | INDEX) != self.taken
    }

    /// What [`take`](Self::take) would return after `ahead` other calls.
    pub fn peek(&self, ahead: u16) -> Option<(u16, u32)> {
        (self.rings.load::<u16>(self.used | INDEX).wrapping_sub(self.taken) > ahead)
            .then_some(())?;
        let entry = self.entry(self.used, self.taken.wrapping_add(ahead), 8);
        let [head, written] = self.rings.load::<[u32; 2]>(entry);
        let head = u16::try_from(head).ok()?;
        (self.links.get(usize::from(head))?.chain_len != 0).then_some((head, written))
    }

    /// Frees the next chain that the device is done with. Returns its head, and the bytes written.
    pub fn take(&mut self) -> Option<(u16, u32)> {
        self.has_used().then_some(())?;
        let [head, written] = self.rings.load::<[u32; 2]>(self.entry(self.used, self.taken, 8));
        self.taken = self.taken.wrapping_add(1);
        let head = u16::try_from(head).ok()?;
        let count = core::mem::take(&mut self.links.get_mut(usize::from(head))?.chain_len);
        let last =
            (1..count).try_fold(head, |number, _| Some(self.links.get(usize::from(number))?.next));
        self.links.get_mut(usize::from(last.filter(|_| count != 0)?))?.next = self.first_free;
        (self.first_free, self.free) = (head, self.free.wrapping_add(count));
        Some((head, written))
    }
}

/// The device's side, with the specification's numbers spelled out.
#[cfg(test)]
impl Queue {
    pub fn pretend_attached(&mut self, size: u16) {
        self.reset(size, 8, true);
    }

    /// The number and length of each descriptor of a chain.
    pub fn chain(&self, head: u16) -> Vec<(u16, usize)> {
        let [len, _, flags, next] = self.rings.load::<[u16; 4]>(16 * usize::from(head) + 8);
        let rest = if flags & 1 == 0 { Vec::new() } else { self.chain(next) };
        [vec![(head, len.into())], rest].concat()
    }

    pub fn complete(&mut self, head: u32, written: u32) {
        let index = self.rings.load::<u16>(self.used + 2);
        self.rings.store(self.used + 4 + 8 * usize::from(index % self.entries), [head, written]);
        self.rings.store(self.used + 2, index.wrapping_add(1));
    }
}

#[cfg(test)]
mod tests {
    use hardtack_mmu::FramePool;

    use super::*;

    fn queue() -> Queue {
        let pool = FramePool::over(vec![0xff; 1 << 16].leak());
        let mut queue = Queue::new(&mut Arena::new(&pool), 1, Queue::SIZE).unwrap();
        queue.pretend_attached(4);
        queue
    }

    /// Returns the descriptors that it took.
    fn add(queue: &mut Queue, count: u16) -> Option<Vec<u16>> {
        let (mut numbers, at) = (Vec::new(), queue.rings.address(0));
        let buffer = |number| {
            numbers.push(number);
            Buffer { at, len: 7, is_writable: true }
        };
        queue.add(count, buffer).map(|_| numbers)
    }

    #[test]
    fn chains_come_back_in_any_order_and_share_no_descriptor() {
        let mut queue = queue();
        assert_eq!(
            [add(&mut queue, 2), add(&mut queue, 1), add(&mut queue, 2)],
            [Some(vec![0, 1]), Some(vec![2]), None]
        );
        assert_eq!(
            (queue.rings.load::<[u16; 4]>(8), queue.rings.load::<u16>(28)),
            ([7, 0, 3, 1], 2)
        );
        assert_eq!([queue.publish(), queue.publish()], [Some((8, 1)), None]);
        assert_eq!(queue.rings.load::<[u16; 4]>(0x1000), [0, 2, 0, 2]);
        queue.complete(2, 5);
        assert_eq!([queue.take(), queue.take()], [Some((2, 5)), None]);
        assert_eq!(add(&mut queue, 2), Some(vec![2, 3]));
        for _ in 0..70_000 {
            queue.complete(0, 5);
            assert_eq!((queue.take(), add(&mut queue, 2)), (Some((0, 5)), Some(vec![0, 1])));
        }
    }

    #[test]
    fn a_legacy_device_finds_its_rings_where_their_size_puts_them() {
        let pool = FramePool::over(vec![0xff; 1 << 21].leak());
        for (entries, available, used) in [
            (16, 0x100, 0x1000),
            (128, 0x800, 0x1000),
            (4096, 0x1_0000, 0x1_3000),
            (8192, 0x2_0000, 0x2_5000),
            (32768, 0x8_0000, 0x9_1000),
        ] {
            let mut queue = Queue::new(&mut Arena::new(&pool), 1, entries).unwrap();
            queue.pretend_attached(entries);
            let [table, rest @ ..] = queue.areas().map(|area| area.get());
            assert_eq!(rest.map(|area| area - table), [available as u64, used]);
            assert_eq!(queue.free(), entries.min(256));
            add(&mut queue, 1);
            for count in 1..70_000 {
                assert_eq!(add(&mut queue, 1), Some(vec![1]));
                let place = available + 4 + 2 * (count % usize::from(entries));
                assert_eq!(queue.rings.load::<u16>(place), 1);
                queue.rings.store(place, 0u16);
                queue.complete(1, 5);
                assert_eq!(queue.take(), Some((1, 5)));
            }
        }
    }

    #[test]
    fn a_completion_of_what_the_device_does_not_have_frees_nothing() {
        let mut queue = queue();
        add(&mut queue, 2);
        for head in [1, 3, 300, 1 << 16] {
            queue.complete(head, 5);
            assert_eq!((queue.take(), queue.free()), (None, 2));
        }
    }
}
