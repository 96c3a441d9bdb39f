//! What a guest's CPUs and host I/O let the operator see of it. Counts span all its boots.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use hardtack_manifest::limit;
use hardtack_types::Instant;
use zerocopy::FromZeros;

use crate::exits::{self, Tally};

/// A number that any CPU may read. At a billion a second, it wraps after 584 years.
#[derive(FromZeros)]
pub struct Count(AtomicU64);

impl Count {
    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Sets it.
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Adds to it.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Adds to one that no other CPU writes, which takes no lock.
    #[inline(always)]
    pub(crate) fn add_alone(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

/// Where a guest is in its life.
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

/// What became of the frames of a guest's NICs.
#[derive(FromZeros)]
pub struct Frames {
    /// It sent them.
    pub sent: Count,
    /// It was given them.
    pub received: Count,
    /// It sent them in vain.
    pub dropped: Count,
}

/// What a guest has asked of its disks.
#[derive(FromZeros)]
pub struct Requests {
    /// All that were answered.
    pub requests: Count,
    /// The bytes that they read and wrote.
    pub bytes: Count,
    /// Those that failed.
    pub errors: Count,
}

/// One guest's state and counts. All zeros is a guest that has not started.
#[derive(FromZeros)]
pub struct Vitals {
    stage: AtomicU8,
    /// When it last started or stopped.
    since: Count,
    /// How many times it has started.
    pub boots: Count,
    /// How many of those boots became ready.
    pub(crate) ready: Count,
    /// Its disks' counts.
    pub disks: Requests,
    /// Its networks' counts.
    pub frames: Frames,
    pub(crate) exits: [Tally; limit::CPUS],
}

impl Vitals {
    /// Where it is in its life.
    #[inline]
    pub fn stage(&self) -> Stage {
        use Stage::{Booting, Restarting, Running, Stopped, Waiting};
        let stages = [Waiting, Booting, Running, Restarting, Stopped];
        stages.get(usize::from(self.stage.load(Acquire))).copied().unwrap_or(Stopped)
    }

    /// When it last started or stopped, on the host's clock.
    pub fn since(&self) -> Instant {
        Instant::from_nanos(self.since.get())
    }

    /// Whether the guests that come after it may start.
    pub fn has_settled(&self) -> bool {
        self.ready.get() != 0 || self.stage() == Stage::Stopped
    }

    /// Each kind of exit, and how many all its vCPUs have made.
    pub fn exits(&self) -> impl Iterator<Item = (&'static str, u64)> {
        exits::NAMES.into_iter().enumerate().map(|(kind, name)| {
            let counts = self.exits.iter().filter_map(|tally| tally.0.get(kind));
            (name, counts.map(Count::get).fold(0, u64::wrapping_add))
        })
    }

    pub(crate) fn enter(&self, stage: Stage, now: Instant) {
        match stage {
            Stage::Running => self.ready.add(1),
            _ => self.since.set(now.as_nanos()),
        }
        self.stage.store(stage as u8, Release);
    }
}
