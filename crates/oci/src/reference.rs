//! The name of an image in a registry, in the grammar of Docker's `distribution/reference`.

use std::fmt;
use std::net::Ipv6Addr;

use crate::{Digest, Error, Result};

const MAX_REPOSITORY: usize = 255;
const MAX_TAG: usize = 128;

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, with Docker's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// The host, with its port if it has one.
    pub registry: String,
    /// The path within the registry.
    pub repository: String,
    /// Only a reference with a digest can lack one.
    pub tag: Option<String>,
    /// Takes precedence over the tag.
    pub digest: Option<Digest>,
}

impl Reference {
    /// The registry of a reference that names none.
    pub const DEFAULT_REGISTRY: &str = "docker.io";

    /// Parses `text` as `docker pull` does.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid =
            |remedy: &str| Error::new(format!("{text:?} is not the name of an image"), remedy);
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(Digest::try_from(digest.to_owned())?)),
            None => (text, None),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (Self::DEFAULT_REGISTRY, path),
            Some((first, path)) if names_a_host(first) => (first, path),
            _ => (Self::DEFAULT_REGISTRY, name),
        };
        let (path, tag) = match path.split_once(':') {
            Some((path, tag)) => (path, Some(tag)),
            None => (path, digest.is_none().then_some("latest")),
        };
        if !is_registry(registry) || text.starts_with(['/', '~']) {
            return Err(invalid(
                "write HOST[:PORT]/NAME[:TAG] with no scheme, or put `oci:`, `oci-archive:` or \
                 `docker-archive:` before a path",
            ));
        }
        if path.len() > MAX_REPOSITORY || !path.split('/').all(is_path_component) {
            return Err(invalid(
                "write a name such as postgres:17, in lowercase letters and digits joined by \
                 `.`, `_`, `-` or `/`",
            ));
        }
        if !tag.is_none_or(is_tag) {
            return Err(invalid(
                "after `:`, write a tag of up to 128 letters, digits, `_`, `.` and `-`",
            ));
        }
        let is_official = registry == Self::DEFAULT_REGISTRY && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        Ok(Self { registry: registry.into(), repository, tag: tag.map(Into::into), digest })
    }

    /// Whether two texts are spellings of one reference.
    pub(crate) fn same(one: &str, other: &str) -> bool {
        matches!((Self::parse(one), Self::parse(other)), (Ok(one), Ok(other)) if one == other)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

/// Whether the part before the first `/` is meant as a registry, and not as a user's name.
fn names_a_host(first: &str) -> bool {
    first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_ascii_uppercase())
}

fn is_registry(text: &str) -> bool {
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    let host = text.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(text, |pair| pair.0);
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    }
}

fn is_path_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_separator)
}

fn is_tag(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= MAX_TAG
        && text.starts_with(is_word)
        && text.chars().all(|c| is_word(c) || ".-".contains(c))
}
