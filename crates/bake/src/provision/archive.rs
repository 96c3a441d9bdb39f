//! A guest's `files`, as one more cpio archive for Linux to unpack over its initramfs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cpio::newc::{Builder, ModeFileType, trailer};
use hardtack_oci::{Extra, ExtraKind};

use crate::config::provision::MAX_PATH;
use crate::error::SourceSpan;
use crate::input::{InputFile, cache_write_error};
use crate::{Error, Result};

/// Folders that need a mode other than 0755. Linux applies the archive's mode even to a folder that
/// already exists.
const SPECIAL_FOLDERS: [(&str, u32); 3] = [("root", 0o700), ("tmp", 0o1777), ("var/tmp", 0o1777)];

/// An initramfs that has this folder runs [`INSTALLER`] from it once it has mounted the root.
pub const HOOK_FOLDER: &str = ".hardtack";
const INSTALLER: &str = include_str!("install-files.sh");

enum Node {
    Folder,
    Link(Vec<u8>),
    File(InputFile),
}

/// Sorted by path, so that a folder comes before its contents.
#[derive(Default)]
pub struct Archive(BTreeMap<String, Node>);

impl Archive {
    pub fn add_file(&mut self, path: &str, input: InputFile) -> Result<()> {
        let span = input.span.clone();
        self.add(path, Node::File(input), &span)
    }

