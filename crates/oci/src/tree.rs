//! A file system's names and attributes, in memory. Paths resolve as they would after `chroot`, so
//! none leads outside.

use std::collections::BTreeMap;
use std::ops::Index;

use crate::error::quoted;
use crate::{Error, Result, limit};

/// Numbers the nodes in the order in which they were added.
pub type NodeId = usize;
pub const ROOT: NodeId = 0;

/// An inode. One that has lost its last name stays in the tree, unreachable.
pub struct Node {
    pub attributes: Attributes,
    pub kind: Kind,
}

#[derive(Default)]
pub struct Attributes {
    pub permissions: u16,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
    pub mtime_nanos: u32,
    pub xattrs: Box<[Xattr]>,
}

impl Attributes {
    /// Owned by root, and dated 1970.
    pub fn with_permissions(permissions: u16) -> Self {
        Self { permissions, ..Self::default() }
    }

    /// Those of a folder that no entry describes.
    fn implied() -> Self {
        Self::with_permissions(0o755)
    }
}

pub struct Xattr {
    pub name: Box<[u8]>,
    pub value: Box<[u8]>,
}

pub enum Kind {
    Folder(Box<Folder>),
    File { len: u64 },
    Symlink(Box<[u8]>),
    CharDevice(Device),
    BlockDevice(Device),
    Fifo,
}

impl Kind {
    pub fn folder() -> Self {
        Self::Folder(Box::default())
    }
}

/// A device number, as Linux's `new_encode_dev` packs it.
#[derive(Clone, Copy)]
pub struct Device(pub u32);

impl Device {
    pub fn new(major: u32, minor: u32) -> Option<Self> {
        let fits = major < 1 << 12 && minor < 1 << 20;
        fits.then_some(Self(minor & 0xff | major << 8 | (minor & !0xff) << 12))
    }
}

/// Numbers the layers from 1.
type LayerId = u16;

#[derive(Default)]
pub struct Folder {
    children: BTreeMap<Box<[u8]>, Child>,
    /// The last layer that had an entry for the folder itself.
    described_in: LayerId,
    /// The last layer that hid all that lower layers have in it.
    opaque_in: LayerId,
}

impl Folder {
    /// In the order of their names' bytes.
    pub fn children(&self) -> impl Iterator<Item = (&[u8], NodeId)> {
        self.children.iter().map(|(name, child)| (&**name, child.id))
    }
}

#[derive(Clone, Copy)]
struct Child {
    id: NodeId,
    /// The last layer that had an entry at or below this name.
    layer: LayerId,
}

