//! The types that every Hardtack crate shares: addresses, interrupt vectors, access widths, time,
//! seeded random bytes, and the trait through which safe code reaches a guest's RAM.
//!
//! ```
//! use core::time::Duration;
//! use hardtack_types::{GuestPhysAddr, Instant};
//!
//! assert_eq!(GuestPhysAddr(u64::MAX).checked_add(1), None);
//! assert_eq!(Instant::NEVER.after(Duration::from_secs(1)), Instant::NEVER);
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod address;
mod memory;
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub mod pci;
mod random;
mod severity;
#[doc(hidden)]
pub mod snapshot;
mod time;
mod width;

pub use address::{GIB, GuestPhysAddr, GuestVirtAddr, HostPhysAddr, KIB, MIB, PAGE_SIZE};
pub use memory::{GuestRam, NotRam};
pub use random::Random;
#[doc(hidden)]
pub use severity::Severity;
pub use time::Instant;
pub use width::{Width, high32, join32, low8, low16, low32, to_usize};

/// An interrupt vector: an index into an interrupt descriptor table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vector(pub u8);

impl Vector {
    /// The priority class, which a local APIC compares with its task priority.
    pub const fn class(self) -> u8 {
        self.0 >> 4
    }
}
