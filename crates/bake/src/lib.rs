//! Reads and checks an appliance file, builds the host, and packs both into one flat image.
//!
//! ```text
//! appliance.toml -> sources -> plan -> pack -> image
//!                                       ^
//!                                host --+
//! ```
//!
//! 1. **Sources** find each guest's kernel, initrds and disks. `config` parses the appliance file,
//!    and [`source`] fetches recipes into the cache. `input` and `file_kind` open and identify a
//!    file, `compression` and `disk` unpack it, and `discover` finds the kernel on a disk image.
//!    `container` turns a container image into a disk and an initrd.
//! 2. **Plan** decides what is in each guest's RAM and on its disks. `boot` is the boot loader,
//!    with `firmware` for ACPI and SMBIOS, `initrd` and `cmdline`. `provision` and `ssh` add files,
//!    credentials and a cloud-init seed, and `microcode` indexes the host's CPU updates. Kernels,
//!    initrds and disks are described as ranges of files (`content`), and not yet copied.
//! 3. **Pack** writes the image. `host` builds the hypervisor with Cargo and flattens it, and
//!    `image` appends the compressed payload. `boot_info` records what the plan chose, and `needs`
//!    reads back what a machine must have.
//!
//! [`Appliance::load`] (in `appliance`) runs the first two stages, and [`HostSource::build_for`]
//! and [`Appliance::bake`] the third. [`build_script`] runs all three under Cargo, and
//! [`emulator`] boots the result.
//!
//! A build reads the files that the appliance names, runs `cargo` and `qemu-img`, and writes only
//! beside the image and in [`cache_dir`]. Guests come from the network only through
//! [`source::Recipe::fetch`].
//!
//! ```no_run
//! use std::path::Path;
//! use hardtack_bake::{Appliance, emulator::qemu::Machine};
//!
//! let appliance = Appliance::load(Path::new("my.toml"), &[])?;
//! appliance.bake(&appliance.host().build_for(&appliance)?, Path::new("my.img"))?;
//! Machine::for_image(Path::new("my.img"))?.command().args(["-serial", "mon:stdio"]).status()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A mistake comes back with its file, line, cause and remedy:
//!
//! ```
//! let folder = tempfile::tempdir()?;
//! let file = folder.path().join("my.toml");
//! std::fs::write(&file, "[guests.web]\nkernal = 'vmlinuz'")?;
//!
//! let error = hardtack_bake::Appliance::load(&file, &[]).err().unwrap();
//! assert!(error.to_string().ends_with("my.toml:2: unknown key `kernal` in a guest"));
//! assert_eq!(error.remedy(), "did you mean `kernel`?");
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod appliance;
mod boot;
#[doc(hidden)]
pub mod boot_disk;
mod boot_info;
pub mod build_script;
mod cmdline;
mod compat;
mod compression;
mod config;
mod container;
mod content;
mod discover;
mod disk;
pub mod emulator;
mod error;
mod file_kind;
mod firmware;
mod host;
mod image;
mod initrd;
mod input;
mod keys;
mod microcode;
mod needs;
mod provision;
mod size;
pub mod source;
mod ssh;
mod temp_file;

use std::env;
use std::path::PathBuf;

pub use appliance::{Appliance, containers, implied_recipes, recipes, sources};
#[cfg(fuzzing)]
pub use boot::fuzz;
pub use boot_info::BootInfo;
pub use compat::*;
pub use config::SCHEMA;
pub use error::{Error, Warning};
pub use hardtack_placement::MAX_CPUS;
pub use host::{HostBinary, HostSource, Origin, bake_selftest, toolchain};
#[doc(hidden)]
pub use image::Definition;
pub use image::read::{Image, ImageFile};
pub use image::{Baked, PackProgress};
pub use keys::{generate_key, spell_key};
pub use needs::{Creation, Needs, Storage};
pub use size::Size;

type Result<T, E = Error> = std::result::Result<T, E>;

/// The folder for fetched guests and host builds: `$HARDTACK_CACHE`, else `hardtack` in
/// `$XDG_CACHE_HOME` or in `~/.cache`.
pub fn cache_dir() -> PathBuf {
    let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    var("HARDTACK_CACHE").unwrap_or_else(|| {
        let home = || env::home_dir().unwrap_or_default().join(".cache");
        var("XDG_CACHE_HOME").unwrap_or_else(home).join("hardtack")
    })
}
