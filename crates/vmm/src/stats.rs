//! A guest's state and statistics, for the status table. Counters span all its boots.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;

use hardtack_manifest::limit;
use hardtack_types::Instant;
use zerocopy::FromZeros;

use crate::counter::Counter;
use crate::exits::{self, ExitCounters};

/// Where a guest is in its lifecycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has not started yet.
    Waiting,
    /// It runs, and has yet to become ready.
    Booting,
    /// It runs, and is ready.
    Running,
    /// It is between two boots.
    Restarting,
    /// It has stopped for good, and its last notice is queued.
    Stopped,
}

/// The frame counters of all a guest's NICs.
#[derive(FromZeros)]
pub struct NetStats {
    /// Frames that the guest sent.
    pub sent: Counter,
    /// Frames that the guest received.
    pub received: Counter,
    /// Frames from the guest that the switch dropped.
    pub dropped: Counter,
}

/// The request counters of all a guest's disks.
#[derive(FromZeros)]
pub struct DiskStats {
    /// Requests that have completed.
    pub requests: Counter,
    /// Bytes read and written.
    pub bytes: Counter,
    /// Requests that failed.
    pub errors: Counter,
}

/// One guest's state and counters. All zeros is a guest that has not started.
#[derive(FromZeros)]
pub struct GuestStats {
    stage: AtomicU8,
    /// When the guest last started or stopped, and when it last became ready.
    since: Counter,
    ready_since: Counter,
    /// How many times the guest has started.
    pub boots: Counter,
    /// How many of those boots became ready.
    ready: Counter,
    /// Its disks' counters.
    pub disks: DiskStats,
    /// Its NICs' counters.
    pub frames: NetStats,
    pub(crate) exits: [ExitCounters; limit::CPUS],
}

impl GuestStats {
    /// Where the guest is in its lifecycle.
    #[inline]
    pub fn stage(&self) -> Stage {
        use Stage::{Booting, Restarting, Running, Stopped, Waiting};
        let stages = [Waiting, Booting, Running, Restarting, Stopped];
        stages.get(usize::from(self.stage.load(Acquire))).copied().unwrap_or(Stopped)
    }

    /// When the guest last started or stopped, on the host's clock.
    pub fn since(&self) -> Instant {
        Instant::from_nanos(self.since.get())
    }

    /// Whether the guest has been ready or has stopped for good, so that its dependents may start.
    pub fn has_settled(&self) -> bool {
        self.ready.get() != 0 || self.stage() == Stage::Stopped
    }

    /// Each kind of exit, and how many all the guest's vCPUs have made.
    pub fn exits(&self) -> impl Iterator<Item = (&'static str, u64)> {
        exits::NAMES.into_iter().enumerate().map(|(kind, name)| {
            let counters = self.exits.iter().filter_map(|vcpu| vcpu.0.get(kind));
            (name, counters.map(Counter::get).fold(0, u64::wrapping_add))
        })
    }

    /// How long the current boot has been ready. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn ready_for(&self, now: Instant) -> Duration {
        match self.stage() {
            Stage::Running => now.since(Instant::from_nanos(self.ready_since.get())),
            _ => Duration::ZERO,
        }
    }

    /// Enters the last stage, and keeps the time at which the guest started.
    #[cfg(any(test, feature = "handover"))]
    pub(crate) fn finish(&self) {
        self.stage.store(Stage::Stopped as u8, Release);
    }

    pub(crate) fn enter(&self, stage: Stage, now: Instant) {
        let since = if stage == Stage::Running { &self.ready_since } else { &self.since };
        since.set(now.as_nanos());
        self.ready.add((stage == Stage::Running).into());
        self.stage.store(stage as u8, Release);
    }
}
