//! The machine's IOMMUs, Intel's VT-d or AMD-Vi, which confine what its devices read, write and
//! signal. Internal to Hardtack's crates.
//!
//! Once [`Iommu::enable`] returns, a PCI function reaches only the regions that the firmware has
//! reserved for it, and raises no interrupt. Its owner then gives it pages and vectors. Those calls
//! are for the boot CPU, in the boot map. Faults can be polled wherever the arena and the
//! [`registers`](Iommu::registers) are mapped.
//!
//! This crate touches the IOMMUs' registers and tables, and the ACS controls in configuration space.
//!
//! ```no_run
//! # use hardtack_iommu::{Error, Iommu};
//! # use hardtack_mmu::{Arena, Extent};
//! # use hardtack_platform::{Machine, pci::Function};
//! fn confine(machine: &Machine, nic: Function, rings: Extent) -> Result<(), Error> {
//!     let mut iommu = Iommu::enable(machine, &mut Arena::new(&machine.pool))?;
//!     iommu.map(&machine.pool, nic.into(), rings.start().0, rings)
//! }
//! ```

#![doc(hidden)]
#![cfg_attr(not(any(test, fuzzing)), no_std)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod acpi;
mod acs;
mod amd_vi;
#[cfg(any(test, fuzzing))]
mod builder;
mod discover;
mod error;
mod faults;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod groups;
mod hardware;
mod iommu;
mod page_table;
mod queue;
mod quirks;
#[cfg(test)]
mod tests;
mod topology;
mod unit;
mod vtd;

pub use error::Error;
pub use faults::{POLL_INTERVAL, Report};
pub use groups::{Bond, Group, Groups};
pub use iommu::Iommu;
pub use topology::Address;
pub use unit::INTERRUPTS_OF_A_SOURCE;
