//! A library hypervisor: this crate is the host that runs an appliance's guests.
//!
//! A host binary is one call of [`main!`], which picks the hypercalls. The
//! builder links it, and appends the guests.
//!
//! ```ignore
//! #![no_std]
//! #![no_main]
//!
//! hardtack::main!();
//! ```
//!
//! This crate only composes: it checks the image, places the guests, gives each an address space
//! and hands every CPU its tasks.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

#[cfg(not(any(feature = "svm", feature = "vmx")))]
compile_error!("a host needs a backend: turn on the feature `svm` or `vmx` of hardtack");

mod assemble;
mod banner;
mod console;
mod job;
#[cfg_attr(not(feature = "network"), path = "no_network.rs")]
mod network;
mod start;
mod status;
#[cfg_attr(not(feature = "storage"), path = "no_storage.rs")]
mod storage;
mod supervise;

pub use hardtack_vmm::hypercall;

/// The builder finds this in the binary, and so knows what the host can run.
#[used]
static FEATURES: &str = concat!("hardtack features: ", env!("HARDTACK_FEATURES"), "\0");

/// The pieces of the host, for the self-test, which brings its own guests and tasks.
#[doc(hidden)]
pub mod parts {
    #[cfg(feature = "svm")]
    pub use hardtack_svm::Svm;
    #[cfg(feature = "vmx")]
    pub use hardtack_vmx::Vmx;

    pub use crate::assemble::{Home, TASK_STACK, Tenant, house};
    pub use crate::job::Work;
    pub use crate::start::{Survey, bring_up};
}

/// What [`main!`] expands to needs these.
#[doc(hidden)]
pub mod private {
    pub use hardtack_boot::entry;
    pub use hardtack_cpu::Backend;

    pub use crate::start::start;
}

/// Makes this crate a host.
///
/// `hypercalls`, if given, is a type that implements [`hypercall::Hypercalls`].
#[macro_export]
macro_rules! main {
    () => {
        $crate::main!(hypercalls: ());
    };
    (hypercalls: $hypercalls:ty $(,)?) => {
        $crate::private::entry!($crate::private::start::<$hypercalls>);
    };
}
