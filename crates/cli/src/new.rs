//! `hardtack new`: the files that an appliance starts from.

use std::fs::{self, File};
use std::io::Write;
use std::path::{self, Path, PathBuf};

use clap::{Args, ValueEnum};
use hardtack_bake::Origin;
use miette::{IntoDiagnostic, Result, WrapErr, bail, miette};

use crate::{APPLIANCE, compose};

const RECIPES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/recipes.rs"));
const SCHEMA: &str = "appliance.schema.json";
/// The first guest's port 80 is at this port of the machine, and the others' follow.
const FIRST_PORT: u16 = 8080;
/// Package names that clash with a folder in Cargo's output, or with a dependency.
const RESERVED_NAMES: [&str; 5] = ["build", "deps", "examples", "hardtack", "incremental"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Guest {
    /// A shell in an initramfs, from Debian's packages
    Busybox,
    /// Alpine's own ISO
    Alpine,
    /// Debian with systemd
    Debian,
}

#[derive(Args)]
pub struct Options {
    /// The folder to start it in [default with --from: this one]
    #[arg(required_unless_present = "from")]
    folder: Option<PathBuf>,
    /// Start with a container guest for each service of this Compose file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["guests", "cargo"])]
    from: Option<PathBuf>,
    /// The stock guests to start with
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "busybox")]
    guests: Vec<Guest>,
    /// Make it a Cargo project with a host of its own, whose `cargo build` gives the image
    #[arg(long)]
    cargo: bool,
}

impl Guest {
    fn name_and_memory(self) -> (&'static str, &'static str) {
        match self {
            Self::Busybox => ("busybox", "256M"),
            Self::Alpine => ("alpine", "512M"),
            Self::Debian => ("debian", "1G"),
        }
    }
}

pub fn run(Options { folder, from, guests, cargo }: &Options) -> Result<()> {
    let folder = folder.as_deref().unwrap_or(Path::new(""));
    match from {
        Some(file) => write_from_compose(folder, file)?,
        None => write_stock(folder, guests, *cargo)?,
    }
    let place = if folder.as_os_str().is_empty() { "" } else { ", in that folder" };
    let last = if *cargo { "`cargo build` or `hardtack run`" } else { "`hardtack run`" };
    eprintln!("wrote {}", folder.join(APPLIANCE).display());
    eprintln!("next{place}: `hardtack fetch`, then {last}");
    Ok(())
}

fn write_from_compose(folder: &Path, file: &Path) -> Result<()> {
    let compose::Converted { appliance, notes } = compose::convert(file, folder)?;
    let texts = [(APPLIANCE, appliance.as_str()), (SCHEMA, hardtack_bake::SCHEMA)];
    write_new(folder, texts.map(|(name, text)| (folder.join(name), text.as_bytes())).into())?;
    notes.iter().for_each(|note| eprintln!("{note}"));
    Ok(())
}

fn write_stock(folder: &Path, guests: &[Guest], cargo: bool) -> Result<()> {
    let chosen = Guest::value_variants().iter().filter(|guest| guests.contains(guest));
    let guests = Vec::from_iter(chosen.map(|guest| guest.name_and_memory()));
    let mut texts =
        vec![(APPLIANCE, appliance(&guests, cargo)), (SCHEMA, hardtack_bake::SCHEMA.into())];
    if cargo {
        texts.extend(project(&name_of(folder)?, &guests)?);
    }
    let texts = texts.iter().map(|(name, text)| (folder.join(name), text.as_bytes()));
    let recipes = RECIPES.iter().map(|&(name, bytes)| (folder.join("guests").join(name), bytes));
    write_new(folder, texts.chain(recipes).collect())
}

/// Writes `files` unless one of them exists, and a `.gitignore` unless `folder` has one.
fn write_new(folder: &Path, mut files: Vec<(PathBuf, &[u8])>) -> Result<()> {
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if let Some((path, _)) = files.iter().find(|(path, _)| exists(path)) {
        bail!(help = "choose another folder", "{} is there already", path.display());
    }
    let gitignore = folder.join(".gitignore");
    if !exists(&gitignore) {
        files.push((gitignore, b"/target\n*.img\n"));
    }
    for (path, bytes) in files {
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| File::create_new(&path)?.write_all(bytes))
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn fill(template: &str, blanks: &[(&str, &str)]) -> String {
    let replace =
        |text: String, (key, with): &(&str, &str)| text.replace(&format!("@{key}@"), with);
    blanks.iter().fold(template.into(), replace)
}

fn appliance(guests: &[(&str, &str)], has_host: bool) -> String {
    let tables = guests.iter().zip(FIRST_PORT..).map(|(&(name, memory), port)| {
        // Only busybox stays in its initramfs, and only Debian has systemd.
        let provision = match name {
            "busybox" => r#"files = { "/etc/motd" = { text = "Welcome" } }"#,
            "debian" => r#"credentials = { "login.motd" = { text = "Welcome" } }"#,
            _ => r#"ssh_keys = ["~/.ssh/id_ed25519.pub"]"#,
        };
        let port = &port.to_string();
        let blanks =
            [("GUEST", name), ("MEMORY", memory), ("PORT", port), ("PROVISION", provision)];
        fill(include_str!("../templates/guest.toml"), &blanks)
    });
    let package = if has_host { "package = \"host\"\n" } else { "" };
    let blanks = [("PACKAGE", package), ("GUESTS", &String::from_iter(tables))];
    fill(include_str!("../templates/appliance.toml"), &blanks)
}

fn project(name: &str, guests: &[(&str, &str)]) -> Result<[(&'static str, String); 5]> {
    let origin = Origin::own()?;
    let features = String::from_iter(guests.iter().map(|(name, _)| format!("{name} = []\n")));
    let (bake, host) = (origin.dependency("bake"), origin.dependency("host"));
    let blanks = [("NAME", name), ("FEATURES", &features), ("BAKE", &bake), ("HOST", &host)];
    let files = [
        ("Cargo.toml", include_str!("../templates/package.toml")),
        ("build.rs", include_str!("../templates/build.rs")),
        ("image.rs", include_str!("../templates/image.rs")),
        ("host/Cargo.toml", include_str!("../templates/host.toml")),
        ("host/src/main.rs", include_str!("../templates/host.rs")),
    ];
    Ok(files.map(|(path, template)| (path, fill(template, &blanks))))
}

/// The package takes its folder's name.
fn name_of(folder: &Path) -> Result<String> {
    let whole = folder.canonicalize().or_else(|_| path::absolute(folder)).into_diagnostic()?;
    let name = whole.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (is_plain && !RESERVED_NAMES.contains(&&*name)).then(|| name.to_string()).ok_or_else(|| {
        let help = "give the folder another name, of ASCII letters, digits, `-` and `_`";
        miette!(help = help, "a Cargo package cannot be named {name:?}")
    })
}
