//! Keeps the lockup detector's timer, and logs the NMIs that the machine raises.

use hardtack_platform::{Cpu, next_lockup_check, nmis};
use hardtack_types::{Instant, Severity};
use hardtack_vmm::{BuildError, Poll};

use super::log::HostLog;
use super::service::{Service, Setup};

pub(super) struct LockupService {
    log: &'static HostLog,
    nmis_logged: u64,
}

impl Service for LockupService {
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError> {
        Ok(Some(Self { log: setup.log, nmis_logged: 0 }))
    }

    /// The scheduler runs the check itself, whenever it wakes.
    fn run(&mut self, _: &Cpu, _: Instant) -> Poll {
        let count = nmis();
        // Waiting for an empty log is the rate limit.
        if self.nmis_logged != count && self.log.lines.is_empty() {
            self.nmis_logged = count;
            self.log.write(Severity::Warning, format_args!("NMI received ({count} since boot)"));
        }
        Poll::Sleep(next_lockup_check())
    }
}
