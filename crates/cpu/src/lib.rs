//! The vendor-neutral view of the CPU that the rest of Hardtack uses.
//!
//! A vendor's crate implements [`Backend`] and [`Vcpu`], the boot crate implements [`Platform`],
//! and the run loop is written once over the three. This crate also holds what the backends have in
//! common: the registers that stay loaded while the host runs, and the speculation mitigations.
//!
//! ```
//! use hardtack_cpu::State;
//!
//! // What a start-up IPI for page 9 leaves.
//! let state = State::real_mode(9);
//! assert_eq!((state.cs.base, state.rip), (0x9000, 0));
//! ```

#![cfg_attr(not(test), no_std)]
#![expect(unsafe_code, reason = "reads and writes the CPU's own registers")]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod backend;
mod clock;
pub mod code;
mod compat;
pub mod cpuid;
#[doc(hidden)]
pub mod direct;
mod emulated;
mod errata;
mod exit;
pub mod msr;
mod platform;
mod posted;
mod resident;
mod saved;
#[doc(hidden)]
pub mod shared;
pub mod spec;
pub mod speculation;
mod state;

pub use backend::{ApicOffer, Backend, BackendCapabilities, NmiStatus, Reset, Vcpu};
pub use clock::Clock;
pub use compat::{Abilities, Posted, Table};
#[doc(hidden)]
pub use emulated::Emulated;
pub use exit::{Exception, Exit, PortAccess};
pub use platform::{ApicId, Platform};
pub use posted::PostedInterruptDescriptor;
pub use resident::{ExtendedState, Resident};
#[doc(hidden)]
pub use saved::{PendingEvent, SavedVcpu, Shadow};
pub use state::{DescriptorTable, SegmentState, State, write_registers};
