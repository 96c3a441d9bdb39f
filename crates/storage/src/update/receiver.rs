//! Taking a new image while the guests run, and recording a trial's success.
//!
//! At a guest's flush the slot is read back and checked, one command at a time. No guest's request is
//! taken meanwhile, so what is recorded is what was checked.

use core::time::Duration;

use hardtack_manifest::seal::{self, Capacity, Hasher, Seal};
use hardtack_mmu::Dma;
use hardtack_sync::Lock;
use hardtack_types::{Instant, PAGE_SIZE, low32, to_usize};
use hardtack_vdev::disk::remote::{Request, Span};
use zerocopy::{FromZeros, IntoBytes};

use super::admission::{Refusal, admit};
use super::port::{Destination, Link, Port};
use super::record::{BootRecord, Standing};
use super::staging::Staging;
use crate::{IO_CHUNK, Op};

/// The pause after each verdict and each failure, which limits the rate of their lines.
const PAUSE: Duration = Duration::from_secs(1);

/// What the operator is to hear of. Each number is a guest's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News<'a> {
    /// The guest's image is not taken.
    Refused(usize, Refusal),
    /// It is the one that runs.
    Running(usize),
    /// It is on trial from the handover, or the next boot.
    Accepted(usize, &'a Seal),
    /// The running image is recorded as good.
    Passed,
}

/// The command in flight.
#[derive(Clone, Copy)]
enum Step {
    FlushImage,
    ReadHeader,
    /// Of an image of this length.
    ReadSeal(u64),
    /// At this offset.
    ReadImage(u64),
    /// To the copy that starts at the first offset, at the second within it.
    WriteRecord(u64, u64),
    FlushRecord,
}

/// Serves the guests' disks for updates, and owns the boot record.
pub struct UpdateReceiver {
    ports: &'static mut [Port],
    /// To a client whose bounce buffer is `buffer`.
    link: Link,
    buffer: Dma,
    /// As long as one command can be.
    chunk: &'static mut [u8],
    record: &'static mut BootRecord,
    running: Seal,
    machine: Capacity,
    step: Option<Step>,
    /// The port whose image the step is for, unless it records a trial's success.
    sender: Option<usize>,
    candidate: Seal,
    hasher: Hasher,
    /// Gets a copy of each image that is checked.
    pub staging: Option<&'static Lock<Staging>>,
    has_unrecorded_pass: bool,
    has_accepted: bool,
    paused_until: Instant,
}

