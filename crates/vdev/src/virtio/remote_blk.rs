//! The block device (5.2), for a disk that the block service drives. It never waits for that
//! service.
//!
//! A request is split into commands that the drive can do by DMA straight to or from the driver's
//! buffers. Only what cannot be split so is copied, through the bounce buffer.
//!
//! All queues share the jobs and the backend. A pass of any queue sends and takes commands for all,
//! but a job ends only in a pass of its own, which the service's signal for its last command brings.

/// It must be [idle](Self::is_idle), and the next host must find the same disk.
impl<L: BlockBackend> Snapshot for RemoteBlk<L> {
    fn visit(&mut self, archive: &mut Archive) {
        archive.require(self.busy == 0);
        archive.expect((self.geometry.size, self.geometry.sector));
    }
}

#[cfg(test)]
mod tests;

use hardtack_manifest::layout::RAM_GRANULE;
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{GuestRam, low8, low32, to_usize};
use virtio_spec::blk::{F as BlkFeatures, S as Status};
use zerocopy::{FromZeros, IntoBytes};

use super::blk_request::{self, BlockIo, DeviceId, FLUSH, SEG_MAX};
use super::spec::BlkConfig;
use super::{AdaptivePolling, Chain, Device, Fault, Features, Id, MAX_MULTIQUEUE, Pass};
use crate::disk::remote::{
    BOUNCE_SLOTS, BlockBackend, Completion, Geometry, IO_CHUNK, Limits, MAX_DISCARD, MAX_IN_FLIGHT,
    MAX_SPANS, Op, Request, Span, TAG_QUEUE_SHIFT,
};
use crate::disk::{Counts, SECTOR};

/// The most requests of the driver's that are in progress: one for each bit of a mask.
const MAX_JOBS: usize = u64::BITS as usize;
/// A queue may hold this many times the jobs that it leaves to the others, so that a busy one has
/// most of them and several have equal shares.
const SHARE_FACTOR: u32 = 8;
/// In a tag, in place of a bounce slot.
const NO_BOUNCE: u8 = u8::MAX >> (u16::BITS - TAG_QUEUE_SHIFT);
const _: () = assert!(MAX_MULTIQUEUE as u16 - 1 <= u16::MAX >> TAG_QUEUE_SHIFT);
const _: () = assert!(BOUNCE_SLOTS <= NO_BOUNCE as usize);
/// The budget charged for a request or a completion, and what each span adds.
const RECORD_COST: usize = 512;
const SPAN_COST: usize = 64;
/// Bounced data is copied through a stack buffer of this size.
const COPY_SIZE: usize = to_usize(SECTOR);

type Spans = heapless::Vec<Span, MAX_SPANS>;

/// One of the driver's requests, which may take several commands.
struct Job {
    queue: u8,
    chain: Chain,
    status: Status,
    /// What has still to be sent to the backend.
    rest: Option<BlockIo>,
    /// Commands sent and not yet completed.
    in_flight: u8,
    /// A flush follows, once all its other commands have completed.
    needs_flush: bool,
    /// The job is a flush, or ends with one.
    flushes: bool,
}

/// A slot of the bounce buffer that is in use.
struct BounceSlot {
    /// For a read: the job's chain at the position to copy the data to, and the data's length.
    copy_back: Option<(Chain, usize)>,
}

/// What each request queue has of its own.
#[derive(Default)]
struct RequestQueue {
    /// The mask of its jobs.
    jobs: u64,
    polling: AdaptivePolling,
}

/// virtio-blk over a [`BlockBackend`]. A request's tag holds the indices of its job, of its bounce
/// slot and of its queue.
pub struct RemoteBlk<L> {
    backend: L,
    geometry: Geometry,
    limits: Limits,
    config: BlkConfig,
    id: DeviceId,
    /// Flush after every write, as the driver did not negotiate `FLUSH` (5.2.6.2).
    is_write_through: bool,
    jobs: [Option<Job>; MAX_JOBS],
    /// The mask of the jobs that exist.
    busy: u64,
    /// The mask of the jobs that have something left to send.
    unsent: u64,
    /// The job whose commands are sent first. It gives way to the next when it has none left.
    sending: u8,
    /// The mask of the jobs that have only their status left to report.
    done: u64,
    queues: [RequestQueue; MAX_MULTIQUEUE as usize],
    /// How many of them the driver may use.
    active_queues: usize,
    /// The mask of the queues that need a pass which no completion of theirs will bring.
    stalled: u8,
    bounces: [Option<BounceSlot>; BOUNCE_SLOTS],
    in_flight: u8,
    /// The commands in flight date from before a reset. Nothing is sent until they have completed,
    /// so that no old write lands on top of a new one.
    is_stale: bool,
    counts: Counts,
}

