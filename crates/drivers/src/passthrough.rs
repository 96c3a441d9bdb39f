//! The hardware side of a PCI function that a guest drives. Internal to Hardtack's crates.
//!
//! Whatever the filter above it asks for, the function's BARs stay where the firmware put them.

#![expect(unsafe_code, reason = "writes configuration space, and reaches ports")]

use core::ops::Range;

use hardtack_mmu::{DevicePages, Extent};
use hardtack_platform::Machine;
use hardtack_platform::internal::{ConfigSpace, Register};
use hardtack_platform::pci::Function;
use hardtack_types::pci::*;
use hardtack_types::{PAGE_SIZE, Width, join32, low16, low32, to_usize};
use hardtack_vdev::passthrough::{Bar, Physical};

use crate::bus::capability;
use crate::registers::Registers;
use crate::{Bus, Error, Why, virtio};

/// The names are those of Linux's `pci_regs.h`.
mod spec {
    pub const CLASS_DISPLAY_VGA: [u8; 3] = [0x03, 0, 0];
    /// What such a function decodes beside its BARs.
    pub const VGA_MEMORY: core::ops::Range<u64> = 0xa_0000..0xc_0000;
    pub const CACHE_LINE_SIZE: u16 = 0x0c;
    pub const BRIDGE_CONTROL: u16 = 0x3e;
    pub const BRIDGE_CTL_BUS_RESET: u32 = 1 << 6;
    pub const BASE_ADDRESS_IO_FLAGS: u32 = 0x3;
    pub const BASE_ADDRESS_MEM_FLAGS: u32 = 0xf;
    pub const EXP_FLAGS_VERS: u16 = 0xf;
    pub const EXP_DEVCTL_PHANTOM: u32 = 1 << 9;
    pub const EXP_DEVCTL_NOSNOOP_EN: u32 = 1 << 11;
    pub const CFG_SPACE_SIZE: u16 = 0x100;
    pub const MAX_EXT_CAPS: usize = 480;
    pub const EXT_CAP_ID_ACS: u16 = 0x0d;
    /// The dword with what ACS offers and what of that is on.
    pub const ACS_CAP: u16 = 4;
    pub const EXT_CAP_ID_REBAR: u16 = 0x15;
    /// The first BAR's control register, which has the number of BARs. Each has two registers.
    pub const REBAR_CTRL: u16 = 8;
    pub const REBAR_CTRL_NBAR_SHIFT: u32 = 5;
}

/// A function's own requests are always snooped, as its guest cannot flush caches. Phantom functions
/// would have requester IDs of their own.
const NEVER_IN_DEVCTL: u32 =
    spec::EXP_DEVCTL_NOSNOOP_EN | spec::EXP_DEVCTL_PHANTOM | EXP_DEVCTL_BCR_FLR as u32;

/// A BAR, and where it is on the machine.
#[derive(Clone, Copy)]
struct RealBar {
    kind: Bar,
    base: u64,
    /// No other function has registers in its pages.
    is_alone: bool,
}

impl RealBar {
    fn range(self) -> Range<u64> {
        self.base..self.base.saturating_add(self.kind.size)
    }
}

/// A function that the host can give away. It is usable wherever its [`pages`](Self::pages) are mapped.
pub struct PassedFunction {
    config: ConfigSpace,
    /// The bridge above it, if that leads to no other owner's function.
    bridge: Option<ConfigSpace>,
    bars: [Option<RealBar>; 6],
    /// What a reset clears, in the order in which to restore it.
    saved: heapless::Vec<(u16, Width, u32), 17>,
}