impl UpdateReceiver {
    /// `chunk` has whole pages, and no more than a request of `link` may.
    pub fn new(
        ports: &'static mut [Port],
        (link, buffer, chunk): (Link, Dma, &'static mut [u8]),
        record: &'static mut BootRecord,
        running: Seal,
        machine: Capacity,
    ) -> Self {
        Self {
            ports,
            link,
            buffer,
            chunk,
            record,
            running,
            machine,
            step: None,
            sender: None,
            candidate: running,
            hasher: Hasher::new(&running),
            staging: None,
            has_unrecorded_pass: false,
            has_accepted: false,
            paused_until: Instant::ZERO,
        }
    }

    /// The seal of the image that runs.
    pub fn running(&self) -> &Seal {
        &self.running
    }

    /// What that is to the record.
    pub fn standing(&self) -> Standing {
        self.record.standing(&self.running)
    }

    /// Ends its trial well. Poll afterwards.
    pub fn pass_trial(&mut self) {
        if let Standing::OnTrial(_) = self.standing() {
            self.record.pass_trial();
            self.has_unrecorded_pass = true;
        }
    }

    fn destination(&self) -> Destination {
        match () {
            () if self.has_accepted => Err(Refusal::Rebooting),
            () if self.has_unrecorded_pass || self.record.trial.seal.is_present() => {
                Err(Refusal::OnTrial)
            }
            () => Ok((self.slot_start(), self.record.slot_len())),
        }
    }

    fn slot_start(&self) -> u64 {
        self.record.slot_start(self.record.free_slot())
    }

    /// Does a bounded amount of work. Call it after each poll of the drive, and poll both again at the
    /// time that it returns. `wake` gets a guest and the mask of its vCPUs to notify.
    pub fn poll(
        &mut self,
        now: Instant,
        wake: &mut dyn FnMut(usize, u64),
        report: &mut dyn FnMut(News),
    ) -> Instant {
        self.ports.iter_mut().for_each(Port::reap);
        let mut has_worked = false;
        let outcome = match self.step {
            Some(step) => self.link.receive().map(|done| self.advance(step, done.succeeded)),
            None if now < self.paused_until => None,
            None => self.begin(&mut has_worked),
        };
        match outcome {
            None => {}
            Some(Ok(Some(step))) => self.issue(step),
            Some(end) => {
                (self.step, self.paused_until) = (None, now.after(PAUSE));
                let had_accepted = self.has_accepted;
                self.conclude(end.map(drop), report);
                if self.has_accepted != had_accepted {
                    // A guest cannot be paused while a request of its own waits here.
                    self.paused_until = now;
                }
            }
        }
        for port in &mut *self.ports {
            Some(port.listeners())
                .filter(|&vcpus| vcpus != 0)
                .inspect(|&vcpus| wake(port.guest, vcpus));
        }
        match () {
            () if now < self.paused_until => self.paused_until,
            () if has_worked || outcome.is_some() => now,
            () => Instant::NEVER,
        }
    }

    /// Passes requests on, or else returns the first step of what is due.
    fn begin(&mut self, has_worked: &mut bool) -> Option<Result<Option<Step>, Refusal>> {
        self.sender = None;
        if self.has_unrecorded_pass {
            return Some(Ok(Some(Step::WriteRecord(self.record.advance(), 0))));
        }
        let destination = self.destination();
        let Some((index, port)) = self.ports.iter().enumerate().find(|(_, it)| it.flush.is_some())
        else {
            self.ports.iter_mut().for_each(|port| *has_worked |= port.forward(destination));
            return None;
        };
        self.ports.iter().all(|port| port.in_flight == 0).then_some(())?;
        self.sender = Some(index);
        Some(destination.and(port.written).map(|_| Some(Step::FlushImage)))
    }

    /// The bytes of the next command, when `left` are.
    fn portion(&self, left: u64) -> usize {
        to_usize(left).min(self.chunk.len()).min(IO_CHUNK)
    }

    fn issue(&mut self, step: Step) {
        let read =
            |at: u64, left| (Op::Read, self.slot_start().saturating_add(at), self.portion(left));
        let (op, offset, len) = match step {
            Step::FlushImage | Step::FlushRecord => (Op::Flush, 0, 0),
            Step::ReadHeader => read(0, PAGE_SIZE),
            Step::ReadSeal(len) => read(len.saturating_sub(PAGE_SIZE), PAGE_SIZE),
            Step::ReadImage(at) => read(at, self.candidate.len.get().saturating_sub(at)),
            Step::WriteRecord(copy, at) => {
                let rest = self.record.as_bytes().get(to_usize(at)..).unwrap_or_default();
                self.buffer.write(0, rest);
                (Op::Write, copy.saturating_add(at), self.portion(rest.len() as u64))
            }
        };
        let len = low32(len as u64).into();
        let request = Request { op, bounces: true, tag: 0.into(), len, offset: offset.into() };
        let _is_empty = self.link.send(request, Span { at: 0.into(), len }.as_bytes());
        self.step = Some(step);
    }

    /// Returns the step that follows `step`, unless that was the last.
    fn advance(&mut self, step: Step, succeeded: bool) -> Result<Option<Step>, Refusal> {
        if !succeeded {
            if let Step::WriteRecord(..) | Step::FlushRecord = step {
                self.record.retreat();
                self.record.trial.zero();
            }
            return Err(Refusal::DiskError);
        }
        let left = match step {
            Step::ReadImage(at) => self.candidate.len.get().saturating_sub(at),
            Step::WriteRecord(_, at) => (size_of::<BootRecord>() as u64).saturating_sub(at),
            _ => PAGE_SIZE,
        };
        let len = self.portion(left);
        let bytes = self.chunk.get_mut(..len).unwrap_or_default();
        self.buffer.read(0, bytes);
        let after = |at: u64| ((len as u64) < left).then(|| at.saturating_add(len as u64));
        Ok(Some(match step {
            Step::FlushImage => Step::ReadHeader,
            Step::ReadHeader => {
                let (len, room) =
                    (seal::image_len(bytes).ok_or(Refusal::NoImage)?, self.record.slot_len());
                let port = self.sender.and_then(|index| self.ports.get(index));
                match port.map_or(Ok(0), |port| port.written)? {
                    _ if len > room => return Err(Refusal::TooLarge(len, room)),
                    written if written < len => return Err(Refusal::Truncated),
                    _ => Step::ReadSeal(len),
                }
            }
            Step::ReadSeal(len) => {
                self.candidate = *Seal::ending(bytes).ok_or(Refusal::Unsigned)?;
                admit(&self.candidate, &self.running, self.record, &self.machine)?;
                self.hasher = Hasher::new(&self.candidate);
                self.staging.inspect(|it| it.lock().begin(len));
                (self.candidate.len == len).then_some(Step::ReadImage(0)).ok_or(Refusal::Damaged)?
            }
            Step::ReadImage(at) => {
                self.hasher.update(bytes);
                self.staging.inspect(|it| it.lock().write(at, bytes));
                return after(at).map_or_else(|| self.accept(), |at| Ok(Some(Step::ReadImage(at))));
            }
            Step::WriteRecord(copy, at) => {
                after(at).map_or(Step::FlushRecord, |at| Step::WriteRecord(copy, at))
            }
            Step::FlushRecord => return Ok(None),
        }))
    }

    /// Once all of the candidate has been read.
    fn accept(&mut self) -> Result<Option<Step>, Refusal> {
        let Self { record, candidate, running, .. } = self;
        if self.hasher.digest() != candidate.digest {
            return Err(Refusal::Damaged);
        } else if candidate.is_of(running) {
            return Ok(None);
        } else if !record.vouches_for(&record.loader, candidate) && !record.link(running) {
            return Err(Refusal::TooManyKeys);
        }
        // A handover is the first of the trial's boots.
        let is_staged = self.staging.is_some_and(|it| it.lock().check().is_ok());
        record.begin_trial(candidate, record.free_slot(), is_staged.into());
        Ok(Some(Step::WriteRecord(record.advance(), 0)))
    }

    fn conclude(&mut self, outcome: Result<(), Refusal>, report: &mut dyn FnMut(News)) {
        let Some(port) = self.sender.and_then(|index| self.ports.get_mut(index)) else {
            self.has_unrecorded_pass = outcome.is_err();
            return outcome.map_or((), |()| report(News::Passed));
        };
        port.conclude(outcome.is_ok());
        report(match outcome {
            Err(refusal) => News::Refused(port.guest, refusal),
            Ok(()) if self.candidate.is_of(&self.running) => News::Running(port.guest),
            Ok(()) => {
                self.has_accepted = true;
                self.staging.inspect(|it| it.lock().finish(&self.hasher, &self.candidate));
                News::Accepted(port.guest, &self.candidate)
            }
        });
    }
}
