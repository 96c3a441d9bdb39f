//! The generated Cargo projects of the stock host, of the self-test's, and of the containers' init.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::cargo::{self, Binary, BuildDir};
use super::features::Features;
use super::{HostBinary, Origin, build_dir_for};
use crate::{Error, Result, cache_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Cargo hashes a dependency's path into its symbols. Through this link, that path is the same
/// wherever the checkout is.
const LINK: &str = "checkout";

/// The parts in which the generated projects differ.
pub struct Template {
    folder: &'static str,
    package: &'static str,
    main: &'static str,
    /// The name and folder of the crate whose features it chooses among.
    library: (&'static str, &'static str),
    /// Those of each other crate that it needs.
    dependencies: &'static [(&'static str, &'static str)],
}

pub const STOCK: Template = Template {
    folder: "project",
    package: "hardtack-generated-host",
    main: "hardtack::main!();",
    library: ("hardtack", "host"),
    dependencies: &[],
};

pub const SELFTEST: Template = Template {
    folder: "selftest",
    package: "hardtack-generated-selftest",
    main: "hardtack_selftest::main!(backends: [hardtack::parts::Svm, hardtack::parts::Vmx]);",
    dependencies: &[("hardtack-selftest", "selftest")],
    ..STOCK
};

const INIT: Template = Template {
    folder: "project",
    package: "hardtack-generated-init",
    main: "use hardtack_init as _;",
    library: ("hardtack-init", "init"),
    dependencies: &[],
};

pub fn build(template: &Template, features: Option<&Features>) -> Result<HostBinary> {
    let (build_dir, manifest) = prepare(template, "")?;
    build_dir.build(&manifest, features)
}

/// Builds the containers' init. Its flags differ from a host's, so it has its own build directory.
pub fn build_init() -> Result<Binary> {
    let (build_dir, manifest) = prepare(&INIT, "init")?;
    build_dir.link(&manifest, &cargo::INIT, &[]).map_err(|error| {
        Error::new(
            format!("the containers' init is built as a host is, and {error}"),
            error.remedy(),
        )
    })
}

/// Writes a project in the `subfolder` of this release's build directory, and returns its manifest.
fn prepare(template: &Template, subfolder: &str) -> Result<(BuildDir, PathBuf)> {
    let origin = Origin::own()?;
    let (folder, source) = match origin {
        Origin::Checkout(root) => (build_dir_for(root)?, Origin::Checkout(LINK.as_ref())),
        Origin::Git { commit: name, .. } | Origin::Registry(name) => {
            (cache_dir().join("host").join(name), origin)
        }
    };
    let folder = folder.join(subfolder);
    let build_dir = BuildDir::lock(&folder)?;
    let project = folder.join(template.folder);
    let manifest = project.join("Cargo.toml");
    let failed = Error::io("write", &project);
    let is_new = generate(&project, template, source).map_err(&failed)?;

    // The host's dependencies are those that this release was tested with.
    let (seed, link) = (project.join("Cargo.lock.seed"), project.join(LINK));
    let pins = match origin {
        Origin::Checkout(root) => {
            if !link.is_symlink() {
                symlink(root, link).map_err(&failed)?;
            }
            Some(root.join("Cargo.lock"))
        }
        _ if is_new || !seed.exists() => {
            // With Hardtack's crates pinned, Cargo does not contact a repository that it has
            // already fetched.
            let names =
                template.dependencies.iter().chain([&template.library]).map(|&(name, _)| name);
            let entry = |name| format!("[[package]]\nname = \"{name}\"\nversion = \"{VERSION}\"\n");
            let ours = Vec::from_iter(names.map(entry)).join("\n");
            fs::write(project.join("Cargo.lock"), origin.pin(&ours)).map_err(&failed)?;
            cargo::lock_file_of(template.library.0, &manifest)?
        }
        _ => None,
    };
    if let Some(pins) = pins {
        let pins = origin.pin(&fs::read_to_string(&pins).map_err(Error::io("read", &pins))?);
        if !has_content(&seed, &pins) {
            let write = |name| fs::write(project.join(name), &pins);
            write("Cargo.lock").and_then(|()| write("Cargo.lock.seed")).map_err(&failed)?;
        }
    }
    Ok((build_dir, manifest))
}

/// Writes the project's files, and returns whether its manifest changed.
fn generate(project: &Path, template: &Template, source: Origin) -> io::Result<bool> {
    fs::create_dir_all(project.join("src"))?;
    let Template { package, main, library: (library, folder), dependencies, .. } = template;
    let line =
        |(name, folder): &(&str, &str)| format!("{name} = {{ {} }}\n", source.dependency(folder));
    let others = String::from_iter(dependencies.iter().map(line));
    let manifest = format!(
        "[package]\nname = \"{package}\"\nversion = \"{VERSION}\"\n\
         edition = \"2024\"\n\n\
         [features]\ndefault = [\"{library}/default\"]\n\n\
         [dependencies]\n{library} = {{ {}, default-features = false }}\n{others}\n\
         [workspace]\nexclude = [\"{LINK}\"]\n",
        source.dependency(folder)
    );
    update(&project.join("src/main.rs"), &format!("#![no_std]\n#![no_main]\n{main}\n"))?;
    update(&project.join("Cargo.toml"), &manifest)
}

fn has_content(path: &Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|old| old == text.as_bytes())
}

/// Writes a file only if it differs, since a new mtime makes Cargo rebuild. Returns whether it did.
fn update(path: &Path, text: &str) -> io::Result<bool> {
    let differs = !has_content(path, text);
    if differs {
        fs::write(path, text)?;
    }
    Ok(differs)
}
