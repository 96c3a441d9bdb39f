//! AMD-Vi, with host page tables.

#![expect(unsafe_code, reason = "follows a device's entry to its interrupt table")]

pub mod spec;

use hardtack_cpu::ApicId;
use hardtack_mmu::{Arena, Extent, FramePool, PageSize};
use hardtack_types::{PAGE_SIZE, low8, low16, to_usize};

use self::spec::{command, control, device, event, feature, interrupt, page, register, status};
use crate::acpi::ivrs::Ivhd;
use crate::error::Error;
use crate::hardware::{Registers, Table};
use crate::page_table::{self, Format};
use crate::queue::{self, Command, Queue};
use crate::unit::{Environment, Fault, MSI_ADDRESS, Request, Requesters, Unit};

type DeviceEntry = [u64; 4];

/// Every unit has four levels.
const LEVELS: u32 = 4;
const DEVICE_TABLE_BYTES: u64 = (size_of::<DeviceEntry>() as u64) << u16::BITS;

pub struct AmdVi {
    registers: Registers,
    features: u64,
    /// The control register, as it is once the unit is on.
    control: u64,
    /// An entry for every requester ID, as an absent entry lets everything pass.
    devices: Table,
    events: Table,
    next_event: usize,
    queue: Queue,
    is_on: bool,
}

/// An entry that points to a page table of `level`.
fn directory(level: u32) -> u64 {
    page::PRESENT | page::READ | page::WRITE | u64::from(level) << page::NEXT_LEVEL_SHIFT
}

/// The first word of a device table entry.
fn translation(root: u64) -> u64 {
    root | directory(LEVELS) | device::TRANSLATION_VALID
}

fn invalidate_device(requester: u16) -> [Command; 2] {
    let kinds = [command::INVALIDATE_DEVICE, command::INVALIDATE_INTERRUPTS];
    kinds.map(|kind| [kind | u64::from(requester), 0])
}

fn invalidate_domain(domain: u16) -> Command {
    [command::INVALIDATE_PAGES | u64::from(domain) << command::DOMAIN_SHIFT, command::ALL_PAGES]
}

impl AmdVi {
    /// Takes over a unit that the boot has turned off.
    pub fn new(machine: &Environment, arena: &mut Arena, ivhd: Ivhd) -> Result<Self, Error> {
        let Ivhd { address, features, flags, .. } = ivhd;
        let registers =
            (machine.map)(Extent::covering(address..address.saturating_add(register::END)))?;
        let old = registers.read::<u64>(register::CONTROL);
        if old == u64::MAX {
            return Err(Error::Unresponsive(address));
        }
        if features & feature::LEVELS == feature::LEVELS {
            return Err(Error::Lacks(address, "host page tables"));
        }
        let mut control = old & control::FIRMWARES
            | control::ENABLE
            | control::COHERENT
            | control::COMMAND_BUFFER
            | control::EVENT_LOG;
        for (flag, bit) in control::BY_IVHD_FLAG.into_iter().enumerate() {
            control |= if flags >> flag & 1 != 0 { bit } else { 0 };
        }
        if features & feature::WIDE_ENTRIES != 0 {
            let is_x2apic = machine.is_x2apic && features & feature::X2APIC != 0;
            control |= control::WIDE_ENTRIES | if is_x2apic { control::X2APIC } else { 0 };
        }

        // A blocked device gets an empty page table, and not an entry without rights: by erratum
        // 63, one that sends system management messages needs the right to write.
        let blocked = translation(Table::new(arena, PAGE_SIZE, true)?.address());
        let devices = Table::new(arena, DEVICE_TABLE_BYTES, true)?;
        (0..=u16::MAX).for_each(|id| devices.set_entry(id.into(), [blocked, 0, 0, 0]));
        let wait_command = |at| [command::WAIT | at | command::STORE, 1];
        let this = Self {
            registers,
            features,
            control,
            devices,
            events: Table::new(arena, const { event::ENTRIES * event::SIZE } as u64, true)?,
            next_event: 0,
            queue: Queue::new(arena, machine.clock, register::COMMAND_TAIL, wait_command)?,
            is_on: false,
        };
        for listed in ivhd.devices().filter(|listed| listed.settings != 0) {
            for id in listed.ids.chain(listed.alias) {
                this.change_device(id, |[_, second, third, _]| {
                    *second |= device::system_management(listed.settings);
                    *third |= device::passed_interrupts(listed.settings);
                });
            }
        }
        Ok(this)
    }

    /// The domain is written before the page table, so that no page is cached under the old one.
    fn change_device(&self, requester: u16, change: impl FnOnce(&mut DeviceEntry)) {
        let mut entry = self.devices.entry(requester.into());
        change(&mut entry);
        self.devices.set_entry(requester.into(), entry);
    }

