//! Guests and the loops that run them, written once for every backend.
//!
//! A [`Guest`] is what its vCPUs share: a machine, which is RAM and devices, and a lifecycle. A
//! [`VcpuTask`] runs one vCPU, and each host CPU has a [`Scheduler`] with a fixed list of tasks.
//! This crate touches hardware only through the traits of `hardtack-cpu`.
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

mod channel;
mod compat;
mod counter;
pub mod device;
mod device_task;
mod exits;
mod guest;
pub mod hypercall;
mod lifecycle;
mod machine;
mod policy;
#[cfg(any(test, feature = "handover"))]
mod saved;
mod scheduler;
mod stats;
mod stop_reason;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code, reason = "the rig comes without most of its tests"))]
mod tests;
mod vcpu;

pub use channel::ControlChannel;
#[doc(hidden)]
pub use channel::Signal;
pub use compat::*;
pub use counter::Counter;
#[doc(hidden)]
pub use device_task::DeviceTask;
#[doc(hidden)]
pub use guest::Extras;
pub use guest::{BlockChannels, BuildError, Guest, Nics, Parts};
#[doc(hidden)]
pub use machine::net::RxQueues;
#[doc(hidden)]
pub use machine::passthrough::{Passed, Passthrough, Retarget, Wiring};
pub use machine::{block::BlockChannel, net::Nic};
#[cfg(fuzzing)]
pub use policy::fuzz;
#[cfg(any(test, feature = "handover"))]
#[doc(hidden)]
pub use saved::Fate;
pub use scheduler::{Context, Poll, Scheduler, Task, TaskSlot, Waker};
pub use stats::{DiskStats, GuestStats, NetStats, Stage};
#[cfg(fuzzing)]
pub use tests::twins;
pub use vcpu::VcpuTask;
