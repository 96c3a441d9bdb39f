//! The devices of a Hardtack guest, as plain state machines.
//!
//! A device has no clock, does no I/O and holds no pointer. The caller passes the time in, on the
//! guest's clock, and reaches guest RAM through [`hardtack_types::GuestRam`]. There is no tick: a
//! timed device names its next `deadline`, and the caller calls `advance` once that has come.
//!
//! ```
//! use hardtack_types::{Instant, Vector, Width};
//! use hardtack_vdev::{chipset::Chipset, lapic::Lapic, message::Message};
//!
//! let (mut chipset, mut lapic) = (Chipset::new(0), Lapic::new(0));
//! let mut deliver = |message: Message| {
//!     if lapic.address().matches(&message.destination) {
//!         lapic.accept(message.vector, message.trigger);
//!     }
//! };
//! // The guest routes IO-APIC pin 4 to vector 0x24, and the UART raises its line.
//! chipset.write_ioapic(0x00, Width::Dword, 0x18, Instant::ZERO, &mut deliver);
//! chipset.write_ioapic(0x10, Width::Dword, 0x24, Instant::ZERO, &mut deliver);
//! chipset.set_isa_irq(4, true, &mut deliver);
//!
//! assert_eq!(lapic.pending(), Some(Vector(0x24)));
//! assert_eq!(chipset.deadline(), Instant::NEVER);
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

#[cfg(test)]
extern crate std;

mod bcd;
pub mod budget;
pub mod chipset;
mod compat;
pub mod disk;
#[doc(hidden)]
pub mod flash;
#[doc(hidden)]
pub mod fw_cfg;
mod i8042;
pub mod ioapic;
pub mod kvmclock;
pub mod lapic;
pub mod message;
pub mod msi;
#[doc(hidden)]
pub mod passthrough;
pub mod pci;
pub mod pic;
pub mod pit;
pub mod pm;
pub mod power;
pub mod rtc;
mod timing;
pub mod uart;
pub mod virtio;
pub mod watchdog;
