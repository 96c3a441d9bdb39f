//! A single-producer, single-consumer queue of records, each written and read in place.
//!
//! Several tasks may take turns at one end, under a lock of theirs. Each then waits on a *lane*,
//! which names its listener, so that the other end can tell whom to wake. Most pipes use lane 0
//! alone.

#![expect(unsafe_code, reason = "two ends take turns at one buffer")]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU64, fence};

use hardtack_types::{low32, to_usize};
use zerocopy::FromZeros;

/// A record starts on a cache line, with its length.
const ALIGN: usize = 64;
const PREFIX: usize = size_of::<u32>();
/// In place of a length: the next record is at the buffer's start.
const WRAP: u32 = u32::MAX;
/// A set of lanes is a mask, with a bit for each.
const LANES: usize = u8::BITS as usize;

/// What one end shares with the other.
#[derive(FromZeros)]
#[repr(align(64))]
struct Cursor {
    /// In bytes since the start.
    position: AtomicU64,
    /// The lanes that have been notified of the other end's progress since they last asked to be.
    notified: AtomicU8,
    /// Each lane's listener, which is a number below 64.
    listeners: [AtomicU8; LANES],
}

/// A queue of `N` bytes, a power of two. All zeros is empty.
#[derive(FromZeros)]
#[repr(C)]
pub struct Pipe<const N: usize> {
    cursors: [Cursor; 2],
    bytes: [u8; N],
}

impl<const N: usize> Pipe<N> {
    /// Splits the pipe, which must be empty, into its two ends.
    pub fn split(&'static mut self) -> (Sender, Receiver) {
        const { assert!(N.is_power_of_two() && N >= ALIGN) };
        let ([sender, receiver], bytes) = (&self.cursors, self.bytes.as_mut_ptr());
        let end = |own: &'static Cursor, other| {
            let position = own.position.load(Relaxed);
            End { own, other, bytes, size: N, position, announced: position, lanes: u8::MAX }
        };
        (Sender(end(sender, receiver)), Receiver(end(receiver, sender)))
    }
}

/// The sender owns the bytes from its position up to a buffer's length past the receiver's, and the
/// receiver the rest. Each keeps its own position, and reaches nothing outside the buffer whatever
/// it finds in shared memory.
struct End {
    own: &'static Cursor,
    other: &'static Cursor,
    bytes: *mut u8,
    size: usize,
    position: u64,
    /// The position at the last `must_wake`.
    announced: u64,
    /// The lanes that `listen` is for.
    lanes: u8,
}

// SAFETY: an end touches only the bytes that it owns, which are tied to no thread.
unsafe impl Send for End {}

impl End {
    /// The bytes from the position to the buffer's end.
    fn until_wrap(&self) -> usize {
        self.size.wrapping_sub(self.offset())
    }

    fn offset(&self) -> usize {
        to_usize(self.position) & self.size.wrapping_sub(1)
    }

    /// Up to `len` bytes from the position.
    ///
    /// # Safety
    /// This end must own them.
    unsafe fn window(&mut self, len: usize) -> &mut [u8] {
        let len = len.min(self.until_wrap());
        // SAFETY: they lie within the buffer, and the caller owns them.
        unsafe { core::slice::from_raw_parts_mut(self.bytes.add(self.offset()), len) }
    }

    /// Gives the other end the next `len` bytes.
    fn advance(&mut self, len: usize) {
        self.position = self.position.wrapping_add(len as u64);
        self.own.position.store(self.position, Release);
    }

    /// Asks to be woken. The other end stores its position and then loads the flag, so after this
    /// fence one of the two sees the other's store.
    fn listen(&self) {
        if self.own.notified.load(Relaxed) & self.lanes != 0 {
            self.own.notified.fetch_and(!self.lanes, Relaxed);
            fence(SeqCst);
        }
    }

    /// If this end has advanced: notifies those of `lanes` that wait, and returns their listeners.
    fn notify(&mut self, lanes: u8) -> u64 {
        if core::mem::replace(&mut self.announced, self.position) == self.position {
            return 0;
        }
        fence(SeqCst);
        if lanes & !self.other.notified.load(Relaxed) == 0 {
            return 0;
        }
        let (mut waiting, mut listeners) =
            (lanes & !self.other.notified.fetch_or(lanes, SeqCst), 0);
        while let Some(listener) = self.other.listeners.get(waiting.trailing_zeros() as usize) {
            listeners |= 1u64.wrapping_shl(listener.load(SeqCst).into());
            waiting &= waiting.wrapping_sub(1);
        }
        listeners
    }

    /// A wake-up may still be on its way to the old listener. The caller looks at the pipe next,
    /// and the fence makes it see whatever that wake-up was for.
    fn set_listener(&self, lane: usize, listener: u8) {
        if let Some(old) = self.own.listeners.get(lane).filter(|old| old.load(Relaxed) != listener)
        {
            old.store(listener, Relaxed);
            fence(SeqCst);
        }
    }
}

