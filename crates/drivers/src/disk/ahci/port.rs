//! One port of an AHCI controller, and the disk on it.

use hardtack_manifest::pci::vendor;
use hardtack_mmu::{Arena, Dma, DmaRange, OutOfMemory};
use hardtack_storage::{
    Command, Disk, Drive, DriveInfo, Event, Health, Limits, MAX_SPANS, Op, Reading, Step, Why,
};
use hardtack_types::{GIB, high32, low8, low32};

use super::at;
use super::identify::Identity;
use super::quirks::HbaQuirks;
use super::reset::Phase;
use super::smart::{self, Smart};
use super::spec::{COMMAND_FIS, FIS_WORDS, LBA, PRDT, WRITES, ata, hba, port};
use crate::disk::{PAGE, PciHandle, await_command, run, tag_page};
use crate::platform::Clock;
use crate::registers::Registers;

/// A port's memory has a page for each tag: its command's table, and a block for the data of a
/// command of the driver's own. One more page has the command list and the received FISes.
const TAGS: u8 = 32;
const BLOCK: usize = 0xe00;
const LIST: usize = TAGS as usize * PAGE;
const RECEIVED: usize = LIST + 0x400;
/// Where the FIS that ends a command has bits 8 to 23 of its LBA (4.2.1).
const RETURNED_LBA: usize = RECEIVED + 0x40 + 5;
/// A SMART command has timed out after so many calls of `read_health`, which come every 10 ms.
const SMART_PATIENCE: u16 = 3000;
const LEN: usize = LIST + PAGE;
const _: () = assert!(PRDT + 16 * MAX_SPANS <= BLOCK);

pub struct Port {
    hba: Registers,
    pub number: u8,
    pub quirks: HbaQuirks,
    clock: Clock,
    pub pci: PciHandle,
    memory: Dma,
    uses_ncq: bool,
    pub flush_command: u8,
    pub needs_slow_link: bool,
    /// The mask of the tags in flight.
    in_flight: u32,
    /// The mask of the tags that have completed, and are not yet reported.
    completed: u32,
    /// The latest command is not an NCQ command, so no other may be in flight with it.
    pub is_non_queued: bool,
    is_flushing: bool,
    /// The port has reported an error, and not for a flush, so a flush may yet save the disk's
    /// cache.
    pub may_save_cache: bool,
    pub has_saved_cache: bool,
    pub phase: Option<Phase>,
    /// The port has stopped since its reset began, so it has none of the old commands.
    pub has_stopped: bool,
    /// The fingerprint of the disk that the port had at boot.
    pub fingerprint: Option<([u8; 20], u64)>,
    smart: Smart,
    /// The error and status registers at the last error.
    task_file: u32,
}

/// The fields of a register FIS.
pub struct Fis {
    pub command: u8,
    pub features: u32,
    pub count: u32,
    pub sector: u64,
}

impl Fis {
    pub fn plain(command: u8) -> Self {
        Self { command, features: 0, count: 0, sector: 0 }
    }
}

