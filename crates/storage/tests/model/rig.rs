//! A model drive, and guests that use it through a [`DriveScheduler`].

#![expect(unsafe_code, reason = "the model does DMA")]

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hardtack_mmu::{Access, Arena, Dma, DmaMap, Format, FramePool, GuestMemory, PageSize};
use hardtack_storage::{
    BlockingDisk, Client, Command, Disk, Drive, DriveInfo, DriveScheduler, Event, Failure,
    Geometry, Grant, IO_CHUNK, Limits, MAX_SPANS, Op, Pipes, Step,
};
use hardtack_sync::{Receiver, Sender};
use hardtack_types::{Instant, MIB, low16, to_usize};
use hardtack_vdev::disk::remote::{BlockBackend, Completion, Request, Span};
use zerocopy::{IntoBytes, TryFromBytes};

pub const SIZE: usize = 256 * 1024;
pub const RAM: u64 = 2 * MIB;
const SHAPE: Geometry =
    Geometry { size: SIZE as u64, sector: 512, read_only: false, discards: true };
pub const DISK: Disk = Disk { number: 7, shape: SHAPE };
pub const LIMITS: Limits = Limits { bytes: 32 * 1024, spans: MAX_SPANS, is_paged: true };

/// What a command does in place of succeeding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// If it is a flush that the drive has started on, the cache is dropped.
    Fails(Failure),
    /// The drive asks for a reset.
    Breaks,
    /// The drive says nothing until it is reset.
    Hangs,
}

#[derive(Default)]
pub struct State {
    /// Bytes in a sector.
    pub sector: usize,
    pub durable: Vec<u8>,
    /// Sectors that are written and not flushed.
    pub cached: Vec<(usize, Vec<u8>)>,
    pub in_flight: Vec<(u8, Command)>,
    /// Each command that it has finished.
    pub finished: Vec<Command>,
    /// How many more commands it finishes.
    pub budget: usize,
    pub bad_sector: Option<u64>,
    /// A flush must be alone, as on SATA.
    pub is_sata: bool,
    /// Its reset does not end.
    pub is_stuck: bool,
    pub is_given_up: bool,
    pub has_no_interrupt: bool,
    /// Its interrupt has arrived before, and is lost while time passes.
    pub loses_interrupts: bool,
    /// For the next commands, one each.
    pub faults: VecDeque<Fault>,
    /// The faults start once it has finished this many commands.
    pub faults_after: usize,
    failure: Option<Failure>,
    is_hung: bool,
    /// Otherwise a reset drops the cache.
    pub flushes_before_reset: bool,
}

impl State {
    /// What is left if the power goes, and of the cache only what `survives`.
    pub fn after_cut(&self, survives: impl Fn(usize) -> bool) -> Vec<u8> {
        let mut bytes = self.durable.clone();
        for (_, (at, data)) in self.cached.iter().enumerate().filter(|(index, _)| survives(*index))
        {
            bytes[*at..][..data.len()].copy_from_slice(data);
        }
        bytes
    }

    fn flush(&mut self) {
        (self.durable, self.cached) = (self.after_cut(|_| true), Vec::new());
    }

    fn transfer(&mut self, command: &Command) {
        let mut at = to_usize(command.first_sector) * self.sector;
        for range in &command.ranges {
            let start = std::ptr::with_exposed_provenance_mut(to_usize(range.start().get()));
            // SAFETY: a range is within memory that the rig has leaked, and that no reference
            // points into.
            let ram: &mut [u8] =
                unsafe { std::slice::from_raw_parts_mut(start, range.bytes() as usize) };
            match command.op {
                Op::Read => {
                    ram.copy_from_slice(&self.durable[at..][..ram.len()]);
                    let inside = at..at + ram.len();
                    for (place, data) in self.cached.iter().filter(|it| inside.contains(&it.0)) {
                        ram[place - at..][..data.len()].copy_from_slice(data);
                    }
                }
                _ => self.cached.extend((at..).step_by(512).zip(ram.chunks(512).map(Vec::from))),
            }
            at += ram.len();
        }
        assert_eq!(at, to_usize(command.first_sector + u64::from(command.sectors)) * self.sector);
    }
}

#[derive(Clone)]
struct Model(Arc<Mutex<State>>);

