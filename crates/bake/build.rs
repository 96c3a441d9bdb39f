//! Finds out where these sources came from, so that hosts are built from the same ones.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    // `cargo package` leaves this beside the manifest that it rewrote.
    if package.join("Cargo.toml.orig").exists() {
        println!("cargo::rustc-env=HARDTACK_PACKAGED=yes");
    } else if let Some((url, commit)) = package.ancestors().nth(2).and_then(fetched_by_cargo) {
        println!("cargo::rustc-env=HARDTACK_GIT_URL={url}");
        println!("cargo::rustc-env=HARDTACK_GIT_COMMIT={commit}");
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
