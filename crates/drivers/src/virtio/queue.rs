//! A split virtqueue (2.7). The chains' links are kept here too, and never read back from memory
//! that the device has.

use core::sync::atomic::{Ordering, fence};

use hardtack_mmu::{Arena, Dma, DmaAddress, OutOfMemory};

/// Where the three areas lie in a queue's pages, and their parts.
const TABLE: usize = 0;
const AVAILABLE: usize = 0x1000;
const USED: usize = 0x2000;
const LEN: usize = 0x3000;
const FLAGS: usize = 0;
const INDEX: usize = 2;
const ENTRIES: usize = 4;

const NEXT: u64 = 1;
const WRITE: u64 = 2;
/// In either ring's flags: do not interrupt me, or do not notify me.
const QUIET: u16 = 1;

/// One piece of a chain.
pub struct Buffer {
    pub at: DmaAddress,
    pub len: u32,
    /// The device writes it.
    pub is_writable: bool,
}

#[derive(Clone, Copy, Default)]
struct Link {
    /// In its chain, or among the free.
    next: u16,
    /// If it heads a chain that the device has: how long that is.
    chained: u16,
}

pub struct Queue {
    rings: Dma,
    links: [Link; Self::SIZE as usize],
    index: u16,
    size: u16,
    doorbell: usize,
    first_free: u16,
    free: u16,
    /// Chains that have been added, shown to the device, and taken back.
    added: u16,
    shown: u16,
    taken: u16,
}

impl Queue {
    /// The most descriptors.
    pub const SIZE: u16 = 256;

    /// One with no descriptors until it is attached.
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let (rings, links) = (Dma::new(arena, LEN)?, [Link::default(); _]);
        Ok(Self {
            rings,
            links,
            index: 0,
            size: 0,
            doorbell: 0,
            first_free: 0,
            free: 0,
            added: 0,
            shown: 0,
            taken: 0,
        })
    }

    pub(super) fn reset(&mut self, index: u16, size: u16, doorbell: usize, interrupts: bool) {
        self.rings.clear();
        self.rings.store(AVAILABLE + FLAGS, if interrupts { 0 } else { QUIET });
        self.links
            .iter_mut()
            .zip(1..=Self::SIZE)
            .for_each(|(link, next)| *link = Link { next, chained: 0 });
        (self.index, self.size, self.doorbell, self.free) = (index, size, doorbell, size);
        (self.first_free, self.added, self.shown, self.taken) = (0, 0, 0, 0);
    }

    pub(super) fn areas(&self) -> [DmaAddress; 3] {
        [TABLE, AVAILABLE, USED].map(|area| self.rings.address(area))
    }

    pub fn size(&self) -> u16 {
        self.size
    }

    /// How many descriptors the device does not have.
    pub fn free(&self) -> u16 {
        self.free
    }

    fn entry(&self, ring: usize, count: u16, width: usize) -> usize {
        let position = usize::from(count & self.size.wrapping_sub(1));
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
        self.links.get_mut(usize::from(head))?.chained = count;
        self.rings.store(self.entry(AVAILABLE, self.added, size_of::<u16>()), head);
        self.added = self.added.wrapping_add(1);
        Some(head)
    }

    /// Returns where to notify the device, and with what, if it wants that.
    pub(super) fn publish(&mut self) -> Option<(usize, u16)> {
        (core::mem::replace(&mut self.shown, self.added) != self.added).then_some(())?;
        self.rings.store(AVAILABLE + INDEX, self.added);
        // The device clears its flag and then loads the index (2.7.13.4).
        fence(Ordering::SeqCst);
        (self.rings.load::<u16>(USED + FLAGS) & QUIET == 0).then_some((self.doorbell, self.index))
    }

    /// Frees the next chain that the device is done with. Returns its head, and the bytes written.
    pub fn take(&mut self) -> Option<(u16, u32)> {
        (self.rings.load::<u16>(USED + INDEX) != self.taken).then_some(())?;
        let [head, written] = self.rings.load::<[u32; 2]>(self.entry(USED, self.taken, 8));
        self.taken = self.taken.wrapping_add(1);
        let head = u16::try_from(head).ok()?;
        let count = core::mem::take(&mut self.links.get_mut(usize::from(head))?.chained);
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
        self.reset(1, size, 8, true);
    }

    /// The number and length of each descriptor of a chain.
    pub fn chain(&self, head: u16) -> Vec<(u16, usize)> {
        let [len, _, flags, next] = self.rings.load::<[u16; 4]>(16 * usize::from(head) + 8);
        let rest = if flags & 1 == 0 { Vec::new() } else { self.chain(next) };
        [vec![(head, len.into())], rest].concat()
    }

    pub fn complete(&mut self, head: u32, written: u32) {
        let index = self.rings.load::<u16>(0x2002);
        self.rings.store(0x2004 + 8 * usize::from(index % self.size), [head, written]);
        self.rings.store(0x2002, index.wrapping_add(1));
    }
}

#[cfg(test)]
mod tests {
    use hardtack_mmu::FramePool;

    use super::*;

    fn queue() -> Queue {
        let pool = FramePool::over(vec![0xff; 1 << 16].leak());
        let mut queue = Queue::new(&mut Arena::new(&pool)).unwrap();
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
    fn a_completion_of_what_the_device_does_not_have_frees_nothing() {
        let mut queue = queue();
        add(&mut queue, 2);
        for head in [1, 3, 300, 1 << 16] {
            queue.complete(head, 5);
            assert_eq!((queue.take(), queue.free()), (None, 2));
        }
    }
}
