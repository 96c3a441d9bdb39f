//! Each virtio device under any register access, any ring, and a second CPU that races with it.
//!
//! A device writes only where it was told to, does nothing unless it is running, keeps to its
//! slice, shows nothing of the host's memory, and after a reset is as new.

use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::LazyLock;

use hardtack_harness::{Input, check};
use hardtack_manifest::write::Writer;
use hardtack_manifest::{CHUNK, Section};
use hardtack_types::Random;
use hardtack_types::Width::{self, Byte, Dword, Qword, Word};
use hardtack_types::{Instant, PAGE_SIZE, to_usize};
use hardtack_vdev::budget::Budget;
use hardtack_vdev::disk::BakedDisk;
use hardtack_vdev::virtio::*;

use super::ram::{self, Ram, Store};

/// Registers in the BAR (virtio 1.2, 4.1.4.3).
const STATUS: u64 = 20;
const SELECT: u64 = 22;
const NOTIFY: u64 = 0x2000;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;
/// Each queue has a page for each of its three areas, and one for indirect tables.
const RINGS: u64 = QUEUES * 4 * PAGE_SIZE;
/// The most queues of a device here: a NIC's two pairs and its control queue.
const QUEUES: u64 = 5;
const HEADERS: u64 = RINGS;
const DATA: u64 = HEADERS + PAGE_SIZE;

static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, Cursor::new(Vec::new()), 0).unwrap();
    let extent = writer.section_of(&[[1; CHUNK], [0; CHUNK], [2; CHUNK]].concat()[100..]).unwrap();
    file.get_ref()[extent.range()].to_vec()
});

#[derive(Default)]
struct MockBackend {
    arrived: VecDeque<Vec<u8>>,
    is_full: bool,
    max_pairs: u8,
    pairs: u8,
}

impl NetBackend for MockBackend {
    const RECORD: usize = 0x1_0045;

    fn send(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        assert!(len <= Self::RECORD);
        if self.is_full { Ok(false) } else { fill(&mut vec![0; len]).map(|()| true) }
    }

    fn peek(&mut self) -> Option<&[u8]> {
        self.arrived.front().map(Vec::as_slice)
    }

    fn pop(&mut self) {
        self.arrived.pop_front();
    }

    fn expect(&mut self, _: Features) {
        self.arrived.clear();
    }

    fn max_pairs(&self) -> u8 {
        self.max_pairs
    }

    fn set_pairs(&mut self, pairs: u8) {
        assert!((1..=self.max_pairs).contains(&pairs));
        self.pairs = pairs;
    }

    fn select(&mut self, pair: u8) {
        assert!(pair < self.pairs, "a receive queue is served that is not in use");
    }
}

pub(crate) fn harness(input: &mut Input) {
    match input.below(5) {
        4 => {
            let mut memory = vec![ram::HOST_BYTE; to_usize(BakedDisk::memory_needed(0))];
            let disc = BakedDisk::new(Section::open(&IMAGE).unwrap(), true, 0, &mut memory);
            drive(input, CdRom::new(disc.unwrap()), |input, pci| {
                input.reach("a read of a disc", pci.device_mut().take_report().0.bytes != 0);
            });
        }
        3 => super::remote::harness(input),
        0 => drive(input, Rng::new(Random::new([0; 32])), |_, _| ()),
        1 => {
            let (read_only, overlay) = (input.once_in(4), input.pick(&[PAGE_SIZE, CHUNK as u64]));
            let mut memory = vec![ram::HOST_BYTE; to_usize(BakedDisk::memory_needed(overlay))];
            let image = Section::open(&IMAGE).unwrap();
            let disk = BakedDisk::new(image, read_only, overlay, &mut memory).unwrap();
            let blk = Blk::new(disk, "disk0").for_vcpus(input.pick(&[1, 3]));
            drive(input, blk, |input, pci| {
                input.reach("a full overlay", pci.device_mut().take_error().is_some());
            });
        }
        _ => {
            let max_pairs = input.pick(&[1, 2, 2]);
            let backend = MockBackend { max_pairs, pairs: 1, ..MockBackend::default() };
            drive(input, Net::new(backend, [2; 6], 1500), arrive);
        }
    }
}

fn arrive(input: &mut Input, pci: &mut VirtioPci<Net<MockBackend>>) {
    let (net, now) = (pci.device_mut(), Instant::from_nanos(input.number()));
    let len = 12 + to_usize(input.mostly(&[0, 60, 1514, 9000])) % (MockBackend::RECORD - 11);
    net.backend_mut().arrived.push_back(vec![3; len]);
    net.backend_mut().is_full = input.once_in(4);
    input.reach("a second pair in use", net.backend_mut().pairs == 2);
    net.waiting(now).for_each(|queue| pci.wake(queue));
}

