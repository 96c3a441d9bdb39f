//! The driver against a model of a controller with one namespace.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use hardtack_mmu::FramePool;
use hardtack_storage::IO_CHUNK;
use hardtack_storage::gpt::Table;
use hardtack_types::Instant;

use super::*;
use crate::model::{self, Device};

const NO_QUIRKS: (u16, u16) = (0x144d, 0xa808);

#[derive(Clone, Copy, Default)]
struct Ring {
    at: u64,
    size: u64,
    /// Entries that have passed through it.
    count: u64,
}

#[derive(Default)]
struct Controller {
    function: Option<Function>,
    registers: [u32; 0x20],
    /// For each queue: submissions, and completions.
    rings: [[Ring; 2]; 2],
    io_entry: u64,
    /// Each command's words.
    commands: Vec<[u32; 16]>,
    /// Those of the next I/O commands.
    statuses: VecDeque<u32>,
    /// After a disable, it must not be looked at for this long.
    needs_rest: Duration,
    disabled_at: Option<Instant>,
    /// After an enable, it is ready only after this long.
    start_up: Duration,
    ready_at: Option<Instant>,
    /// It stays ready until its function is reset.
    is_stuck: bool,
}

impl Controller {
    fn execute(&mut self, queue: usize) {
        let (function, ring) = (self.function.unwrap(), &mut self.rings[queue][0]);
        let at = ring.at + ring.count % ring.size * [64, self.io_entry][queue];
        ring.count += 1;
        let words: [u32; 16] =
            zerocopy::transmute!(<[u8; 64]>::try_from(function.dma_read(at, 64)).unwrap());
        self.commands.push(words);
        let data = u64::from(words[7]) << 32 | u64::from(words[6]);
        let ring = Ring { at: data, size: u64::from(words[10] >> 16) + 1, count: 0 };
        match (queue, words[0] & 0xff) {
            (0, 1) => self.rings[1][0] = ring,
            (0, 5) => self.rings[1][1] = ring,
            (0, 6) => {
                let fields = [&[(1, 1), (130, 9)][..], &[(516, 1)], &[(0, 1)]][words[10] as usize];
                let mut page = [0; 4096];
                fields.iter().for_each(|&(at, byte)| page[at] = byte);
                function.dma_write(data, &page);
            }
            (1, 2) => function.dma_write(data, &[0; 512]),
            _ => {}
        }
        let status = self.statuses.pop_front_if(|_| queue == 1).unwrap_or(0);
        let ring = &mut self.rings[queue][1];
        let phase = u32::from((ring.count / ring.size).is_multiple_of(2));
        let last = status << 17 | phase << 16 | words[0] >> 16;
        function.dma_write(ring.at + ring.count % ring.size * 16 + 12, &last.to_le_bytes());
        ring.count += 1;
    }
}

impl Device for Controller {
    fn read(&mut self, _: u8, offset: usize, _: usize) -> u64 {
        if offset != 0x1c {
            return self.registers[offset / 4].into();
        }
        assert!(self.disabled_at.is_none_or(|at| model::now() >= at.after(self.needs_rest)));
        (self.is_stuck || self.ready_at.is_some_and(|at| model::now() >= at)).into()
    }

    fn write(&mut self, _: u8, offset: usize, _: usize, value: u64) {
        let quad =
            |at: usize| u64::from(self.registers[at + 1]) << 32 | u64::from(self.registers[at]);
        match offset {
            0x14 if value & 1 == 0 => {
                (self.disabled_at, self.ready_at) = (Some(model::now()), None)
            }
            0x14 => {
                self.rings[0] = [10, 12].map(|at| Ring { at: quad(at), size: 32, count: 0 });
                self.ready_at = Some(model::now().after(self.start_up));
            }
            0x1000 | 0x1008 => {
                let queue = offset / 8 % 2;
                while self.rings[queue][0].count % self.rings[queue][0].size != value {
                    self.execute(queue);
                }
            }
            _ => {}
        }
        if let Some(word) = self.registers.get_mut(offset / 4) {
            *word = low32(value);
        }
    }

    fn tick(&mut self) {
        self.is_stuck &= self.function.unwrap().read16(0x78) & 1 << 15 == 0;
    }
}

fn controller(id: (u16, u16), last_entry: u16) -> Rc<RefCell<Controller>> {
    let function = Function::new(id, [1, 8, 2]);
    let mut controller =
        Controller { function: Some(function), io_entry: 64, ..Default::default() };
    controller.registers[..3].copy_from_slice(&[last_entry.into(), 1 << 5, 0x1_0100]);
    function.attach(controller)
}

fn start(controller: &RefCell<Controller>) -> Result<&'static mut DriveScheduler, Error> {
    let function = controller.borrow().function.unwrap();
    probe(&mut model::bus(), &mut model::arena(), function)
}

/// Whether its first sector can be read.
fn reads(scheduler: &mut DriveScheduler) -> bool {
    let (disk, clock) = (scheduler.facts.disks[0].0, &|| Clock.now());
    Table::read(&mut scheduler.blocking(disk, clock), &mut [0; IO_CHUNK]).err()
        == Some("it has no GPT")
}

