//! Judging one boot of an image on trial.

use core::time::Duration;

/// How one guest is doing.
#[derive(Clone, Copy)]
pub enum Health {
    NotReady,
    /// It has been ready for this long, or has been stopped for good with no failure.
    Ready(Duration),
    /// It has failed for good.
    Failed,
}

/// Each number is the index of a guest that is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Late(usize),
    Failed(usize),
}

#[derive(Clone, Copy)]
pub struct Trial {
    /// How long every guest must be ready without a break.
    pub ready_for: Duration,
    /// By when that must have begun.
    pub deadline: Duration,
}

impl Trial {
    /// The verdict, if there is one when the guests have run for this long.
    pub fn judge(self, guests: impl Iterator<Item = Health>, elapsed: Duration) -> Option<Verdict> {
        let (overdue, mut verdict) = (elapsed.checked_sub(self.deadline), Some(Verdict::Passed));
        for (index, health) in guests.enumerate() {
            let ready = match health {
                Health::Failed => return Some(Verdict::Failed(index)),
                Health::Ready(time) if time >= self.ready_for => continue,
                Health::Ready(time) => Some(time),
                Health::NotReady => None,
            };
            if ready < overdue {
                return Some(Verdict::Late(index));
            }
            verdict = None;
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::*;

    fn judge(guests: &[Health], second: u64) -> Option<Verdict> {
        let [ready_for, deadline, elapsed] = [60, 300, second].map(Duration::from_secs);
        Trial { ready_for, deadline }.judge(guests.iter().copied(), elapsed)
    }

    #[test]
    fn every_guest_must_stay_ready_from_before_the_deadline() {
        let [short, long] = [59, 60].map(|seconds| Ready(Duration::from_secs(seconds)));
        assert_eq!(judge(&[long, long], 60), Some(Verdict::Passed));
        assert_eq!([judge(&[long, NotReady], 299), judge(&[short, long], 359)], [None; 2]);
        assert_eq!(judge(&[long, NotReady], 300), Some(Verdict::Late(1)));
        assert_eq!(judge(&[short, long], 360), Some(Verdict::Late(0)), "it restarted unseen");
        assert_eq!(judge(&[NotReady, Failed], 0), Some(Verdict::Failed(1)));
    }
}
