//! The date, from a server's samples and the host's clock, which itself is never changed.
//!
//! What is estimated is the date at which the host's clock began. That seems to drift, by the error of
//! the clock's rate, so an alpha-beta filter follows both.

use core::time::Duration;

use hardtack_types::Instant;
use hardtack_types::snapshot;

/// A larger error is not slewed. If two samples in a row have one, the date is set anew.
const STEP: i128 = 128_000_000;
/// A sample is ignored if its round trip took this much more than twice the best of the last few.
const JITTER: Duration = Duration::from_millis(1);
/// In parts per billion. It leaves room for a TSC that was calibrated badly.
const MAX_DRIFT: i128 = 5_000_000;
const BILLION: i128 = 1_000_000_000;

/// An estimate of the date.
#[derive(Default)]
pub struct Discipline {
    /// The nanoseconds since 1970 at which the clock began, as it seemed at that time.
    origin: Option<(i128, Instant)>,
    /// In parts per billion.
    drift: i128,
    round_trips: heapless::HistoryBuf<Duration, 8>,
    was_far_off: bool,
}

snapshot!(Discipline { origin, drift, was_far_off; round_trips });

fn nanos(time: Duration) -> i128 {
    time.as_nanos().cast_signed()
}

impl Discipline {
    /// The nanoseconds since 1970 at which the host's clock began, as it seems `now`.
    pub fn origin(&self, now: Instant) -> Option<u64> {
        self.predict(now)?.try_into().ok()
    }

    fn predict(&self, now: Instant) -> Option<i128> {
        let (origin, then) = self.origin?;
        Some(origin.saturating_add(nanos(now.since(then)).saturating_mul(self.drift) / BILLION))
    }

    /// Takes the times at which a question left and its answer came, and the server's two dates. Returns
    /// whether the date has been set anew.
    pub fn sample(
        &mut self,
        [sent, arrival]: [Instant; 2],
        [got, answered]: [Duration; 2],
    ) -> bool {
        let round_trip = arrival.since(sent).saturating_sub(answered.saturating_sub(got));
        let date = nanos(answered.saturating_add(round_trip.checked_div(2).unwrap_or_default()));
        let seen = date.saturating_sub(arrival.as_nanos().into());
        self.round_trips.write(round_trip);
        let best = self.round_trips.iter().min().copied().unwrap_or_default();
        let (Some(predicted), Some((_, then))) = (self.predict(arrival), self.origin) else {
            self.origin = Some((seen, arrival));
            return true;
        };
        if round_trip > best.saturating_mul(2).saturating_add(JITTER) {
            return false;
        }
        let error = seen.saturating_sub(predicted);
        let is_far_off = error.saturating_abs() > STEP;
        let steps = core::mem::replace(&mut self.was_far_off, is_far_off) && is_far_off;
        if steps {
            (self.origin, self.was_far_off) = (Some((seen, arrival)), false);
        } else if !is_far_off {
            let rate = error.saturating_mul(BILLION).checked_div(nanos(arrival.since(then)));
            self.drift =
                self.drift.saturating_add(rate.unwrap_or(0) / 4).clamp(-MAX_DRIFT, MAX_DRIFT);
            self.origin = Some((predicted.saturating_add(error / 2), arrival));
        }
        steps
    }
}
