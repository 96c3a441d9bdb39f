//! Lists the stock recipes, so that `hardtack new` has them with no checkout at hand. `guests` is a
//! link, which `cargo package` follows.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from).ok_or(io::ErrorKind::NotFound);
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder("CARGO_MANIFEST_DIR")?.join("guests"))? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if path.is_file() && !name.as_encoded_bytes().starts_with(b".") {
            entries.push(format!("({name:?}, include_bytes!({path:?})),"));
        }
    }
    entries.sort();
    println!("cargo::rerun-if-changed=guests");
    fs::write(folder("OUT_DIR")?.join("recipes.rs"), format!("&[{}]", entries.concat()))
}
