//! A library hypervisor: this crate is the host that runs an appliance's guests.
//!
//! A host is a `no_std`, `no_main` binary that calls [`main!`], and may add [`device`]s and
//! [`hypercall`]s of its own. The `hardtack` command, or `hardtack-bake` in a build script,
//! compiles it for bare metal and appends the guests. `hardtack new --cargo` starts such a project.
//!
//! ```
//! use hardtack::device::{Access, Board, Device, Refusal};
//!
//! /// A register that keeps what is written to it.
//! struct Latch(u64);
//!
//! impl Device for Latch {
//!     fn read(&mut self, _: &Access) -> u64 {
//!         self.0
//!     }
//!
//!     fn write(&mut self, _: &Access, value: u64) {
//!         self.0 = value;
//!     }
//!
//!     fn reset(&mut self) {
//!         self.0 = 0;
//!     }
//! }
//!
//! // For `hardtack::main!(devices: attach);`
//! fn attach(board: &mut Board) -> Result<(), Refusal> {
//!     board.ports(0x700..=0x700, None, Latch(0))
//! }
//! ```
//!
//! Each backend, driver and kind of device is a feature, and the builder turns on those that the
//! appliance uses. This crate only composes: it checks the image, places the guests, gives each an
//! address space, starts the services and hands every CPU its tasks.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

#[cfg(not(any(feature = "svm", feature = "vmx")))]
compile_error!("a host needs a backend: turn on the feature `svm` or `vmx` of hardtack");

mod address_space;
mod banner;
mod bring_up;
mod builder;
mod cpu_info;
mod direct;
mod guest;
#[cfg(feature = "updates")]
mod handover;
#[cfg(feature = "iommu")]
mod iommu;
mod job;
#[cfg(feature = "passthrough")]
mod passthrough;
mod plan;
mod refusal;
#[cfg(feature = "secrets")]
mod secrets;
mod services;
mod start;
mod strings;
mod this_machine;

#[doc(inline)]
pub use hardtack_vmm::{device, hypercall};

/// The builder finds this in the binary, and so knows what the host can run.
#[used]
static FEATURES: &str = concat!("hardtack features: ", env!("HARDTACK_FEATURES"), "\0");

/// The pieces of the host, for the self-test, which brings its own guests and tasks.
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub mod parts {
    #[cfg(feature = "svm")]
    pub use hardtack_svm::Svm;
    #[cfg(feature = "vmx")]
    pub use hardtack_vmx::Vmx;

    pub use crate::address_space::{AddressSpaceBuilder, TASK_STACK};
    pub use crate::bring_up::bring_up;
    pub use crate::cpu_info::CpuInfo;
    pub use crate::direct::obstacle_to_direct_interrupts;
    pub use crate::guest::{BuiltGuest, GuestSpec, build_guest};
    #[cfg(feature = "iommu")]
    pub use crate::iommu::enable_iommu;
    pub use crate::job::{CpuJob, Epilogue, JobGroup};
    #[cfg(feature = "storage")]
    pub use crate::services::block::list_disks;
    #[cfg(feature = "network")]
    pub use crate::services::nics::find_nics;
}

/// What [`main!`] expands to needs these.
#[doc(hidden)]
pub mod private {
    pub use hardtack_boot::entry;
    pub use hardtack_cpu::Backend;

    pub use crate::start::start;
}

/// Makes this crate a host. Either argument may be left out.
///
/// ```text
/// hardtack::main!(devices: attach, hypercalls: Calls);
/// ```
///
/// `devices` is a [`device::Attach`] function, and `hypercalls` a type that implements
/// [`hypercall::Hypercalls`].
#[macro_export]
macro_rules! main {
    ($(hypercalls: $hypercalls:ty $(,)?)?) => {
        $crate::main!(devices: |_| Ok(()) $(, hypercalls: $hypercalls)?);
    };
    (devices: $attach:expr $(,)?) => {
        $crate::main!(devices: $attach, hypercalls: ());
    };
    (hypercalls: $hypercalls:ty, devices: $attach:expr $(,)?) => {
        $crate::main!(devices: $attach, hypercalls: $hypercalls);
    };
    (devices: $attach:expr, hypercalls: $hypercalls:ty $(,)?) => {
        $crate::private::entry!(|machine| $crate::private::start::<$hypercalls>(machine, $attach));
    };
}
