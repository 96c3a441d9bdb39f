//! The few things that the host reads from the firmware's ACPI tables (ACPI 6.5, 5.2).

mod fadt;
mod tables;

pub(crate) use fadt::Events;
pub use tables::{Acpi, PhysMemory, field};
pub(crate) use tables::{IoApic, IrqLine, generic_address};
