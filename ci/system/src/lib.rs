//! The harness of the system tests: bakes an appliance with the `hardtack` command, boots it in
//! QEMU or Bochs and talks to it over the serial port, as an operator would.
//!
//! A test's files and its machines' transcripts are in `target/system/<test>/`. Any failure is a
//! panic that prints the end of the transcript. Nothing here uses a network: `ci/setup` fetches the
//! guests.
//!
//! ```no_run
//! use hardtack_system_tests::Appliance;
//!
//! let mut machine = Appliance::with_guest("web").set("memory", "'128M'").boot();
//! assert_eq!(machine.guest("web").run("echo $((6 * 7))"), "42");
//! machine.guest("web").send("poweroff");
//! machine.expect("hardtack: web stopped: power-off");
//! machine.expect_power_off();
//! ```

#![forbid(unsafe_code)]

mod appliance;
mod bochs;
mod host;
mod kvm;
mod machine;
mod monitor;
mod process;
mod qemu;
mod terminal;
mod transcript;

pub use appliance::{Appliance, BUSYBOX, products};
pub use bochs::Bochs;
pub use host::{
    cargo, checkout, command, commands_of, folder, hardtack, pack_programs, sh, stock_image,
    target, until,
};
pub use kvm::KvmHost;
pub use machine::{Guest, Machine};
pub use qemu::Qemu;
pub use terminal::on_terminal;
