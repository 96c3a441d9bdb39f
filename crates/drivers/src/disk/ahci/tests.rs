//! The driver against a model of a controller with one disk, which loses its cache at a COMRESET.

use std::cell::RefCell;
use std::rc::Rc;

use hardtack_storage::{Command, Drive, DriveInfo, Event, Op};

use super::*;
use crate::disk::run;
use crate::model::{self, Device};

const NO_QUIRKS: (u16, u16) = (0x1022, 0x7901);
const TASK_FILE_ERROR: u32 = 1 << 30;
const LINK_CHANGE: u32 = 1 << 26;

struct Hba {
    function: Function,
    registers: [u32; 0x80],
    identity: [u16; 256],
    /// Each command that the disk has been given, and `None` for each COMRESET.
    log: Vec<Option<u8>>,
    /// It fails the next command with this opcode.
    fails: Option<u8>,
    /// A queued command has failed, and its log has not been read.
    is_in_ncq_error: bool,
    /// Its link does not get beyond detection until the PCS bit has been clear.
    is_stuck: bool,
}

impl Hba {
    fn set_text(&mut self, first: usize, len: usize, text: &str) {
        let padded = format!("{text:len$}");
        let words = padded.as_bytes().chunks(2).map(|two| u16::from_be_bytes([two[0], two[1]]));
        self.identity[first..].iter_mut().zip(words).for_each(|(to, from)| *to = from);
    }

    fn execute(&mut self, slot: u64) {
        let quad = |at| u64::from_le_bytes(self.function.dma_read(at, 8).try_into().unwrap());
        let list = u64::from(self.registers[0x41]) << 32 | u64::from(self.registers[0x40]);
        let table = quad(list + 32 * slot + 8);
        let ([_, _, opcode, feature, ..], data) = (quad(table).to_le_bytes(), quad(table + 0x80));
        self.log.push(Some(opcode));
        self.is_in_ncq_error &= opcode != 0x2f;
        if self.is_in_ncq_error || self.fails.take_if(|fails| *fails == opcode).is_some() {
            self.is_in_ncq_error |= matches!(opcode, 0x60 | 0x61);
            self.registers[0x44] |= TASK_FILE_ERROR;
            return;
        }
        match (opcode, feature) {
            (0xec, _) => {
                self.function.dma_write(data, self.identity.map(u16::to_le_bytes).as_flattened());
            }
            (0xef, 7) => self.identity[2] = 0xc837,
            _ => {}
        }
        [0x4d, 0x4e].into_iter().for_each(|mask| self.registers[mask] &= !(1 << slot));
    }
}

impl Device for Hba {
    fn read(&mut self, _: u8, offset: usize, _: usize) -> u64 {
        match offset {
            0x128 => [3, 1][usize::from(self.is_stuck)],
            0x118 => (self.registers[0x46] | (self.registers[0x46] & 1) << 15).into(),
            _ => self.registers.get(offset / 4).copied().unwrap_or(0).into(),
        }
    }

    fn write(&mut self, _: u8, offset: usize, _: usize, value: u64) {
        let (value, register) = (u32::try_from(value).unwrap(), &mut self.registers[offset / 4]);
        match offset {
            0x04 => *register = value & !1,
            0x118 => *register = value & !(1 << 15),
            0x110 | 0x130 => *register &= !value,
            0x134 | 0x138 => *register |= value,
            _ => *register = value,
        }
        match offset {
            0x118 if value & 1 == 0 => self.registers[0x4d..=0x4e].fill(0),
            0x12c if value & 0xf == 1 => {
                self.log.push(None);
                self.is_in_ncq_error = false;
                self.registers[0x4c] |= LINK_CHANGE;
            }
            0x138 => {
                assert!(self.registers[0x46] & 1 != 0, "the port is stopped");
                self.execute(value.ilog2().into());
            }
            _ => {}
        }
    }

    fn tick(&mut self) {
        self.is_stuck &= self.function.read16(0x92) & 1 != 0 || self.log.is_empty();
    }
}

