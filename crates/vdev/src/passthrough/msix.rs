//! A passed function's MSI-X capability and table (PCI 3.0, 6.8.2).
//!
//! Only the messages are virtual. The masks and the pending bits are the real function's.

use core::ops::Range;

use hardtack_types::Width::{self, Dword};
use hardtack_types::{high32, join32, low16, low32, pci, to_usize};

use super::{MAX_VECTORS, Physical, Route, capabilities, spec};
use crate::msi::Msi;

const CONTROL_BITS: u16 = pci::MSIX_FLAGS_ENABLE | pci::MSIX_FLAGS_MASKALL;
const ENTRY_SIZE: u64 = pci::MSIX_ENTRY_SIZE as u64;

/// The address's halves, the data and the mask bit.
type Entry = [u32; 4];
const MASKED: Entry = [0, 0, 0, pci::MSIX_ENTRY_CTRL_MASKBIT];

/// How many entries the real table of the capability `at` has.
pub fn real_vectors(physical: &dyn Physical, at: u16) -> u16 {
    (capabilities::flags(physical, at) & spec::MSIX_FLAGS_QSIZE).wrapping_add(1)
}

/// The guest's copy, whose table may be shorter.
pub struct VirtualMsix {
    pub at: u16,
    /// The BAR that has the real table, and its offsets there.
    pub bar: usize,
    pub table: Range<u64>,
    control: u16,
    entries: heapless::Vec<Entry, { MAX_VECTORS as usize }>,
}

impl VirtualMsix {
    /// Masks every entry of the real capability `at` and turns it off. The guest gets at most
    /// `vectors` entries.
    pub fn new(physical: &dyn Physical, at: u16, vectors: u16) -> Self {
        let (real, location) = (
            real_vectors(physical, at),
            physical.read_config(at.wrapping_add(pci::MSIX_TABLE.into())),
        );
        let start = u64::from(location & !pci::MSIX_TABLE_BIR);
        let this = Self {
            at,
            bar: to_usize((location & pci::MSIX_TABLE_BIR).into()),
            table: start..start.wrapping_add(ENTRY_SIZE.wrapping_mul(real.into())),
            control: 0,
            entries: (0..real.min(vectors).min(MAX_VECTORS)).map(|_| MASKED).collect(),
        };
        // Some functions let their table be written only while MSI-X is on.
        this.write_real_control(physical, CONTROL_BITS);
        for entry in this.table.clone().step_by(pci::MSIX_ENTRY_SIZE) {
            this.write_real(
                physical,
                entry,
                pci::MSIX_ENTRY_VECTOR_CTRL,
                pci::MSIX_ENTRY_CTRL_MASKBIT,
            );
        }
        this.write_real_control(physical, 0);
        this
    }

    /// The capability's first dword, whose `real` value is given.
    pub fn read_control(&self, real: u32) -> u32 {
        let size = low16(self.entries.len().saturating_sub(1) as u64);
        u32::from(self.control | size) << 16 | real & 0xffff
    }

    /// Writes that dword.
    pub fn write_control(&mut self, physical: &dyn Physical, value: u32, route: Route) {
        let old = core::mem::replace(&mut self.control, low16((value >> 16).into()) & CONTROL_BITS);
        if self.control & !old & pci::MSIX_FLAGS_ENABLE != 0 {
            self.write_real_control(physical, CONTROL_BITS);
            (0..self.entries.len()).for_each(|index| self.program(physical, index, route));
        }
        self.write_real_control(physical, self.control);
    }

    /// Reads at an `offset` in the BAR that lies in the table.
    pub fn read(&self, offset: u64, width: Width) -> u64 {
        let index = to_usize(offset.wrapping_sub(self.table.start) / 4);
        let dword = |index| self.entries.as_flattened().get(index).copied().unwrap_or(0);
        join32(dword(index.wrapping_add(1)), dword(index)) >> ((offset % 4) << 3) & width.mask()
    }

    /// Writes there. Only aligned dwords and qwords have a meaning.
    pub fn write(
        &mut self,
        physical: &dyn Physical,
        offset: u64,
        width: Width,
        value: u64,
        route: Route,
    ) {
        let (first, count) =
            (to_usize(offset.wrapping_sub(self.table.start) / 4), width.bytes() / 4);
        if count == 0 || !offset.is_multiple_of(width.bytes().into()) {
            return;
        }
        let dwords = self.entries.as_flattened_mut().iter_mut().skip(first).take(count.into());
        dwords.zip([low32(value), high32(value)]).for_each(|(dword, value)| *dword = value);
        if let Some([.., control]) = self.entries.get_mut(first / 4) {
            *control &= pci::MSIX_ENTRY_CTRL_MASKBIT;
            self.program(physical, first / 4, route);
        }
    }

    /// Updates a real entry, which must be masked while its message changes.
    fn program(&self, physical: &dyn Physical, index: usize, route: Route) {
        let Some(&[low, high, data, control]) = self.entries.get(index) else { return };
        let entry = self.table.start.wrapping_add(ENTRY_SIZE.wrapping_mul(index as u64));
        let write = |field, value| self.write_real(physical, entry, field, value);
        write(pci::MSIX_ENTRY_VECTOR_CTRL, pci::MSIX_ENTRY_CTRL_MASKBIT);
        if control == 0 {
            let real = route(low16(index as u64), Msi { address: join32(high, low), data });
            write(pci::MSIX_ENTRY_LOWER_ADDR, low32(real.address));
            write(pci::MSIX_ENTRY_UPPER_ADDR, high32(real.address));
            write(pci::MSIX_ENTRY_DATA, real.data);
            write(pci::MSIX_ENTRY_VECTOR_CTRL, 0);
        }
    }

    fn write_real(&self, physical: &dyn Physical, entry: u64, field: usize, value: u32) {
        physical.write_bar(self.bar, entry.wrapping_add(field as u64), Dword, value.into());
    }

    fn write_real_control(&self, physical: &dyn Physical, control: u16) {
        physical.write_config(self.at | u16::from(pci::CAP_FLAGS), Width::Word, control.into());
    }
}
