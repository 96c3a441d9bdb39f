//! NVM Express 1.4 over PCIe: one pair of I/O queues, for the first namespace.

use hardtack_boot::pci::Function;
use hardtack_cpu::Clock;
use hardtack_mmu::Arena;
use hardtack_storage::{Command, Disk, Event, Facts, Op, PIECE, TAGS, Why};
use hardtack_types::{high32, low8, low16, low32};

use super::{Controller, Driven, buffer, buffers, finish, listen, serial, shape};
use crate::dma::Dma;
use crate::registers::Registers;
use crate::{Bus, Error, wait};

/// 3.1.
mod register {
    pub const CAPABILITIES: [usize; 2] = [0x00, 0x04];
    pub const CONFIGURATION: usize = 0x14;
    pub const STATUS: usize = 0x1c;
    pub const ADMIN_SIZES: usize = 0x24;
    pub const ADMIN_SUBMISSIONS: usize = 0x28;
    pub const ADMIN_COMPLETIONS: usize = 0x30;
    pub const DOORBELLS: u32 = 0x1000;

    pub const ENABLE: u32 = 1 << 0;
    pub const SHUT_DOWN: u32 = 1 << 14;
    /// Entries of 64 and 16 bytes.
    pub const ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;
    pub const READY: u32 = 1 << 0;
    pub const IS_SHUT_DOWN: u32 = 2 << 2;
    /// The unit of the time-out in the capabilities.
    pub const MILLIS: u64 = 500;
}

/// Chapters 5 and 6.
mod opcode {
    pub const CREATE_SUBMISSIONS: u8 = 0x01;
    pub const CREATE_COMPLETIONS: u8 = 0x05;
    pub const IDENTIFY: u8 = 0x06;
    pub const SET_FEATURES: u8 = 0x09;
    pub const NUMBER_OF_QUEUES: u32 = 7;
    pub const CONTIGUOUS: u32 = 1 << 0;
    pub const INTERRUPTS: u32 = 1 << 1;

    pub const FLUSH: u8 = 0x00;
    pub const WRITE: u8 = 0x01;
    pub const READ: u8 = 0x02;
    pub const DATASET_MANAGEMENT: u8 = 0x09;
    pub const DEALLOCATE: u32 = 1 << 2;
}

/// 5.15.2: what can be identified, and offsets in the answers.
mod identify {
    pub const NAMESPACE: u32 = 0;
    pub const CONTROLLER: u32 = 1;
    pub const SERIAL: usize = 4;
    pub const LONGEST_TRANSFER: usize = 77;
    pub const COMMANDS: usize = 520;
    pub const HAS_DATASET_MANAGEMENT: u16 = 1 << 2;
    pub const SECTORS: usize = 0;
    pub const FORMAT: usize = 26;
    pub const FORMATS: usize = 128;
}

const PAGE: usize = 4096;
const NAMESPACE: u32 = 1;
const ENTRIES: u16 = 64;
/// Each queue has two pages of `rings`. Then comes, for each tag, a list of its buffer's pages.
const ADMIN: usize = 0;
const IO: usize = 1;
const LISTS: usize = 4 * PAGE;

#[derive(Clone, Copy, Default)]
struct Queue {
    size: u16,
    tail: u16,
    head: u16,
    /// The phase of the entries that have been seen.
    stale: bool,
}

struct Nvme {
    registers: Registers,
    doorbells: Registers,
    /// The logarithm of the distance between doorbells.
    stride: u32,
    millis: u64,
    clock: Clock,
    rings: Dma,
    queues: [Queue; 2],
    io_size: u16,
}

fn submissions(queue: usize) -> usize {
    queue.wrapping_mul(2 * PAGE)
}

fn completions(queue: usize) -> usize {
    submissions(queue) | PAGE
}

fn list(tag: u8) -> usize {
    LISTS | usize::from(tag) << 7
}

