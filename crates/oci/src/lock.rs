//! The lock file, which pins each tag of an appliance to a digest.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{Digest, Error, Reference, Result, limit};

const HEADER: &str =
    "# Written by `hardtack fetch`. `hardtack fetch --update` renews the digests.\n";

/// The digest that each tag had when it was first fetched, or last updated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lock {
    pins: BTreeMap<Reference, Digest>,
    file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LockFile {
    #[serde(default)]
    containers: BTreeMap<String, Digest>,
}

impl Lock {
    /// `NAME.lock`, beside `NAME.toml`.
    pub fn path(appliance: &Path) -> PathBuf {
        appliance.with_extension("lock")
    }

    /// Reads the lock file of `appliance`. One that is absent is empty.
    pub fn read(appliance: &Path) -> Result<Self> {
        let path = Self::path(appliance);
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|f| f.take(limit::DOCUMENT + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(Error::io("read", &path))?,
        };
        let pins = Self::parse(&bytes).map_err(|cause| {
            let remedy = "correct it, or remove it and run `hardtack fetch` to pin every tag anew";
            Error::new(format!("{} is not a valid lock file: {cause}", path.display()), remedy)
        })?;
        Ok(Self { pins, file: Some(path) })
    }

    /// The file that it was read from, if there was one.
    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    fn parse(bytes: &[u8]) -> Result<BTreeMap<Reference, Digest>, String> {
        if bytes.len() as u64 > limit::DOCUMENT {
            return Err(format!("it has more than {} MiB", limit::DOCUMENT >> 20));
        }
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
        let file: LockFile = toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().unwrap_or_default().start);
            format!("line {}: {}", before.filter(|&b| b == b'\n').count() + 1, error.message())
        })?;
        let pins = file.containers.into_iter().map(|(name, digest)| {
            Reference::parse(&name).map(|name| (name, digest)).map_err(|error| error.cause)
        });
        pins.collect()
    }

    /// The digest that `reference` is pinned to, by itself or by this file.
    pub fn get<'a>(&'a self, reference: &'a Reference) -> Option<&'a Digest> {
        reference.digest.as_ref().or_else(|| self.pins.get(reference))
    }

    /// Applies `change` to the pins in the file, and replaces the file atomically if they differ.
    pub fn edit(
        appliance: &Path,
        change: impl FnOnce(&mut BTreeMap<Reference, Digest>),
    ) -> Result<()> {
        let old = Self::read(appliance)?;
        let mut new = old.clone();
        change(&mut new.pins);
        let path = Self::path(appliance);
        if new == old { Ok(()) } else { new.write(&path).map_err(Error::io("write", &path)) }
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        // A reference has no character that TOML would need escaped.
        let pins = self.pins.iter().map(|(name, digest)| format!("\"{name}\" = \"{digest}\"\n"));
        let text = format!("{HEADER}\n[containers]\n{}", String::from_iter(pins));
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.with_file_name(""))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}