impl<L: BlockBackend> RemoteBlk<L> {
    /// The first 20 bytes of `serial` name it in `/dev/disk/by-id`.
    pub fn new(backend: L, geometry: Geometry, limits: Limits, serial: &[u8]) -> Self {
        let sectors = |bytes: u32| low32(u64::from(bytes) / SECTOR).into();
        let mut config = BlkConfig::new_zeroed();
        config.capacity = (geometry.size / SECTOR).into();
        config.seg_max = SEG_MAX.into();
        config.blk_size = geometry.sector.into();
        config.discard = [sectors(MAX_DISCARD), 1.into(), sectors(geometry.sector)];
        config.write_zeroes = [sectors(MAX_DISCARD), 1.into()];
        Self {
            backend,
            geometry,
            limits,
            config,
            id: blk_request::device_id(serial),
            is_write_through: true,
            jobs: [const { None }; _],
            busy: 0,
            unsent: 0,
            sending: 0,
            done: 0,
            queues: Default::default(),
            active_queues: 1,
            stalled: 0,
            bounces: [const { None }; _],
            in_flight: 0,
            is_stale: false,
            counts: Counts::default(),
        }
    }

    /// The channel to the block service.
    pub fn backend_mut(&mut self) -> &mut L {
        &mut self.backend
    }

    /// The first queue's polling state. It is never polled unless the caller
    /// [times](AdaptivePolling::end_pass) its passes.
    pub fn polling_mut(&mut self) -> &mut AdaptivePolling {
        &mut self.queues[0].polling
    }

