//! Against a model disk that finishes commands in any order, and loses what was not flushed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hardtack_storage::fill::{Image, Ready, prepare};
use hardtack_storage::{
    Client, Command, Disk, Drive, Event, Facts, Op, PIECE, Patient, Shape, Share, Why,
};
use hardtack_sync::{Pipe, Receiver, Sender};
use hardtack_types::{Instant, to_usize};
use hardtack_vdev::disk::remote::{DONE, FAILED, Request};
use zerocopy::{FromZeros, IntoBytes};

const SIZE: usize = 256 * 1024;
const SHAPE: Shape = Shape { size: SIZE as u64, sector: 512, read_only: false, discards: false };

#[derive(Default)]
struct State {
    lasting: Vec<u8>,
    /// Sectors that are written and not flushed.
    cached: Vec<(usize, Vec<u8>)>,
    flying: Vec<(u8, Command)>,
    buffers: Vec<Vec<u8>>,
    /// How many more commands it finishes.
    budget: usize,
    bad_sector: Option<u64>,
}

impl State {
    /// What is left if the power goes, and of the cache only what `survives`.
    fn after_cut(&self, survives: impl Fn(usize) -> bool) -> Vec<u8> {
        let mut bytes = self.lasting.clone();
        for (_, (at, data)) in self.cached.iter().enumerate().filter(|(index, _)| survives(*index))
        {
            bytes[*at..][..data.len()].copy_from_slice(data);
        }
        bytes
    }
}

struct Model(Arc<Mutex<State>>);

impl Drive for Model {
    fn fill(&mut self, tag: u8, from: &[u8]) {
        self.0.lock().unwrap().buffers[usize::from(tag)] = from.into();
    }

    fn drain(&self, tag: u8, into: &mut [u8]) {
        into.copy_from_slice(&self.0.lock().unwrap().buffers[usize::from(tag)][..into.len()]);
    }

    fn submit(&mut self, tag: u8, command: Command) -> bool {
        self.0.lock().unwrap().flying.push((tag, command));
        true
    }

    /// The newest command first.
    fn poll(&mut self) -> Option<Event> {
        let state = &mut *self.0.lock().unwrap();
        if state.flying.iter().any(|(_, command)| Some(command.first_sector) == state.bad_sector) {
            return Some(Event::Broken);
        }
        let budget = state.budget.checked_sub(1)?;
        let (tag, Command { op, first_sector, bytes, .. }) = state.flying.pop()?;
        let (at, buffer) = (to_usize(first_sector) * 512, usize::from(tag));
        match op {
            Op::Read => {
                state.buffers[buffer] = state.after_cut(|_| true)[at..][..bytes as usize].into()
            }
            Op::Write => {
                let sectors = state.buffers[buffer].chunks(512).map(Vec::from);
                state.cached.extend((at..).step_by(512).zip(sectors));
            }
            Op::Flush => (state.lasting, state.cached) = (state.after_cut(|_| true), Vec::new()),
            Op::Discard => unreachable!("it takes none"),
        }
        state.budget = budget;
        Some(Event::Done(tag, true))
    }

    fn reset(&mut self) -> Result<(), Why> {
        self.0.lock().unwrap().flying.clear();
        Ok(())
    }

    fn interrupts(&self) -> bool {
        true
    }

    fn close(&mut self) {}
}

fn disk(lasting: Vec<u8>, budget: usize) -> (Disk, Arc<Mutex<State>>) {
    let state = State { lasting, budget, buffers: vec![Vec::new(); 8], ..State::default() };
    let state = Arc::new(Mutex::new(state));
    let facts = Facts { shape: SHAPE, serial: Default::default(), depth: 8, flushes: true };
    (Disk::new(Box::leak(Box::new(Model(state.clone()))), facts), state)
}

const PARTITION: std::ops::Range<usize> = 4096..SIZE - 4096;

/// Boots with an image of three pieces of `byte`, of which number `hole` is zeros.
fn boot(
    bytes: Vec<u8>,
    budget: usize,
    byte: u8,
    hole: u64,
) -> (Result<Ready, Why>, Arc<Mutex<State>>) {
    let (mut disk, state) = disk(bytes, budget);
    let unpack =
        |index, into: &mut [u8; PIECE]| Ok((index != hole).then(|| into.fill(byte)).is_some());
    let image =
        Image { len: 3 * PIECE as u64, kernel: byte.into(), unpack: &unpack, announce: &|| () };
    let now = std::cell::Cell::new(Instant::ZERO);
    let clock = || now.replace(now.get().after(Duration::from_secs(1)));
    let bytes = PARTITION.start as u64..PARTITION.end as u64;
    (
        prepare(
            &mut Patient { disk: &mut disk, clock: &clock },
            bytes,
            Some(&image),
            &mut [0; PIECE],
        ),
        state,
    )
}

#[test]
fn a_power_cut_at_any_step_of_a_fill_leaves_one_whole_image() {
    let mut blank = vec![9; SIZE];
    blank[PARTITION].fill(0);
    let fates: [fn(usize) -> bool; 4] = [|_| false, |_| true, |at| at % 2 == 0, |at| at % 2 == 1];
    for budget in 0.. {
        let (first, state) = boot(blank.clone(), budget, 1, 2);
        for survives in fates {
            let (ready, state) = boot(state.lock().unwrap().after_cut(survives), usize::MAX, 2, 1);
            let (kernel, bytes) =
                (ready.unwrap().kernel, state.lock().unwrap().after_cut(|_| false));
            assert!(first.is_err() || kernel == Some(1));
            let pieces = if kernel == Some(1) { [1, 1, 0] } else { [2, 0, 2] };
            assert!(bytes[PARTITION].starts_with(&pieces.map(|byte| vec![byte; PIECE]).concat()));
            assert!([&bytes[..PARTITION.start], &bytes[PARTITION.end..]] == [[9; 4096]; 2]);
        }
        if first.is_ok() {
            return assert!(budget > 10);
        }
    }
}

