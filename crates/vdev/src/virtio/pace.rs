//! Decides when a queue is better polled than notified.
//!
//! A guest that makes requests as fast as it can pays two exits for each: one to notify, and one for
//! the answer. While the queue is polled it pays one for a whole *window* of them. That only helps a
//! guest that has more to ask meanwhile, so polling lasts only while it brings more requests than
//! notifications did. When the vCPU that polls halts, it is served at once.

use core::time::Duration;

use hardtack_types::Instant;

/// A window lasts as long as passing on so many lone requests, which suits it to the machine.
const PASSES: u32 = 128;
const LONGEST: Duration = Duration::from_millis(4);
/// The fewest requests in a window that make polling worth a try.
const STREAM: u16 = 3;
/// A lead of so many windows proves that polling pays, and carries it over as many empty ones.
const AMPLE_LEAD: u16 = 4;

/// The pace of one queue.
#[derive(Debug, Default)]
pub struct Pace {
    window: Duration,
    ends: Instant,
    /// Requests in this window, and in the current pass.
    taken: u16,
    just_taken: u16,
    /// While polling: the requests that a window had without, and how many more it has brought.
    to_beat: Option<u16>,
    lead: u16,
    /// Windows until polling may begin, or must end.
    wait: u8,
    /// The wait after polling has failed. It doubles with each failure, until polling pays.
    penalty: u8,
    /// The last pass asked for no news, so the next one is up to the caller.
    is_owed: bool,
    is_hurried: bool,
}

impl Pace {
    /// Returns whether this pass is to ask for no news, from the driver or from behind the device.
    pub(super) fn begin_pass(&mut self) -> bool {
        self.is_owed = !core::mem::take(&mut self.is_hurried) && self.to_beat.is_some();
        self.is_owed
    }

    pub(super) fn count_request(&mut self) {
        self.just_taken = self.just_taken.saturating_add(1);
    }

    /// Follows each pass, with the times at which it began and ended.
    pub fn end_pass(&mut self, start: Instant, end: Instant) {
        let taken = core::mem::take(&mut self.just_taken);
        if taken == 1 && self.to_beat.is_none() {
            self.window = end.since(start).saturating_mul(PASSES).min(LONGEST);
        }
        // A poll finds what came before it, and a notification what came just now.
        let (before, after) = if self.to_beat.is_some() { (taken, 0) } else { (0, taken) };
        self.taken = self.taken.saturating_add(before);
        if end >= self.ends {
            self.judge(end < self.ends.after(self.window));
            (self.ends, self.taken) = (end.after(self.window), 0);
        }
        self.taken = self.taken.saturating_add(after);
    }

    fn judge(&mut self, is_recent: bool) {
        let (taken, is_over) = (self.taken, self.wait == 0);
        self.wait = self.wait.saturating_sub(1);
        let Some(count) = self.to_beat else {
            if is_over && is_recent && taken >= STREAM {
                // Where a window begins can make a difference of one.
                (self.to_beat, self.lead, self.wait) = (Some(taken.saturating_add(1)), 0, u8::MAX);
            }
            return;
        };
        let Some(lead) = self.lead.saturating_add(taken).checked_sub(count) else {
            self.penalty = self.penalty.saturating_mul(2).max(1);
            (self.to_beat, self.wait) = (None, self.penalty);
            return;
        };
        let ample = count.saturating_mul(AMPLE_LEAD);
        self.lead = lead.min(ample);
        if lead >= ample {
            self.penalty = 0;
        }
        // The guest may have changed, so count without polling again.
        self.to_beat.take_if(|_| is_over);
    }

    /// When to [poll](Self::poll). Until then, neither end tells of anything.
    pub fn deadline(&self) -> Instant {
        match (self.is_owed, self.to_beat) {
            (false, _) => Instant::NEVER,
            (true, Some(_)) => self.ends,
            (true, None) => Instant::ZERO,
        }
    }

    /// The caller is about to [wake](super::VirtioPci::wake) the queue. If the guest `is_waiting`,
    /// that pass asks for news again, and leaves no deadline.
    pub fn poll(&mut self, is_waiting: bool) {
        (self.is_owed, self.is_hurried) = (false, is_waiting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a pass takes of the guest's time with its exit, and of that in the host.
    const EXIT: u64 = 3000;
    const PASS: u64 = 1000;

    /// A guest that never halts makes a request after each `think` nanoseconds of its own, with at
    /// most `depth` unanswered. An answer is there by the pass after the one that took its request.
    /// Returns its requests and the passes in a second.
    fn run(pace: &mut Pace, depth: u16, think: u64) -> (u32, u32) {
        let (mut now, mut requests, mut passes) = (pace.ends.as_nanos(), 0, 0);
        let (end, mut unseen, mut unanswered) = (now + 1_000_000_000, 0, 0);
        while now < end {
            let is_full = unseen + unanswered == depth;
            let due = pace.deadline().as_nanos();
            let has_news = due == u64::MAX && unseen + unanswered != 0;
            if has_news || now >= due {
                pace.poll(false);
                pace.begin_pass();
                (0..unseen).for_each(|_| pace.count_request());
                pace.end_pass(Instant::from_nanos(now), Instant::from_nanos(now + PASS));
                (unanswered, unseen, passes, now) = (unseen, 0, passes + 1, now + EXIT);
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
        let (requests, passes) = run(&mut Pace::default(), 128, 3000);
        assert!(requests > 2 * unpolled(3000) && passes < requests / 8, "{requests} {passes}");
    }

    #[test]
    fn a_shallow_queue_loses_next_to_nothing_by_the_tries() {
        for depth in 1..32 {
            let (requests, _) = run(&mut Pace::default(), depth, 3000);
            assert!(requests > unpolled(3000) / 100 * 98, "{requests} at depth {depth}");
        }
    }

    #[test]
    fn sparse_requests_are_never_held() {
        let (requests, passes) = run(&mut Pace::default(), 32, 70_000);
        assert!(requests.abs_diff(unpolled(70_000)) <= 1 && passes >= 2 * requests - 2);
    }

    #[test]
    fn a_stream_is_found_again_after_a_shallow_spell() {
        let mut pace = Pace::default();
        run(&mut pace, 1, 3000);
        assert!(run(&mut pace, 128, 3000).0 > 2 * unpolled(3000));
    }

    #[test]
    fn a_guest_that_waits_is_told_at_once_and_one_that_stops_is_left_alone() {
        let mut pace = Pace::default();
        run(&mut pace, 128, 3000);
        pace.poll(true);
        assert_eq!((pace.begin_pass(), pace.deadline()), (false, Instant::NEVER));

        let polls = core::iter::from_fn(|| {
            let is_quiet = pace.begin_pass();
            pace.end_pass(pace.ends, pace.ends);
            is_quiet.then(|| assert_ne!(pace.deadline(), Instant::NEVER))
        });
        assert!(polls.take(99).count() <= usize::from(AMPLE_LEAD) + 1);
        assert_eq!(pace.deadline(), Instant::NEVER);
    }
}
