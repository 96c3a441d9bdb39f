//! From a boot loader to a running machine: the entry points, the loader's parameters, UEFI and the
//! boot map. Once the function that [`entry!`] names has been called, all that is left to do here is to
//! enter another image.
//!
//! ```no_run
//! fn start(machine: hardtack_platform::Machine) -> ! {
//!     hardtack_platform::say(format_args!("started by {}", machine.origin));
//!     machine.power.off()
//! }
//! // In a host: `hardtack_boot::entry!(start);`
//! ```

#![cfg_attr(not(any(test, fuzzing)), no_std)]
#![expect(unsafe_code, reason = "brings the machine up")]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod boot_map;
#[cfg(feature = "updates")]
#[doc(hidden)]
pub mod chainload;
mod compat;
mod discover;
mod entry;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(feature = "updates")]
#[doc(hidden)]
pub mod inheritance;
mod params;
mod payload;
mod quiesce;
mod smbios;
mod uefi;

pub use compat::*;

/// Makes `$start`, a `fn(Machine) -> !`, the image's start, and reports its panics.
#[macro_export]
macro_rules! entry {
    ($start:expr) => {
        #[cfg(target_os = "none")]
        const _: () = {
            #[unsafe(export_name = "hardtack_main")]
            static START: fn($crate::Machine) -> ! = $start;

            #[panic_handler]
            fn panic(info: &::core::panic::PanicInfo) -> ! {
                $crate::panicked(info)
            }
        };

        /// On the development machine there is nothing to boot, and the binary only says so.
        #[cfg(not(target_os = "none"))]
        const _: () = {
            extern crate std;

            #[unsafe(export_name = "main")]
            extern "C" fn main() -> i32 {
                let _: fn($crate::Machine) -> ! = $start;
                std::eprintln!("This is a hypervisor host: `hardtack build` makes an image of it.");
                1
            }
        };
    };
}