#[test]
fn one_byte_of_data_prevents_a_fill() {
    for at in [PARTITION.start, 100_000, PARTITION.end - 1] {
        let mut bytes = vec![0; SIZE];
        bytes[at] = 1;
        let (ready, state) = boot(bytes.clone(), usize::MAX, 1, 1);
        assert_eq!(ready, Ok(Ready { size: PARTITION.len() as u64, kernel: None }));
        assert!(state.lock().unwrap().after_cut(|_| true) == bytes);
    }
}

struct Guest(Sender, Receiver);

impl Guest {
    fn ask(&mut self, op: Op, offset: u64, len: u32) {
        let request = Request { op, offset: offset.into(), len: len.into() };
        let data = vec![7; if op == Op::Write { len as usize } else { 0 }];
        let record = [request.as_bytes(), &data].concat();
        let fill = |into: &mut [u8]| record.write_to(into).map_err(drop);
        assert_eq!(self.0.send(record.len(), fill), Ok(true));
    }

    fn answers(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| self.1.peek().map(|record| record[0]).inspect(|_| _ = self.1.pop()))
            .collect()
    }
}

fn pipe() -> (Sender, Receiver) {
    Box::leak(Pipe::<{ 1024 * 1024 }>::new_box_zeroed().unwrap()).split()
}

/// Two guests, with half of the disk each.
fn shared(budget: usize) -> (Share, [Guest; 2], Arc<Mutex<State>>) {
    let ((disk, state), mut clients) = (disk(vec![0; SIZE], budget), Vec::new());
    let guests = [0, 1].map(|guest| {
        let ((sender, requests), (answers, receiver)) = (pipe(), pipe());
        let shape = Shape { size: SHAPE.size / 2, ..SHAPE };
        clients.push(Client::new(guest, guest as u64 * shape.size, shape, requests, answers));
        Guest(sender, receiver)
    });
    let mut share = Share::new(disk);
    share.clients = clients.leak();
    (share, guests, state)
}

fn run(share: &mut Share, now: Instant) {
    (0..64).for_each(|_| _ = share.poll(now, &mut |_| ()));
}

#[test]
fn a_flush_is_answered_only_once_the_writes_before_it_last() {
    for budget in 0..=4 {
        let (mut share, [_, mut guest], state) = shared(budget);
        (0..3).for_each(|index| guest.ask(Op::Write, index * 512, 512));
        guest.ask(Op::Flush, 0, 0);
        run(&mut share, Instant::ZERO);
        let lasts = state.lock().unwrap().after_cut(|_| false)[SIZE / 2..].starts_with(&[7; 1536]);
        assert_eq!([guest.answers() == [DONE; 4], lasts], [budget == 4; 2]);
    }
}

#[test]
fn nothing_outside_a_guests_part_is_reached() {
    let (mut share, [mut guest, _], state) = shared(usize::MAX);
    let end = SHAPE.size / 2;
    for (offset, len) in [(end, 512), (end - 512, 1024), (u64::MAX - 511, 1024), (1, 512), (0, 0)] {
        guest.ask(Op::Write, offset, len);
    }
    guest.ask(Op::Read, 0, 0x2_0000);
    run(&mut share, Instant::ZERO);
    assert_eq!(guest.answers(), [FAILED; 6]);
    assert_eq!(state.lock().unwrap().budget, usize::MAX);
}

#[test]
fn a_guest_that_floods_and_never_listens_holds_up_nobody() {
    let (mut share, [mut greedy, mut modest], state) = shared(0);
    (0..100).for_each(|_| greedy.ask(Op::Read, 0, 0x1_0000));
    run(&mut share, Instant::ZERO);
    assert_eq!(state.lock().unwrap().flying.len(), 4, "half of the tags");
    state.lock().unwrap().budget = usize::MAX;
    (0..20).for_each(|_| modest.ask(Op::Write, 0, 512));
    run(&mut share, Instant::ZERO);
    assert_eq!(modest.answers(), [DONE; 20]);
}

#[test]
fn a_bad_sector_fails_one_request_and_silence_fails_all() {
    let (mut share, [mut unlucky, mut other], state) = shared(usize::MAX);
    state.lock().unwrap().bad_sector = Some(1);
    (0..3).for_each(|index| {
        [&mut unlucky, &mut other].into_iter().for_each(|g| g.ask(Op::Write, index * 512, 512))
    });
    run(&mut share, Instant::ZERO);
    assert_eq!([unlucky.answers(), other.answers()], [[DONE, FAILED, DONE], [DONE; 3]]);

    state.lock().unwrap().budget = 0;
    other.ask(Op::Flush, 0, 0);
    for (seconds, answers) in [(0, &[][..]), (29, &[]), (30, &[FAILED])] {
        run(&mut share, Instant::ZERO.after(Duration::from_secs(seconds)));
        assert_eq!(other.answers(), answers);
    }
}
