//! The filter between a guest and a real function's configuration space and BARs.

use core::ops::Range;

use hardtack_types::{PAGE_SIZE, Width, low8, low16, low32, pci};

use super::bars::VirtualBar;
use super::capabilities::Capabilities;
use super::msi::VirtualMsi;
use super::msix::{self, VirtualMsix};
use super::{MAX_VECTORS, Physical, ResetMethod, Route, spec};
use crate::pci::ByteLanes;

const COMMAND_BITS: u16 =
    pci::COMMAND_IO | pci::COMMAND_MEMORY | pci::COMMAND_MASTER | pci::COMMAND_INTX_DISABLE;

/// A passed function. It has no interrupt pin and no expansion ROM.
pub struct Function<'a> {
    pub(super) physical: &'a dyn Physical,
    pub(super) capabilities: Capabilities,
    pub(super) bars: [Option<VirtualBar>; 6],
    /// How it is reset.
    pub reset: ResetMethod,
    /// Whether the guest has other functions in its slot.
    pub is_multifunction: bool,
    vectors: u16,
    command: u16,
    /// The cache line size and the latency timer, which have no effect.
    tuning: u16,
    interrupt_line: u8,
    power_state: u16,
    msi: Option<VirtualMsi>,
    msix: Option<VirtualMsix>,
}

impl<'a> Function<'a> {
    /// A function with at most `vectors` interrupts. It is of no use until [`Self::power_on`].
    pub fn new(physical: &'a dyn Physical, vectors: u16) -> Self {
        let capabilities = Capabilities::of(physical);
        let real = capabilities.msix.map(|at| msix::real_vectors(physical, at));
        let this = Self {
            physical,
            reset: ResetMethod::None,
            vectors: real
                .unwrap_or(capabilities.msi.is_some().into())
                .min(vectors)
                .min(MAX_VECTORS),
            capabilities,
            bars: physical.bars().map(|bar| bar.map(VirtualBar::new)),
            is_multifunction: false,
            command: 0,
            tuning: 0,
            interrupt_line: 0,
            power_state: 0,
            msi: None,
            msix: None,
        };
        Self { reset: this.best_reset(), ..this }
    }

    /// How many interrupts it has.
    pub fn vectors(&self) -> u16 {
        self.vectors
    }

    /// Whether it has an interrupt pin, and no message to use in place of that.
    pub fn needs_intx(&self) -> bool {
        let [_line, pin, ..] = self.physical.read_config(pci::INTERRUPT_LINE.into()).to_le_bytes();
        pin != 0 && self.capabilities.msi.or(self.capabilities.msix).is_none()
    }

    /// Ends its DMA, and so its interrupts.
    pub fn quiesce(&self) {
        self.physical.set_master(false);
    }

    /// Returns to the power-on state, after a [`Reset`](super::Reset).
    pub fn power_on(&mut self) {
        (self.command, self.tuning, self.interrupt_line, self.power_state) = (0, 0, 0, 0);
        self.bars.iter_mut().flatten().for_each(|bar| bar.address = bar.assigned);
        self.msi = self.capabilities.msi.map(|at| VirtualMsi::new(self.physical, at));
        self.msix =
            self.capabilities.msix.map(|at| VirtualMsix::new(self.physical, at, self.vectors));
    }

    /// The addresses or ports that a BAR decodes now.
    pub fn window(&self, bar: usize) -> Option<Range<u64>> {
        self.bars.get(bar)?.as_ref()?.window(self.command)
    }

    /// The pages of a BAR that must not be mapped, as offsets: those of the MSI-X table.
    pub fn trapped(&self, bar: usize) -> Range<u64> {
        let table = self.msix.as_ref().filter(|msix| msix.bar == bar).map(|msix| &msix.table);
        table.map_or(0..0, |table| {
            table.start & !(PAGE_SIZE - 1)..table.end.next_multiple_of(PAGE_SIZE)
        })
    }

    /// The BAR that decodes a port or an address, and the offset in it.
    pub fn decode(&self, is_port: bool, at: u64) -> Option<(usize, u64)> {
        self.bars.iter().enumerate().find_map(|(index, bar)| {
            let window = bar.filter(|bar| bar.kind.is_io() == is_port)?.window(self.command)?;
            window.contains(&at).then_some((index, at.wrapping_sub(window.start)))
        })
    }

    /// Reads in a BAR.
    pub fn read(&self, bar: usize, offset: u64, width: Width) -> u64 {
        match self.msix.as_ref().filter(|msix| touches(msix, bar, offset, width)) {
            Some(msix) => msix.read(offset, width),
            None => self.physical.read_bar(bar, offset, width),
        }
    }

    /// Writes in a BAR.
    pub fn write(&mut self, bar: usize, offset: u64, width: Width, value: u64, route: Route) {
        match self.msix.as_mut().filter(|msix| touches(msix, bar, offset, width)) {
            Some(msix) => msix.write(self.physical, offset, width, value, route),
            None => self.physical.write_bar(bar, offset, width, value),
        }
    }

    /// Reads configuration space.
    pub fn read_config(&self, register: u16, width: Width) -> u64 {
        let lanes =
            ByteLanes::new(register % 4, width).filter(|_| register < spec::CFG_SPACE_EXP_SIZE);
        lanes.map_or(width.mask(), |lanes| lanes.extract(self.read_dword(register & !3)))
    }

