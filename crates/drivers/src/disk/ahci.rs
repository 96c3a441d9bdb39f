//! SATA disks on an AHCI 1.3.1 controller, with native command queuing where both have it.

use hardtack_boot::DiskInterrupt;
use hardtack_boot::pci::Function;
use hardtack_cpu::Clock;
use hardtack_mmu::Arena;
use hardtack_storage::{Command, Disk, Event, Facts, Op, TAGS, Why};
use hardtack_types::{high32, low8, low32};

use super::{Controller, Driven, buffer, buffers, finish, listen, serial, shape};
use crate::dma::Dma;
use crate::registers::Registers;
use crate::{Bus, Error, pause, wait};

/// 3.1.
mod hba {
    pub const BAR: u8 = 5;
    pub const LEN: usize = 0x1100;
    pub const CAPABILITIES: usize = 0x00;
    pub const CONTROL: usize = 0x04;
    pub const INTERRUPTS: usize = 0x08;
    pub const PORTS: usize = 0x0c;
    pub const CAPABILITIES_2: usize = 0x24;
    pub const HANDOFF: usize = 0x28;

    pub const HAS_NCQ: u32 = 1 << 30;
    pub const IS_WIDE: u32 = 1 << 31;
    pub const HAS_HANDOFF: u32 = 1 << 0;
    pub const BIOS_OWNS: u32 = 1 << 0;
    pub const OS_OWNS: u32 = 1 << 1;
    pub const RESET: u32 = 1 << 0;
    pub const INTERRUPT: u32 = 1 << 1;
    pub const AHCI: u32 = 1 << 31;
}

/// 3.3.
mod port {
    pub const FIRST: usize = 0x100;
    pub const LIST: usize = 0x00;
    pub const RECEIVED: usize = 0x08;
    pub const EVENTS: usize = 0x10;
    pub const ENABLED_EVENTS: usize = 0x14;
    pub const COMMAND: usize = 0x18;
    pub const TASK_FILE: usize = 0x20;
    pub const SIGNATURE: usize = 0x24;
    pub const LINK: usize = 0x28;
    pub const LINK_CONTROL: usize = 0x2c;
    pub const LINK_ERRORS: usize = 0x30;
    pub const ACTIVE: usize = 0x34;
    pub const ISSUED: usize = 0x38;

    pub const COMPLETIONS: u32 = 1 << 0 | 1 << 1 | 1 << 3;
    /// An unknown FIS, a change of device, an overflow, and the four fatal errors.
    pub const FAULTS: u32 = 1 << 4 | 1 << 6 | 1 << 24 | 0xf << 27;
    pub const START: u32 = 1 << 0;
    /// Spun up, powered, and with an active link.
    pub const AWAKE: u32 = 1 << 1 | 1 << 2 | 1 << 28;
    pub const RECEIVE: u32 = 1 << 4;
    pub const IS_RECEIVING: u32 = 1 << 14;
    pub const IS_RUNNING: u32 = 1 << 15;
    pub const BUSY_OR_WANTS_DATA: u32 = 0x88;
    pub const DISK: u32 = 0x101;
    pub const IS_PRESENT: u32 = 1;
    pub const IS_UP: u32 = 3;
    pub const COMRESET: u32 = 1;
    pub const NEVER_SLEEP: u32 = 3 << 8;
    pub const SPEED_LIMIT: u32 = 0xf0;
}

/// ACS-3: commands, and the words of IDENTIFY DEVICE.
mod ata {
    pub const TRIM: u8 = 0x06;
    pub const READ: u8 = 0x25;
    pub const WRITE: u8 = 0x35;
    pub const READ_QUEUED: u8 = 0x60;
    pub const WRITE_QUEUED: u8 = 0x61;
    pub const STANDBY: u8 = 0xe0;
    pub const FLUSH: u8 = 0xea;
    pub const IDENTIFY: u8 = 0xec;
    pub const BLOCK: u32 = 512;

