//! Applies a layer to the tree, and later copies its files' data (OCI image specification, layer.md).

use std::io::{self, Read};
use std::ops::Range;

use crate::digest::Hashing;
use crate::error::{quoted, unreadable};
use crate::files::Blob;
use crate::tar::{self, Content, Entry};
use crate::tree::{self, Device, Kind, NodeId, Tree};
use crate::{Digest, Error, Result, limit};

const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";

pub struct Layer {
    pub blob: Blob,
    /// The blob's digest. An old `docker save` states none.
    pub digest: Option<Digest>,
    /// The digest of the blob once it is decompressed.
    pub diff_id: Digest,
}

/// The regular files of a layer, in order: the offset of each one's data, and its node.
pub type FileList = Vec<(u64, NodeId)>;

/// Given a file's node, a range of the file, and a stream that starts with that range's bytes.
type CopyExtent<'a> = dyn FnMut(NodeId, Range<u64>, &mut dyn Read) -> Result<()> + 'a;

impl Layer {
    /// The first pass: verifies the blob, and applies its entries to `tree`. What it unpacks to is
    /// taken from `budget`.
    pub fn apply(&self, tree: &mut Tree, budget: &mut u64) -> Result<FileList> {
        if let Some(digest) = &self.digest {
            digest.verify(&self.blob.digest()?)?;
        }
        let too_large = || Error::past_limit("GiB unpacked", limit::UNPACKED >> 30);
        let mut stream = self.blob.decompressed()?.take(*budget + 1);
        let (mut archive, mut files) = (tar::Reader::new(&mut stream), FileList::new());
        let mut holes = 0;
        tree.begin_layer();
        let ended = loop {
            let entry = match archive.next_entry() {
                Ok(Some(entry)) => entry,
                other => break other,
            };
            // A header that promises too much is refused before its data is unpacked.
            holes += entry.holes_len();
            if archive.position() + entry.stored_len() + holes > *budget {
                return Err(too_large());
            }
            let path = entry.path.clone();
            let file = apply_entry(tree, entry).map_err(|error| error.within(quoted(&path)))?;
            files.extend(file.map(|id| (archive.position(), id)));
        };
        let ended = ended.and_then(|_| io::copy(&mut stream, &mut io::sink()).map_err(unreadable));
        *budget = stream.limit().checked_sub(1 + holes).ok_or_else(too_large)?;
        ended.map(|_| files)
    }

    /// The second pass: hands the data of `files` to `copy`, and verifies the diff ID.
    pub fn copy(&self, files: &[(u64, NodeId)], copy: &mut CopyExtent) -> Result<()> {
        let mut stream = Hashing::new(self.blob.decompressed()?.take(limit::UNPACKED));
        let mut archive = tar::Reader::new(&mut stream);
        let mut files = files.iter().peekable();
        while files.peek().is_some()
            && let Some(entry) = archive.next_entry()?
        {
            if let Some(&(_, id)) = files.next_if(|(offset, _)| *offset == archive.position()) {
                entry.extents.into_iter().try_for_each(|extent| copy(id, extent, &mut archive))?;
            }
        }
        io::copy(&mut stream, &mut io::sink()).map_err(unreadable)?;
        self.diff_id.verify(&stream.digest()).map_err(|error| error.within("once unpacked"))
    }
}

/// Returns the node, if the entry is a regular file.
fn apply_entry(
    tree: &mut Tree,
    Entry { path, attributes, content, .. }: Entry,
) -> Result<Option<NodeId>> {
    let names = tree::clean(&path)?;
    let Some((&name, parents)) = names.split_last() else {
        tree.count_entry()?;
        return add(tree, &path, attributes, content);
    };
    match (name.strip_prefix(WHITEOUT_PREFIX), content) {
        // AUFS kept its own files in such folders, and old layers have them.
        _ if parents.iter().any(|name| name.starts_with(WHITEOUT_PREFIX)) => {}
        _ if name == OPAQUE_WHITEOUT => tree.hide_lower(parents, None),
        (Some(hidden), _) => tree.hide_lower(parents, Some(hidden)),
        // The character device 0:0 is overlayfs's whiteout, and a runtime on it would see no file.
        (None, Content::Node(Kind::CharDevice(Device(0)))) => tree.hide_lower(parents, Some(name)),
        (None, content) => return add(tree, &path, attributes, content),
    }
    tree.count_entry().map(|()| None)
}

fn add(
    tree: &mut Tree,
    path: &[u8],
    attributes: tree::Attributes,
    content: Content,
) -> Result<Option<NodeId>> {
    match content {
        Content::HardLink(target) => tree.link(path, &target).map(|()| None),
        Content::Node(kind) => {
            let is_file = matches!(kind, Kind::File { .. });
            tree.add(path, attributes, kind).map(|id| is_file.then_some(id))
        }
    }
}
