//! The machine's own disks: finding or creating a guest's partition, filling it, and sharing a drive.
//!
//! It touches nothing but a [`Drive`] and the guests' pipes. At boot a [`BlockingDisk`] does one
//! command at a time, for [`gpt`] and [`fill`]. From then on a [`DriveScheduler`] keeps many in
//! flight. Only a [`Client`] translates a guest's offsets into the drive's sectors, and its
//! addresses into the machine's.
//!
//! ```
//! use hardtack_storage::{Disk, DriveScheduler, gpt};
//!
//! fn list(drive: &mut DriveScheduler, disk: Disk, clock: &dyn Fn() -> hardtack_types::Instant) {
//!     let mut buffer = [0; hardtack_storage::IO_CHUNK];
//!     if let Ok(table) = gpt::Table::read(&mut drive.blocking(disk, clock), &mut buffer) {
//!         table.partitions().for_each(|partition| println!("{}", partition.label));
//!     }
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod blank;
mod blocking;
mod cache;
mod claim;
mod client;
mod compat;
mod drive;
pub mod fill;
pub mod gpt;
mod gpt_spec;
#[doc(hidden)]
pub mod layout;
mod partition;
mod retry;
mod scheduler;
#[doc(hidden)]
pub mod scsi;
mod sector_size;
#[doc(hidden)]
pub mod state;
#[cfg(feature = "updates")]
#[doc(hidden)]
pub mod update;
#[doc(hidden)]
pub mod variables;

use core::time::Duration;

pub use blocking::BlockingDisk;
pub use claim::{Claim, Found};
pub use client::{Client, Grant, Pipes};
pub use compat::*;
pub use drive::{Command, Disk, Drive, DriveInfo, Event, MAX_DISKS, MAX_TAGS, Reset, Serial, Step};
#[doc(hidden)]
pub use drive::{Health, Reading};
pub use hardtack_vdev::disk::remote::{
    BOUNCE_SLOTS, Geometry, IO_CHUNK, Limits, MAX_DISCARD, MAX_SPANS, Op,
};
#[doc(hidden)]
pub use retry::Failure;
pub use scheduler::DriveScheduler;
#[doc(hidden)]
pub use scheduler::FailedCommand;

/// The command timeout, as on Linux.
const TIMEOUT: Duration = Duration::from_secs(30);

/// An error message, worded as the end of a sentence.
pub type Why = &'static str;
