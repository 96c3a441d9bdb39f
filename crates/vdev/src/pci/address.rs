//! The two ways in which a guest names a configuration register.

use core::ops::RangeInclusive;

use hardtack_manifest::layout::slot;
use hardtack_types::snapshot;
use hardtack_types::{Width, low16, low32, pci};

const LAST_DATA_PORT: u16 = pci::CONFIG_DATA_PORT + 3;
/// The bits of the address port that exist. On AMD, Linux puts bits 8 to 11 of the register in bits
/// 24 to 27; without them, extended registers would alias the header.
const ADDRESS_BITS: u32 = 0x8fff_fffc;

/// A configuration register of function 0 of a slot on bus 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfigAddress {
    /// Below [`slot::COUNT`].
    pub slot: u8,
    /// The offset in the function's configuration space.
    pub register: u16,
}

impl ConfigAddress {
    /// Decodes an offset into the ECAM window (PCI Express 4.0, 7.2.2). Other buses and functions
    /// are absent.
    pub fn from_ecam(offset: u64) -> Option<Self> {
        Self::new(offset >> 12, low16(offset & 0xfff))
    }

    /// `routing_id` is bus, slot and function in 8, 5 and 3 bits.
    fn new(routing_id: u64, register: u16) -> Option<Self> {
        let slot = u8::try_from(routing_id >> 3).ok()?;
        (slot < slot::COUNT && routing_id & 7 == 0).then_some(Self { slot, register })
    }
}

/// What a read of one of [`ConfigPorts::PORTS`] yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortRead {
    /// This value.
    Value(u64),
    /// Whatever this register holds.
    Config(ConfigAddress),
}

/// The address port 0xCF8 and the data port 0xCFC (PCI 3.0, 3.2.2.3.2).
#[derive(Clone, Copy, Debug, Default)]
pub struct ConfigPorts {
    address: u32,
}

snapshot!(ConfigPorts { address });

impl ConfigPorts {
    /// The ports decoded here. A byte access to 0xCF9 is the chipset's, and means nothing here.
    pub const PORTS: RangeInclusive<u16> = pci::CONFIG_ADDRESS_PORT..=LAST_DATA_PORT;

    /// Reads a port.
    pub fn read(&self, port: u16, width: Width) -> PortRead {
        if (port, width) == (pci::CONFIG_ADDRESS_PORT, Width::Dword) {
            return PortRead::Value(self.address.into());
        }
        self.target(port).map_or(PortRead::Value(width.mask()), PortRead::Config)
    }

    /// Writes a port. Returns the register that the caller must pass the write on to, if any.
    pub fn write(&mut self, port: u16, width: Width, value: u64) -> Option<ConfigAddress> {
        if (port, width) == (pci::CONFIG_ADDRESS_PORT, Width::Dword) {
            self.address = low32(value) & ADDRESS_BITS;
        }
        self.target(port)
    }

    fn target(&self, port: u16) -> Option<ConfigAddress> {
        ConfigAddress::from_ecam(self.selected(port)?)
    }

    /// The ECAM offset that a data port leads to. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn selected(&self, port: u16) -> Option<u64> {
        let is_enabled = self.address & pci::CONFIG_ADDRESS_ENABLE != 0;
        if !is_enabled || !(pci::CONFIG_DATA_PORT..=LAST_DATA_PORT).contains(&port) {
            return None;
        }
        let address = u64::from(self.address);
        let register = low16(address >> 16 & 0xf00 | address & 0xfc) | port & 3;
        Some((address >> 8 & 0xffff) << 12 | u64::from(register))
    }
}

/// The bytes of one configuration dword that an access covers.
#[derive(Clone, Copy)]
pub struct ByteLanes {
    /// The dword's offset.
    pub dword: u8,
    shift: u16,
    mask: u32,
}

impl ByteLanes {
    /// `None` for an access that leaves its dword or conventional configuration space.
    pub fn new(register: u16, width: Width) -> Option<Self> {
        let shift = (register & 3) << 3;
        let mask = u32::try_from(width.mask() << shift).ok()?;
        Some(Self { dword: u8::try_from(register & !3).ok()?, shift, mask })
    }

    /// What the access reads from a dword.
    pub fn extract(self, dword: u32) -> u64 {
        u64::from((dword & self.mask) >> self.shift)
    }

    /// The dword after the access has written `value` to it.
    pub fn merge(self, dword: u32, value: u64) -> u32 {
        dword & !self.mask | low32(value << self.shift) & self.mask
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(slot: u8, register: u16) -> ConfigAddress {
        ConfigAddress { slot, register }
    }

    #[test]
    fn ecam_reaches_function_0_of_bus_0_only() {
        assert_eq!(ConfigAddress::from_ecam(3 << 15 | 0x3d), Some(at(3, 0x3d)));
        assert_eq!(ConfigAddress::from_ecam(31 << 15 | 0xfff), Some(at(31, 0xfff)));
        for absent in [1 << 12, 4 << 12, 1 << 20, 1 << 23, u64::MAX] {
            assert_eq!(ConfigAddress::from_ecam(absent), None);
        }
    }

    #[test]
    fn the_address_port_answers_only_to_dwords() {
        let mut ports = ConfigPorts::default();
        assert_eq!(ports.write(0xcf8, Width::Dword, 0x8000_0003), None);
        for (port, width) in [(0xcf8, Width::Byte), (0xcf8, Width::Word), (0xcfb, Width::Byte)] {
            assert_eq!(ports.write(port, width, 1), None);
            assert_eq!(ports.read(port, width), PortRead::Value(width.mask()));
        }
        assert_eq!(ports.read(0xcf8, Width::Dword), PortRead::Value(0x8000_0000));
    }

    #[test]
    fn the_data_port_follows_the_address_port() {
        let mut ports = ConfigPorts::default();
        for (address, target) in [
            (0x8000_103c, Some(at(2, 0x3e))),
            (0x8100_1000, Some(at(2, 0x102))),
            (0x0000_103c, None),
            (0x8000_113c, None),
            (0x8001_103c, None),
        ] {
            ports.write(0xcf8, Width::Dword, address);
            assert_eq!(ports.write(0xcfe, Width::Word, 0), target);
            let expected = target.map_or(PortRead::Value(0xffff), PortRead::Config);
            assert_eq!(ports.read(0xcfe, Width::Word), expected);
        }
    }

    #[test]
    fn an_access_stays_within_its_dword() {
        let lanes = ByteLanes::new(0x3d, Width::Word).unwrap();
        assert_eq!((lanes.dword, lanes.extract(0x4433_2211)), (0x3c, 0x3322));
        assert_eq!(lanes.merge(0x4433_2211, 0xff_bbaa), 0x44bb_aa11);
        for (register, width) in [(3, Width::Word), (0, Width::Qword), (0x100, Width::Byte)] {
            assert!(ByteLanes::new(register, width).is_none());
        }
    }
}
