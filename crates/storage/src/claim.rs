//! Which bytes of which disk each guest gets, or why it gets none.

use core::ops::Range;

use hardtack_manifest::Target;

use crate::gpt::Partition;
use crate::{Disk, Why};

/// The location of a partition or a whole disk.
#[derive(Clone)]
pub struct Found {
    /// The index of the drive.
    pub drive: usize,
    /// The disk on that drive.
    pub disk: Disk,
    /// The byte range on that disk.
    pub bytes: Range<u64>,
}

/// The search for the partition or disk that backs one disk of one guest.
pub struct Claim {
    target: Target,
    read_only: bool,
    found: Result<Found, Why>,
    /// How well the best candidate so far fits, from 1.
    rank: u8,
}

impl Claim {
    /// A claim that has matched nothing yet.
    pub fn new(target: Target, read_only: bool) -> Self {
        Self { target, read_only, found: Err("the machine has none such"), rank: 0 }
    }

    /// The partition or disk that the guest's configuration names.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The best match so far, or why there is none.
    pub fn found(&self) -> Result<Found, Why> {
        self.found.clone()
    }

    /// Whether nothing has matched. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn is_missing(&self) -> bool {
        self.rank == 0
    }

    /// Overrules the matches so far. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn refuse(&mut self, why: Why) {
        self.found = Err(why);
    }

    fn offer(&mut self, rank: u8, found: Result<Found, Why>) {
        if rank == self.rank {
            self.found = Err("the machine has more than one: name it by its UUID, or remove one");
        } else if rank > self.rank {
            (self.rank, self.found) = (rank, found);
        }
    }

    /// Matches the claim against a disk, and returns whether it names that whole disk.
    pub fn see_disk(&mut self, drive: usize, disk: Disk, serial: &str) -> bool {
        let fits = self.target.is_whole() && self.target.name() == serial;
        if fits {
            self.offer(1, Ok(Found { drive, disk, bytes: 0..disk.shape.size }));
        }
        fits
    }

    /// Matches the claim against a partition. `is_guest_owned` says that a guest has the whole
    /// disk. That guest writes the disk's partition table, so such a match ranks lower.
    pub fn see_partition(
        &mut self,
        drive: usize,
        disk: Disk,
        partition: &Partition,
        is_guest_owned: bool,
    ) {
        let name = self.target.name();
        if !self.target.is_whole()
            && (partition.label == name || partition.uuid.eq_ignore_ascii_case(name))
        {
            let invalid = "it overlaps another, or the partition table: repair the table";
            let found =
                partition.bytes.clone().map(|bytes| Found { drive, disk, bytes }).ok_or(invalid);
            self.offer(if is_guest_owned { 1 } else { 2 }, found);
        }
    }

    /// Whether the two claims overlap, and at least one of them is writable.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let (Ok(ours), Ok(theirs)) = (&self.found, &other.found) else {
            return false;
        };
        let overlap = (ours.drive, ours.disk.number) == (theirs.drive, theirs.disk.number)
            && ours.bytes.start < theirs.bytes.end
            && theirs.bytes.start < ours.bytes.end;
        overlap && !(self.read_only && other.read_only)
    }
}
