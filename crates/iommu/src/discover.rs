//! Reading the running machine's tables and configuration space.

#![expect(unsafe_code, reason = "vouches for registers, and writes configuration space")]

use hardtack_cpu::speculation::CpuIdentity;
use hardtack_manifest::pci::vendor;
use hardtack_mmu::{Arena, Extent, OutOfMemory};
use hardtack_platform::internal::{ConfigSpace, LocalApic};
use hardtack_platform::{Machine, pci};
use hardtack_types::Width;
use hardtack_types::pci::*;

use crate::acpi::Layout;
use crate::acs;
use crate::amd_vi::spec::l2;
use crate::error::Error;
use crate::groups::Groups;
use crate::hardware::Registers;
use crate::iommu::Iommu;
use crate::topology::{Function, Kind, Topology, first_pages};
use crate::unit::Environment;

impl Iommu {
    /// Turns the machine's IOMMUs on. Call it once, before any interrupt is routed.
    pub fn enable(machine: &Machine, arena: &mut Arena) -> Result<Self, Error> {
        let acpi = &machine.firmware.acpi;
        let layout = layout(machine)?;
        let scratch = &mut Arena::new(&machine.pool);
        let ids = || acpi.io_apics().map(|io_apic| io_apic.id);
        let io_apics = scratch.collect(ids().take(ids().count()))?;
        if let Layout::Ivrs(ivrs) = layout {
            let is_unit = |it: &pci::Function| ivrs.units().any(|u| u.function == (*it).into());
            machine.pci().filter(is_unit).for_each(work_round_erratum_746);
        }
        machine.pci().for_each(|function| enable_acs(machine, function));
        let map = &|pages: Extent| {
            machine.map_device(pages.range())?;
            // SAFETY: ACPI says that an IOMMU is here. The boot map has it, and the crate's
            // contract is that any other address space maps `Iommu::registers`.
            Ok(unsafe { Registers::new(pages) })
        };
        let (pool, clock) = (&machine.pool, machine.clock());
        let environment = Environment { pool, clock, is_x2apic: LocalApic::is_x2apic(), map };
        Self::new(&environment, arena, layout, topology(machine, scratch)?, io_apics)
    }
}

impl Groups {
    /// The machine's groups, as they are with its IOMMUs on. This writes to no device.
    pub fn of(machine: &Machine) -> Result<Self, Error> {
        let arena = &mut Arena::new(&machine.pool);
        let (layout, topology) = (layout(machine)?, topology(machine, arena)?);
        Ok(Self::new(arena, layout, topology)?)
    }
}

fn layout(machine: &Machine) -> Result<Layout<'static>, Error> {
    let acpi = &machine.firmware.acpi;
    Layout::parse(acpi.table(b"DMAR"), acpi.table(b"IVRS"))
}

fn topology(machine: &Machine, arena: &mut Arena) -> Result<Topology<'static>, OutOfMemory> {
    let all = machine.pci().map(|function| describe(machine, function));
    Ok(Topology(arena.collect(all.take(machine.pci().count()))?))
}

/// The device or port type of a PCI Express function.
fn express_type(function: pci::Function) -> Option<u16> {
    let (_, at) = function.capabilities().find(|&(id, _)| id == CAP_ID_EXP)?;
    Some(function.read16(at | CAP_FLAGS) & EXP_FLAGS_TYPE)
}

fn describe(machine: &Machine, function: pci::Function) -> Function {
    let (id, express_type) = (function.id(), express_type(function));
    let kind = match express_type {
        _ if !function.is_bridge() => Kind::Endpoint,
        Some(EXP_TYPE_ROOT_PORT) => Kind::RootPort,
        Some(EXP_TYPE_UPSTREAM) => Kind::UpstreamPort,
        Some(EXP_TYPE_DOWNSTREAM) => Kind::DownstreamPort,
        Some(EXP_TYPE_PCI_BRIDGE) => Kind::ExpressToPci,
        _ => Kind::PciBridge,
    };
    // Intel's integrated endpoints reach their peers only through translation (VT-d 3.1, 3.16).
    let is_integrated = (id.0, express_type) == (vendor::INTEL, Some(EXP_TYPE_RC_END));
    let [_, secondary, subordinate, _] = function.read32(PRIMARY_BUS).to_le_bytes();
    let [class @ .., _interface] = function.class();
    let bars = BASE_ADDRESSES.into_iter().take(if function.is_bridge() { 2 } else { 6 });
    Function {
        address: function.into(),
        id,
        revision: function.read8(CLASS_REVISION),
        class,
        kind,
        buses: secondary..=subordinate,
        has_acs: is_integrated || find_acs(machine, function).is_some(),
        pages: first_pages(bars.map(|bar| function.read32(bar))).collect(),
    }
}

fn find_acs(machine: &Machine, function: pci::Function) -> Option<(ConfigSpace, u16)> {
    express_type(function)
        .filter(|it| !matches!(*it, EXP_TYPE_PCI_BRIDGE | EXP_TYPE_PCIE_BRIDGE))?;
    let config = ConfigSpace::of(machine, function)?;
    Some((config, acs::find(&|at| config.read(at))?))
}

fn enable_acs(machine: &Machine, function: pci::Function) {
    if let Some((config, at)) = find_acs(machine, function) {
        let (control, value) = acs::enabling(&|at| config.read(at), at, function.id());
        // SAFETY: this only sends more requests by way of the IOMMU.
        unsafe { config.write(control, Width::Dword, value) };
    }
}

/// On models 10h to 1Fh of family 15h, a device's faults could stall everyone's DMA.
fn work_round_erratum_746(unit: pci::Function) {
    let CpuIdentity { family: 0x15, model: 0x10..=0x1f, .. } = CpuIdentity::here() else { return };
    let (index, bit) = l2::ERRATUM_746;
    // SAFETY: this changes only how the unit logs events.
    unsafe {
        unit.write32(l2::INDEX, index);
        let value = unit.read32(l2::DATA);
        unit.write32(l2::INDEX, index | l2::WRITE_ENABLE);
        unit.write32(l2::DATA, value | bit);
        unit.write32(l2::INDEX, index);
    }
}