    /// A unit runs commands only while it is on, and turning it on invalidates everything.
    fn run(&mut self, commands: impl IntoIterator<Item = Command>) -> Result<(), Error> {
        if self.is_on { self.queue.run(self.registers, &mut commands.into_iter()) } else { Ok(()) }
    }

    /// The interrupt table that one of `source`'s IDs has, or a new one.
    fn interrupt_table(&self, source: &Requesters) -> Option<Table> {
        let mut tables = source.ids.iter().map(|&id| {
            let [_, _, third, _] = self.devices.entry(id.into());
            third & device::INTERRUPT_TABLE
        });
        // SAFETY: only `remap` sets that field, to the address of a table.
        tables.find(|&address| address != 0).map(|address| unsafe { self.devices.child(address) })
    }

    /// The word of a table that has the start of an entry, and the entry's shift in it. Narrow entries
    /// come two to a word.
    fn place_of(&self, index: u8) -> (usize, u8) {
        match self.control & control::WIDE_ENTRIES {
            0 => (usize::from(index >> 1), (index & 1) << 5),
            _ => (usize::from(index) << 1, 0),
        }
    }

    fn set_interrupt(&self, table: Table, index: u8, target: Option<(u8, ApicId)>) {
        let (vector, first) = target.map_or((0, 0), |(vector, ApicId(cpu))| {
            (u64::from(vector), interrupt::VALID | u64::from(cpu) << interrupt::DESTINATION_SHIFT)
        });
        if self.control & control::WIDE_ENTRIES != 0 {
            // A wide entry that stays valid keeps a legal vector throughout.
            let [_, old] = table.entry(index.into());
            return table.set_entry(index.into(), [first, if first == 0 { old } else { vector }]);
        }
        let (word, shift) = self.place_of(index);
        let other = table.get(word) & !(u64::from(u32::MAX) << shift);
        table.set(word, other | (first | vector << interrupt::VECTOR_SHIFT) << shift);
    }

    /// Fills a free entry of `table`, and returns its index. That is `vector` where it can be.
    fn add_interrupt(&self, table: Table, vector: u8, cpu: ApicId) -> Option<u8> {
        let is_free = |(word, shift)| table.get(word) >> shift & interrupt::VALID == 0;
        let mut indices = (0..=u8::MAX).map(|step| vector.wrapping_add(step));
        let index = indices.find(|&index| is_free(self.place_of(index)))?;
        self.set_interrupt(table, index, Some((vector, cpu)));
        Some(index)
    }
}

impl Unit for AmdVi {
    fn registers(&self) -> Registers {
        self.registers
    }

    fn format(&self) -> Format {
        Format {
            levels: LEVELS,
            address_bits: page_table::address_bits(LEVELS),
            largest: PageSize::Huge,
            is_snooped: true,
            table: directory,
            leaf: page::PRESENT | page::READ | page::FORCE_COHERENT,
            writable: page::WRITE,
        }
    }

    fn last_domain(&self) -> u16 {
        u16::MAX
    }

    fn can_remap_interrupts(&self) -> bool {
        true
    }

    /// No machine with AMD-Vi has a unit that must not translate.
    fn enable(&mut self, _: bool, interrupts: bool) -> Result<(), Error> {
        for id in (0..=u16::MAX).filter(|_| interrupts) {
            self.change_device(id, |[_, _, third, _]| *third |= device::INTERRUPTS_VALID);
        }
        let ring = |at, entries: usize| at | u64::from(entries.ilog2()) << register::LENGTH_SHIFT;
        let queues = control::COMMAND_BUFFER | control::EVENT_LOG;
        for (register, value) in [
            (register::CONTROL, self.control & !(control::ENABLE | queues)),
            (register::EXCLUSION_BASE, 0),
            (register::DEVICE_TABLE, self.devices.address() | (DEVICE_TABLE_BYTES / PAGE_SIZE - 1)),
            (register::COMMAND_BUFFER, ring(self.queue.address(), queue::ENTRIES)),
            (register::COMMAND_HEAD, 0),
            (register::COMMAND_TAIL, 0),
            (register::EVENT_LOG, ring(self.events.address(), event::ENTRIES)),
            (register::EVENT_HEAD, 0),
            (register::EVENT_TAIL, 0),
            (register::STATUS, status::EVENT_OVERFLOW.into()),
            (register::CONTROL, self.control & !control::ENABLE),
            (register::CONTROL, self.control),
        ] {
            self.registers.write(register, value);
        }
        self.is_on = true;
        if self.features & feature::INVALIDATE_ALL != 0 {
            return self.run([[command::INVALIDATE_ALL, 0]]);
        }
        self.run((0..=u16::MAX).flat_map(invalidate_device))?;
        self.run((0..=u16::MAX).map(invalidate_domain))
    }

