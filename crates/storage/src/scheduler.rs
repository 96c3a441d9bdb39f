//! Scheduling the requests of the guests that share one drive.
//!
//! The guests are served round-robin, and each has an equal share of the tags. A request completes
//! only once the drive can no longer touch its RAM: the drive has finished it, been reset, or had
//! bus mastering turned off.
//!
//! A reset or a failed flush may empty the drive's cache. Each guest that had completed writes in
//! it then has its next flush fail, whichever guest's command was to blame.

use core::time::Duration;

use hardtack_mmu::{Arena, Dma, OutOfMemory};
use hardtack_types::{Instant, low8};
use hardtack_vdev::disk::remote::TAG_QUEUE_SHIFT;

use crate::cache::CachedWrites;
use crate::{Client, Command, Drive, DriveInfo, Event, Failure, IO_CHUNK, Limits, Op, Reset};
use crate::{MAX_TAGS, Reading, TIMEOUT, Why};

/// How often a drive is polled while it is reset, or if it is busy and has no interrupt.
const POLL_INTERVAL: Duration = Duration::from_micros(500);
/// How often it is polled if it is busy and has an interrupt. A command's age is counted in these
/// ticks and not by the clock, so a pause of the whole machine costs it one at most.
const TICK: Duration = Duration::from_secs(1);
/// After this many ticks in a row that found completions, interrupts are taken to be lost.
const MAX_MISSED_IRQS: u8 = 5;
/// After this many commands without an interrupt, none is expected.
const MAX_POLLED: u8 = 100;
/// The most bytes in a command on a drive with several guests, so that none waits long for another.
const MAX_SHARED_TRANSFER: u32 = 128 * 1024;

/// The state of one tag.
struct Slot {
    command: Command,
    client: usize,
    /// The tag that the guest's request had.
    tag: u16,
    /// The ticks that it has been in flight for.
    age: u8,
    retries: u16,
    /// For a flush: the number of the last write that had completed when it was taken.
    last_covered: u64,
}

impl Slot {
    const fn new() -> Self {
        Self { command: Command::new(), client: 0, tag: 0, age: 0, retries: 0, last_covered: 0 }
    }

    fn has_timed_out(&self) -> bool {
        u64::from(self.age) > TIMEOUT.as_secs()
    }

    fn writes(&self) -> bool {
        matches!(self.command.op, Op::Write | Op::Zero)
    }
}

/// The scheduler's state for one client.
#[derive(Default)]
struct ClientState {
    /// The mask of the tags that it holds.
    held: u64,
    cached: CachedWrites,
    /// The mask of its queues that have had completions in this poll.
    answered: u8,
}

/// A guest's command that has failed for good. Internal to Hardtack's crates.
#[derive(Clone, Copy)]
pub struct FailedCommand {
    /// The guest's index.
    pub guest: usize,
    /// What it has of the drive.
    pub grant: crate::Grant,
    /// The operation.
    pub op: Op,
    /// Its first sector, from the start of the disk.
    pub sector: u64,
    /// The drive's code, unless it gave no answer.
    pub status: Option<u32>,
}

/// The numbers of the bits that are set.
fn tags(mut mask: u64) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let tag = (mask != 0).then(|| low8(mask.trailing_zeros().into()))?;
        mask &= mask.wrapping_sub(1);
        Some(tag)
    })
}

