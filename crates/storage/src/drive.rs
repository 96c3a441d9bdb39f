//! The interface that a disk driver implements.

use core::time::Duration;

use hardtack_mmu::DmaRange;
use hardtack_types::{Instant, low32};

use crate::retry::Stopwatch;
use crate::{Failure, Geometry, Limits, MAX_SPANS, Op, Why};

/// The most commands in flight on a drive. Each has a tag below this.
pub const MAX_TAGS: u8 = 64;
/// The most disks of one drive.
pub const MAX_DISKS: usize = 16;

/// One queue of commands: an NVMe controller with its namespaces, a SATA port, or a virtio device.
/// No method but `close` waits.
pub trait Drive: Send {
    /// Queues a command. Returns false if it has to wait for those in flight.
    fn submit(&mut self, tag: u8, command: &Command) -> bool;
    /// Rings the doorbell, which starts the commands that have been queued.
    fn ring(&mut self) {}
    /// Takes the next completion or error.
    fn poll(&mut self) -> Option<Event>;
    /// Tries one step of a [`Reset`]. A reset aborts every command in flight.
    fn reset(&mut self, step: u8) -> Step;
    /// After a reset that failed: makes sure that it does no more DMA.
    fn give_up(&mut self);
    /// Whether the drive has an interrupt of its own, which has been seen to arrive.
    fn interrupts(&self) -> bool;
    /// Shuts the drive down: it will not be used again, and may lose power.
    fn close(&mut self) {}
    /// How the command failed that `poll` has just reported. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn failure(&self) -> Failure {
        Failure::Permanent
    }
    /// Whether the reset that has just ended began with a flush that succeeded. Otherwise it is
    /// taken to have emptied the cache. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn flushed_before_reset(&self) -> bool {
        false
    }
    /// All of a disk's serial number, which a [`Serial`] may be too short for. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    fn long_serial(&self, _disk: u32) -> Option<&str> {
        None
    }
    /// The drive's own code for the last failure that `poll` has reported. Internal to Hardtack's
    /// crates.
    #[doc(hidden)]
    fn status(&self) -> u32 {
        0
    }
    /// Starts to read the drive's health, or goes on with that. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn read_health(&mut self) -> Reading {
        Reading::Unsupported
    }
}

/// What a drive says of itself. Internal to Hardtack's crates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// It expects to fail, or has a critical warning.
    pub is_failing: bool,
    /// Its temperature.
    pub celsius: Option<i16>,
    /// How much of its rated life it has used.
    pub wear_percent: Option<u8>,
    /// NVMe's media errors, or ATA's reallocated sectors.
    pub media_errors: Option<u64>,
}

/// How far the reading of a drive's [`Health`] has come. Internal to Hardtack's crates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The drive does not tell.
    Unsupported,
    /// Ask again soon.
    Pending,
    /// The next call starts another.
    Done(Health),
}

/// A disk's serial number, which may be empty.
pub type Serial = heapless::String<32>;

/// A drive's disks and capabilities.
pub struct DriveInfo {
    /// The disks on the drive.
    pub disks: heapless::Vec<(Disk, Serial), MAX_DISKS>,
    /// What one command can transfer.
    pub limits: Limits,
    /// The DMA limit: where the RAM that the drive can reach ends.
    pub reach: u64,
    /// The queue depth: from 1 to [`MAX_TAGS`].
    pub depth: u8,
    /// Whether the drive has a volatile write cache, and so takes [`Op::Flush`]. If not, a
    /// completed write is durable.
    pub flushes: bool,
}

/// One disk of a drive, such as an NVMe namespace or a SCSI logical unit.
#[derive(Clone, Copy, Debug)]
pub struct Disk {
    /// The number by which the drive addresses it.
    pub number: u32,
    /// The geometry of the whole disk.
    pub shape: Geometry,
}

/// A command that is within its disk and the drive's [`Limits`].
#[derive(Clone, Debug)]
pub struct Command {
    /// The operation. [`Op::Zero`] is a write, from a buffer of zeros.
    pub op: Op,
    /// The disk's [`number`](Disk::number).
    pub disk: u32,
    /// The first LBA, in the disk's own sectors.
    pub first_sector: u64,
    /// The number of sectors.
    pub sectors: u32,
    /// The RAM that is read or written, which is as long as the sectors.
    pub ranges: heapless::Vec<DmaRange, MAX_SPANS>,
}

impl Command {
    pub(crate) const fn new() -> Self {
        Self { op: Op::Flush, disk: 0, first_sector: 0, sectors: 0, ranges: heapless::Vec::new() }
    }

    /// Makes this a command for `len` bytes at `offset` of `disk`, with no DMA ranges yet.
    pub(crate) fn set_range(&mut self, op: Op, disk: Disk, offset: u64, len: u32) {
        let sectors = |bytes: u64| bytes >> disk.shape.sector.trailing_zeros();
        (self.op, self.disk) = (op, disk.number);
        (self.first_sector, self.sectors) = (sectors(offset), low32(sectors(len.into())));
        self.ranges.clear();
    }
}

/// What polling a drive can yield.
pub enum Event {
    /// The command with this tag has completed, and this is whether it succeeded.
    Done(u8, bool),
    /// The drive needs a reset, and cannot say which command is to blame.
    Broken,
}

/// The result of trying a step of a reset. Times are in milliseconds, from the step's first try.
pub enum Step {
    /// This step is done.
    Next,
    /// The whole reset is done.
    Done,
    /// Try the step again, and after this long go on to the next.
    Pause(u32),
    /// Try the step again, and after this timeout fail with this message.
    Await(u32, Why),
}

/// A reset that is under way. It can take a minute, so it is done in steps that never wait.
#[derive(Default)]
pub struct Reset {
    step: u8,
    stopwatch: Stopwatch,
}

impl Reset {
    /// Tries one of the `steps`, and returns the outcome once there is one.
    pub fn advance(
        &mut self,
        now: Instant,
        steps: &mut dyn FnMut(u8) -> Step,
    ) -> Option<Result<(), Why>> {
        let elapsed = self.stopwatch.elapsed(now);
        let is_over = |millis: u32| elapsed >= Duration::from_millis(millis.into());
        match steps(self.step) {
            Step::Done => return Some(Ok(())),
            Step::Await(millis, why) => return is_over(millis).then_some(Err(why)),
            Step::Pause(millis) if !is_over(millis) => {}
            Step::Next | Step::Pause(_) => {
                *self = Self { step: self.step.saturating_add(1), ..Self::default() };
            }
        }
        None
    }

    /// Does all the `steps`, busy-waiting. Only for use while no guest runs.
    pub fn run(clock: &dyn Fn() -> Instant, steps: &mut dyn FnMut(u8) -> Step) -> Result<(), Why> {
        let mut reset = Self::default();
        loop {
            match reset.advance(clock(), steps) {
                Some(outcome) => return outcome,
                None => core::hint::spin_loop(),
            }
        }
    }
}
