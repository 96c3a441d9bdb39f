//! The lockup detector: the CPUs check each other, and the chipset's watchdog checks them all.
//!
//! A CPU beats at each step of a task, and at each exit that concerns a guest's APIC. Whichever one
//! finds that a check is due runs it: the services' CPU sets its timer for that, and the others
//! step in only when it is late. So a guest's CPU is interrupted only after half the timeout in
//! silence.

use core::fmt;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use hardtack_types::Instant;
use spin::Once;

use crate::apic::LocalApic;
use crate::fatal::fatal;
use crate::heartbeat::{CHECKS, Health};
use crate::percpu::{self, PerCpu};
use crate::watchdog;

static TIMEOUT: Once<Duration> = Once::new();
static NEXT_CHECK: AtomicU64 = AtomicU64::new(Instant::NEVER.as_nanos());

/// From `now` on, a monitored CPU that is silent for `timeout` is a fatal error.
pub(crate) fn start(timeout: Duration, now: Instant) {
    TIMEOUT.call_once(|| timeout);
    NEXT_CHECK.store(now.as_nanos(), Relaxed);
}

/// When some CPU must next [run the lockup check](hardtack_cpu::Platform::keep_watch).
#[inline]
pub fn next_lockup_check() -> Instant {
    Instant::from_nanos(NEXT_CHECK.load(Relaxed))
}

#[cold]
pub(crate) fn check(now: Instant) {
    let Some(&timeout) = TIMEOUT.get() else { return };
    let next = now.after(timeout.checked_div(CHECKS.into()).unwrap_or_default());
    let claim = |due| (due <= now.as_nanos()).then_some(next.as_nanos());
    if NEXT_CHECK.try_update(Relaxed, Relaxed, claim).is_err() {
        return;
    }
    watchdog::feed();
    for cpu in percpu::all() {
        match cpu.heartbeat.check() {
            Health::Alive => {}
            Health::Quiet => LocalApic::current().kick(cpu.id),
            Health::Stuck => report_lockup(cpu, timeout),
        }
    }
}

fn report_lockup(cpu: &PerCpu, timeout: Duration) -> ! {
    // This is formatted after the other CPUs have been stopped.
    let place = fmt::from_fn(|f| match cpu.stopped_at() {
        Some((rip, image)) => write!(f, "rip {rip:x} (loaded at {image:x})"),
        None => f.write_str("it takes no NMI either"),
    });
    fatal(format_args!(
        "the CPU with APIC ID {} has not answered for {} s: this is a bug in the host or a fault of \
         the hardware: report it with these lines\n{place}",
        cpu.id.0,
        timeout.as_secs()
    ))
}
