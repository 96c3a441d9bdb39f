//! All of a machine's units as one: which function is behind which, and in what domain.

use core::fmt;

use hardtack_cpu::ApicId;
use hardtack_mmu::{Arena, Extent, FramePool, PageSize};
use hardtack_types::Instant;

use crate::acpi::{Layout, Reserved};
use crate::amd_vi::AmdVi;
use crate::error::Error;
use crate::faults::{FaultLog, Report};
use crate::page_table::PageTable;
use crate::quirks;
use crate::topology::{Address, Topology};
use crate::unit::{Environment, Requesters, Unit};
use crate::vtd::Vtd;

/// The machine's IOMMUs. It displays as a line of the banner.
pub struct Iommu {
    name: &'static str,
    units: &'static mut [UnitState],
    devices: &'static mut [Device],
    /// The devices whose DMA no unit translates.
    unconfined: &'static [Address],
    /// Each IO-APIC's ID, unit and requester ID.
    io_apics: &'static [(u8, usize, u16)],
    /// Why interrupts are not remapped.
    no_remapping: Option<&'static str>,
    faults: &'static mut FaultLog,
}

struct UnitState {
    driver: &'static mut dyn Unit,
    segment: u16,
    /// How many domains it has.
    domains: u16,
    /// False for a unit with nothing behind it but a function that cannot be translated.
    translates: bool,
}

/// A PCI function that is behind a unit.
struct Device {
    address: Address,
    unit: usize,
    requesters: Requesters,
    /// It is blocked until it has one.
    domain: Option<Domain>,
}

/// What a function reaches, together with those that its unit cannot tell from it.
#[derive(Clone, Copy)]
struct Domain {
    unit: usize,
    id: u16,
    table: PageTable,
}

fn take_over(
    machine: &Environment,
    arena: &mut Arena,
    layout: Layout,
) -> Result<&'static mut [UnitState], Error> {
    let state = |driver, segment| UnitState { driver, segment, domains: 0, translates: true };
    match layout {
        Layout::Dmar(dmar) => {
            arena.try_map(dmar.units().take(dmar.units().count()), |arena, drhd| {
                let unit = Vtd::new(machine, arena, drhd.address)?;
                Ok(state(arena.place(unit)?, drhd.segment()))
            })
        }
        Layout::Ivrs(ivrs) => {
            arena.try_map(ivrs.units().take(ivrs.units().count()), |arena, ivhd| {
                let unit = AmdVi::new(machine, arena, ivhd)?;
                Ok(state(arena.place(unit)?, ivhd.function.segment))
            })
        }
    }
}

impl Iommu {
    /// Turns the units of `layout` on. `io_apics` are the IDs that the MADT lists.
    pub(crate) fn new(
        machine: &Environment,
        arena: &mut Arena,
        layout: Layout,
        topology: Topology,
        io_apics: &[u8],
    ) -> Result<Self, Error> {
        // Firmware can forget to keep these out of its map of RAM. No table may go there.
        for function in topology.0 {
            layout.reserved(topology, function.address, &mut |region| {
                machine.pool.reserve(region.pages.range());
                Ok(())
            })?;
        }
        let units = take_over(machine, arena, layout)?;
        let devices = arena.collect(topology.0.iter().filter_map(|function| {
            let (unit, requesters) = layout.locate(topology, function);
            Some(Device { address: function.address, unit: unit?, requesters, domain: None })
        }))?;
        for (number, unit) in units.iter_mut().enumerate() {
            let own = devices.iter().filter(|device| device.unit == number);
            let mut ids = own.filter_map(|device| Some(topology.find(device.address)?.id));
            unit.translates =
                !ids.next().is_some_and(quirks::cannot_be_translated) || ids.next().is_some();
        }
        let no_remapping = if !units.iter().all(|unit| unit.driver.can_remap_interrupts()) {
            Some("the IOMMU cannot do that")
        } else if topology.0.iter().any(|it| quirks::breaks_remapping(it.id, it.revision)) {
            Some("this chipset would lose some")
        } else {
            layout.forbids_remapping(topology, io_apics)
        };
        let io_apics = arena.collect(io_apics.iter().filter_map(|&id| {
            layout.io_apic(topology, id).map(|(unit, requester)| (id, unit, requester))
        }))?;
        let (name, faults) = (layout.name(), arena.place(FaultLog::default())?);
        let mut this =
            Self { name, units, devices, unconfined: &[], io_apics, no_remapping, faults };
        let all = topology.0.iter().filter(|it| it.is_device()).map(|it| it.address);
        this.unconfined = arena.collect(all.filter(|&address| !this.covers(address)))?;

        // The firmware's DMA does not pause, so its regions come first.
        for address in topology.0.iter().map(|function| function.address) {
            if this.covers(address) {
                layout.reserved(topology, address, &mut |Reserved { pages, is_writable }| {
                    this.map_as(machine.pool, address, pages.start().0, pages, is_writable)
                })?;
            }
        }
        for unit in this.units.iter_mut() {
            unit.driver.enable(unit.translates, no_remapping.is_none())?;
        }
        Ok(this)
    }

