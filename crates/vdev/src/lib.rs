//! The devices of a Hardtack guest, as plain state machines.
//!
//! A device has no clock, does no I/O and holds no pointer. The caller passes the time in, on the
//! guest's clock, and reaches guest RAM through [`hardtack_types::GuestRam`]. There is no tick: a
//! timed device names its next `deadline`, and the caller calls `advance` once that has come.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

#[cfg(test)]
extern crate std;

pub mod budget;
pub mod disk;
mod bcd;
pub mod chipset;
pub mod ioapic;
pub mod kvmclock;
pub mod lapic;
pub mod message;
pub mod msi;
pub mod pic;
pub mod pit;
pub mod pm;
pub mod power;
pub mod rtc;
mod timing;
pub mod uart;
pub mod pci;
pub mod virtio;
