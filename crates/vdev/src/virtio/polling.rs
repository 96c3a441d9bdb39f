//! Adaptive polling: decides when a queue is better polled than notified.
//!
//! A guest that makes requests as fast as it can pays two exits for each: one to notify, and one
//! for the completion. While the queue is polled it pays one for a whole *window* of them. That
//! only helps a guest that has more to submit meanwhile, so polling lasts only while it brings more
//! work than notifications did. When the vCPU that polls halts, it is served at once.

use core::time::Duration;

use hardtack_types::Instant;

/// A window lasts this many times as long as a pass with one request, which scales it to the
/// machine.
const PASSES_PER_WINDOW: u32 = 128;
const MAX_WINDOW: Duration = Duration::from_millis(4);
/// The work that notifications bring is measured over this many windows, as one holds too few
/// requests to tell a gain from chance.
const SAMPLE_WINDOWS: u32 = 8;
/// Polling is worth a try if requests come this many passes' time apart at most, and at least one
/// in a window.
const MAX_PASSES_APART: u32 = PASSES_PER_WINDOW / 2;
/// Polling must bring this fraction more work than the sample had.
const MIN_GAIN_DIVISOR: u32 = 8;
/// How far polling may fall behind that before it ends: when it begins, and at most.
const FIRST_CREDIT_WINDOWS: u32 = 2;
const MAX_CREDIT_WINDOWS: u32 = 8;
/// After this long the guest may have changed, so it is sampled again.
const MAX_POLLED_WINDOWS: u32 = 512;
/// The most samples that go by between two tries.
const MAX_BACKOFF: u8 = 32;

/// Some requests, and how much work they are, in a unit of the device's.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    requests: u32,
    work: u32,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.work = self.work.saturating_add(other.work);
    }
}

/// A spell of polling. Each request earns it the time that the request would have taken without.
#[derive(Clone, Copy, Debug)]
struct Spell {
    /// So much work earns so many nanoseconds.
    work: u32,
    nanos: u64,
    paid_until: Instant,
    ends: Instant,
}

/// Decides, for one queue, between polling and notifications.
#[derive(Debug, Default)]
pub struct AdaptivePolling {
    window: Duration,
    /// The longest mean time between the requests of a stream.
    max_gap: Duration,
    /// A window after the last pass.
    next_poll: Instant,
    /// When the sample began, and what it has had.
    sampled_since: Instant,
    sample: Tally,
    /// What the current pass has had.
    just_taken: Tally,
    /// `Some` while polling.
    spell: Option<Spell>,
    /// The most requests that the guest has had outstanding when it halted, since polling began.
    depth: u16,
    /// Samples until polling may begin.
    wait: u8,
    /// The wait after polling has failed: an exponential backoff, reset once polling pays.
    backoff: u8,
    /// The last pass suppressed notifications, so the caller must poll.
    must_poll: bool,
    /// The vCPU has halted, and no pass has interrupted it since.
    is_halted: bool,
    /// The guest is waiting, so the next pass enables notifications.
    is_guest_waiting: bool,
}

impl AdaptivePolling {
    /// Returns whether this pass is to suppress notifications, from the driver and from the
    /// backend.
    pub(super) fn begin_pass(&mut self) -> bool {
        self.must_poll = !core::mem::take(&mut self.is_guest_waiting) && self.spell.is_some();
        self.is_halted &= self.must_poll;
        self.must_poll
    }

    pub(super) fn count_request(&mut self, work: u32) {
        self.just_taken.add(Tally { requests: 1, work });
    }

    /// Counts `work` that is no request, and that polling may help or harm all the same.
    pub(super) fn count_work(&mut self, work: u32) {
        self.just_taken.add(Tally { requests: 0, work });
    }

    /// Notes that the guest had `earlier` requests outstanding, besides those of this pass.
    pub(super) fn count_outstanding(&mut self, earlier: u32) {
        if self.is_halted {
            let depth = earlier.saturating_add(self.just_taken.requests);
            self.depth = self.depth.max(depth.try_into().unwrap_or(u16::MAX));
        }
    }

    /// After how many more requests the driver is to notify, if at all. A guest that ran out of
    /// requests within a window notifies at half its depth, so that the device works on one half
    /// while the guest prepares the other.
    pub(super) fn batch(&self) -> Option<u16> {
        if self.must_poll { (self.depth != 0).then(|| self.depth.div_ceil(2)) } else { Some(1) }
    }

    /// The driver has been interrupted for the last pass, which ends a halt.
    pub(super) fn interrupted(&mut self) {
        self.is_halted = false;
    }

