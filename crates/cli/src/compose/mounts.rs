//! A service's `volumes`, `configs` and `secrets`, as its guest's `files` and `volumes`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hardtack_manifest::limit;
use indexmap::IndexMap;
use miette::Result;

use super::field::Field;
use super::paths::clean;
use super::render::Toml;

/// The bytes in a GPT partition's label.
const MAX_LABEL: usize = 36;
/// The folders that show a running machine, and cannot be copied.
const LIVE_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Options of the short syntax that change nothing here.
const NEUTRAL_OPTIONS: [&str; 7] = ["ro", "rw", "z", "Z", "cached", "delegated", "consistent"];

/// What a partition stands for.
#[derive(PartialEq, Eq)]
enum Origin {
    Volume(String),
    Folder(PathBuf),
}

/// The first mount of a partition.
struct Claim {
    origin: Origin,
    /// Where the Compose file has the mount.
    path: String,
    read_only: bool,
}

/// The partitions of all guests, by label.
#[derive(Default)]
pub struct Partitions(HashMap<String, Claim>);

impl Partitions {
    /// Records a mount. A partition has one writer, or any number of readers.
    fn claim(&mut self, label: &str, origin: Origin, mount: &Mount) -> Result<()> {
        let Mount { ref field, ref source, read_only, .. } = *mount;
        match self.0.get(label) {
            None => {
                self.0.insert(label.into(), Claim { origin, path: field.path.clone(), read_only });
                Ok(())
            }
            Some(first) if first.origin != origin => {
                let cause = format!("needs the partition {label:?}, which {} has", first.path);
                Err(field.error(cause, "use a named volume, with another name"))
            }
            Some(first) if first.read_only && read_only => Ok(()),
            Some(first) => Err(field.error(
                format!(
                    "shares {source:?} with {}, and a partition that is written \
                     can be mounted only once",
                    first.path
                ),
                "give each its own volume, or have one service serve the data over the network",
            )),
        }
    }

    fn label_of(&self, origin: &Origin) -> Option<String> {
        self.0.iter().find(|(_, claim)| claim.origin == *origin).map(|(label, _)| label.clone())
    }
}

/// An item of `volumes`, in either syntax.
struct Mount<'a> {
    field: Field<'a>,
    kind: String,
    /// Empty for an anonymous volume.
    source: String,
    target: String,
    read_only: bool,
}

impl<'a> Mount<'a> {
    /// Reads the long syntax, or `[SOURCE:]TARGET[:OPTIONS]`.
    fn read(field: Field<'a>) -> Result<Self> {
        let (kind, source, target, read_only) = if field.is_map() {
            let source = field.text_of("source")?.unwrap_or_default();
            let read_only = field.flag("read_only")?.unwrap_or(false);
            (field.text_of("type")?, source, field.require("target")?.text()?, read_only)
        } else {
            let text = field.text()?;
            let (source, target, options) = match Vec::from_iter(text.split(':'))[..] {
                [target] => ("", target, "rw"),
                [source, target] if !source.is_empty() => (source, target, "rw"),
                [source, target, options] if !source.is_empty() => (source, target, options),
                _ => return Err(field.invalid(&text, "write SOURCE:TARGET or SOURCE:TARGET:ro")),
            };
            for option in options.split(',').filter(|option| !NEUTRAL_OPTIONS.contains(option)) {
                field.note(format!("lost the option {option:?}"));
            }
            (None, source.into(), target.into(), options.split(',').any(|option| option == "ro"))
        };
        let is_path = source.starts_with(['.', '/', '~']);
        let kind = kind.unwrap_or(if is_path { "bind" } else { "volume" }.into());
        Ok(Self { target: guest_path(&field, &target)?, field, kind, source, read_only })
    }
}

/// A `target` as the builder takes it: absolute, and with no `..` or final slash.
fn guest_path(field: &Field, target: &str) -> Result<String> {
    let path = clean(Path::new(target));
    if !path.is_absolute() || path.parent().is_none() || target.contains(char::is_control) {
        let cause = format!("cannot be mounted at {target:?}");
        return Err(field.error(cause, "write an absolute path, such as /data"));
    }
    Ok(path.display().to_string())
}

/// One guest's mounts, each by its path in the guest.
struct Mounts<'a> {
    guest: &'a str,
    root: &'a Field<'a>,
    partitions: &'a mut Partitions,
    files: IndexMap<String, Toml>,
    volumes: IndexMap<String, Toml>,
}

/// The guest's `files` and `volumes`.
pub fn read(
    guest: &str,
    service: &Field,
    root: &Field,
    partitions: &mut Partitions,
) -> Result<(Toml, Toml)> {
    let (files, volumes) = Default::default();
    let mut mounts = Mounts { guest, root, partitions, files, volumes };
    for item in service.list("volumes")? {
        let mount = Mount::read(item)?;
        mounts.check_free(&mount.field, &mount.target)?;
        match mount.kind.as_str() {
            _ if is_in_live_folder(Path::new(&mount.target)) => {
                mount.field.leave_out("a guest has its own /dev, /proc and /sys");
            }
            "volume" if mount.source.is_empty() => {
                mount.field.leave_out("it has no name for a partition, so its data stays in RAM");
            }
            "volume" => mounts.add_volume(&mount)?,
            "bind" if mount.source.is_empty() => {
                return Err(mount.field.error("has no `source`", "add it"));
            }
            "bind" => mounts.add_bind(&mount)?,
            "tmpfs" => mount.field.leave_out("all changes to the root are in RAM"),
            other => mount.field.leave_out(format!("a guest has no mount of the type {other:?}")),
        }
    }
    for (section, folder) in [("configs", "/"), ("secrets", "/run/secrets")] {
        for item in service.list(section)? {
            mounts.add_granted(&item, section, folder)?;
        }
    }
    Ok((Toml::table(mounts.files), Toml::table(mounts.volumes)))
}

