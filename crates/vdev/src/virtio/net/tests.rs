use std::collections::VecDeque;
use std::vec;
use std::vec::Vec;

use hardtack_types::Width;

use super::*;
use crate::virtio::driver::*;

const F_MERGE: u64 = 1 << 15;
const F_CTRL_VQ: u64 = 1 << 17;
const F_MQ: u64 = 1 << 22;

#[derive(Default)]
struct MockBackend {
    sent: Vec<Vec<u8>>,
    is_full: bool,
    arrived: VecDeque<Vec<u8>>,
    overruns: usize,
    features: u128,
    /// The records for each receive queue after the first.
    more: Vec<VecDeque<Vec<u8>>>,
    selected: usize,
    pairs: u8,
}

impl MockBackend {
    fn records(&mut self) -> &mut VecDeque<Vec<u8>> {
        self.more.get_mut(self.selected.wrapping_sub(1)).unwrap_or(&mut self.arrived)
    }
}

impl NetBackend for MockBackend {
    const RECORD: usize = 70_000;

    fn send(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        if !self.is_full {
            let mut record = vec![0; len];
            fill(&mut record)?;
            self.sent.push(record);
        }
        Ok(!self.is_full)
    }

    fn peek(&mut self) -> Option<&[u8]> {
        self.records().front().map(Vec::as_slice)
    }

    fn pop(&mut self) {
        self.records().pop_front();
    }

    fn note_overrun(&mut self) {
        self.overruns += 1;
    }

    fn expect(&mut self, features: Features) {
        self.features = features.bits().to_ne();
    }

    fn max_pairs(&self) -> u8 {
        u8::try_from(self.more.len() + 1).unwrap()
    }

    fn set_pairs(&mut self, pairs: u8) {
        self.pairs = pairs;
    }

    fn select(&mut self, pair: u8) {
        self.selected = pair.into();
    }
}

type Nic = Driver<Net<MockBackend>>;

fn nic(features: u64, size: u16) -> Nic {
    Driver::start(Net::new(MockBackend::default(), [2, 0, 0, 0, 0, 9], 1400), features, size)
}

fn backend(nic: &mut Nic) -> &mut MockBackend {
    nic.pci.device_mut().backend_mut()
}

fn record(len: usize) -> Vec<u8> {
    (0..=250).cycle().take(len).collect()
}

/// What the host does on a notification from the backend.
fn notify_from_backend(nic: &mut Nic, now: u64) {
    nic.pci.device_mut().waiting(Instant::from_nanos(now)).for_each(|queue| nic.pci.wake(queue));
    nic.run();
}

fn arrive(nic: &mut Nic, len: usize) {
    backend(nic).arrived.push_back(record(len));
    notify_from_backend(nic, 0);
}

fn post(nic: &mut Nic, buffers: core::ops::Range<u64>) {
    buffers.for_each(|index| nic.submit(&[(DATA + 1000 * index, 1000, WRITE)]));
    nic.run();
}

#[test]
fn the_driver_finds_its_address_and_mtu_and_the_wire_its_features() {
    let mut nic = nic(F_MERGE | 1 << 5 | 1 << 3, 4);
    assert_eq!(nic.get(4, 2, Width::Dword), 0x0900_0000);
    assert_eq!(nic.get(4, 10, Width::Word), 1400);
    assert_eq!(backend(&mut nic).features, 0x1_0000_8028);
    nic.pci.reset();
    assert_eq!(backend(&mut nic).features, 0);
}

#[test]
fn a_long_frame_waits_until_there_are_buffers_for_all_of_it() {
    let mut nic = nic(F_MERGE | F_EVENT_IDX, 8);
    post(&mut nic, 0..2);
    arrive(&mut nic, 2500);
    assert_eq!((nic.used_index(), nic.ram.word(USED + 4 + 8 * 8)), (0, 2));
    post(&mut nic, 2..4);
    assert_eq!((nic.used_index(), nic.last_used()), (3, [2, 500]));
    assert_eq!(nic.ram.get(USED + 4, 8), [0, 0, 0, 0, 0xe8, 3, 0, 0]);
    let mut expected = record(2500);
    expected[10..12].copy_from_slice(&[3, 0]);
    assert_eq!(nic.ram.get(DATA, 2500), expected);
}

