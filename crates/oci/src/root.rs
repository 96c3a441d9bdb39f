//! A container's root file system: its layers and the builder's own files, flattened.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::erofs::{self, Layout};
use crate::error::unreadable;
use crate::layer::Layer;
use crate::tree::{self, Attributes, Kind, NodeId, Tree};
use crate::{Error, Result, limit};

const COPY_BUFFER_LEN: usize = 256 << 10;

/// Something to add above the layers, owned by root. Its parents are resolved through the image's
/// symbolic links, within the image, and are made if they are missing.
#[derive(Clone, Debug)]
pub struct Extra {
    /// Its path in the image.
    pub path: String,
    /// What it is.
    pub kind: ExtraKind,
}

/// What an [`Extra`] is. A link or a file cannot replace a folder.
#[derive(Clone, Debug)]
pub enum ExtraKind {
    /// A folder that is there already, or a link to one, keeps its owner, mode and contents.
    Folder,
    /// A symbolic link with this target.
    Link(Vec<u8>),
    /// A regular file.
    File {
        /// The file of this machine that has its content.
        source: PathBuf,
        /// That file's length.
        len: u64,
        /// Its permissions.
        mode: u32,
    },
}

/// A file's attributes, as `stat` gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// The type and the permissions.
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The length in bytes.
    pub len: u64,
}

/// The index of a file system that has been written. Paths follow symbolic links, within it.
pub struct Root {
    tree: Tree,
    layout: Layout,
}

impl Root {
    pub(crate) fn write(layers: &[Layer], extras: &[Extra], out: &File) -> Result<Self> {
        let in_layer = |index: usize| {
            move |error: Error| error.within(format!("layer {} of {}", index + 1, layers.len()))
        };
        let (mut tree, mut budget) = (Tree::new(), limit::UNPACKED);
        let mut lists = Vec::new();
        for (index, layer) in layers.iter().enumerate() {
            lists.push(layer.apply(&mut tree, &mut budget).map_err(in_layer(index))?);
        }
        let mut sources = Vec::new();
        for extra in extras {
            sources.extend(extra.add_to(&mut tree, &mut budget).map_err(|error| {
                let cause = format!("cannot add {:?} to the image: {}", extra.path, error.cause);
                Error::new(cause, "choose another path in the container, or add less")
            })?);
        }

        let root = Self { layout: Layout::new(&tree), tree };
        root.layout.write_metadata(&root.tree, out).map_err(cannot("write"))?;
        let mut buffer = vec![0; COPY_BUFFER_LEN];
        let mut copy = |id, extent: std::ops::Range<u64>, data: &mut dyn Read| {
            for at in extent.clone().step_by(COPY_BUFFER_LEN) {
                let len =
                    usize::try_from(extent.end - at).unwrap_or(usize::MAX).min(COPY_BUFFER_LEN);
                data.read_exact(&mut buffer[..len]).map_err(unreadable)?;
                root.layout.write_data(id, at, &buffer[..len], out).map_err(cannot("write"))?;
            }
            Ok(())
        };
        for (index, (layer, mut files)) in layers.iter().zip(lists).enumerate() {
            files.retain(|&(_, id)| root.layout.has(id));
            layer.copy(&files, &mut copy).map_err(in_layer(index))?;
        }
        for (id, path) in sources.into_iter().filter(|&(id, _)| root.layout.has(id)) {
            let mut file = File::open(path).map_err(Error::io("read", path))?;
            let len = root.layout.len(id);
            if file.metadata().map_err(Error::io("read", path))?.len() != len {
                let cause = format!("{} changed during the build", path.display());
                return Err(Error::new(cause, "build again"));
            }
            copy(id, 0..len, &mut file).map_err(|error| error.within(path.display()))?;
        }
        Ok(root)
    }

    /// The attributes of the file at `path`.
    pub fn stat(&self, path: &str) -> Option<Stat> {
        let id = self.tree.find(path.as_bytes())?;
        let Attributes { uid, gid, .. } = self.tree[id].attributes;
        Some(Stat { mode: erofs::mode(&self.tree[id]).into(), uid, gid, len: self.layout.len(id) })
    }

    /// The first `limit` bytes of the regular file at `path`. `out` is the file that was written.
    pub fn read(&self, path: &str, out: &File, limit: u64) -> Result<Option<Vec<u8>>> {
        let is_file = |&id: &NodeId| matches!(self.tree[id].kind, Kind::File { .. });
        let Some(id) = self.tree.find(path.as_bytes()).filter(is_file) else { return Ok(None) };
        let mut bytes =
            vec![0; usize::try_from(self.layout.len(id).min(limit)).expect("a 64-bit host")];
        self.layout.read_data(id, &mut bytes, out).map_err(cannot("read"))?;
        Ok(Some(bytes))
    }
}

impl Extra {
    /// Returns a regular file's node and source.
    fn add_to(&self, tree: &mut Tree, budget: &mut u64) -> Result<Option<(NodeId, &Path)>> {
        let path = self.path.as_bytes();
        if path.len() > limit::PATH as usize {
            return Err(Error::past_limit("bytes in a path", limit::PATH));
        }
        let (permissions, kind, source) = match &self.kind {
            ExtraKind::Folder => return tree.make_folders(&tree::clean(path)?).map(|_| None),
            ExtraKind::Link(target) => {
                if !(1..=limit::PATH as usize).contains(&target.len()) || target.contains(&0) {
                    return Err(Error::damaged("the link has no valid target"));
                }
                (0o777, Kind::Symlink(target[..].into()), None)
            }
            ExtraKind::File { source, len, mode } => {
                let too_large = || Error::past_limit("GiB unpacked", limit::UNPACKED >> 30);
                *budget = budget.checked_sub(*len).ok_or_else(too_large)?;
                ((mode & 0o7777) as u16, Kind::File { len: *len }, Some(source.as_path()))
            }
        };
        if tree.find_entry(path)?.is_some_and(|id| tree.is_folder(id)) {
            return Err(Error::damaged("there is a folder at that path"));
        }
        let id = tree.add(path, Attributes::with_permissions(permissions), kind)?;
        Ok(source.map(|source| (id, source)))
    }
}

fn cannot(verb: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| {
        let cause = format!("cannot {verb} the container's root file system: {error}");
        Error::new(cause, "check that the cache's file system has room")
    }
}