impl PassedFunction {
    /// Measures `function`, which the host does not drive. `is_ours` tells
    /// which functions have the same owner.
    pub fn new(
        machine: &Machine,
        function: Function,
        is_ours: &dyn Fn(Function) -> bool,
    ) -> Result<Self, Error> {
        let no_ecam = "ACPI's MCFG table does not lead to it: update the firmware";
        let config = ConfigSpace::of(machine, function).ok_or(no_ecam)?;
        if virtio::bypasses_iommu(&mut Bus::new(machine, Default::default()), function) {
            return Err("this virtio device bypasses the IOMMU: in QEMU, give it `disable-legacy=on,iommu_platform=on`".into());
        }
        let mut bars = size_bars(function)?;
        let legacy =
            (function.class() == spec::CLASS_DISPLAY_VGA).then_some((false, spec::VGA_MEMORY));
        let mut ranges =
            bars.iter().flatten().map(|bar| (bar.kind.is_io(), bar.range())).chain(legacy);
        if ranges.any(|(is_port, range)| machine.has_registers_in(is_port, &range)) {
            return Err("the host has its console, screen or watchdog there: use another, or boot with `screen=off`".into());
        }
        for bar in bars.iter_mut().flatten() {
            if !bar.kind.is_io() {
                machine.map_device(bar.range())?;
                // A BAR is aligned to its size, so one that overlaps this page starts in it.
                let page = Extent::covering(bar.range()).range();
                let in_page =
                    || machine.pci().flat_map(memory_addresses).filter(|at| page.contains(at));
                bar.is_alone =
                    bar.kind.size >= PAGE_SIZE || bar.base == page.start && in_page().count() == 1;
            }
        }
        let bridge = machine.pci().filter(|bridge| bridge.leads_to(function)).last();
        let is_private =
            |&bridge: &Function| machine.pci().filter(|&it| bridge.leads_to(it)).all(is_ours);
        let bridge = bridge.filter(is_private).and_then(|bridge| ConfigSpace::of(machine, bridge));
        Ok(Self { config, bridge, bars, saved: heapless::Vec::new() })
    }

    /// Wakes the function and its bridges, with no DMA and no interrupt, and records how it is then.
    pub fn take_over(&mut self, bus: &Bus, function: Function) {
        let has_ports = self.bars.iter().flatten().any(|bar| bar.kind.is_io());
        bus.enable(function);
        bus.enable_bridges(function, COMMAND_MASTER | if has_ports { COMMAND_IO } else { 0 });
        bus.disable_aspm(function);

        let config = self.config;
        let save = |at: u16, width| (at, width, config.read(at));
        if let Some(at) = capability(function, CAP_ID_EXP) {
            let is_version_2 = function.read16(at | CAP_FLAGS) & spec::EXP_FLAGS_VERS >= 2;
            let word = |offset: u8| save(u16::from(at).wrapping_add(offset.into()), Width::Word);
            let (at, width, control) = word(EXP_DEVCTL);
            self.saved.extend([(at, width, control & !NEVER_IN_DEVCTL), word(EXP_LNKCTL)]);
            self.saved.extend(is_version_2.then(|| word(EXP_DEVCTL2)));
            // Without ACS, it could reach the other functions of its device.
            let acs = extended_capability(config, spec::EXT_CAP_ID_ACS);
            self.saved.extend(acs.map(|at| save(at.wrapping_add(spec::ACS_CAP), Width::Dword)));
            self.saved.extend(resizable_bars(config).map(|at| save(at, Width::Dword)));
        }
        self.saved.extend([save(spec::CACHE_LINE_SIZE, Width::Word)]);
        self.saved.extend(BASE_ADDRESSES.map(|at| save(at.into(), Width::Dword)));
        self.restore();
    }

    /// The device memory that it uses.
    pub fn pages(&self) -> impl Iterator<Item = Extent> {
        let bars = self.bars.iter().flatten().filter(|bar| !bar.kind.is_io());
        let configs = self.bridge.into_iter().chain([self.config]);
        bars.map(|bar| Extent::covering(bar.range())).chain(configs.map(ConfigSpace::pages))
    }

    /// The pages of each BAR that can be mapped into its guest.
    pub fn mappable(&self) -> [Option<DevicePages>; 6] {
        // SAFETY: the pages hold this BAR alone, and a function is given away only behind an IOMMU.
        let pages = |bar: RealBar| unsafe { DevicePages::new(Extent::covering(bar.range())) };
        self.bars.map(|bar| bar.filter(|bar| bar.is_alone).map(pages))
    }

