//! Indexes and manifests (OCI image specification, image-index.md and manifest.md), and the search
//! through them for the image that runs here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::config::{Config, Platform};
use crate::{Digest, Error, Result, limit};

const CONFIG_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

/// A reference to a blob.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    /// The blob's digest.
    pub digest: Digest,
    /// The blob's length in bytes.
    pub size: u64,
    #[serde(default)]
    media_type: String,
    pub(crate) platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
    artifact_type: Option<String>,
}

impl Descriptor {
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether it is an attestation, a signature or the like, and so not an image.
    pub(crate) fn is_artifact(&self) -> bool {
        self.annotation("vnd.docker.reference.type") == Some("attestation-manifest")
            || self.platform.as_ref().is_some_and(Platform::is_unknown)
            || self.artifact_type.as_deref().is_some_and(|kind| !CONFIG_TYPES.contains(&kind))
    }
}

/// An index has `manifests`, and a manifest has the others. Not all tools write a `mediaType`.
#[derive(Deserialize)]
pub struct IndexOrManifest {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// A kind of JSON blob. A registry serves each at a path of its own.
#[derive(Clone, Copy, Debug)]
pub enum Document {
    /// A manifest or an index.
    Manifest,
    /// An image's configuration.
    Config,
}

/// The manifest of an image for linux/amd64.
pub struct Manifest {
    /// The manifest's own digest.
    pub digest: Digest,
    /// The lowest first.
    pub layers: Vec<Descriptor>,
    pub(crate) config: Config,
}

/// Returns the verified bytes of a document.
type ReadDocument<'a> = dyn FnMut(Document, &Digest) -> Result<Vec<u8>> + 'a;

impl Manifest {
    /// Finds the image at or below the manifest or index `top`. `read` must verify digests.
    pub fn find(top: &Digest, read: &mut ReadDocument) -> Result<Self> {
        Search { pending: vec![top.clone()], others: Vec::new() }.run(read)
    }

    /// Finds the image among the entries of an index.
    pub(crate) fn find_among(entries: Vec<Descriptor>, read: &mut ReadDocument) -> Result<Self> {
        let mut search = Search { pending: Vec::new(), others: Vec::new() };
        search.push(entries);
        search.run(read)
    }
}

/// A depth-first search of nested indexes.
struct Search {
    /// The most promising last.
    pending: Vec<Digest>,
    /// The platforms that were passed over.
    others: Vec<Platform>,
}

impl Search {
    fn push(&mut self, mut entries: Vec<Descriptor>) {
        entries.retain(|entry| !entry.is_artifact());
        entries.sort_by_key(|entry| !entry.platform.as_ref().is_some_and(Platform::is_baseline));
        let is_other = |entry: &mut Descriptor| {
            entry.platform.as_ref().is_some_and(|platform| !platform.is_linux_amd64())
        };
        self.others.extend(entries.extract_if(.., is_other).filter_map(|entry| entry.platform));
        self.others.truncate(limit::MANIFESTS);
        self.pending.extend(entries.into_iter().rev().map(|entry| entry.digest));
    }

    fn run(mut self, read: &mut ReadDocument) -> Result<Manifest> {
        for _ in 0..limit::MANIFESTS {
            let Some(digest) = self.pending.pop() else {
                return Err(match &self.others[..] {
                    [] => not_an_image("an index without images"),
                    others => Platform::unsupported(others),
                });
            };
            let found: IndexOrManifest = parse(&read(Document::Manifest, &digest)?, "manifest")?;
            let config = match (found.manifests, found.config) {
                (Some(entries), None) => {
                    self.push(entries);
                    continue;
                }
                (None, Some(config)) if CONFIG_TYPES.contains(&&*config.media_type) => config,
                (None, Some(config)) => {
                    return Err(not_an_image(&format!("{:?}", config.media_type)));
                }
                _ => return Err(not_an_image("a manifest of an obsolete or unknown schema")),
            };
            let config: Config = parse(&read(Document::Config, &config.digest)?, "configuration")?;
            if config.platform.is_linux_amd64() {
                let layers = found.layers.unwrap_or_default();
                check_layers(layers.iter().map(|layer| layer.size))?;
                return Ok(Manifest { digest, layers, config });
            }
            self.others.push(config.platform);
        }
        Err(Error::past_limit("indexes and manifests", limit::MANIFESTS))
    }
}

/// Refuses too many layers, or too many bytes in them, before any is downloaded or unpacked.
pub fn check_layers(sizes: impl ExactSizeIterator<Item = u64>) -> Result<()> {
    if sizes.len() > limit::LAYERS {
        return Err(Error::past_limit("layers", limit::LAYERS));
    }
    if sizes.fold(0, u64::saturating_add) > limit::UNPACKED {
        return Err(Error::past_limit("GiB of layers", limit::UNPACKED >> 30));
    }
    Ok(())
}

fn not_an_image(what: &str) -> Error {
    let remedy = "name an image that `docker run` or `podman run` would take";
    Error::new(format!("this is {what}, and not a container image"), remedy)
}

/// Parses the JSON document that is called `what`.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        .map_err(|error| Error::damaged(format!("the image's {what} is not valid: {error}")))
}
