//! The type 0 configuration header (PCI 3.0, 6.1).

use core::ops::Range;

use hardtack_manifest::layout::{PCI_SLOT_STRIDE, PCI_WINDOW, irq};
use hardtack_types::snapshot;
use hardtack_types::{Width, high32, join32, low8, low16, low32, pci};

use super::ByteLanes;

/// The bits of the command register that a function implements (6.2.2).
const COMMAND_BITS: u16 = pci::COMMAND_MEMORY | pci::COMMAND_MASTER | pci::COMMAND_INTX_DISABLE;

/// A function's IDs and class code. Its subsystem IDs repeat its vendor and device IDs.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub vendor: u16,
    pub device: u16,
    pub class: [u8; 3],
    pub revision: u8,
}

impl Identity {
    pub(super) fn read(self, dword: u8) -> u32 {
        let [class, subclass, interface] = self.class;
        match dword {
            pci::VENDOR_ID | pci::SUBSYSTEM_VENDOR_ID => join16(self.device, self.vendor),
            pci::CLASS_REVISION => u32::from_be_bytes([class, subclass, interface, self.revision]),
            _ => 0,
        }
    }
}

fn join16(high: u16, low: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

/// The host bridge, by which a guest detects that there is a PCI bus. It has no state, and ignores
/// writes.
#[derive(Clone, Copy, Debug)]
pub struct HostBridge;

impl HostBridge {
    /// Its slot on bus 0.
    pub const SLOT: u8 = 0;

    /// Red Hat's IDs for a generic virtual host bridge, for which no kernel has a driver or a
    /// quirk.
    const IDENTITY: Identity =
        Identity { vendor: 0x1b36, device: 0x0008, class: pci::CLASS_BRIDGE_HOST, revision: 0 };

    /// Reads a configuration register.
    pub fn read_config(self, register: u16, width: Width) -> u64 {
        ByteLanes::new(register, width)
            .map_or(width.mask(), |lanes| lanes.extract(Self::IDENTITY.read(lanes.dword)))
    }
}

/// The header of a function with INTA, a capability list that starts right after the header, and
/// one 64-bit memory BAR of `BAR_SIZE` bytes.
#[derive(Clone, Debug)]
pub struct Header<const BAR_SIZE: u64> {
    identity: Identity,
    command: u16,
    bar: u64,
    interrupt_line: u8,
}

snapshot!([const BAR_SIZE: u64] Header<BAR_SIZE> { command, bar, interrupt_line; identity });

impl<const BAR_SIZE: u64> Header<BAR_SIZE> {
    const BAR_BITS: u64 = {
        assert!(BAR_SIZE.is_power_of_two() && BAR_SIZE <= PCI_SLOT_STRIDE);
        !(BAR_SIZE - 1)
    };

    /// The header as firmware would have left it.
    pub fn new(identity: Identity, slot: u8) -> Self {
        let bar = PCI_WINDOW.start.saturating_add(PCI_SLOT_STRIDE.saturating_mul(slot.into()));
        Self { identity, command: pci::COMMAND_MEMORY, bar, interrupt_line: irq::pci(slot) }
    }

    /// Reads a dword. `interrupting` is the function's request, before INTx disable.
    pub fn read(&self, dword: u8, interrupting: bool) -> u32 {
        match dword {
            pci::COMMAND => {
                let interrupt = if interrupting { pci::STATUS_INTERRUPT } else { 0 };
                join16(pci::STATUS_CAP_LIST | interrupt, self.command)
            }
            pci::BASE_ADDRESS_0 => low32(self.bar) | pci::BASE_ADDRESS_MEM_TYPE_64,
            pci::BASE_ADDRESS_1 => high32(self.bar),
            pci::CAPABILITY_LIST => pci::STD_HEADER_SIZEOF.into(),
            pci::INTERRUPT_LINE => {
                u32::from_le_bytes([self.interrupt_line, pci::INTERRUPT_PIN_INTA, 0, 0])
            }
            _ => self.identity.read(dword),
        }
    }

    /// Writes a dword. No bit is write-one-to-clear, so a narrower write can merge with a read.
    pub fn write(&mut self, dword: u8, value: u32) {
        match dword {
            pci::COMMAND => self.command = low16(value.into()) & COMMAND_BITS,
            pci::BASE_ADDRESS_0 => self.bar = join32(high32(self.bar), value) & Self::BAR_BITS,
            pci::BASE_ADDRESS_1 => self.bar = join32(value, low32(self.bar)),
            pci::INTERRUPT_LINE => self.interrupt_line = low8(value.into()),
            _ => {}
        }
    }

    /// The addresses that the BAR decodes.
    pub fn window(&self) -> Option<Range<u64>> {
        let end = self.bar.checked_add(BAR_SIZE)?;
        (self.command & pci::COMMAND_MEMORY != 0).then_some(self.bar..end)
    }

    /// Whether the function may do DMA, which includes sending an MSI.
    pub fn is_bus_master(&self) -> bool {
        self.command & pci::COMMAND_MASTER != 0
    }

    /// Whether the function may drive its interrupt pin.
    pub fn allows_intx(&self) -> bool {
        self.command & pci::COMMAND_INTX_DISABLE == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header() -> Header<0x4000> {
        Header::new(Identity { vendor: 1, device: 2, class: [0, 0, 3], revision: 4 }, 10)
    }

    #[test]
    fn it_powers_on_as_firmware_would_leave_it() {
        let header = header();
        assert_eq!(header.window(), Some(0xc00a_0000..0xc00a_4000));
        assert_eq!(header.read(0x04, false), 0x0010_0002);
        assert_eq!(header.read(0x3c, false), 0x0100 | 18);
    }

    #[test]
    fn the_bar_is_sized_and_moved() {
        let mut header = header();
        for dword in (0x10..0x28).step_by(4).chain([0x30]) {
            header.write(dword, !0);
        }
        let bars = [0x10, 0x14, 0x18, 0x30].map(|dword| header.read(dword, false));
        assert_eq!(bars, [0xffff_c004, !0, 0, 0]);
        assert_eq!(header.window(), None, "its end would wrap");

        header.write(0x10, 0x8123);
        header.write(0x14, 2);
        assert_eq!(header.window(), Some(0x2_0000_8000..0x2_0000_c000));
        header.write(0x04, 0);
        assert_eq!(header.window(), None);
    }

    #[test]
    fn only_implemented_command_bits_stick() {
        let mut header = header();
        header.write(0x04, !0);
        assert_eq!(header.read(0x04, true), 0x0018_0406);
    }

    #[test]
    fn the_host_bridge_has_one_function_no_bar_and_no_extended_space() {
        assert_eq!(HostBridge.read_config(0x0e, Width::Byte), 0);
        assert_eq!(HostBridge.read_config(0x10, Width::Dword), 0);
        assert_eq!(HostBridge.read_config(0x100, Width::Dword), 0xffff_ffff);
    }
}
