//! The self-test: a host that runs small guests of its own on every CPU, and says what failed.
//!
//! The guests are Rust functions of this crate. Each boot gets a copy of the image's code at the
//! address that the host has it at, and runs under the scheduler, run loop and devices that any
//! guest has. Only they use `unsafe`. Before them, the host lists the NICs and disk controllers.
//!
//! ```text
//! #![no_std]
//! #![no_main]
//!
//! hardtack_selftest::main!(backends: [hardtack::parts::Svm, hardtack::parts::Vmx]);
//! ```
//!
//! ```
//! assert!(hardtack_selftest::names().any(|name| name == "triple-fault"));
//! ```

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod builder;
mod calls;
mod catalog;
mod devices;
mod guest;
mod load;
mod map;
mod report;
mod runner;
mod stand_in;
mod test_guest;
mod verdict;

/// The names of the tests, in the order in which they run.
pub fn names() -> impl Iterator<Item = &'static str> {
    catalog::TESTS.iter().map(|test| test.name)
}

/// What [`main!`] expands to needs these.
#[doc(hidden)]
pub mod private {
    pub use hardtack::private::{Backend, entry};

    pub use crate::builder::start;
}

/// Makes this crate the self-test's host. It picks among `backends` by the CPU's vendor.
#[macro_export]
macro_rules! main {
    (backends: [$first:ty $(, $other:ty)* $(,)?] $(,)?) => {
        $crate::private::entry!(|machine| {
            $(if <$other as $crate::private::Backend>::is_native() {
                $crate::private::start::<$other>(machine)
            })*
            $crate::private::start::<$first>(machine)
        });
    };
}