fn controller(id: (u16, u16), class: [u8; 3], model: &str) -> Rc<RefCell<Hba>> {
    let (function, mut registers, mut identity) = (Function::new(id, class), [0; 0x80], [0; 256]);
    for (offset, value) in [(0, 0xc000_1f00), (0xc, 1), (0x10, 0x1_0301), (0x124, 0x101)] {
        registers[offset / 4] = value;
    }
    for (word, value) in [(75, 31), (76, 0x106), (80, 0x7f0), (83, 0x7400), (101, 1), (169, 1)] {
        identity[word] = value;
    }
    let (log, is_in_ncq_error, is_stuck) = (Vec::new(), false, false);
    let mut hba =
        Hba { function, registers, identity, log, fails: None, is_in_ncq_error, is_stuck };
    hba.set_text(10, 20, "  S123");
    hba.set_text(27, 40, model);
    function.attach(hba)
}

/// What a whole probe finds, through the table of PCI functions.
fn found(hba: &RefCell<Hba>) -> Vec<Result<&'static DriveInfo, Error>> {
    let (function, mut all) = (hba.borrow().function, Vec::new());
    assert_eq!(crate::driver_for(function), Ok(hardtack_manifest::pci::Driver::Ahci));
    let found = &mut |scheduler: Result<&'static mut DriveScheduler, _>| {
        all.push(scheduler.map(|s| &s.facts))
    };
    probe(&mut model::bus(), &mut model::arena(), function, found).unwrap();
    all
}

#[test]
fn a_controller_that_cannot_reach_its_memory_is_given_none() {
    for id in [(0x197b, 0x0585), (0x1b21, 0x0612)] {
        // The model's RAM is far above 43 bits.
        let hba = controller(id, [1, 6, 1], "Disk");
        assert!(matches!(found(&hba)[..], [Err(Error::Failed(why))] if why.contains("reach")));
        assert!(hba.borrow().log.is_empty());
    }
}

#[test]
fn quirks_of_controllers_and_disks_limit_what_is_asked() {
    for (id, model, expected) in [
        (NO_QUIRKS, "Disk", (32, 1 << 20, true, true)),
        (NO_QUIRKS, "Samsung SSD 860 EVO 1TB", (32, 1 << 20, true, true)),
        ((0x1002, 0x4391), "Samsung SSD 860 EVO 1TB", (1, 1 << 20, true, true)),
        ((0x11ab, 0x6145), "Disk", (1, 1 << 20, true, false)),
        (NO_QUIRKS, "LITEON EP1-KB480", (32, 512 << 10, true, true)),
        (NO_QUIRKS, "M88V29", (32, 1 << 20, false, true)),
    ] {
        let hba = controller(id, [1, 6, 1], model);
        let DriveInfo { depth, limits, disks, .. } = found(&hba)[0].unwrap();
        let has_msi = Bus::is_msi_enabled(hba.borrow().function);
        assert_eq!((*depth, limits.bytes, disks[0].0.shape.discards, has_msi), expected, "{model}");
        assert_eq!((disks[0].1.as_str(), disks[0].0.shape.size), ("S123", 32 << 20));
    }
    assert!(found(&controller(NO_QUIRKS, [1, 6, 1], "Config  Disk")).is_empty());

    let bridged = controller(NO_QUIRKS, [1, 6, 1], "Disk");
    bridged.borrow_mut().identity[93] = 0x600b;
    assert_eq!(found(&bridged)[0].unwrap().limits.bytes, 128 << 10);
    let locked = controller(NO_QUIRKS, [1, 6, 1], "Disk");
    locked.borrow_mut().identity[128] = 7;
    assert!(matches!(found(&locked)[..], [Err(Error::Failed(why))] if why.contains("password")));
}

