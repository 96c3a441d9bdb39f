//! Writes a tree as an uncompressed EROFS file system.
//!
//! Every inode and every byte of data gets its place first, so data can arrive in any order. The
//! metadata area starts at block 0 and spans the file system, so blocks of inodes lie between
//! blocks of data. A file's last partial block follows its inode, where it fits.

mod space;
mod spec;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use zerocopy::IntoBytes;

use crate::tree::{Folder, Kind, Node, NodeId, ROOT, Tree, Xattr};
use space::Space;
use spec::{BLOCK, Dirent, FileType, Inode, SLOT, SuperBlock, XattrEntry};

/// overlayfs would obey the first in a lower layer. The second is the label of the build machine.
const DROPPED_XATTRS: [&[u8]; 2] = [b"trusted.overlay.", b"security.selinux"];

/// Where a node is. Offsets are from the start of the file system.
#[derive(Clone, Copy, Default)]
struct Place {
    inode: u64,
    /// The offset of the whole blocks of data.
    blocks: u64,
    /// The length of the data.
    len: u64,
    /// The distance from the inode to the last partial block, or 0 if that is with the others.
    tail: u16,
    /// Zero for a node that has no name, and so no place.
    links: u32,
}

impl Place {
    /// Splits `len` bytes at `at` in the data into those in blocks and those after the inode.
    /// Returns the length of the first part, and the offset of each.
    fn locate(&self, at: u64, len: usize) -> (usize, u64, u64) {
        let in_blocks = if self.tail == 0 { self.len } else { self.len - self.len % BLOCK };
        let first = narrow(in_blocks.saturating_sub(at).min(len as u64));
        (first, self.blocks + at, self.inode + u64::from(self.tail) + at.saturating_sub(in_blocks))
    }
}

/// The place of each node that the root leads to.
pub struct Layout {
    places: Vec<Place>,
    /// Each folder, and its parent.
    folders: Vec<(NodeId, NodeId)>,
    len: u64,
}

impl Layout {
    pub fn new(tree: &Tree) -> Self {
        let places = vec![Place::default(); tree.node_count()];
        let mut layout = Self { places, folders: Vec::new(), len: 0 };
        let mut space = Space::new(spec::SUPER_OFFSET + size_of::<SuperBlock>() as u64);
        // The root comes first, as the superblock has only 16 bits for its number.
        let mut pending = VecDeque::from([(ROOT, ROOT)]);
        while let Some((id, parent)) = pending.pop_front() {
            let Kind::Folder(folder) = &tree[id].kind else { unreachable!("only folders wait") };
            let len = layout.directory(tree, folder, id, parent).len() as u64;
            layout.places[id] = Place { links: 2, ..place(&tree[id], len, &mut space) };
            layout.folders.push((id, parent));
            for (_, child) in folder.children() {
                let len = match &tree[child].kind {
                    Kind::Folder(_) => {
                        layout.places[id].links += 1;
                        pending.push_back((child, id));
                        continue;
                    }
                    Kind::File { len } => *len,
                    Kind::Symlink(target) => target.len() as u64,
                    Kind::CharDevice(_) | Kind::BlockDevice(_) | Kind::Fifo => 0,
                };
                if !layout.has(child) {
                    layout.places[child] = place(&tree[child], len, &mut space);
                }
                layout.places[child].links += 1;
            }
        }
        Self { len: space.len(), ..layout }
    }

    pub fn has(&self, id: NodeId) -> bool {
        self.places[id].links != 0
    }

    /// The length of a node's data.
    pub fn len(&self, id: NodeId) -> u64 {
        self.places[id].len
    }

    /// Writes all but the data of regular files, which reads as zeros until it is written.
    pub fn write_metadata(&self, tree: &Tree, out: &File) -> io::Result<()> {
        out.set_len(self.len)?;
        let mut count = 0;
        for id in (0..self.places.len()).filter(|&id| self.has(id)) {
            count += 1;
            out.write_all_at(&inode(&tree[id], &self.places[id], count), self.places[id].inode)?;
            if let Kind::Symlink(target) = &tree[id].kind {
                self.write_data(id, 0, target, out)?;
            }
        }
        for &(id, parent) in &self.folders {
            if let Kind::Folder(folder) = &tree[id].kind {
                self.write_data(id, 0, &self.directory(tree, folder, id, parent), out)?;
            }
        }
        let superblock = SuperBlock {
            magic: spec::MAGIC.into(),
            feature_compat: spec::FEATURE_COMPAT_MTIME.into(),
            blkszbits: spec::BLOCK_BITS,
            root_nid: narrow::<u16>(self.places[ROOT].inode / SLOT).into(),
            inos: u64::from(count).into(),
            blocks: narrow::<u32>(self.len / BLOCK).into(),
            ..SuperBlock::default()
        };
        out.write_all_at(superblock.as_bytes(), spec::SUPER_OFFSET)
    }

    /// Writes `bytes` at the offset `at` of a node's data.
    pub fn write_data(&self, id: NodeId, at: u64, bytes: &[u8], out: &File) -> io::Result<()> {
        let (first, blocks, tail) = self.places[id].locate(at, bytes.len());
        out.write_all_at(&bytes[..first], blocks)?;
        out.write_all_at(&bytes[first..], tail)
    }

    /// Reads the start of a node's data.
    pub fn read_data(&self, id: NodeId, bytes: &mut [u8], out: &File) -> io::Result<()> {
        let (first, blocks, tail) = self.places[id].locate(0, bytes.len());
        out.read_exact_at(&mut bytes[..first], blocks)?;
        out.read_exact_at(&mut bytes[first..], tail)
    }