/// `host_event` is what happens on the host's side of the device.
pub(super) fn drive<D: Device>(
    input: &mut Input,
    device: D,
    host_event: impl Fn(&mut Input, &mut VirtioPci<D>),
) {
    let mut guest = Guest { pci: VirtioPci::new(2, device), ram: Ram::new(), size: 1, next: 0 };
    let at_power_on = guest.registers();
    guest.start(input);
    while input.more() {
        let width = input.pick(&[Dword, Word, Byte, Qword]);
        guest.pci.set_caller(input.pick(&[u64::MAX, u64::MAX, 0b01, 0b10]));
        match input.below(16) {
            0..6 => guest.submit(input),
            6 | 7 => host_event(input, &mut guest.pci),
            8 | 9 => {
                let at = input.below(RINGS / PAGE_SIZE) * PAGE_SIZE + input.below(64) * 2;
                let bytes = input.number().to_le_bytes()[..width.bytes().into()].into();
                guest.ram.stores.get_mut().push_back(Store { after: input.below(16), at, bytes });
            }
            10 => guest.ram.refilled.set(input.flag().then(|| area(input.below(QUEUES), 1) + 2)),
            11 | 12 => {
                let offset = input.mostly(&[0, 0, 0, 0x800, 0x1000, NOTIFY, 0x3000, 0x3800]);
                let offset = offset.saturating_add(input.below(64));
                guest.set(offset, width, input.mostly(&[0, 1, 2, 15, u64::MAX]));
                assert!(guest.pci.read_bar(offset, width) <= width.mask());
            }
            13 => {
                let register = input.below(0x110);
                guest.pci.write_config(register, width, input.number(), &mut drop);
                assert!(guest.pci.read_config(register, width) <= width.mask());
            }
            _ if guest.pci.fault().is_some() || input.once_in(4) => guest.start(input),
            _ => {}
        }
        guest.slice(input);
    }
    guest.pci.reset();
    assert!(!guest.pci.has_work() && guest.registers() == at_power_on, "state outlives a reset");
}

fn blk_header(input: &mut Input) -> Vec<u8> {
    let kind = input.mostly(&[0, 1, 1, 4, 8, 11, 13]);
    [kind, input.mostly(&[0, 7, 127, 380])].map(u64::to_le_bytes).concat()
}

/// Mostly `VIRTIO_NET_CTRL_MQ_VQ_PAIRS_SET`.
fn net_command(input: &mut Input) -> Vec<u8> {
    [&[4][..], &[0], &[2, 2, 1], &[0]].map(|usual| input.mostly(usual) as u8).into()
}

fn scsi_header(input: &mut Input) -> Vec<u8> {
    let mut byte = |usual: &[u64]| input.mostly(usual) as u8;
    let mut header = vec![0; 51];
    (header[0], header[1]) = (byte(&[1]), byte(&[0]));
    header[19] = byte(&[0x28, 0x28, 0x28, 0xa8, 0x12, 0x25, 0x43, 0xa0, 0x03]);
    for at in [1, 2, 4, 5, 6, 8, 9] {
        header[19 + at] = byte(if matches!(at, 5 | 8) { &[0, 1, 63] } else { &[0] });
    }
    header
}

fn area(queue: u64, which: u64) -> u64 {
    (4 * queue + which) * PAGE_SIZE
}

struct Guest<D> {
    pci: VirtioPci<D>,
    ram: Ram,
    size: u16,
    /// The next descriptor to use.
    next: u16,
}

impl<D: Device> Guest<D> {
    fn set(&mut self, offset: u64, width: Width, value: u64) {
        self.pci.write_bar(offset, width, value, &mut drop);
    }

    fn queues(&mut self) -> u64 {
        self.pci.read_bar(18, Word)
    }

    fn registers(&mut self) -> Vec<u64> {
        let mut all = Vec::from_iter((0..64).map(|at| self.pci.read_config(at * 4, Dword)));
        for (start, len, width) in [(0, 56, Word), (0, 56, Dword), (0x3000, 48, Dword)] {
            let offsets = (start..start + len).step_by(2).chain([0x800, 0x1000, 0x3800]);
            all.extend(offsets.map(|offset| self.pci.read_bar(offset, width)));
        }
        all
    }

    /// As a driver does it, with some of the features, and now and then an area in a wrong place.
    fn start(&mut self, input: &mut Input) {
        self.set(STATUS, Byte, 0);
        self.ram.granted.get_mut().clear();
        self.ram.put(0, &[0; to_usize(RINGS)]);
        self.pci.write_config(4, Word, 0b110, &mut drop);
        self.pci.write_config(0x42, Word, input.pick(&[0, 0x8000]), &mut drop);
        let features = self.pci.read_bar(4, Dword) & !u64::from(input.u32() & input.u32());
        for (select, word) in [(0, features), (1, 1)] {
            self.set(8, Qword, word << 32 | select);
        }
        self.size = 256 >> input.below(9);
        for queue in 0..self.queues() {
            self.set(SELECT, Word, queue);
            self.set(24, Word, self.size.into());
            self.set(26, Word, queue);
            self.set(0x3008 + 16 * queue, Qword, queue);
            let misplaced = input.below(32);
            for which in 0..3 {
                let usual = area(queue, which);
                let at =
                    if misplaced == 31 - which { input.mostly(&[0, 1, 0x1000]) } else { usual };
                self.set(32 + 8 * which, Qword, at);
            }
            self.set(28, Word, 1);
        }
        self.set(STATUS, Byte, 0b1111);
    }

