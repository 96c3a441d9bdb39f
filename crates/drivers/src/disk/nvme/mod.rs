//! NVM Express 1.4 over PCIe: one pair of I/O queues, for all namespaces.

mod quirks;
mod spec;
#[cfg(test)]
mod tests;

use core::fmt::Write;

use hardtack_mmu::{Arena, Dma, DmaRange};
use hardtack_storage::{
    Command, Disk, Drive, DriveInfo, DriveScheduler, Event, Failure, Geometry, Health, Limits,
    MAX_DISKS, MAX_SPANS, MAX_TAGS, Op, Reading, Step, Why,
};
use hardtack_types::{PAGE_SIZE, high32, low8, low16, low32};

use self::quirks::Quirks;
use self::spec::{health, identify, opcode, register, status};
use super::{MAX_TRANSFER, PAGE, PciHandle, config, tag_page};
use super::{await_command, geometry, new_scheduler, run, serial};
use crate::platform::{Clock, Function};
use crate::registers::Registers;
use crate::{Bus, Error, wait_until};

/// The queues' IDs, their most entries, and the offsets in `rings` of their submission and
/// completion queues.
const ADMIN: usize = 0;
const IO: usize = 1;
const ADMIN_ENTRIES: u16 = 32;
const IO_ENTRIES: u16 = 2 * MAX_TAGS as u16;
const ADMIN_RINGS: [usize; 2] = [0, PAGE];
const IO_RINGS: [usize; 2] = [2 * PAGE, 6 * PAGE];
/// The health log follows them.
const HEALTH: usize = 7 * PAGE;
const RINGS: usize = 8 * PAGE;
/// Linux's bounds on the time that a controller says it needs to shut down.
const SHUT_DOWN_MILLIS: [u32; 2] = [5000, 60_000];
/// The last step of a reset that only stops the controller.
const STOPPED: u8 = 3;

#[derive(Clone, Copy, Default)]
struct Queue {
    rings: [usize; 2],
    size: u16,
    /// The logarithm of the size of a submission.
    entry_shift: u8,
    tail: u16,
    head: u16,
    /// The tail and the head as last written to the doorbells.
    doorbells: [u16; 2],
    /// The phase tag of the completions that have been consumed.
    stale_phase: bool,
}

struct Nvme {
    registers: Registers,
    doorbells: Registers,
    /// The logarithm of the distance between doorbells.
    stride: u32,
    quirks: Quirks,
    shut_down_millis: u32,
    clock: Clock,
    pci: PciHandle,
    rings: Dma,
    /// A page for each tag: its command's PRP list, or the range that it discards.
    lists: Dma,
    queues: [Queue; 2],
    io_size: u16,
    /// The status field of the latest completion.
    status: u32,
    /// A request for the health log is in flight.
    reads_health: bool,
}

pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
) -> Result<&'static mut DriveScheduler, Error> {
    bus.enable(function);
    let registers = bus.map(function, 0, 0, PAGE)?;
    let [low, high] = register::CAPABILITIES.map(|at| registers.read::<u32>(at));
    let (stride, smallest_page) = ((high & 0xf).wrapping_add(2), high >> 16 & 0xf);
    let (quirks, clock) = (Quirks::of(function.id()), bus.clock());
    let io_size = quirks.queue_size(low16(low.into()), IO_ENTRIES);
    if smallest_page != 0 || io_size < 2 {
        return Err("it has no 4 KiB pages, or no queues".into());
    }
    let disable = || run(clock, &mut |step| stop(registers, quirks, step));
    if let Err(why) = disable() {
        config::reset_function(function, &clock).then_some(()).ok_or(why)?;
        bus.enable(function);
        disable()?;
    }
    let msi = |bus: &Bus| quirks.has_msi.then(|| bus.enable_interrupt(function))?;
    let interrupt = bus.enable_msix(function)?.or_else(|| msi(bus));
    let nvme = Nvme {
        registers,
        doorbells: bus.map(function, 0, register::DOORBELLS, 4 << stride)?,
        stride,
        quirks,
        shut_down_millis: 0,
        clock,
        pci: PciHandle::new(bus, function, interrupt)?,
        rings: Dma::new(arena, RINGS)?,
        lists: Dma::new(arena, tag_page(MAX_TAGS))?,
        queues: Default::default(),
        io_size,
        status: 0,
        reads_health: false,
    };
    let nvme = arena.place(nvme)?;
    if nvme.rings.range().end().max(nvme.lists.range().end()) > quirks.reach {
        return Err("it cannot reach all of RAM, and none is free where it can".into());
    }
    bus.enable_bus_master(function);
    run(clock, &mut |step| nvme.reset(step.saturating_add(STOPPED)))?;
    let facts = nvme.identify_all()?;
    new_scheduler(arena, nvme, facts)
}