    fn attach(&mut self, requester: u16, domain: u16, root: u64) -> Result<(), Error> {
        self.change_device(requester, |[first, second, ..]| {
            (*first, *second) =
                (translation(root), *second & !u64::from(u16::MAX) | u64::from(domain));
        });
        self.run(invalidate_device(requester))?;
        self.invalidate(domain)
    }

    fn invalidate(&mut self, domain: u16) -> Result<(), Error> {
        self.run([invalidate_domain(domain)])
    }

    /// Each source has a table of its own, which is the check.
    fn remap(
        &mut self,
        pool: &FramePool,
        source: &Requesters,
        vector: u8,
        cpu: ApicId,
    ) -> Result<(u32, u16), Error> {
        let new = || Table::new(&mut Arena::new(pool), interrupt::TABLE_BYTES, true);
        let table = self.interrupt_table(source).map_or_else(new, Ok)?;
        let index = self.add_interrupt(table, vector, cpu);
        let index = index.ok_or(Error::Lacks(self.registers.base(), "enough interrupts"))?;
        for &id in &source.ids {
            self.change_device(id, |[_, _, third, _]| {
                *third &= !device::INTERRUPT_TABLE;
                *third |= table.address() | device::INTERRUPT_TABLE_LENGTH | device::REMAP;
            });
            self.run(invalidate_device(id))?;
        }
        // So the message also works for a source that bypasses the unit, as QEMU's IO-APIC does.
        Ok((MSI_ADDRESS | cpu.0 << 12, index.into()))
    }

    fn retarget(
        &mut self,
        source: &Requesters,
        (_, index): (u32, u16),
        target: Option<(u8, ApicId)>,
    ) -> Result<(), Error> {
        let Some(table) = self.interrupt_table(source) else { return Ok(()) };
        self.set_interrupt(table, low8(index.into()), target);
        let forget = |&id: &u16| self.run([[command::INVALIDATE_INTERRUPTS | u64::from(id), 0]]);
        source.ids.iter().try_for_each(forget)
    }

    fn interrupt_pages(&self, source: &Requesters) -> Option<Extent> {
        let start = self.interrupt_table(source)?.address();
        Some(Extent::covering(start..start.wrapping_add(interrupt::TABLE_BYTES)))
    }

    fn revoke_interrupts(&mut self, source: &Requesters) -> Result<(), Error> {
        source.ids.iter().try_for_each(|&id| {
            self.change_device(id, |[_, _, third, _]| {
                *third &= !(device::INTERRUPT_TABLE | device::REMAP)
            });
            self.run(invalidate_device(id))
        })
    }

    fn take_faults(&mut self, each: &mut dyn FnMut(Fault)) {
        let registers = self.registers;
        // Read first: once this is set the tail stands still, and the log is emptied below.
        let has_stopped = registers.read::<u32>(register::STATUS) & status::EVENT_OVERFLOW != 0;
        let tail = to_usize(registers.read(register::EVENT_TAIL)) / event::SIZE % event::ENTRIES;
        let first = self.next_event;
        while self.next_event != tail {
            let [head, address] = self.events.entry(self.next_event);
            let code = low16(head >> event::CODE_SHIFT);
            // By erratum 732 the tail may move before the entry is written. It gets until next time.
            if code == 0 && self.next_event != first {
                break;
            }
            self.events.set_entry(self.next_event, [0; 2]);
            self.next_event = self.next_event.wrapping_add(1) % event::ENTRIES;
            let request = match code & event::KIND {
                0 => continue,
                event::PAGE_FAULT if code & event::IS_INTERRUPT != 0 => Request::Interrupt,
                event::PAGE_FAULT if code & event::IS_WRITE != 0 => Request::Write(address),
                event::PAGE_FAULT => Request::Read(address),
                _ => Request::Other,
            };
            each(Fault { requester: low16(head), request, code });
        }
        if self.next_event != first {
            registers.write(register::EVENT_HEAD, self.next_event.wrapping_mul(event::SIZE) as u64);
        }
        if has_stopped {
            registers.write(register::CONTROL, self.control & !control::EVENT_LOG);
            registers.write(register::STATUS, status::EVENT_OVERFLOW);
            registers.write(register::CONTROL, self.control);
        }
    }

    fn mute(&mut self, requester: u16, is_muted: bool) -> Result<(), Error> {
        let bit = if is_muted { device::NO_FAULTS } else { 0 };
        self.change_device(requester, |[_, second, ..]| {
            *second = *second & !device::NO_FAULTS | bit
        });
        self.run(invalidate_device(requester))
    }
}
