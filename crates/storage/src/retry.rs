//! The retry policy for failed commands, and the stopwatch for a drive's timeouts.

use core::time::Duration;

use hardtack_types::Instant;

use crate::Op;

/// Linux's retry count, for NVMe and for SCSI disks.
const RETRIES: u16 = 5;
const BUSY_DELAY: Duration = Duration::from_millis(100);
/// With their delays, this many retries take as long as the command timeout.
const BUSY_RETRIES: u16 = 300;

/// How a command failed. Internal to Hardtack's crates.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Another try would fail too.
    Permanent,
    /// The drive tried, and may succeed another time.
    Transient,
    /// The drive did not start on it.
    Busy,
}

impl Failure {
    /// How long to wait before retrying `op`, which has had `retries` already. `None` if it is not
    /// to be retried.
    ///
    /// A flush that the drive has started on is never tried again. The drive may have dropped what
    /// it could not write, and would then find nothing to do, and succeed.
    pub(crate) fn retry_delay(self, op: Op, retries: u16) -> Option<Duration> {
        match self {
            Self::Busy if retries < BUSY_RETRIES => Some(BUSY_DELAY),
            Self::Transient if retries < RETRIES && op != Op::Flush => Some(Duration::ZERO),
            _ => None,
        }
    }
}

/// Measures a wait during which the drive is polled continuously. A gap between two polls counts
/// for at most `MAX_GAP`: the machine was paused, and a virtual machine's drive with it.
#[derive(Default)]
pub struct Stopwatch {
    last: Option<Instant>,
    elapsed: Duration,
}

impl Stopwatch {
    const MAX_GAP: Duration = Duration::from_millis(100);

    /// The time since the first call.
    pub fn elapsed(&mut self, now: Instant) -> Duration {
        let gap = now.since(self.last.replace(now).unwrap_or(now));
        self.elapsed = self.elapsed.saturating_add(gap.min(Self::MAX_GAP));
        self.elapsed
    }
}
