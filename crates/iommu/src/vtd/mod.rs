//! Intel VT-d, in legacy mode and with queued invalidation.

mod spec;

use hardtack_cpu::{ApicId, Clock};
use hardtack_mmu::{Arena, Extent, FramePool, PageSize};
use hardtack_platform::internal::wait;
use hardtack_types::{PAGE_SIZE, low8, low16, low32};

use self::spec::{
    Cap, PRESENT, context, descriptor, ecap, fault, global, interrupt, page, register,
};
use crate::error::Error;
use crate::hardware::{Registers, Table};
use crate::page_table::{self, Format};
use crate::queue::{Queue, TIMEOUT};
use crate::unit::{Environment, Fault, MSI_ADDRESS, Request, Requesters, SourceCheck, Unit};

const BUSES: usize = 256;
/// The entries of the interrupt remapping table, which all sources share.
const INTERRUPTS: usize = 8192;
/// Four levels reach all RAM, and many desktops have only three.
const LEVELS: [u32; 3] = [4, 3, 5];

pub struct Vtd {
    registers: Registers,
    cap: Cap,
    ecap: u64,
    levels: u32,
    /// The context tables of all buses, in a row, so that a requester ID is an entry's index.
    contexts: Table,
    interrupts: Table,
    is_x2apic: bool,
    queue: Queue,
    clock: Clock,
}

impl Vtd {
    /// Takes over the unit at `address`, which the boot has turned off.
    pub fn new(machine: &Environment, arena: &mut Arena, address: u64) -> Result<Self, Error> {
        let map = |bytes| (machine.map)(Extent::covering(address..address.saturating_add(bytes)));
        let first_page = map(PAGE_SIZE)?;
        let (cap, ecap) = (Cap(first_page.read(register::CAP)), first_page.read(register::ECAP));
        if matches!(cap.0, 0 | u64::MAX) {
            return Err(Error::Unresponsive(address));
        }
        if ecap & ecap::QUEUED_INVALIDATION == 0 {
            return Err(Error::Lacks(address, "queued invalidation"));
        }
        let levels = LEVELS.into_iter().find(|&levels| cap.has_levels(levels));
        let levels = levels.ok_or(Error::Lacks(address, "second-stage translation"))?;

        let mut table = |bytes| Table::new(arena, bytes, ecap & ecap::SNOOPS_TABLES != 0);
        let (root, contexts) = (table(PAGE_SIZE)?, table(const { PAGE_SIZE * BUSES as u64 })?);
        let interrupts = table(size_of::<[[u64; 2]; INTERRUPTS]>() as u64)?;
        for bus in 0..BUSES {
            let table = contexts.address().wrapping_add(PAGE_SIZE.wrapping_mul(bus as u64));
            root.set_entry(bus, [table | PRESENT, 0]);
        }
        let wait_command =
            |at| [descriptor::WAIT | descriptor::WRITE_STATUS | 1 << descriptor::STATUS_SHIFT, at];
        let mut this = Self {
            registers: map(cap.fault_records().end.max(PAGE_SIZE))?,
            cap,
            ecap,
            levels,
            contexts,
            interrupts,
            is_x2apic: machine.is_x2apic && ecap & ecap::X2APIC != 0,
            queue: Queue::new(arena, machine.clock, register::QUEUE_TAIL, wait_command)?,
            clock: machine.clock,
        };
        this.load(root)?;
        Ok(this)
    }

    /// Starts the queue, and replaces all that the unit has of its last owner's tables.
    fn load(&mut self, root: Table) -> Result<(), Error> {
        self.registers.write(register::FAULT_EVENT_CONTROL, fault::MASK_INTERRUPT);
        self.take_faults(&mut |_| {});
        self.registers.write(register::FAULT_STATUS, fault::QUEUE_ERRORS);
        self.registers.write(register::QUEUE_TAIL, 0u64);
        self.registers.write(register::QUEUE_ADDRESS, self.queue.address());
        self.command(global::QUEUE, 0)?;
        if self.cap.has(Cap::NEEDS_WRITE_BUFFER_FLUSH) {
            // Later, each invalidation does this by itself (6.8).
            self.command(global::FLUSH_WRITE_BUFFER, 0)?;
        }
        self.registers.write(register::ROOT_TABLE, root.address());
        self.command(global::SET_ROOT_TABLE, 0)?;
        let everything = [descriptor::CONTEXT_CACHE, descriptor::IOTLB | self.cap.drains()];
        self.run(&everything.map(|kind| kind | descriptor::GLOBAL))
    }

