//! The names that version 0.1 had.

use hardtack_types::Instant;
pub use hardtack_vdev::disk::remote::{BOUNCES, DISCARD, PIECE, SPANS, Shape};

use crate::Disk;
pub use crate::{BlockingDisk as Patient, DriveScheduler as Share};
pub use crate::{DriveInfo as Facts, MAX_DISKS as DISKS, MAX_TAGS as TAGS};

impl Share {
    /// The same as [`blocking`](Self::blocking).
    pub fn patient<'a>(&'a mut self, disk: Disk, clock: &'a dyn Fn() -> Instant) -> Patient<'a> {
        self.blocking(disk, clock)
    }
}