impl Drive for Model {
    fn submit(&mut self, tag: u8, command: &Command) -> bool {
        let state = &mut *self.0.lock().unwrap();
        assert!(command.disk == DISK.number && !state.is_given_up);
        assert!(state.in_flight.iter().all(|(other, _)| *other != tag));
        let clashes = |(_, other): &(u8, Command)| [command.op, other.op].contains(&Op::Flush);
        let fits = !(state.is_sata && state.in_flight.iter().any(clashes));
        state.in_flight.extend(fits.then(|| (tag, command.clone())));
        fits
    }

    /// The newest command first.
    fn poll(&mut self) -> Option<Event> {
        let state = &mut *self.0.lock().unwrap();
        if state.in_flight.iter().any(|(_, command)| Some(command.first_sector) == state.bad_sector)
        {
            return Some(Event::Broken);
        }
        let budget = state.budget.checked_sub(1).filter(|_| !state.is_hung)?;
        let (tag, command) = state.in_flight.pop()?;
        match state.faults.pop_front_if(|_| state.finished.len() >= state.faults_after) {
            Some(Fault::Fails(failure)) => {
                if command.op == Op::Flush && failure != Failure::Busy {
                    state.cached.clear();
                }
                state.failure = Some(failure);
                return Some(Event::Done(tag, false));
            }
            Some(Fault::Breaks) => return Some(Event::Broken),
            Some(Fault::Hangs) => {
                state.is_hung = true;
                return None;
            }
            None => {}
        }
        match command.op {
            Op::Read | Op::Write | Op::Zero => state.transfer(&command),
            Op::Flush => state.flush(),
            Op::Discard => {}
        }
        state.finished.push(command);
        state.budget = budget;
        Some(Event::Done(tag, true))
    }

    fn reset(&mut self, step: u8) -> Step {
        let state = &mut *self.0.lock().unwrap();
        if step == 0 || state.is_stuck {
            return if step == 0 { Step::Next } else { Step::Await(5000, "it is stuck") };
        }
        if state.flushes_before_reset {
            state.flush();
        }
        (state.in_flight, state.cached, state.is_hung) = (Vec::new(), Vec::new(), false);
        Step::Done
    }

    fn failure(&self) -> Failure {
        self.0.lock().unwrap().failure.take().unwrap()
    }

    fn flushed_before_reset(&self) -> bool {
        self.0.lock().unwrap().flushes_before_reset
    }

    fn give_up(&mut self) {
        self.0.lock().unwrap().is_given_up = true;
    }

    fn interrupts(&self) -> bool {
        !self.0.lock().unwrap().has_no_interrupt
    }
}

struct DummyFormat;

impl Format for DummyFormat {
    const TABLE: u64 = 1;

    fn leaf(_: Access) -> u64 {
        1
    }
}

pub struct Guest {
    pub ram: GuestMemory,
    pub bounce: Dma,
    pub requests: Sender,
    pub answers: Receiver,
    submitted: u64,
}

impl Guest {
    pub fn send(&mut self, op: Op, bounces: bool, offset: u64, len: u32, spans: &[(u64, u32)]) {
        let tag = low16(self.submitted).into();
        let request = Request { op, bounces, tag, offset: offset.into(), len: len.into() };
        let spans = spans.iter().map(|&(at, len)| Span { at: at.into(), len: len.into() });
        assert!(BlockBackend::send(self, request, &Vec::from_iter(spans)));
        self.submitted += 1;
    }

    /// Submits a request whose buffer is the start of the guest's RAM.
    pub fn submit(&mut self, op: Op, offset: u64, len: u32) {
        self.send(op, false, offset, len, &[(0, len)]);
    }

    /// Whether each request that has completed succeeded, in the order of submission.
    pub fn completions(&mut self) -> Vec<bool> {
        let mut all = Vec::from_iter(std::iter::from_fn(|| self.receive(true)));
        all.sort_by_key(|completion| completion.tag);
        all.into_iter().map(|completion| completion.succeeded).collect()
    }
}

impl BlockBackend for Guest {
    fn send(&mut self, request: Request, spans: &[Span]) -> bool {
        let record = [request.as_bytes(), spans.as_bytes()].concat();
        self.requests.send(record.len(), |into| record.write_to(into).map_err(drop)) == Ok(true)
    }

