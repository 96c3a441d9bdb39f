//! What follows a press of the machine's power button, and when.

use core::time::Duration;

use hardtack_types::Instant;

/// A guest that is still booting misses a press, and one that is shutting down ignores another.
const REPEAT: Duration = Duration::from_secs(5);
/// How long guests that were stopped by force have to park, and the console to say so.
const LAST_WORDS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Press every guest's button.
    Ask,
    AskAgain,
    /// Stop those that still run.
    Force,
    /// Wait for nobody.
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

    /// The step to take now. Further presses hurry nothing, as buttons bounce and BMCs retry.
    pub fn step(&mut self, pressed: bool, now: Instant) -> Option<Step> {
        let step = match self.last {
            None if pressed => {
                self.grace_ends = now.after(self.grace);
                Step::Ask
            }
            _ if now < self.due => return None,
            Some(Step::Force | Step::Abandon) => Step::Abandon,
            _ if now < self.grace_ends => Step::AskAgain,
            _ => Step::Force,
        };
        self.due = match step {
            Step::Ask | Step::AskAgain => now.after(REPEAT).min(self.grace_ends),
            Step::Force | Step::Abandon => now.after(LAST_WORDS),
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
    fn each_step_waits_its_time_however_often_the_button_is_pressed() {
        let mut shutdown = Shutdown::new(Duration::from_secs(12));
        let at = |second| Instant::ZERO.after(Duration::from_secs(second));
        let steps = (0..40).filter_map(|s| Some((s, shutdown.step(s >= 7, at(s))?)));
        let expected = [(7, Ask), (12, AskAgain), (17, AskAgain), (19, Force), (34, Abandon)];
        assert_eq!(Vec::from_iter(steps), expected);
    }
}
