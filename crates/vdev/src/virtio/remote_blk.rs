//! The block device (5.2), for a disk that another task drives. It never waits for that task.
//!
//! A request is cut into commands that the drive can do straight to or from the driver's buffers.
//! Only what cannot be cut so is copied.

#[cfg(test)]
mod tests;

use hardtack_manifest::layout::RAM_GRANULE;
use hardtack_types::{GuestRam, low8, low32, to_usize};
use virtio_spec::blk::{F as BlkFeatures, S as Status};
use zerocopy::{FromZeros, IntoBytes};

use super::blk_request::{self, BlockIo, DeviceId, FLUSH, SEG_MAX};
use super::spec::BlkConfig;
use super::{Chain, Device, Fault, Features, Id, Pace, Pass};
use crate::disk::remote::{
    Answer, BOUNCES, DISCARD, Limits, Line, OWED, Op, PIECE, Request, SPANS, Shape, Span,
};
use crate::disk::{Counts, SECTOR};

/// The most of the driver's requests that are under way: one for each bit of a mask.
const JOBS: usize = u64::BITS as usize;
/// What a request or an answer costs of a budget, and what each span adds.
const RECORD_COST: usize = 512;
const SPAN_COST: usize = 64;
/// Bounced bytes pass through the stack by this many.
const SIP: usize = to_usize(SECTOR);

type Spans = heapless::Vec<Span, SPANS>;

/// One of the driver's requests.
struct Job {
    chain: Chain,
    status: Status,
    rest: Option<BlockIo>,
    unanswered: u8,
    /// A flush follows, once all else has been answered.
    owes_flush: bool,
    /// It is a flush, or ends with one.
    flushes: bool,
}

/// A piece of the bounce buffer that the drive has.
struct Bounce {
    /// For a read: its job's chain at the place for the bytes, and how many they are.
    landing: Option<(Chain, usize)>,
}

/// virtio-blk over a [`Line`]. A request's tag is the numbers of its job and of its bounce.
pub struct RemoteBlk<L> {
    line: L,
    shape: Shape,
    limits: Limits,
    config: BlkConfig,
    id: DeviceId,
    /// A driver that cannot ask for a flush is owed one with every write (5.2.6.2).
    writes_through: bool,
    jobs: [Option<Job>; JOBS],
    /// Masks of the jobs that there are, and of those with a `rest`.
    busy: u64,
    asking: u64,
    bounces: [Option<Bounce>; BOUNCES],
    owed: u8,
    /// What is owed is from before a reset. Nothing is asked until it has come, so that no old
    /// write lands on a new one.
    is_stale: bool,
    pace: Pace,
    counts: Counts,
}

impl<L: Line> RemoteBlk<L> {
    /// The first 20 bytes of `serial` name it in `/dev/disk/by-id`.
    pub fn new(line: L, shape: Shape, limits: Limits, serial: &[u8]) -> Self {
        let sectors = |bytes: u32| low32(u64::from(bytes) / SECTOR).into();
        let mut config = BlkConfig::new_zeroed();
        config.capacity = (shape.size / SECTOR).into();
        config.seg_max = SEG_MAX.into();
        config.blk_size = shape.sector.into();
        config.discard = [sectors(DISCARD), 1.into(), sectors(shape.sector)];
        config.write_zeroes = [sectors(DISCARD), 1.into()];
        Self {
            line,
            shape,
            limits,
            config,
            id: blk_request::device_id(serial),
            writes_through: true,
            jobs: [const { None }; _],
            busy: 0,
            asking: 0,
            bounces: [const { None }; _],
            owed: 0,
            is_stale: false,
            pace: Pace::default(),
            counts: Counts::default(),
        }
    }

    /// Its line.
    pub fn line_mut(&mut self) -> &mut L {
        &mut self.line
    }

    /// Its pace. It is never polled unless the caller [times](Pace::end_pass) its passes.
    pub fn pace_mut(&mut self) -> &mut Pace {
        &mut self.pace
    }

    /// What it has done since the last call.
    pub fn take_counts(&mut self) -> Counts {
        core::mem::take(&mut self.counts)
    }

    /// The I/O that the request in `chain` needs, or else its status.
    fn parse(&self, chain: &mut Chain, ram: &impl GuestRam) -> Result<BlockIo, Status> {
        let io = blk_request::parse(chain, ram, &self.id, true)?;
        if self.shape.allows(io.op, io.offset, io.len) { Ok(io) } else { Err(Status::Ioerr) }
    }