    /// That of any queue. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn polling_of(&mut self, queue: u16) -> Option<&mut AdaptivePolling> {
        Some(&mut self.queues.get_mut(usize::from(queue))?.polling)
    }

    /// Offers a queue for each of `vcpus`, up to [`MAX_MULTIQUEUE`]. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[must_use]
    pub fn for_vcpus(mut self, vcpus: u8) -> Self {
        self.config.offer_queues(vcpus);
        self
    }

    /// Takes the mask of the queues that the caller must wake, after a pass or a signal. Internal
    /// to Hardtack's crates.
    #[doc(hidden)]
    pub fn take_stalled(&mut self) -> u8 {
        if self.has_let_go() { core::mem::take(&mut self.stalled) } else { 0 }
    }

    /// Whether it holds no request, and no drive does DMA for it. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn is_idle(&mut self) -> bool {
        self.has_let_go() && self.busy == 0
    }

    /// Takes the I/O statistics since the last call.
    pub fn take_counts(&mut self) -> Counts {
        core::mem::take(&mut self.counts)
    }

    /// The I/O that the request in `chain` needs, or else its status.
    fn parse(&self, chain: &mut Chain, ram: &impl GuestRam) -> Result<BlockIo, Status> {
        let io = blk_request::parse(chain, ram, &self.id, true)?;
        if self.geometry.allows(io.op, io.offset, io.len) { Ok(io) } else { Err(Status::Ioerr) }
    }

    /// Whether a queue that has the jobs `own` may have another. One is kept for each queue that
    /// has none, so a queue that is refused has a completion to come, and tries again then.
    fn has_room(&self, own: u64) -> bool {
        let idle = || self.queues.iter().take(self.active_queues).filter(|it| it.jobs == 0).count();
        let spare = || self.busy.count_zeros().saturating_sub(low32(idle() as u64));
        let has_share = || own.count_ones() < spare().saturating_mul(SHARE_FACTOR);
        self.busy != u64::MAX && (own == 0 || self.active_queues == 1 || has_share())
    }

    /// Makes a job of the driver's next request. Like `submit` and `receive`, returns the index of
    /// the job that it advanced, if it could do anything.
    fn accept(&mut self, queue: u8, pass: &mut Pass<impl GuestRam>) -> Result<Option<u8>, Fault> {
        let (number, own) = (low8(self.busy.trailing_ones().into()), self.queue(queue)?.jobs);
        if own & self.unsent != 0 || !self.has_room(own) {
            return Ok(None);
        }
        let Some(mut chain) = blk_request::pop(pass)? else { return Ok(None) };
        let parsed = self.parse(&mut chain, pass.ram);
        let (status, rest) = (parsed.err().unwrap_or(Status::Ok), parsed.ok());
        let writes = matches!(rest, Some(BlockIo { op: Op::Write | Op::Zero, .. }));
        let needs_flush = writes && self.is_write_through;
        let flushes = needs_flush || matches!(rest, Some(BlockIo { op: Op::Flush, .. }));
        let slot = self.jobs.get_mut(usize::from(number)).ok_or(Fault::Index)?;
        *slot = Some(Job { queue, chain, status, rest, in_flight: 0, needs_flush, flushes });
        self.busy |= 1 << number;
        let RequestQueue { jobs, polling } = self.queue(queue)?;
        *jobs |= 1 << number;
        polling.count_request(1);
        Ok(Some(number))
    }

    fn queue(&mut self, queue: u8) -> Result<&mut RequestQueue, Fault> {
        self.queues.get_mut(usize::from(queue)).ok_or(Fault::Index)
    }

    /// Sends the next command of the job whose turn it is.
    fn submit(&mut self, pass: &mut Pass<impl GuestRam>) -> Option<u8> {
        let ahead = (self.unsent != 0)
            .then(|| self.unsent.rotate_right(self.sending.into()).trailing_zeros())?;
        let number = low8((ahead.wrapping_add(self.sending.into()) % u64::BITS).into());
        self.sending = number;
        let job = self.jobs.get_mut(usize::from(number))?.as_mut();
        let job = job.filter(|_| self.in_flight < MAX_IN_FLIGHT)?;
        let rest @ BlockIo { op, offset, .. } = job.rest?;
        let mut spans = Spans::new();
        let chunk = rest.len.min(IO_CHUNK as u64).min(self.limits.bytes.into());
        let mut len = match op {
            Op::Flush | Op::Discard => Ok(rest.len),
            Op::Zero => Ok(chunk),
            Op::Read | Op::Write => {
                gather(&mut job.chain, pass.ram, rest, self.geometry, self.limits, &mut spans)
            }
        };
        let bounces = len == Ok(0) && op != Op::Flush;
        let mut bounce = NO_BOUNCE;
        if bounces {
            let (index, slot) = (0..u8::MAX).zip(&mut self.bounces).find(|(_, b)| b.is_none())?;
            let (at, bytes) = (usize::from(index).saturating_mul(IO_CHUNK), to_usize(chunk));
            let copy_back = (op == Op::Read).then(|| (job.chain.fork(), bytes));
            let passed = match op {
                Op::Read => job.chain.advance_for_dma(pass.ram, true, bytes),
                _ => copy_by_sector(at, bytes, &mut |at, sector| {
                    job.chain.read(pass.ram, sector).map(|()| self.backend.stash(at, sector))
                }),
            };
            pass.budget.spend(bytes);
            spans.extend([Span { at: (at as u64).into(), len: low32(chunk).into() }]);
            *slot = passed.is_ok().then_some(BounceSlot { copy_back });
            bounce = index;
            len = passed.map(|()| chunk);
        }
        pass.budget.spend(spans.len().saturating_mul(SPAN_COST).saturating_add(RECORD_COST));

        let tag = u16::from_le_bytes([number, bounce]) | u16::from(job.queue) << TAG_QUEUE_SHIFT;
        let (tag, at) = (tag.into(), offset.into());
        let request = |len| Request { op, bounces, tag, len: low32(len).into(), offset: at };
        match len {
            Ok(len) if self.backend.send(request(len), &spans) => {
                self.in_flight = self.in_flight.saturating_add(1);
                job.in_flight = job.in_flight.saturating_add(1);
                let (offset, left) = (offset.saturating_add(len), rest.len.saturating_sub(len));
                job.rest = (left != 0).then_some(BlockIo { op, offset, len: left });
                self.counts.transfer(if matches!(op, Op::Read | Op::Write) { len } else { 0 });
            }
            _ => {
                (job.status, job.rest) = (Status::Ioerr, None);
                self.stalled |= 1 << job.queue;
            }
        }
        if job.rest.is_none() {
            self.sending = number.wrapping_add(1);
        }
        Some(number)
    }

    /// Handles the next completion.
    fn receive(&mut self, listens: bool, pass: &mut Pass<impl GuestRam>) -> Option<u8> {
        let Completion { tag, mut succeeded } = self.backend.receive(listens)?;
        let [number, bounce_and_queue] = tag.to_bytes();
        let bounce = bounce_and_queue & NO_BOUNCE;
        self.in_flight = self.in_flight.saturating_sub(1);
        pass.budget.spend(RECORD_COST);
        let slot = self.bounces.get_mut(usize::from(bounce)).and_then(Option::take);
        if let Some((mut chain, bytes)) = slot.and_then(|b| b.copy_back).filter(|_| succeeded) {
            let start = usize::from(bounce).saturating_mul(IO_CHUNK);
            let copied = copy_by_sector(start, bytes, &mut |at, sector| {
                self.backend.fetch(at, sector);
                chain.write(pass.ram, sector)
            });
            pass.budget.spend(bytes);
            succeeded = copied.is_ok();
        }
        if let Some(Some(job)) = self.jobs.get_mut(usize::from(number)) {
            job.in_flight = job.in_flight.saturating_sub(1);
            if !succeeded {
                (job.status, job.rest) = (Status::Ioerr, None);
                if job.flushes && !job.needs_flush {
                    self.fail_flushes();
                }
            }
        }
        Some(number)
    }

    /// Fails every job that flushes. The block service reports lost writes to only one flush, but
    /// the driver may rely on any other in progress for the same writes.
    fn fail_flushes(&mut self) {
        let jobs = self.jobs.iter_mut().flatten();
        jobs.filter(|job| job.flushes).for_each(|job| job.status = Status::Ioerr);
    }

    /// Decides what is next for a job that has advanced: to send more, to wait or to complete.
    fn update_job(&mut self, number: u8) {
        let Some(Some(job)) = self.jobs.get_mut(usize::from(number)) else { return };
        let is_idle = |job: &Job| job.in_flight == 0 && job.rest.is_none();
        if is_idle(job) && job.status == Status::Ok && core::mem::take(&mut job.needs_flush) {
            job.rest = Some(FLUSH);
        }
        self.unsent = self.unsent & !(1 << number) | u64::from(job.rest.is_some()) << number;
        self.done |= u64::from(is_idle(job)) << number;
    }

    /// Completes one of the jobs of `queue` that are done. Returns whether there was one.
    fn finish(&mut self, queue: u8, pass: &mut Pass<impl GuestRam>) -> Result<bool, Fault> {
        let number = (self.done & self.queue(queue)?.jobs).trailing_zeros();
        let job = self.jobs.get_mut(number as usize).and_then(Option::take);
        let Some(Job { mut chain, status, .. }) = job else { return Ok(false) };
        for mask in [&mut self.busy, &mut self.done] {
            *mask &= !(1 << number);
        }
        self.queue(queue)?.jobs &= !(1 << number);
        self.counts.finish(status == Status::Ok);
        if status != Status::Ok {
            chain.forget_written();
        }
        blk_request::complete(chain, status, pass).map(|()| true)
    }
}

