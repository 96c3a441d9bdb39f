use std::collections::VecDeque;
use std::vec;
use std::vec::Vec;

use hardtack_types::{Instant, Width};
use proptest::collection::vec as vec_of;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::disk::fixture::pattern;
use crate::virtio::driver::*;

const IN: u32 = 0;
const OUT: u32 = 1;
const F_FLUSH: u64 = 1 << 9;
const HEADER: u64 = DATA - 16;
const STATUS: u64 = DATA - 17;
const AVAILABLE_EVENT: u64 = USED + 4 + 8 * 256;
const PENDING: u8 = 0xff;
const NVME: Limits = Limits { bytes: 128 * 1024, spans: MAX_SPANS, is_paged: true };

#[derive(Default)]
struct MockBackend {
    in_flight: Vec<(Request, Vec<Span>)>,
    completions: VecDeque<Completion>,
    bounce: Vec<u8>,
    /// The last call of `receive` asked for a notification.
    wants_notification: bool,
}

impl BlockBackend for MockBackend {
    fn send(&mut self, request: Request, spans: &[Span]) -> bool {
        self.in_flight.push((request, spans.into()));
        assert!(self.in_flight.len() <= usize::from(MAX_IN_FLIGHT));
        true
    }

    fn receive(&mut self, listens: bool) -> Option<Completion> {
        self.wants_notification = listens;
        self.completions.pop_front()
    }

    fn stash(&mut self, at: usize, from: &[u8]) {
        self.bounce[at..][..from.len()].copy_from_slice(from);
    }

    fn fetch(&self, at: usize, into: &mut [u8]) {
        into.copy_from_slice(&self.bounce[at..][..into.len()]);
    }
}

type Rig = Driver<RemoteBlk<MockBackend>>;

fn start(features: u64, sector: u32, limits: Limits) -> Rig {
    let geometry = Geometry { size: 16 << 20, sector, read_only: false, discards: true };
    let backend =
        MockBackend { bounce: vec![0; BOUNCE_SLOTS * IO_CHUNK], ..MockBackend::default() };
    Driver::start(RemoteBlk::new(backend, geometry, limits, b"data"), features, 256)
}

fn backend(rig: &mut Rig) -> &mut MockBackend {
    rig.pci.device_mut().backend_mut()
}

/// The requests in flight.
fn in_flight(rig: &mut Rig) -> Vec<(Op, u64, u32)> {
    backend(rig).in_flight.iter().map(|(r, _)| (r.op, r.offset.get(), r.len.get())).collect()
}

/// Completes one of the requests in flight, and returns the status so far.
fn complete(rig: &mut Rig, index: usize, succeeded: bool) -> u8 {
    let (Request { tag, .. }, _) = backend(rig).in_flight.remove(index);
    backend(rig).completions.push_back(Completion { tag, succeeded });
    rig.pci.wake(0);
    rig.run();
    rig.ram.get(STATUS, 1)[0]
}

fn submit(rig: &mut Rig, kind: u32, sector: u64, data: &[Buffer]) -> u8 {
    rig.ram.put(HEADER, &(u128::from(sector) << 64 | u128::from(kind)).to_le_bytes());
    rig.ram.put(STATUS, &[PENDING]);
    rig.submit(&[&[(HEADER, 16, 0)], data, &[(STATUS, 1, WRITE)]].concat());
    rig.run();
    rig.ram.get(STATUS, 1)[0]
}

#[test]
fn a_driver_that_cannot_flush_hears_of_a_write_only_once_it_is_flushed() {
    let rig = &mut start(0, 4096, NVME);
    submit(rig, OUT, 8, &[(DATA, 135_168, 0)]);
    assert_eq!(complete(rig, 1, true), PENDING);
    assert_eq!(in_flight(rig), [(Op::Write, 4096, 131_072)]);
    assert_eq!((complete(rig, 0, true), in_flight(rig)), (PENDING, vec![(Op::Flush, 0, 0)]));
    assert_eq!(complete(rig, 0, true), 0);

    submit(rig, OUT, 8, &[(DATA, 135_168, 0)]);
    assert_eq!([complete(rig, 0, false), complete(rig, 0, true)], [PENDING, 1]);
    let counts = Counts { requests: 2, bytes: 2 * 135_168, errors: 1 };
    assert_eq!((in_flight(rig), rig.pci.device_mut().take_counts()), (vec![], counts));
}

