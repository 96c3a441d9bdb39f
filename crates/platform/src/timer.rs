//! A CPU's one timer, which is programmed only when it may not be running to the right deadline.
//!
//! The clock cannot tell whether the timer is still armed. The timer fires early where its count is
//! too narrow or its rate was only measured, and under KVM, which emulates it on a clock that NTP
//! steers. So its interrupts are counted, and after any of them it is programmed again.

use core::sync::atomic::{AtomicU32, Ordering};

use hardtack_cpu::{Clock, msr};
use hardtack_types::Instant;

use crate::apic::LocalApic;

/// A one-shot timer, or a fake one.
pub(crate) trait OneShot {
    /// How many of its interrupts the CPU has taken.
    fn interrupts(&self) -> u32;
    /// Replaces the last deadline. [`Instant::NEVER`] stops the timer.
    fn program(&self, deadline: Instant);
}

/// The machine's clocks.
#[derive(Clone, Copy)]
pub(crate) struct Clocks {
    pub tsc: Clock,
    /// The APIC timer's rate, where TSC-deadline mode is missing or faulty.
    pub one_shot: Option<Clock>,
}

/// The timer of this CPU's local APIC.
pub(crate) struct ApicTimer {
    pub apic: LocalApic,
    pub clocks: Clocks,
    /// The interrupt's stub counts here.
    pub interrupts: &'static AtomicU32,
}

impl OneShot for ApicTimer {
    #[inline]
    fn interrupts(&self) -> u32 {
        self.interrupts.load(Ordering::Relaxed)
    }

    #[inline]
    fn program(&self, deadline: Instant) {
        let (clock, tsc) = (&self.clocks.tsc, Clock::tsc());
        let wanted = deadline != Instant::NEVER;
        let left = deadline.as_nanos().saturating_sub(clock.at(tsc).as_nanos());
        if let Some(timer) = &self.clocks.one_shot {
            let count = u32::try_from(timer.ticks(left)).unwrap_or(u32::MAX);
            self.apic.set_count(if wanted { count } else { 0 });
        } else {
            let at = if wanted { tsc.saturating_add(clock.ticks(left)) } else { 0 };
            // SAFETY: the CPU has this mode, or `one_shot` would have been measured.
            unsafe { msr::write(msr::TSC_DEADLINE, at) };
        }
    }
}

/// A timer, and how it was last programmed.
pub(crate) struct Timer<T> {
    pub hardware: T,
    deadline: Instant,
    /// The count of interrupts at that time.
    interrupts: u32,
}

impl<T: OneShot> Timer<T> {
    /// For `hardware` that is stopped.
    pub fn new(hardware: T) -> Self {
        Self { deadline: Instant::NEVER, interrupts: hardware.interrupts(), hardware }
    }

    /// Makes sure of an interrupt at `deadline` or before. The CPU's interrupts must be off.
    #[inline]
    pub fn set(&mut self, deadline: Instant) {
        let interrupts = self.hardware.interrupts();
        if deadline != self.deadline || interrupts != self.interrupts {
            (self.deadline, self.interrupts) = (deadline, interrupts);
            self.hardware.program(deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Fires whenever a test says, whatever the time.
    #[derive(Default)]
    struct FakeTimer {
        running_to: Cell<Option<Instant>>,
        is_pending: Cell<bool>,
        taken: Cell<u32>,
        writes: Cell<u32>,
    }

    impl OneShot for FakeTimer {
        fn interrupts(&self) -> u32 {
            self.taken.get()
        }

        fn program(&self, deadline: Instant) {
            self.running_to.set(Some(deadline).filter(|&at| at != Instant::NEVER));
            self.writes.update(|writes| writes + 1);
        }
    }

    #[test]
    fn no_order_of_early_and_stray_interrupts_loses_a_deadline() {
        let deadlines = [Instant::from_nanos(1000), Instant::from_nanos(2000), Instant::NEVER];
        for history in 0..6u32.pow(7) {
            let mut timer = Timer::new(FakeTimer::default());
            for step in (0..7).map(|n| history / 6u32.pow(n) % 6) {
                let FakeTimer { running_to, is_pending, taken, .. } = &timer.hardware;
                match step {
                    // It fires early, or an interrupt that was meant for the previous kernel comes.
                    3 => is_pending.set(running_to.take().is_some() || is_pending.get()),
                    4 => is_pending.set(true),
                    5 => taken.update(|count| count + u32::from(is_pending.take())),
                    _ => {
                        let deadline = deadlines[step as usize];
                        timer.set(deadline);
                        let FakeTimer { running_to, is_pending, .. } = &timer.hardware;
                        let runs_to = running_to.get().unwrap_or(Instant::NEVER);
                        assert!(runs_to == deadline || is_pending.get(), "history {history}");
                    }
                }
            }
        }
    }

    #[test]
    fn a_timer_that_still_runs_is_left_alone() {
        let mut timer = Timer::new(FakeTimer::default());
        (0..10).for_each(|_| timer.set(Instant::from_nanos(1000)));
        assert_eq!(timer.hardware.writes.get(), 1);
    }
}
