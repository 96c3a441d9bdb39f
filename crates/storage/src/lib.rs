//! The machine's own disks: finding a guest's partition, filling it, and sharing a drive.
//!
//! It touches nothing but a [`Drive`] and the guests' pipes. At boot a [`Patient`] does one command
//! at a time, for [`gpt`] and [`fill`]. From then on a [`Share`] keeps many in flight, and it alone
//! turns a guest's offsets into the drive's sectors.
//!
//! ```
//! use hardtack_storage::{Disk, Patient, gpt};
//!
//! fn list(disk: &mut Disk, clock: &dyn Fn() -> hardtack_types::Instant) {
//!     let mut buffer = [0; hardtack_storage::PIECE];
//!     if let Ok(table) = gpt::Table::read(&mut Patient { disk, clock }, &mut buffer) {
//!         table.partitions().for_each(|partition| println!("{}", partition.label));
//!     }
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod claim;
pub mod fill;
pub mod gpt;
mod share;

use core::time::Duration;

pub use claim::Claim;
use hardtack_types::{Instant, low32};
pub use hardtack_vdev::disk::remote::{DISCARD, Op, PIECE, Shape};
pub use share::{Client, Share};

/// The most commands that a drive has at once. Each has a tag below this, and a buffer.
pub const TAGS: u8 = 32;
/// How long a command may take, as on Linux.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Why something could not be done, as the end of a sentence.
pub type Why = &'static str;

/// A command for a drive.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Command {
    pub op: Op,
    pub first_sector: u64,
    pub sectors: u32,
    pub bytes: u32,
}

/// What a drive has to say.
pub enum Event {
    /// The command with this tag is over, and this is whether it succeeded.
    Done(u8, bool),
    /// It needs a reset, and cannot say which command is to blame.
    Broken,
}

/// One disk behind a controller.
pub trait Drive: Send {
    /// Copies into the buffer of a tag that is not in flight.
    fn fill(&mut self, tag: u8, from: &[u8]);
    /// Copies out of one.
    fn drain(&self, tag: u8, into: &mut [u8]);
    /// Starts a command, unless it has to wait for those in flight.
    fn submit(&mut self, tag: u8, command: Command) -> bool;
    /// Its next event.
    fn poll(&mut self) -> Option<Event>;
    /// Forgets every command in flight. After a failure it must not be used again.
    fn reset(&mut self) -> Result<(), Why>;
    /// Whether its interrupt has been seen to work.
    fn interrupts(&self) -> bool;
    /// Tells it that the power is about to go.
    fn close(&mut self);
}

/// What a drive says of itself.
pub struct Facts {
    /// All of it.
    pub shape: Shape,
    /// Its serial number, which may be empty.
    pub serial: heapless::String<20>,
    /// How many tags it takes: from 1 to [`TAGS`].
    pub depth: u8,
    /// Whether it takes [`Op::Flush`]. If not, a finished write lasts.
    pub flushes: bool,
}

/// A drive, and what is known of it.
pub struct Disk {
    drive: &'static mut dyn Drive,
    /// What it said of itself.
    pub facts: Facts,
    is_dead: bool,
}

impl Disk {
    /// One that works so far.
    pub fn new(drive: &'static mut dyn Drive, facts: Facts) -> Self {
        Self { drive, facts, is_dead: false }
    }

    fn command(&self, op: Op, offset: u64, bytes: u32) -> Command {
        let sectors = |bytes: u64| bytes.checked_div(self.facts.shape.sector.into()).unwrap_or(0);
        Command { op, first_sector: sectors(offset), sectors: low32(sectors(bytes.into())), bytes }
    }

    /// The outcome of `op`, if that is known without asking the drive.
    fn foregone(&self, op: Op) -> Option<bool> {
        (self.is_dead || op == Op::Flush && !self.facts.flushes).then_some(!self.is_dead)
    }

    fn reset(&mut self) -> Result<(), Why> {
        self.drive.reset().inspect_err(|_| self.is_dead = true)
    }
}

/// Does one command at a time on an idle disk, and waits for it. Offsets are the disk's bytes.
#[expect(missing_docs, reason = "the names say it")]
pub struct Patient<'a> {
    pub disk: &'a mut Disk,
    pub clock: &'a dyn Fn() -> Instant,
}

impl Patient<'_> {
    fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Why> {
        self.run(Op::Read, offset, into.len())?;
        self.disk.drive.drain(0, into);
        Ok(())
    }

    fn write(&mut self, offset: u64, from: &[u8]) -> Result<(), Why> {
        self.disk.drive.fill(0, from);
        self.run(Op::Write, offset, from.len())
    }

    fn flush(&mut self) -> Result<(), Why> {
        self.run(Op::Flush, 0, 0)
    }

    /// Flushes the disk, and tells it that the power is about to go.
    pub fn close(&mut self) -> Result<(), Why> {
        self.flush().inspect(|()| self.disk.drive.close())
    }

    fn run(&mut self, op: Op, offset: u64, len: usize) -> Result<(), Why> {
        const FAILED: Why = "the disk reported an error: check it and its cable";
        let disk = &mut *self.disk;
        if let Some(outcome) = disk.foregone(op) {
            return outcome.then_some(()).ok_or(FAILED);
        }
        let command = disk.command(op, offset, low32(len as u64));
        let is_sound = len <= PIECE && disk.facts.shape.allows(op, offset, len as u64);
        if !is_sound || !disk.drive.submit(0, command) {
            return Err("the disk is read-only, or too small");
        }
        let deadline = (self.clock)().after(TIMEOUT);
        let why = loop {
            let is_late = (self.clock)() >= deadline;
            match disk.drive.poll() {
                Some(Event::Done(_, outcome)) => return outcome.then_some(()).ok_or(FAILED),
                Some(Event::Broken) => break FAILED,
                None if is_late => break "the disk did not answer in 30 s: check it and its cable",
                None => core::hint::spin_loop(),
            }
        };
        disk.reset().and(Err(why))
    }
}
