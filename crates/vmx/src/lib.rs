//! The VT-x backend (Intel SDM vol. 3, chapters 24 to 31). Mechanism only: it touches the VMCS and
//! the extension's own registers, and knows no device and no policy.
//!
//! ```
//! use hardtack_cpu::Backend;
//! use hardtack_vmx::Vmx;
//!
//! if Vmx::is_native() {
//!     println!("an image would look for {} on this CPU", Vmx::NAME);
//! }
//! ```

#![cfg_attr(not(any(test, fuzzing)), no_std)]
#![expect(unsafe_code, reason = "enters guests")]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod backend;
mod check;
mod direct;
mod enter;
mod events;
mod exits;
mod features;
#[cfg_attr(any(test, fuzzing), path = "model/instructions.rs")]
mod instructions;
mod interrupts;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(unused))]
mod model;
mod msr_bitmap;
mod posted;
mod reset;
mod saved;
mod spec;
mod unswitched;
mod vcpu;
mod vmcs;

pub use backend::{Ept, Vmx, VmxonRegion};
pub use features::{Features, Unusable};
#[cfg(fuzzing)]
pub use model::fuzz;
pub use vcpu::VmxVcpu;