    /// Sets or clears one bit of the global command register, and waits for the status to follow.
    fn command(&self, set: u32, clear: u32) -> Result<(), Error> {
        let status = || self.registers.read::<u32>(register::GLOBAL_STATUS);
        self.registers.write(register::GLOBAL_COMMAND, status() & global::SETTINGS & !clear | set);
        // The status of a write buffer flush is set only while that lasts.
        let done = || status() & (set | clear) == set & !global::FLUSH_WRITE_BUFFER;
        let is_done = wait(&self.clock, TIMEOUT, done);
        is_done.then_some(()).ok_or(Error::Unresponsive(self.registers.base()))
    }

    fn run(&mut self, descriptors: &[u64]) -> Result<(), Error> {
        self.queue.run(self.registers, &mut descriptors.iter().map(|&first| [first, 0]))
    }

    /// The first word of an interrupt remapping entry.
    fn target(&self, vector: u8, ApicId(cpu): ApicId) -> u64 {
        let shift = if self.is_x2apic { interrupt::X2APIC_SHIFT } else { interrupt::XAPIC_SHIFT };
        u64::from(cpu) << shift | u64::from(vector) << interrupt::VECTOR_SHIFT | PRESENT
    }

    fn iotlb_of(&self, domain: u16) -> u64 {
        let scope = descriptor::ONE_DOMAIN | u64::from(domain) << descriptor::DOMAIN_SHIFT;
        descriptor::IOTLB | scope | self.cap.drains()
    }

    /// The unit has cached the old entry under its domain, which is zero for an absent one (6.1).
    fn set_context(&mut self, requester: u16, entry: [u64; 2]) -> Result<(), Error> {
        let [_, old] = self.contexts.entry(requester.into());
        let domain = low16(old >> context::DOMAIN_SHIFT);
        self.contexts.set_entry(requester.into(), entry);
        let device = u64::from(requester) << descriptor::SOURCE_SHIFT
            | u64::from(domain) << descriptor::DOMAIN_SHIFT;
        self.run(&[
            descriptor::CONTEXT_CACHE | descriptor::ONE_DEVICE | device,
            self.iotlb_of(domain),
        ])
    }
}

/// The second word of an interrupt's entry.
fn source_check(source: &Requesters) -> u64 {
    match &source.check {
        SourceCheck::Function(id) => interrupt::CHECK_REQUESTER | u64::from(*id),
        SourceCheck::Device(id) => {
            interrupt::CHECK_REQUESTER | interrupt::IGNORE_FUNCTION | u64::from(*id)
        }
        SourceCheck::Buses(buses) => {
            interrupt::CHECK_BUS | u64::from(u16::from_be_bytes([*buses.start(), *buses.end()]))
        }
    }
}

impl Unit for Vtd {
    fn registers(&self) -> Registers {
        self.registers
    }

    fn format(&self) -> Format {
        let largest = match (self.cap.has(Cap::PAGES_2M), self.cap.has(Cap::PAGES_1G)) {
            (true, true) => PageSize::Huge,
            (true, false) => PageSize::Large,
            (false, _) => PageSize::Small,
        };
        Format {
            levels: self.levels,
            address_bits: self.cap.address_bits().min(page_table::address_bits(self.levels)),
            largest,
            is_snooped: self.contexts.is_snooped(),
            table: |_| page::READ | page::WRITE,
            leaf: page::READ | if self.ecap & ecap::SNOOP_CONTROL != 0 { page::SNOOP } else { 0 },
            writable: page::WRITE,
        }
    }

    fn last_domain(&self) -> u16 {
        self.cap.last_domain()
    }

    fn can_remap_interrupts(&self) -> bool {
        self.ecap & ecap::INTERRUPT_REMAPPING != 0
    }