/// Takes from `chain` as much of `rest` as one command can transfer without a bounce, which may be
/// nothing. Each span is whole sectors, so that a command can end after any.
fn gather(
    chain: &mut Chain,
    ram: &impl GuestRam,
    rest: BlockIo,
    geometry: Geometry,
    limits: Limits,
    spans: &mut Spans,
) -> Result<u64, Fault> {
    let (most, is_writable) = (rest.len.min(limits.bytes.into()), rest.op == Op::Read);
    let (mut left, mut last) = (most, None);
    while left != 0 && spans.len() < limits.spans.min(MAX_SPANS) {
        let (at, run) = chain.next_segment(ram, is_writable)?;
        let contiguous = RAM_GRANULE.wrapping_sub(at.0 % RAM_GRANULE).min(run as u64);
        let len = contiguous.min(left) & u64::from(geometry.sector).wrapping_neg();
        if len == 0 || !limits.joins(last, at.0) {
            break;
        }
        chain.advance_for_dma(ram, is_writable, to_usize(len))?;
        spans.extend([Span { at: at.0.into(), len: low32(len).into() }]);
        (left, last) = (left.saturating_sub(len), Some(at.0.wrapping_add(len)));
    }
    Ok(most.saturating_sub(left))
}

type CopyFn<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> Result<(), Fault>;

