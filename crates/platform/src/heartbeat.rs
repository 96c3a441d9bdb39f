//! One CPU's heartbeat, as the lockup detector judges it.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

/// Checks within the timeout. Counting them, and not time, forgives a pause of the whole machine.
pub(crate) const CHECKS: u8 = 8;

pub(crate) struct Heartbeat {
    /// The CPU has tasks, and so must beat.
    pub is_monitored: AtomicBool,
    /// The CPU has beaten since the last check.
    has_beaten: AtomicBool,
    /// Checks in a row that found no beat.
    missed: AtomicU8,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Alive,
    /// Silent for half the timeout, and due an IPI.
    Quiet,
    Stuck,
}

impl Heartbeat {
    pub const fn new() -> Self {
        Self {
            is_monitored: AtomicBool::new(false),
            has_beaten: AtomicBool::new(false),
            missed: AtomicU8::new(0),
        }
    }

    #[inline(always)]
    pub fn beat(&self) {
        self.has_beaten.store(true, Relaxed);
    }

    pub fn check(&self) -> Health {
        let is_silent = !self.has_beaten.swap(false, Relaxed) && self.is_monitored.load(Relaxed);
        let missed = if is_silent { self.missed.load(Relaxed).saturating_add(1) } else { 0 };
        self.missed.store(missed, Relaxed);
        match missed {
            CHECKS.. => Health::Stuck,
            _ if missed >= CHECKS / 2 => Health::Quiet,
            _ => Health::Alive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::*;

    #[test]
    fn a_monitored_cpu_that_is_silent_is_quiet_and_then_stuck() {
        let heartbeat = Heartbeat::new();
        assert!((0..300).all(|_| heartbeat.check() == Alive));
        heartbeat.is_monitored.store(true, Relaxed);
        assert_eq!(
            [(); 7].map(|()| heartbeat.check()),
            [Alive, Alive, Alive, Quiet, Quiet, Quiet, Quiet]
        );
        heartbeat.beat();
        assert_eq!(
            [(); 9].map(|()| heartbeat.check())[3..],
            [Alive, Quiet, Quiet, Quiet, Quiet, Stuck]
        );
    }
}