#[test]
fn a_flush_that_fails_takes_those_under_way_with_it() {
    const FLUSH: u32 = 4;
    let rig = &mut start(F_FLUSH, 512, NVME);
    for kind in [FLUSH, FLUSH, OUT] {
        submit(rig, kind, 0, &[(DATA, 512, 0)][..usize::from(kind == OUT)]);
    }
    assert_eq!(
        [complete(rig, 0, false), complete(rig, 0, true), complete(rig, 0, true)],
        [1, 1, 0]
    );
    assert_eq!([submit(rig, FLUSH, 0, &[]), complete(rig, 0, true)], [PENDING, 0]);

    // A write of a driver that cannot flush has completed, and its flush has not.
    let rig = &mut start(0, 512, NVME);
    (0..2).for_each(|sector| _ = submit(rig, OUT, sector, &[(DATA, 512, 0)]));
    assert_eq!([complete(rig, 0, true), complete(rig, 0, true)], [PENDING; 2]);
    assert_eq!([complete(rig, 0, false), complete(rig, 0, true)], [1, 1]);
}

#[test]
fn what_is_outside_or_not_whole_sectors_is_never_asked_for() {
    let rig = &mut start(0, 4096, NVME);
    for (sector, len) in [(32768, 4096), (32760, 8192), (1, 4096), (0, 512), (1 << 55, 4096)] {
        assert_eq!((submit(rig, OUT, sector, &[(DATA, len, 0)]), in_flight(rig)), (1, vec![]));
    }
}

#[test]
fn zeros_go_in_pieces_and_a_discard_whole() {
    let rig = &mut start(F_FLUSH, 512, NVME);
    let mut extent = |kind, sector: u128, sectors: u128, flags: u128| {
        rig.ram.put(DATA, &(flags << 96 | sectors << 64 | sector).to_le_bytes());
        submit(rig, kind, 0, &[(DATA, 16, 0)])
    };
    assert_eq!([extent(11, 0, 8, 1), extent(13, 0, 8, 2), extent(13, 32767, 2, 0)], [2, 2, 1]);
    assert_eq!([extent(11, 1, 256, 0), extent(13, 1, 129, 1)], [PENDING; 2]);
    let zeros = [(Op::Zero, 512, 65536), (Op::Zero, 66048, 512)];
    assert_eq!(in_flight(rig), [&[(Op::Discard, 512, 131_072)], &zeros[..]].concat());
}

#[test]
fn aligned_buffers_are_never_copied_and_no_span_crosses_a_large_page() {
    let rig = &mut start(F_FLUSH, 512, NVME);
    let data = [(0x1f_f200, 0x1e00), (0x9000, 0x200), (0xa000, 0x200)];
    submit(rig, IN, 0, &data.map(|(at, len)| (at, len, WRITE)));
    let spans = backend(rig).in_flight.iter().map(|(request, spans)| {
        assert!(!request.bounces);
        Vec::from_iter(spans.iter().map(|span| (span.at.get(), span.len.get())))
    });
    let first = vec![(0x1f_f200, 0xe00), (0x20_0000, 0x1000), (0x9000, 0x200)];
    assert_eq!(Vec::from_iter(spans), [first, vec![(0xa000, 0x200)]]);
    assert_eq!(
        ([complete(rig, 1, true), complete(rig, 0, true)], rig.last_used()),
        ([PENDING, 0], [0, 0x2201])
    );
}

#[test]
fn a_bounce_to_what_is_not_ram_fails_and_gives_its_piece_back() {
    let rig = &mut start(F_FLUSH, 512, NVME);
    for _ in 0..=BOUNCE_SLOTS {
        assert_eq!(submit(rig, OUT, 0, &[(RAM_SIZE - 1, 512, 0)]), 1);
        assert_eq!(submit(rig, IN, 0, &[(RAM_SIZE - 1, 512, WRITE)]), PENDING);
        assert_eq!((complete(rig, 0, true), rig.last_used()[1]), (1, 0));
    }
}

#[test]
fn requests_end_in_any_order_and_the_rest_wait_in_the_queue() {
    let rig = &mut start(F_FLUSH, 512, NVME);
    (0..70).for_each(|sector| _ = submit(rig, OUT, sector, &[(DATA, 512, 0)]));
    assert_eq!(in_flight(rig).len(), 64);
    complete(rig, 40, true);
    assert_eq!((rig.used_index(), rig.last_used()[0], in_flight(rig).len()), (1, 3 * 40, 64));
}

#[test]
fn a_reset_is_not_over_and_nothing_starts_until_the_old_requests_have_ended() {
    let rig = &mut start(F_FLUSH, 4096, NVME);
    submit(rig, IN, 0, &[(DATA, 135_168, WRITE)]);
    rig.set_common(20, Width::Byte, 0);
    for _ in 0..2 {
        assert_ne!(rig.common(20, Width::Byte), 0);
        complete(rig, 0, true);
    }
    assert_eq!(rig.common(20, Width::Byte), 0);

    // A driver that does not wait.
    rig.restart(F_FLUSH, 256);
    submit(rig, OUT, 0, &[(DATA, 4096, 0)]);
    rig.restart(F_FLUSH, 256);
    submit(rig, OUT, 8, &[(DATA, 4096, 0)]);
    assert_eq!(in_flight(rig), [(Op::Write, 0, 4096)]);
    assert_eq!((complete(rig, 0, true), in_flight(rig)), (PENDING, vec![(Op::Write, 4096, 4096)]));
}

