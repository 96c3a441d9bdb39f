//! Making the flat image a Cargo package's own output.
//!
//! The package's binary is an empty `#![no_main]` program with `test = false`. Its build script
//! bakes the image, and tells the linker to output that and nothing else. A mistake fails the
//! build with its cause and remedy, and Cargo shows the appliance's warnings.
//!
//! ```no_run
//! hardtack_bake::build_script::link("appliance.toml");
//! ```

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Appliance, Error, HostBinary, HostSource, Result};

const LINKER_SCRIPT: &str = "SECTIONS {
    .image 0 : { KEEP(*hardtack-image.bin(.data)) }
    .shstrtab 0 : { *(.shstrtab) }
    /DISCARD/ : { *(*) }
}
";

/// Makes the calling package's binary the image of the appliance `file`.
///
/// Each enabled feature of the package, except `default` and `guests`, names a guest to bake in. If
/// none is enabled, every guest is baked in.
pub fn link(file: impl AsRef<Path>) {
    report(load(file.as_ref()).and_then(|appliance| output(&appliance, appliance.host())));
}

/// Like [`link`], but with the host of the package at `manifest`, whichever host the file names.
pub fn link_on(file: impl AsRef<Path>, manifest: impl AsRef<Path>) {
    let host = HostSource::Package(manifest.as_ref().into());
    report(load(file.as_ref()).and_then(|appliance| output(&appliance, &host)));
}

/// Like [`link_on`], for a host that brings its own guests.
pub fn link_host(manifest: impl AsRef<Path>) {
    report(output(&Appliance::empty(), &HostSource::Package(manifest.as_ref().into())));
}

fn load(file: &Path) -> Result<Appliance> {
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let guests = features.split(',').filter(|name| !["", "default", "guests"].contains(name));
    let appliance = Appliance::load(file, &Vec::from_iter(guests.map(String::from)))?;
    for warning in appliance.warnings() {
        tell_cargo("warning", &format!("{warning}\n{}", warning.remedy()));
    }
    Ok(appliance)
}

fn report(result: Result<()>) {
    if let Err(error) = result {
        tell_cargo("error", &format!("{error}\n{}", error.remedy()));
    }
}

fn tell_cargo(level: &str, text: &str) {
    text.lines().for_each(|line| println!("cargo::{level}={line}"));
}

fn output(appliance: &Appliance, host: &HostSource) -> Result<()> {
    let out =
        PathBuf::from(env::var_os("OUT_DIR").ok_or_else(|| {
            Error::new("OUT_DIR is not set", "link the image from a build script")
        })?);
    // Each profile and set of features has an OUT_DIR of its own, but they can share their hosts.
    let target = out.ancestors().find(|dir| dir.join("CACHEDIR.TAG").exists()).unwrap_or(&out);
    let host = match host {
        HostSource::Package(manifest) => {
            let folder = target.join("hardtack-host");
            HostBinary::of_package(manifest, &folder, Some(&appliance.features))?
        }
        other => other.build_for(appliance)?,
    };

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
