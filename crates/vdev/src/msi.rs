//! Message-signalled interrupts.

/// The write by which a PCI function interrupts (PCI 3.0, 6.8). The guest chose both the address
/// and the data, so it need not be an interrupt at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Msi {
    /// Where the function writes.
    pub address: u64,
    /// What it writes.
    pub data: u32,
}