/// The timeout for enabling or disabling the controller. Some report less in CRTO than in CAP.TO,
/// and some change the value once they are configured.
fn ready_timeout_millis(registers: Registers) -> u32 {
    let [low, high] = register::CAPABILITIES.map(|at| registers.read::<u32>(at));
    let has_newer = high & register::HAS_READY_TIMEOUTS != 0;
    let newer =
        if has_newer { registers.read::<u32>(register::READY_TIMEOUTS) & 0xffff } else { 0 };
    newer.max(low >> 24).saturating_add(1).saturating_mul(register::MILLIS)
}

/// The first steps of a reset, after which the controller does no DMA.
fn stop(registers: Registers, quirks: Quirks, step: u8) -> Step {
    let status = || registers.read::<u32>(register::STATUS);
    let is_on = || registers.read::<u32>(register::CONFIGURATION) & register::ENABLE != 0;
    match step {
        // Clearing CC.EN while the controller is still getting ready is undefined.
        0 if is_on() && status() & (register::READY | register::HAS_FAILED) == 0 => {
            Step::Pause(ready_timeout_millis(registers))
        }
        0 => Step::Next,
        1 => {
            registers.write(register::CONFIGURATION, register::ENTRY_SIZES);
            Step::Next
        }
        2 => Step::Pause(quirks.millis_after_disable),
        _ if status() == u32::MAX => Step::Await(0, "it has dropped off the bus"),
        _ if status() & register::READY != 0 => {
            Step::Await(ready_timeout_millis(registers), "it did not finish its reset")
        }
        _ => Step::Done,
    }
}

/// The PRP entries for `ranges`: the first address that they cover in each page.
fn pages(ranges: &[DmaRange]) -> impl Iterator<Item = u64> {
    ranges.iter().flat_map(|range| {
        let next = |at: &u64| (at | (PAGE_SIZE - 1)).checked_add(1).filter(|&at| at < range.end());
        core::iter::successors(Some(range.start().get()), next)
    })
}

/// A command's PRP1 and PRP2 (4.3). PRP2 is the second page, or for more pages a PRP list, which is
/// built at offset `at` of `lists`.
fn build_prps(ranges: &[DmaRange], lists: &mut Dma, at: usize) -> [u64; 2] {
    let mut pages = pages(ranges);
    let (first, second) = (pages.next().unwrap_or(0), pages.next().unwrap_or(0));
    let Some(third) = pages.next() else { return [first, second] };
    let places = (at..at.saturating_add(PAGE)).step_by(size_of::<u64>());
    places.zip([second, third].into_iter().chain(pages)).for_each(|(at, to)| lists.store(at, to));
    [first, lists.address(at).get()]
}

impl Nvme {
    fn has_status(&self, bits: u32) -> bool {
        self.registers.read::<u32>(register::STATUS) & bits != 0
    }

