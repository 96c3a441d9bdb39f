//! Guests and the loops that run them, written once for every backend.
//!
//! A [`Guest`] is what its vCPUs share: RAM, devices and a lifecycle. A [`VcpuTask`] runs one of
//! them, and each host CPU has a [`Scheduler`] with a fixed list of such tasks. This crate touches
//! no hardware but through the traits of `hardtack-cpu`.
//!
//! ```
//! use hardtack_vmm::hypercall::{Call, FIRST, Hypercalls};
//!
//! struct Adder;
//!
//! impl Hypercalls for Adder {
//!     fn call(call: &Call) -> Option<u64> {
//!         (call.number == FIRST).then(|| call.arguments[0].wrapping_add(call.arguments[1]))
//!     }
//! }
//! ```

#![cfg_attr(not(any(test, fuzzing)), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

pub mod device;
mod exits;
mod guest;
pub mod hypercall;
mod link;
mod policy;
mod schedule;
#[cfg(test)]
mod tests;
mod vcpu;
mod vitals;

pub use guest::{BuildError, Guest, Lease, Leases, Nic, Nics, Parts};
pub use link::Link;
#[cfg(fuzzing)]
pub use policy::fuzz;
pub use schedule::{Context, Poll, Scheduler, Seat, Task, Waker};
pub use vcpu::VcpuTask;
pub use vitals::{Count, Frames, Requests, Stage, Vitals};
