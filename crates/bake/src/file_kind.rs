//! Identifies a file's format by its magic numbers.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hardtack_types::to_usize;

use crate::{Error, Result};

/// A file's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    BzImage,
    Elf,
    Cpio,
    /// Compressed with `tool`. `linux` is whether the kernel can unpack an initrd in that format.
    Compressed {
        tool: &'static str,
        linux: bool,
    },
    FileSystem,
    Partitioned,
    Iso,
    /// A disk in a format that `qemu-img` converts for us, and knows by this name.
    VirtualDisk(&'static str),
    /// A disk that the user must convert first.
    ForeignDisk(&'static str),
    /// A format that the builder cannot use. The string describes it, article included.
    Other(&'static str),
    Text,
    Empty,
    /// Starts with zeros and has no signature.
    Blank,
    Unknown,
}

mod spec {
    use super::FileKind::{self, *};

    /// The length of the prefix that holds every signature.
    pub const HEAD: u64 = 0x8800;
    pub const SECTOR: usize = 512;
    /// A fixed VHD is a raw disk with a last sector that starts with this.
    pub const VHD_COOKIE: [u8; 8] = *b"conectix";

    /// Offsets and signatures. The first match counts, so short and shared ones come last.
    pub const SIGNATURES: &[(usize, &[u8], FileKind)] = &[
        (0, b"QFI\xfb\0\0\0\x01", ForeignDisk("qcow")),
        (0, b"QFI\xfb", VirtualDisk("qcow2")),
        (0, b"KDMV", VirtualDisk("vmdk")),
        (0, b"COWD", ForeignDisk("vmdk")),
        (0, b"# Disk DescriptorFile", ForeignDisk("vmdk")),
        (0, b"vhdxfile", VirtualDisk("vhdx")),
        (0, &VHD_COOKIE, ForeignDisk("vpc")),
        (0x40, b"\x7f\x10\xda\xbe", ForeignDisk("vdi")),
        (0, b"QED\0", ForeignDisk("qed")),
        (0, b"WithoutFreeSpace", ForeignDisk("parallels")),
        (0, b"WithouFreSpacExt", ForeignDisk("parallels")),
        (0, b"\x7fELF", Elf),
        (0, b"070701", Cpio),
        (0, b"070702", Cpio),
        (0, b"070707", Other("a cpio archive in the old format, not newc")),
        (0, b"\x1f\x8b\x08", Compressed { tool: "gzip", linux: true }),
        (0, b"\xfd7zXZ\0", Compressed { tool: "xz", linux: true }),
        (0, b"\x28\xb5\x2f\xfd", Compressed { tool: "zstd", linux: true }),
        (0, b"BZh", Compressed { tool: "bzip2", linux: true }),
        (0, b"\x5d\0\0", Compressed { tool: "lzma", linux: true }),
        (0, b"\x89LZO", Compressed { tool: "lzop", linux: true }),
        (0, b"\x02\x21\x4c\x18", Compressed { tool: "lz4 -l", linux: true }),
        (0, b"\x04\x22\x4d\x18", Compressed { tool: "lz4", linux: false }),
        (0, b"PK\x03\x04", Compressed { tool: "zip", linux: false }),
        (0, b"7z\xbc\xaf\x27\x1c", Compressed { tool: "7z", linux: false }),
        (0x101, b"ustar", Other("a tar archive")),
        (0, b"version https://git-lfs", Other("a Git LFS pointer")),
        (0, b"<!DOCTYPE html", Other("a web page")),
        (0, b"<!doctype html", Other("a web page")),
        (0, b"<html", Other("a web page")),
        (0x202, b"HdrS", BzImage),
        (0x8001, b"CD001", Iso),
        (0x38, b"ARM\x64", Other("a kernel for arm64")),
        (0x38, b"RSC\x05", Other("a kernel for RISC-V")),
        (0, b"hsqs", FileSystem),
        (0, b"\x45\x3d\xcd\x28", FileSystem),
        (0, b"-rom1fs-", FileSystem),
        (0x400, b"\xe2\xe1\xf5\xe0", FileSystem),
        (0x438, b"\x53\xef", FileSystem),
        (0x1fe, b"\x55\xaa", Partitioned),
        (0, b"MZ\0\0", Other("an EFI program")),
        (0, b"MZ\x90\0", Other("an EFI or Windows program")),
    ];
}

impl FileKind {
    /// The kind and length of the regular file at `path`.
    pub fn of(path: &Path) -> Result<(Self, u64)> {
        // Check the type before opening it, since opening a FIFO would block.
        let metadata = fs::metadata(path).map_err(Error::io("read", path))?;
        if !metadata.is_file() {
            let what = if metadata.is_dir() { "a folder" } else { "a device, pipe or socket" };
            let cause = format!("{} is {what}", path.display());
            return Err(Error::new(cause, "name a regular file"));
        }
        let kind = Self::read(path, metadata.len()).map_err(Error::io("read", path))?;
        Ok((kind, metadata.len()))
    }

    fn read(path: &Path, len: u64) -> io::Result<Self> {
        let (file, mut tail) = (File::open(path)?, [0; 8]);
        if let Some(last_sector) = len.checked_sub(spec::SECTOR as u64) {
            file.read_exact_at(&mut tail, last_sector)?;
        }
        if tail == spec::VHD_COOKIE { Ok(Self::ForeignDisk("vpc")) } else { Self::at(&file, 0) }
    }

    /// The kind of what starts at `offset` in `file`.
    pub fn at(file: &File, offset: u64) -> io::Result<Self> {
        let len = file.metadata()?.len().saturating_sub(offset).min(spec::HEAD);
        let mut head = vec![0; to_usize(len)];
        file.read_exact_at(&mut head, offset)?;
        let has = |at: usize, magic| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
        let first = &head[..head.len().min(spec::SECTOR)];
        Ok(match spec::SIGNATURES.iter().find(|&&(at, magic, _)| has(at, magic)) {
            Some(&(_, _, kind)) => kind,
            None if first.is_empty() => Self::Empty,
            None if first.iter().all(|&byte| byte == 0) => Self::Blank,
            None if first.iter().all(|b| b.is_ascii_graphic() || b.is_ascii_whitespace()) => {
                Self::Text
            }
            None => Self::Unknown,
        })
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Compressed { tool, .. } => return write!(f, "a file compressed with {tool}"),
            Self::VirtualDisk(format) => return write!(f, "a {format} disk"),
            Self::ForeignDisk("vmdk") => "a vmdk descriptor or ESX extent",
            Self::ForeignDisk(format) => return write!(f, "a disk in the {format} format"),
            Self::BzImage => "a bzImage kernel",
            Self::Elf => "an ELF file",
            Self::Cpio => "a cpio archive",
            Self::FileSystem => "a file system",
            Self::Partitioned => "a raw disk",
            Self::Iso => "an ISO image",
            Self::Other(description) => description,
            Self::Text => "a text file",
            Self::Empty => "an empty file",
            Self::Blank | Self::Unknown => "a file of no known kind",
        })
    }
}