#[test]
fn a_disk_that_needs_more_than_a_reset_comes_up() {
    let slow = controller(NO_QUIRKS, [1, 6, 1], "WD My Book");
    assert!(found(&slow)[0].is_ok());
    assert_eq!(slow.borrow().registers[0x4b], 0x310);

    let asleep = controller(NO_QUIRKS, [1, 6, 1], "Disk");
    asleep.borrow_mut().identity[2] = 0x37c8;
    assert!(found(&asleep)[0].is_ok());
    assert_eq!(asleep.borrow().log, [None, Some(0xec), Some(0xef), Some(0xec)]);

    let avoton = controller((0x8086, 0x1f34), [1, 4, 0], "Disk");
    avoton.borrow_mut().is_stuck = true;
    assert!(found(&avoton)[0].is_ok());
    assert_eq!(avoton.borrow().log, [None, None, Some(0xec)]);
    assert_eq!(avoton.borrow().function.read16(0x92), 1);

    let ide = controller((0x1022, 0x7800), [1, 1, 0x8f], "Disk");
    assert!(found(&ide)[0].is_ok());
    assert_eq!(ide.borrow().function.class(), [1, 6, 1]);
}

/// Has `op` fail with this `opcode`, and resets the port. Returns whether the cache was saved, and
/// what the disk was given after `op`.
fn recovers(op: Op, opcode: u8, spoil: fn(&mut Hba)) -> Result<(bool, Vec<Option<u8>>), Why> {
    let (hba, bus) = (controller(NO_QUIRKS, [1, 6, 1], "Disk"), &mut model::bus());
    let (function, clock) = (hba.borrow().function, bus.clock());
    bus.enable(function);
    bus.enable_bus_master(function);
    let (registers, pci) = (bus.map(function, 5, 0, 0x180), PciHandle::new(bus, function, None));
    let (arena, quirks) = (&mut model::arena(), HbaQuirks::of(NO_QUIRKS, 0));
    let port = Port::new(arena, registers.unwrap(), 0, quirks, clock, pci.unwrap()).unwrap();
    port.set_up(0xc000_1f00).unwrap();

    hba.borrow_mut().fails = Some(opcode);
    let ranges = port.block(1).into_iter().filter(|_| op != Op::Flush).collect();
    assert!(port.submit(3, &Command { op, disk: 0, first_sector: 0, sectors: 1, ranges }));
    assert!(matches!(port.poll(), Some(Event::Broken)));
    hba.borrow_mut().log.clear();
    spoil(&mut hba.borrow_mut());
    run(clock, &mut |step| port.reset(step))?;
    Ok((port.flushed_before_reset(), hba.borrow().log.clone()))
}

#[test]
fn the_cache_is_flushed_before_a_reset_if_the_disk_can_go_on() {
    let [log, flush, identify] = [0x2f, 0xea, 0xec].map(Some);
    assert_eq!(recovers(Op::Read, 0x60, |_| ()), Ok((true, vec![log, flush, None, identify])));
    assert_eq!(recovers(Op::Discard, 0x06, |_| ()), Ok((true, vec![flush, None, identify])));
    let fails_too = |hba: &mut Hba| hba.fails = Some(0xea);
    assert_eq!(recovers(Op::Write, 0x61, fails_too), Ok((false, vec![log, flush, None, identify])));
}

#[test]
fn no_flush_vouches_for_a_cache_that_may_be_gone() {
    let unsaved = Ok((false, vec![None, Some(0xec)]));
    assert_eq!(recovers(Op::Flush, 0xea, |_| ()), unsaved);
    assert_eq!(recovers(Op::Read, 0x60, |hba| hba.registers[0x4c] |= LINK_CHANGE), unsaved);
}

#[test]
fn another_disk_in_the_same_bay_is_refused() {
    let swap = |hba: &mut Hba| hba.set_text(10, 20, "S124");
    assert_eq!(recovers(Op::Read, 0x60, swap), Err("it is another disk now"));
}

#[test]
fn after_a_handover_only_a_port_that_was_off_is_waited_for() {
    for (follows_handover, command, is_quick) in
        [(true, 2, true), (true, 0, false), (false, 2, false)]
    {
        model::FOLLOWS_HANDOVER.set(follows_handover);
        let (hba, start) = (controller(NO_QUIRKS, [1, 6, 1], "Disk"), model::now());
        hba.borrow_mut().registers[3] = 0b11;
        hba.borrow_mut().registers[0x198 / 4] = command;
        assert!(matches!(found(&hba)[..], [Ok(_)]));
        assert_eq!(model::now().since(start).as_millis() < 400, is_quick);
    }
}