/// Schedules the requests of a drive's clients, and handles retries, timeouts and resets.
pub struct DriveScheduler {
    pub(crate) drive: &'static mut dyn Drive,
    /// The drive's disks and capabilities.
    pub facts: DriveInfo,
    /// The DMA buffer of a [`BlockingDisk`](crate::BlockingDisk).
    pub(crate) buffer: Dma,
    zeros: Dma,
    pub(crate) clients: &'static mut [Client],
    states: &'static mut [ClientState],
    slots: &'static mut [Slot],
    /// Masks of tags. Each tag is in one of `free`, `in_flight`, `suspects` and `retrying`, unless
    /// it is `waiting`.
    free: u64,
    in_flight: u64,
    /// Commands that were in flight at a reset. They are retried one at a time, so that one guest's
    /// bad sector fails no other's request.
    suspects: u64,
    /// Commands that had a transient failure, and are retried from `retry_at`.
    retrying: u64,
    retry_at: Instant,
    /// Writes that were in flight when a flush failed. They may have been in the lost cache
    /// already, so they are reissued.
    to_reissue: u64,
    /// How many writes have completed into the cache.
    writes: u64,
    /// A command that the drive could not take yet. It goes before any other, as soon as it can.
    waiting: Option<u8>,
    /// The one command in flight is a suspect.
    is_on_suspect: bool,
    /// The reset in progress. Each command that was in flight is either a suspect, or will fail
    /// when the reset ends.
    reset: Option<Reset>,
    /// A reset has failed, so every request fails.
    pub(crate) is_dead: bool,
    /// The client that round-robin serves next.
    next_client: usize,
    next_tick: Instant,
    /// How many times in a row it took a tick to notice that commands had ended.
    missed_irqs: u8,
    /// Commands that completed with no interrupt to rely on. At [`MAX_POLLED`] the drive is polled
    /// for good.
    polled: u8,
    trouble: Option<Why>,
    /// The drive's code for its last error, unless a timeout has come since.
    status: Option<u32>,
    failed: Option<FailedCommand>,
    failures: u64,
}

impl DriveScheduler {
    /// A scheduler for `drive`, with no clients yet.
    pub fn new(
        arena: &mut Arena,
        drive: &'static mut dyn Drive,
        facts: DriveInfo,
    ) -> Result<Self, OutOfMemory> {
        let depth = facts.depth.clamp(1, MAX_TAGS);
        Ok(Self {
            drive,
            facts,
            buffer: Dma::new(arena, IO_CHUNK)?,
            zeros: Dma::new(arena, IO_CHUNK)?,
            clients: &mut [],
            states: &mut [],
            slots: arena.collect((0..depth).map(|_| Slot::new()))?,
            free: u64::MAX >> MAX_TAGS.wrapping_sub(depth),
            in_flight: 0,
            suspects: 0,
            retrying: 0,
            retry_at: Instant::ZERO,
            to_reissue: 0,
            writes: 0,
            waiting: None,
            is_on_suspect: false,
            reset: None,
            is_dead: false,
            next_client: 0,
            next_tick: Instant::NEVER,
            missed_irqs: 0,
            polled: 0,
            trouble: None,
            status: None,
            failed: None,
            failures: 0,
        })
    }

    /// The limits for each request, given the number of `clients` and that their RAM ends at
    /// `ram_end`.
    pub fn limits(&self, clients: usize, ram_end: u64) -> Limits {
        let DriveInfo { limits, reach, .. } = self.facts;
        let bytes = if clients > 1 { limits.bytes.min(MAX_SHARED_TRANSFER) } else { limits.bytes };
        Limits { bytes, spans: if ram_end > reach { 0 } else { limits.spans }, ..limits }
    }

    /// Attaches all the drive's clients.
    pub fn admit(
        &mut self,
        arena: &mut Arena,
        clients: &'static mut [Client],
    ) -> Result<(), OutOfMemory> {
        self.states = arena.collect(clients.iter().map(|_| ClientState::default()))?;
        self.clients = clients;
        Ok(())
    }

    /// All of the serial number of a disk, if that is longer than [`DriveInfo`] can say. Internal
    /// to Hardtack's crates.
    #[doc(hidden)]
    pub fn long_serial(&self, disk: u32) -> Option<&str> {
        self.drive.long_serial(disk)
    }

    /// The drive's latest error, for the host to take and log.
    pub fn trouble(&mut self) -> &mut Option<Why> {
        &mut self.trouble
    }