    fn receive(&mut self, _: bool) -> Option<Completion> {
        let completion = Completion::try_read_from_bytes(self.answers.peek()?).unwrap();
        self.answers.pop();
        Some(completion)
    }

    fn stash(&mut self, at: usize, from: &[u8]) {
        self.bounce.write(at, from);
    }

    fn fetch(&self, at: usize, into: &mut [u8]) {
        self.bounce.read(at, into);
    }
}

pub struct Rig {
    pub scheduler: DriveScheduler,
    model: Model,
    pub now: Instant,
    /// When the scheduler has asked to be polled.
    due: Instant,
}

impl Rig {
    /// With 8 tags, and an equal part of the disk for each guest.
    pub fn new<const N: usize>(durable: Vec<u8>, budget: usize) -> (Self, [Guest; N]) {
        let size = SHAPE.size / N.max(1) as u64;
        Self::with_parts(durable, budget, size, size)
    }

    /// Each guest's part has `size` bytes, and starts `stride` after the one before.
    pub fn with_parts<const N: usize>(
        durable: Vec<u8>,
        budget: usize,
        size: u64,
        stride: u64,
    ) -> (Self, [Guest; N]) {
        let pool = FramePool::over(vec![0; (N * 5 + 1) << 20].leak());
        let mut arena = Arena::new(&pool);
        let state = State { sector: 512, durable, budget, ..State::default() };
        let model = Model(Arc::new(Mutex::new(state)));
        let disks = [(DISK, Default::default())].into();
        let facts = DriveInfo { disks, limits: LIMITS, reach: u64::MAX, depth: 8, flushes: true };
        let drive = Box::leak(Box::new(model.clone()));
        let (mut scheduler, mut clients) =
            (DriveScheduler::new(&mut arena, drive, facts).unwrap(), Vec::new());
        let guests = std::array::from_fn(|guest| {
            let ram = GuestMemory::new::<DummyFormat>(&pool, &[0..RAM, 0..0], PageSize::Large);
            let (ram, bounce) = (ram.unwrap(), Dma::new(&mut arena, IO_CHUNK).unwrap());
            let pipes = arena.zeroed::<Pipes>().unwrap();
            let (requests, answers) = (pipes.requests.split(), pipes.answers.split());
            let shape = Geometry { size, ..SHAPE };
            clients.push(Client {
                guest,
                grant: Grant { disk: DISK, start: guest as u64 * stride, shape },
                ram: DmaMap::of(&ram),
                bounce: bounce.range(),
                limits: LIMITS,
                requests: requests.1,
                answers: answers.0,
            });
            Guest { ram, bounce, requests: requests.0, answers: answers.1, submitted: 0 }
        });
        scheduler.admit(&mut arena, clients.leak()).unwrap();
        (Self { scheduler, model, now: Instant::ZERO, due: Instant::NEVER }, guests)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.model.0.lock().unwrap()
    }

    /// Lets `seconds` pass, polling the scheduler when it asks, and then lets it do all that it
    /// can, as after interrupts. Returns when it is next due.
    pub fn run(&mut self, seconds: u64) -> Instant {
        let end = self.now.after(Duration::from_secs(seconds));
        while self.due < end {
            self.now = self.now.max(self.due);
            self.poll();
            if !self.state().loses_interrupts {
                self.poll();
            }
        }
        self.now = end;
        (0..200).fold(Instant::NEVER, |_, _| self.poll())
    }

    /// Polls the scheduler once.
    pub fn poll(&mut self) -> Instant {
        self.due = self.scheduler.poll(self.now, &mut |_| ());
        self.due
    }

    /// Runs `work` with a clock that gains a second each time that it is read.
    pub fn with_blocking_disk<R>(&mut self, work: impl FnOnce(&mut BlockingDisk) -> R) -> R {
        let now = Cell::new(Instant::ZERO);
        let clock = || now.replace(now.get().after(Duration::from_secs(1)));
        let size = self.state().durable.len() as u64;
        let sector = self.state().sector.try_into().unwrap();
        let disk = Disk { shape: Geometry { size, sector, ..SHAPE }, ..DISK };
        work(&mut self.scheduler.blocking(disk, &clock))
    }
}
