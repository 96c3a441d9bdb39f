//! Time from the time-stamp counter.

use core::time::Duration;

use hardtack_types::Instant;

const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// The ratios are fixed-point numbers with this many bits of fraction.
const FRACTION: u32 = 48;
/// A TSC up to this far below a clock's origin counts as lagging, not as having wrapped to a
/// century ahead.
const SKEW: u64 = 1 << 52;

/// Converts between the TSC, which all CPUs share, and the host's nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    hz: u64,
    origin: u64,
    nanos_per_tick: u64,
    ticks_per_nano: u64,
}

impl Clock {
    /// A clock that starts when a TSC of `hz` reads `origin`.
    pub fn new(hz: u64, origin: u64) -> Self {
        let ratio = |of: u128, per: u128| {
            (of << FRACTION).checked_div(per).and_then(|n| n.try_into().ok()).unwrap_or(u64::MAX)
        };
        Self {
            hz,
            origin,
            nanos_per_tick: ratio(NANOS_PER_SECOND, hz.into()),
            ticks_per_nano: ratio(hz.into(), NANOS_PER_SECOND),
        }
    }

    /// The TSC now.
    #[inline]
    pub fn tsc() -> u64 {
        // SAFETY: every 64-bit CPU has the instruction, and it touches no memory.
        unsafe { core::arch::x86_64::_rdtsc() }
    }

    /// The TSC, read after all earlier loads. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline]
    pub fn ordered_tsc() -> u64 {
        // SAFETY: a fence.
        unsafe { core::arch::asm!("lfence", options(nostack, preserves_flags)) };
        Self::tsc()
    }

    /// What the TSC read `time` ago. It wraps if the TSC has not run that long.
    pub fn tsc_before(&self, time: Duration) -> u64 {
        Self::tsc().wrapping_sub(self.ticks(Instant::ZERO.after(time).as_nanos()))
    }

    /// The TSC's frequency.
    pub fn hz(&self) -> u64 {
        self.hz
    }

    /// What the TSC read when it started. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn origin(&self) -> u64 {
        self.origin
    }

    /// The time now.
    #[inline]
    pub fn now(&self) -> Instant {
        self.at(Self::tsc())
    }

    /// The time at which the TSC reads `tsc`.
    #[inline]
    pub fn at(&self, tsc: u64) -> Instant {
        let ticks = tsc.wrapping_sub(self.origin);
        Instant::from_nanos(if ticks > SKEW.wrapping_neg() { 0 } else { self.nanos(ticks) })
    }

    /// Converts `ticks` to nanoseconds, rounding down.
    #[inline]
    pub fn nanos(&self, ticks: u64) -> u64 {
        scale(ticks, self.nanos_per_tick)
    }

    /// Converts `nanos` to ticks, rounding up. The error grows with the value, so convert the time
    /// that is left, not the deadline.
    #[inline]
    pub fn ticks(&self, nanos: u64) -> u64 {
        scale(nanos.saturating_add(1), self.ticks_per_nano).saturating_add(1)
    }
}

#[inline]
fn scale(value: u64, ratio: u64) -> u64 {
    (u128::from(value).wrapping_mul(ratio.into()) >> FRACTION).try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CENTURY: u64 = 100 * 365 * 86_400;

    proptest! {
        #[test]
        fn a_century_is_right_to_a_millisecond(hz in 100_000_000..5_000_000_000u64) {
            let nanos = Clock::new(hz, 5).at(5 + hz * CENTURY).as_nanos();
            prop_assert!(nanos.abs_diff(CENTURY * 1_000_000_000) < 1_000_000);
        }

        #[test]
        fn time_goes_on_across_the_wrap_and_never_back(origin: u64, ticks in 0..1u64 << 62) {
            let clock = Clock::new(1_000_000_000, origin);
            prop_assert_eq!(clock.at(origin.wrapping_add(ticks)).as_nanos(), ticks);
            prop_assert_eq!(clock.at(origin.wrapping_sub(ticks >> 20)), Instant::ZERO);
        }

        #[test]
        fn a_timer_never_ends_early(
            hz in 100_000_000..6_000_000_000u64, now in 0..1u64 << 60, wait in 0..1u64 << 40,
        ) {
            let clock = Clock::new(hz, 0);
            let waited = clock.at(now + clock.ticks(wait)).as_nanos() - clock.at(now).as_nanos();
            prop_assert!((wait..wait + 20).contains(&waited));
        }
    }
}
