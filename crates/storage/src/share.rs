//! One drive, shared by the guests that have a part of it.
//!
//! They take turns, and each has an equal share of the tags. A request is answered only once the
//! drive can no longer touch its RAM: it has finished it, been reset, or lost its right to DMA.

use core::time::Duration;

use hardtack_mmu::{Arena, Dma, OutOfMemory};
use hardtack_types::{Instant, low8};

use crate::{Client, Command, Drive, Event, Facts, Limits, Op, PIECE, Reset, TAGS, TIMEOUT, Why};

/// How often a drive is looked at while it is reset, or if it is busy and has no interrupt.
const POLL: Duration = Duration::from_micros(500);
/// After this many commands without an interrupt, none is expected.
const UNHEARD: u8 = 100;
/// The most bytes in a command where guests take turns, so that nobody's turn is long.
const TURN: u32 = 128 * 1024;

struct Slot {
    command: Command,
    client: usize,
    /// The request's.
    tag: u16,
    deadline: Instant,
}

/// The numbers of the bits that are set.
fn tags(mut mask: u64) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let tag = (mask != 0).then(|| low8(mask.trailing_zeros().into()))?;
        mask &= mask.wrapping_sub(1);
        Some(tag)
    })
}

/// A drive and its clients.
pub struct Share {
    pub(crate) drive: &'static mut dyn Drive,
    /// What it said of itself.
    pub facts: Facts,
    /// For a [`Patient`](crate::Patient).
    pub(crate) buffer: Dma,
    zeros: Dma,
    pub(crate) clients: &'static mut [Client],
    /// For each client, the mask of its tags.
    held: &'static mut [u64],
    slots: &'static mut [Slot],
    /// Masks of tags. Each is in one, unless it is `waiting`. Suspects were in flight at a reset,
    /// and are tried again one by one, so that one guest's bad sector fails no other's request.
    free: u64,
    flying: u64,
    suspects: u64,
    /// It goes before any other, as soon as the drive takes it.
    waiting: Option<u8>,
    /// What is in flight is a suspect.
    is_trying: bool,
    /// Meanwhile what was in flight is either a suspect, or will fail when this ends.
    reset: Option<Reset>,
    pub(crate) is_dead: bool,
    turn: usize,
    /// No deadline is earlier.
    watch: Instant,
    /// Commands that ended with no interrupt to rely on. At [`UNHEARD`] it is polled for good.
    unheard: u8,
    trouble: Option<Why>,
}

impl Share {
    /// With no clients yet.
    pub fn new(
        arena: &mut Arena,
        drive: &'static mut dyn Drive,
        facts: Facts,
    ) -> Result<Self, OutOfMemory> {
        let depth = facts.depth.clamp(1, TAGS);
        let slot = || Slot { command: Command::new(), client: 0, tag: 0, deadline: Instant::NEVER };
        Ok(Self {
            drive,
            facts,
            buffer: Dma::new(arena, PIECE)?,
            zeros: Dma::new(arena, PIECE)?,
            clients: &mut [],
            held: &mut [],
            slots: arena.slice(depth.into(), |_, _| Ok::<_, OutOfMemory>(slot()))?,
            free: u64::MAX >> TAGS.wrapping_sub(depth),
            flying: 0,
            suspects: 0,
            waiting: None,
            is_trying: false,
            reset: None,
            is_dead: false,
            turn: 0,
            watch: Instant::NEVER,
            unheard: 0,
            trouble: None,
        })
    }

    /// What each of this many `clients` may ask for at once, if their RAM ends at `ram_end`.
    pub fn limits(&self, clients: usize, ram_end: u64) -> Limits {
        let Facts { limits, reach, .. } = self.facts;
        let bytes = if clients > 1 { limits.bytes.min(TURN) } else { limits.bytes };
        Limits { bytes, spans: if ram_end > reach { 0 } else { limits.spans }, ..limits }
    }

    /// Gives it all its clients.
    pub fn admit(
        &mut self,
        arena: &mut Arena,
        clients: &'static mut [Client],
    ) -> Result<(), OutOfMemory> {
        self.held = arena.slice(clients.len(), |_, _| Ok::<_, OutOfMemory>(0))?;
        self.clients = clients;
        Ok(())
    }

    /// What last went wrong with the drive, for the operator to hear of. It is theirs to take.
    pub fn trouble(&mut self) -> &mut Option<Why> {
        &mut self.trouble
    }

    /// Does a bounded amount of work, and calls `wake` with each guest that has news. Returns when
    /// to call it again, if no interrupt or request comes first: never, if the drive is idle.
    pub fn poll(&mut self, now: Instant, wake: &mut dyn FnMut(usize)) -> Instant {
        if self.reset.is_some() {
            self.go_on_resetting(now);
        } else if !self.is_dead {
            self.collect(now);
        }
        let has_more = self.reset.is_none() && self.start(now);
        for client in self.clients.iter_mut() {
            if client.answers.must_wake() {
                wake(client.guest);
            }
        }
        match () {
            () if has_more => now,
            () if self.reset.is_some() => now.after(POLL),
            () if self.flying == 0 => Instant::NEVER,
            () if self.is_heard() => self.watch,
            () => now.after(POLL),
        }
    }

    fn is_heard(&self) -> bool {
        self.unheard < UNHEARD && self.drive.interrupts()
    }

    /// The outcome of `op`, if that is known without asking the drive.
    pub(crate) fn foregone(&self, op: Op) -> Option<bool> {
        (self.is_dead || op == Op::Flush && !self.facts.flushes).then_some(!self.is_dead)
    }