    pub const SERIAL: usize = 10;
    pub const QUEUE_DEPTH: usize = 75;
    pub const HAS_NCQ: (usize, u16) = (76, 1 << 8);
    pub const HAS_LBA48: (usize, u16) = (83, 1 << 10);
    pub const SECTORS: usize = 100;
    pub const SECTOR_SIZES: usize = 106;
    /// That word is valid, and says that a sector is longer than 512 bytes.
    pub const LONG_SECTORS: (u16, u16) = (0xd000, 0x5000);
    pub const SECTOR_WORDS: [usize; 2] = [117, 118];
    pub const HAS_TRIM: (usize, u16) = (169, 1 << 0);
}

/// A port's memory: the command list, received FISes, and 256 bytes of command table for each tag.
const RECEIVED: usize = 0x400;
const TABLES: usize = 0x2000;
const LEN: usize = 0x4000;
const REGIONS: usize = 0x80;
/// In a command's header (4.2.2).
const FIS_WORDS: u32 = 5;
const WRITES: u32 = 1 << 6;
const ONE_REGION: u32 = 1 << 16;
/// A register FIS that holds a command, and its device field.
const COMMAND_FIS: [u8; 2] = [0x27, 0x80];
const LBA: u8 = 0x40;
const NO_DISK: Why = "nothing is connected";

struct Port {
    hba: Registers,
    number: u8,
    clock: Clock,
    memory: Dma,
    queues: bool,
    /// Masks of tags: those in flight, and those that are over but not reported.
    flying: u32,
    landed: u32,
    /// What is in flight is not a queued command, so it must be alone.
    is_alone: bool,
}

/// The fields of a register FIS.
#[derive(Default)]
struct Task {
    command: u8,
    features: u32,
    count: u32,
    sector: u64,
}

pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
    found: &mut dyn FnMut(Result<Disk, Error>),
) -> Result<(), Error> {
    bus.wake(function);
    let (hba, clock) = (bus.map(function, hba::BAR, 0, hba::LEN)?, bus.clock());
    let clears =
        |at, bit: u32, millis| wait(&clock, millis, &mut || hba.read::<u32>(at) & bit == 0);
    hba.write(hba::CONTROL, hba::AHCI);
    if hba.read::<u32>(hba::CAPABILITIES_2) & hba::HAS_HANDOFF != 0 {
        hba.write(hba::HANDOFF, hba.read::<u32>(hba::HANDOFF) | hba::OS_OWNS);
        clears(hba::HANDOFF, hba::BIOS_OWNS, 2000);
    }
    // On some controllers a reset clears what the firmware put in these.
    let saved = [hba::CAPABILITIES, hba::PORTS].map(|at| (at, hba.read::<u32>(at)));
    hba.write(hba::CONTROL, hba::AHCI | hba::RESET);
    if !clears(hba::CONTROL, hba::RESET, 1000) {
        return Err("it did not finish its reset".into());
    }
    hba.write(hba::CONTROL, hba::AHCI);
    saved.into_iter().for_each(|(at, value)| hba.write(at, value));
    bus.trust(function);
    let interrupt = listen(bus.interrupt(function));

    let [(_, capabilities), (_, ports)] = saved;
    for number in (0..32).filter(|number| ports >> number & 1 != 0) {
        let memory = Dma::new(arena, LEN)?;
        let port = Port {
            hba,
            number,
            clock,
            memory,
            queues: false,
            flying: 0,
            landed: 0,
            is_alone: false,
        };
        port.identify(arena, capabilities, interrupt).transpose().into_iter().for_each(&mut *found);
    }
    hba.write(hba::INTERRUPTS, u32::MAX);
    hba.write(hba::CONTROL, hba::AHCI | hba::INTERRUPT);
    Ok(())
}

impl Port {
    fn at(&self, register: usize) -> usize {
        port::FIRST.wrapping_add(usize::from(self.number) << 7) | register
    }

    fn read(&self, register: usize) -> u32 {
        self.hba.read(self.at(register))
    }

    fn write(&self, register: usize, value: u32) {
        self.hba.write(self.at(register), value);
    }

