//! Files on an ext, FAT or ISO 9660 volume of a disk image.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use ext4_view::{Ext4, Ext4Error, Ext4Read};
use hardtack_manifest::layout::LOW_RAM_LIMIT;
use hardtack_types::{MIB, to_usize};

use super::iso::Node;
use super::partitions::Partition;
use crate::input::Input;
use crate::kind::Kind;
use crate::{Result, Size};

const EXT: (u64, &[u8]) = (0x438, b"\x53\xef");
/// Formats that are only named.
const UNREADABLE: [(u64, &[u8], &str); 8] = [
    (0, b"XFSB", "XFS"),
    (0x1_0040, b"_BHRfS_M", "Btrfs"),
    (0, b"LUKS\xba\xbe", "LUKS"),
    (0x218, b"LVM2 001", "LVM"),
    (0, b"hsqs", "SquashFS"),
    (0x400, b"\xe2\xe1\xf5\xe0", "EROFS"),
    (3, b"NTFS    ", "NTFS"),
    (0xff6, b"SWAPSPACE2", "swap"),
];

pub struct Volume<'a> {
    pub disk: &'a Input,
    pub number: Option<u32>,
    files: Files,
}

enum Files {
    Ext(Ext4),
    Fat(fatfs::FileSystem<Window>),
    Iso,
}

impl<'a> Volume<'a> {
    /// The error says what the partition is instead.
    pub fn open(disk: &'a Input, partition: &Partition) -> Result<Self, String> {
        let window = Window::new(disk, partition.bytes.clone()).map_err(|e| e.to_string())?;
        let files = if disk.kind == Kind::Iso {
            Files::Iso
        } else if let Some((.., name)) = UNREADABLE.iter().find(|x| window.has(x.0, x.1)) {
            return Err(format!("{name}, which the builder cannot read"));
        } else if window.has(EXT.0, EXT.1) {
            let ext = Ext4::load(Box::new(window));
            Files::Ext(ext.map_err(|error| format!("ext4 that the builder cannot read ({error})"))?)
        } else {
            let fat = fatfs::FileSystem::new(window, fatfs::FsOptions::new());
            Files::Fat(fat.map_err(|_| "of no known format")?)
        };
        Ok(Self { disk, number: partition.number, files })
    }

    pub fn format(&self) -> &'static str {
        match self.files {
            Files::Ext(_) => "ext",
            Files::Fat(_) => "FAT",
            Files::Iso => "ISO 9660",
        }
    }

    /// The names in a folder, if there is one.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let names = match &self.files {
            Files::Ext(ext) => ext.read_dir(&format!("{folder}/")).ok().map(|entries| {
                entries.map_while(Result::ok).map(|e| e.file_name().display().to_string()).collect()
            }),
            Files::Fat(fat) => {
                let root = fat.root_dir();
                let folder = if folder.is_empty() { Ok(root) } else { root.open_dir(folder) };
                folder.ok().map(|f| f.iter().map_while(Result::ok).map(|e| e.file_name()).collect())
            }
            Files::Iso => Node::find(self.disk, folder)
                .map(|node| node.children(self.disk).into_iter().map(|node| node.name).collect()),
        };
        names.unwrap_or_default()
    }

    /// Empty if there is no such file.
    pub fn text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(path, MIB)?.unwrap_or_default()).into())
    }

    pub fn extract(&self, path: &str) -> Result<Option<Input>> {
        let name = format!("{}:{path}", self.disk.path.display());
        let bytes = self.read(path, LOW_RAM_LIMIT)?;
        bytes.map(|bytes| Input::of(name.into(), &self.disk.place, &bytes)).transpose()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let read = |file: Box<dyn Read + '_>| {
            let mut bytes = Vec::new();
            if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
                return Err(io::Error::other(format!("it is over {}", Size(limit))));
            }
            Ok(bytes)
        };
        self.file(path).and_then(|file| file.map(read).transpose()).map_err(|error| {
            let cause = format!("has a file {path} that cannot be read: {error}");
            self.disk.error(&cause, "check the disk, or name the guest's `kernel` yourself")
        })
    }

    fn file(&self, path: &str) -> io::Result<Option<Box<dyn Read + '_>>> {
        Ok(match &self.files {
            Files::Ext(ext) => match ext.open(path) {
                Ok(file) => Some(Box::new(file)),
                Err(Ext4Error::NotFound | Ext4Error::NotADirectory) => None,
                Err(error) => return Err(io::Error::other(error)),
            },
            Files::Fat(fat) => match fat.root_dir().open_file(path) {
                Ok(file) => Some(Box::new(file)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            },
            Files::Iso => match Node::find(self.disk, path).filter(|node| !node.is_folder) {
                Some(node) => Some(Box::new(Window::new(self.disk, node.bytes)?)),
                None => None,
            },
        })
    }
}

/// Part of a file, which can only be read.
struct Window {
    file: File,
    start: u64,
    len: u64,
    position: u64,
}

impl Window {
    fn new(disk: &Input, Range { start, end }: Range<u64>) -> io::Result<Self> {
        let file = File::open(disk.location())?;
        Ok(Self { file, start, len: end.saturating_sub(start), position: 0 })
    }

    fn has(&self, at: u64, magic: &[u8]) -> bool {
        let mut found = vec![0; magic.len()];
        self.read_at(at, &mut found).is_ok() && found == magic
    }

    fn read_at(&self, at: u64, into: &mut [u8]) -> io::Result<()> {
        if into.len() as u64 > self.len.saturating_sub(at) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.file.read_exact_at(into, self.start.saturating_add(at))
    }
}

impl Ext4Read for Window {
    fn read(&mut self, at: u64, into: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.read_at(at, into)?)
    }
}

impl Read for Window {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = into.len().min(to_usize(self.len.saturating_sub(self.position)));
        self.read_at(self.position, &mut into[..len])?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.len.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// `fatfs` asks for this even of a volume that it only reads.
impl Write for Window {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
