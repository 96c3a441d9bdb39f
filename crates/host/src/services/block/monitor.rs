//! What the operator hears of a drive: its errors, and its health.

use core::fmt;
use core::time::Duration;

use hardtack_manifest::{Name, Target};
use hardtack_storage::{DriveScheduler, FailedCommand, Grant, Op, Reading};
use hardtack_types::{Instant, Severity};

use crate::services::drive_stats::DriveStats;
use crate::services::log::HostLog;

/// A guest can provoke any number of errors, so only a drive's latest are logged, this often.
const ERROR_RATE_LIMIT: Duration = Duration::from_secs(10);
const HEALTH_INTERVAL: Duration = Duration::from_mins(1);
const HEALTH_POLL: Duration = Duration::from_millis(10);

/// What a guest calls the part of a drive that it has.
pub struct Tenant {
    pub guest: usize,
    pub name: Name,
    pub target: Target,
    pub grant: Grant,
}

#[derive(Default)]
pub struct Monitor {
    pub tenants: &'static [Tenant],
    /// No error of the drive's, and no command that has failed, is logged before these.
    quiet_until: [Instant; 2],
    health_due: Instant,
}

/// Takes `news` if it may be logged `now`. Otherwise brings `due` forward to when it may.
fn take<T>(
    news: &mut Option<T>,
    quiet_until: &mut Instant,
    now: Instant,
    due: &mut Instant,
) -> Option<T> {
    news.as_ref()?;
    if now < *quiet_until {
        *due = (*due).min(*quiet_until);
        return None;
    }
    *quiet_until = now.after(ERROR_RATE_LIMIT);
    news.take()
}

impl Monitor {
    /// Logs what has gone wrong with the drive `name`, and returns when there is more to log.
    #[inline]
    pub fn log(
        &mut self,
        name: &str,
        drive: &mut DriveScheduler,
        log: &HostLog,
        now: Instant,
    ) -> Instant {
        let ([trouble, failure], mut due) = (&mut self.quiet_until, Instant::NEVER);
        if let Some(why) = take(drive.trouble(), trouble, now, &mut due) {
            log.write(Severity::Error, format_args!("{name}: {why}"));
        }
        if let Some(failed) = take(drive.failed(), failure, now, &mut due) {
            self.log_failure(name, failed, log);
        }
        due
    }

    #[cold]
    fn log_failure(&self, drive: &str, failed: FailedCommand, log: &HostLog) {
        let FailedCommand { guest, grant, op, sector, status } = failed;
        let place = |grant: Grant| (grant.disk.number, grant.start);
        let is_it = |it: &&Tenant| it.guest == guest && place(it.grant) == place(grant);
        let Some(Tenant { name, target, .. }) = self.tenants.iter().find(is_it) else { return };
        let what = fmt::from_fn(|f| match op {
            Op::Read => write!(f, "a read at sector {sector}"),
            Op::Write | Op::Zero => write!(f, "a write at sector {sector}"),
            Op::Discard => write!(f, "a discard at sector {sector}"),
            Op::Flush => f.write_str("a flush"),
        });
        let how = fmt::from_fn(|f| match status {
            Some(status) => write!(f, "failed with status {status:#x}"),
            None => f.write_str("got no answer"),
        });
        log.write(Severity::Error, format_args!("{name}: {target}: {what} of {drive} {how}"));
    }

    /// When [`read_health`](Self::read_health) is next due.
    pub fn health_due(&self) -> Instant {
        self.health_due
    }

    /// Takes a step of a reading. The drive is to be polled afterwards.
    #[cold]
    pub fn read_health(
        &mut self,
        drive: &mut DriveScheduler,
        stats: &mut DriveStats,
        now: Instant,
    ) {
        let [failures, given_up, health @ ..] = &mut stats.values;
        let (count, is_dead) = drive.failures();
        (*failures, *given_up) = (Some(count), Some(is_dead.into()));
        let reading = drive.read_health();
        self.health_due =
            now.after(if reading == Reading::Pending { HEALTH_POLL } else { HEALTH_INTERVAL });
        match reading {
            Reading::Pending => {}
            Reading::Unsupported => *health = [None; _],
            Reading::Done(it) => {
                // StatsD would take a negative number for a change.
                let celsius = it.celsius.map(|degrees| degrees.try_into().unwrap_or(0));
                *health = [
                    Some(it.is_failing.into()),
                    celsius,
                    it.wear_percent.map(u64::from),
                    it.media_errors,
                ];
            }
        }
    }
}
