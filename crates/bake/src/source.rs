//! Guest sources: recipes that turn downloads into a guest's files, and the cache of those files.
//!
//! Only [`Recipe::fetch`] uses the network or writes anything.

mod error;
mod fetch;
pub(crate) mod stock;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use miette::NamedSource;
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub use error::Error;
pub use fetch::Progress;

/// A recipe's TOML file. Paths are relative to that file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    description: String,
    script: PathBuf,
    #[serde(default)]
    files: Vec<PathBuf>,
    #[serde(default)]
    tools: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    downloads: BTreeMap<FileName, Download>,
    #[serde(default)]
    needs: BTreeMap<FileName, PathBuf>,
    stand_in: Option<PathBuf>,
    #[serde(default)]
    takes_packages: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Download {
    url: String,
    sha256: Checksum,
}

/// A name in the script's folder: one path component.
#[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct FileName(String);

impl TryFrom<String> for FileName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let plain = Path::new(&name).file_name().is_some_and(|last| last == name.as_str());
        plain.then_some(Self(name)).ok_or("expected a file name without a folder")
    }
}

/// A SHA-256 in lower-case hexadecimal.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Checksum(String);

impl TryFrom<String> for Checksum {
    type Error = &'static str;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        let valid = digits.len() == 2 * Sha256::output_size()
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        valid
            .then(|| Self(digits.to_ascii_lowercase()))
            .ok_or("expected 64 hexadecimal digits, as sha256sum prints them")
    }
}

impl From<Sha256> for Checksum {
    fn from(hash: Sha256) -> Self {
        Self(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// How to make one guest's files, and where the cache keeps them.
#[derive(Debug)]
pub struct Recipe {
    path: PathBuf,
    spec: Spec,
    /// The script, then `files`, with the content that `key` covers.
    files: Vec<(PathBuf, Vec<u8>)>,
    /// The recipes that it depends on, in the order of `spec.needs`.
    needs: Vec<Recipe>,
    stand_in: Option<Box<Recipe>>,
    cache: PathBuf,
    /// The cache key of the products: a hash of everything that they are made from.
    key: String,
}

impl Recipe {
    /// Reads a recipe whose products belong in the user's cache.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::load_with_cache(path, &crate::cache_dir())
    }

    /// Reads a recipe whose products belong in `cache`.
    pub fn load_with_cache(path: &Path, cache: &Path) -> Result<Self, Error> {
        let cache = std::path::absolute(cache).map_err(Error::cache(cache))?;
        Self::load_within(path, &cache, &[])
    }

    /// `outer` holds the recipes that led to this one, to detect a cycle.
    fn load_within(path: &Path, cache: &Path, outer: &[PathBuf]) -> Result<Self, Error> {
        let text = fs::read_to_string(path).map_err(Error::read(path))?;
        let identity = path.canonicalize().map_err(Error::read(path))?;
        if outer.contains(&identity) {
            return Err(Error::Cycle { recipe: path.into() });
        }
        let outer = [outer, &[identity]].concat();
        let spec: Spec = toml::from_str(&text).map_err(|error| Error::Invalid {
            cause: error.message().into(),
            span: error.span().map(Into::into),
            text: NamedSource::new(path.display().to_string(), text.clone()).into(),
        })?;

        let beside = |file: &PathBuf| path.with_file_name("").join(file);
        let load = |recipe: &PathBuf| Self::load_within(&beside(recipe), cache, &outer);
        let needs = spec.needs.values().map(load).collect::<Result<Vec<_>, _>>()?;
        let stand_in = spec.stand_in.as_ref().map(load).transpose()?.map(Box::new);
        let mut files = Vec::new();
        for file in [&spec.script].into_iter().chain(&spec.files).map(beside) {
            let content = fs::read(&file).map_err(Error::read(&file))?;
            files.push((file, content));
        }

        let parts = [text.as_bytes()]
            .into_iter()
            .chain(files.iter().map(|(_, content)| content.as_slice()))
            .chain(needs.iter().map(|need| need.key.as_bytes()));
        let key = cache_key(path, parts);
        Ok(Self { path: path.into(), spec, files, needs, stand_in, cache: cache.into(), key })
    }

    /// The recipe with `packages` added to its script's `$PACKAGES`, and to its cache key. `None` if
    /// it takes no packages. A stand-in that takes none cannot stand in for it.
    pub(crate) fn with_packages(mut self, packages: &BTreeSet<String>) -> Option<Self> {
        if !self.spec.takes_packages {
            return None;
        }
        let list = self.spec.env.entry("PACKAGES".into()).or_default();
        let names = list.split_whitespace().chain(packages.iter().map(String::as_str));
        *list = Vec::from_iter(names).join(" ");
        self.key = cache_key(&self.path, [self.key.as_bytes(), list.as_bytes()].into_iter());
        self.stand_in = self.stand_in.and_then(|other| other.with_packages(packages)).map(Box::new);
        Some(self)
    }

    /// What the recipe makes and from where, in its own words.
    pub fn description(&self) -> &str {
        &self.spec.description
    }

    /// The folder of the recipe's products, else of its stand-in's, if either has been fetched.
    pub fn products(&self) -> Option<PathBuf> {
        let own = self.folder();
        if own.is_dir() { Some(own) } else { self.stand_in.as_ref()?.products() }
    }

    /// The kernel options that go with the products: the product named `cmdline`.
    pub fn cmdline(&self) -> Option<String> {
        Some(fs::read_to_string(self.products()?.join("cmdline")).ok()?.trim().into())
    }

    /// The files and folders whose change may change [`products`](Self::products).
    pub fn inputs(&self) -> Vec<PathBuf> {
        let mut inputs = vec![self.path.clone()];
        inputs.extend(self.files.iter().map(|(path, _)| path.clone()));
        inputs.extend(self.needs.iter().flat_map(Self::inputs));
        if let Some(stand_in) = self.stand_in.as_ref().filter(|_| !self.folder().is_dir()) {
            // The recipe's own products may appear there.
            inputs.push(self.products_root());
            inputs.extend(stand_in.inputs());
        }
        inputs
    }

    /// The part of the cache that holds finished products, and nothing else.
    fn products_root(&self) -> PathBuf {
        self.cache.join("guests")
    }

    fn folder(&self) -> PathBuf {
        self.products_root().join(&self.key)
    }
}

fn cache_key<'a>(recipe: &Path, parts: impl Iterator<Item = &'a [u8]>) -> String {
    let Checksum(hash) =
        parts.fold(Sha256::new(), |hash, part| hash.chain_update(Sha256::digest(part))).into();
    format!("{}-{hash:.16}", recipe.file_stem().unwrap_or_default().display())
}
