//! Intel's Ethernet controllers, by the device IDs of Linux's e1000, e1000e, igb and igc.

use super::vendor::INTEL;

/// The design of a controller with a copper port, oldest first within each of Linux's drivers.
/// Internal to Hardtack's crates.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IntelMac {
    E82540,
    E82541,
    E82545,
    E82546,
    E82571,
    E82572,
    E82573,
    E82574,
    E82583,
    /// 82579. From here to [`Ptp`](Self::Ptp) the MAC is in the chipset, and is named after it.
    Pch2,
    /// Lynx Point: I217 and I218.
    Lpt,
    /// Sunrise Point, the first with an I219, and the later chipsets of its design.
    Spt,
    /// Cannon, Ice and Comet Lake.
    Cnp,
    /// Tiger Lake.
    Tgp,
    /// Alder and Raptor Lake.
    Adp,
    /// Meteor, Lunar and Arrow Lake.
    Mtp,
    /// Panther and Nova Lake.
    Ptp,
    E82576,
    E82580,
    I350,
    /// Also the I211.
    I210,
    /// Also the I220.
    I225,
    /// Also the I221.
    I226,
}

impl IntelMac {
    /// The MAC type of the function with this vendor and device `id`.
    pub fn of(id: (u16, u16)) -> Option<Self> {
        let (INTEL, device) = id else { return None };
        Some(match device {
            0x100e | 0x1015..=0x1017 | 0x101e => Self::E82540,
            0x1013 | 0x1014 | 0x1018 | 0x1076..=0x1078 | 0x107c => Self::E82541,
            0x100f | 0x1026 => Self::E82545,
            0x1010 | 0x101d | 0x1079 | 0x108a | 0x1099 | 0x10b5 => Self::E82546,
            0x105e | 0x10a4 | 0x10bc | 0x10d5 => Self::E82571,
            0x107d | 0x10b9 => Self::E82572,
            0x108b | 0x108c | 0x109a => Self::E82573,
            0x10d3 | 0x10f6 => Self::E82574,
            0x150c => Self::E82583,
            0x1502 | 0x1503 => Self::Pch2,
            0x153a | 0x153b | 0x1559 | 0x155a | 0x15a0..=0x15a3 => Self::Lpt,
            0x156f | 0x1570 | 0x15b7..=0x15b9 | 0x15d6..=0x15d8 | 0x15e3 => Self::Spt,
            0x0d53 | 0x0d55 => Self::Spt,
            0x0d4c..=0x0d4f | 0x15bb..=0x15be | 0x15df..=0x15e2 => Self::Cnp,
            0x15f4 | 0x15f5 | 0x15f9..=0x15fc => Self::Tgp,
            0x0dc5..=0x0dc8 | 0x1a1c..=0x1a1f | 0x550c | 0x550d => Self::Adp,
            0x550a | 0x550b | 0x550e..=0x5511 | 0x57a0 | 0x57a1 => Self::Mtp,
            0x57b3..=0x57ba => Self::Ptp,
            0x10c9 | 0x10e8 | 0x150a | 0x1526 => Self::E82576,
            0x150e | 0x1516 => Self::E82580,
            0x1521 => Self::I350,
            0x1533..=0x1535 | 0x1539 | 0x157b => Self::I210,
            0x0d9f | 0x15f2 | 0x15f3 | 0x15f7 | 0x15f8 | 0x15fd | 0x3100 | 0x3101 => Self::I225,
            0x5502 => Self::I225,
            0x125b..=0x125f | 0x3102 | 0x5503 => Self::I226,
            _ => return None,
        })
    }
}

/// Whether `id` is a fibre, SerDes or SGMII variant of a controller in [`IntelMac`].
pub fn is_fibre(id: (u16, u16)) -> bool {
    const FIBRE: [u16; 28] = [
        0x1011, 0x1012, 0x1027, 0x1028, 0x107a, 0x107b, 0x105f, 0x1060, 0x107e, 0x107f, 0x10a5,
        0x10d9, 0x10da, 0x10e6, 0x10e7, 0x150d, 0x1518, 0x150f, 0x1510, 0x1511, 0x1527, 0x1522,
        0x1523, 0x1524, 0x1536, 0x1537, 0x1538, 0x157c,
    ];
    id.0 == INTEL && FIBRE.contains(&id.1)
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
    /// Later I219s.
    I219,
    /// 82576.
    Igb,
    /// 82580, I350, I210 and I211.
    LateIgb,
}

impl IntelNic {
    /// The family of the function with this vendor and device `id`. The I225 and I226, which the
    /// host also drives, are in none.
    pub fn of(id: (u16, u16)) -> Option<Self> {
        use IntelMac::*;
        Some(match IntelMac::of(id)? {
            E82540 | E82541 | E82545 | E82546 => Self::E1000,
            E82571 | E82572 | E82573 => Self::E82571,
            E82574 | E82583 => Self::E82574,
            Pch2 | Lpt => Self::Pch,
            Spt => Self::EarlyI219,
            Cnp | Tgp | Adp | Mtp | Ptp => Self::I219,
            E82576 => Self::Igb,
            E82580 | I350 | I210 => Self::LateIgb,
            I225 | I226 => return None,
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
