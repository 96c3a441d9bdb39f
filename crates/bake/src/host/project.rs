//! The generated Cargo project of the stock host.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use super::cargo::Workshop;
use super::{HostBinary, workshop};
use crate::{Error, Result, cache_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAIN: &str = "#![no_std]
#![no_main]
hardtack::main!(backends: [hardtack::Svm, hardtack::Vmx]);
";

pub fn build() -> Result<HostBinary> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    let checkout = checkout.filter(|root| root.join("crates/host/Cargo.toml").is_file());
    let folder = match checkout {
        Some(checkout) => workshop(checkout)?,
        None => cache_dir().join("host").join(VERSION),
    };
    let workshop = Workshop::lock(&folder)?;
    let project = folder.join("project");
    generate(&project, checkout).map_err(Error::io("write", &project))?;
    workshop.build(&project.join("Cargo.toml"))
}

fn generate(project: &Path, checkout: Option<&Path>) -> io::Result<()> {
    fs::create_dir_all(project.join("src"))?;
    let dependency = match checkout {
        Some(checkout) => {
            // Cargo hashes a dependency's path into its symbols. Through a link, that path is
            // the same wherever the checkout is.
            if !project.join("checkout").is_symlink() {
                symlink(checkout, project.join("checkout"))?;
            }
            let lock = fs::read_to_string(checkout.join("Cargo.lock"))?;
            if update(&project.join("Cargo.lock.seed"), &lock)? {
                fs::write(project.join("Cargo.lock"), lock)?;
            }
            "path = \"checkout/crates/host\"".into()
        }
        None => format!("version = \"={VERSION}\""),
    };
    let manifest = format!(
        "[package]\nname = \"hardtack-generated-host\"\nversion = \"{VERSION}\"\n\
         edition = \"2024\"\n\n\
         [dependencies]\nhardtack = {{ {dependency} }}\n\n\
         [workspace]\nexclude = [\"checkout\"]\n"
    );
    update(&project.join("Cargo.toml"), &manifest)?;
    update(&project.join("src/main.rs"), MAIN).map(drop)
}

/// Writes a file only if it differs, since a new date makes Cargo build again. Says if it did.
fn update(path: &Path, text: &str) -> io::Result<bool> {
    let differs = !fs::read(path).is_ok_and(|old| old == text.as_bytes());
    if differs {
        fs::write(path, text)?;
    }
    Ok(differs)
}
