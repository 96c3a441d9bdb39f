//! Adaptive polling: decides when a queue is better polled than notified.
//!
//! A guest that makes requests as fast as it can pays two exits for each: one to notify, and one
//! for the completion. While the queue is polled it pays one for a whole *window* of them. That
//! only helps a guest that has more to submit meanwhile, so polling lasts only while it brings more
//! requests than notifications did. When the vCPU that polls halts, it is served at once.

use core::time::Duration;

use hardtack_types::Instant;

/// A window lasts this many times as long as a pass with one request, which scales it to the
/// machine.
const PASSES_PER_WINDOW: u32 = 128;
const MAX_WINDOW: Duration = Duration::from_millis(4);
/// The fewest requests in a window that make polling worth a try.
const MIN_REQUESTS: u16 = 3;
/// A surplus of this many windows' requests proves that polling pays, and carries it over as many
/// empty windows.
const MAX_SURPLUS_WINDOWS: u16 = 4;

/// Decides, for one queue, between polling and notifications.
#[derive(Debug, Default)]
pub struct AdaptivePolling {
    window: Duration,
    ends: Instant,
    /// Requests in this window.
    taken: u16,
    /// Requests in the current pass.
    just_taken: u16,
    /// `Some` while polling: the requests that a window had without it.
    baseline: Option<u16>,
    /// How many requests polling has brought above that baseline.
    surplus: u16,
    /// Windows until polling may begin, or must end.
    wait: u8,
    /// The wait after polling has failed: an exponential backoff, reset once polling pays.
    backoff: u8,
    /// The last pass suppressed notifications, so the caller must poll.
    must_poll: bool,
    /// The guest is waiting, so the next pass enables notifications.
    is_guest_waiting: bool,
}

impl AdaptivePolling {
    /// Returns whether this pass is to suppress notifications, from the driver and from the
    /// backend.
    pub(super) fn begin_pass(&mut self) -> bool {
        self.must_poll = !core::mem::take(&mut self.is_guest_waiting) && self.baseline.is_some();
        self.must_poll
    }

    pub(super) fn count_request(&mut self) {
        self.just_taken = self.just_taken.saturating_add(1);
    }

    /// Call after each pass, with the times at which it began and ended.
    pub fn end_pass(&mut self, start: Instant, end: Instant) {
        let taken = core::mem::take(&mut self.just_taken);
        if taken == 1 && self.baseline.is_none() {
            self.window = end.since(start).saturating_mul(PASSES_PER_WINDOW).min(MAX_WINDOW);
        }
        // A poll finds what came before it, and a notification what came just now.
        let (before, after) = if self.baseline.is_some() { (taken, 0) } else { (0, taken) };
        self.taken = self.taken.saturating_add(before);
        if end >= self.ends {
            self.end_window(end < self.ends.after(self.window));
            (self.ends, self.taken) = (end.after(self.window), 0);
        }
        self.taken = self.taken.saturating_add(after);
    }

    /// Starts or stops polling at the end of a window. `is_recent` is false after an idle gap.
    fn end_window(&mut self, is_recent: bool) {
        let (taken, is_over) = (self.taken, self.wait == 0);
        self.wait = self.wait.saturating_sub(1);
        let Some(count) = self.baseline else {
            if is_over && is_recent && taken >= MIN_REQUESTS {
                // Where a window begins can make a difference of one.
                (self.baseline, self.surplus, self.wait) =
                    (Some(taken.saturating_add(1)), 0, u8::MAX);
            }
            return;
        };
        let Some(surplus) = self.surplus.saturating_add(taken).checked_sub(count) else {
            self.backoff = self.backoff.saturating_mul(2).max(1);
            (self.baseline, self.wait) = (None, self.backoff);
            return;
        };
        let max_surplus = count.saturating_mul(MAX_SURPLUS_WINDOWS);
        self.surplus = surplus.min(max_surplus);
        if surplus >= max_surplus {
            self.backoff = 0;
        }
        // The guest may have changed, so count without polling again.
        if is_over {
            self.baseline = None;
        }
    }

    /// When to [poll](Self::poll). Until then, neither the driver nor the backend notifies.
    pub fn deadline(&self) -> Instant {
        match (self.must_poll, self.baseline) {
            (false, _) => Instant::NEVER,
            (true, Some(_)) => self.ends,
            (true, None) => Instant::ZERO,
        }
    }

    /// Call just before [waking](super::VirtioPci::wake) the queue. If the guest `is_waiting`, that
    /// pass enables notifications again, and leaves no deadline.
    pub fn poll(&mut self, is_waiting: bool) {
        (self.must_poll, self.is_guest_waiting) = (false, is_waiting);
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
        let (mut now, mut requests, mut passes) = (polling.ends.as_nanos(), 0, 0);
        let (end, mut unseen, mut in_flight) = (now + 1_000_000_000, 0, 0);
        while now < end {
            let is_full = unseen + in_flight == depth;
            let due = polling.deadline().as_nanos();
            let is_notified = due == u64::MAX && unseen + in_flight != 0;
            if is_notified || now >= due {
                polling.poll(false);
                polling.begin_pass();
                (0..unseen).for_each(|_| polling.count_request());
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

    #[test]
    fn a_guest_that_waits_is_told_at_once_and_one_that_stops_is_left_alone() {
        let mut polling = AdaptivePolling::default();
        run(&mut polling, 128, 3000);
        polling.poll(true);
        assert_eq!((polling.begin_pass(), polling.deadline()), (false, Instant::NEVER));

        let polls = core::iter::from_fn(|| {
            let is_quiet = polling.begin_pass();
            polling.end_pass(polling.ends, polling.ends);
            is_quiet.then(|| assert_ne!(polling.deadline(), Instant::NEVER))
        });
        assert!(polls.take(99).count() <= usize::from(MAX_SURPLUS_WINDOWS) + 1);
        assert_eq!(polling.deadline(), Instant::NEVER);
    }
}
