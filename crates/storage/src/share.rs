//! One drive, shared by the guests that have a part of it.
//!
//! They take turns, and each has an equal share of the tags. A request is taken only when there is
//! room for its answer, so a guest that stops listening holds up nobody.

use core::time::Duration;

use hardtack_sync::{Receiver, Sender};
use hardtack_types::{Instant, to_usize};
use hardtack_vdev::disk::remote::{DONE, FAILED, Request};
use heapless::Deque;
use zerocopy::TryFromBytes;

use crate::{Command, Disk, Event, Op, PIECE, Shape, TAGS, TIMEOUT, Why};

/// How often a busy drive is looked at, before and after its interrupt has been seen to work.
const POLLS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(50)];
const LONGEST_ANSWER: usize = Sender::cost(PIECE + 1);

/// The host's end of one guest's disk.
pub struct Client {
    requests: Receiver,
    answers: Sender,
    start: u64,
    shape: Shape,
    guest: usize,
    /// The tags of its requests that have no answer yet, oldest first.
    owed: Deque<u8, { TAGS as usize }>,
}

impl Client {
    /// It can reach `shape.size` bytes from `start`, and nothing else.
    pub fn new(
        guest: usize,
        start: u64,
        shape: Shape,
        requests: Receiver,
        answers: Sender,
    ) -> Self {
        Self { requests, answers, start, shape, guest, owed: Deque::new() }
    }

    /// One answer is for the next request, and one for what a wrap of the pipe wastes.
    fn has_room(&self) -> bool {
        let needed = self.owed.len().saturating_add(2).saturating_mul(LONGEST_ANSWER);
        let fits = || {
            let queued = to_usize(self.answers.pushed().wrapping_sub(self.answers.popped()));
            queued.saturating_add(needed) <= self.answers.capacity()
        };
        fits() || {
            self.answers.listen();
            fits()
        }
    }
}

#[derive(Clone, Copy)]
enum Slot {
    Free,
    /// With its deadline.
    Flying(Command, Instant),
    /// It was in flight when the drive broke, and will be tried alone.
    Suspect(Command),
    /// With the bytes that were read, or none if it failed.
    Landed(Option<u32>),
}

impl Slot {
    fn landed(command: Command, succeeded: bool) -> Self {
        Self::Landed(succeeded.then_some(if command.op == Op::Read { command.bytes } else { 0 }))
    }
}

/// A disk and its clients.
pub struct Share {
    /// The disk.
    pub disk: Disk,
    /// All that use it.
    pub clients: &'static mut [Client],
    slots: [Slot; TAGS as usize],
    turn: usize,
    /// Suspects are being tried, so nothing else is started.
    is_trying: bool,
    trouble: Option<Why>,
}

impl Share {
    /// With no clients yet.
    pub fn new(disk: Disk) -> Self {
        let slots = [Slot::Free; _];
        Self { disk, clients: &mut [], slots, turn: 0, is_trying: false, trouble: None }
    }

    /// What last went wrong with the drive, for the operator to hear of.
    pub fn take_trouble(&mut self) -> Option<Why> {
        self.trouble.take()
    }

    /// Does a bounded amount of work, and calls `wake` with each guest that has news. Returns when
    /// to call it again, if no interrupt or request comes first: never, if the drive is idle.
    pub fn poll(&mut self, now: Instant, wake: &mut dyn FnMut(usize)) -> Instant {
        self.collect(now);
        self.answer();
        self.try_suspect(now);
        if !self.is_trying {
            self.start(now);
        }
        let mut is_due = false;
        for client in self.clients.iter_mut() {
            if client.answers.must_wake() | client.requests.must_wake() {
                wake(client.guest);
            }
            let oldest = client.owed.front().and_then(|&tag| self.slots.get(usize::from(tag)));
            is_due |= matches!(oldest, Some(Slot::Landed(_)));
        }
        let [fast, slow] = POLLS;
        match self.deadlines().next() {
            _ if is_due => now,
            Some(_) => now.after(if self.disk.drive.interrupts() { slow } else { fast }),
            None => Instant::NEVER,
        }
    }

    fn deadlines(&self) -> impl Iterator<Item = Instant> {
        self.slots.iter().filter_map(|slot| match slot {
            Slot::Flying(_, deadline) => Some(*deadline),
            _ => None,
        })
    }