    fn set_command(&self, more: u16) {
        let has_ports = self.bars.iter().flatten().any(|bar| bar.kind.is_io());
        let command =
            COMMAND_MEMORY | COMMAND_INTX_DISABLE | if has_ports { COMMAND_IO } else { 0 } | more;
        // SAFETY: it decodes what the firmware gave it, and the IOMMU confines its DMA.
        unsafe { self.config.write(COMMAND.into(), Width::Word, command.into()) };
    }

    /// The BAR of this number, if an aligned access at `offset` lies within it.
    fn bar(&self, number: usize, offset: u64, width: Width) -> Option<RealBar> {
        let len = u64::from(width.bytes());
        (*self.bars.get(number)?)
            .filter(|bar| offset.is_multiple_of(len) && offset.saturating_add(len) <= bar.kind.size)
    }
}

fn registers(bar: RealBar) -> Registers {
    // SAFETY: they are the function's, and among its `pages`.
    unsafe { Registers::new(to_usize(bar.base), to_usize(bar.kind.size)) }
}

fn port(bar: RealBar, offset: u64) -> Register {
    Register::Port(low16(bar.base.wrapping_add(offset)))
}

impl Physical for PassedFunction {
    fn bars(&self) -> [Option<Bar>; 6] {
        self.bars.map(|bar| Some(bar?.kind))
    }

    fn read_config(&self, register: u16) -> u32 {
        self.config.read(register)
    }

    fn write_config(&self, register: u16, width: Width, value: u32) {
        if (STD_HEADER_SIZEOF.into()..spec::CFG_SPACE_SIZE).contains(&register) {
            // SAFETY: the registers that place a function are in the header and the extended space.
            unsafe { self.config.write(register, width, value) };
        }
    }

    fn read_bar(&self, number: usize, offset: u64, width: Width) -> u64 {
        match (self.bar(number, offset, width), width, to_usize(offset)) {
            (None, ..) => width.mask(),
            // SAFETY: the port is the function's.
            (Some(bar), ..) if bar.kind.is_io() => unsafe { port(bar, offset).read(width) }.into(),
            (Some(bar), Width::Byte, at) => registers(bar).read::<u8>(at).into(),
            (Some(bar), Width::Word, at) => registers(bar).read::<u16>(at).into(),
            (Some(bar), Width::Dword, at) => registers(bar).read::<u32>(at).into(),
            (Some(bar), Width::Qword, at) => registers(bar).read(at),
        }
    }

    fn write_bar(&self, number: usize, offset: u64, width: Width, value: u64) {
        match (self.bar(number, offset, width), width, to_usize(offset)) {
            (None, ..) => {}
            // SAFETY: the port is the function's.
            (Some(bar), ..) if bar.kind.is_io() => unsafe {
                port(bar, offset).write(width, low32(value))
            },
            (Some(bar), Width::Byte, at) => registers(bar).write(at, hardtack_types::low8(value)),
            (Some(bar), Width::Word, at) => registers(bar).write(at, low16(value)),
            (Some(bar), Width::Dword, at) => registers(bar).write(at, low32(value)),
            (Some(bar), Width::Qword, at) => registers(bar).write(at, value),
        }
    }

    fn set_master(&self, is_master: bool) {
        // A driver may have reset the function through a register of its own.
        if low16(self.config.read(COMMAND.into()).into()) & (COMMAND_MEMORY | COMMAND_IO) == 0 {
            self.restore();
        }
        self.set_command(if is_master { COMMAND_MASTER } else { 0 });
    }

    fn can_reset_bus(&self) -> bool {
        self.bridge.is_some()
    }

    fn reset_bus(&self, is_asserted: bool) {
        let Some(bridge) = self.bridge else { return };
        let others = bridge.read(spec::BRIDGE_CONTROL) >> 16 & !spec::BRIDGE_CTL_BUS_RESET;
        let control = others | if is_asserted { spec::BRIDGE_CTL_BUS_RESET } else { 0 };
        // SAFETY: this only resets functions that have one owner.
        unsafe { bridge.write(spec::BRIDGE_CONTROL, Width::Word, control) };
    }

