//! A library hypervisor: this crate is the host that runs an appliance's guests.
//!
//! A host binary is one call of [`main!`], which picks the backends and the hypercalls. The
//! builder links it, and appends the guests.
//!
//! ```ignore
//! #![no_std]
//! #![no_main]
//!
//! hardtack::main!(backends: [hardtack::Svm, hardtack::Vmx]);
//! ```
//!
//! This crate only composes: it checks the image, places the guests, gives each an address space
//! and hands every CPU its tasks.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod assemble;
mod banner;
mod console;
mod job;
#[cfg_attr(not(feature = "network"), path = "no_network.rs")]
mod network;
mod start;
mod status;
mod storage;
mod supervise;

#[cfg(feature = "svm")]
pub use hardtack_svm::Svm;
pub use hardtack_vmm::hypercall;
#[cfg(feature = "vmx")]
pub use hardtack_vmx::Vmx;

/// The pieces of the host, for one that brings its own guests and tasks, as the self-test does.
pub mod parts {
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
/// `backends` lists the extensions that the image can use. It picks the one of the CPU's vendor at
/// boot, and with none of them, the first says why it cannot run. `hypercalls`, if given, is a type
/// that implements [`hypercall::Hypercalls`].
#[macro_export]
macro_rules! main {
    (backends: [$($backend:ty),+ $(,)?] $(,)?) => {
        $crate::main!(backends: [$($backend),+], hypercalls: ());
    };
    (backends: [$first:ty $(, $other:ty)* $(,)?], hypercalls: $hypercalls:ty $(,)?) => {
        $crate::private::entry!(|machine| {
            $(if <$other as $crate::private::Backend>::is_native() {
                $crate::private::start::<$other, $hypercalls>(machine)
            })*
            $crate::private::start::<$first, $hypercalls>(machine)
        });
    };
}