    fn comes(
        &self,
        register: usize,
        mask: u32,
        wanted: u32,
        millis: u64,
        or: Why,
    ) -> Result<(), Why> {
        let came = wait(&self.clock, millis, &mut || self.read(register) & mask == wanted);
        came.then_some(()).ok_or(or)
    }

    /// None if there is no disk on it.
    fn identify(
        mut self,
        arena: &mut Arena,
        capabilities: u32,
        interrupt: Option<DiskInterrupt>,
    ) -> Result<Option<Disk>, Error> {
        let check_reach = |memory: &Dma, end| {
            let reaches =
                capabilities & hba::IS_WIDE != 0 || high32(memory.address(end).get()) == 0;
            reaches.then_some(()).ok_or("its controller cannot reach RAM above 4 GiB")
        };
        check_reach(&self.memory, LEN)?;
        match self.reset() {
            Err(NO_DISK) => return Ok(None),
            other => other?,
        }
        let buffers = buffers(arena)?;
        check_reach(&buffers, buffer(TAGS))?;
        self.run(ata::IDENTIFY, (buffers.address(0).get(), ata::BLOCK))?;
        let word = |index: usize| buffers.load::<u16>(index << 1);
        let has = |(index, bit)| word(index) & bit != 0;
        if !has(ata::HAS_LBA48) {
            return Err("it has no 48-bit addresses".into());
        }
        let ([low, high], (mask, long)) = (ata::SECTOR_WORDS.map(word), ata::LONG_SECTORS);
        let is_long = word(ata::SECTOR_SIZES) & mask == long;
        let sector =
            if is_long { (u32::from(high) << 16 | u32::from(low)) << 1 } else { ata::BLOCK };
        let shape = shape(buffers.load(ata::SECTORS << 1), sector, has(ata::HAS_TRIM))?;
        let serial = serial(core::array::from_fn(|at| {
            buffers.load((ata::SERIAL << 1).wrapping_add(at ^ 1))
        }));

        self.queues = capabilities & hba::HAS_NCQ != 0 && has(ata::HAS_NCQ);
        let last_tag =
            low8((capabilities >> 8 & 31).into()).min(low8((word(ata::QUEUE_DEPTH) & 31).into()));
        let depth = if self.queues { last_tag.wrapping_add(1) } else { 1 };
        let facts = Facts { shape, serial, depth, flushes: true };
        Driven { controller: arena.place(self)?, buffers, interrupt }
            .into_disk(arena, facts)
            .map(Some)
    }

    /// `data` is an address and a length.
    fn issue(&mut self, tag: u8, task: Task, data: (u64, u32), writes: bool) {
        let (table, (at, len), bit) = (TABLES | usize::from(tag) << 8, data, 1 << (tag & 31));
        let ([kind, flags], [a, b, c, d, e, f, ..]) = (COMMAND_FIS, task.sector.to_le_bytes());
        let ([f0, f1, ..], [c0, c1, ..]) = (task.features.to_le_bytes(), task.count.to_le_bytes());
        let fis = [kind, flags, task.command, f0, a, b, c, LBA, d, e, f, f1, c0, c1, 0, 0];
        self.memory.store(table, fis);
        self.memory.store(table | REGIONS, [low32(at), high32(at), 0, len.wrapping_sub(1)]);
        let options =
            FIS_WORDS | if writes { WRITES } else { 0 } | if len == 0 { 0 } else { ONE_REGION };
        let table = self.memory.address(table).get();
        self.memory.store(usize::from(tag) << 5, [options, 0, low32(table), high32(table)]);

        self.is_alone = !matches!(task.command, ata::READ_QUEUED | ata::WRITE_QUEUED);
        if !self.is_alone {
            self.write(port::ACTIVE, bit);
        }
        self.write(port::ISSUED, bit);
        self.flying |= bit;
    }

    fn run(&mut self, command: u8, data: (u64, u32)) -> Result<(), Why> {
        self.issue(0, Task { command, ..Task::default() }, data, false);
        let clock = self.clock;
        finish(&clock, &mut || self.poll())
    }
}