impl Port {
    pub fn new(
        arena: &mut Arena,
        hba: Registers,
        number: u8,
        quirks: HbaQuirks,
        clock: Clock,
        pci: PciHandle,
    ) -> Result<&'static mut Self, OutOfMemory> {
        let port = Self {
            hba,
            number,
            quirks,
            clock,
            pci,
            memory: Dma::new(arena, LEN)?,
            uses_ncq: false,
            flush_command: ata::FLUSH_EXT,
            needs_slow_link: false,
            in_flight: 0,
            completed: 0,
            is_non_queued: false,
            is_flushing: false,
            may_save_cache: false,
            has_saved_cache: false,
            phase: None,
            has_stopped: false,
            fingerprint: None,
            smart: Smart::Off,
            task_file: 0,
        };
        arena.place(port)
    }

    pub fn read(&self, register: usize) -> u32 {
        self.hba.read(at(self.number, register))
    }

    pub fn write(&self, register: usize, value: u32) {
        self.hba.write(at(self.number, register), value);
    }

    pub fn change(&self, clear: u32, set: u32) {
        self.hba.change(at(self.number, port::COMMAND), clear, set);
    }

    /// Tells the port to stop, and masks it from the interrupt that it shares with the other ports.
    pub fn quiesce(&mut self) {
        (self.in_flight, self.completed) = (0, 0);
        self.write(port::INTERRUPT_ENABLE, 0);
        self.change(port::START, 0);
        self.write(port::INTERRUPT_STATUS, u32::MAX);
        self.hba.write(hba::INTERRUPTS, 1u32 << self.number);
    }

    pub fn block(&self, tag: u8) -> Option<DmaRange> {
        self.memory.range().part((tag_page(tag) | BLOCK) as u64, ata::BLOCK)
    }

    /// The data of the IDENTIFY DEVICE that has just completed.
    pub fn identity(&self) -> Identity {
        Identity(self.memory.load(BLOCK))
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight | self.completed != 0
    }

    /// Sets the port up and identifies its disk, for a controller with these `capabilities`.
    pub fn set_up(&mut self, capabilities: u32) -> Result<DriveInfo, Why> {
        let reach = if capabilities & hba::HAS_64BIT != 0 { self.quirks.reach } else { 4 * GIB };
        if self.memory.range().end() > reach {
            return Err("its controller cannot reach all of RAM, and none is free where it can");
        }
        self.hba.write_halves(at(self.number, port::LIST), self.memory.address(LIST).get());
        self.hba.write_halves(at(self.number, port::RECEIVED), self.memory.address(RECEIVED).get());
        self.change(0, port::RECEIVE);
        run(self.clock, &mut |step| self.reset(step))?;

        let identity = self.identity();
        let settings = identity.settings(self.pci.function.id().0 == vendor::ATI)?;
        self.flush_command = settings.flush_command;
        self.smart = if identity.has_smart() { Smart::Idle } else { Smart::Off };
        self.needs_slow_link = settings.needs_slow_link;
        if self.needs_slow_link {
            run(self.clock, &mut |step| self.reset(step))?;
        }
        let has_ncq = capabilities & hba::HAS_NCQ != 0 && self.quirks.has_ncq;
        let slots = low8((capabilities >> 8 & 31).into()).wrapping_add(1);
        let queue_depth = settings.queue_depth.filter(|_| has_ncq);
        self.uses_ncq = queue_depth.is_some();
        let bytes = settings.max_transfer.min(self.quirks.max_transfer);
        Ok(DriveInfo {
            disks: [(Disk { number: 0, shape: settings.shape }, identity.serial())].into(),
            limits: Limits { bytes, spans: MAX_SPANS, is_paged: false },
            reach,
            depth: queue_depth.map_or(1, |depth| depth.min(slots)),
            flushes: true,
        })
    }

    pub fn issue(&mut self, tag: u8, task: Fis, data: &[DmaRange], writes: bool) {
        let (table, bit) = (tag_page(tag), 1 << (tag % TAGS));
        let ([kind, flags], [a, b, c, d, e, f, ..]) = (COMMAND_FIS, task.sector.to_le_bytes());
        let ([f0, f1, ..], [c0, c1, ..]) = (task.features.to_le_bytes(), task.count.to_le_bytes());
        let fis = [kind, flags, task.command, f0, a, b, c, LBA, d, e, f, f1, c0, c1, 0, 0];
        self.memory.store(table, fis);
        for (place, range) in (PRDT..BLOCK).step_by(16).zip(data) {
            let last = u64::from(range.bytes().wrapping_sub(1));
            self.memory.store(table | place, [range.start().get(), last << 32]);
        }
        let options = FIS_WORDS | if writes { WRITES } else { 0 } | low32(data.len() as u64) << 16;
        let table = self.memory.address(table).get();
        self.memory.store(LIST | usize::from(tag) << 5, [options, 0, low32(table), high32(table)]);

        self.is_non_queued = !matches!(task.command, ata::READ_QUEUED | ata::WRITE_QUEUED);
        self.is_flushing = task.command == self.flush_command;
        if !self.is_non_queued {
            self.write(port::SATA_ACTIVE, bit);
        }
        self.write(port::COMMAND_ISSUE, bit);
        self.in_flight |= bit;
    }

    pub fn next_event(&mut self) -> Option<Event> {
        if self.completed == 0 {
            self.write(port::INTERRUPT_STATUS, port::COMPLETIONS);
            self.hba.write(hba::INTERRUPTS, 1u32 << self.number);
            let busy = self.read(port::COMMAND_ISSUE) | self.read(port::SATA_ACTIVE);
            // Read last, as a command that fails may leave those registers too.
            if self.read(port::INTERRUPT_STATUS) & port::FAULTS != 0 {
                return Some(Event::Broken);
            }
            (self.completed, self.in_flight) = (self.in_flight & !busy, self.in_flight & busy);
        }
        let tag = self.completed.checked_ilog2()?;
        self.completed ^= 1 << tag;
        Some(Event::Done(low8(tag.into()), true))
    }

    /// Takes the `event` that is a SMART command's, if one is in flight.
    fn follow_smart(&mut self, event: Option<Event>) -> Option<Event> {
        self.smart = match (self.smart, &event) {
            (Smart::ReadsData(_), Some(Event::Done(..))) => {
                Smart::HasData(smart::health(&self.memory.load(BLOCK + smart::ATTRIBUTES)))
            }
            (Smart::ReadsStatus(_, health), Some(Event::Done(..))) => {
                let is_failing = self.memory.load::<[u8; 2]>(RETURNED_LBA) == smart::FAILING;
                Smart::Done(Health { is_failing, ..health })
            }
            (Smart::ReadsData(age) | Smart::ReadsStatus(age, _), _)
                if event.is_some() || age >= SMART_PATIENCE =>
            {
                self.smart = Smart::Off;
                return Some(Event::Broken);
            }
            _ => return event,
        };
        None
    }

    fn issue_smart(&mut self, features: u32) {
        let block = self.block(0).filter(|_| features == smart::READ_DATA);
        let task = Fis { command: ata::SMART, features, count: 1, sector: smart::KEY };
        self.issue(0, task, block.as_slice(), false);
    }
}