/// Calls `copy` with the offset of each sector of the `len` bytes from `at`, and a buffer for it.
fn copy_by_sector(at: usize, len: usize, copy: CopyFn) -> Result<(), Fault> {
    let mut sector = [0; COPY_SIZE];
    (at..at.saturating_add(len)).step_by(COPY_SIZE).try_for_each(|at| copy(at, &mut sector))
}

impl<L: BlockBackend> Device for RemoteBlk<L> {
    const ID: Id = Id::Block;
    const QUEUES: u16 = 1;

    fn queue_count(&self) -> u16 {
        self.config.queue_count()
    }

    fn features(&self) -> Features {
        let Geometry { read_only, discards, .. } = self.geometry;
        let mut features = BlkFeatures::SEG_MAX | BlkFeatures::BLK_SIZE | BlkFeatures::FLUSH;
        features.set(BlkFeatures::MQ, self.queue_count() > 1);
        features.set(BlkFeatures::RO, read_only);
        features.set(BlkFeatures::WRITE_ZEROES, !read_only);
        features.set(BlkFeatures::DISCARD, !read_only && discards);
        features.into()
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn negotiated(&mut self, features: Features) {
        self.is_write_through = !features.contains(BlkFeatures::FLUSH.into());
        let is_multiqueue = features.contains(BlkFeatures::MQ.into());
        self.active_queues = if is_multiqueue { self.queue_count().into() } else { 1 };
    }

    fn reset(&mut self) {
        self.jobs.fill_with(|| None);
        self.bounces.fill_with(|| None);
        (self.busy, self.unsent, self.done, self.stalled, self.is_stale) = (0, 0, 0, 0, true);
        self.queues = Default::default();
        self.backend.listen_for(u8::MAX);
    }

    fn has_let_go(&mut self) -> bool {
        while self.is_stale && self.in_flight != 0 && self.backend.receive(true).is_some() {
            self.in_flight = self.in_flight.saturating_sub(1);
        }
        self.is_stale &= self.in_flight != 0;
        !self.is_stale
    }

    fn serve(&mut self, queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let queue = low8(queue.into());
        if usize::from(queue) >= self.active_queues {
            return Ok(());
        }
        let RequestQueue { jobs, polling } = self.queue(queue)?;
        let (earlier, listens) = (jobs.count_ones(), !polling.begin_pass());
        pass.batch = polling.batch();
        if !self.has_let_go() {
            self.stalled |= 1 << queue;
            return Ok(());
        }
        self.backend.listen_for(1 << queue);
        loop {
            while self.finish(queue, pass)? {}
            if pass.budget.is_spent() {
                break;
            }
            let advanced = match self.receive(listens, pass).or_else(|| self.submit(pass)) {
                None => self.accept(queue, pass)?,
                advanced => advanced,
            };
            let Some(number) = advanced else { break };
            self.update_job(number);
        }
        self.stalled &= !(1 << queue);
        self.queue(queue)?.polling.count_outstanding(earlier);
        Ok(())
    }

    fn interrupted(&mut self, queue: u16) {
        if let Some(polling) = self.polling_of(queue) {
            polling.interrupted();
        }
    }
}