/// The end that writes.
pub struct Sender(End);

impl Sender {
    /// The bytes that a record of `len` takes.
    pub const fn cost(len: usize) -> usize {
        len.saturating_add(PREFIX + ALIGN - 1) & !(ALIGN - 1)
    }

    /// The size of the buffer.
    pub fn capacity(&self) -> usize {
        self.0.size
    }

    /// How many bytes have ever been queued.
    pub fn pushed(&self) -> u64 {
        self.0.position
    }

    /// How many of them the receiver is done with.
    pub fn popped(&self) -> u64 {
        self.0.other.position.load(Acquire)
    }

    fn room(&self) -> usize {
        self.0.size.saturating_sub(to_usize(self.pushed().wrapping_sub(self.popped())))
    }

    /// Has `fill` write a record of `len` bytes, and queues it unless that fails. Without room,
    /// returns `Ok(false)` and [listens](Self::listen). A record may take half the buffer.
    #[inline]
    pub fn send<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<bool, E> {
        let Some(record) = self.reserve(len) else { return Ok(false) };
        fill(record)?;
        Ok(self.commit(len))
    }

    /// Asks to be woken when the receiver has made room. Retry once more before sleeping.
    pub fn listen(&self) {
        self.0.listen();
    }

    /// Call after sending a batch: whether the receiver must be woken.
    pub fn must_wake(&mut self) -> bool {
        self.notify(u8::MAX) != 0
    }

    /// Call after sending a batch for the mask of `lanes`: the mask of the listeners to wake.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn notify(&mut self, lanes: u8) -> u64 {
        self.0.notify(lanes)
    }

    /// Names whom to wake for room, on lane 0. Try to send afterwards. Internal to Hardtack's
    /// crates.
    #[doc(hidden)]
    pub fn set_listener(&self, listener: u8) {
        self.0.set_listener(0, listener);
    }
}

/// A record that is written in several steps. Internal to Hardtack's crates.
#[doc(hidden)]
impl Sender {
    /// Begins the next record, with `len` bytes. Without room, [listens](Self::listen).
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        let cost = Self::cost(len);
        let skipped = if cost > self.0.until_wrap() { self.0.until_wrap() } else { 0 };
        let needed = cost.saturating_add(skipped);
        if needed > self.room() {
            self.listen();
            if needed > self.room() {
                return None;
            }
        }
        if skipped != 0 {
            // SAFETY: there is room.
            unsafe { self.0.window(PREFIX) }.copy_from_slice(&WRAP.to_ne_bytes());
            self.0.advance(skipped);
        }
        self.reserved(len)
    }

    /// The record that has been begun, if it can have `len` bytes where it is.
    pub fn reserved(&mut self, len: usize) -> Option<&mut [u8]> {
        self.with_prefix(len).map(|(_, record)| record)
    }

    /// Queues that record with `len` bytes, and returns whether it could have so many.
    pub fn commit(&mut self, len: usize) -> bool {
        let Some((prefix, _)) = self.with_prefix(len) else { return false };
        *prefix = low32(len as u64).to_ne_bytes();
        self.0.advance(Self::cost(len));
        true
    }

    fn with_prefix(&mut self, len: usize) -> Option<(&mut [u8; PREFIX], &mut [u8])> {
        (Self::cost(len) <= self.room().min(self.0.until_wrap())).then_some(())?;
        // SAFETY: there is room.
        unsafe { self.0.window(len.wrapping_add(PREFIX)) }.split_first_chunk_mut()
    }
}

/// The end that reads.
pub struct Receiver(End);

impl Receiver {
    fn queued(&self) -> usize {
        let queued = self.0.other.position.load(Acquire).wrapping_sub(self.0.position);
        to_usize(queued) & !(ALIGN - 1)
    }

    /// Whether there is no record. Unlike [`Self::peek`], this never asks to be woken.
    pub fn is_empty(&self) -> bool {
        self.queued() == 0
    }

    /// The oldest record, which the receiver may modify in place. If there is none, asks to be
    /// woken for the next.
    pub fn peek(&mut self) -> Option<&mut [u8]> {
        if self.queued() == 0 {
            self.0.listen();
        }
        let mut len = self.next_len()?;
        if len == WRAP {
            self.0.advance(self.0.until_wrap());
            self.0.listen();
            len = self.next_len()?;
        }
        let end = (len as usize).wrapping_add(PREFIX).min(self.queued());
        // SAFETY: these bytes are queued.
        unsafe { self.0.window(end) }.get_mut(PREFIX..)
    }

    fn next_len(&mut self) -> Option<u32> {
        // SAFETY: these bytes are queued.
        let prefix = unsafe { self.0.window(PREFIX.min(self.queued())) };
        prefix.first_chunk().copied().map(u32::from_ne_bytes)
    }

