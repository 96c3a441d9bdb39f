//! Internal to Hardtack's crates.
//!
//! Reads a container image, and flattens its layers into a read-only EROFS file system.
//!
//! ```text
//! source -> files -> manifest -> image -> layer -> tree -> erofs -> root
//! ```
//!
//! A [`Source`] names an OCI layout, an archive, or a registry's image that the `hardtack` command
//! has pulled into the [`Store`] and pinned in the [`Lock`]. Layers are read twice: first to build
//! the tree of names in memory, then to copy the data of the files that are left in it. No entry
//! is ever unpacked onto this machine's file system, and nothing here uses the network.
//!
//! ```no_run
//! use std::{fs::File, path::Path};
//! use hardtack_oci::{Image, Lock, Source, Store};
//!
//! let source = Source::parse("oci:web:latest", &|typed| typed.into())?;
//! let (lock, store) = (Lock::read(Path::new("my.toml"))?, Store::new(Path::new("cache")));
//! let image = Image::open(&source, &lock, &store)?.expect("a layout needs no fetch");
//! let root = image.write_root(&[], &File::create_new("root.erofs")?)?;
//! assert!(root.stat("/etc/passwd").is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![doc(hidden)]

mod config;
mod digest;
mod docker_archive;
mod erofs;
mod error;
mod files;
mod image;
mod layer;
mod layout;
pub mod limit;
mod lock;
mod manifest;
mod reference;
mod root;
mod source;
mod store;
mod tar;
mod tree;

pub use config::{Healthcheck, RunConfig};
pub use digest::Digest;
pub use error::Error;
pub use image::Image;
pub use lock::Lock;
pub use manifest::{Descriptor, Document, Manifest};
pub use reference::Reference;
pub use root::{Extra, ExtraKind, Root, Stat};
pub use source::{Local, Source};
pub use store::{PartialBlob, Store};

type Result<T, E = Error> = std::result::Result<T, E>;
