//! What the timers share: crystal oscillators, and the reinjection of missed ticks.

use core::num::NonZeroU64;

use hardtack_types::Instant;
use hardtack_types::snapshot;

/// Nanoseconds in a second.
pub(crate) const SECOND: u64 = 1_000_000_000;

/// A rate limit: the fewest nanoseconds between two interrupts of a periodic timer, whatever the
/// guest asks for.
pub(crate) const MIN_PERIOD: u64 = 100_000;

/// The instant `nanos` after `start`.
#[inline]
pub(crate) fn later(start: Instant, nanos: u64) -> Instant {
    Instant::from_nanos(start.as_nanos().saturating_add(nanos))
}

/// An oscillator of under a gigahertz that started with the guest's clock.
#[derive(Clone, Copy)]
pub(crate) struct Crystal(NonZeroU64);

impl Crystal {
    pub const fn from_hz(hz: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(hz.saturating_sub(1)))
    }

    /// The cycles completed by `now`.
    pub fn cycles(self, now: Instant) -> u64 {
        let (nanos, hz) = (now.as_nanos(), self.0.get());
        let fraction = (nanos % SECOND).saturating_mul(hz) / SECOND;
        (nanos / SECOND).saturating_mul(hz).saturating_add(fraction)
    }

    /// The first instant at which `cycles` are complete.
    pub fn instant(self, cycles: u64) -> Instant {
        let fraction = (cycles % self.0).saturating_mul(SECOND).div_ceil(self.0.get());
        Instant::from_nanos((cycles / self.0).saturating_mul(SECOND).saturating_add(fraction))
    }
}

/// The ticks of a periodic timer that are not yet delivered.
///
/// A guest that counts ticks loses time for each one that merges with the next while its vCPU is
/// held up. So up to a second's worth are kept, and reinjected at twice the timer's rate.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    missed: u64,
    not_before: Instant,
}

snapshot!(Backlog { missed, not_before });

impl Backlog {
    /// Adds `ticks` of `period` nanoseconds and says whether to deliver one now. While the last is
    /// not `taken`, the next waits and the deadline comes round again: a guest can take an
    /// interrupt without an exit, so no other event is sure to restart the timer.
    pub fn reinject(&mut self, ticks: u64, period: u64, taken: bool, now: Instant) -> bool {
        let limit = SECOND.div_ceil(period.max(MIN_PERIOD));
        self.missed = self.missed.saturating_add(ticks).min(limit);
        if self.missed == 0 || now < self.not_before {
            return false;
        }
        self.not_before = later(now, (period / 2).max(MIN_PERIOD));
        self.missed = self.missed.saturating_sub(taken.into());
        taken
    }

    /// When to call [`Self::reinject`], for a timer that next ticks at `next`.
    #[inline]
    pub fn deadline(&self, next: Instant) -> Instant {
        if self.missed == 0 { next.max(self.not_before) } else { self.not_before }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn micros(micros: u64) -> Instant {
        Instant::from_nanos(micros * 1000)
    }

    proptest! {
        #[test]
        fn a_cycle_ends_at_its_instant_and_no_sooner(
            hz in 1..SECOND,
            seconds in 0..1_u64 << 33,
            extra in 1..SECOND,
        ) {
            let (crystal, cycles) = (Crystal::from_hz(hz), seconds * hz + extra);
            let at = crystal.instant(cycles);
            prop_assert_eq!(crystal.cycles(at), cycles);
            prop_assert_eq!(crystal.cycles(Instant::from_nanos(at.as_nanos() - 1)), cycles - 1);
        }
    }
}
