//! What follows a press of the machine's power button, and when.

use core::time::Duration;

use hardtack_types::Instant;

/// How long guests that were stopped by force have to park, and the console to say so.
const LAST_WORDS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Press every guest's button.
    Ask,
    /// Stop those that still run.
    Force,
    /// Wait for nobody.
    Abandon,
}

pub(crate) struct Shutdown {
    pub grace: Duration,
    next: Step,
    /// When the next step is, once the first has been taken.
    pub due: Instant,
}

impl Shutdown {
    pub fn new(grace: Duration) -> Self {
        Self { grace, next: Step::Ask, due: Instant::NEVER }
    }

    /// The step to take now. Further presses hurry nothing, as buttons bounce and BMCs retry.
    pub fn step(&mut self, pressed: bool, now: Instant) -> Option<Step> {
        let step = self.next;
        (self.next, self.due) = match step {
            Step::Ask if pressed => (Step::Force, now.after(self.grace)),
            _ if now < self.due => return None,
            _ => (Step::Abandon, now.after(LAST_WORDS)),
        };
        Some(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_waits_its_time_however_often_the_button_is_pressed() {
        let mut shutdown = Shutdown::new(Duration::from_secs(30));
        let at = |second| Instant::ZERO.after(Duration::from_secs(second));
        let steps = (0..60).filter_map(|s| Some((s, shutdown.step(s >= 7, at(s))?)));
        assert_eq!(Vec::from_iter(steps), [(7, Step::Ask), (37, Step::Force), (52, Step::Abandon)]);
    }
}