#[test]
fn a_frame_that_can_never_fit_is_dropped_and_costs_no_buffer() {
    for (features, len) in [(0, 1001), (F_MERGE, 4001)] {
        let mut nic = nic(features, 4);
        post(&mut nic, 0..4);
        arrive(&mut nic, len);
        arrive(&mut nic, 100);
        assert_eq!((nic.used_index(), nic.last_used()), (1, [0, 100]));
        assert_eq!(backend(&mut nic).overruns, 1);
    }
}

#[test]
fn buffers_without_room_cannot_keep_a_frame_for_ever() {
    let mut nic = nic(F_MERGE | F_INDIRECT, 256);
    post(&mut nic, 0..1);
    let table = nic.indirect(&vec![(DATA, 0, WRITE); 256]);
    (0..200).for_each(|_| nic.submit(&[table]));
    arrive(&mut nic, 2000);
    assert_eq!((nic.used_index(), backend(&mut nic).arrived.len()), (0, 0));
    assert_eq!(backend(&mut nic).overruns, 1);
}

#[test]
fn a_stream_is_moderated_and_a_lone_request_is_not() {
    let at = Instant::from_nanos;
    let mut nic = nic(F_MERGE, 16);
    nic.enable_msix();
    post(&mut nic, 0..16);
    for _ in 0..3 {
        arrive(&mut nic, 100);
        assert_eq!(nic.pci.device_mut().deadline(at(0)), Instant::NEVER);
    }
    arrive(&mut nic, 1000);
    assert_eq!((nic.vectors().len(), nic.pci.device_mut().deadline(at(5))), (4, at(100_005)));
    (0..5).for_each(|_| arrive(&mut nic, 1000));
    notify_from_backend(&mut nic, 100_004);
    assert_eq!(nic.vectors(), []);
    notify_from_backend(&mut nic, 100_005);
    assert_eq!((nic.vectors().len(), nic.used_index()), (1, 9));
}

#[test]
fn frames_wait_for_room_and_leave_in_order() {
    let mut nic = nic(0, 4);
    nic.enable_queue(1, [TABLE, AVAILABLE, USED]);
    nic.ram.put(DATA, &record(100));
    backend(&mut nic).is_full = true;
    nic.submit(&[(DATA, 12, 0), (DATA + 12, 88, 0)]);
    nic.submit(&[(DATA, 70_001, 0)]);
    nic.notify(1);
    nic.run();
    assert_eq!(nic.used_index(), 0);
    backend(&mut nic).is_full = false;
    notify_from_backend(&mut nic, 0);
    assert_eq!((nic.used_index(), &backend(&mut nic).sent[..]), (2, &[record(100), vec![]][..]));
}

/// A NIC that offers three pairs, whose driver has enabled all seven queues.
fn multiqueue_nic(features: u64) -> Nic {
    let backend = MockBackend { more: vec![VecDeque::new(); 2], ..MockBackend::default() };
    Driver::open(Net::new(backend, [2; 6], 1500), features, 0..7)
}

/// Sends a command on `queue`, and returns the answer.
fn command(nic: &mut Nic, queue: u64, bytes: &[u8]) -> u8 {
    nic.ram.put(DATA, &[&[0xff], bytes].concat());
    nic.submit_to(queue, &[(DATA + 1, bytes.len().try_into().unwrap(), 0), (DATA, 1, WRITE)]);
    nic.run();
    nic.ram.get(DATA, 1)[0]
}

#[test]
fn only_a_nic_with_several_pairs_offers_them() {
    let offer = |mut nic: Nic| {
        nic.set_common(0, Width::Dword, 0);
        let features = nic.common(4, Width::Dword) & (F_CTRL_VQ | F_MQ);
        (features, nic.common(18, Width::Word), nic.get(4, 8, Width::Word))
    };
    assert_eq!(offer(nic(0, 4)), (0, 2, 0));
    assert_eq!(offer(multiqueue_nic(0)), (F_CTRL_VQ | F_MQ, 7, 3));
}

