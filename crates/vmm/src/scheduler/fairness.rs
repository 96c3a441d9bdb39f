//! Fair sharing by virtual run time: the runnable task that has used the least goes next.

use hardtack_types::Instant;

use super::task::Poll;

/// How far ahead of another a task may get, in nanoseconds. It is also the head start of one that
/// wakes, which therefore runs at once unless it has just had its share.
const GRANULARITY: u64 = 2_000_000;

/// One task's use of the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    used: u64,
    poll: Poll,
}

impl Default for Account {
    fn default() -> Self {
        Self { used: 0, poll: Poll::Again }
    }
}

impl Account {
    pub fn is_done(&self) -> bool {
        self.poll == Poll::Done
    }

    /// Records that the task ran for `nanos`, and then returned `poll`.
    pub fn charge(&mut self, nanos: u64, poll: Poll) {
        let penalty = if poll == Poll::Yield { GRANULARITY } else { 0 };
        *self = Self { used: self.used.saturating_add(nanos).saturating_add(penalty), poll };
    }

    /// When the task becomes runnable.
    fn due(&self, ringing: bool) -> Instant {
        match self.poll {
            Poll::Sleep(_) if ringing => Instant::ZERO,
            Poll::Sleep(at) | Poll::Nap(at) => at,
            Poll::Again | Poll::Yield => Instant::ZERO,
            Poll::Done => Instant::NEVER,
        }
    }
}

#[derive(Default)]
pub struct RunQueue {
    current: Option<usize>,
    /// The least use among runnable tasks, which never falls. A task that wakes starts near it, so
    /// that sleep earns no credit.
    min_used: u64,
}

impl RunQueue {
    /// Given each task's account and whether its doorbell rings: who runs, and until when.
    pub fn pick<'a>(
        &mut self,
        accounts: impl Iterator<Item = (&'a mut Account, bool)>,
        now: Instant,
    ) -> (Option<usize>, Instant) {
        let mut next_due = Instant::NEVER;
        // The use of the current task, and the two least of the others'.
        let (mut current, mut least, mut second) = (None, None::<(u64, usize)>, u64::MAX);
        for (index, (account, ringing)) in accounts.enumerate() {
            let due = account.due(ringing);
            if due > now {
                next_due = next_due.min(due);
                continue;
            }
            account.used = account.used.max(self.min_used.saturating_sub(GRANULARITY));
            let entry = (account.used, index);
            if self.current == Some(index) {
                current = Some(entry);
            } else {
                second = second.min(least.map_or(u64::MAX, |least| least.0.max(entry.0)));
                least = Some(least.map_or(entry, |least| least.min(entry)));
            }
        }
        let used = |entry: Option<(u64, usize)>| entry.map_or(u64::MAX, |(used, _)| used);
        let (chosen, runner_up) = if used(current) < used(least).saturating_add(GRANULARITY) {
            (current, used(least))
        } else {
            (least, second.min(used(current)))
        };
        self.current = chosen.map(|(_, index)| index);
        if chosen.is_some() {
            self.min_used = self.min_used.max(used(chosen).min(runner_up));
        }
        if runner_up != u64::MAX {
            let slice = runner_up.saturating_add(GRANULARITY).saturating_sub(used(chosen));
            next_due = next_due.min(Instant::from_nanos(now.as_nanos().saturating_add(slice)));
        }
        (self.current, next_due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn pick(queue: &mut RunQueue, accounts: &mut [Account], now: u64) -> (Option<usize>, u64) {
        let accounts = accounts.iter_mut().map(|account| (account, false));
        let (next, until) = queue.pick(accounts, Instant::from_nanos(now));
        (next, until.as_nanos())
    }

    #[test]
    fn a_task_alone_has_no_time_limit() {
        assert_eq!(
            pick(&mut RunQueue::default(), &mut [Account::default()], 5),
            (Some(0), u64::MAX)
        );
    }

    #[test]
    fn an_idle_cpu_sleeps_until_the_nearest_deadline_or_a_doorbell() {
        let at = Instant::from_nanos;
        let mut accounts = [Poll::Nap(at(7)), Poll::Sleep(at(9)), Poll::Done]
            .map(|poll| Account { used: 0, poll });
        let mut queue = RunQueue::default();
        assert_eq!(pick(&mut queue, &mut accounts, 5), (None, 7));
        assert_eq!(queue.pick(accounts.iter_mut().map(|a| (a, true)), at(5)), (Some(1), at(7)));
    }

    #[test]
    fn busy_tasks_share_evenly_and_a_sleeper_wakes_on_time() {
        let (mut queue, mut accounts) = (RunQueue::default(), [Account::default(); 4]);
        let (mut now, mut ran, mut alarm) = (0, [0; 4], 0);
        while now < 3000 * MS {
            let (Some(next), until) = pick(&mut queue, &mut accounts, now) else { panic!("idle") };
            assert!(until > now && until - now <= 3 * GRANULARITY);
            let (nanos, poll) = if next == 3 {
                assert!(alarm == 0 || now - alarm <= GRANULARITY, "{} ns late", now - alarm);
                alarm = now + 17 * MS;
                (MS / 10, Poll::Sleep(Instant::from_nanos(alarm)))
            } else {
                (until - now, Poll::Again)
            };
            accounts[next].charge(nanos, poll);
            (now, ran[next]) = (now + nanos, ran[next] + nanos);
        }
        assert!(ran[..3].iter().all(|nanos| nanos.abs_diff(995 * MS) < 10 * MS), "{ran:?}");
    }

    #[test]
    fn a_long_sleep_earns_no_long_turn() {
        let (mut queue, mut accounts) = (RunQueue::default(), [Account::default(); 2]);
        accounts[0].charge(0, Poll::Sleep(Instant::from_nanos(1000 * MS)));
        accounts[1].charge(999 * MS, Poll::Again);
        assert_eq!(pick(&mut queue, &mut accounts, 999 * MS), (Some(1), 1000 * MS));
        assert_eq!(
            pick(&mut queue, &mut accounts, 1000 * MS),
            (Some(0), 1000 * MS + 2 * GRANULARITY)
        );
    }
}
