//! Drivers for the machine's own PCI devices.
//!
//! The boot CPU finds a device on the [`Bus`], resets it and gives it memory and an interrupt. The
//! network or block service then drives it, in an address space that maps the bus's
//! [`windows`](Bus::windows). A driver waits only while it resets its device, and never without a
//! timeout.
//!
//! `unsafe` is at two edges: registers, and configuration space. A driver gives its device no
//! address but a [`DmaAddress`](hardtack_mmu::DmaAddress). Where the IOMMU is on, the device can
//! reach the buffers that are made in its driver's arena, at those same addresses.
//!
//! ```no_run
//! # #[cfg(feature = "network")]
//! fn find(machine: &hardtack_platform::Machine, arena: &mut hardtack_mmu::Arena) {
//!     let mut bus = hardtack_drivers::Bus::new(machine, Default::default());
//!     for function in machine.pci() {
//!         if let Ok((adapter, model)) = hardtack_drivers::nic::probe(&mut bus, arena, function) {
//!             hardtack_platform::say(format_args!("{function}: {model}, {}", adapter.mac));
//!         }
//!     }
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]
#![cfg_attr(
    not(all(feature = "network", feature = "storage")),
    allow(dead_code, unused_imports, reason = "only one kind of device uses some of the base")
)]

mod bus;
#[cfg(feature = "storage")]
pub mod disk;
#[cfg(test)]
mod model;
#[cfg(feature = "network")]
pub mod nic;
#[cfg(all(feature = "passthrough", not(test)))]
#[doc(hidden)]
pub mod passthrough;
mod platform;
mod registers;
mod virtio;

use core::time::Duration;

pub use bus::Bus;
use hardtack_manifest::pci::{self, Driver, NoDriver};
use hardtack_mmu::OutOfMemory;

use crate::platform::{Clock, Function, wait};

/// An error message, worded as the end of a sentence.
type Why = &'static str;

/// Why a function has no driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// No driver supports it.
    Unsupported,
    /// The device could not be set up, for this reason.
    Failed(&'static str),
    /// The machine's RAM ran out.
    OutOfMemory,
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl From<&'static str> for Error {
    fn from(why: &'static str) -> Self {
        Self::Failed(why)
    }
}

/// The driver that takes `function` in an image that has them all. Internal to Hardtack's crates.
#[doc(hidden)]
pub fn driver_for(function: Function) -> Result<Driver, NoDriver> {
    let subsystem = function.read16(hardtack_types::pci::SUBSYSTEM_ID);
    pci::driver_for(function.id(), function.class(), subsystem)
}

/// The reason and remedy for [`Error::Unsupported`]. Internal to Hardtack's crates.
#[doc(hidden)]
pub fn why_unsupported(function: Function) -> NoDriver {
    driver_for(function).map_or_else(|why| why, NoDriver::LeftOut)
}

/// Spins until `done`, and returns whether that came within `millis`.
#[inline(never)]
fn wait_until(clock: &Clock, millis: u64, done: &mut dyn FnMut() -> bool) -> bool {
    wait(clock, Duration::from_millis(millis), done)
}

/// Busy-waits, for hardware that must not be touched for a while.
fn delay(clock: &Clock, millis: u64) {
    delay_micros(clock, millis.saturating_mul(1000));
}

#[inline(never)]
fn delay_micros(clock: &Clock, micros: u64) {
    wait(clock, Duration::from_micros(micros), || false);
}
