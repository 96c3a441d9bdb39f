//! Assembles the stub that starts an unpacked Linux and a disk's boot sector, and finds out where these
//! sources came from, so that hosts are built from the same ones.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    assemble(&package, "src/boot/stub.s", "stub.o");
    assemble(&package, "src/boot_disk/boot_sector.s", "boot_sector.o");
    // `cargo package` leaves this beside the manifest that it rewrote.
    if package.join("Cargo.toml.orig").exists() {
        println!("cargo::rustc-env=HARDTACK_PACKAGED=yes");
    } else if let Some((url, commit)) = package.ancestors().nth(2).and_then(fetched_by_cargo) {
        println!("cargo::rustc-env=HARDTACK_GIT_URL={url}");
        println!("cargo::rustc-env=HARDTACK_GIT_COMMIT={commit}");
    }
}

/// Leaves the `object` of `file` in `OUT_DIR`. Rust's own assembler makes it, so that users need no other.
fn assemble(package: &Path, file: &str, object: &str) {
    println!("cargo::rerun-if-changed={file}");
    let var = |name| env::var(name).unwrap_or_default();
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let (source, object) = (out.join("stub.rs"), out.join(object));
    fs::copy(package.join(file), out.join("stub.s")).expect("OUT_DIR is writable");
    let text =
        r#"#![no_std] core::arch::global_asm!(include_str!("stub.s"), options(raw, att_syntax));"#;
    fs::write(&source, text).expect("OUT_DIR is writable");

    // Any target for x86-64 gives the same code, and this one's libraries are sure to be installed.
    let is_native = var("HOST").starts_with("x86_64-") && var("HOST").contains("-linux-");
    let target = if is_native { var("HOST") } else { "x86_64-unknown-none".into() };
    let mut rustc = Command::new(var("RUSTC"));
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=obj", "--target", &target, "-o"]);
    if !rustc.args([&object, &source]).status().is_ok_and(|status| status.success()) {
        assert!(!is_native, "{file} does not assemble");
        println!("cargo::warning={file} is left out, as Rust lacks the target {target}");
        fs::write(object, []).expect("OUT_DIR is writable");
    }
}

/// The URL and commit of `root`, if it is one of Cargo's own git checkouts. Cargo garbage-collects
/// unused ones, so their paths cannot be relied on.
fn fetched_by_cargo(root: &Path) -> Option<(String, String)> {
    let repository = root.parent().filter(|_| root.join(".cargo-ok").exists())?;
    let database = repository.parent()?.with_file_name("db").join(repository.file_name()?);
    let fetched = fs::read_to_string(database.join("FETCH_HEAD")).ok()?;
    // Each line ends in `URL`, or in `branch 'NAME' of URL`.
    let source = fetched.lines().next()?.rsplit('\t').next()?;
    let url = source.split_once("' of ").map_or(source, |(_, url)| url);

    let read = |name: &str| fs::read_to_string(root.join(".git").join(name.trim())).ok();
    let head = read("HEAD")?;
    let commit = head.strip_prefix("ref:").map_or(Some(head.clone()), read)?;
    Some((url.into(), commit.trim().into()))
}
