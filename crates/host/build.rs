//! Puts the linker script where the link of any host binary finds it, and lists the features.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(out.join("hardtack.ld"), include_str!("hardtack.ld"))?;
    println!("cargo:rustc-link-search={}", out.display());
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    println!("cargo:rustc-env=HARDTACK_FEATURES={features}");
    println!("cargo:rerun-if-changed=hardtack.ld");
    Ok(())
}