/// Does the newest request as a drive with these `limits` would.
fn drive(rig: &mut Rig, disk: &mut [u8], limits: Limits) -> u8 {
    let (request, spans) = backend(rig).in_flight.last().unwrap().clone();
    assert!(request.len <= limits.bytes && (request.bounces || spans.len() <= limits.spans));
    let (mut rest, mut last) = (&mut disk[to_usize(request.offset.get())..], None);
    rest = &mut rest[..request.len.get() as usize];
    for span in spans {
        let (at, len) = (span.at.get(), span.len.get() as usize);
        assert!(limits.joins(last.replace(at + len as u64), at));
        let bytes = rest.split_off_mut(..len).unwrap();
        match (request.op, request.bounces) {
            (Op::Read, false) => rig.ram.put(at, bytes),
            (Op::Read, true) => backend(rig).stash(to_usize(at), bytes),
            (_, false) => bytes.copy_from_slice(&rig.ram.get(at, len)),
            (_, true) => backend(rig).fetch(to_usize(at), bytes),
        }
    }
    assert!(rest.is_empty());
    let newest = backend(rig).in_flight.len() - 1;
    complete(rig, newest, true)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn any_layout_reaches_any_drive_intact(
        buffers in vec_of((
            select(&[0, 0, 512, 3584, 2, 1][..]),
            select(&[0, 1, 511, 512, 3584, 4096, 4096, 8192, 32768][..]),
        ), 1..20),
        sector in select(&[512, 4096][..]),
        bytes in select(&[4096, 1 << 20][..]),
        spans in select(&[0, 1, 3, MAX_SPANS][..]),
        is_paged: bool,
    ) {
        let limits = Limits { bytes, spans, is_paged };
        let padding = sector - buffers.iter().map(|(_, len)| len).sum::<u32>() % sector;
        let buffers = buffers.into_iter().chain([(0, padding)]).zip((DATA..).step_by(0xa000));
        let buffers = Vec::from_iter(buffers.map(|((skew, len), at)| (at + skew, len)));
        let len: usize = buffers.iter().map(|&(_, len)| len as usize).sum();
        let (rig, mut disk) = (&mut start(F_FLUSH, sector, limits), pattern(4096 + len));
        let original = disk.clone();

        for (kind, flags) in [(IN, WRITE), (OUT, 0)] {
            let data = Vec::from_iter(buffers.iter().map(|&(at, len)| (at, len, flags)));
            let mut status = submit(rig, kind, 8, &data);
            while status == PENDING {
                status = drive(rig, &mut disk, limits);
            }
            prop_assert!(status == 0 && disk == original && in_flight(rig).is_empty());
            let held = buffers.iter().map(|&(at, len)| rig.ram.get(at, len as usize));
            prop_assert!(Vec::from_iter(held).concat() == original[4096..]);
            disk[4096..].fill(0);
        }
    }
}

/// Starts polling, and returns how far the driver has been asked to notify.
fn stream(rig: &mut Rig) -> u16 {
    for micros in (0..=1100).step_by(20) {
        submit(rig, IN, 0, &[(DATA, 512, WRITE)]);
        let [start, end] = [micros, micros + 1].map(|micros| Instant::from_nanos(1000 * micros));
        rig.pci.device_mut().polling_mut().end_pass(start, end);
    }
    assert_ne!(rig.pci.device_mut().polling_mut().deadline(), Instant::NEVER);
    rig.ram.word(AVAILABLE_EVENT)
}

#[test]
fn a_stream_has_notifications_suppressed_until_its_guest_waits() {
    let rig = &mut start(F_EVENT_IDX, 512, NVME);
    let event = stream(rig);
    submit(rig, IN, 0, &[(DATA, 512, WRITE)]);
    assert_eq!((rig.ram.word(AVAILABLE_EVENT), in_flight(rig).len()), (event + 1, 57));
    assert!(event > 57 + 128, "the driver is not to notify");
    assert!(!backend(rig).wants_notification);

    rig.pci.device_mut().polling_mut().poll(true);
    rig.pci.wake(0);
    rig.run();
    assert_eq!((rig.ram.word(AVAILABLE_EVENT), backend(rig).wants_notification), (57, true));
}

