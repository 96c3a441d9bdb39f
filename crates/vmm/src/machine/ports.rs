//! The ports that every guest has.

use hardtack_manifest::layout::port;
use hardtack_types::Width;
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::pci::ConfigPorts;
use hardtack_vdev::uart;

pub(crate) enum Port {
    /// A register of the UART.
    Serial(u16),
    PciConfig,
    Chipset,
    /// An attached device's, or nobody's.
    Other,
}

impl Port {
    #[inline(always)]
    pub fn decode(port: u16, width: Width) -> Self {
        let serial = port.wrapping_sub(port::COM1);
        let is_pci = ConfigPorts::PORTS.contains(&port);
        if serial < uart::PORTS {
            Self::Serial(serial)
        } else if Chipset::claims(port) && (!is_pci || width == Width::Byte) {
            // The reset control register is a byte inside PCI's address port.
            Self::Chipset
        } else if is_pci {
            Self::PciConfig
        } else {
            Self::Other
        }
    }

    /// Whether no device can be attached at `port`.
    pub fn is_reserved(port: u16) -> bool {
        port == port::HYPERCALL_PAGE || !matches!(Self::decode(port, Width::Dword), Self::Other)
    }
}
