//! Using a disk before the guests start, and after they have stopped.

use hardtack_types::{Instant, low32};

use crate::{Command, Disk, Event, Op, PIECE, Reset, Share, TIMEOUT, Why};

const FAILED: Why = "the disk reported an error: check it and its cable";
const UNFIT: Why = "the disk is read-only, or too small";

/// Does one command at a time on an idle drive, and waits for it. Offsets are the disk's bytes.
pub struct Patient<'a> {
    share: &'a mut Share,
    pub(crate) disk: Disk,
    clock: &'a dyn Fn() -> Instant,
}

impl Share {
    /// For one of its disks, while it is idle.
    pub fn patient<'a>(&'a mut self, disk: Disk, clock: &'a dyn Fn() -> Instant) -> Patient<'a> {
        Patient { share: self, disk, clock }
    }

    /// Flushes the disks if any guest has had one, and tells the drive that it is done with.
    pub fn close(&mut self, clock: &dyn Fn() -> Instant) -> Result<(), Why> {
        let used = if self.clients.is_empty() { 0 } else { self.facts.disks.len() };
        let mut outcome = Ok(());
        for index in 0..used {
            let disk = self.facts.disks.get(index).ok_or(UNFIT)?.0;
            outcome = outcome.and(self.patient(disk, clock).flush());
        }
        if !self.is_dead {
            self.drive.close();
        }
        outcome
    }
}

impl Patient<'_> {
    fn piece(&self) -> usize {
        (self.share.facts.limits.bytes as usize).clamp(1, PIECE)
    }

    pub(crate) fn read(&mut self, mut offset: u64, into: &mut [u8]) -> Result<(), Why> {
        for piece in into.chunks_mut(self.piece()) {
            self.run(Op::Read, offset, piece.len())?;
            self.share.buffer.read(0, piece);
            offset = offset.saturating_add(piece.len() as u64);
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, mut offset: u64, from: &[u8]) -> Result<(), Why> {
        for piece in from.chunks(self.piece()) {
            self.share.buffer.write(0, piece);
            self.run(Op::Write, offset, piece.len())?;
            offset = offset.saturating_add(piece.len() as u64);
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<(), Why> {
        self.run(Op::Flush, 0, 0)
    }

    fn run(&mut self, op: Op, offset: u64, len: usize) -> Result<(), Why> {
        let (share, len) = (&mut *self.share, low32(len as u64));
        if let Some(outcome) = share.foregone(op) {
            return outcome.then_some(()).ok_or(FAILED);
        }
        let mut command = Command::new();
        command.aim(op, self.disk, offset, len);
        command.ranges.extend(share.buffer.range().part(0, len));
        if !self.disk.shape.allows(op, offset, len.into()) || !share.drive.submit(0, &command) {
            return Err(UNFIT);
        }
        share.drive.ring();
        let deadline = (self.clock)().after(TIMEOUT);
        let why = loop {
            let is_late = (self.clock)() >= deadline;
            match share.drive.poll() {
                Some(Event::Done(0, outcome)) => return outcome.then_some(()).ok_or(FAILED),
                Some(_) => break FAILED,
                None if is_late => break "the disk did not answer in 30 s: check it and its cable",
                None => core::hint::spin_loop(),
            }
        };
        let reset = Reset::run(self.clock, &mut |step| share.drive.reset(step));
        reset.inspect_err(|_| share.give_up()).and(Err(why))
    }
}