pub fn probe(bus: &mut Bus, arena: &mut Arena, function: Function) -> Result<Disk, Error> {
    bus.wake(function);
    let registers = bus.map(function, 0, 0, PAGE)?;
    let [low, high] = register::CAPABILITIES.map(|at| registers.read::<u32>(at));
    let (stride, smallest_page) = ((high & 0xf).wrapping_add(2), high >> 16 & 0xf);
    if smallest_page != 0 || low16(low.into()) == 0 {
        return Err("it has no 4 KiB pages, or no queues".into());
    }
    let mut nvme = Nvme {
        registers,
        doorbells: bus.map(function, 0, register::DOORBELLS, 4 << stride)?,
        stride,
        millis: u64::from(low >> 24).saturating_add(1).saturating_mul(register::MILLIS),
        clock: bus.clock(),
        rings: Dma::new(arena, LISTS + PAGE)?,
        queues: Default::default(),
        io_size: low16(low.into()).saturating_add(1).min(ENTRIES),
    };
    nvme.disable()?;
    bus.trust(function);
    let interrupt = listen(bus.first_msix(function)?.or_else(|| bus.interrupt(function)));
    nvme.reset()?;

    let buffers = buffers(arena)?;
    let at = buffers.address(0).get();
    nvme.admin(opcode::IDENTIFY, 0, at, [identify::CONTROLLER, 0])?;
    let pages = buffers.load::<u8>(identify::LONGEST_TRANSFER);
    if pages != 0 && u32::from(pages) < (PIECE / PAGE).ilog2() {
        return Err("it cannot transfer 64 KiB at once".into());
    }
    let serial = serial(buffers.load(identify::SERIAL));
    let discards = buffers.load::<u16>(identify::COMMANDS) & identify::HAS_DATASET_MANAGEMENT != 0;
    nvme.admin(opcode::IDENTIFY, NAMESPACE, at, [identify::NAMESPACE, 0])?;
    let format = buffers.load::<u8>(identify::FORMAT);
    let format = usize::from(format & 0xf | format >> 1 & 0x30) << 2;
    let [metadata @ .., shift, _] = buffers.load::<[u8; 4]>(identify::FORMATS.wrapping_add(format));
    if metadata != [0, 0] {
        return Err("its sectors have metadata: format it without".into());
    }
    let sector = 1u32.checked_shl(shift.into()).unwrap_or(0);
    let shape = shape(buffers.load(identify::SECTORS), sector, discards)?;
    let depth = low8(nvme.io_size.saturating_sub(1).into()).min(TAGS);
    let facts = Facts { shape, serial, depth, flushes: true };
    Driven { controller: arena.place(nvme)?, buffers, interrupt }.into_disk(arena, facts)
}

impl Nvme {
    fn await_status(&self, mask: u32, wanted: u32) -> bool {
        let status = || self.registers.read::<u32>(register::STATUS);
        wait(&self.clock, self.millis, &mut || status() & mask == wanted)
    }

    fn disable(&self) -> Result<(), Why> {
        // Clearing the bit while it is still getting ready is undefined.
        if self.registers.read::<u32>(register::CONFIGURATION) & register::ENABLE != 0 {
            self.await_status(register::READY, register::READY);
        }
        self.registers.write(register::CONFIGURATION, register::ENTRY_SIZES);
        self.await_status(register::READY, 0).then_some(()).ok_or("it did not finish its reset")
    }

    /// 4.2. `words` are the command's 10 to 12.
    fn push(&mut self, number: usize, head: [u32; 2], pages: [u64; 2], words: [u32; 3]) {
        let Some(queue) = self.queues.get_mut(number) else { return };
        let ([kind, namespace], [first, second], [a, b, c]) = (head, pages, words);
        let [d, e, f, g] = [low32(first), high32(first), low32(second), high32(second)];
        let entry: [u32; 16] = [kind, namespace, 0, 0, 0, 0, d, e, f, g, a, b, c, 0, 0, 0];
        self.rings.store(submissions(number) | usize::from(queue.tail) << 6, entry);
        queue.tail = queue.tail.wrapping_add(1).checked_rem(queue.size).unwrap_or(0);
        self.doorbells.write(number << 1 << self.stride, u32::from(queue.tail));
    }

