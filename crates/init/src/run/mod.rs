//! The init itself.

mod clock;
pub(crate) mod dhcp;
mod mounts;
mod network;
mod probe;
mod process;
#[cfg(target_os = "none")]
mod runtime;
mod supervise;
mod sys;
mod volume;

use alloc::format;
use alloc::vec::Vec;

use hardtack_manifest::layout::{exit, port};

use self::network::Network;
use self::sys::{File, Result, say};
use crate::config::{Config, FILE};

/// The exit status of a container that could not be started, as Docker's.
const CANNOT_START: u16 = exit::STATUS | 125;

pub fn main() -> ! {
    let mut mounted = Vec::new();
    let report = run(&mut mounted).unwrap_or_else(|error| {
        say!("{error}");
        Some(CANNOT_START)
    });
    process::kill_all();
    sys::sync();
    for path in mounted.iter().rev() {
        if let Err(error) = sys::unmount(path) {
            say!("{error}");
        }
    }
    stop(report)
}

/// Returns what to report to the host. `mounted` gets the path of each volume.
fn run(mounted: &mut Vec<alloc::string::String>) -> Result<Option<u16>> {
    let config = sys::read_file(FILE, usize::MAX)?;
    let mut config: Config =
        postcard::from_bytes(&config).map_err(|error| format!("{FILE}: {error}"))?;
    mounts::load_modules()?;
    mounts::enter_root(&config)?;
    if config.has_host_variables {
        let tables = sys::read_file("/sys/firmware/dmi/tables/DMI", usize::MAX);
        let tables = tables.map_err(|error| format!("{error}: the kernel needs CONFIG_DMI"))?;
        config.process.take_variables(&tables).map_err(|_| "a secret in `env` is not UTF-8")?;
    }
    // The leases come while the volumes are checked.
    let network = Network::start(&config)?;
    for volume in &config.volumes {
        volume::mount(volume).map_err(|why| format!("volume {}: {why}", volume.path))?;
        mounted.push(volume.path.clone());
    }
    mounts::drop_tools();
    supervise::run(&config, network)
}

/// Under Hardtack, the write to the port ends the guest.
fn stop(report: Option<u16>) -> ! {
    let _has_console = File::console().drain();
    if let Some(report) = report {
        sys::write_port(port::EXIT, report);
    }
    sys::power_off()
}