    /// A chain that is mostly a sound request of some device's, in the table or in an indirect one.
    fn submit(&mut self, input: &mut Input) {
        let (queue, head) = (input.below(self.queues()), self.next % self.size);
        let at = HEADERS + 16 * u64::from(head);
        let header = match D::ID {
            Id::Scsi => scsi_header(input),
            Id::Net if queue != 1 => net_command(input),
            _ => blk_header(input),
        };
        self.ram.put(at, &header);
        let mut buffers = Vec::from_iter(input.pick(&[Some((at, header.len() as u64, 0)), None]));
        let direction = input.pick(&[WRITE, 0]);
        for _ in 0..input.below(4) {
            let at = input.mostly(&[DATA, DATA, DATA + 1, HEADERS, ram::SIZE - 512]);
            buffers.push((at, input.mostly(&[512, 0, 16, 1536, 4096, 0x2_0000]), direction));
        }
        buffers.extend(input.pick(&[Some((DATA, 1, WRITE)), None]));
        if input.once_in(4) {
            let rest = buffers.split_off(input.below(buffers.len() + 1));
            self.chain(input, area(queue, 3), (0, 256), &rest);
            buffers.push((area(queue, 3), input.mostly(&[16 * rest.len() as u64]), INDIRECT));
        }
        self.chain(input, area(queue, 0), (head, self.size), &buffers);
        self.next = head + buffers.len() as u16;

        let ring = area(queue, 1);
        for _ in 0..input.pick(&[1, 1, 1, 1, 1, 2, 40]) {
            let index = self.ram.word(ring + 2);
            self.ram.put(ring + 4 + 2 * u64::from(index % self.size), &head.to_le_bytes());
            self.ram.put(ring + 2, &index.wrapping_add(1).to_le_bytes());
        }
        self.set(NOTIFY + 4 * queue, Word, queue);
    }

    /// Writes `buffers` to a table of `size`, from its entry `first` on.
    fn chain(
        &self,
        input: &mut Input,
        table: u64,
        (first, size): (u16, u16),
        buffers: &[(u64, u64, u16)],
    ) {
        for (index, &(at, len, flags)) in (first..).zip(buffers) {
            let is_last = usize::from(index - first) + 1 == buffers.len();
            let mut link = [flags | if is_last { 0 } else { NEXT }, (index + 1) % size];
            if input.once_in(32) {
                link = [input.below(8), input.below(258)];
            }
            let link = link.map(u16::to_le_bytes);
            let bytes = [&at.to_le_bytes(), &len.to_le_bytes()[..4], link.as_flattened()].concat();
            self.ram.put(table + 16 * u64::from(index % size), &bytes);
        }
    }

    fn slice(&mut self, input: &mut Input) {
        let selected = self.pci.read_bar(SELECT, Word);
        for queue in 0..self.queues() {
            self.set(SELECT, Word, queue);
            let used = (self.pci.read_bar(48, Qword), 6 + 8 * self.pci.read_bar(24, Word));
            self.ram.granted.get_mut().insert(used);
        }
        self.set(SELECT, Word, selected);
        let is_master = self.pci.read_config(4, Word) & 4 != 0;
        let is_running = is_master && self.pci.read_bar(STATUS, Byte) & 0xcc == 0x0c;

        let mut messages = 0;
        let progress = self.pci.serve(&self.ram, &mut |_| messages += 1);
        let traffic = self.ram.traffic.take();
        assert!(is_running || traffic + messages == 0, "a stopped device works");
        assert!(traffic <= 2 * Budget::SLICE && messages <= 2, "{traffic} bytes in one slice");
        assert_eq!(progress == Progress::More, self.pci.has_work());
        input.reach("a long request", progress == Progress::More);
        input.reach("a message", messages != 0);
        input.reach("a level", self.pci.intx());
        input.reach("a broken ring", self.pci.fault().is_some());
    }
}

#[test]
fn no_driver_gets_a_device_out_of_bounds() {
    let goals = [
        "a long request",
        "a message",
        "a level",
        "a broken ring",
        "a full overlay",
        "a bounced request",
        "a read of a disc",
        "a second pair in use",
        "a request of a second queue",
    ];
    check(harness, 500, &goals);
}
