//! Synchronous disk I/O, for before the guests start and after they have stopped.

use hardtack_types::{Instant, low32};

use crate::retry::Stopwatch;
use crate::{Command, Disk, DriveScheduler, Event, IO_CHUNK, Op, Reset, TIMEOUT, Why};

const FAILED: Why = "the disk reported an error: check it and its cable";
const LOST: Why = "writes that no guest had flushed may have been lost before it";
const NOT_ALLOWED: Why = "the disk is read-only, or too small";

/// Does one command at a time on an idle drive, and busy-waits for it. Offsets are in bytes from
/// the start of the disk.
pub struct BlockingDisk<'a> {
    scheduler: &'a mut DriveScheduler,
    pub(crate) disk: Disk,
    clock: &'a dyn Fn() -> Instant,
}

impl DriveScheduler {
    /// Synchronous access to one of the drive's disks, while the drive is idle.
    pub fn blocking<'a>(
        &'a mut self,
        disk: Disk,
        clock: &'a dyn Fn() -> Instant,
    ) -> BlockingDisk<'a> {
        BlockingDisk { scheduler: self, disk, clock }
    }

    /// Flushes each disk that a guest has had a part of, and shuts the drive down.
    pub fn close(&mut self, clock: &dyn Fn() -> Instant) -> Result<(), Why> {
        let outcome = self.flush_all(clock);
        if !self.is_dead {
            self.drive.close();
        }
        outcome
    }

    /// Flushes those disks, and leaves the drive running. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn flush_all(&mut self, clock: &dyn Fn() -> Instant) -> Result<(), Why> {
        let mut outcome = if self.has_unreported_loss() { Err(LOST) } else { Ok(()) };
        for index in 0..self.facts.disks.len() {
            let disk = self.facts.disks.get(index).ok_or(NOT_ALLOWED)?.0;
            if self.clients.iter().any(|client| client.grant.disk.number == disk.number) {
                outcome = outcome.and(self.blocking(disk, clock).flush());
            }
        }
        outcome
    }
}

impl BlockingDisk<'_> {
    fn max_transfer(&self) -> usize {
        (self.scheduler.facts.limits.bytes as usize).clamp(1, IO_CHUNK)
    }

    pub(crate) fn read(&mut self, mut offset: u64, into: &mut [u8]) -> Result<(), Why> {
        for chunk in into.chunks_mut(self.max_transfer()) {
            self.run(Op::Read, offset, chunk.len())?;
            self.scheduler.buffer.read(0, chunk);
            offset = offset.saturating_add(chunk.len() as u64);
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, mut offset: u64, from: &[u8]) -> Result<(), Why> {
        for chunk in from.chunks(self.max_transfer()) {
            self.scheduler.buffer.write(0, chunk);
            self.run(Op::Write, offset, chunk.len())?;
            offset = offset.saturating_add(chunk.len() as u64);
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<(), Why> {
        self.run(Op::Flush, 0, 0)
    }

    fn run(&mut self, op: Op, offset: u64, len: usize) -> Result<(), Why> {
        let len = low32(len as u64);
        if let Some(outcome) = self.scheduler.known_outcome(op) {
            return outcome.then_some(()).ok_or(FAILED);
        }
        if !self.disk.shape.allows(op, offset, len.into()) {
            return Err(NOT_ALLOWED);
        }
        if self.scheduler.buffer.range().end() > self.scheduler.facts.reach {
            return Err("no RAM is free that the disk's controller can reach");
        }
        let mut command = Command::new();
        command.set_range(op, self.disk, offset, len);
        command.ranges.extend(self.scheduler.buffer.range().part(0, len));
        let mut retries = 0;
        while !self.attempt(&command)? {
            let delay = self.scheduler.drive.failure().retry_delay(op, retries).ok_or(FAILED)?;
            let until = (self.clock)().after(delay);
            while (self.clock)() < until {
                core::hint::spin_loop();
            }
            retries = retries.saturating_add(1);
        }
        Ok(())
    }

    /// Returns whether the command succeeded. One that leads to a reset is not tried again: the
    /// reset may have lost earlier writes, and the caller must not go on as if they were there.
    fn attempt(&mut self, command: &Command) -> Result<bool, Why> {
        let scheduler = &mut *self.scheduler;
        if !scheduler.drive.submit(0, command) {
            return Err(NOT_ALLOWED);
        }
        scheduler.drive.ring();
        let mut stopwatch = Stopwatch::default();
        let why = loop {
            let is_late = stopwatch.elapsed((self.clock)()) >= TIMEOUT;
            match scheduler.drive.poll() {
                Some(Event::Done(0, succeeded)) => return Ok(succeeded),
                Some(_) => break FAILED,
                None if is_late => {
                    break "the disk did not answer in 30 s: check it and its cable";
                }
                None => core::hint::spin_loop(),
            }
        };
        let reset = Reset::run(self.clock, &mut |step| scheduler.drive.reset(step));
        if reset.is_err() {
            scheduler.give_up();
        }
        reset.and(Err(why))
    }
}