    /// Call after each pass, with the times at which it began and ended.
    pub fn end_pass(&mut self, start: Instant, end: Instant) {
        let taken = core::mem::take(&mut self.just_taken);
        if let Some(spell) = self.spell {
            self.spell = self.continue_spell(spell, taken.work, end);
            (self.sampled_since, self.sample) = (end, Tally::default());
        } else {
            if taken.requests == 1 {
                [self.window, self.max_gap] = [PASSES_PER_WINDOW, MAX_PASSES_APART]
                    .map(|passes| end.since(start).saturating_mul(passes).min(MAX_WINDOW));
            }
            self.sample.add(taken);
            if end >= self.windows_after(self.sampled_since, SAMPLE_WINDOWS) {
                self.end_sample(end);
            }
        }
        self.next_poll = end.after(self.window);
    }

    #[inline(never)]
    fn windows_after(&self, time: Instant, count: u32) -> Instant {
        time.after(self.window.saturating_mul(count))
    }

    /// Begins to poll, if the sample was of a stream and the backoff is over.
    fn end_sample(&mut self, now: Instant) {
        let Tally { requests, work } = core::mem::take(&mut self.sample);
        let since = core::mem::replace(&mut self.sampled_since, now);
        if self.wait == 0 && now.since(since) < self.max_gap.saturating_mul(requests) {
            self.depth = 0;
            self.spell = Some(Spell {
                work: work.saturating_add(work / MIN_GAIN_DIVISOR),
                nanos: now.as_nanos().saturating_sub(since.as_nanos()),
                paid_until: self.windows_after(now, FIRST_CREDIT_WINDOWS),
                ends: self.windows_after(now, MAX_POLLED_WINDOWS),
            });
        }
        self.wait = self.wait.saturating_sub(1);
    }

    /// Credits `spell` with a pass's `work`, and returns it unless it is over.
    fn continue_spell(&mut self, spell: Spell, work: u32, now: Instant) -> Option<Spell> {
        let earned = spell.nanos.saturating_mul(work.into()).checked_div(spell.work.into())?;
        let paid_until = spell.paid_until.after(Duration::from_nanos(earned));
        let most = self.windows_after(now, MAX_CREDIT_WINDOWS);
        if paid_until <= now {
            self.backoff = self.backoff.saturating_mul(2).clamp(1, MAX_BACKOFF);
            self.wait = self.backoff;
            return None;
        }
        if paid_until >= most {
            self.backoff = 0;
        }
        (now < spell.ends).then_some(Spell { paid_until: paid_until.min(most), ..spell })
    }

    /// When to [poll](Self::poll). Until then, neither the driver nor the backend need notify.
    pub fn deadline(&self) -> Instant {
        match (self.must_poll, self.spell) {
            (false, _) => Instant::NEVER,
            (true, Some(_)) => self.next_poll,
            (true, None) => Instant::ZERO,
        }
    }

    /// Call just before [waking](super::VirtioPci::wake) the queue. If the guest `is_waiting`, that
    /// pass enables notifications again, and leaves no deadline.
    pub fn poll(&mut self, is_waiting: bool) {
        (self.must_poll, self.is_guest_waiting) = (false, is_waiting);
    }

