//! Making the flat image a Cargo package's own output.
//!
//! The package's binary is an empty `#![no_main]` program with `test = false`. Its build script
//! bakes the image, and tells the linker to output that and nothing else.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Appliance, Error, HostBinary, Result};

const LINKER_SCRIPT: &str = "SECTIONS {
    .image 0 : { KEEP(*hardtack-image.bin(.data)) }
    .shstrtab 0 : { *(.shstrtab) }
    /DISCARD/ : { *(*) }
}
";

/// Makes the calling package's binary the image of the named `guests` of the appliance `file`, on
/// the host that the package with the manifest `host` builds.
pub fn link_image(file: &Path, guests: &[String], host: &Path) -> Result<()> {
    link(&Appliance::load(file, guests)?, host)
}

/// Like [`link_image`], for a host that brings its own guests.
pub fn link_host(host: &Path) -> Result<()> {
    link(&Appliance::empty(), host)
}

fn link(appliance: &Appliance, host: &Path) -> Result<()> {
    let out =
        PathBuf::from(env::var_os("OUT_DIR").ok_or_else(|| {
            Error::new("OUT_DIR is not set", "link the image from a build script")
        })?);
    // Each profile and set of features has an OUT_DIR of its own, but all have the same host.
    let target = out.ancestors().find(|dir| dir.join("CACHEDIR.TAG").exists()).unwrap_or(&out);
    let host = HostBinary::of_package(host, &target.join("hardtack-host"))?;

    let (image, script) = (out.join("hardtack-image.bin"), out.join("flat.ld"));
    appliance.bake(&host, &image)?;
    fs::write(&script, LINKER_SCRIPT).map_err(Error::io("write", &script))?;

    for input in appliance.inputs().iter().chain(host.inputs()) {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    for variable in ["HARDTACK_CACHE", "XDG_CACHE_HOME"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let (image, script) = (image.to_string_lossy(), script.to_string_lossy());
    let driver = ["-nostdlib", "-static", "-no-pie"];
    let output = ["-T", &script, "--oformat=binary", "--build-id=none", "-e", "0"];
    let input = ["-b", "binary", &image, "-b", "default"];
    let linker = output.into_iter().chain(input).flat_map(|argument| ["-Xlinker", argument]);
    for argument in driver.into_iter().chain(linker) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}