    /// Drops the oldest record, and returns whether there was one.
    pub fn pop(&mut self) -> bool {
        let Some(cost) = self.peek().map(|record| Sender::cost(record.len())) else { return false };
        self.0.advance(cost);
        true
    }

    /// Call after popping a batch: whether the sender must be woken, as it waits for room.
    pub fn must_wake(&mut self) -> bool {
        self.notify() != 0
    }
}

/// Lanes. Internal to Hardtack's crates.
#[doc(hidden)]
impl Receiver {
    /// Call after popping a batch: the mask of the listeners to wake, as they wait for room.
    pub fn notify(&mut self) -> u64 {
        self.0.notify(1)
    }

    /// Has an empty [`peek`](Self::peek) listen on this mask of lanes, and not on all.
    pub fn listen_on(&mut self, lanes: u8) {
        self.0.lanes = lanes;
    }

    /// Whom the records of `lane` wake.
    pub fn listener(&self, lane: usize) -> u8 {
        self.0.own.listeners.get(lane).map_or(0, |listener| listener.load(Relaxed))
    }

    /// Names whom the records of `lane` wake. Look for records afterwards.
    pub fn set_listener(&self, lane: usize, listener: u8) {
        self.0.set_listener(lane, listener);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn pipe(start: u64) -> (Sender, Receiver) {
        let pipe = Box::leak(Box::new(Pipe::<1024>::new_zeroed()));
        pipe.cursors.iter().for_each(|cursor| cursor.position.store(start, Relaxed));
        pipe.split()
    }

    fn send(sender: &mut Sender, record: &[u8]) -> bool {
        let fill = |into: &mut [u8]| {
            into.copy_from_slice(record);
            Ok::<_, ()>(())
        };
        sender.send(record.len(), fill).unwrap()
    }

    #[test]
    fn only_an_end_that_ran_dry_is_woken() {
        let (mut sender, mut receiver) = pipe(0);
        assert!(!sender.must_wake());
        assert!(send(&mut sender, &[1; 500]) && sender.must_wake());
        assert!(send(&mut sender, &[2; 500]) && !sender.must_wake());
        assert!(!send(&mut sender, &[]));
        assert!(receiver.pop() && receiver.must_wake());
        assert!(receiver.pop() && !receiver.must_wake());
        assert_eq!(receiver.peek(), None);
        assert!(send(&mut sender, &[]) && sender.must_wake());
    }

    #[test]
    fn a_record_wakes_the_listener_of_its_lane_once() {
        let (mut sender, mut receiver) = pipe(0);
        receiver.set_listener(1, 5);
        receiver.set_listener(7, 63);
        let mut wakes = |lanes| send(&mut sender, &[]).then(|| sender.notify(lanes)).unwrap();
        assert_eq!([0b10, 0b10, 0b1000_0011].map(&mut wakes), [1 << 5, 0, 1 << 63 | 1]);
        receiver.listen_on(0b10);
        while receiver.pop() {}
        assert_eq!([0b1000_0001, 0b11].map(&mut wakes), [0, 1 << 5]);
    }

    #[test]
    fn a_record_grows_in_place_up_to_the_wrap_and_appears_when_it_is_committed() {
        let (mut sender, mut receiver) = pipe(896);
        sender.reserve(2).unwrap().fill(1);
        sender.reserved(124).unwrap()[2..].fill(2);
        assert!(sender.reserved(125).is_none() && !sender.commit(125) && receiver.is_empty());
        assert!(sender.commit(4));
        assert_eq!(receiver.peek().unwrap(), [1, 1, 2, 2]);
    }

    #[test]
    fn a_record_that_could_not_be_filled_is_not_queued() {
        let (mut sender, mut receiver) = pipe(960);
        assert_eq!(sender.send(100, |_| Err("fault")), Err("fault"));
        assert_eq!(receiver.peek(), None);
        assert!(send(&mut sender, b"next"));
        assert_eq!(receiver.peek().unwrap(), b"next");
    }

    /// Each thread sleeps until it is told, so a lost wake-up hangs.
    #[test]
    fn records_cross_threads_whole_and_across_the_wrap() {
        let (mut sender, mut receiver) = pipe(0u64.wrapping_sub(4096));
        let records = || (0..20_000).map(|n: usize| vec![n.to_le_bytes()[0]; n * 37 % 500]);
        let reader = thread::current();
        let writer = thread::spawn(move || {
            for record in records() {
                while !send(&mut sender, &record) {
                    thread::park();
                }
                sender.must_wake().then(|| reader.unpark());
            }
        });
        for record in records() {
            while receiver.peek().is_none() {
                thread::park();
            }
            assert_eq!(*receiver.peek().unwrap(), record);
            assert!(receiver.pop());
            receiver.must_wake().then(|| writer.thread().unpark());
        }
        writer.join().unwrap();
    }
}
