//! The AMD-V backend (AMD APM vol. 2, chapter 15). Mechanism only: it touches the VMCB and the
//! extension's own registers, and knows no device and no policy.
//!
//! ```
//! use hardtack_cpu::Backend;
//! use hardtack_svm::Svm;
//!
//! if Svm::is_native() {
//!     println!("an image would look for {} on this CPU", Svm::NAME);
//! }
//! ```

#![cfg_attr(not(any(test, fuzzing)), no_std)]
#![expect(unsafe_code, reason = "enters guests")]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod asid;
mod backend;
mod check;
mod direct;
mod enter;
mod events;
mod exits;
mod features;
mod halt;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(unused))]
mod model;
mod permissions;
mod saved;
mod spec;
mod vcpu;
mod vmcb;

pub use backend::{Npt, Svm};
pub use features::{Features, Unusable};
#[cfg(fuzzing)]
pub use model::fuzz;
pub use vcpu::SvmVcpu;