    /// The latest command to fail, for the host to take and log. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn failed(&mut self) -> &mut Option<FailedCommand> {
        &mut self.failed
    }

    /// How many commands have failed, and whether the drive has been given up. Internal to Hardtack's
    /// crates.
    #[doc(hidden)]
    pub fn failures(&self) -> (u64, bool) {
        (self.failures, self.is_dead)
    }

    /// Starts to read the drive's health, or goes on with that. Poll afterwards. Internal to Hardtack's
    /// crates.
    #[doc(hidden)]
    pub fn read_health(&mut self) -> Reading {
        match (self.is_dead, &self.reset) {
            (true, _) => Reading::Unsupported,
            (_, Some(_)) => Reading::Pending,
            (_, None) => self.drive.read_health(),
        }
    }

    /// Does a bounded amount of work, and calls `wake` with each guest that is to be notified of
    /// completions. Returns when to call it again, if no interrupt or request comes first: never,
    /// if the drive is idle.
    pub fn poll(&mut self, now: Instant, wake: &mut dyn FnMut(usize)) -> Instant {
        self.poll_vcpus(now, &mut |guest, _| wake(guest))
    }

    /// Like [`Self::poll`], and gives `wake` the mask of that guest's vCPUs to notify. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    pub fn poll_vcpus(&mut self, now: Instant, wake: &mut dyn FnMut(usize, u64)) -> Instant {
        if self.reset.is_some() {
            self.advance_reset(now);
        } else if !self.is_dead {
            self.reap(now);
        }
        let has_more = self.reset.is_none() && self.dispatch(now);
        for (client, state) in self.clients.iter_mut().zip(&mut *self.states) {
            match client.answers.notify(core::mem::take(&mut state.answered)) {
                0 => {}
                vcpus => wake(client.guest, vcpus),
            }
        }
        let is_waiting = self.retrying != 0 && now < self.retry_at;
        let retry = if is_waiting { self.retry_at } else { Instant::NEVER };
        if has_more {
            return now;
        }
        match (&self.reset, self.in_flight) {
            (None, 0) => retry,
            (None, _) if self.has_working_interrupt() => self.next_tick.min(retry),
            _ => now.after(POLL_INTERVAL),
        }
    }

    fn has_working_interrupt(&self) -> bool {
        self.polled < MAX_POLLED && self.drive.interrupts()
    }

    /// The outcome of `op`, if that is known without asking the drive.
    pub(crate) fn known_outcome(&self, op: Op) -> Option<bool> {
        (self.is_dead || op == Op::Flush && !self.facts.flushes).then_some(!self.is_dead)
    }

    pub(crate) fn give_up(&mut self) {
        self.drive.give_up();
        self.is_dead = true;
    }

    /// Whether some guest has lost writes, and has made no flush since that could tell it.
    pub(crate) fn has_unreported_loss(&self) -> bool {
        self.states.iter().any(|state| state.cached.has_loss())
    }

    /// The mask of the commands in flight that pass `test`.
    fn in_flight_where(&self, test: &dyn Fn(&Slot) -> bool) -> u64 {
        let passes = |&tag: &u8| self.slots.get(usize::from(tag)).is_some_and(test);
        tags(self.in_flight).filter(passes).fold(0, |mask, tag| mask | 1 << tag)
    }

    /// The cached writes of each client of `disk`, or else of every client.
    fn cached(&mut self, disk: Option<u32>) -> impl Iterator<Item = &mut CachedWrites> {
        let is_on = move |client: &Client| disk.is_none_or(|disk| disk == client.grant.disk.number);
        let states = self.states.iter_mut().zip(&*self.clients);
        states.filter(move |(_, client)| is_on(client)).map(|(state, _)| &mut state.cached)
    }

    /// Records that the cache of `disk`, or else of every disk, may have been lost.
    fn lose_cache(&mut self, disk: Option<u32>) {
        if self.cached(disk).fold(false, |any, cached| cached.record_loss() | any) {
            self.trouble =
                Some("it reported an error or was reset, and may have lost unflushed writes");
        }
    }

    /// Sends a request's completion, and frees its tag.
    fn finish(&mut self, tag: u8, succeeded: bool) {
        let Some(slot) = self.slots.get(usize::from(tag)) else { return };
        let owner = self.clients.get_mut(slot.client).zip(self.states.get_mut(slot.client));
        if let Some((client, state)) = owner {
            client.complete(slot.tag, succeeded);
            state.held &= !(1 << tag);
            state.answered |= 1 << (slot.tag >> TAG_QUEUE_SHIFT);
        }
        self.free |= 1 << tag;
        self.in_flight &= !(1 << tag);
    }

    /// Ends a command that the drive was given, and notes what it did to the cache.
    fn complete(&mut self, tag: u8, mut succeeded: bool) {
        let Some(slot) = self.slots.get(usize::from(tag)) else { return };
        let (client, disk, last_covered) = (slot.client, slot.command.disk, slot.last_covered);
        if !succeeded && let Some(&Client { guest, grant, .. }) = self.clients.get(client) {
            let (op, sector, status) = (slot.command.op, slot.command.first_sector, self.status);
            self.failed = Some(FailedCommand { guest, grant, op, sector, status });
            self.failures = self.failures.saturating_add(1);
        }
        if slot.command.op == Op::Flush {
            if succeeded {
                self.cached(Some(disk)).for_each(|cached| cached.record_flush(last_covered));
            } else {
                self.lose_cache(Some(disk));
                self.to_reissue |= self.in_flight_where(&|s| s.writes() && s.command.disk == disk);
            }
            let state = self.states.get_mut(client);
            succeeded &= !state.is_some_and(|state| state.cached.report_loss(last_covered));
        } else if slot.writes()
            && succeeded
            && self.facts.flushes
            && let Some(state) = self.states.get_mut(client)
        {
            self.writes = self.writes.saturating_add(1);
            state.cached.record_write(self.writes);
        }
        self.finish(tag, succeeded);
    }

    /// Schedules a command's retry, or else fails it.
    fn fail(&mut self, tag: u8, failure: Failure, now: Instant) {
        let Some(slot) = self.slots.get_mut(usize::from(tag)) else { return };
        let Some(delay) = failure.retry_delay(slot.command.op, slot.retries) else {
            self.trouble = Some("it reported an error");
            return self.complete(tag, false);
        };
        // Later failures do not put off those that wait already.
        if self.retrying == 0 || self.retry_at <= now {
            self.retry_at = now.after(delay);
        }
        slot.retries = slot.retries.saturating_add(1);
        self.in_flight &= !(1 << tag);
        self.retrying |= 1 << tag;
    }

    /// Reaps completions, and only then checks for timeouts.
    fn reap(&mut self, now: Instant) {
        let (is_tick, before) = (now >= self.next_tick, self.in_flight);
        for _ in 0..=MAX_TAGS {
            match self.drive.poll() {
                None => break,
                Some(Event::Done(tag, succeeded))
                    if tag < MAX_TAGS && self.in_flight >> tag & 1 != 0 =>
                {
                    if !self.drive.interrupts() {
                        self.count_polled(1);
                    }
                    match (succeeded, self.to_reissue >> tag & 1 != 0) {
                        (true, false) => self.complete(tag, true),
                        (true, true) => self.fail(tag, Failure::Transient, now),
                        (false, _) => {
                            self.status = Some(self.drive.status());
                            self.fail(tag, self.drive.failure(), now);
                        }
                    }
                }
                Some(Event::Done(..)) => {}
                Some(Event::Broken) => {
                    self.status = Some(self.drive.status());
                    let suspects = if self.is_on_suspect { self.suspects } else { self.in_flight };
                    return self.begin_reset("it reported an error, and is reset", suspects);
                }
            }
        }
        if self.in_flight != before {
            self.missed_irqs = if is_tick { self.missed_irqs.saturating_add(1) } else { 0 };
            if self.missed_irqs == MAX_MISSED_IRQS {
                self.count_polled(MAX_POLLED);
            }
        }
        if is_tick {
            self.tick(now);
        }
    }

    fn tick(&mut self, now: Instant) {
        self.next_tick = if self.in_flight == 0 { Instant::NEVER } else { now.after(TICK) };
        // Submitting a command starts its count afresh.
        self.slots.iter_mut().for_each(|slot| slot.age = slot.age.saturating_add(1));
        let timed_out = self.in_flight_where(&Slot::has_timed_out);
        if timed_out != 0 {
            self.status = None;
            // If a suspect times out too, the others would each take as long, so they all fail.
            let suspects = if self.is_on_suspect { 0 } else { self.in_flight & !timed_out };
            self.begin_reset("it did not answer in 30 s, and is reset", suspects);
        }
    }

    /// Counts commands that ended with no interrupt.
    fn count_polled(&mut self, count: u8) {
        if self.polled < MAX_POLLED {
            self.polled = self.polled.saturating_add(count);
            if self.polled >= MAX_POLLED {
                self.trouble = Some("its interrupts cannot be relied on, so it is polled");
            }
        }
    }

    /// Starts a reset. A command that is in flight or was a suspect, and is not among `suspects`,
    /// will fail. So will every flush in flight, as a retry would succeed on a cache that has been
    /// emptied.
    fn begin_reset(&mut self, why: Why, suspects: u64) {
        let suspects = suspects & !self.in_flight_where(&|slot| slot.command.op == Op::Flush);
        (self.in_flight, self.suspects) = ((self.in_flight | self.suspects) & !suspects, suspects);
        (self.reset, self.trouble) = (Some(Reset::default()), Some(why));
        self.next_tick = Instant::NEVER;
    }

    fn advance_reset(&mut self, now: Instant) {
        let steps = &mut |step| self.drive.reset(step);
        let Some(outcome) = self.reset.as_mut().and_then(|reset| reset.advance(now, steps)) else {
            return;
        };
        self.reset = None;
        if outcome.is_err() || !self.drive.flushed_before_reset() {
            self.lose_cache(None);
        }
        if outcome.is_err() {
            self.give_up();
            self.trouble = Some("it cannot be reset, and is given up until the machine restarts");
        }
        tags(self.in_flight).for_each(|tag| self.complete(tag, false));
    }

    /// Submits a bounded number of commands. Returns whether there may be more.
    fn dispatch(&mut self, now: Instant) -> bool {
        self.is_on_suspect &= self.in_flight != 0;
        let has_more = (0..=MAX_TAGS).all(|_| self.dispatch_one(now).is_some());
        self.drive.ring();
        has_more
    }

    /// Submits one command: a suspect, the waiting one, a retry or a new request, in that order.
    /// `None` if nothing more can be submitted now.
    fn dispatch_one(&mut self, now: Instant) -> Option<()> {
        if self.is_on_suspect {
            return None;
        }
        if let Some(tag) = tags(self.suspects).next() {
            self.submit(tag, now)?;
            self.suspects &= !(1 << tag);
            self.is_on_suspect = self.in_flight != 0;
            return Some(());
        }
        if let Some(tag) = self.waiting {
            self.submit(tag, now)?;
            self.waiting = None;
            return Some(());
        }
        if let Some(tag) = tags(self.retrying).next().filter(|_| now >= self.retry_at) {
            self.submit(tag, now)?;
            self.retrying &= !(1 << tag);
            return Some(());
        }
        let tag = tags(self.free).next()?;
        let (count, slot) = (self.clients.len(), self.slots.get_mut(usize::from(tag))?);
        let quota = usize::from(self.facts.depth).checked_div(count)?.max(1);
        let is_valid = (0..count).find_map(|_| {
            slot.client = self.next_client;
            self.next_client =
                Some(self.next_client.wrapping_add(1)).filter(|&next| next < count).unwrap_or(0);
            let client = self.clients.get_mut(slot.client)?;
            let held = &mut self.states.get_mut(slot.client)?.held;
            ((held.count_ones() as usize) < quota).then_some(())?;
            let taken = client.take(&mut slot.command, self.zeros.range(), self.facts.reach)?;
            (slot.tag, *held) = (taken.0, *held | 1 << tag);
            (slot.retries, slot.last_covered) = (0, self.writes);
            Some(taken.1)
        })?;
        self.free &= !(1 << tag);
        if !is_valid {
            self.finish(tag, false);
        } else if self.submit(tag, now).is_none() {
            self.waiting = Some(tag);
            return None;
        }
        Some(())
    }

    /// Gives a command to the drive. `None` if the drive cannot take it yet.
    fn submit(&mut self, tag: u8, now: Instant) -> Option<()> {
        if let Some(outcome) = self.known_outcome(self.slots.get(usize::from(tag))?.command.op) {
            self.finish(tag, outcome);
            return Some(());
        }
        let slot = self.slots.get_mut(usize::from(tag))?;
        self.drive.submit(tag, &slot.command).then_some(())?;
        slot.age = 0;
        self.in_flight |= 1 << tag;
        self.to_reissue &= !(1 << tag);
        if self.next_tick == Instant::NEVER {
            self.next_tick = now.after(TICK);
        }
        Some(())
    }
}
