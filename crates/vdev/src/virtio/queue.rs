//! Split virtqueues (2.7).

use core::sync::atomic::{Ordering, fence};

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{GuestPhysAddr, GuestRam, NotRam, low32};
use virtio_spec::virtq::AvailF;
use zerocopy::IntoBytes;

use super::chain::Cursor;
use super::spec::{NO_VECTOR, UsedEntry, ring};
use super::{Chain, Fault, Features, QUEUE_SIZE};
use crate::budget::Budget;

/// What the driver has set up for one queue, and how far the device has come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Queue {
    /// A power of two, at most [`QUEUE_SIZE`].
    pub size: u16,
    pub vector: u16,
    pub is_enabled: bool,
    /// The vCPU that last notified or woke the queue, and so is to serve it.
    pub server: u8,
    /// The descriptor table, the available ring and the used ring.
    pub areas: [GuestPhysAddr; 3],
    next_available: u16,
    next_used: u16,
}

impl Default for Queue {
    /// As a reset leaves it.
    fn default() -> Self {
        Self {
            size: QUEUE_SIZE,
            vector: NO_VECTOR,
            is_enabled: false,
            server: 0,
            areas: [GuestPhysAddr(0); 3],
            next_available: 0,
            next_used: 0,
        }
    }
}

impl Queue {
    /// Where in a ring a free-running index points.
    fn position(&self, index: u16) -> u16 {
        index & self.size.wrapping_sub(1)
    }

    fn available(&self, offset: u64) -> Result<GuestPhysAddr, NotRam> {
        let [_, available, _] = self.areas;
        available.checked_add(offset).ok_or(NotRam)
    }

    fn used(&self, offset: u64) -> Result<GuestPhysAddr, NotRam> {
        let [_, _, used] = self.areas;
        used.checked_add(offset).ok_or(NotRam)
    }
}

/// Requests that have been taken and not completed are taken again. So a device must complete its
/// requests in order, or else hold none when it is saved.
impl Snapshot for Queue {
    fn visit(&mut self, archive: &mut Archive) {
        let Self { size, vector, is_enabled, server: _, areas, next_available, next_used } = self;
        [&mut *size, vector, &mut *next_used].into_iter().for_each(|word| word.visit(archive));
        is_enabled.visit(archive);
        areas.visit(archive);
        if archive.is_restoring() {
            *next_available = *next_used;
        }
        if !archive.require(size.is_power_of_two() && *size <= QUEUE_SIZE) {
            *self = Self::default();
        }
    }
}

/// The offset of an entry in a ring of `T`. The event index follows the last entry.
fn entry<T>(position: u16) -> u64 {
    u64::from(position).saturating_mul(size_of::<T>() as u64).saturating_add(ring::ENTRIES)
}

/// One round of a device's work on one queue. It ends when the budget does, and takes at most a
/// queue's worth of chains however fast another CPU adds them. The driver sees its completions all
/// at once.
pub struct Pass<'a, R> {
    /// The guest's RAM, for [`Chain`]'s methods.
    pub ram: &'a R,
    /// Descriptors are charged here as they are popped; data is the device's to charge.
    pub budget: Budget,
    queue: &'a mut Queue,
    features: Features,
    pops_left: u16,
    first_used: u16,
    /// After how many more chains an empty queue asks the driver to notify, if at all.
    pub(super) batch: Option<u16>,
}

impl<'a, R: GuestRam> Pass<'a, R> {
    pub(super) fn new(queue: &'a mut Queue, features: Features, ram: &'a R) -> Self {
        let (pops_left, first_used) = (queue.size, queue.next_used);
        let budget = Budget::full();
        Self { ram, budget, queue, features, pops_left, first_used, batch: Some(1) }
    }

    /// The next request, unless there is none or the pass is over.
    pub fn pop(&mut self) -> Result<Option<Chain>, Fault> {
        if self.budget.is_spent() || !(self.has_available()? || self.ask_for_notification()?) {
            return Ok(None);
        }
        let Some(pops_left) = self.pops_left.checked_sub(1) else {
            self.budget.spend(Budget::SLICE);
            return Ok(None);
        };
        self.pops_left = pops_left;

        let queue = &mut *self.queue;
        let position = queue.position(queue.next_available);
        let head = self.ram.load_u16(queue.available(entry::<u16>(position))?)?;
        queue.next_available = queue.next_available.wrapping_add(1);
        let [table, ..] = queue.areas;
        let allows_indirect = self.features.contains(Features::INDIRECT_DESC);
        let cursor = Cursor::new(table, queue.size, head, allows_indirect);
        Chain::measure(head, cursor, self.ram, &mut self.budget).map(Some)
    }

