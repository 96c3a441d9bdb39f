//! The two functions of Intel's Q35 chipset that firmware looks for.
//!
//! Nothing here moves. OVMF puts ECAM, and both firmwares put the ACPI registers, exactly where
//! every guest has them, so the registers for those only have to read as firmware sets them.
//!
//! Internal to Hardtack's crates.

use hardtack_manifest::layout::{ECAM, port};
use hardtack_manifest::pci::vendor;
use hardtack_types::{Width, low32, pci};

use super::{ByteLanes, Identity};

mod spec {
    /// Intel 3 Series Express Chipset Family datasheet, 5.1.
    pub const MCH: u16 = 0x29c0;
    pub const PCIEXBAR: u8 = 0x60;
    pub const PCIEXBAR_ENABLE: u32 = 1 << 0;
    /// Intel I/O Controller Hub 9 datasheet, 13.1.
    pub const LPC: u16 = 0x2918;
    pub const CLASS_BRIDGE_ISA: [u8; 3] = [0x06, 0x01, 0];
    /// I/O, memory and bus mastering are always on.
    pub const LPC_COMMAND: u32 = 0b111;
    pub const PMBASE: u8 = 0x40;
    pub const PMBASE_IS_PORT: u32 = 1 << 0;
    pub const ACPI_CNTL: u8 = 0x44;
    /// With zeros below it, for an SCI on line 9.
    pub const ACPI_EN: u32 = 1 << 7;
}

/// A function of the chipset. It has no state, and ignores writes.
#[derive(Clone, Copy, Debug)]
pub enum Q35 {
    /// The memory controller hub, by whose ID OVMF knows the machine.
    HostBridge,
    /// The LPC bridge, behind which OVMF looks for the serial port.
    IsaBridge,
}

impl Q35 {
    /// Reads a configuration register.
    pub fn read_config(self, register: u16, width: Width) -> u64 {
        ByteLanes::new(register, width)
            .map_or(width.mask(), |lanes| lanes.extract(self.read(lanes.dword)))
    }

    fn read(self, dword: u8) -> u32 {
        let identity =
            |device, class| Identity { vendor: vendor::INTEL, device, class, revision: 2 };
        match (self, dword) {
            (Self::HostBridge, spec::PCIEXBAR) => low32(ECAM.start) | spec::PCIEXBAR_ENABLE,
            (Self::HostBridge, _) => identity(spec::MCH, pci::CLASS_BRIDGE_HOST).read(dword),
            (Self::IsaBridge, pci::COMMAND) => spec::LPC_COMMAND,
            (Self::IsaBridge, spec::PMBASE) => u32::from(port::PM1_EVENT) | spec::PMBASE_IS_PORT,
            (Self::IsaBridge, spec::ACPI_CNTL) => spec::ACPI_EN,
            (Self::IsaBridge, _) => identity(spec::LPC, spec::CLASS_BRIDGE_ISA).read(dword),
        }
    }
}