    fn enable(&mut self) {
        self.rings.clear();
        self.reads_health = false;
        let io = (IO_RINGS, self.io_size, self.quirks.entry_shift);
        self.queues = [(ADMIN_RINGS, ADMIN_ENTRIES, 6), io].map(|(rings, size, entry_shift)| {
            Queue { rings, size, entry_shift, ..Queue::default() }
        });
        let [sq, cq] = ADMIN_RINGS.map(|at| self.rings.address(at).get());
        let last = u32::from(ADMIN_ENTRIES - 1);
        self.registers.write(register::ADMIN_SIZES, last << 16 | last);
        self.registers.write_halves(register::ADMIN_SUBMISSIONS, sq);
        self.registers.write_halves(register::ADMIN_COMPLETIONS, cq);
        self.registers.write(register::CONFIGURATION, register::ENTRY_SIZES | register::ENABLE);
    }

    /// Adds an entry to a submission queue (4.2). `head` is its dwords 0 and 1, and `words` 10 to
    /// 12.
    fn push(&mut self, number: usize, head: [u32; 2], pages: [u64; 2], words: [u32; 3]) {
        let Some(queue) = self.queues.get_mut(number) else { return };
        let ([kind, namespace], [first, second], [a, b, c]) = (head, pages, words);
        let [d, e, f, g] = [low32(first), high32(first), low32(second), high32(second)];
        let entry: [u32; 16] = [kind, namespace, 0, 0, 0, 0, d, e, f, g, a, b, c, 0, 0, 0];
        let at = queue.rings[0].wrapping_add(usize::from(queue.tail) << queue.entry_shift);
        self.rings.store(at, entry);
        queue.tail = Some(queue.tail.wrapping_add(1)).filter(|&t| t < queue.size).unwrap_or(0);
    }

    /// Takes an entry from a completion queue (4.6).
    fn pop(&mut self, number: usize) -> Option<Event> {
        let queue = self.queues.get_mut(number)?;
        let last = self.rings.load::<u32>(queue.rings[1] | usize::from(queue.head) << 4 | 12);
        let (id, phase, status) = (low16(last.into()), last >> 16 & 1 != 0, last >> 17);
        if phase == queue.stale_phase {
            self.ring_doorbells(number);
            return None;
        }
        queue.head = Some(queue.head.wrapping_add(1)).filter(|&h| h < queue.size).unwrap_or(0);
        queue.stale_phase ^= queue.head == 0;
        self.status = status;
        let tag = id.wrapping_sub(self.quirks.first_id);
        Some(Event::Done(tag.try_into().unwrap_or(u8::MAX), status == 0))
    }

    /// Writes those of a queue's doorbells that are out of date: once for a whole batch.
    fn ring_doorbells(&mut self, number: usize) {
        let Some(Queue { tail, head, doorbells, .. }) = self.queues.get_mut(number) else { return };
        for (half, now, known) in [(1, *head, doorbells[1]), (0, *tail, doorbells[0])] {
            if now != known {
                self.doorbells.write((number << 1 | half) << self.stride, u32::from(now));
            }
        }
        *doorbells = [*tail, *head];
    }

    /// Submits an admin command.
    fn admin(&mut self, opcode: u8, namespace: u32, tag_page: u64, [a, b]: [u32; 2]) {
        self.push(ADMIN, [opcode.into(), namespace], [tag_page, 0], [a, b, 0]);
        self.ring_doorbells(ADMIN);
    }

    /// Sends Identify. Returns whether it succeeded, in which case its data is at the start of
    /// `lists`.
    fn identify(&mut self, what: u32, namespace: u32) -> Result<bool, Why> {
        self.admin(opcode::IDENTIFY, namespace, self.lists.address(0).get(), [what, 0]);
        let mut has_succeeded = false;
        run(self.clock, &mut |_| match self.pop(ADMIN) {
            Some(Event::Done(_, succeeded)) => {
                has_succeeded = succeeded;
                Step::Done
            }
            other => await_command(other),
        })?;
        self.ring_doorbells(ADMIN);
        Ok(has_succeeded)
    }

