//! An image whose manifest and configuration have been read, and whose layers have been found.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::files::{Blob, Files};
use crate::layer::Layer;
use crate::{Digest, Error, Extra, Local, Lock, Manifest, Result, Root, RunConfig, Source, Store};
use crate::{docker_archive, layout};

/// A container image for linux/amd64.
pub struct Image {
    digest: Digest,
    config: RunConfig,
    layers: Vec<Layer>,
    inputs: Vec<PathBuf>,
}

impl Image {
    /// Opens the image at `source`. `None` is a registry's image that is not pinned in `lock`, or
    /// not whole in `store`: it needs `hardtack fetch`.
    pub fn open(source: &Source, lock: &Lock, store: &Store) -> Result<Option<Self>> {
        let (opened, Local { path, .. }) = match source {
            Source::Registry(reference) => {
                let Some(pin) = lock.get(reference) else { return Ok(None) };
                let opened =
                    Self::from_store(pin, store).map_err(|error| error.within(reference))?;
                return Ok(opened.map(|image| image.read_from(lock.file())));
            }
            Source::Layout(local) => {
                (Self::from_layout(&Files::folder(&local.path)?, local), local)
            }
            Source::OciArchive(local) => {
                (Self::from_layout(&Files::archive(&local.path, store)?, local), local)
            }
            Source::DockerArchive(local) => {
                (Self::from_docker(&Files::archive(&local.path, store)?, local), local)
            }
        };
        let image = opened.map_err(|error| error.within(path.display()))?;
        // The index names everything else by its digest.
        let is_layout = matches!(source, Source::Layout(_));
        let input = if is_layout { path.join(layout::INDEX) } else { path.clone() };
        Ok(Some(image.read_from(Some(&input))))
    }

    fn read_from(self, input: Option<&Path>) -> Self {
        Self { inputs: input.into_iter().map(Into::into).collect(), ..self }
    }

    fn from_store(pin: &Digest, store: &Store) -> Result<Option<Self>> {
        let (files, mut is_whole) = (store.files(), true);
        let manifest = Manifest::find(pin, &mut |_, digest| {
            files.document(digest).inspect_err(|_| is_whole = false)
        });
        if !is_whole {
            return Ok(None);
        }
        let manifest = manifest?;
        for layer in &manifest.layers {
            if files.open(&layer.digest.blob_path())?.is_none_or(|blob| blob.len != layer.size) {
                return Ok(None);
            }
        }
        Self::from_manifest(&files, manifest).map(Some)
    }

    fn from_layout(files: &Files, local: &Local) -> Result<Self> {
        let entries = layout::choose(files, local.tag.as_deref())?;
        let manifest = Manifest::find_among(entries, &mut |_, digest| files.document(digest))?;
        Self::from_manifest(files, manifest)
    }

    fn from_docker(files: &Files, local: &Local) -> Result<Self> {
        let saved = docker_archive::open(files, local.tag.as_deref())?;
        Self::new(saved.id, saved.config, saved.layers)
    }

    fn from_manifest(files: &Files, manifest: Manifest) -> Result<Self> {
        let mut blobs = Vec::new();
        for layer in manifest.layers {
            let blob = files.require(&layer.digest.blob_path())?;
            if blob.len != layer.size {
                let (digest, len, size) = (layer.digest, blob.len, layer.size);
                return Err(Error::damaged(format!(
                    "{digest} has {len} bytes, and should have {size}"
                )));
            }
            blobs.push((blob, Some(layer.digest)));
        }
        Self::new(manifest.digest, manifest.config, blobs)
    }

    fn new(digest: Digest, config: Config, blobs: Vec<(Blob, Option<Digest>)>) -> Result<Self> {
        let (found, listed) = (blobs.len(), config.diff_ids().len());
        if found != listed {
            let cause =
                format!("the image has {found} layers, and its configuration lists {listed}");
            return Err(Error::damaged(cause));
        }
        let layers = blobs.into_iter().zip(config.diff_ids().iter().cloned());
        let layers =
            layers.map(|((blob, digest), diff_id)| Layer { blob, digest, diff_id }).collect();
        Ok(Self { digest, config: config.into_run_config()?, layers, inputs: Vec::new() })
    }

    /// The digest of the manifest, or of the configuration for a `docker-archive`.
    pub fn digest(&self) -> &str {
        self.digest.as_str()
    }

    /// The files whose change changes it.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.inputs.clone()
    }

    /// How it asks to be run.
    pub fn config(&self) -> &RunConfig {
        &self.config
    }

    /// Flattens the layers, then `extra`, into a read-only EROFS file system in the empty file
    /// `out`. The same inputs give the same bytes.
    pub fn write_root(&self, extra: &[Extra], out: &File) -> Result<Root> {
        Root::write(&self.layers, extra, out)
    }
}