    fn restore(&self) {
        // SAFETY: these are the values that it had, and it decodes nothing while they are written.
        unsafe {
            self.config.write(COMMAND.into(), Width::Word, COMMAND_INTX_DISABLE.into());
            self.saved.iter().for_each(|&(at, width, value)| self.config.write(at, width, value));
        }
        self.set_command(0);
    }
}

/// The number, flags and address of each BAR, or of zeros where a function has none.
fn addresses(function: Function) -> impl Iterator<Item = (usize, Bar, u64)> {
    let count = if function.is_bridge() { 2 } else { BASE_ADDRESSES.len() };
    let mut registers =
        BASE_ADDRESSES.into_iter().take(count).map(move |at| function.read32(at)).enumerate();
    core::iter::from_fn(move || {
        let (number, low) = registers.next()?;
        let is_io = low & BASE_ADDRESS_SPACE_IO != 0;
        let flags =
            low & if is_io { spec::BASE_ADDRESS_IO_FLAGS } else { spec::BASE_ADDRESS_MEM_FLAGS };
        let kind = Bar { size: 0, flags };
        let high = if kind.is_64_bit() { registers.next()?.1 } else { 0 };
        Some((number, kind, join32(high, low & !flags)))
    })
}

fn memory_addresses(function: Function) -> impl Iterator<Item = u64> {
    addresses(function).filter(|(_, kind, _)| !kind.is_io()).map(|(.., base)| base)
}

/// PCI 3.0, 6.2.5.1.
fn size_bars(function: Function) -> Result<[Option<RealBar>; 6], Why> {
    let (command, old) =
        (function.read16(COMMAND), BASE_ADDRESSES.map(|at| (at, function.read32(at))));
    let mut bars = [None; 6];
    // SAFETY: it decodes nothing until its BARs are as they were.
    unsafe {
        function.write16(COMMAND, command & !(COMMAND_MEMORY | COMMAND_IO));
        BASE_ADDRESSES.into_iter().for_each(|at| function.write32(at, u32::MAX));
        for (number, kind, writable) in addresses(function).filter(|&(.., writable)| writable != 0)
        {
            let kind = Bar { size: 1 << writable.trailing_zeros(), ..kind };
            bars.get_mut(number)
                .into_iter()
                .for_each(|bar| *bar = Some(RealBar { kind, base: 0, is_alone: false }));
        }
        old.into_iter().for_each(|(at, value)| function.write32(at, value));
        function.write16(COMMAND, command);
    }
    for (number, _, base) in addresses(function) {
        match bars.get_mut(number) {
            // Firmware runs out of ports, and a function that has memory BARs too needs none.
            Some(bar) if base == 0 && bar.is_some_and(|bar| bar.kind.is_io()) => *bar = None,
            Some(Some(_)) if base == 0 => {
                return Err(
                    "the firmware gave one of its BARs no address: turn on decoding above 4G there",
                );
            }
            Some(Some(bar)) => bar.base = base,
            _ => {}
        }
    }
    Ok(bars)
}

fn extended_capability(config: ConfigSpace, id: u16) -> Option<u16> {
    let follow = |&at: &u16| {
        Some(low16((config.read(at) >> 20).into())).filter(|&next| next >= spec::CFG_SPACE_SIZE)
    };
    let mut offsets =
        core::iter::successors(Some(spec::CFG_SPACE_SIZE), follow).take(spec::MAX_EXT_CAPS);
    offsets.find(|&at| low16(config.read(at).into()) == id)
}

/// The control registers that set its BARs' sizes (PCI Express Base 4.0, 7.8.6).
fn resizable_bars(config: ConfigSpace) -> impl Iterator<Item = u16> {
    let first = extended_capability(config, spec::EXT_CAP_ID_REBAR)
        .map(|at| at.wrapping_add(spec::REBAR_CTRL));
    first.into_iter().flat_map(move |first| {
        let count = (config.read(first) >> spec::REBAR_CTRL_NBAR_SHIFT & 7).min(6);
        (first..).step_by(8).take(count as usize)
    })
}
