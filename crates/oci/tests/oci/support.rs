//! Writes layers and layouts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use hardtack_oci::{Digest, Error, Extra, Image, Lock, Root, Source, Store};
use serde_json::{Value, json};
use tar_core::EntryType;
use tar_core::builder::EntryBuilder;
use tempfile::TempDir;

use super::erofs::{self, Inode};

pub const MTIME: u64 = 1_700_000_000;

/// An entry of a tar archive, which `change` may alter.
pub fn entry(
    kind: EntryType,
    path: impl AsRef<[u8]>,
    data: &[u8],
    change: impl FnOnce(&mut EntryBuilder),
) -> Vec<u8> {
    let mut header = EntryBuilder::new_ustar();
    header.path(path).entry_type(kind).size(data.len() as u64).unwrap().mtime(MTIME).unwrap();
    header.mode(if kind == EntryType::Directory { 0o750 } else { 0o644 }).unwrap();
    change(&mut header);
    let mut bytes = [&header.finish_bytes(), data].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

pub fn file(path: impl AsRef<[u8]>, data: impl AsRef<[u8]>) -> Vec<u8> {
    entry(EntryType::Regular, path, data.as_ref(), |_| {})
}

pub fn folder(path: &str) -> Vec<u8> {
    entry(EntryType::Directory, path, b"", |_| {})
}

pub fn symlink(path: &str, target: &str) -> Vec<u8> {
    entry(EntryType::Symlink, path, b"", |header| _ = header.link_name(target))
}

pub fn hard_link(path: &str, target: &str) -> Vec<u8> {
    entry(EntryType::Link, path, b"", |header| _ = header.link_name(target))
}

pub fn with_pax(path: &str, key: &str, value: &[u8]) -> Vec<u8> {
    entry(EntryType::Regular, path, b"", |header| _ = header.add_pax(key, value))
}

pub fn tar(entries: &[Vec<u8>]) -> Vec<u8> {
    [entries.concat(), vec![0; 1024]].concat()
}

/// A folder, with an OCI layout in its `image`.
pub struct Work(pub TempDir);

impl Work {
    pub fn new() -> Self {
        let work = Self(TempDir::new().unwrap());
        fs::create_dir_all(work.path("image/blobs/sha256")).unwrap();
        fs::write(work.path("image/oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#).unwrap();
        work
    }

    /// Its layout has one image, tagged `latest`.
    pub fn with_layers(layers: &[Vec<u8>]) -> Self {
        let work = Self::new();
        work.index(&[tagged(work.image(layers, json!({})), "latest")]);
        work
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Vec<u8> {
        let output =
            Command::new("bash").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Stores a blob, and returns its descriptor.
    pub fn blob(&self, kind: &str, bytes: &[u8]) -> Value {
        let digest = Digest::of(bytes).to_string();
        let descriptor = json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len(),
        });
        fs::write(self.blob_path(&descriptor), bytes).unwrap();
        descriptor
    }

    pub fn blob_path(&self, descriptor: &Value) -> PathBuf {
        self.path("image/blobs").join(descriptor["digest"].as_str().unwrap().replace(':', "/"))
    }

    /// Stores an image of `layers`, with `keys` replacing those of its configuration.
    pub fn image(&self, layers: &[Vec<u8>], keys: Value) -> Value {
        let mut config =
            json!({ "os": "linux", "architecture": "amd64", "rootfs": rootfs(layers) });
        config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let manifest = json!({
            "schemaVersion": 2,
            "config": self.blob("config.v1+json", config.to_string().as_bytes()),
            "layers": Vec::from_iter(layers.iter().map(|layer| self.blob("layer.v1.tar", layer))),
        });
        self.blob("manifest.v1+json", manifest.to_string().as_bytes())
    }

    /// Makes `entries` the layout's index. Returns that index as a blob, for nesting.
    pub fn index(&self, entries: &[Value]) -> Value {
        let index = json!({ "schemaVersion": 2, "manifests": entries }).to_string();
        fs::write(self.path("image/index.json"), &index).unwrap();
        self.blob("index.v1+json", index.as_bytes())
    }

    pub fn open(&self, source: &str) -> Result<Image, Error> {
        let source = Source::parse(source, &|typed| self.path(typed))?;
        Ok(Image::open(&source, &Lock::default(), &Store::new(&self.path("cache")))?.unwrap())
    }

    /// Writes the file `root`.
    pub fn write(&self, source: &str, extras: &[Extra]) -> Result<Root, Error> {
        self.open(source)?.write_root(extras, &File::create(self.path("root")).unwrap())
    }

    /// What `source` flattens to, which fsck.erofs must accept.
    #[track_caller]
    pub fn flatten(&self, source: &str) -> BTreeMap<String, Inode> {
        self.write(source, &[]).unwrap();
        self.sh("fsck.erofs --extract root 2>log; ! grep . log >&2");
        erofs::read(&self.root())
    }

    pub fn root(&self) -> Vec<u8> {
        fs::read(self.path("root")).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, source: &str, words: &str) {
        let Error { cause, remedy } = self.write(source, &[]).err().expect(words);
        assert!(format!("{cause}: {remedy}").contains(words), "{cause}: {remedy}");
    }
}

pub fn rootfs(layers: &[Vec<u8>]) -> Value {
    let diff_ids = Vec::from_iter(layers.iter().map(|layer| Digest::of(layer).to_string()));
    json!({ "type": "layers", "diff_ids": diff_ids })
}

pub fn tagged(mut descriptor: Value, tag: &str) -> Value {
    descriptor["annotations"]["org.opencontainers.image.ref.name"] = tag.into();
    descriptor
}

#[track_caller]
pub fn flatten(layers: &[Vec<u8>]) -> BTreeMap<String, Inode> {
    Work::with_layers(layers).flatten("oci:image")
}

pub fn paths(files: &BTreeMap<String, Inode>) -> String {
    Vec::from_iter(files.keys().skip(1).map(String::as_str)).join(" ")
}
