//! What drivers use of the machine. Unit tests get the stand-ins of the `model` module instead.

#[cfg(not(test))]
pub use {
    core::ptr::{read_volatile, write_volatile},
    hardtack_cpu::Clock,
    hardtack_platform::{DiskInterrupt, Interrupt, Machine, internal::wait, pci::Function},
};

#[cfg(test)]
pub use crate::model::{
    Clock, DiskInterrupt, Function, Interrupt, Machine, read_volatile, wait, write_volatile,
};