impl Controller for Port {
    fn submit(&mut self, tag: u8, command: Command, buffers: &mut Dma) -> bool {
        let Command { op, first_sector: sector, sectors, bytes } = command;
        let is_queued = self.queues && matches!(op, Op::Read | Op::Write);
        if self.flying != 0 && (self.is_alone || !is_queued) {
            return false;
        }
        let transfer = |plain, queued| match is_queued {
            true => Task { command: queued, features: sectors, count: u32::from(tag) << 3, sector },
            false => Task { command: plain, features: 0, count: sectors, sector },
        };
        let (task, len) = match op {
            Op::Read => (transfer(ata::READ, ata::READ_QUEUED), bytes),
            Op::Write => (transfer(ata::WRITE, ata::WRITE_QUEUED), bytes),
            Op::Flush => (Task { command: ata::FLUSH, ..Task::default() }, 0),
            Op::Discard => {
                buffers.write(buffer(tag), &[0; ata::BLOCK as usize]);
                buffers.store(buffer(tag), u64::from(sectors) << 48 | sector);
                (Task { command: ata::TRIM, features: 1, count: 1, sector: 0 }, ata::BLOCK)
            }
        };
        let writes = matches!(op, Op::Write | Op::Discard);
        self.issue(tag, task, (buffers.address(buffer(tag)).get(), len), writes);
        true
    }

    fn poll(&mut self) -> Option<Event> {
        if self.landed == 0 {
            self.write(port::EVENTS, port::COMPLETIONS);
            self.hba.write(hba::INTERRUPTS, 1u32 << self.number);
            let busy = self.read(port::ISSUED) | self.read(port::ACTIVE);
            // Read last, as a command that fails may leave those registers too.
            if self.read(port::EVENTS) & port::FAULTS != 0 {
                return Some(Event::Broken);
            }
            (self.landed, self.flying) = (self.flying & !busy, self.flying & busy);
        }
        let tag = self.landed.checked_ilog2()?;
        self.landed ^= 1 << tag;
        Some(Event::Done(low8(tag.into()), true))
    }

    /// 10.4.2.
    fn reset(&mut self) -> Result<(), Why> {
        const STUCK: Why = "its port does not stop";
        self.write(port::ENABLED_EVENTS, 0);
        self.write(port::COMMAND, self.read(port::COMMAND) & !port::START);
        self.comes(port::COMMAND, port::IS_RUNNING, 0, 500, STUCK)?;
        self.write(port::COMMAND, self.read(port::COMMAND) & !port::RECEIVE);
        self.comes(port::COMMAND, port::IS_RECEIVING, 0, 500, STUCK)?;
        (self.flying, self.landed) = (0, 0);
        self.hba.write_halves(self.at(port::LIST), self.memory.address(0).get());
        self.hba.write_halves(self.at(port::RECEIVED), self.memory.address(RECEIVED).get());
        self.write(port::COMMAND, self.read(port::COMMAND) | port::AWAKE | port::RECEIVE);

        let control = self.read(port::LINK_CONTROL) & port::SPEED_LIMIT | port::NEVER_SLEEP;
        self.write(port::LINK_CONTROL, control | port::COMRESET);
        pause(&self.clock, 2);
        self.write(port::LINK_CONTROL, control);
        self.comes(port::LINK, port::IS_PRESENT, port::IS_PRESENT, 100, NO_DISK)?;
        self.comes(port::LINK, 0xf, port::IS_UP, 2000, "its link does not come up")?;
        self.write(port::LINK_ERRORS, u32::MAX);
        self.comes(port::TASK_FILE, port::BUSY_OR_WANTS_DATA, 0, 31_000, "it stays busy")?;
        if self.read(port::SIGNATURE) != port::DISK {
            return Err(NO_DISK);
        }
        self.write(port::LINK_ERRORS, u32::MAX);
        self.write(port::EVENTS, u32::MAX);
        self.write(port::ENABLED_EVENTS, port::COMPLETIONS | port::FAULTS);
        self.write(port::COMMAND, self.read(port::COMMAND) | port::START);
        Ok(())
    }

    fn close(&mut self) {
        let _it_is_flushed_anyway = self.run(ata::STANDBY, (0, 0));
    }
}