impl Drive for Port {
    fn submit(&mut self, tag: u8, command: &Command) -> bool {
        let &Command { op, first_sector: sector, sectors, ref ranges, .. } = command;
        let is_queued = self.uses_ncq && !matches!(op, Op::Flush | Op::Discard);
        if self.in_flight != 0 && (self.is_non_queued || !is_queued) {
            return false;
        }
        let transfer = |plain, queued| match is_queued {
            true => Fis { command: queued, features: sectors, count: u32::from(tag) << 3, sector },
            false => Fis { command: plain, features: 0, count: sectors, sector },
        };
        let block = self.block(tag);
        let (task, data) = match op {
            Op::Read => (transfer(ata::READ, ata::READ_QUEUED), &ranges[..]),
            Op::Write | Op::Zero => (transfer(ata::WRITE, ata::WRITE_QUEUED), &ranges[..]),
            Op::Flush => (Fis::plain(self.flush_command), &[][..]),
            Op::Discard => {
                self.memory.write(tag_page(tag) | BLOCK, &[0; ata::BLOCK as usize]);
                self.memory.store(tag_page(tag) | BLOCK, u64::from(sectors) << 48 | sector);
                (Fis { command: ata::TRIM, features: 1, count: 1, sector: 0 }, block.as_slice())
            }
        };
        self.issue(tag, task, data, !matches!(op, Op::Read | Op::Flush));
        true
    }

    fn poll(&mut self) -> Option<Event> {
        let event = self.next_event();
        let event = self.follow_smart(event);
        if matches!(event, Some(Event::Broken)) {
            self.task_file = self.read(port::TASK_FILE) & 0xffff;
        }
        let has_failed_flush = self.in_flight != 0 && self.is_flushing;
        self.may_save_cache = matches!(event, Some(Event::Broken)) && !has_failed_flush;
        event
    }

    fn reset(&mut self, step: u8) -> Step {
        self.reset_step(step)
    }

    fn status(&self) -> u32 {
        self.task_file
    }

    /// Its commands cannot be queued, so each waits for a moment with no guest's in flight.
    fn read_health(&mut self) -> Reading {
        self.smart = match self.smart {
            Smart::Off => return Reading::Unsupported,
            Smart::Done(health) => {
                self.smart = Smart::Idle;
                return Reading::Done(health);
            }
            Smart::ReadsData(age) => Smart::ReadsData(age.saturating_add(1)),
            Smart::ReadsStatus(age, health) => Smart::ReadsStatus(age.saturating_add(1), health),
            _ if self.is_busy() => self.smart,
            Smart::Idle => {
                self.issue_smart(smart::READ_DATA);
                Smart::ReadsData(0)
            }
            Smart::HasData(health) => {
                self.issue_smart(smart::RETURN_STATUS);
                Smart::ReadsStatus(0, health)
            }
        };
        Reading::Pending
    }

    fn flushed_before_reset(&self) -> bool {
        self.has_saved_cache
    }

    /// The other ports keep working, unless only turning off the controller's DMA can stop this
    /// one.
    fn give_up(&mut self) {
        self.quiesce();
        if !self.has_stopped {
            self.pci.stop_dma();
        }
    }

    fn interrupts(&self) -> bool {
        self.pci.interrupts()
    }

    fn close(&mut self) {
        self.issue(0, Fis::plain(ata::STANDBY), &[], false);
        let _already_flushed = run(self.clock, &mut |_| await_command(self.next_event()));
        self.quiesce();
    }
}