    /// Adds `folder` recursively at `path`, and records every path that it reads in `read`.
    /// Symbolic links are not followed. A file whose path is among `replaced` is left out.
    pub fn add_folder(
        &mut self,
        path: &str,
        folder: &Path,
        replaced: &[&str],
        span: &SourceSpan,
        read: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let failed = |error| Error::io("read", folder)(error).at(span);
        read.push(folder.into());
        if !path.is_empty() {
            self.add(path, Node::Folder, span)?;
        }
        for entry in fs::read_dir(folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let kind = entry.file_type().map_err(failed)?;
            let from = entry.path();
            let name = entry.file_name().into_string().map_err(|_| {
                span.error(format!("the name of {} is not UTF-8", from.display()), "rename it")
            })?;
            let to = if path.is_empty() { name } else { format!("{path}/{name}") };
            if kind.is_dir() {
                self.add_folder(&to, &from, replaced, span, read)?;
            } else if replaced.contains(&to.as_str()) {
                continue;
            } else if kind.is_symlink() {
                let target = fs::read_link(&from).map_err(failed)?;
                self.add(&to, Node::Link(target.into_os_string().into_vec()), span)?;
            } else {
                read.push(from.clone());
                self.add_file(&to, InputFile::open(from, span, "build again")?)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &str, node: Node, span: &SourceSpan) -> Result<()> {
        if path.is_empty() || path.len() > MAX_PATH {
            return Err(span.error(format!("a file cannot be at /{path}"), "choose another path"));
        }
        let parents = path.match_indices('/').map(|(end, _)| (&path[..end], Node::Folder));
        for (path, node) in parents.chain([(path, node)]) {
            let is_folder = matches!(node, Node::Folder);
            let old = self.0.insert(path.into(), node);
            if old.is_some_and(|old| !(is_folder && matches!(old, Node::Folder))) {
                return Err(span.error(format!("`files` has /{path} twice"), "keep one of them"));
            }
        }
        Ok(())
    }

    /// The same files, as the top layer of a container's image.
    pub fn extras(&self) -> Result<Vec<Extra>> {
        let extra = |(path, node): (&String, &Node)| {
            let kind = match node {
                Node::Folder => ExtraKind::Folder,
                Node::Link(target) => ExtraKind::Link(target.clone()),
                Node::File(input) => {
                    let mode =
                        mode(input, &input.file()?).map_err(Error::io("read", &input.path))?;
                    ExtraKind::File { source: input.real_path(), len: input.len, mode }
                }
            };
            Ok(Extra { path: format!("/{path}"), kind })
        };
        self.0.iter().map(extra).collect()
    }

    /// Writes the archive. Owners and times are left out, so that builds are reproducible.
    ///
    /// With `for_root`, everything is also in [`HOOK_FOLDER`], where the initramfs's own links and
    /// mounts cannot displace it. Hard links keep that from taking more RAM.
    pub fn finish(self, for_root: bool, span: &SourceSpan) -> Result<InputFile> {
        let mut hook = Self::default();
        if for_root {
            let script = InputFile::from_bytes("install-files".into(), span, INSTALLER.as_bytes())?;
            hook.add_file(&format!("{HOOK_FOLDER}/install-files"), script)?;
            hook.add(&format!("{HOOK_FOLDER}/files"), Node::Folder, span)?;
        }
        InputFile::generate("files".into(), span, |temp| {
            let mut out = BufWriter::new(temp.file());
            for ((path, node), inode) in hook.0.iter().zip(1..) {
                node.write(path, inode, Name::Only, &mut out)?;
            }
            for ((path, node), inode) in self.0.iter().zip((1..).skip(hook.0.len())) {
                if for_root {
                    let copy = format!("{HOOK_FOLDER}/files/{path}");
                    node.write(&copy, inode, Name::First, &mut out)?;
                }
                node.write(
                    path,
                    inode,
                    if for_root { Name::Second } else { Name::Only },
                    &mut out,
                )?;
            }
            trailer(out).and_then(|mut out| out.flush()).map_err(cache_write_error)
        })
    }
}

/// Which of a node's names an entry is. A file with two has its content under the first.
#[derive(Clone, Copy)]
enum Name {
    Only,
    First,
    Second,
}

impl Node {
    fn write(&self, path: &str, inode: u32, name: Name, out: impl Write) -> Result<()> {
        let (header, len, bytes) = self.open(path)?;
        let (header, len) = match (self, name) {
            (Self::File(_), Name::First) => (header.nlink(2), len),
            (Self::File(_), Name::Second) => (header.nlink(2), 0),
            _ => (header, len),
        };
        let mut entry = header.ino(inode).write(out, len);
        let copied = io::copy(&mut bytes.take(len.into()), &mut entry);
        if copied.map_err(cache_write_error)? != u64::from(len) {
            let cause = format!("/{path} changed during the build");
            return Err(Error::new(cause, "build again once nothing writes to it"));
        }
        entry.finish().map(drop).map_err(cache_write_error)
    }

    fn open(&self, path: &str) -> Result<(Builder, u32, Box<dyn Read + '_>)> {
        let header =
            |name: &str, mode, kind| Builder::new(name).mode(mode).set_mode_file_type(kind);
        let narrow = |len: u64| {
            let cause = format!("/{path} is too large for an initramfs");
            u32::try_from(len).map_err(|_| Error::new(cause, "put it on a disk"))
        };
        Ok(match self {
            Self::Folder => {
                let special = SPECIAL_FOLDERS.iter().find(|(name, _)| *name == path);
                let mode = special.map_or(0o755, |&(_, mode)| mode);
                // Without the slash, Linux would replace a link such as /bin with an empty folder.
                (
                    header(&format!("{path}/"), mode, ModeFileType::Directory),
                    0,
                    Box::new(io::empty()),
                )
            }
            Self::Link(target) => {
                let len = narrow(target.len() as u64)?;
                (header(path, 0o777, ModeFileType::Symlink), len, Box::new(&target[..]))
            }
            Self::File(input) => {
                let file = input.file()?;
                let mode = mode(input, &file).map_err(Error::io("read", &input.path))?;
                let bytes = Box::new(file.take(input.len));
                (header(path, mode, ModeFileType::Regular), narrow(input.len)?, bytes)
            }
        })
    }
}

/// A file's mode in the archive. As in git, only the executable bit is kept, so the umask has no
/// effect. A script is always executable.
fn mode(input: &InputFile, file: &File) -> io::Result<u32> {
    let is_script = input.read(0).is_ok_and(|start: [u8; 2]| start == *b"#!");
    let is_program = file.metadata()?.permissions().mode() & 0o100 != 0;
    Ok(if is_script || is_program { 0o755 } else { 0o644 })
}