    fn identify_all(&mut self) -> Result<DriveInfo, Why> {
        self.identify(identify::CONTROLLER, 0)?
            .then_some(())
            .ok_or("it does not say what it is")?;
        let data = &self.lists;
        let bytes = match data.load::<u8>(identify::LONGEST_TRANSFER) {
            pages @ 1..16 => MAX_TRANSFER.min(low32(PAGE_SIZE) << pages),
            _ => MAX_TRANSFER,
        };
        let (own, count) = (serial(data.load(identify::SERIAL)), data.load(identify::NAMESPACES));
        let discards = data.load::<u16>(identify::COMMANDS) & identify::HAS_DATASET_MANAGEMENT;
        let flushes = data.load::<u8>(identify::CACHE) & identify::IS_VOLATILE != 0;
        let [least, most] = SHUT_DOWN_MILLIS;
        self.shut_down_millis =
            (data.load::<u32>(identify::SHUT_DOWN_MICROS) / 1000).clamp(least, most);
        self.quirks.learn_model(&data.load(identify::MODEL));
        let lists = self.registers.read::<u32>(register::VERSION) >= self.quirks.lists_from;
        let numbers: [u32; MAX_DISKS] =
            match lists && self.identify(identify::ACTIVE_NAMESPACES, 0)? {
                true => self.lists.load(0),
                false => core::array::from_fn(|index| low32(index as u64).wrapping_add(1)),
            };

        let (mut disks, mut why) = (heapless::Vec::new(), "it has no namespace");
        for number in numbers.into_iter().filter(|number| (1..=count).contains(number)) {
            if !self.identify(identify::NAMESPACE, number)? {
                continue;
            }
            let mut serial = own.clone();
            if number != 1 {
                let _fits = write!(serial, "_{number}");
            }
            match self.namespace(discards != 0) {
                Ok(shape) => disks.extend([(Disk { number, shape }, serial)]),
                Err(unfit) => why = unfit,
            }
        }
        let limits = Limits { bytes, spans: MAX_SPANS, is_paged: true };
        let depth =
            low8(self.io_size.saturating_sub(1).saturating_sub(self.quirks.first_id).into())
                .min(MAX_TAGS);
        let facts = DriveInfo { disks, limits, reach: self.quirks.reach, depth, flushes };
        if facts.disks.is_empty() { Err(why) } else { Ok(facts) }
    }

    /// The geometry of the namespace that has just been identified.
    fn namespace(&self, discards: bool) -> Result<Geometry, Why> {
        let data = &self.lists;
        let format = data.load::<u8>(identify::FORMAT);
        let format = usize::from(format & 0xf | format >> 1 & 0x30) << 2;
        let [metadata @ .., shift, _] =
            data.load::<[u8; 4]>(identify::FORMATS.wrapping_add(format));
        if metadata != [0, 0] {
            return Err("its sectors have metadata: format it without");
        }
        let read_only = data.load::<u8>(identify::ATTRIBUTES) & identify::IS_READ_ONLY != 0;
        let sector = 1u32.checked_shl(shift.into()).unwrap_or(0);
        Ok(Geometry { read_only, ..geometry(data.load(identify::SECTORS), sector, discards)? })
    }
}

impl Drive for Nvme {
    fn submit(&mut self, tag: u8, command: &Command) -> bool {
        let &Command { op, disk, first_sector, sectors, ref ranges } = command;
        let pages = build_prps(ranges, &mut self.lists, tag_page(tag));
        let extent = [low32(first_sector), high32(first_sector), sectors.wrapping_sub(1)];
        let (opcode, pages, words) = match op {
            Op::Read => (opcode::READ, pages, extent),
            Op::Write | Op::Zero => (opcode::WRITE, pages, extent),
            Op::Flush => (opcode::FLUSH, pages, [0; 3]),
            Op::Discard => {
                self.lists.store(tag_page(tag), [u64::from(sectors) << 32, first_sector]);
                let list = self.lists.address(tag_page(tag)).get();
                (opcode::DATASET_MANAGEMENT, [list, 0], [0, opcode::DEALLOCATE, 0])
            }
        };
        let id = self.quirks.first_id.wrapping_add(tag.into());
        self.push(IO, [u32::from(opcode) | u32::from(id) << 16, disk], pages, words);
        true
    }

