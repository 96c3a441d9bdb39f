//! Which bytes of which disk each guest gets, or why it gets none.

use core::ops::Range;

use hardtack_manifest::Target;

use crate::gpt::Partition;
use crate::{Disk, Why};

/// Where something is.
#[derive(Clone)]
pub struct Found {
    /// The number of its drive.
    pub drive: usize,
    /// Its disk on that drive.
    pub disk: Disk,
    /// Its bytes of that disk.
    pub bytes: Range<u64>,
}

/// One disk of one guest, while the machine's disks are searched for it.
pub struct Claim {
    target: Target,
    read_only: bool,
    found: Result<Found, Why>,
    /// How well the best candidate so far fits, from 1.
    rank: u8,
}

impl Claim {
    /// One that has found nothing yet.
    pub fn new(target: Target, read_only: bool) -> Self {
        Self { target, read_only, found: Err("the machine has none such"), rank: 0 }
    }

    /// What it asks for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// What it gets.
    pub fn found(&self) -> Result<Found, Why> {
        self.found.clone()
    }

    fn offer(&mut self, rank: u8, found: Result<Found, Why>) {
        if rank == self.rank {
            self.found = Err("the machine has more than one: name it by its UUID, or remove one");
        } else if rank > self.rank {
            (self.rank, self.found) = (rank, found);
        }
    }

    /// Shows it a disk, and returns whether it asks for all of that.
    pub fn see_disk(&mut self, drive: usize, disk: Disk, serial: &str) -> bool {
        let fits = self.target.is_whole() && self.target.name() == serial;
        if fits {
            self.offer(1, Ok(Found { drive, disk, bytes: 0..disk.shape.size }));
        }
        fits
    }

    /// Shows it a partition. A guest that has a whole disk writes that disk's table, so what it
    /// says there counts for less.
    pub fn see_partition(
        &mut self,
        drive: usize,
        disk: Disk,
        partition: &Partition,
        is_a_guests: bool,
    ) {
        let name = self.target.name();
        if !self.target.is_whole()
            && (partition.label == name || partition.uuid.eq_ignore_ascii_case(name))
        {
            let unsound = "it overlaps another, or the partition table: repair the table";
            let found =
                partition.bytes.clone().map(|bytes| Found { drive, disk, bytes }).ok_or(unsound);
            self.offer(if is_a_guests { 1 } else { 2 }, found);
        }
    }

    /// Whether the two meet, and one of them writes.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let (Ok(ours), Ok(theirs)) = (&self.found, &other.found) else {
            return false;
        };
        let meet = (ours.drive, ours.disk.number) == (theirs.drive, theirs.disk.number)
            && ours.bytes.start < theirs.bytes.end
            && theirs.bytes.start < ours.bytes.end;
        meet && !(self.read_only && other.read_only)
    }
}
