//! Taking a PCI function over from the firmware, or from the kernel before.
//!
//! BARs and bridge windows stay where they were put.

#![expect(unsafe_code, reason = "writes configuration space")]

use core::ops::Range;

use hardtack_cpu::ApicId;
use hardtack_mmu::Extent;
use hardtack_types::pci::*;
use hardtack_types::{join32, low8, to_usize};

use crate::platform::{Clock, Function, Interrupt, Machine};
use crate::registers::Registers;
use crate::{Error, delay};

/// How long a function needs to enter or leave D3hot (PCI Power Management 1.2).
const D3_DELAY_MILLIS: u64 = 10;

fn disable_link_aspm(function: Function) {
    let change = |old| old & !EXP_LNKCTL_ASPMC;
    // SAFETY: this only keeps the link awake.
    unsafe { change_capability(function, CAP_ID_EXP, EXP_LNKCTL, change) };
}

/// Sets a PCI Express function's completion timeout to at least 16 ms.
pub(crate) fn set_completion_timeout_16_ms(function: Function) {
    let change = |old| old & !EXP_DEVCTL2_COMP_TIMEOUT | EXP_DEVCTL2_COMP_TIMEOUT_16_TO_55_MS;
    // SAFETY: this only sets a timeout.
    unsafe { change_capability(function, CAP_ID_EXP, EXP_DEVCTL2, change) };
}

/// Limits a PCI-X function's memory reads to 2 KiB each.
pub(crate) fn limit_pcix_reads_to_2_kib(function: Function) {
    let change = |old: u16| old & !X_CMD_MAX_READ | (old & X_CMD_MAX_READ).min(X_CMD_READ_2K);
    // SAFETY: this only shortens the function's bursts.
    unsafe { change_capability(function, CAP_ID_PCIX, X_CMD, change) };
}

/// The machine's PCI functions, while the boot CPU hands them to drivers.
pub struct Bus<'a> {
    machine: &'a Machine,
    cpu: ApicId,
    windows: heapless::Vec<Extent, 64>,
}

pub(crate) fn capability(function: Function, wanted: u8) -> Option<u8> {
    function.capabilities().find(|&(id, _)| id == wanted).map(|(_, at)| at)
}

/// Changes the word at `offset` in a function's capability `id`, if it has that.
///
/// # Safety
/// The change must not make the function decode or write memory that it does not own.
unsafe fn change_capability(function: Function, id: u8, offset: u8, change: fn(u16) -> u16) {
    if let Some(at) = capability(function, id).and_then(|at| at.checked_add(offset)) {
        // SAFETY: the caller's promise.
        unsafe { function.write16(at, change(function.read16(at))) };
    }
}

impl<'a> Bus<'a> {
    /// A bus for drivers that are to run on `cpu`.
    pub fn new(machine: &'a Machine, cpu: ApicId) -> Self {
        Self { machine, cpu, windows: heapless::Vec::new() }
    }

    /// The MMIO ranges that the drivers use, which their address space must map as device memory.
    pub fn windows(&self) -> &[Extent] {
        &self.windows
    }

    /// Whether paused guests wait for this boot.
    #[cfg(feature = "storage")]
    pub(crate) fn follows_handover(&self) -> bool {
        self.machine.follows_handover()
    }

    pub(crate) fn clock(&self) -> Clock {
        self.machine.clock()
    }

    /// Puts a function in D0 and turns on its memory decoding, with no DMA and no interrupts.
    pub(crate) fn enable(&self, function: Function) {
        self.enable_bridges(function, COMMAND_MEMORY);
        // SAFETY: the function can only decode the addresses that the firmware gave it.
        unsafe {
            if let Some(at) = capability(function, CAP_ID_PM).map(|at| at.wrapping_add(PM_CTRL))
                && function.read16(at) & PM_CTRL_STATE_MASK != 0
            {
                // Leaving D3 may reset it.
                let bars = BASE_ADDRESSES.map(|bar| (bar, function.read32(bar)));
                function.write16(at, 0);
                delay(&self.clock(), D3_DELAY_MILLIS);
                bars.into_iter().for_each(|(bar, value)| function.write32(bar, value));
            }
            function.write16(COMMAND, COMMAND_MEMORY | COMMAND_INTX_DISABLE);
            for at in
                [CAP_ID_MSI, CAP_ID_MSIX].into_iter().filter_map(|id| capability(function, id))
            {
                function.write16(at | CAP_FLAGS, 0);
            }
        }
    }

    /// Takes a function through D3, after which it is as [`enable`](Self::enable) leaves it.
    pub(crate) fn cycle_power(&self, function: Function) {
        // SAFETY: in D3 it neither decodes memory nor does DMA.
        unsafe { change_capability(function, CAP_ID_PM, PM_CTRL, |_| PM_CTRL_D3HOT) };
        delay(&self.clock(), D3_DELAY_MILLIS);
        self.enable(function);
    }

    /// Keeps a function's PCIe link out of L0s and L1. Its own end must go first, then the
    /// bridge's.
    pub(crate) fn disable_aspm(&self, function: Function) {
        disable_link_aspm(function);
        if let Some(bridge) = self.bridges(function).last() {
            disable_link_aspm(bridge);
        }
    }

    /// Lets a function do DMA. It must have been reset, or it would resume its last driver's.
    pub(crate) fn enable_bus_master(&self, function: Function) {
        self.enable_bridges(function, COMMAND_MASTER);
        // SAFETY: the function knows no address but those that its driver will give it.
        unsafe { function.write16(COMMAND, function.read16(COMMAND) | COMMAND_MASTER) };
    }

