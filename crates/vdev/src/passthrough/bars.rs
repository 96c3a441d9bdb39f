//! A passed function's BARs, at addresses of the guest's choosing.

use core::ops::Range;

use hardtack_manifest::layout::{self, PCI_SLOT_STRIDE, PCI_WINDOW, slot};
use hardtack_types::{MIB, PAGE_SIZE, high32, join32, low32, pci};

use super::Function;

/// The ports that BARs start at, as on a PC.
const PORT_WINDOW: Range<u64> = 0xc000..0x1_0000;
/// A 64-bit BAR that is larger starts above RAM.
const MAX_LOW_SIZE: u64 = 16 * MIB;

/// What kind of BAR a function has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bar {
    /// A power of two.
    pub size: u64,
    /// The read-only bits below its address.
    pub flags: u32,
}

impl Bar {
    /// Whether it decodes ports.
    pub fn is_io(self) -> bool {
        self.flags & pci::BASE_ADDRESS_SPACE_IO != 0
    }

    /// Whether it takes two registers.
    pub fn is_64_bit(self) -> bool {
        !self.is_io() && self.flags & pci::BASE_ADDRESS_MEM_TYPE_64 != 0
    }
}

/// The guest's copy of a BAR.
#[derive(Clone, Copy)]
pub(super) struct VirtualBar {
    /// In memory it is at least a page, so that it can be mapped wherever the guest puts it.
    pub kind: Bar,
    pub address: u64,
    /// Its address at power-on.
    pub assigned: u64,
}

impl VirtualBar {
    pub fn new(real: Bar) -> Self {
        let size = if real.is_io() { real.size } else { real.size.max(PAGE_SIZE) };
        Self { kind: Bar { size, ..real }, address: 0, assigned: 0 }
    }

    pub fn read(&self, is_upper: bool) -> u32 {
        if is_upper { high32(self.address) } else { low32(self.address) | self.kind.flags }
    }

    pub fn write(&mut self, is_upper: bool, value: u32) {
        let (high, low) = (high32(self.address), low32(self.address));
        let address = if is_upper { join32(value, low) } else { join32(high, value) };
        self.address = address & self.kind.size.wrapping_neg();
    }

    /// What it decodes, if the `command` register lets it. Zero means no address, as it does in QEMU.
    pub fn window(&self, command: u16) -> Option<Range<u64>> {
        let enable = if self.kind.is_io() { pci::COMMAND_IO } else { pci::COMMAND_MEMORY };
        let end = self.address.checked_add(self.kind.size)?;
        (command & enable != 0 && self.address != 0).then_some(self.address..end)
    }
}

/// Gives each BAR its address at power-on, as firmware would in a guest with `memory` bytes. Returns
/// whether all have fitted.
pub fn assign_addresses(functions: &mut [Function], memory: u64) -> bool {
    const AFTER_SLOTS: u64 = PCI_WINDOW.start + PCI_SLOT_STRIDE * slot::COUNT as u64;
    let (mut ports, mut low) = (PORT_WINDOW, AFTER_SLOTS..PCI_WINDOW.end);
    let mut high = layout::pci_wide_window(memory);
    // The largest go first, so that aligning the rest wastes nothing. The low windows are best
    // aligned at their ends. The high one fills from its start, as the CPU may not reach its end.
    for size in (0..u64::BITS).rev().map(|order| 1u64 << order) {
        let bars = functions.iter_mut().flat_map(|function| function.bars.iter_mut().flatten());
        for bar in bars.filter(|bar| bar.kind.size == size) {
            let taken = if bar.kind.is_io() {
                take_last(&mut ports, size)
            } else if bar.kind.is_64_bit() && size > MAX_LOW_SIZE {
                take_first(&mut high, size)
            } else {
                take_last(&mut low, size)
            };
            let Some(address) = taken else { return false };
            bar.assigned = address;
        }
    }
    true
}

fn take_first(free: &mut Range<u64>, size: u64) -> Option<u64> {
    let start = free.start.checked_next_multiple_of(size)?;
    free.start = start.checked_add(size).filter(|&end| end <= free.end)?;
    Some(start)
}

fn take_last(free: &mut Range<u64>, size: u64) -> Option<u64> {
    let start = free.end.checked_sub(size)? & size.wrapping_neg();
    free.end = Some(start).filter(|&start| start >= free.start)?;
    Some(start)
}
