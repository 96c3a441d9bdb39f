//! Counting faults, and reporting them at a limited rate.
//!
//! Faults raise no interrupt: they are polled, so a device cannot take CPU time with them. A unit
//! may have room for only one, and a device that faults without end would hide all others. Such a
//! device is muted for a while.

use core::fmt;
use core::time::Duration;

use hardtack_types::Instant;

use crate::topology::Address;
use crate::unit::{Fault, Request};

/// How often faults are to be polled. Each poll gives at most one [`Report`].
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two reports of one requester, unless the second is of a storm.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// Faults at this many polls in a row are a storm.
const STORM_POLLS: u8 = 5;
const MUTE_TIME: Duration = Duration::from_secs(60);
/// When more requesters than this have faulted, the one that has been quiet longest is forgotten.
const SOURCES: usize = 32;

/// A requester's latest fault. It displays as a line for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    requester: Address,
    fault: Fault,
    /// How many of its faults the unit has recorded.
    count: u32,
    is_muted: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault.request {
            Request::Read(at) => write!(f, "blocked a read of {at:#x}"),
            Request::Write(at) => write!(f, "blocked a write to {at:#x}"),
            Request::Interrupt => f.write_str("blocked an interrupt"),
            Request::Other => f.write_str("blocked a request"),
        }?;
        write!(f, " by {} (fault {}, code {:#x})", self.requester, self.count, self.fault.code)?;
        if self.is_muted {
            write!(f, "; a storm, muted for {} s", MUTE_TIME.as_secs())?;
        }
        Ok(())
    }
}

struct Source {
    unit: usize,
    report: Report,
    is_unreported: bool,
    next_report: Instant,
    has_just_faulted: bool,
    /// The polls in a row at which it had faulted.
    streak: u8,
    unmute_at: Instant,
}

#[derive(Default)]
pub struct FaultLog(heapless::Vec<Source, SOURCES>);

impl FaultLog {
    pub fn record(&mut self, unit: usize, segment: u16, fault: Fault) {
        let requester = Address { segment, number: fault.requester };
        let is_it =
            |source: &&mut Source| (source.unit, source.report.requester) == (unit, requester);
        if let Some(source) = self.0.iter_mut().find(is_it) {
            source.report.fault = fault;
            source.report.count = source.report.count.saturating_add(1);
            (source.is_unreported, source.has_just_faulted) = (true, true);
            return;
        }
        let new = Source {
            unit,
            report: Report { requester, fault, count: 1, is_muted: false },
            is_unreported: true,
            next_report: Instant::ZERO,
            has_just_faulted: true,
            streak: 0,
            unmute_at: Instant::NEVER,
        };
        if let Err(new) = self.0.push(new) {
            let idle = self.0.iter_mut().filter(|old| !old.is_unreported && !old.report.is_muted);
            if let Some(old) = idle.min_by_key(|old| old.next_report) {
                *old = new;
            }
        }
    }

    /// Ends a poll. `mute` gets a unit, a requester, and whether that is to be muted.
    pub fn finish(
        &mut self,
        now: Instant,
        mut mute: impl FnMut(usize, u16, bool),
    ) -> Option<Report> {
        for source in &mut self.0 {
            let has_faulted = core::mem::take(&mut source.has_just_faulted);
            source.streak = if has_faulted { source.streak.saturating_add(1) } else { 0 };
            if now >= source.unmute_at {
                (source.report.is_muted, source.unmute_at) = (false, Instant::NEVER);
            } else if source.streak >= STORM_POLLS && !source.report.is_muted {
                (source.report.is_muted, source.unmute_at) = (true, now.after(MUTE_TIME));
                source.next_report = source.next_report.min(now);
            } else {
                continue;
            }
            source.streak = 0;
            mute(source.unit, source.report.requester.number, source.report.is_muted);
        }
        let due = self.0.iter_mut().filter(|it| it.is_unreported && it.next_report <= now);
        let source = due.min_by_key(|source| source.next_report)?;
        let pause = if source.report.is_muted { MUTE_TIME } else { REPORT_INTERVAL };
        (source.is_unreported, source.next_report) = (false, now.after(pause));
        Some(source.report)
    }
}
