//! The steps by which one guest is shut down, and when.

use core::time::Duration;

use hardtack_types::Instant;

/// A guest that is still booting misses a press, and one that is shutting down ignores another.
const PRESS_INTERVAL: Duration = Duration::from_secs(5);
/// How long a guest that was stopped by force has to park, and the console to say so.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Press its button.
    Ask,
    /// Stop it.
    Force,
    /// Wait for it no longer.
    Abandon,
}

pub(crate) struct Shutdown {
    pub grace: Duration,
    last: Option<Step>,
    grace_ends: Instant,
    /// When the next step is, once the first has been taken.
    pub due: Instant,
}

impl Shutdown {
    pub fn new(grace: Duration) -> Self {
        Self { grace, last: None, grace_ends: Instant::NEVER, due: Instant::NEVER }
    }

    pub fn is_abandoned(&self) -> bool {
        self.last == Some(Step::Abandon)
    }

    /// The step to take now, if the shutdown has begun or `may_begin`.
    pub fn step(&mut self, may_begin: bool, now: Instant) -> Option<Step> {
        let step = match self.last {
            None if may_begin => {
                self.grace_ends = now.after(self.grace);
                Step::Ask
            }
            _ if now < self.due => return None,
            Some(Step::Force | Step::Abandon) => Step::Abandon,
            _ if now < self.grace_ends => Step::Ask,
            _ => Step::Force,
        };
        self.due = match step {
            Step::Ask => now.after(PRESS_INTERVAL).min(self.grace_ends),
            Step::Force => now.after(KILL_TIMEOUT),
            Step::Abandon => Instant::NEVER,
        };
        self.last = Some(step);
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    #[test]
    fn each_step_waits_its_time() {
        let mut shutdown = Shutdown::new(Duration::from_secs(12));
        let at = |second| Instant::ZERO.after(Duration::from_secs(second));
        let steps = (0..40).filter_map(|s| Some((s, shutdown.step(s >= 7, at(s))?)));
        let expected = [(7, Ask), (12, Ask), (17, Ask), (19, Force), (34, Abandon)];
        assert_eq!(Vec::from_iter(steps), expected);
    }
}