pub struct Tree {
    nodes: Vec<Node>,
    layer: LayerId,
    entries: usize,
    metadata_len: usize,
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl Tree {
    pub fn new() -> Self {
        let root = Node { attributes: Attributes::implied(), kind: Kind::folder() };
        Self { nodes: vec![root], layer: 0, entries: 0, metadata_len: 0 }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Makes all that is in the tree a lower layer.
    pub fn begin_layer(&mut self) {
        self.layer += 1;
    }

    /// The node at `path`, following symbolic links.
    pub fn find(&self, path: &[u8]) -> Option<NodeId> {
        self.find_components(&components(path).collect::<Vec<_>>())
    }

    /// Puts a node at `path`, in place of what is there. A folder over a folder only replaces its
    /// attributes.
    pub fn add(&mut self, path: &[u8], attributes: Attributes, kind: Kind) -> Result<NodeId> {
        let target_len = if let Kind::Symlink(target) = &kind { target.len() } else { 0 };
        let xattr_len = |xattr: &Xattr| size_of::<Xattr>() + xattr.name.len() + xattr.value.len();
        self.count_metadata(target_len + attributes.xattrs.iter().map(xattr_len).sum::<usize>())?;
        let is_folder = matches!(kind, Kind::Folder(_));
        let id = match clean(path)?.split_last() {
            None if is_folder => ROOT,
            None => return Err(Error::damaged("the root must be a folder")),
            Some((name, parents)) => {
                let parent = self.make_folders(parents)?;
                let kept = self.child(parent, name).filter(|&id| is_folder && self.is_folder(id));
                let id = kept.unwrap_or_else(|| self.push(kind));
                self.attach(parent, name, id)?;
                id
            }
        };
        self.nodes[id].attributes = attributes;
        if let Kind::Folder(folder) = &mut self.nodes[id].kind {
            folder.described_in = self.layer;
        }
        Ok(id)
    }

    /// Makes `path` another name of the node at `target`.
    pub fn link(&mut self, path: &[u8], target: &[u8]) -> Result<()> {
        let id = self.find_entry(target)?.filter(|&id| !self.is_folder(id)).ok_or_else(|| {
            Error::damaged(format!(
                "it is a hard link to {}, where there is no file",
                quoted(target)
            ))
        })?;
        let path = clean(path)?;
        let (name, parents) =
            path.split_last().ok_or_else(|| Error::damaged("the root must be a folder"))?;
        let parent = self.make_folders(parents)?;
        self.attach(parent, name, id)
    }

    /// The node at `path`, which may itself be a symbolic link.
    pub fn find_entry(&self, path: &[u8]) -> Result<Option<NodeId>> {
        Ok(match clean(path)?.split_last() {
            Some((name, parents)) => {
                self.find_components(parents).and_then(|id| self.child(id, name))
            }
            None => Some(ROOT),
        })
    }

    /// The folder that `path` leads to. It is made if it is missing, as are those above it.
    pub fn make_folders(&mut self, path: &[&[u8]]) -> Result<NodeId> {
        let steps = self.resolve(path)?.into_iter().map(|(name, id)| (name.to_vec(), id));
        let (mut parent, layer) = (ROOT, self.layer);
        for (name, id) in Vec::from_iter(steps) {
            parent = match id {
                Some(id) if self.is_folder(id) => {
                    self.folder_mut(parent).children.insert(name.into(), Child { id, layer });
                    id
                }
                Some(_) => {
                    return Err(Error::damaged(format!("{} is not a folder", quoted(&name))));
                }
                None => {
                    let id = self.push(Kind::folder());
                    self.attach(parent, &name, id)?;
                    id
                }
            };
        }
        Ok(parent)
    }

    /// Hides what lower layers have at `name` in the folder `parents`, or at every name in it.
    /// What the present layer has there stays, so a whiteout may come anywhere in its layer.
    pub fn hide_lower(&mut self, parents: &[&[u8]], name: Option<&[u8]>) {
        let Some(parent) = self.find_components(parents).filter(|&id| self.is_folder(id)) else {
            return;
        };
        let Some(name) = name else { return self.make_opaque(parent) };
        match self.folder_mut(parent).children.get(name).copied() {
            Some(child) if child.layer < self.layer => {
                self.folder_mut(parent).children.remove(name);
            }
            Some(child) => {
                self.forget_lower_attributes(child.id);
                self.make_opaque(child.id);
            }
            None => {}
        }
    }

    fn make_opaque(&mut self, top: NodeId) {
        let (mut pending, layer) = (vec![top], self.layer);
        while let Some(id) = pending.pop() {
            if id != top {
                self.forget_lower_attributes(id);
            }
            if let Kind::Folder(folder) = &mut self.nodes[id].kind
                && folder.opaque_in != layer
            {
                folder.opaque_in = layer;
                folder.children.retain(|_, child| child.layer == layer);
                pending.extend(folder.children.values().map(|child| child.id));
            }
        }
    }

    fn forget_lower_attributes(&mut self, id: NodeId) {
        let node = &mut self.nodes[id];
        if matches!(&node.kind, Kind::Folder(folder) if folder.described_in < self.layer) {
            node.attributes = Attributes::implied();
        }
    }

    fn find_components(&self, path: &[&[u8]]) -> Option<NodeId> {
        self.resolve(path).ok()?.last().map_or(Some(ROOT), |&(_, id)| id)
    }

    /// The names from the root to where `path` leads, with no link or `..` among them, and the
    /// node of each that exists.
    fn resolve<'a>(&'a self, path: &[&'a [u8]]) -> Result<Vec<(&'a [u8], Option<NodeId>)>> {
        let mut pending = Vec::from_iter(path.iter().rev().copied());
        let (mut steps, mut links) = (Vec::new(), 0);
        while let Some(name) = pending.pop() {
            if name == b".." {
                steps.pop();
                continue;
            }
            let parent = steps.last().map_or(Some(ROOT), |&(_, id)| id);
            let id = parent.and_then(|parent| self.child(parent, name));
            let Some(Kind::Symlink(target)) = id.map(|id| &self[id].kind) else {
                steps.push((name, id));
                continue;
            };
            links += 1;
            if links > limit::SYMLINKS {
                return Err(Error::damaged("there are too many levels of symbolic links"));
            }
            if target.starts_with(b"/") {
                steps.clear();
            }
            pending.extend(components(target).rev());
        }
        Ok(steps)
    }

    pub fn is_folder(&self, id: NodeId) -> bool {
        matches!(self[id].kind, Kind::Folder(_))
    }

    fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let Kind::Folder(folder) = &self[parent].kind else { return None };
        folder.children.get(name).map(|child| child.id)
    }

    fn folder_mut(&mut self, id: NodeId) -> &mut Folder {
        let Kind::Folder(folder) = &mut self.nodes[id].kind else { panic!("{id} is not a folder") };
        folder
    }

    fn push(&mut self, kind: Kind) -> NodeId {
        self.nodes.push(Node { attributes: Attributes::implied(), kind });
        self.nodes.len() - 1
    }

    fn attach(&mut self, parent: NodeId, name: &[u8], id: NodeId) -> Result<()> {
        if name.len() > limit::NAME {
            return Err(Error::past_limit("bytes in a file's name", limit::NAME));
        }
        self.count_entry()?;
        self.count_metadata(name.len())?;
        let layer = self.layer;
        self.folder_mut(parent).children.insert(name.into(), Child { id, layer });
        Ok(())
    }

    /// Counts an entry against the limit. Those that are added count themselves.
    pub fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries > limit::ENTRIES {
            return Err(Error::past_limit("entries", limit::ENTRIES));
        }
        Ok(())
    }

    fn count_metadata(&mut self, len: usize) -> Result<()> {
        self.metadata_len += len;
        if self.metadata_len > limit::METADATA {
            let what = "MiB of names, link targets and extended attributes";
            return Err(Error::past_limit(what, limit::METADATA >> 20));
        }
        Ok(())
    }
}

fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// The components of an entry's path, with each `..` removed along with the name before it.
pub fn clean(path: &[u8]) -> Result<Vec<&[u8]>> {
    if path.contains(&0) {
        return Err(Error::damaged("the path holds a NUL"));
    }
    let mut names = Vec::new();
    for name in components(path) {
        if name != b".." {
            names.push(name);
        } else if names.pop().is_none() {
            let cause = format!("{} leads outside the image", quoted(path));
            return Err(Error::new(cause, "do not trust this image until its maker explains that"));
        }
    }
    Ok(names)
}
