//! Path lookup in the file systems that have symbolic links.

use std::io;

/// As Linux's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;

#[derive(Clone, PartialEq)]
pub enum NodeKind {
    Directory,
    File,
    Symlink(String),
}

#[derive(Clone)]
pub struct Node {
    /// The file system's handle: an inode number in ext, a byte offset in ISO 9660.
    pub id: u64,
    pub kind: NodeKind,
    pub len: u64,
}

pub trait FileTree {
    fn root(&self) -> io::Result<Node>;
    fn names(&self, folder: &Node) -> io::Result<Vec<String>>;
    fn child(&self, folder: &Node, name: &str) -> io::Result<Option<Node>>;
    /// Reads a whole file. The caller has checked its `len` against a limit.
    fn read(&self, file: &Node) -> io::Result<Vec<u8>>;

    /// Resolves `path`, following every symbolic link.
    fn find(&self, path: &str) -> io::Result<Option<Node>> {
        let parts = |path: &str| Vec::from_iter(path.rsplit('/').map(String::from));
        let mut ancestors = vec![self.root()?];
        let mut remaining = parts(path);
        let mut links = 0;
        while let (Some(here), Some(name)) = (ancestors.last(), remaining.pop()) {
            match name.as_str() {
                _ if here.kind != NodeKind::Directory => return Ok(None),
                "" | "." => {}
                ".." => ancestors.truncate(ancestors.len().max(2) - 1),
                _ => match self.child(here, &name)? {
                    Some(Node { kind: NodeKind::Symlink(target), .. }) if links < MAX_LINKS => {
                        ancestors.truncate(if target.starts_with('/') {
                            1
                        } else {
                            ancestors.len()
                        });
                        remaining.extend(parts(&target));
                        links += 1;
                    }
                    Some(Node { kind: NodeKind::Symlink(_), .. }) | None => return Ok(None),
                    Some(node) => ancestors.push(node),
                },
            }
        }
        Ok(ancestors.pop())
    }
}