/// The guest's clock starts again with each boot.
#[test]
fn a_reset_ends_polling() {
    let rig = &mut start(F_EVENT_IDX, 512, NVME);
    stream(rig);
    rig.pci.reset();
    let polling = rig.pci.device_mut().polling_mut();
    assert_eq!((polling.begin_pass(), polling.deadline()), (false, Instant::NEVER));
}

/// A disk of a guest with `vcpus`, whose driver uses all its queues.
fn multiqueue(vcpus: u8) -> Rig {
    const F_MQ: u64 = 1 << 12;
    let geometry = Geometry { size: 16 << 20, sector: 512, read_only: false, discards: true };
    let disk = RemoteBlk::new(MockBackend::default(), geometry, NVME, b"data").for_vcpus(vcpus);
    Driver::open(disk, F_FLUSH | F_MQ, 0..vcpus.min(8).into())
}

fn read_on(rig: &mut Rig, queue: u64, count: usize) {
    let buffers = [(HEADER, 16, 0), (DATA, 512, WRITE), (STATUS, 1, WRITE)];
    (0..count).for_each(|_| rig.submit_to(queue, &buffers));
    rig.run();
}

/// The queue that each request in flight names.
fn queues_in_flight(rig: &mut Rig) -> Vec<u16> {
    backend(rig).in_flight.iter().map(|(request, _)| request.tag.get() >> TAG_QUEUE_SHIFT).collect()
}

/// Completes the oldest request, and wakes only its queue, as the block service does.
fn complete_oldest(rig: &mut Rig) {
    let (Request { tag, .. }, _) = backend(rig).in_flight.remove(0);
    backend(rig).completions.push_back(Completion { tag, succeeded: true });
    rig.pci.wake(tag.get() >> TAG_QUEUE_SHIFT);
    rig.run();
}

#[test]
fn there_is_a_queue_for_each_vcpu_up_to_eight() {
    let counts = |mut rig: Rig| [rig.common(18, Width::Word), rig.get(4, 34, Width::Word)];
    assert_eq!(counts(start(0, 512, NVME)), [1, 0]);
    assert_eq!([2, 64].map(multiqueue).map(counts), [[2, 2], [8, 8]]);
}

#[test]
fn a_request_ends_on_its_own_queue_whichever_pass_takes_its_completion() {
    let rig = &mut multiqueue(8);
    read_on(rig, 7, 1);
    assert_eq!((queues_in_flight(rig), complete(rig, 0, true)), (vec![7], 0));
    assert_eq!([rig.used_of(0), rig.used_of(7)], [0, 0]);
    rig.pci.wake(7);
    rig.run();
    assert_eq!([rig.used_of(0), rig.used_of(7)], [0, 1]);
}

#[test]
fn a_deep_queue_leaves_room_for_the_others_and_comes_to_share_equally() {
    let rig = &mut multiqueue(2);
    let held = |rig: &mut Rig| {
        [0, 1].map(|queue| queues_in_flight(rig).iter().filter(|&&it| it == queue).count())
    };
    read_on(rig, 0, 250);
    read_on(rig, 1, 250);
    assert_eq!(held(rig), [56, 8]);
    for _ in 0..1000 {
        let queue = queues_in_flight(rig)[0];
        complete_oldest(rig);
        read_on(rig, queue.into(), 1);
    }
    assert!(held(rig).iter().all(|&count| count >= 24), "{:?}", held(rig));
}

#[test]
fn a_queue_that_waited_for_the_commands_from_before_a_reset_is_woken() {
    let rig = &mut multiqueue(2);
    read_on(rig, 1, 1);
    rig.restart(F_FLUSH, 256);
    submit(rig, IN, 0, &[(DATA, 512, WRITE)]);
    assert_eq!((rig.pci.device_mut().take_stalled(), queues_in_flight(rig)), (0, vec![1]));
    complete_oldest(rig);
    assert_eq!(rig.pci.device_mut().take_stalled(), 0b1);
}

proptest! {
    #[test]
    fn no_queue_is_left_waiting_for_a_signal(bursts in vec_of((0..8u64, 0..30usize, 0..40), 1..8)) {
        let (rig, mut submitted) = (&mut multiqueue(8), [0; 8]);
        for (queue, count, completions) in bursts {
            read_on(rig, queue, count);
            submitted[to_usize(queue)] += count;
            for _ in 0..completions {
                if !backend(rig).in_flight.is_empty() {
                    complete_oldest(rig);
                }
            }
        }
        while !backend(rig).in_flight.is_empty() {
            complete_oldest(rig);
        }
        prop_assert_eq!(core::array::from_fn(|queue| usize::from(rig.used_of(queue as u64))), submitted);
    }
}
