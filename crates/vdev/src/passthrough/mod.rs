//! One of the machine's own PCI functions, as the guest that owns it sees it.
//!
//! The guest has the function's registers, and of its configuration space what concerns nobody else.
//! Where the function lies, where its messages go, its power state and its link stay the host's, and
//! the guest works on virtual copies. So the real function always decodes its BARs: on some machines
//! an access to one that does not is a fatal error.
//!
//! Internal to Hardtack's crates.

mod bars;
mod capabilities;
mod function;
mod msi;
mod msix;
mod reset;
mod spec;

pub use bars::{Bar, assign_addresses};
pub use function::Function;
use hardtack_types::Width;
pub use reset::{Reset, ResetMethod, Unresponsive};

use crate::msi::Msi;

/// The most MSI-X vectors that a function is offered with.
pub const MAX_VECTORS: u16 = 64;

/// Has the function's interrupt of this number delivered as the guest's message says, and returns the
/// message that the real function must send for that.
pub type Route<'a> = &'a mut dyn FnMut(u16, Msi) -> Msi;

/// The real function.
pub trait Physical: Sync {
    /// Its BARs. The upper half of a 64-bit one is `None`.
    fn bars(&self) -> [Option<Bar>; 6];
    /// Reads an aligned dword of configuration space.
    fn read_config(&self, register: u16) -> u32;
    /// Writes configuration space, between the header and the extended space.
    fn write_config(&self, register: u16, width: Width, value: u32);
    /// Reads a register. Beyond the BAR's size there is none.
    fn read_bar(&self, bar: usize, offset: u64, width: Width) -> u64;
    /// Writes one.
    fn write_bar(&self, bar: usize, offset: u64, width: Width, value: u64);
    /// Sets Bus Master Enable.
    fn set_master(&self, is_master: bool);
    /// Whether a reset of its bus would reach only its owner's functions.
    fn can_reset_bus(&self) -> bool;
    /// Asserts or ends that reset.
    fn reset_bus(&self, is_asserted: bool);
    /// After a reset, restores what the firmware and the host had set, with no DMA.
    fn restore(&self);
}
