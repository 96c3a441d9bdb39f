//! Exponential backoff between the restarts of a guest that keeps stopping.

use core::time::Duration;

use hardtack_manifest::Supervision;

/// A boot that has been ready for this long ends a run of failures.
const STABLE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(crate) struct Backoff {
    /// Restarts since the last stable boot.
    failures: u32,
}

impl Backoff {
    /// The pause after a boot that was `ready_for` so long: none, then 1, 2, 4... seconds up to the
    /// policy's cap. `None` is to give up.
    pub fn next(&mut self, ready_for: Duration, policy: &Supervision) -> Option<Duration> {
        let failures = if ready_for >= STABLE { 0 } else { self.failures };
        self.failures = failures.saturating_add(1);
        let pause = Duration::from_secs(2u64.saturating_pow(failures) / 2).min(policy.backoff);
        policy.max_restarts.is_none_or(|most| failures < most.into()).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(policy: &Supervision, ready_for: &[u64]) -> Vec<Option<u64>> {
        let mut backoff = Backoff::default();
        let pause = |&seconds| backoff.next(Duration::from_secs(seconds), policy);
        ready_for.iter().map(pause).map(|pause| pause.map(|pause| pause.as_secs())).collect()
    }

    #[test]
    fn pauses_double_up_to_the_cap_and_a_steady_boot_starts_them_over() {
        let found = pauses(&Supervision::default(), &[0, 0, 0, 0, 299, 0, 0, 0, 0, 300, 0]);
        assert_eq!(found, [0, 1, 2, 4, 8, 16, 32, 60, 60, 0, 1].map(Some));
    }

    #[test]
    fn it_gives_up_only_when_told_to() {
        let policy = Supervision { max_restarts: Some(2), ..Supervision::default() };
        assert_eq!(pauses(&policy, &[0, 0, 300, 0, 0]), [Some(0), Some(1), Some(0), Some(1), None]);

        let (mut saturated, policy) = (Backoff { failures: u32::MAX - 1 }, Supervision::default());
        assert!((0..3).all(|_| saturated.next(Duration::ZERO, &policy) == Some(policy.backoff)));
    }
}
