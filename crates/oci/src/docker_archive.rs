//! What `docker save` writes. Old and new versions alike list their images in `manifest.json`.

use serde::Deserialize;

use crate::config::{Config, Platform};
use crate::files::{Blob, Files};
use crate::{Digest, Error, Result, layout, manifest};

const MANIFEST: &str = "manifest.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

pub struct SavedImage {
    /// The configuration's digest, which Docker calls the image's ID.
    pub id: Digest,
    pub config: Config,
    /// Each layer, and its digest if its path states one.
    pub layers: Vec<(Blob, Option<Digest>)>,
}

/// The image that has this `tag`, or the only one.
pub fn open(files: &Files, tag: Option<&str>) -> Result<SavedImage> {
    let list = files.open(MANIFEST)?.ok_or_else(|| {
        let remedy = "write the file with `docker save`, not `docker export`, or put \
                      `oci-archive:` before an archive of an OCI layout";
        Error::new(format!("there is no {MANIFEST}"), remedy)
    })?;
    let all: Vec<Entry> = manifest::parse(&list.document()?, MANIFEST)?;
    let chosen = layout::with_tag(&all, tag, Entry::names);
    // Entries with the same tags are one image's platforms.
    let is_one_image = match &chosen[..] {
        [] => false,
        [first, rest @ ..] => rest.iter().all(|entry| entry.names() == first.names()),
    };
    if !is_one_image || chosen.len() > crate::limit::MANIFESTS {
        return Err(layout::no_single_image(tag, chosen.len(), all.iter().flat_map(Entry::names)));
    }
    let mut others = Vec::new();
    for entry in chosen {
        let (id, config) = entry.read_config(files)?;
        if config.platform.is_linux_amd64() {
            let stated = |path: &str| path.strip_prefix("blobs/sha256/").and_then(Digest::from_hex);
            let open = |path: &String| Ok((files.require(path)?, stated(path)));
            let layers = entry.layers.iter().flatten().map(open).collect::<Result<Vec<_>>>()?;
            manifest::check_layers(layers.iter().map(|(blob, _)| blob.len))?;
            return Ok(SavedImage { id, config, layers });
        }
        others.push(config.platform);
    }
    Err(Platform::unsupported(&others))
}

impl Entry {
    /// Its tags, or the path of its configuration if it has none.
    fn names(&self) -> Vec<&str> {
        match self.repo_tags.as_deref() {
            None | Some([]) => vec![&self.config],
            Some(tags) => tags.iter().map(String::as_str).collect(),
        }
    }

    fn read_config(&self, files: &Files) -> Result<(Digest, Config)> {
        let bytes = files.require(&self.config)?.document()?;
        let id = Digest::of(&bytes);
        // Its path is `HEX.json`, `blobs/sha256/HEX` or `sha256:HEX`, depending on the writer.
        if let Some(stated) = self.config.split(['/', ':', '.']).find_map(Digest::from_hex) {
            stated.verify(&id)?;
        }
        Ok((id, manifest::parse(&bytes, "configuration")?))
    }
}