    /// 4.6.
    fn pop(&mut self, number: usize) -> Option<Event> {
        let queue = self.queues.get_mut(number)?;
        let last = self.rings.load::<u32>(completions(number) | usize::from(queue.head) << 4 | 12);
        let (tag, phase, status) = (low8(last.into()), last >> 16 & 1 != 0, last >> 17);
        (phase != queue.stale).then_some(())?;
        queue.head = queue.head.wrapping_add(1).checked_rem(queue.size)?;
        queue.stale ^= queue.head == 0;
        self.doorbells.write((number << 1 | 1) << self.stride, u32::from(queue.head));
        Some(Event::Done(tag, status == 0))
    }

    fn admin(
        &mut self,
        opcode: u8,
        namespace: u32,
        page: u64,
        [a, b]: [u32; 2],
    ) -> Result<(), Why> {
        self.push(ADMIN, [opcode.into(), namespace], [page, 0], [a, b, 0]);
        let clock = self.clock;
        finish(&clock, &mut || self.pop(ADMIN))
    }
}

impl Controller for Nvme {
    fn submit(&mut self, tag: u8, command: Command, buffers: &mut Dma) -> bool {
        let Command { op, first_sector, sectors, bytes } = command;
        let pages: [u64; PIECE / PAGE] = core::array::from_fn(|page| {
            buffers.address(buffer(tag) | page.wrapping_mul(PAGE)).get()
        });
        let [first, rest @ ..] = pages;
        self.rings.store(list(tag), rest);
        // 4.3: a second page is named outright, and more than that by a list.
        let second = match (bytes as usize).div_ceil(PAGE) {
            ..2 => 0,
            2 => rest[0],
            _ => self.rings.address(list(tag)).get(),
        };
        let extent = [low32(first_sector), high32(first_sector), sectors.wrapping_sub(1)];
        let (opcode, pages, words) = match op {
            Op::Read => (opcode::READ, [first, second], extent),
            Op::Write => (opcode::WRITE, [first, second], extent),
            Op::Flush => (opcode::FLUSH, [0; 2], [0; 3]),
            Op::Discard => {
                buffers.store(buffer(tag), [u64::from(sectors) << 32, first_sector]);
                (opcode::DATASET_MANAGEMENT, [first, 0], [0, opcode::DEALLOCATE, 0])
            }
        };
        self.push(IO, [u32::from(opcode) | u32::from(tag) << 16, NAMESPACE], pages, words);
        true
    }

    fn poll(&mut self) -> Option<Event> {
        self.pop(IO)
    }

    /// 7.6.1.
    fn reset(&mut self) -> Result<(), Why> {
        use opcode::{CONTIGUOUS, INTERRUPTS};
        self.disable()?;
        self.rings.clear();
        self.queues = [ENTRIES, self.io_size].map(|size| Queue { size, ..Queue::default() });
        let [asked, done, io_asked, io_done] =
            [submissions(ADMIN), completions(ADMIN), submissions(IO), completions(IO)]
                .map(|at| self.rings.address(at).get());
        let last = u32::from(ENTRIES - 1);
        self.registers.write(register::ADMIN_SIZES, last << 16 | last);
        self.registers.write_halves(register::ADMIN_SUBMISSIONS, asked);
        self.registers.write_halves(register::ADMIN_COMPLETIONS, done);
        self.registers.write(register::CONFIGURATION, register::ENTRY_SIZES | register::ENABLE);
        if !self.await_status(register::READY, register::READY) {
            return Err("it did not become ready");
        }
        let queue = u32::from(self.io_size.wrapping_sub(1)) << 16 | 1;
        self.admin(opcode::SET_FEATURES, 0, 0, [opcode::NUMBER_OF_QUEUES, 0])?;
        self.admin(opcode::CREATE_COMPLETIONS, 0, io_done, [queue, CONTIGUOUS | INTERRUPTS])?;
        self.admin(opcode::CREATE_SUBMISSIONS, 0, io_asked, [queue, CONTIGUOUS | 1 << 16])
    }

    /// 7.6.2.
    fn close(&mut self) {
        let on = register::ENTRY_SIZES | register::ENABLE;
        self.registers.write(register::CONFIGURATION, on | register::SHUT_DOWN);
        self.await_status(register::IS_SHUT_DOWN, register::IS_SHUT_DOWN);
    }
}