    /// A folder's data. Its length is right even before its children have their places.
    fn directory(&self, tree: &Tree, folder: &Folder, id: NodeId, parent: NodeId) -> Vec<u8> {
        // Linux's lookup is a binary search, so even the dots are in order.
        let mut entries =
            Vec::from_iter(folder.children().chain([(&b"."[..], id), (b"..", parent)]));
        entries.sort();
        let (mut bytes, mut rest) = (Vec::new(), &entries[..]);
        while !rest.is_empty() {
            bytes.resize(bytes.len().next_multiple_of(narrow(BLOCK)), 0);
            let mut used = 0;
            let fitting = rest.iter().take_while(|(name, _)| {
                used += size_of::<Dirent>() + name.len();
                used as u64 <= BLOCK
            });
            let block;
            (block, rest) = rest.split_at(fitting.count());
            let mut name_offset = block.len() * size_of::<Dirent>();
            for &(name, child) in block {
                let dirent = Dirent {
                    nid: (self.places[child].inode / SLOT).into(),
                    nameoff: narrow::<u16>(name_offset as u64).into(),
                    file_type: file_type(&tree[child].kind).1,
                    reserved: 0,
                };
                bytes.extend(dirent.as_bytes());
                name_offset += name.len();
            }
            block.iter().for_each(|(name, _)| bytes.extend(*name));
        }
        bytes
    }
}

/// Finds room for a node that has `len` bytes of data.
fn place(node: &Node, len: u64, space: &mut Space) -> Place {
    let head = (size_of::<Inode>() + xattrs(&node.attributes.xattrs).len()) as u64;
    let tail_len = Some(len % BLOCK).filter(|tail| head + tail <= BLOCK).unwrap_or(0);
    let inode = space.slots(head + tail_len);
    let count = (len - tail_len).div_ceil(BLOCK);
    let blocks = if count == 0 { 0 } else { space.blocks(count) };
    Place { inode, blocks, len, tail: if tail_len == 0 { 0 } else { narrow(head) }, links: 0 }
}

/// An inode, and its extended attributes.
fn inode(node: &Node, place: &Place, number: u32) -> Vec<u8> {
    let (attributes, xattrs) = (&node.attributes, xattrs(&node.attributes.xattrs));
    let entries_len = xattrs.len().checked_sub(spec::XATTR_HEADER_LEN);
    let layout = if place.tail == 0 { 0 } else { spec::FORMAT_FLAT_INLINE };
    let inode = Inode {
        format: (spec::FORMAT_EXTENDED | layout).into(),
        xattr_icount: entries_len
            .map_or(0, |len| narrow::<u16>((len / spec::XATTR_ALIGN + 1) as u64))
            .into(),
        mode: mode(node).into(),
        size: place.len.into(),
        blkaddr_or_rdev: match node.kind {
            Kind::CharDevice(device) | Kind::BlockDevice(device) => device.0.into(),
            _ => narrow::<u32>(place.blocks / BLOCK).into(),
        },
        ino: number.into(),
        uid: attributes.uid.into(),
        gid: attributes.gid.into(),
        mtime: attributes.mtime.into(),
        mtime_nsec: attributes.mtime_nanos.into(),
        nlink: place.links.into(),
        ..Inode::default()
    };
    [inode.as_bytes(), &xattrs].concat()
}

/// The attributes that follow an inode. Those of a namespace that Linux lacks are left out.
fn xattrs(all: &[Xattr]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Xattr { name, value } in all {
        let known = spec::XATTR_PREFIXES.iter().find_map(|&(index, prefix)| {
            // An ACL's name is all prefix, and no other's is.
            let rest = name.strip_prefix(prefix)?;
            (rest.is_empty() != prefix.ends_with(b".")).then_some((index, rest))
        });
        let is_dropped = DROPPED_XATTRS.iter().any(|prefix| name.starts_with(prefix));
        let Some((name_index, rest)) = known.filter(|_| !is_dropped) else { continue };
        bytes.resize(bytes.len().max(spec::XATTR_HEADER_LEN), 0);
        let value_size = narrow::<u16>(value.len() as u64).into();
        let entry = XattrEntry { name_len: narrow(rest.len() as u64), name_index, value_size };
        bytes.extend([entry.as_bytes(), rest, value].concat());
        bytes.resize(bytes.len().next_multiple_of(spec::XATTR_ALIGN), 0);
    }
    bytes
}

/// A node's type and permissions. Linux gives every symbolic link all permissions.
pub fn mode(node: &Node) -> u16 {
    let is_symlink = matches!(node.kind, Kind::Symlink(_));
    file_type(&node.kind).0 | if is_symlink { 0o777 } else { node.attributes.permissions }
}

fn file_type(kind: &Kind) -> FileType {
    match kind {
        Kind::Folder(_) => FileType::DIRECTORY,
        Kind::File { .. } => FileType::REGULAR,
        Kind::Symlink(_) => FileType::SYMLINK,
        Kind::CharDevice(_) => FileType::CHAR_DEVICE,
        Kind::BlockDevice(_) => FileType::BLOCK_DEVICE,
        Kind::Fifo => FileType::FIFO,
    }
}

/// Converts a number that the crate's limits keep in range.
fn narrow<T: TryFrom<u64>>(number: u64) -> T {
    T::try_from(number).ok().expect("within the limits")
}