    /// Like [`poll`](Self::poll), for a vCPU that is about to sleep and asks again until there is no
    /// deadline. The first pass may end its halt, so only a second enables notifications. Internal
    /// to Hardtack's crates.
    #[doc(hidden)]
    pub fn halt(&mut self) {
        let is_waiting = core::mem::replace(&mut self.is_halted, true);
        self.poll(is_waiting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a pass takes of the guest's time with its exit, and of that in the host.
    const EXIT: u64 = 3000;
    const PASS: u64 = 1000;

    /// A guest that never halts makes a request after each `think` nanoseconds of its own, with at
    /// most `depth` in flight. A request has completed by the pass after the one that took it.
    /// Returns its requests and the passes in a second.
    fn run(polling: &mut AdaptivePolling, depth: u16, think: u64) -> (u32, u32) {
        let (mut now, mut requests, mut passes) = (polling.next_poll.as_nanos(), 0, 0);
        let (end, mut unseen, mut in_flight) = (now + 1_000_000_000, 0, 0);
        while now < end {
            let is_full = unseen + in_flight == depth;
            let due = polling.deadline().as_nanos();
            let is_notified = due == u64::MAX && unseen + in_flight != 0;
            if is_notified || now >= due {
                polling.poll(false);
                polling.begin_pass();
                (0..unseen).for_each(|_| polling.count_request(1));
                polling.end_pass(Instant::from_nanos(now), Instant::from_nanos(now + PASS));
                (in_flight, unseen, passes, now) = (unseen, 0, passes + 1, now + EXIT);
            } else if is_full {
                now = due;
            } else {
                (unseen, requests, now) = (unseen + 1, requests + 1, now + think);
            }
        }
        (requests, passes)
    }

    fn unpolled(think: u64) -> u32 {
        (1_000_000_000 / (think + 2 * EXIT)).try_into().unwrap()
    }

    #[test]
    fn a_deep_queue_shares_its_exits() {
        let (requests, passes) = run(&mut AdaptivePolling::default(), 128, 3000);
        assert!(requests > 2 * unpolled(3000) && passes < requests / 8, "{requests} {passes}");
    }

    #[test]
    fn a_shallow_queue_loses_next_to_nothing_by_the_tries() {
        for depth in 1..32 {
            let (requests, _) = run(&mut AdaptivePolling::default(), depth, 3000);
            assert!(requests > unpolled(3000) / 100 * 98, "{requests} at depth {depth}");
        }
    }

    #[test]
    fn sparse_requests_are_never_held() {
        let (requests, passes) = run(&mut AdaptivePolling::default(), 32, 70_000);
        assert!(requests.abs_diff(unpolled(70_000)) <= 1 && passes >= 2 * requests - 2);
    }

    #[test]
    fn a_stream_is_found_again_after_a_shallow_spell() {
        let mut polling = AdaptivePolling::default();
        run(&mut polling, 1, 3000);
        assert!(run(&mut polling, 128, 3000).0 > 2 * unpolled(3000));
    }

    /// A guest that takes `think` for each request, and halts with `depth` outstanding. A request
    /// has completed by the next pass. Every 3 ms the CPU is taken away for `stall`. Returns its
    /// requests and its exits in a second.
    fn run_halting(depth: u32, think: u64, stall: u64) -> (u32, u32) {
        let (mut polling, mut now, mut requests, mut exits) = (AdaptivePolling::default(), 0, 0, 0);
        let (mut unseen, mut in_flight, mut next_stall) = (0, 0, 0);
        while now < 1_000_000_000 {
            if now >= next_stall {
                (now, next_stall) = (now + stall, now + stall + 3_000_000);
            }
            let is_full = unseen + in_flight == depth;
            let is_notified = polling.batch().is_some_and(|batch| unseen >= batch.into());
            if !(is_full || is_notified || now >= polling.deadline().as_nanos()) {
                (unseen, requests, now) = (unseen + 1, requests + 1, now + think);
                continue;
            }
            if is_full && !is_notified {
                polling.halt()
            } else {
                polling.poll(false)
            }
            let is_quiet = polling.begin_pass();
            (0..unseen).for_each(|_| polling.count_request(1));
            polling.count_outstanding(in_flight);
            polling.interrupted();
            polling.end_pass(Instant::from_nanos(now), Instant::from_nanos(now + think / 16));
            // Without polling, the completion has an exit of its own.
            let count = if is_quiet { 1 } else { 2 };
            (in_flight, unseen) = (if is_quiet { unseen } else { 0 }, 0);
            (exits, now) = (exits + count, now + u64::from(count) * think * 3 / 4);
        }
        (requests, exits)
    }

    #[test]
    fn a_few_long_requests_go_by_halves_even_on_a_shared_cpu() {
        for stall in [0, 2_000_000] {
            let (requests, exits) = run_halting(4, 100_000, stall);
            assert!(exits < requests, "{exits} exits for {requests} requests, stall {stall}");
        }
    }

    #[test]
    fn a_halt_that_the_pass_ends_leaves_notifications_off() {
        let mut polling = AdaptivePolling::default();
        run(&mut polling, 128, 3000);
        let mut halt = |interrupts: bool| {
            polling.halt();
            let is_quiet = polling.begin_pass();
            interrupts.then(|| polling.interrupted());
            is_quiet
        };
        assert_eq!([true, true, false, false].map(&mut halt), [true, true, true, false]);
    }

    #[test]
    fn a_guest_that_waits_is_told_at_once_and_one_that_stops_is_left_alone() {
        let mut polling = AdaptivePolling::default();
        run(&mut polling, 128, 3000);
        polling.poll(true);
        assert_eq!((polling.begin_pass(), polling.deadline()), (false, Instant::NEVER));

        let polls = core::iter::from_fn(|| {
            let is_quiet = polling.begin_pass();
            polling.end_pass(polling.next_poll, polling.next_poll);
            is_quiet.then(|| assert_ne!(polling.deadline(), Instant::NEVER))
        });
        assert!(polls.take(99).count() <= MAX_CREDIT_WINDOWS as usize + 1);
        assert_eq!(polling.deadline(), Instant::NEVER);
    }
}