    fn enable(&mut self, dma: bool, interrupts: bool) -> Result<(), Error> {
        if interrupts {
            let mode = if self.is_x2apic { interrupt::X2APIC_MODE } else { 0 };
            let size = u64::from(INTERRUPTS.ilog2()).wrapping_sub(1);
            self.registers
                .write(register::INTERRUPT_TABLE, self.interrupts.address() | mode | size);
            self.command(global::SET_INTERRUPT_TABLE, 0)?;
            self.run(&[descriptor::INTERRUPT_CACHE])?;
            self.command(global::REMAPPING, 0)?;
            self.command(0, global::COMPATIBILITY_FORMAT)?;
        }
        if dma { self.command(global::TRANSLATION, 0) } else { Ok(()) }
    }

    fn attach(&mut self, requester: u16, domain: u16, root: u64) -> Result<(), Error> {
        let width = u64::from(self.levels).wrapping_sub(2);
        let entry = [root | PRESENT, u64::from(domain) << context::DOMAIN_SHIFT | width];
        self.set_context(requester, entry)
    }

    fn invalidate(&mut self, domain: u16) -> Result<(), Error> {
        self.run(&[self.iotlb_of(domain)])
    }

    fn remap(
        &mut self,
        _: &FramePool,
        source: &Requesters,
        vector: u8,
        cpu: ApicId,
    ) -> Result<(u32, u16), Error> {
        let handle = (0..INTERRUPTS).find(|&index| self.interrupts.entry(index) == [0; 2]);
        let handle = handle.ok_or(Error::Lacks(self.registers.base(), "enough interrupts"))?;
        self.interrupts.set_entry(handle, [self.target(vector, cpu), source_check(source)]);
        self.run(&[descriptor::INTERRUPT_CACHE])?;
        let handle = low32(handle as u64) << interrupt::HANDLE_SHIFT;
        // The unit ignores the data, and an IO-APIC matches EOIs against it.
        Ok((MSI_ADDRESS | interrupt::REMAPPABLE | handle, vector.into()))
    }

    fn retarget(
        &mut self,
        source: &Requesters,
        (address, _): (u32, u16),
        target: Option<(u8, ApicId)>,
    ) -> Result<(), Error> {
        let handle = (address.wrapping_sub(MSI_ADDRESS) >> interrupt::HANDLE_SHIFT) as usize;
        let new = target.map_or(0, |(vector, cpu)| self.target(vector, cpu));
        let [old, check] = self.interrupts.entry(handle);
        if check != source_check(source) || old == new {
            return Ok(());
        }
        self.interrupts.set(handle << 1, new);
        self.run(&[descriptor::INTERRUPT_CACHE])
    }

    fn revoke_interrupts(&mut self, source: &Requesters) -> Result<(), Error> {
        let check = source_check(source);
        for handle in 0..INTERRUPTS {
            if matches!(self.interrupts.entry(handle), [_, found] if found == check) {
                // The present bit goes first.
                self.interrupts.set(handle << 1, 0);
                self.interrupts.set_entry(handle, [0; 2]);
            }
        }
        self.run(&[descriptor::INTERRUPT_CACHE])
    }

    fn take_faults(&mut self, each: &mut dyn FnMut(Fault)) {
        let registers = self.registers;
        if registers.read::<u32>(register::FAULT_STATUS) & (fault::PENDING | fault::OVERFLOW) == 0 {
            return;
        }
        for record in self.cap.fault_records().step_by(fault::RECORD_SIZE) {
            let flags = registers.read::<u32>(record | fault::FLAGS);
            if flags & fault::IS_VALID == 0 {
                continue;
            }
            let (reason, page) = (low8(flags.into()), registers.read::<u64>(record) & !0xfff);
            let request = match flags & fault::IS_READ {
                _ if fault::INTERRUPT_REASONS.contains(&reason) => Request::Interrupt,
                0 => Request::Write(page),
                _ => Request::Read(page),
            };
            let requester = low16(registers.read::<u32>(record | fault::SOURCE).into());
            registers.write(record | fault::FLAGS, fault::IS_VALID);
            each(Fault { requester, request, code: reason.into() });
        }
        // After an overflow nothing is recorded until this.
        registers.write(register::FAULT_STATUS, fault::OVERFLOW);
    }

    fn mute(&mut self, requester: u16, is_muted: bool) -> Result<(), Error> {
        let [first, second] = self.contexts.entry(requester.into());
        let bit = if is_muted { context::NO_FAULTS } else { 0 };
        self.set_context(requester, [first & !context::NO_FAULTS | bit, second])
    }
}