    /// Each of these three steps returns the job that it moved on, if it could do anything.
    fn accept(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<Option<u8>, Fault> {
        let number = low8(self.busy.trailing_ones().into());
        if usize::from(number) == JOBS {
            return Ok(None);
        }
        let Some(mut chain) = blk_request::pop(pass)? else { return Ok(None) };
        let parsed = self.parse(&mut chain, pass.ram);
        let (status, rest) = (parsed.err().unwrap_or(Status::Ok), parsed.ok());
        let writes = matches!(rest, Some(BlockIo { op: Op::Write | Op::Zero, .. }));
        let owes_flush = writes && self.writes_through;
        let flushes = owes_flush || matches!(rest, Some(BlockIo { op: Op::Flush, .. }));
        let place = self.jobs.get_mut(usize::from(number)).ok_or(Fault::Index)?;
        *place = Some(Job { chain, status, rest, unanswered: 0, owes_flush, flushes });
        self.busy |= 1 << number;
        self.pace.count_request();
        Ok(Some(number))
    }

    fn ask(&mut self, pass: &mut Pass<impl GuestRam>) -> Option<u8> {
        let number = low8(self.asking.trailing_zeros().into());
        let job = self.jobs.get_mut(usize::from(number))?.as_mut().filter(|_| self.owed < OWED)?;
        let (rest @ BlockIo { op, offset, .. }, mut spans) = (job.rest?, Spans::new());
        let piece = rest.len.min(PIECE as u64).min(self.limits.bytes.into());
        let mut len = match op {
            Op::Flush | Op::Discard => Ok(rest.len),
            Op::Zero => Ok(piece),
            Op::Read | Op::Write => {
                gather(&mut job.chain, pass.ram, rest, self.shape, self.limits, &mut spans)
            }
        };
        let (bounces, mut bounce) = (len == Ok(0) && op != Op::Flush, u8::MAX);
        if bounces {
            let (index, place) = (0..u8::MAX).zip(&mut self.bounces).find(|(_, b)| b.is_none())?;
            let (at, bytes) = (usize::from(index).saturating_mul(PIECE), to_usize(piece));
            let landing = (op == Op::Read).then(|| (job.chain.fork(), bytes));
            let passed = match op {
                Op::Read => job.chain.lend(pass.ram, true, bytes),
                _ => sips(at, bytes, &mut |at, sip| {
                    job.chain.read(pass.ram, sip).map(|()| self.line.stash(at, sip))
                }),
            };
            pass.budget.spend(bytes);
            spans.extend([Span { at: (at as u64).into(), len: low32(piece).into() }]);
            (*place, bounce) = (passed.is_ok().then_some(Bounce { landing }), index);
            len = passed.map(|()| piece);
        }
        pass.budget.spend(spans.len().saturating_mul(SPAN_COST).saturating_add(RECORD_COST));

        let (tag, at) = (u16::from_le_bytes([number, bounce]).into(), offset.into());
        let request = |len| Request { op, bounces, tag, len: low32(len).into(), offset: at };
        match len {
            Ok(len) if self.line.send(request(len), &spans) => {
                self.owed = self.owed.saturating_add(1);
                job.unanswered = job.unanswered.saturating_add(1);
                let (offset, left) = (offset.saturating_add(len), rest.len.saturating_sub(len));
                job.rest = (left != 0).then_some(BlockIo { op, offset, len: left });
                self.counts.transfer(if matches!(op, Op::Read | Op::Write) { len } else { 0 });
            }
            _ => (job.status, job.rest) = (Status::Ioerr, None),
        }
        Some(number)
    }

    fn receive(&mut self, pass: &mut Pass<impl GuestRam>) -> Option<u8> {
        let Answer { tag, mut succeeded } = self.line.receive(pass.listens)?;
        let [number, bounce] = tag.to_bytes();
        self.owed = self.owed.saturating_sub(1);
        pass.budget.spend(RECORD_COST);
        let place = self.bounces.get_mut(usize::from(bounce)).and_then(Option::take);
        if let Some((mut chain, bytes)) = place.and_then(|b| b.landing).filter(|_| succeeded) {
            let landed = sips(usize::from(bounce).saturating_mul(PIECE), bytes, &mut |at, sip| {
                self.line.fetch(at, sip);
                chain.write(pass.ram, sip)
            });
            pass.budget.spend(bytes);
            succeeded = landed.is_ok();
        }
        if let Some(Some(job)) = self.jobs.get_mut(usize::from(number)) {
            job.unanswered = job.unanswered.saturating_sub(1);
            if !succeeded {
                (job.status, job.rest) = (Status::Ioerr, None);
                if job.flushes && !job.owes_flush {
                    self.fail_flushes();
                }
            }
        }
        Some(number)
    }

    /// The drive's task reports lost writes to one flush. Any other that the driver has under way
    /// may be relied on for the same writes.
    fn fail_flushes(&mut self) {
        let jobs = self.jobs.iter_mut().flatten();
        jobs.filter(|job| job.flushes).for_each(|job| job.status = Status::Ioerr);
    }

    /// Decides what is next for a job that has moved on: to ask, to wait or to end.
    fn follow(&mut self, number: u8, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let Some(place) = self.jobs.get_mut(usize::from(number)) else { return Ok(()) };
        let is_idle = |job: &mut Job| job.unanswered == 0 && job.rest.is_none();
        let Some(job) = place else { return Ok(()) };
        if is_idle(job) && job.status == Status::Ok && core::mem::take(&mut job.owes_flush) {
            job.rest = Some(FLUSH);
        }
        self.asking = self.asking & !(1 << number) | u64::from(job.rest.is_some()) << number;
        let Some(Job { mut chain, status, .. }) = place.take_if(is_idle) else { return Ok(()) };
        self.busy &= !(1 << number);
        self.counts.finish(status == Status::Ok);
        if status != Status::Ok {
            chain.disown();
        }
        blk_request::complete(chain, status, pass)
    }
}

/// Takes from `chain` as much of `rest` as one command can transfer where it lies, which may be
/// nothing. Each span is whole sectors, so that a command can end after any.
fn gather(
    chain: &mut Chain,
    ram: &impl GuestRam,
    rest: BlockIo,
    shape: Shape,
    limits: Limits,
    spans: &mut Spans,
) -> Result<u64, Fault> {
    let (most, is_writable) = (rest.len.min(limits.bytes.into()), rest.op == Op::Read);
    let (mut left, mut last) = (most, None);
    while left != 0 && spans.len() < limits.spans.min(SPANS) {
        let (at, run) = chain.next_run(ram, is_writable)?;
        let together = RAM_GRANULE.wrapping_sub(at.0 % RAM_GRANULE).min(run as u64);
        let len = together.min(left) & u64::from(shape.sector).wrapping_neg();
        if len == 0 || !limits.joins(last, at.0) {
            break;
        }
        chain.lend(ram, is_writable, to_usize(len))?;
        spans.extend([Span { at: at.0.into(), len: low32(len).into() }]);
        (left, last) = (left.saturating_sub(len), Some(at.0.wrapping_add(len)));
    }
    Ok(most.saturating_sub(left))
}

type Sip<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> Result<(), Fault>;

/// Gives `copy` each offset of the `len` bytes from `at`, and room for those that are there.
fn sips(at: usize, len: usize, copy: Sip) -> Result<(), Fault> {
    let mut sip = [0; SIP];
    (at..at.saturating_add(len)).step_by(SIP).try_for_each(|at| copy(at, &mut sip))
}

impl<L: Line> Device for RemoteBlk<L> {
    const ID: Id = Id::Block;
    const QUEUES: u16 = 1;

