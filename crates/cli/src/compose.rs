//! Turns a Compose file into an appliance file, with a container guest for each service.
//!
//! `yaml` parses the file, and `field` reads the tree with `variables` interpolated. `service`,
//! `order`, `ports` and `mounts` convert the keys that they know, and `render` writes the TOML.
//! Reading a key marks it, so whatever nothing has read is reported as left out.

mod dotenv;
mod field;
mod mounts;
mod order;
mod paths;
mod ports;
mod render;
mod service;
#[cfg(test)]
mod tests;
mod variables;
mod yaml;

use std::cell::RefCell;
use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use hardtack_bake::Size;
use hardtack_manifest::limit;
use indexmap::IndexMap;
use miette::{IntoDiagnostic, Result, WrapErr, bail};

use self::field::Field;
use self::paths::Paths;
use self::variables::Variables;

/// The most bytes in a file that is read. It is also the builder's limit for the appliance file.
const MAX_FILE: usize = 1 << 20;
/// The most bytes that aliases may expand to, and likewise variables.
const MAX_EXPANDED: usize = 16 << 20;
/// How deeply YAML may nest, and likewise `${...}`.
const MAX_DEPTH: usize = 64;

pub struct Converted {
    pub appliance: String,
    /// What was left out or changed, a line each. The appliance file has them as comments.
    pub notes: Vec<String>,
}

/// What every part of one conversion shares.
struct Project {
    /// The Compose file, as the user named it.
    file: PathBuf,
    paths: Paths,
    variables: Variables,
    /// The notes that no guest has taken yet.
    notes: RefCell<Vec<String>>,
}

/// Converts the Compose `file` for an appliance in `folder`, which need not exist. Writes nothing.
pub fn convert(file: &Path, folder: &Path) -> Result<Converted> {
    let text = read_text(file)?;
    let mut variables = Variables::new(env::vars_os());
    // A folder of this name is a Python virtual environment.
    let dotenv = file.with_file_name(".env");
    if dotenv.is_file() {
        let mut defaults = IndexMap::new();
        dotenv::read(&dotenv, dotenv::Format::Compose, &variables, &mut defaults)?;
        variables.add_defaults(defaults);
    }
    Project::new(file, folder, variables)?.convert(&text)
}

impl Project {
    fn new(file: &Path, folder: &Path, variables: Variables) -> Result<Self> {
        let paths = Paths::new(&file.with_file_name(""), folder)?;
        Ok(Self { file: file.into(), paths, variables, notes: RefCell::default() })
    }

    fn convert(&self, text: &str) -> Result<Converted> {
        let tree = yaml::parse(text, &self.file)?;
        let root = Field::root(&tree, self);
        let services = active_services(&root)?;
        let mut notes = self.notes.take();
        let order = order::read(&services)?;
        let mut partitions = mounts::Partitions::default();
        let mut guests = Vec::new();
        for (&name, service) in &services {
            guests.push(service::read(name, service, &root, &order[name], &mut partitions)?);
        }
        ports::settle(&mut guests)?;
        root.leave_out_unread();
        notes.extend(self.notes.take());
        notes.extend(self.override_note());
        notes.extend(self.variables.notes());

        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        let appliance = render::appliance(&name, &notes, &guests);
        if appliance.len() > MAX_FILE {
            bail!(
                help = "move long values into files, and mount those",
                "the appliance file would pass its limit of {}",
                Size(MAX_FILE as u64)
            );
        }
        notes.extend(guests.into_iter().flat_map(|guest| guest.notes));
        let notes = notes.iter().map(|note| render::one_line(note)).collect();
        Ok(Converted { appliance, notes })
    }

    /// A bare `docker compose up` would merge an override file, so its user may expect that here.
    fn override_note(&self) -> Option<String> {
        let files = ["override.yaml", "override.yml"].map(|end| self.file.with_extension(end));
        let name = files.iter().find(|file| file.exists())?.file_name()?.display();
        Some(format!("left out {name}: {}", field::MERGE_FIRST))
    }
}

/// The services that `docker compose up` would start, by name.
fn active_services<'a>(root: &Field<'a>) -> Result<IndexMap<&'a str, Field<'a>>> {
    const PROFILES: &str = "COMPOSE_PROFILES";
    let Some(all) = root.get("services")? else {
        return Err(root.error("has no `services`", "list the containers under `services:`"));
    };
    let chosen = root.project.variables.peek(PROFILES).unwrap_or_default();
    let is_chosen =
        |profile: &String| chosen.split(',').any(|c| ["*", profile].contains(&c.trim()));
    let mut active = IndexMap::new();
    for (name, service) in all.entries()? {
        let profiles =
            service.list("profiles")?.iter().map(Field::text).collect::<Result<Vec<_>>>()?;
        if profiles.is_empty() || profiles.iter().any(is_chosen) {
            active.insert(name, service);
        } else {
            service.leave_out(format!("{PROFILES}={} would include it", profiles[0]));
        }
    }
    if active.is_empty() {
        let remedy = format!("add one, or choose a profile with {PROFILES}");
        return Err(all.error("has no service to start", remedy));
    }
    if active.len() > limit::GUESTS {
        let cause = format!("has {} services, and the limit is {}", active.len(), limit::GUESTS);
        return Err(all.error(cause, "split them among several appliances"));
    }
    Ok(active)
}

/// Reads a text file, without its byte order mark and with LF line endings.
fn read_text(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes))
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot read {name}"))?;
    if bytes.len() > MAX_FILE {
        let limit = Size(MAX_FILE as u64);
        bail!(help = "check that it is the right file", "{name} is over the limit of {limit}");
    }
    match str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => {
            Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
        }
        _ => bail!(help = "save it as UTF-8, not UTF-16 or Latin-1", "{name} is not UTF-8 text"),
    }
}
