//! The type 0 configuration header (PCI 3.0, 6.1).

use core::ops::Range;

use hardtack_manifest::layout::{PCI_SLOT_STRIDE, PCI_WINDOW, irq};
use hardtack_types::{Width, high32, join32, low8, low16, low32};

use super::Lanes;
use super::spec::{self, Command, Status, class, header};

/// What a function says it is. Its subsystem IDs repeat its own.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub vendor: u16,
    pub device: u16,
    pub class: u32,
    pub revision: u8,
}

impl Identity {
    fn read(self, dword: u16) -> u32 {
        match dword {
            header::ID | header::SUBSYSTEM => u32::from(self.device) << 16 | u32::from(self.vendor),
            header::REVISION_CLASS => self.class << 8 | u32::from(self.revision),
            _ => 0,
        }
    }
}

/// The function that tells a guest that the bus is real. It has no state, and ignores writes.
#[derive(Clone, Copy, Debug)]
pub struct HostBridge;

impl HostBridge {
    /// Where it sits.
    pub const SLOT: u8 = 0;

    const IDENTITY: Identity = Identity {
        vendor: spec::HOST_BRIDGE_VENDOR,
        device: spec::HOST_BRIDGE_DEVICE,
        class: class::HOST_BRIDGE,
        revision: 0,
    };

    /// Reads a configuration register.
    pub fn read_config(self, register: u16, width: Width) -> u64 {
        Lanes::new(register, width)
            .map_or(width.mask(), |lanes| lanes.extract(Self::IDENTITY.read(lanes.dword)))
    }
}

/// The header of a function with INTA, a capability list that starts at [`header::END`], and one
/// 64-bit memory BAR of `BAR_SIZE` bytes.
#[derive(Clone, Debug)]
pub struct Header<const BAR_SIZE: u64> {
    identity: Identity,
    command: Command,
    bar: u64,
    interrupt_line: u8,
}

impl<const BAR_SIZE: u64> Header<BAR_SIZE> {
    const BAR_BITS: u64 = {
        assert!(BAR_SIZE.is_power_of_two() && BAR_SIZE <= PCI_SLOT_STRIDE);
        !(BAR_SIZE - 1)
    };

    /// The header as firmware would have left it.
    pub fn new(identity: Identity, slot: u8) -> Self {
        let bar = PCI_WINDOW.start.saturating_add(PCI_SLOT_STRIDE.saturating_mul(slot.into()));
        Self { identity, command: Command::MEMORY, bar, interrupt_line: irq::pci(slot) }
    }

    /// Reads a dword. `interrupting` is the function's request, before INTx disable.
    pub fn read(&self, dword: u16, interrupting: bool) -> u32 {
        match dword {
            header::COMMAND_STATUS => {
                let mut status = Status::CAPABILITIES;
                status.set(Status::INTERRUPT, interrupting);
                u32::from(status.bits()) << 16 | u32::from(self.command.bits())
            }
            header::BAR0 => low32(self.bar) | spec::BAR_MEMORY_64,
            header::BAR1 => high32(self.bar),
            header::CAPABILITIES => header::END.into(),
            header::INTERRUPT => u32::from_le_bytes([self.interrupt_line, spec::PIN_INTA, 0, 0]),
            _ => self.identity.read(dword),
        }
    }

    /// Writes a dword. No bit is write-one-to-clear, so a narrower write can merge with a read.
    pub fn write(&mut self, dword: u16, value: u32) {
        match dword {
            header::COMMAND_STATUS => {
                self.command = Command::from_bits_truncate(low16(value.into()));
            }
            header::BAR0 => self.bar = join32(high32(self.bar), value) & Self::BAR_BITS,
            header::BAR1 => self.bar = join32(value, low32(self.bar)),
            header::INTERRUPT => self.interrupt_line = low8(value.into()),
            _ => {}
        }
    }

    /// The addresses that the BAR decodes.
    pub fn window(&self) -> Option<Range<u64>> {
        let end = self.bar.checked_add(BAR_SIZE)?;
        self.command.contains(Command::MEMORY).then_some(self.bar..end)
    }

    /// Whether the function may reach memory, which includes sending a message.
    pub fn is_bus_master(&self) -> bool {
        self.command.contains(Command::BUS_MASTER)
    }

    /// Whether the function may drive its interrupt pin.
    pub fn allows_intx(&self) -> bool {
        !self.command.contains(Command::INTX_DISABLE)
    }
}