    /// Puts a chain of this queue in the used ring, which gives it back to the driver.
    pub fn complete(&mut self, chain: Chain) -> Result<(), Fault> {
        self.complete_at(self.queue.next_used, chain)?;
        self.reserve_used();
        Ok(())
    }

    /// Reserves an entry of the used ring, which the device must fill or rewind past.
    pub(super) fn reserve_used(&mut self) -> u16 {
        let used_index = self.queue.next_used;
        self.queue.next_used = used_index.wrapping_add(1);
        used_index
    }

    pub(super) fn complete_at(&self, used_index: u16, chain: Chain) -> Result<(), Fault> {
        let used = UsedEntry {
            head: u32::from(chain.head).into(),
            written: low32(chain.written as u64).into(),
        };
        let at = self.queue.used(entry::<UsedEntry>(self.queue.position(used_index)))?;
        Ok(self.ram.write(at, used.as_bytes())?)
    }

    /// The positions in the two rings, for [`rewind`](Self::rewind).
    pub(super) fn mark(&self) -> [u16; 2] {
        [self.queue.next_available, self.queue.next_used]
    }

    /// Takes back all pops and completions since `mark`.
    pub(super) fn rewind(&mut self, mark: [u16; 2]) {
        [self.queue.next_available, self.queue.next_used] = mark;
    }

    pub(super) fn queue_size(&self) -> u16 {
        self.queue.size
    }

    fn has_available(&self) -> Result<bool, Fault> {
        let index = self.ram.load_u16(self.queue.available(ring::INDEX)?)?;
        match index.wrapping_sub(self.queue.next_available) {
            count if count > self.queue.size => Err(Fault::Overrun),
            count => Ok(count > 0),
        }
    }

    /// Asks for a notification after the next batch (2.7.10). Returns whether a chain came before
    /// the driver could have seen that. Without event indices the driver always notifies.
    fn ask_for_notification(&self) -> Result<bool, Fault> {
        if !self.features.contains(Features::EVENT_IDX) {
            return Ok(false);
        }
        let event = self.queue.used(entry::<UsedEntry>(self.queue.size))?;
        // Before the next pass, the driver cannot get more than a queue's worth ahead.
        let ahead = self.batch.map_or(self.queue.size, |batch| batch.wrapping_sub(1));
        self.ram.store_u16(event, self.queue.next_available.wrapping_add(ahead))?;
        // The driver stores its index and then loads the event. If this load could pass the store
        // above, as x86 allows, each side might miss the other's.
        fence(Ordering::SeqCst);
        self.has_available()
    }