    /// The bridges on the way to a function, from the root on.
    fn bridges(&self, function: Function) -> impl Iterator<Item = Function> {
        // Bridges come before what is behind them.
        let before = self.machine.pci().take_while(move |&other| other != function);
        before.filter(move |bridge| bridge.leads_to(function))
    }

    /// Sets `bits` in the command register of each bridge on the way to a function.
    pub(crate) fn enable_bridges(&self, function: Function, bits: u16) {
        for bridge in self.bridges(function) {
            // SAFETY: a bridge only forwards what the functions behind it are allowed to do.
            unsafe { bridge.write16(COMMAND, bridge.read16(COMMAND) | bits) };
        }
    }

    /// Maps `len` bytes from `offset` in memory BAR number `bar`.
    pub(crate) fn map(
        &mut self,
        function: Function,
        bar: u8,
        offset: u32,
        len: usize,
    ) -> Result<Registers, Error> {
        let read = |index: usize| BASE_ADDRESSES.get(index).map_or(0, |&at| function.read32(at));
        let low = read(bar.into());
        let is_64_bit = low & BASE_ADDRESS_MEM_TYPE_64 != 0;
        let high = if is_64_bit { read(usize::from(bar).wrapping_add(1)) } else { 0 };
        let base = join32(high, low & !0xf);
        if base == 0 || low & BASE_ADDRESS_SPACE_IO != 0 {
            return Err("the firmware gave its registers no address".into());
        }
        let start = base.saturating_add(offset.into());
        let range = start..start.saturating_add(len as u64);
        self.machine.map_device(range.clone())?;
        self.add_window(range)?;
        // SAFETY: the addresses are the function's. The boot map has them, and the driver's address
        // space maps `windows`.
        Ok(unsafe { Registers::new(to_usize(start), len) })
    }

    /// Lets a function's driver reach its configuration space after the boot.
    pub(crate) fn map_config_space(&mut self, function: Function) -> Result<(), Error> {
        function.window().map_or(Ok(()), |window| self.add_window(window))
    }

    fn add_window(&mut self, range: Range<u64>) -> Result<(), Error> {
        let full = "too many other devices have their registers mapped: remove one";
        self.windows.push(Extent::covering(range)).map_err(|_| full.into())
    }

    /// Whether a function has MSI or MSI-X on.
    pub(crate) fn is_msi_enabled(function: Function) -> bool {
        let is_on = |id, enable: u16| {
            capability(function, id).is_some_and(|at| function.read16(at | CAP_FLAGS) & enable != 0)
        };
        is_on(CAP_ID_MSI, MSI_FLAGS_ENABLE) || is_on(CAP_ID_MSIX, MSIX_FLAGS_ENABLE)
    }

    /// Gives a function an MSI, or else tries to route its INTx.
    pub(crate) fn enable_interrupt(&self, function: Function) -> Option<Interrupt> {
        let interrupt = Interrupt::new(self.cpu)?;
        let Some(at) = capability(function, CAP_ID_MSI) else {
            self.machine.route_intx(function.read8(INTERRUPT_LINE), &interrupt);
            // SAFETY: this lets it interrupt, and nothing else.
            unsafe { function.write16(COMMAND, function.read16(COMMAND) & !COMMAND_INTX_DISABLE) };
            return Some(interrupt);
        };
        let control = function.read16(at | CAP_FLAGS);
        let (address, data) = self.machine.route_msi(function, &interrupt);
        let high = (control & MSI_FLAGS_64BIT != 0).then_some(0);
        let mask = (control & MSI_FLAGS_MASKBIT != 0).then_some(0);
        let values = [Some(address), high, Some(data.into()), mask].into_iter().flatten();
        // SAFETY: the message is an interrupt of the function's own.
        unsafe {
            let offsets = (at.saturating_add(MSI_ADDRESS_LO)..=u8::MAX).step_by(4);
            offsets.zip(values).for_each(|(offset, value)| function.write32(offset, value));
            function.write16(at | CAP_FLAGS, MSI_FLAGS_ENABLE);
        }
        Some(interrupt)
    }

    /// Turns MSI-X on, with an interrupt in its first entry.
    pub(crate) fn enable_msix(&mut self, function: Function) -> Result<Option<Interrupt>, Error> {
        let Some((at, interrupt)) = capability(function, CAP_ID_MSIX).zip(Interrupt::new(self.cpu))
        else {
            return Ok(None);
        };
        let table = function.read32(at.wrapping_add(MSIX_TABLE));
        let bar = low8((table & MSIX_TABLE_BIR).into());
        let entry = self.map(function, bar, table & !MSIX_TABLE_BIR, MSIX_ENTRY_SIZE)?;
        // SAFETY: its driver points no event at any entry but the first.
        unsafe { function.write16(at | CAP_FLAGS, MSIX_FLAGS_ENABLE) };
        // Some functions let the table be written only now, and an entry only while it is masked.
        let (address, data) = self.machine.route_msi(function, &interrupt);
        entry.write(MSIX_ENTRY_VECTOR_CTRL, MSIX_ENTRY_CTRL_MASKBIT);
        entry.write::<u32>(MSIX_ENTRY_LOWER_ADDR, address);
        entry.write::<u32>(MSIX_ENTRY_UPPER_ADDR, 0);
        entry.write::<u32>(MSIX_ENTRY_DATA, data.into());
        entry.write::<u32>(MSIX_ENTRY_VECTOR_CTRL, 0);
        Ok(Some(interrupt))
    }
}
