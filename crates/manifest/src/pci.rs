//! The PCI functions that the host has drivers for. `hardtack doctor` looks for the same ones.

/// The class of network controllers.
pub const NETWORK: u8 = 0x02;
/// The class, subclass and interface of an AHCI controller.
pub const AHCI: [u8; 3] = [1, 6, 1];
/// Those of an NVMe controller.
pub const NVME: [u8; 3] = [1, 8, 2];

/// The [`virtio_kind`] of a NIC.
pub const VIRTIO_NET: u16 = 1;
/// That of a disk.
pub const VIRTIO_BLK: u16 = 2;

const INTEL: u16 = 0x8086;
/// Virtio 1.2, 4.1.2.
const VIRTIO: u16 = 0x1af4;
const TRANSITIONAL: u16 = 0x1000;
const MODERN: u16 = 0x1040;
const LAST_MODERN: u16 = 0x107f;

/// The kind of virtio device that has this vendor and device `id`, and this `subsystem` ID.
pub fn virtio_kind(id: (u16, u16), subsystem: impl FnOnce() -> u16) -> Option<u16> {
    match id {
        (VIRTIO, TRANSITIONAL..MODERN) => Some(subsystem()),
        (VIRTIO, device @ MODERN..=LAST_MODERN) => device.checked_sub(MODERN),
        _ => None,
    }
}

/// Intel's gigabit controllers with a copper port, in families that one driver treats alike.
#[derive(Clone, Copy, PartialEq)]
pub enum IntelNic {
    /// 82540, 82541, 82545 and 82546, on PCI and PCI-X.
    E1000,
    /// 82571 to 82573.
    E82571,
    /// 82574 and 82583.
    E82574,
    /// 82579, I217 and I218, whose MAC is in the chipset.
    Pch,
    /// The I219 of the Sunrise Point and Lewisburg chipsets.
    EarlyI219,
    /// Later ones.
    I219,
    /// 82576.
    Igb,
    /// 82580, I350, I210 and I211.
    LateIgb,
}

impl IntelNic {
    /// The family of the function with this vendor and device `id`.
    pub fn of(id: (u16, u16)) -> Option<Self> {
        let (INTEL, device) = id else { return None };
        Some(match device {
            0x100e..=0x1010 | 0x1013..=0x1018 | 0x101d | 0x101e | 0x1026 => Self::E1000,
            0x1076..=0x1079 | 0x107c | 0x108a | 0x1099 | 0x10b5 => Self::E1000,
            0x105e | 0x107d | 0x108b | 0x108c | 0x109a | 0x10a4 | 0x10b9 | 0x10bc | 0x10d5 => {
                Self::E82571
            }
            0x10d3 | 0x10f6 | 0x150c => Self::E82574,
            0x1502 | 0x1503 | 0x153a | 0x153b | 0x1559 | 0x155a | 0x15a0..=0x15a3 => Self::Pch,
            0x156f | 0x1570 | 0x15b7..=0x15b9 | 0x15d6..=0x15d8 | 0x15e3 => Self::EarlyI219,
            0x0d4c..=0x0d4f | 0x0d53 | 0x0d55 | 0x0dc5..=0x0dc8 | 0x15bb..=0x15be => Self::I219,
            0x15df..=0x15e2 | 0x15f4 | 0x15f5 | 0x15f9..=0x15fc | 0x1a1c..=0x1a1f => Self::I219,
            0x550a..=0x5511 | 0x57a0 | 0x57a1 | 0x57b3..=0x57ba => Self::I219,
            0x10c9 | 0x10e8 | 0x150a | 0x1526 => Self::Igb,
            0x150e | 0x1516 | 0x1521 | 0x1533..=0x1535 | 0x1539 | 0x157b => Self::LateIgb,
            _ => return None,
        })
    }

    /// Whether it has queues that are enabled one by one, with advanced descriptors.
    pub fn is_igb(self) -> bool {
        matches!(self, Self::Igb | Self::LateIgb)
    }

    /// What Linux calls its driver.
    pub fn name(self) -> &'static str {
        match self {
            Self::E1000 => "e1000",
            Self::Igb | Self::LateIgb => "igb",
            _ => "e1000e",
        }
    }
}