    /// The units' registers.
    pub fn registers(&self) -> impl Iterator<Item = Extent> {
        self.units.iter().map(|unit| unit.driver.registers().pages())
    }

    /// Whether the DMA of `function` is translated. If not, it can reach all of RAM.
    pub fn covers(&self, function: Address) -> bool {
        let unit = self.device(function).and_then(|device| self.units.get(device.unit));
        unit.is_some_and(|unit| unit.translates)
    }

    /// Lets `function` read and write `pages`, at the page-aligned address `at`. Functions that share
    /// a requester ID with it can do so too. What is mapped already stays as it is.
    pub fn map(
        &mut self,
        pool: &FramePool,
        function: Address,
        at: u64,
        pages: Extent,
    ) -> Result<(), Error> {
        self.map_as(pool, function, at, pages, true)
    }

    /// Why interrupts are not remapped, unless they are.
    pub fn no_remapping(&self) -> Option<&'static str> {
        self.no_remapping
    }

    /// Takes back the interrupts of `function` and its aliases, and has the next [`Self::map`]
    /// replace their pages. They must do no DMA meanwhile.
    pub fn revoke(&mut self, function: Address) -> Result<(), Error> {
        let &Device { unit, domain, ref requesters, .. } =
            self.device(function).ok_or(Error::NotCovered(function))?;
        let requesters = requesters.clone();
        for device in self.devices.iter_mut().filter(|device| device.unit == unit) {
            device.domain.take_if(|own| domain.is_some_and(|it| it.id == own.id));
        }
        self.units.get_mut(unit).map_or(Ok(()), |unit| unit.driver.revoke_interrupts(&requesters))
    }

    /// Lets `function` raise `vector` on `cpu`, whose ID is below 255. Returns the address and data
    /// of the MSI, or `None` if its interrupts are not remapped.
    pub fn remap_msi(
        &mut self,
        pool: &FramePool,
        function: Address,
        vector: u8,
        cpu: ApicId,
    ) -> Result<Option<(u32, u16)>, Error> {
        let source = self.device(function).map(|device| (device.unit, device.requesters.clone()));
        self.remap(pool, source, vector, cpu)
    }

    /// The same for the IO-APIC with this `id`.
    pub fn remap_io_apic(
        &mut self,
        pool: &FramePool,
        id: u8,
        vector: u8,
        cpu: ApicId,
    ) -> Result<Option<(u32, u16)>, Error> {
        let found = self.io_apics.iter().find(|(other, ..)| *other == id);
        let source = found.map(|&(_, unit, requester)| (unit, Requesters::only(requester)));
        self.remap(pool, source, vector, cpu)
    }

    /// Makes a `message` that [`Self::remap_msi`] gave `function` raise a vector on a CPU, or nothing.
    /// The caller must map the arena, the [registers](Self::registers) and
    /// [`Self::interrupt_pages`].
    pub fn retarget_msi(
        &mut self,
        function: Address,
        message: (u32, u16),
        target: Option<(u8, ApicId)>,
    ) -> Result<(), Error> {
        let device = self.devices.iter().find(|device| device.address == function);
        let found = device.and_then(|it| Some((self.units.get_mut(it.unit)?, &it.requesters)));
        let (unit, requesters) = found.ok_or(Error::NotCovered(function))?;
        unit.driver.retarget(requesters, message, target)
    }

    /// The table of the interrupts of `function`, unless that is in the arena.
    pub fn interrupt_pages(&self, function: Address) -> Option<Extent> {
        let device = self.device(function)?;
        self.units.get(device.unit)?.driver.interrupt_pages(&device.requesters)
    }

    /// Collects the units' faults, and returns one that is due to be logged.
    pub fn poll_faults(&mut self, now: Instant) -> Option<Report> {
        for (number, UnitState { driver, segment, .. }) in self.units.iter_mut().enumerate() {
            driver.take_faults(&mut |fault| self.faults.record(number, *segment, fault));
        }
        self.faults.finish(now, |unit, requester, is_muted| {
            // A unit that takes no more commands still confines its devices.
            let _stuck = self.units.get_mut(unit).map(|it| it.driver.mute(requester, is_muted));
        })
    }

    fn device(&self, function: Address) -> Option<&Device> {
        self.devices.iter().find(|device| device.address == function)
    }

    fn remap(
        &mut self,
        pool: &FramePool,
        source: Option<(usize, Requesters)>,
        vector: u8,
        cpu: ApicId,
    ) -> Result<Option<(u32, u16)>, Error> {
        let source = source.filter(|_| self.no_remapping.is_none());
        let remapped = source.and_then(|(unit, requesters)| {
            Some(self.units.get_mut(unit)?.driver.remap(pool, &requesters, vector, cpu))
        });
        remapped.transpose()
    }

    fn map_as(
        &mut self,
        pool: &FramePool,
        function: Address,
        at: u64,
        pages: Extent,
        is_writable: bool,
    ) -> Result<(), Error> {
        let Domain { unit, id, table } = self.domain(pool, function)?;
        let driver = &mut self.units.get_mut(unit).ok_or(Error::NotCovered(function))?.driver;
        if !table.reaches(at, pages.bytes()) {
            return Err(Error::Lacks(driver.registers().base(), "the address bits for this RAM"));
        }
        table.map(pool, at, pages, is_writable)?;
        driver.invalidate(id)
    }

    /// The domain of `function`. A new one takes in every function that shares a requester ID with
    /// one of its members.
    fn domain(&mut self, pool: &FramePool, function: Address) -> Result<Domain, Error> {
        let not_covered = Error::NotCovered(function);
        let first = self.device(function).filter(|_| self.covers(function)).ok_or(not_covered)?;
        if let Some(domain) = first.domain {
            return Ok(domain);
        }
        let (unit, mut next) = (first.unit, Some(function));
        let UnitState { driver, domains, .. } = self.units.get_mut(unit).ok_or(not_covered)?;
        if *domains == driver.last_domain() {
            return Err(Error::Lacks(driver.registers().base(), "enough domains"));
        }
        *domains = domains.wrapping_add(1);
        let domain = Domain { unit, id: *domains, table: PageTable::new(pool, driver.format())? };

        while let Some(new) = self.devices.iter_mut().find(|device| Some(device.address) == next) {
            new.domain = Some(domain);
            let mut ids = new.requesters.ids.clone();
            let peers = self.devices.iter().filter(|device| device.unit == unit);
            let members = peers.clone().filter(|it| it.domain.is_some_and(|it| it.id == domain.id));
            let earlier = members.clone().filter(|member| Some(member.address) != next);
            ids.retain(|id| !earlier.clone().any(|member| member.requesters.ids.contains(id)));
            ids.iter().try_for_each(|&id| driver.attach(id, domain.id, domain.table.root()))?;
            let mut blocked = peers.filter(|device| device.domain.is_none());
            let is_alias =
                |it: &&Device| members.clone().any(|m| m.requesters.overlap(&it.requesters));
            next = blocked.find(is_alias).map(|device| device.address);
        }
        Ok(domain)
    }
}

impl fmt::Display for Iommu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.units.len();
        write!(f, "{}, {count} unit{}", self.name, if count == 1 { "" } else { "s" })?;
        let pages = match self.units.iter().map(|unit| unit.driver.format().largest).max() {
            Some(PageSize::Huge) => "1 GiB",
            Some(PageSize::Large) => "2 MiB",
            _ => "4 KiB",
        };
        write!(f, ", pages of up to {pages}; interrupts are ")?;
        match self.no_remapping {
            None => f.write_str("remapped"),
            Some(why) => write!(f, "not remapped, as {why}"),
        }?;
        if !self.unconfined.is_empty() {
            f.write_str("; not confined:")?;
        }
        self.unconfined.iter().try_for_each(|address| write!(f, " {address}"))
    }
}
