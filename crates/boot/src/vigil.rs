//! The CPUs watch each other, and the chipset watches them all.
//!
//! A CPU beats at each turn of a task, and at each exit that concerns a guest's APIC. Whichever one
//! finds that a look is due takes it: the console's sets its timer for that, and the others step in
//! only when it does not. So a guest's CPU is interrupted only after half the limit without a tick.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use core::time::Duration;

use hardtack_types::Instant;
use spin::Once;

use crate::apic::LocalApic;
use crate::fatal;
use crate::roster::{self, Entry};
use crate::watchdog::Watchdog;

/// Looks within the limit. Counting them, and not time, forgives a pause of the whole machine.
const LOOKS: u8 = 8;

struct Vigil {
    limit: Duration,
    chipset: Option<Watchdog>,
}

static VIGIL: Once<Vigil> = Once::new();
static NEXT_LOOK: AtomicU64 = AtomicU64::new(Instant::NEVER.as_nanos());

/// One CPU's signs of life.
pub(crate) struct Pulse {
    /// It has work, and so must answer.
    pub on_duty: AtomicBool,
    /// It has beaten since the last look.
    beaten: AtomicBool,
    /// Looks in a row that found no beat.
    missed: AtomicU8,
}

#[derive(Debug, PartialEq, Eq)]
enum Finding {
    Well,
    Quiet,
    Lost,
}

impl Pulse {
    pub const fn new() -> Self {
        Self {
            on_duty: AtomicBool::new(false),
            beaten: AtomicBool::new(false),
            missed: AtomicU8::new(0),
        }
    }

    #[inline(always)]
    pub fn beat(&self) {
        self.beaten.store(true, Relaxed);
    }

    fn feel(&self) -> Finding {
        let is_silent = !self.beaten.swap(false, Relaxed) && self.on_duty.load(Relaxed);
        let missed = if is_silent { self.missed.load(Relaxed).saturating_add(1) } else { 0 };
        self.missed.store(missed, Relaxed);
        match missed {
            LOOKS.. => Finding::Lost,
            _ if missed >= LOOKS / 2 => Finding::Quiet,
            _ => Finding::Well,
        }
    }
}

/// From `now` on, a CPU on duty that is silent for `limit` is a fatal error.
pub(crate) fn begin(limit: Duration, chipset: Option<Watchdog>, now: Instant) {
    VIGIL.call_once(|| Vigil { limit, chipset }).chipset.iter().for_each(Watchdog::start);
    NEXT_LOOK.store(now.as_nanos(), Relaxed);
}

/// The chipset's watchdog, if that was started.
pub(crate) fn chipset() -> Option<&'static Watchdog> {
    VIGIL.get()?.chipset.as_ref()
}

/// When some CPU must next [keep watch](hardtack_cpu::Platform::keep_watch).
#[inline]
pub fn next_look() -> Instant {
    Instant::from_nanos(NEXT_LOOK.load(Relaxed))
}

#[cold]
pub(crate) fn look(now: Instant) {
    let Some(Vigil { limit, chipset }) = VIGIL.get() else { return };
    let next = now.after(limit.checked_div(LOOKS.into()).unwrap_or_default());
    let claim = |due| (due <= now.as_nanos()).then_some(next.as_nanos());
    if NEXT_LOOK.try_update(Relaxed, Relaxed, claim).is_err() {
        return;
    }
    chipset.iter().for_each(Watchdog::feed);
    for entry in roster::all() {
        match entry.pulse.feel() {
            Finding::Well => {}
            Finding::Quiet => LocalApic::current().kick(entry.id),
            Finding::Lost => lost(entry, *limit),
        }
    }
}

fn lost(entry: &Entry, limit: Duration) -> ! {
    // This is formatted after the other CPUs have been stopped.
    let place = fmt::from_fn(|f| match entry.stopped_at() {
        Some((rip, image)) => write!(f, "rip {rip:x} (loaded at {image:x})"),
        None => f.write_str("it takes no NMI either"),
    });
    fatal(format_args!(
        "the CPU with APIC ID {} has not answered for {} s: this is a bug in the host or a fault of \
         the hardware: report it with these lines\n{place}",
        entry.id.0,
        limit.as_secs()
    ))
}

#[cfg(test)]
mod tests {
    use super::Finding::*;
    use super::*;

    #[test]
    fn silence_on_duty_brings_interrupts_and_then_the_end() {
        let pulse = Pulse::new();
        assert!((0..300).all(|_| pulse.feel() == Well));
        pulse.on_duty.store(true, Relaxed);
        assert_eq!([(); 7].map(|()| pulse.feel()), [Well, Well, Well, Quiet, Quiet, Quiet, Quiet]);
        pulse.beat();
        assert_eq!([(); 9].map(|()| pulse.feel())[3..], [Well, Quiet, Quiet, Quiet, Quiet, Lost]);
    }
}