    /// Publishes the completions. Returns whether the driver wants an interrupt for them (2.7.7).
    pub(super) fn finish(self) -> Result<bool, Fault> {
        let Self { ram, queue, .. } = self;
        let completed = queue.next_used.wrapping_sub(self.first_used);
        if completed == 0 {
            return Ok(false);
        }
        ram.store_u16(queue.used(ring::INDEX)?, queue.next_used)?;
        // The mirror image of the race in `ask_for_notification`.
        fence(Ordering::SeqCst);
        if self.features.contains(Features::EVENT_IDX) {
            let event = ram.load_u16(queue.available(entry::<u16>(queue.size))?)?;
            Ok(event.wrapping_sub(self.first_used) < completed)
        } else {
            let flags = ram.load_u16(queue.available(ring::FLAGS)?)?;
            Ok(!AvailF::from_bits_retain(flags.into()).contains(AvailF::NO_INTERRUPT))
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::virtio::driver::*;
    use crate::virtio::{Fault, Progress};

    /// The event indices of a queue of four.
    const USED_EVENT: u64 = AVAILABLE + 4 + 2 * 4;
    const AVAILABLE_EVENT: u64 = USED + 4 + 8 * 4;

    /// Has `count` requests served, and returns whether that interrupted.
    fn interrupts(driver: &mut Driver<Echo>, count: u16) -> bool {
        (0..count).for_each(|_| driver.submit(&[(DATA, 1, 0)]));
        driver.run();
        driver.isr() == 1
    }

    #[test]
    fn the_flag_suppresses_interrupts_without_event_indices() {
        let mut driver = Driver::start(Echo::default(), 0, 4);
        assert!(!interrupts(&mut driver, 0));
        assert!(interrupts(&mut driver, 1) && interrupts(&mut driver, 1));
        driver.ram.set_word(AVAILABLE, 1);
        assert!(!interrupts(&mut driver, 1));
        assert_eq!(driver.ram.word(AVAILABLE_EVENT), 0);
    }

    #[test]
    fn only_passing_the_used_event_interrupts() {
        let mut driver = Driver::start(Echo::default(), F_EVENT_IDX, 4);
        driver.ram.set_word(AVAILABLE, 1);
        driver.ram.set_word(USED_EVENT, 2);
        assert_eq!([2, 1, 1].map(|count| interrupts(&mut driver, count)), [false, true, false]);
        assert_eq!(driver.ram.word(AVAILABLE_EVENT), 4);
    }

    #[test]
    fn indices_wrap() {
        let mut driver = Driver::start(Echo::default(), F_EVENT_IDX, 4);
        let mut index = 0_u16;
        for _ in 0..22_000 {
            driver.ram.set_word(USED_EVENT, index.wrapping_add(1));
            index = index.wrapping_add(3);
            driver.ram.set_word(AVAILABLE + 2, index);
            driver.pci.wake(0);
            assert_eq!((driver.run(), driver.used_index(), driver.isr()), (1, index, 1));
        }
        assert_eq!(index, 464);
    }

    #[test]
    fn a_chain_added_before_the_available_event_lands_is_not_lost() {
        let mut driver = Driver::start(Echo::default(), F_EVENT_IDX, 4);
        driver.ram.race.set(|ram, at| {
            if at == AVAILABLE_EVENT {
                ram.set_word(AVAILABLE + 2, 2);
            }
        });
        interrupts(&mut driver, 1);
        assert_eq!((driver.used_index(), driver.ram.word(AVAILABLE_EVENT)), (2, 2));
    }

    #[test]
    fn a_used_event_set_before_the_used_index_lands_is_not_lost() {
        let mut driver = Driver::start(Echo::default(), F_EVENT_IDX, 4);
        driver.ram.set_word(USED_EVENT, 100);
        driver.ram.race.set(|ram, at| {
            if at == USED + 2 {
                ram.set_word(USED_EVENT, 0);
            }
        });
        assert!(interrupts(&mut driver, 1));
    }

    #[test]
    fn a_queue_that_is_refilled_for_ever_holds_neither_the_cpu_nor_another_queue() {
        let mut driver = Driver::start(Echo::default(), F_EVENT_IDX, 4);
        driver.enable_queue(1, [TABLE, DATA, DATA + 0x1000]);
        driver.ram.race.set(|ram, at| {
            if at == AVAILABLE_EVENT {
                ram.set_word(AVAILABLE + 2, ram.word(AVAILABLE + 2) + 1);
            }
        });
        driver.notify(0);
        assert_eq!((driver.slice(), driver.used_index()), (Progress::More, 4));
        driver.notify(1);
        assert_eq!([driver.slice(), driver.slice()], [Progress::More; 2]);
        assert_eq!(driver.pci.device_mut().served, [0, 1, 0]);
    }

    #[test]
    fn an_index_too_far_ahead_is_a_fault() {
        let mut driver = Driver::start(Echo::default(), 0, 4);
        interrupts(&mut driver, 5);
        assert_eq!((driver.pci.fault(), driver.used_index()), (Some(Fault::Overrun), 0));
    }

    #[test]
    fn misplaced_rings_are_faults() {
        for (available, used) in [(AVAILABLE + 1, USED), (!1, USED), (AVAILABLE, RAM_SIZE)] {
            let mut driver = Driver::start(Echo::default(), F_EVENT_IDX, 4);
            driver.enable_queue(1, [TABLE, available, used]);
            driver.notify(1);
            driver.run();
            assert_eq!(driver.pci.fault(), Some(Fault::NotRam));
        }
    }
}