    /// Writes configuration space. Its [windows](Self::window) may have moved afterwards.
    pub fn write_config(&mut self, register: u16, width: Width, value: u64, route: Route) {
        let Some(lanes) = ByteLanes::new(register, width) else { return };
        if self.capabilities.is_open(register) {
            return self.physical.write_config(register, width, low32(value));
        }
        let value = lanes.merge(self.read_dword(lanes.dword.into()), value);
        match lanes.dword {
            pci::COMMAND => {
                self.command = low16(value.into()) & COMMAND_BITS;
                self.physical.set_master(self.command & pci::COMMAND_MASTER != 0);
            }
            spec::CACHE_LINE_SIZE => self.tuning = low16(value.into()),
            pci::INTERRUPT_LINE => self.interrupt_line = low8(value.into()),
            ..pci::STD_HEADER_SIZEOF => {
                if let Some((index, is_upper)) = self.bar_at(lanes.dword)
                    && let Some(Some(bar)) = self.bars.get_mut(index)
                {
                    bar.write(is_upper, value);
                }
            }
            dword => self.write_capability(dword.into(), value, route),
        }
    }

    /// The BAR that a register belongs to, and whether it is the upper half.
    fn bar_at(&self, register: u8) -> Option<(usize, bool)> {
        let index = pci::BASE_ADDRESSES.iter().position(|&at| at == register)?;
        let is_wide = |&index: &usize| matches!(self.bars.get(index), Some(Some(bar)) if bar.kind.is_64_bit());
        Some(index.checked_sub(1).filter(is_wide).map_or((index, false), |lower| (lower, true)))
    }

    fn read_dword(&self, register: u16) -> u32 {
        let real = || self.physical.read_config(register);
        match u8::try_from(register) {
            Ok(pci::COMMAND) => {
                real() & u32::from(!pci::STATUS_INTERRUPT) << 16 | u32::from(self.command)
            }
            Ok(spec::CACHE_LINE_SIZE) => {
                let header_type = if self.is_multifunction { pci::HEADER_TYPE_MFD } else { 0 };
                u32::from(header_type) << 16 | u32::from(self.tuning)
            }
            Ok(register @ pci::BASE_ADDRESS_0..=spec::BASE_ADDRESS_5) => {
                let read = |(index, is_upper): (usize, _)| {
                    Some(self.bars.get(index)?.as_ref()?.read(is_upper))
                };
                self.bar_at(register).and_then(read).unwrap_or(0)
            }
            Ok(spec::CARDBUS_CIS | spec::ROM_ADDRESS) => 0,
            Ok(pci::INTERRUPT_LINE) => self.interrupt_line.into(),
            _ => self.read_capability(register, real()),
        }
    }

    fn read_capability(&self, register: u16, real: u32) -> u32 {
        let Capabilities { power, express, .. } = self.capabilities;
        if is_at(register, power, 0) {
            real & !(u32::from(spec::PM_CAP_PME_MASK) << 16)
        } else if is_at(register, power, pci::PM_CTRL) {
            (spec::PM_CTRL_NO_SOFT_RESET | self.power_state).into()
        } else if is_at(register, express, 0) {
            // The guest has no port above it.
            let is_endpoint =
                low16((real >> 16).into()) & pci::EXP_FLAGS_TYPE == spec::EXP_TYPE_ENDPOINT;
            real | if is_endpoint { u32::from(spec::EXP_TYPE_RC_END) << 16 } else { 0 }
        } else if is_at(register, express, pci::EXP_DEVCAP) {
            real & !pci::EXP_DEVCAP_FLR
        } else if let Some(msix) = self.msix.as_ref().filter(|msix| msix.at == register) {
            msix.read_control(real)
        } else {
            let copy = self.msi.as_ref().and_then(|msi| msi.read(register, real));
            copy.unwrap_or_else(|| self.capabilities.filter(register, real))
        }
    }

    fn write_capability(&mut self, register: u16, value: u32, route: Route) {
        let Capabilities { power, express, .. } = self.capabilities;
        if is_at(register, power, pci::PM_CTRL) {
            self.power_state = low16(value.into()) & pci::PM_CTRL_STATE_MASK;
        } else if is_at(register, express, pci::EXP_DEVCTL) {
            let real = low16(self.physical.read_config(register).into());
            let control = device_control(real, low16(value.into()));
            self.physical.write_config(register, Width::Word, control.into());
        } else if let Some(msix) = self.msix.as_mut().filter(|msix| msix.at == register) {
            msix.write_control(self.physical, value, route);
        } else if let Some(msi) = &mut self.msi {
            msi.write(self.physical, register, value, route);
        }
    }
}

fn is_at(register: u16, capability: Option<u16>, offset: u8) -> bool {
    capability.is_some_and(|at| at.wrapping_add(offset.into()) == register)
}

fn touches(msix: &VirtualMsix, bar: usize, offset: u64, width: Width) -> bool {
    msix.bar == bar
        && offset < msix.table.end
        && offset.saturating_add(width.bytes().into()) > msix.table.start
}

/// PCI Express's Device Control with the two fields that drivers change for their devices' errata.
/// A read request is kept no smaller than a payload, which the firmware chose for the whole link.
fn device_control(real: u16, wanted: u16) -> u16 {
    let smallest = (real & spec::EXP_DEVCTL_PAYLOAD) << spec::EXP_DEVCTL_PAYLOAD_TO_READRQ;
    let kept =
        real & !(spec::EXP_DEVCTL_READRQ | spec::EXP_DEVCTL_RELAX_EN | pci::EXP_DEVCTL_BCR_FLR);
    kept | wanted & spec::EXP_DEVCTL_RELAX_EN | (wanted & spec::EXP_DEVCTL_READRQ).max(smallest)
}
