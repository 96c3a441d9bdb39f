//! Points in time.

use core::time::Duration;

/// Nanoseconds since a clock began: the guest's power-on for its devices, the machine's for the
/// host. The range is 584 years, and arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    /// The clock's beginning. As a deadline: at once.
    pub const ZERO: Self = Self(0);
    /// As a deadline: none. The nearest of several deadlines is their `min`.
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant `nanos` after the clock began.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock began.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The instant `delay` later.
    pub fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX)))
    }

    /// The time since `earlier`, or zero if that is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