    fn ring(&mut self) {
        self.ring_doorbells(IO);
    }

    fn poll(&mut self) -> Option<Event> {
        self.pop(IO)
    }

    fn failure(&self) -> Failure {
        match self.status & status::TYPE_AND_CODE {
            _ if self.status & status::DO_NOT_RETRY != 0 => Failure::Permanent,
            status::NAMESPACE_NOT_READY => Failure::Busy,
            _ => Failure::Transient,
        }
    }

    fn status(&self) -> u32 {
        self.status & status::TYPE_AND_CODE
    }

    /// By the admin queue, which is otherwise idle.
    fn read_health(&mut self) -> Reading {
        if !core::mem::replace(&mut self.reads_health, true) {
            let log = self.rings.address(HEALTH).get();
            self.admin(opcode::GET_LOG_PAGE, health::WHOLE_CONTROLLER, log, [health::LOG, 0]);
        }
        let Some(Event::Done(_, succeeded)) = self.pop(ADMIN) else { return Reading::Pending };
        self.ring_doorbells(ADMIN);
        self.reads_health = false;
        let [warnings, low, high, _, _, wear] = self.rings.load::<[u8; 6]>(HEALTH);
        let kelvin = Some(i16::from_le_bytes([low, high])).filter(|&kelvin| kelvin > 0);
        let health = Health {
            is_failing: warnings != 0,
            celsius: kelvin.map(|kelvin| kelvin.saturating_sub(health::ZERO_CELSIUS)),
            wear_percent: Some(wear),
            media_errors: Some(self.rings.load(HEALTH | health::MEDIA_ERRORS)),
        };
        if succeeded { Reading::Done(health) } else { Reading::Unsupported }
    }

    /// Disables the controller, and initializes it again (7.6.1).
    fn reset(&mut self, step: u8) -> Step {
        use opcode::{CONTIGUOUS, INTERRUPTS};
        let before = match step {
            ..=STOPPED => stop(self.registers, self.quirks, step),
            4 if !self.has_status(register::READY) => {
                Step::Await(ready_timeout_millis(self.registers), "it did not become ready")
            }
            4 => Step::Done,
            _ => await_command(self.pop(ADMIN)),
        };
        let Step::Done = before else { return before };
        let [sq, cq] = IO_RINGS.map(|at| self.rings.address(at).get());
        let queue = u32::from(self.io_size.wrapping_sub(1)) << 16 | 1;
        match step {
            STOPPED => self.enable(),
            4 => self.admin(opcode::SET_FEATURES, 0, 0, [opcode::NUMBER_OF_QUEUES, 0]),
            5 => self.admin(opcode::CREATE_COMPLETIONS, 0, cq, [queue, CONTIGUOUS | INTERRUPTS]),
            6 => {
                let flags = CONTIGUOUS | self.quirks.priority | 1 << 16;
                self.admin(opcode::CREATE_SUBMISSIONS, 0, sq, [queue, flags]);
            }
            _ => {
                // The two queues share an interrupt, which may be level-triggered.
                self.ring_doorbells(ADMIN);
                return Step::Done;
            }
        }
        Step::Next
    }

    fn give_up(&mut self) {
        self.pci.stop_dma();
    }

    fn interrupts(&self) -> bool {
        self.pci.interrupts()
    }

    /// A normal shutdown (7.6.2).
    fn close(&mut self) {
        let on = register::ENTRY_SIZES | register::ENABLE;
        self.registers.write(register::CONFIGURATION, on | register::SHUT_DOWN);
        let millis = ready_timeout_millis(self.registers).max(self.shut_down_millis).into();
        wait_until(&self.clock, millis, &mut || self.has_status(register::IS_SHUT_DOWN));
    }
}
