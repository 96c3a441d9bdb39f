//! Whose turn it is: that of the task that has used the least time.

use hardtack_types::Instant;

use super::Poll;

/// How far ahead of another a task may get, in nanoseconds. It is also the head start of one that
/// wakes, which therefore runs at once unless it has just had its share.
const LEAD: u64 = 2_000_000;

/// One task's use of the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    used: u64,
    wish: Poll,
}

impl Default for Account {
    fn default() -> Self {
        Self { used: 0, wish: Poll::Again }
    }
}

impl Account {
    pub fn is_done(&self) -> bool {
        self.wish == Poll::Done
    }

    /// It ran for `nanos`, and then wished for this.
    pub fn charge(&mut self, nanos: u64, wish: Poll) {
        let forfeit = if wish == Poll::Yield { LEAD } else { 0 };
        *self = Self { used: self.used.saturating_add(nanos).saturating_add(forfeit), wish };
    }

    /// When it wants to run.
    fn due(&self, ringing: bool) -> Instant {
        match self.wish {
            Poll::Sleep(_) if ringing => Instant::ZERO,
            Poll::Sleep(at) | Poll::Nap(at) => at,
            Poll::Again | Poll::Yield => Instant::ZERO,
            Poll::Done => Instant::NEVER,
        }
    }
}

#[derive(Default)]
pub struct Turns {
    current: Option<usize>,
    /// The most that the neediest task has been seen to have used. Sleep earns no credit below it.
    floor: u64,
}

impl Turns {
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
            account.used = account.used.max(self.floor.saturating_sub(LEAD));
            let entry = (account.used, index);
            if self.current == Some(index) {
                current = Some(entry);
            } else {
                second = second.min(least.map_or(u64::MAX, |least| least.0.max(entry.0)));
                least = Some(least.map_or(entry, |least| least.min(entry)));
            }
        }
        let used = |entry: Option<(u64, usize)>| entry.map_or(u64::MAX, |(used, _)| used);
        let (chosen, rival) = if used(current) < used(least).saturating_add(LEAD) {
            (current, used(least))
        } else {
            (least, second.min(used(current)))
        };
        self.current = chosen.map(|(_, index)| index);
        if chosen.is_some() {
            self.floor = self.floor.max(used(chosen).min(rival));
        }
        if rival != u64::MAX {
            let slice = rival.saturating_add(LEAD).saturating_sub(used(chosen));
            next_due = next_due.min(Instant::from_nanos(now.as_nanos().saturating_add(slice)));
        }
        (self.current, next_due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn pick(turns: &mut Turns, accounts: &mut [Account], now: u64) -> (Option<usize>, u64) {
        let accounts = accounts.iter_mut().map(|account| (account, false));
        let (next, until) = turns.pick(accounts, Instant::from_nanos(now));
        (next, until.as_nanos())
    }

    #[test]
    fn a_task_alone_has_no_time_limit() {
        assert_eq!(pick(&mut Turns::default(), &mut [Account::default()], 5), (Some(0), u64::MAX));
    }

    #[test]
    fn an_idle_cpu_sleeps_until_the_nearest_deadline_or_a_doorbell() {
        let at = Instant::from_nanos;
        let mut accounts = [Poll::Nap(at(7)), Poll::Sleep(at(9)), Poll::Done]
            .map(|wish| Account { used: 0, wish });
        let mut turns = Turns::default();
        assert_eq!(pick(&mut turns, &mut accounts, 5), (None, 7));
        assert_eq!(turns.pick(accounts.iter_mut().map(|a| (a, true)), at(5)), (Some(1), at(7)));
    }

    #[test]
    fn busy_tasks_share_evenly_and_a_sleeper_wakes_on_time() {
        let (mut turns, mut accounts) = (Turns::default(), [Account::default(); 4]);
        let (mut now, mut ran, mut alarm) = (0, [0; 4], 0);
        while now < 3000 * MS {
            let (Some(next), until) = pick(&mut turns, &mut accounts, now) else { panic!("idle") };
            assert!(until > now && until - now <= 3 * LEAD);
            let (nanos, wish) = if next == 3 {
                assert!(alarm == 0 || now - alarm <= LEAD, "{} ns late", now - alarm);
                alarm = now + 17 * MS;
                (MS / 10, Poll::Sleep(Instant::from_nanos(alarm)))
            } else {
                (until - now, Poll::Again)
            };
            accounts[next].charge(nanos, wish);
            (now, ran[next]) = (now + nanos, ran[next] + nanos);
        }
        assert!(ran[..3].iter().all(|nanos| nanos.abs_diff(995 * MS) < 10 * MS), "{ran:?}");
    }

    #[test]
    fn a_long_sleep_earns_no_long_turn() {
        let (mut turns, mut accounts) = (Turns::default(), [Account::default(); 2]);
        accounts[0].charge(0, Poll::Sleep(Instant::from_nanos(1000 * MS)));
        accounts[1].charge(999 * MS, Poll::Again);
        assert_eq!(pick(&mut turns, &mut accounts, 999 * MS), (Some(1), 1000 * MS));
        assert_eq!(pick(&mut turns, &mut accounts, 1000 * MS), (Some(0), 1000 * MS + 2 * LEAD));
    }
}