    fn features(&self) -> Features {
        let Shape { read_only, discards, .. } = self.shape;
        let mut features = BlkFeatures::SEG_MAX | BlkFeatures::BLK_SIZE | BlkFeatures::FLUSH;
        features.set(BlkFeatures::RO, read_only);
        features.set(BlkFeatures::WRITE_ZEROES, !read_only);
        features.set(BlkFeatures::DISCARD, !read_only && discards);
        features.into()
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn negotiated(&mut self, features: Features) {
        self.writes_through = !features.contains(BlkFeatures::FLUSH.into());
    }

    fn reset(&mut self) {
        self.jobs.fill_with(|| None);
        self.bounces.fill_with(|| None);
        (self.busy, self.asking, self.is_stale) = (0, 0, true);
        self.pace = Pace::default();
    }

    fn has_let_go(&mut self) -> bool {
        while self.is_stale && self.owed != 0 && self.line.receive(true).is_some() {
            self.owed = self.owed.saturating_sub(1);
        }
        self.is_stale &= self.owed != 0;
        !self.is_stale
    }

    fn serve(&mut self, _queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        pass.listens = !self.pace.begin_pass();
        while !pass.budget.is_spent() && self.has_let_go() {
            let moved = match self.receive(pass) {
                None if self.asking != 0 => self.ask(pass),
                None => self.accept(pass)?,
                answered => answered,
            };
            let Some(number) = moved else { break };
            self.follow(number, pass)?;
        }
        Ok(())
    }
}
