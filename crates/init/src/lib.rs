//! The init of a container guest: it mounts the image and the volumes, sets the network up, runs
//! the container's process, and gives that process's exit status to the host.
//!
//! It runs in the guest, as a Linux process. It is `no_std` and makes its own system calls, so that
//! it builds for the same target as the host, and to the same bytes on any machine.
//!
//! Internal to Hardtack's crates.

#![doc(hidden)]
#![cfg_attr(not(any(test, fuzzing)), no_std)]

extern crate alloc;

pub mod config;
#[cfg(feature = "run")]
mod run;

#[cfg(all(feature = "run", fuzzing))]
pub use run::dhcp::fuzz;
#[cfg(feature = "run")]
pub use run::main;
