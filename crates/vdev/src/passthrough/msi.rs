//! A passed function's MSI capability (PCI 3.0, 6.8.1), with one vector.

use hardtack_types::{Width, high32, join32, low16, low32, pci};

use super::{Physical, Route, capabilities, spec};
use crate::msi::Msi;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Control,
    Address,
    UpperAddress,
    Data,
    Mask,
    Pending,
}

/// The dwords of a capability with these `flags`, in order.
fn fields(flags: u16) -> impl Iterator<Item = Field> {
    use Field::{Address, Control, Data, Mask, Pending, UpperAddress};
    [Control, Address, UpperAddress, Data, Mask, Pending].into_iter().filter(move |field| {
        match field {
            UpperAddress => flags & pci::MSI_FLAGS_64BIT != 0,
            Mask | Pending => flags & pci::MSI_FLAGS_MASKBIT != 0,
            _ => true,
        }
    })
}

/// Its length in bytes.
pub fn size(flags: u16) -> u16 {
    low16((fields(flags).count() as u64) << 2)
}

/// The guest's copy.
pub struct VirtualMsi {
    at: u16,
    flags: u16,
    message: Msi,
    is_masked: bool,
}

impl VirtualMsi {
    /// Turns the real capability `at` off.
    pub fn new(physical: &dyn Physical, at: u16) -> Self {
        let flags =
            capabilities::flags(physical, at) & (pci::MSI_FLAGS_64BIT | pci::MSI_FLAGS_MASKBIT);
        physical.write_config(at | u16::from(pci::CAP_FLAGS), Width::Word, 0);
        Self { at, flags, message: Msi::default(), is_masked: false }
    }

    fn registers(&self) -> impl Iterator<Item = (u16, Field)> + use<> {
        (self.at..spec::CFG_SPACE_SIZE).step_by(4).zip(fields(self.flags))
    }

    fn field(&self, register: u16) -> Option<Field> {
        self.registers().find(|&(at, _)| at == register).map(|(_, field)| field)
    }

    /// Reads a dword whose `real` value is given, if it is one of this capability's.
    pub fn read(&self, register: u16, real: u32) -> Option<u32> {
        Some(match self.field(register)? {
            Field::Control => u32::from(self.flags) << 16 | real & 0xffff,
            Field::Address => low32(self.message.address),
            Field::UpperAddress => high32(self.message.address),
            Field::Data => self.message.data,
            Field::Mask => self.is_masked.into(),
            Field::Pending => real & 1,
        })
    }

    /// Writes a dword, if it is one of this capability's.
    pub fn write(&mut self, physical: &dyn Physical, register: u16, value: u32, route: Route) {
        let (field, Msi { address, data }) = (self.field(register), &mut self.message);
        match field {
            Some(Field::Control) => {
                self.flags &= !pci::MSI_FLAGS_ENABLE;
                self.flags |= low16((value >> 16).into()) & pci::MSI_FLAGS_ENABLE;
            }
            Some(Field::Address) => *address = join32(high32(*address), value & !3),
            Some(Field::UpperAddress) => *address = join32(value, low32(*address)),
            Some(Field::Data) => *data = value & 0xffff,
            Some(Field::Mask) => self.is_masked = value & 1 != 0,
            Some(Field::Pending) | None => return,
        }
        let real = route(0, self.message);
        for (at, field) in self.registers() {
            let (width, value) = match field {
                Field::Address => (Width::Dword, low32(real.address)),
                Field::UpperAddress => (Width::Dword, high32(real.address)),
                Field::Data => (Width::Word, real.data),
                Field::Mask => (Width::Dword, self.is_masked.into()),
                Field::Control | Field::Pending => continue,
            };
            physical.write_config(at, width, value);
        }
        let enable = self.flags & pci::MSI_FLAGS_ENABLE;
        physical.write_config(self.at | u16::from(pci::CAP_FLAGS), Width::Word, enable.into());
    }
}