impl Mounts<'_> {
    fn check_free(&self, field: &Field, target: &str) -> Result<()> {
        if self.files.contains_key(target) || self.volumes.contains_key(target) {
            return Err(field.error(format!("is a second mount at {target}"), "keep one"));
        }
        Ok(())
    }

    fn add_volume(&mut self, mount: &Mount) -> Result<()> {
        let name = &mount.source;
        if name.len() > MAX_LABEL || !name.chars().all(is_label_char) {
            let remedy = format!(
                "rename it, with up to {MAX_LABEL} ASCII letters, digits, `-`, `_` and `.`, \
                 or start a path with ./"
            );
            return Err(mount.field.error(format!("has {name:?} for a partition's label"), remedy));
        }
        // Reading the declaration keeps it from being reported as left out.
        self.root.find(&["volumes", name])?;
        if mount.read_only {
            mount.field.note(format!(
                "is read-only, so the partition {name} needs a file system beforehand"
            ));
        }
        self.add_partition(name, Origin::Volume(name.clone()), mount)
    }

    fn add_partition(&mut self, label: &str, origin: Origin, mount: &Mount) -> Result<()> {
        // The root takes one of the guest's disks.
        if self.volumes.len() == limit::DISKS - 1 {
            let cause = format!("passes the limit of {} volumes in a guest", limit::DISKS - 1);
            return Err(mount.field.error(cause, "join some of them"));
        }
        self.partitions.claim(label, origin, mount)?;
        let read_only = mount.read_only.then_some(("read_only", Toml::Boolean(true)));
        let volume = Toml::table([("partition", label.into())].into_iter().chain(read_only));
        self.volumes.insert(mount.target.clone(), volume);
        Ok(())
    }

    fn add_bind(&mut self, mount: &Mount) -> Result<()> {
        let Mount { field, source, target, read_only, .. } = mount;
        let paths = &field.project.paths;
        let path = paths.resolve(source);
        if is_live(&path) {
            field.leave_out(format!("a guest cannot share the machine's {source}"));
            return Ok(());
        }
        // A writable folder with nothing to copy is there to keep the service's data.
        let has_contents = path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        if !(*read_only || path.is_file() || has_contents) {
            let fresh = folder_label(self.guest, &path);
            let origin = Origin::Folder(path);
            let label = self.partitions.label_of(&origin).unwrap_or(fresh);
            field.note(format!("became the partition {label}, with nothing copied from {source}"));
            return self.add_partition(&label, origin, mount);
        }
        if !read_only {
            let remedy = if has_contents { ". To keep them, make it a volume" } else { "" };
            field.note(format!(
                "became a copy of {source} in `files`, owned by root: its changes stay in RAM, \
                 and are lost at a restart{remedy}"
            ));
        }
        if path.is_dir() {
            field.note(format!("adds to what the image has in {target}, which Docker would hide"));
        }
        if paths.appliance.starts_with(&path) {
            field.note("holds the appliance's folder, so each image would hold the one before");
        }
        self.add_file(field, source, target)
    }

    fn add_file(&mut self, field: &Field, source: &str, target: &str) -> Result<()> {
        let paths = &field.project.paths;
        if !paths.resolve(source).exists() {
            field.note(format!("needs {source}, which does not exist yet"));
        }
        self.files.insert(target.into(), paths.rebase(source)?.into());
        Ok(())
    }

    /// Adds an `item` of the service's `configs` or `secrets`, which by default goes in `folder`.
    fn add_granted(&mut self, item: &Field, section: &str, folder: &str) -> Result<()> {
        let (name, target) = if item.is_map() {
            (item.require("source")?.text()?, item.text_of("target")?)
        } else {
            (item.text()?, None)
        };
        let target = Path::new(folder).join(target.as_ref().unwrap_or(&name));
        let target = guest_path(item, &target.to_string_lossy())?;
        self.check_free(item, &target)?;
        let Some(declared) = self.root.find(&[section, &name])? else {
            let remedy = format!("declare it under the top-level `{section}`");
            return Err(item.error(format!("names {name:?}, which is not declared"), remedy));
        };
        let text = |text: String| Toml::table([("text", text)]);
        if let Some(file) = declared.text_of("file")? {
            self.add_file(item, &file, &target)?;
        } else if let Some(content) = declared.get("content")? {
            let content = content.text()?;
            item.project.variables.charge(content.len())?;
            self.files.insert(target, text(content));
        } else if let Some(variable) = declared.text_of("environment")? {
            let Some(value) = item.project.variables.get(&variable)? else {
                let cause = format!("needs the variable {variable}, which is not set");
                return Err(declared.error(cause, "set it in the environment or in .env"));
            };
            self.files.insert(target, text(value));
        } else {
            item.leave_out("it has no file or content to copy");
            return Ok(());
        }
        if section == "secrets" {
            item.note("is in `files`, so whoever has the image can read it");
        }
        Ok(())
    }
}

/// Whether `path` is a part of a running machine, such as a device or Docker's socket.
fn is_live(path: &Path) -> bool {
    path.parent().is_none()
        || is_in_live_folder(path)
        || path.extension().is_some_and(|extension| extension == "sock")
        || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn is_in_live_folder(path: &Path) -> bool {
    LIVE_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

fn is_label_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

/// The label of the partition that replaces a guest's `folder`.
fn folder_label(guest: &str, folder: &Path) -> String {
    let label = format!("{guest}-{}", folder.file_name().unwrap_or_default().display());
    label.chars().map(|c| if is_label_char(c) { c } else { '-' }).take(MAX_LABEL).collect()
}