    pub(crate) fn give_up(&mut self) {
        self.drive.give_up();
        self.is_dead = true;
    }

    fn deadline(&self, tag: u8) -> Instant {
        self.slots.get(usize::from(tag)).map_or(Instant::NEVER, |slot| slot.deadline)
    }

    fn finish(&mut self, tag: u8, succeeded: bool) {
        let Some(slot) = self.slots.get(usize::from(tag)) else { return };
        let owner = self.clients.get_mut(slot.client).zip(self.held.get_mut(slot.client));
        if let Some((client, held)) = owner {
            client.answer(slot.tag, succeeded);
            *held &= !(1 << tag);
        }
        self.free |= 1 << tag;
        self.flying &= !(1 << tag);
    }

    fn collect(&mut self, now: Instant) {
        for _ in 0..=TAGS {
            match self.drive.poll() {
                None => break,
                Some(Event::Done(tag, succeeded)) if tag < TAGS && self.flying >> tag & 1 != 0 => {
                    self.note_interrupt(now >= self.deadline(tag));
                    if !succeeded {
                        self.trouble = Some("it reported an error");
                    }
                    self.finish(tag, succeeded);
                }
                Some(Event::Done(..)) => {}
                Some(Event::Broken) => {
                    let suspects = if self.is_trying { self.suspects } else { self.flying };
                    return self.begin_reset("it reported an error, and is reset", suspects);
                }
            }
        }
        if now >= self.watch {
            let deadlines = tags(self.flying).map(|tag| self.deadline(tag));
            self.watch = deadlines.min().unwrap_or(Instant::NEVER);
        }
        if now >= self.watch {
            // If a suspect is not answered either, the others would each take as long.
            let in_time = |&tag: &u8| !self.is_trying && now < self.deadline(tag);
            let suspects = tags(self.flying).filter(in_time).fold(0, |mask, tag| mask | 1 << tag);
            self.begin_reset("it did not answer in 30 s, and is reset", suspects);
        }
    }

    /// Follows the end of a command, which may have been noticed only at its deadline.
    fn note_interrupt(&mut self, is_late: bool) {
        if self.unheard < UNHEARD && (is_late || !self.drive.interrupts()) {
            self.unheard = if is_late { UNHEARD } else { self.unheard.saturating_add(1) };
            if self.unheard == UNHEARD {
                self.trouble = Some("its interrupts cannot be relied on, so it is polled");
            }
        }
    }

    /// What is in flight or was a suspect, and is not among `suspects`, will fail.
    fn begin_reset(&mut self, why: Why, suspects: u64) {
        (self.flying, self.suspects) = ((self.flying | self.suspects) & !suspects, suspects);
        (self.reset, self.trouble) = (Some(Reset::default()), Some(why));
    }

    fn go_on_resetting(&mut self, now: Instant) {
        let steps = &mut |step| self.drive.reset(step);
        let Some(outcome) = self.reset.as_mut().and_then(|reset| reset.advance(now, steps)) else {
            return;
        };
        self.reset = None;
        if outcome.is_err() {
            self.give_up();
            self.trouble = Some("it cannot be reset, and is given up until the machine restarts");
        }
        tags(self.flying).for_each(|tag| self.finish(tag, false));
    }

    /// Returns whether it left off with more to start.
    fn start(&mut self, now: Instant) -> bool {
        self.is_trying &= self.flying != 0;
        let has_more = (0..=TAGS).all(|_| self.start_one(now).is_some());
        self.drive.ring();
        has_more
    }

    fn start_one(&mut self, now: Instant) -> Option<()> {
        (!self.is_trying).then_some(())?;
        if let Some(tag) = tags(self.suspects).next() {
            self.launch(tag, now)?;
            self.suspects &= !(1 << tag);
            self.is_trying = self.flying != 0;
            return Some(());
        }
        if let Some(tag) = self.waiting {
            return self.launch(tag, now).inspect(|()| self.waiting = None);
        }
        let tag = tags(self.free).next()?;
        let (count, slot) = (self.clients.len(), self.slots.get_mut(usize::from(tag))?);
        let share = usize::from(self.facts.depth).checked_div(count)?.max(1);
        let is_sound = (0..count).find_map(|_| {
            slot.client = self.turn;
            self.turn = Some(self.turn.wrapping_add(1)).filter(|&next| next < count).unwrap_or(0);
            let (client, held) =
                (self.clients.get_mut(slot.client)?, self.held.get_mut(slot.client)?);
            ((held.count_ones() as usize) < share).then_some(())?;
            let taken = client.take(&mut slot.command, self.zeros.range(), self.facts.reach)?;
            (slot.tag, *held) = (taken.0, *held | 1 << tag);
            Some(taken.1)
        })?;
        self.free &= !(1 << tag);
        if !is_sound {
            self.finish(tag, false);
            return Some(());
        }
        self.launch(tag, now).or_else(|| {
            self.waiting = Some(tag);
            None
        })
    }

    /// None if the drive cannot take it yet.
    fn launch(&mut self, tag: u8, now: Instant) -> Option<()> {
        if let Some(outcome) = self.foregone(self.slots.get(usize::from(tag))?.command.op) {
            self.finish(tag, outcome);
            return Some(());
        }
        let slot = self.slots.get_mut(usize::from(tag))?;
        self.drive.submit(tag, &slot.command).then_some(())?;
        slot.deadline = now.after(TIMEOUT);
        (self.flying, self.watch) = (self.flying | 1 << tag, self.watch.min(slot.deadline));
        Some(())
    }
}