    fn collect(&mut self, now: Instant) {
        if self.disk.is_dead {
            return;
        }
        for _ in 0..=TAGS {
            let (tag, succeeded) = match self.disk.drive.poll() {
                None => break,
                Some(Event::Done(tag, succeeded)) => (tag, succeeded),
                Some(Event::Broken) => {
                    let is_unclear = self.deadlines().count() > 1;
                    return self.recover("it reported an error, and was reset", is_unclear);
                }
            };
            if let Some(slot @ &mut Slot::Flying(command, _)) = self.slots.get_mut(usize::from(tag))
            {
                *slot = Slot::landed(command, succeeded);
                self.trouble = self.trouble.or((!succeeded).then_some("it reported an error"));
            }
        }
        if self.deadlines().any(|deadline| now >= deadline) {
            self.recover("it did not answer in 30 s, and was reset", false);
        }
    }

    fn recover(&mut self, why: Why, retry: bool) {
        let reset = self.disk.reset();
        self.trouble = Some(reset.map_or("it cannot be reset, and is given up", |()| why));
        for slot in &mut self.slots {
            match *slot {
                Slot::Flying(command, _) if retry && reset.is_ok() => {
                    *slot = Slot::Suspect(command)
                }
                Slot::Suspect(_) if reset.is_ok() => {}
                Slot::Flying(..) | Slot::Suspect(_) => *slot = Slot::Landed(None),
                Slot::Free | Slot::Landed(_) => {}
            }
        }
    }

    /// One guest's bad sector must not fail another's requests.
    fn try_suspect(&mut self, now: Instant) {
        let is_idle = self.deadlines().next().is_none();
        self.is_trying &= !is_idle;
        for (tag, slot) in (0..TAGS).zip(&mut self.slots) {
            if let Slot::Suspect(command) = *slot {
                self.is_trying = true;
                if is_idle && self.disk.drive.submit(tag, command) {
                    *slot = Slot::Flying(command, now.after(TIMEOUT));
                }
                return;
            }
        }
    }

    fn answer(&mut self) {
        for client in self.clients.iter_mut() {
            while let Some(&tag) = client.owed.front()
                && let Some(slot @ &mut Slot::Landed(read)) = self.slots.get_mut(usize::from(tag))
            {
                let len = (read.unwrap_or(0) as usize).saturating_add(1);
                let _room_was_kept = client.answers.send(len, |record| {
                    let (outcome, data) = record.split_first_mut().ok_or(())?;
                    *outcome = if read.is_some() { DONE } else { FAILED };
                    self.disk.drive.drain(tag, data);
                    Ok::<_, ()>(())
                });
                *slot = Slot::Free;
                client.owed.pop_front();
            }
        }
    }

    fn start(&mut self, now: Instant) {
        let mut passed = 0;
        while passed < self.clients.len() {
            // A client that has to wait for the drive keeps its turn, so that it cannot starve.
            let Some(started) = self.start_one(now) else { return };
            passed = if started { 0 } else { passed.saturating_add(1) };
            self.turn = self.turn.wrapping_add(1).checked_rem(self.clients.len()).unwrap_or(0);
        }
    }

    /// Whether the client whose turn it is had a request, or none if the drive can take no more.
    fn start_one(&mut self, now: Instant) -> Option<bool> {
        let depth = self.disk.facts.depth;
        let share = usize::from(depth).checked_div(self.clients.len())?.max(1);
        let client = self.clients.get_mut(self.turn)?;
        if client.owed.len() >= share || !client.has_room() {
            return Some(false);
        }
        let Some(record) = client.requests.peek() else { return Some(false) };
        let (tag, slot) = (0..depth).zip(&mut self.slots).find(|(_, s)| matches!(s, Slot::Free))?;

        // The request is copied before it is checked, and trusted no more than the guest.
        let request = Request::try_read_from_prefix(record).ok().filter(|(request, data)| {
            let (op, len) = (request.op, request.len.get() as usize);
            client.shape.allows(op, request.offset.get(), len as u64)
                && (op == Op::Discard || len <= PIECE)
                && data.len() == if op == Op::Write { len } else { 0 }
        });
        *slot = match request {
            None => Slot::Landed(None),
            // A drive flushes only what it has finished.
            Some((Request { op: Op::Flush, .. }, _)) if !client.owed.is_empty() => {
                return Some(false);
            }
            Some((Request { op, offset, len }, data)) => {
                let command =
                    self.disk.command(op, client.start.saturating_add(offset.get()), len.get());
                if let Some(outcome) = self.disk.foregone(op) {
                    Slot::landed(command, outcome)
                } else {
                    self.disk.drive.fill(tag, data);
                    self.disk.drive.submit(tag, command).then_some(())?;
                    Slot::Flying(command, now.after(TIMEOUT))
                }
            }
        };
        client.requests.pop();
        Some(client.owed.push_back(tag).is_ok())
    }
}