#[test]
fn the_control_queue_takes_a_count_of_pairs_and_nothing_else() {
    let nic = &mut multiqueue_nic(F_CTRL_VQ | F_MQ);
    assert_eq!((command(nic, 6, &[4, 0, 3, 0]), backend(nic).pairs), (0, 3));
    for refused in
        [&[4, 0, 0, 0][..], &[4, 0, 4, 0], &[4, 0, 2, 1], &[4, 1, 2, 0], &[0, 0, 2, 0], &[4]]
    {
        assert_eq!((command(nic, 6, refused), backend(nic).pairs), (1, 3), "{refused:?}");
    }
    nic.submit_to(6, &[(DATA, 4, 0)]);
    nic.run();
    assert_eq!(nic.pci.fault(), Some(Fault::TooShort));
    nic.pci.reset();
    assert_eq!(backend(nic).pairs, 1);
}

#[test]
fn without_multiqueue_the_control_queue_follows_the_first_pair() {
    let nic = &mut multiqueue_nic(F_CTRL_VQ);
    assert_eq!([6, 2].map(|queue| command(nic, queue, &[4, 0, 2, 0])), [0xff, 1]);
}

#[test]
fn each_pair_in_use_has_its_own_frames_and_its_own_moderation() {
    let nic = &mut multiqueue_nic(F_CTRL_VQ | F_MQ);
    let deliver = |nic: &mut Nic, pair: usize, len| {
        backend(nic).more[pair - 1].push_back(record(len));
        nic.submit_to(2 * pair as u64, &[(DATA + 0x1000, 2000, WRITE)]);
        notify_from_backend(nic, 0);
        [0, 2, 4].map(|queue| nic.used_of(queue))
    };
    assert_eq!(deliver(nic, 1, 100), [0, 0, 0], "only the first pair is in use at first");
    backend(nic).more[0].clear();
    command(nic, 6, &[4, 0, 3, 0]);
    assert_eq!(deliver(nic, 1, 1500), [0, 1, 0]);
    assert_eq!(deliver(nic, 1, 100), [0, 1, 0]);
    assert_eq!(deliver(nic, 2, 100), [0, 1, 1]);
    command(nic, 6, &[4, 0, 2, 0]);
    assert_eq!(deliver(nic, 2, 100), [0, 1, 1]);
}

#[test]
fn a_sent_frame_tells_the_switch_its_pair() {
    let nic = &mut multiqueue_nic(F_CTRL_VQ | F_MQ);
    nic.ram.put(DATA, &record(100));
    nic.submit_to(5, &[(DATA, 100, 0)]);
    nic.run();
    let mut expected = record(100);
    expected[10..12].copy_from_slice(&[2, 0]);
    assert_eq!(backend(nic).sent, [expected]);
}

#[test]
fn a_stream_of_sent_frames_is_polled_until_its_guest_waits() {
    const AVAILABLE_EVENT: u64 = USED + 4 + 8 * 256;
    let nic = &mut nic(F_EVENT_IDX, 256);
    nic.enable_queue(1, [TABLE, AVAILABLE, USED]);
    let polling = |nic: &mut Nic, act: &dyn Fn(&mut AdaptivePolling)| {
        act(nic.pci.device_mut().polling_of(0).unwrap());
        nic.pci.wake(1);
        nic.run();
    };
    for nanos in (0..60).map(|frame| frame * 20_000) {
        nic.submit(&[(DATA, 100, 0)]);
        nic.notify(1);
        nic.run();
        let [start, end] = [nanos, nanos + 1000].map(Instant::from_nanos);
        polling(nic, &|it| it.end_pass(start, end));
    }
    assert_eq!((backend(nic).sent.len(), nic.ram.word(AVAILABLE_EVENT)), (60, 60 + 256));
    (0..2).for_each(|_| polling(nic, &AdaptivePolling::halt));
    assert_eq!(nic.ram.word(AVAILABLE_EVENT), 60);
}
