//! MSI-X (PCI 3.0, 6.8.2 and 6.8.3).

use hardtack_types::snapshot;
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{high32, join32, low16, low32, pci};

use crate::msi::Msi;

#[derive(Clone, Copy, Debug)]
struct Entry {
    address: u64,
    data: u32,
    masked: bool,
}

snapshot!(Entry { address, data, masked });

/// The capability, table and pending bits of a function with up to `MAX` vectors.
///
/// Every message goes through its pending bit: [`raise`](Self::raise) sets it, and
/// [`deliver`](Self::deliver) sends those that are not masked. Call `deliver` after `raise` and
/// after each register write.
#[derive(Clone, Debug)]
pub struct Msix<const MAX: usize> {
    /// The writable bits of the message control word (6.8.2.3).
    control: u16,
    vectors: u16,
    pending: u32,
    table: [Entry; MAX],
}

impl<const MAX: usize> Snapshot for Msix<MAX> {
    fn visit(&mut self, archive: &mut Archive) {
        let Self { control, vectors, pending, table } = self;
        archive.expect(*vectors);
        control.visit(archive);
        pending.visit(archive);
        table.iter_mut().take((*vectors).into()).for_each(|entry| entry.visit(archive));
    }
}

impl<const MAX: usize> Msix<MAX> {
    /// Disabled, with all of its `vectors` masked.
    pub fn new(vectors: u16) -> Self {
        const { assert!(MAX <= u32::BITS as usize, "the pending bits are one dword") };
        let table = [Entry { address: 0, data: 0, masked: true }; MAX];
        Self { control: 0, vectors, pending: 0, table }
    }

    /// Whether the function interrupts by message, and so never by its pin.
    pub fn is_enabled(&self) -> bool {
        self.control & pci::MSIX_FLAGS_ENABLE != 0
    }

    /// Whether the table has this entry.
    pub fn has(&self, vector: u16) -> bool {
        vector < self.vectors && usize::from(vector) < MAX
    }

    /// The capability's first dword, given where the next capability lies.
    pub fn read_control(&self, next: u8) -> u32 {
        let [low, high] = (self.control | self.vectors.saturating_sub(1)).to_le_bytes();
        u32::from_le_bytes([pci::CAP_ID_MSIX, next, low, high])
    }

    /// Writes the capability's first dword.
    pub fn write_control(&mut self, dword: u32) {
        self.control =
            low16((dword >> 16).into()) & (pci::MSIX_FLAGS_ENABLE | pci::MSIX_FLAGS_MASKALL);
    }

    /// Reads a dword of the table.
    pub fn read_table(&self, offset: usize) -> u32 {
        let Some(entry) = self.table.get(offset / pci::MSIX_ENTRY_SIZE) else { return 0 };
        match offset % pci::MSIX_ENTRY_SIZE {
            pci::MSIX_ENTRY_LOWER_ADDR => low32(entry.address),
            pci::MSIX_ENTRY_UPPER_ADDR => high32(entry.address),
            pci::MSIX_ENTRY_DATA => entry.data,
            pci::MSIX_ENTRY_VECTOR_CTRL => entry.masked.into(),
            _ => 0,
        }
    }

    /// Writes a dword of the table.
    pub fn write_table(&mut self, offset: usize, value: u32) {
        let Some(entry) = self.table.get_mut(offset / pci::MSIX_ENTRY_SIZE) else { return };
        match offset % pci::MSIX_ENTRY_SIZE {
            pci::MSIX_ENTRY_LOWER_ADDR => entry.address = join32(high32(entry.address), value),
            pci::MSIX_ENTRY_UPPER_ADDR => entry.address = join32(value, low32(entry.address)),
            pci::MSIX_ENTRY_DATA => entry.data = value,
            pci::MSIX_ENTRY_VECTOR_CTRL => entry.masked = value & pci::MSIX_ENTRY_CTRL_MASKBIT != 0,
            _ => {}
        }
    }

    /// The first dword of the pending-bit array. The rest is zero.
    pub fn pending(&self) -> u32 {
        self.pending
    }

    /// Sets a vector's pending bit. A vector that the table lacks is ignored.
    pub fn raise(&mut self, vector: u16) {
        if self.is_enabled() && self.has(vector) {
            self.pending |= 1 << vector;
        }
    }

    /// The message that a vector would send. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn message(&self, vector: u16) -> Option<Msi> {
        let entry = self.table.get(usize::from(vector)).filter(|_| self.is_enabled())?;
        Some(Msi { address: entry.address, data: entry.data })
    }

    /// Clears every pending bit, as the causes are gone (6.8.3.5).
    pub fn clear_pending(&mut self) {
        self.pending = 0;
    }

    /// Sends each message that is pending and not masked.
    pub fn deliver(&mut self, send: &mut impl FnMut(Msi)) {
        if self.pending == 0 || self.control != pci::MSIX_FLAGS_ENABLE {
            return;
        }
        for (vector, entry) in self.table.iter().enumerate() {
            if self.pending & 1 << vector != 0 && !entry.masked {
                self.pending &= !(1 << vector);
                send(Msi { address: entry.address, data: entry.data });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    const ENABLE: u32 = 1 << 31;
    const FUNCTION_MASK: u32 = 1 << 30;

    fn sent(msix: &mut Msix<4>) -> Vec<Msi> {
        let mut sent = Vec::new();
        msix.deliver(&mut |message| sent.push(message));
        sent
    }

    #[test]
    fn a_message_waits_for_both_masks_and_is_sent_once() {
        let mut msix = Msix::new(2);
        msix.write_control(ENABLE);
        msix.raise(1);
        msix.raise(1);
        assert_eq!((msix.read_table(28), sent(&mut msix).len(), msix.pending()), (1, 0, 0b10));

        msix.write_control(ENABLE | FUNCTION_MASK);
        for (offset, value) in [(16, 0xfee0_1000), (20, 1), (24, 0x41), (28, 0)] {
            msix.write_table(offset, value);
            assert_eq!(msix.read_table(offset), value);
        }
        assert_eq!(sent(&mut msix), []);

        msix.write_control(ENABLE);
        assert_eq!(sent(&mut msix), [Msi { address: 0x1_fee0_1000, data: 0x41 }]);
        assert_eq!((sent(&mut msix).len(), msix.pending()), (0, 0));
    }

    #[test]
    fn nothing_is_owed_while_disabled_or_for_an_absent_vector() {
        let mut msix = Msix::<4>::new(2);
        msix.raise(0);
        msix.write_control(!0);
        msix.raise(2);
        msix.raise(0xffff);
        assert_eq!(msix.pending(), 0);
        assert_eq!(msix.read_control(0x4c), 0xc001_4c11);
    }
}