#[test]
fn an_error_is_tried_again_unless_it_says_not_to() {
    for (status, count, succeeds) in
        [(0x6, 5, true), (0x6, 6, false), (0x4281, 1, false), (0x82, 8, true), (0x4082, 1, false)]
    {
        let controller = controller(NO_QUIRKS, 1023);
        let scheduler = start(&controller).unwrap();
        controller.borrow_mut().statuses.extend(vec![status; count]);
        assert_eq!(reads(scheduler), succeeds, "{status:#x} {count} times");
        assert!(controller.borrow().statuses.is_empty());
    }
}

#[test]
fn queues_are_as_deep_as_the_controller_can_bear() {
    for (id, last_entry, depth) in [
        (NO_QUIRKS, 1023, Some(64)),
        (NO_QUIRKS, u16::MAX, Some(64)),
        (NO_QUIRKS, 1, Some(1)),
        (NO_QUIRKS, 0, None),
        ((0x144d, 0xa821), 0, Some(63)),
        ((0x106b, 0x2001), 1023, Some(1)),
    ] {
        let mut scheduler = start(&controller(id, last_entry)).ok();
        assert_eq!(scheduler.as_ref().map(|scheduler| scheduler.facts.depth), depth, "{id:04x?}");
        assert!(scheduler.iter_mut().all(|scheduler| (0..200).all(|_| reads(scheduler))));
    }
}

#[test]
fn a_controller_is_given_the_time_that_it_needs() {
    let resting = controller((0x1c58, 0x0023), 1023);
    resting.borrow_mut().needs_rest = Duration::from_millis(2300);
    assert!(reads(start(&resting).unwrap()));

    for has_register in [false, true] {
        let slow = controller(NO_QUIRKS, 1023);
        slow.borrow_mut().start_up = Duration::from_millis(900);
        slow.borrow_mut().registers[1] |= u32::from(has_register) << 27;
        slow.borrow_mut().registers[0x68 / 4] = 2;
        assert_eq!(start(&slow).is_ok(), has_register);
    }
}

#[test]
fn a_controller_that_does_not_stop_has_its_function_reset() {
    for has_reset in [false, true] {
        let stuck = controller(NO_QUIRKS, 1023);
        stuck.borrow_mut().is_stuck = true;
        let function = stuck.borrow().function.unwrap();
        function.add_capability(0x10, 0x70, &[2, 0, 0, 0, 0, u8::from(has_reset) << 4, 0x20]);
        assert_eq!(start(&stuck).is_ok(), has_reset);
        assert_eq!((function.is_bus_master(), function.read16(0x78)), (has_reset, 0x20));
    }
}

#[test]
fn other_quirks_shape_its_commands() {
    let apple = controller((0x106b, 0x2005), 1023);
    apple.borrow_mut().io_entry = 128;
    let scheduler = start(&apple).unwrap();
    assert!((0..200).all(|_| reads(scheduler)));
    let commands = apple.borrow().commands.clone();
    assert_eq!(commands.last().unwrap()[0], 32 << 16 | 2);
    assert!(!commands.iter().any(|words| (words[0], words[10]) == (6, 2)));

    let intel = controller((0x8086, 0xf1a5), 1023);
    start(&intel).unwrap();
    assert!(intel.borrow().commands.iter().any(|words| (words[0], words[11]) == (1, 0x1_0005)));

    assert_eq!(start(&controller((0x1d0f, 0x8061), 1023)).unwrap().facts.reach, 1 << 48);
    for (id, has_msi) in [(NO_QUIRKS, true), ((0x15b7, 0x5009), false)] {
        let controller = controller(id, 1023);
        start(&controller).unwrap();
        assert_eq!(Bus::is_msi_enabled(controller.borrow().function.unwrap()), has_msi);
    }
}

#[test]
fn a_list_is_used_from_the_third_page_on() {
    let pool = FramePool::over(vec![0; 1 << 21].leak());
    let [data, mut lists] =
        [257 * PAGE, 2 * PAGE].map(|len| Dma::new(&mut Arena::new(&pool), len).unwrap());
    let (at, list) = (|offset| data.address(offset).get(), lists.address(PAGE).get());
    let mut build_prps = |parts: &[(u64, u32)]| {
        let ranges = parts.iter().map(|&(at, len)| data.range().part(at, len).unwrap());
        (build_prps(&Vec::from_iter(ranges), &mut lists, PAGE), lists.load::<[u64; 257]>(PAGE))
    };
    assert_eq!(build_prps(&[(0, 0x1000)]).0, [at(0), 0]);
    assert_eq!(build_prps(&[(0x200, 0x1000)]).0, [at(0x200), at(0x1000)]);
    let (pointers, entries) = build_prps(&[(0x5e00, 0x200), (0x1000, 0x1200)]);
    assert_eq!((pointers, &entries[..3]), ([at(0x5e00), list], &[at(0x1000), at(0x2000), 0][..]));
    let (_, entries) = build_prps(&[(0x200, MAX_TRANSFER)]);
    assert_eq!(entries[255..], [at(256 * PAGE), 0]);
}
