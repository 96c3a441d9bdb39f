//! Files on the ext, FAT and ISO 9660 volumes of a disk image.

use std::io::{self, Read};
use std::ptr;

use hardtack_manifest::layout::LOW_RAM_LIMIT;
use hardtack_types::MIB;

use super::ext::{Ext, Superblock};
use super::iso::{self, BootImage, Iso};
use super::partitions::{self, Partition};
use super::slice::DiskSlice;
use super::tree::{FileTree, NodeKind};
use crate::boot_info::printable;
use crate::file_kind::FileKind;
use crate::input::InputFile;
use crate::{Error, Result, Size};

/// File systems and containers that are recognized only to be named in errors: an offset, a magic
/// number and a name.
const UNREADABLE: [(u64, &[u8], &str); 9] = [
    (0, b"XFSB", "XFS"),
    (0x1_0040, b"_BHRfS_M", "Btrfs"),
    (0, b"LUKS\xba\xbe", LUKS),
    (0x218, b"LVM2 001", "LVM"),
    (0, b"hsqs", "SquashFS"),
    (0x400, b"\xe2\xe1\xf5\xe0", "EROFS"),
    (0x400, b"\x10\x20\xf5\xf2", "F2FS"),
    (3, b"NTFS    ", "NTFS"),
    (3, b"EXFAT   ", "exFAT"),
];
const LUKS: &str = "LUKS";
const SWAP: (u64, &[u8]) = (0xff6, b"SWAPSPACE2");
const NAME_THE_KERNEL: &str =
    "name the guest's `kernel` and `initrd` yourself, and its options in `cmdline`";

/// The volumes on one raw disk.
pub struct Volumes {
    pub disk: InputFile,
    pub readable: Vec<Volume>,
    /// Describes each volume of an unsupported format, as in "partition 2 of a.img is XFS, which
    /// the builder cannot read".
    pub unreadable: Vec<String>,
    /// Describes each partition that is swap or of no known format, and so is taken to hold no
    /// files.
    pub unknown: Vec<String>,
    /// The UUID of the partition whose type says that it is the root, unless that is encrypted.
    pub root_uuid: Option<String>,
    /// An ISO's El Torito images.
    pub(super) boot_images: Vec<BootImage>,
}

pub struct Volume {
    /// Its partition's number.
    pub number: Option<u32>,
    /// Such as "partition 2 of a.img".
    pub name: String,
    pub format: &'static str,
    pub label: String,
    pub uuid: String,
    /// Whether it was still mounted when the image was made.
    pub needs_recovery: bool,
    disk: InputFile,
    files: Files,
}

enum Files {
    FileTree(Box<dyn FileTree>),
    Fat(fatfs::FileSystem<DiskSlice>),
}

/// Why a partition could not be opened as a [`Volume`].
enum OpenError {
    Unreadable(String),
    Unknown(&'static str),
}

impl Volumes {
    pub fn of(disk: &InputFile) -> Result<Self> {
        let slice = |bytes| DiskSlice::new(disk, bytes).map_err(Error::io("read", &disk.path));
        let mut all = Self {
            disk: disk.clone(),
            readable: Vec::new(),
            unreadable: Vec::new(),
            unknown: Vec::new(),
            root_uuid: None,
            boot_images: Vec::new(),
        };
        let partitions = partitions::of(disk)?.partitions;
        for partition in &partitions {
            let name = match partition.number {
                None => disk.origin.clone(),
                Some(number) => format!("partition {number} of {}", disk.origin),
            };
            let volume = Volume::open(disk, partition, slice(partition.bytes.clone())?, &name);
            if !matches!(&volume, Err(OpenError::Unreadable(format)) if format == LUKS) {
                all.root_uuid = all.root_uuid.or(partition.root_uuid.clone());
            }
            match volume {
                Ok(volume) => all.readable.push(volume),
                Err(OpenError::Unknown(what)) => all.unknown.push(format!("{name} is {what}")),
                Err(OpenError::Unreadable(format)) => {
                    all.unreadable
                        .push(format!("{name} is {format}, which the builder cannot read"));
                }
            }
        }
        if disk.kind != FileKind::Iso {
            return Ok(all);
        }
        all.boot_images = iso::boot_images(&slice(0..disk.len)?);
        for &BootImage { offset: start, .. } in &all.boot_images {
            if partitions.iter().all(|partition| partition.bytes.start != start) {
                let image = Partition { bytes: start..disk.len, ..Partition::default() };
                let name = format!("the boot image of {}", disk.origin);
                all.readable
                    .extend(Volume::open(disk, &image, slice(start..disk.len)?, &name).ok());
            }
        }
        Ok(all)
    }

    /// Each place where `/boot` may be.
    pub fn boot_folders(&self) -> impl Iterator<Item = (&Volume, &'static str)> {
        self.readable.iter().flat_map(|volume| super::BOOT.map(|boot| (volume, boot)))
    }

    /// All volumes, with `home` first.
    pub fn starting_at<'a>(&'a self, home: &'a Volume) -> impl Iterator<Item = &'a Volume> {
        let others = self.readable.iter().filter(move |volume| !ptr::eq(*volume, home));
        [home].into_iter().chain(others)
    }

    /// The error for a disk whose kernel cannot be extracted. It also lists the unreadable volumes.
    pub fn boot_error(&self, predicate: &str) -> Error {
        let cause = [&[printable(predicate)], &self.unreadable[..]].concat().join("; ");
        self.disk.error(&cause, NAME_THE_KERNEL)
    }
}

impl Volume {
    fn open(
        disk: &InputFile,
        partition: &Partition,
        slice: DiskSlice,
        name: &str,
    ) -> Result<Self, OpenError> {
        let volume = |format, files, label, uuid| {
            let number = partition.number;
            let name = name.into();
            let disk = disk.clone();
            Self { number, name, format, label, uuid, needs_recovery: false, disk, files }
        };
        if disk.kind == FileKind::Iso && partition.bytes.start == 0 {
            let iso =
                Iso::open(slice).map_err(|_| OpenError::Unreadable("a kind of ISO".into()))?;
            let label = iso.label.clone();
            Ok(volume("ISO 9660", Files::FileTree(Box::new(iso)), label, String::new()))
        } else if let Some((.., format)) = UNREADABLE.iter().find(|x| slice.has(x.0, x.1)) {
            Err(OpenError::Unreadable(format.to_string()))
        } else if slice.has(SWAP.0, SWAP.1) {
            Err(OpenError::Unknown("swap"))
        } else if let Some(superblock) = Superblock::read(disk, partition.bytes.start) {
            let label = String::from_utf8_lossy(&superblock.label).trim_end_matches('\0').into();
            let uuid = partitions::uuid(superblock.uuid);
            let needs_recovery = superblock.needs_recovery();
            let ext = Ext::open(slice, superblock).map_err(OpenError::Unreadable)?;
            Ok(Self {
                needs_recovery,
                ..volume("ext", Files::FileTree(Box::new(ext)), label, uuid)
            })
        } else {
            let fat = fatfs::FileSystem::new(slice, fatfs::FsOptions::new());
            let fat = fat.map_err(|_| OpenError::Unknown("of no format that the builder knows"))?;
            let label = fat.read_volume_label_from_root_dir().ok().flatten();
            let label = label.unwrap_or_else(|| fat.volume_label());
            let id = fat.volume_id();
            let uuid = format!("{:04x}-{:04x}", id >> 16, id & 0xffff);
            Ok(volume("FAT", Files::Fat(fat), label, uuid))
        }
    }

    pub fn is_fat(&self) -> bool {
        matches!(self.files, Files::Fat(_))
    }

    /// The sorted names in `folder`, without hidden ones. Empty if there is no such folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let names = match &self.files {
            Files::FileTree(tree) => tree.find(folder).and_then(|found| match found {
                Some(folder) if folder.kind == NodeKind::Directory => tree.names(&folder),
                _ => Ok(Vec::new()),
            }),
            Files::Fat(fat) => {
                let root = fat.root_dir();
                let path = fat_path(folder);
                let folder = if path.is_empty() { Ok(root) } else { root.open_dir(&path) };
                folder.iter().flat_map(|f| f.iter()).map(|entry| Ok(entry?.file_name())).collect()
            }
        };
        let mut names = names.map_err(|error| self.cannot_read(folder, &error))?;
        // In an ISO, `.` and `..` are named with the bytes 0 and 1.
        names.retain(|name| !name.starts_with(['.', '\0', '\u{1}', char::REPLACEMENT_CHARACTER]));
        names.sort();
        Ok(names)
    }

    /// Whether `path` resolves to a file or folder.
    pub fn has(&self, path: &str) -> bool {
        match &self.files {
            Files::FileTree(tree) => tree.find(path).is_ok_and(|found| found.is_some()),
            Files::Fat(fat) => {
                let root = fat.root_dir();
                let path = fat_path(path);
                root.open_file(&path).is_ok() || root.open_dir(&path).is_ok()
            }
        }
    }

    /// The target of the symbolic link at `path`.
    pub fn link(&self, path: &str) -> Option<String> {
        let (Files::FileTree(tree), Some((folder, name))) = (&self.files, path.rsplit_once('/'))
        else {
            return None;
        };
        let folder = tree.find(&format!("{folder}/")).ok()??;
        let NodeKind::Symlink(target) = tree.child(&folder, name).ok()??.kind else { return None };
        Some(target)
    }

    /// Reads a text file such as a menu, with CRLF turned into LF.
    pub fn text(&self, path: &str) -> Result<Option<String>> {
        let decode = |bytes: Vec<u8>| encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
        Ok(self.read(path, MIB)?.map(decode))
    }

    pub fn extract(&self, path: &str) -> Result<Option<InputFile>> {
        let Some(bytes) = self.read(path, LOW_RAM_LIMIT)? else { return Ok(None) };
        let name = format!("{}:{}", self.disk.path.display(), printable(path));
        Ok(Some(
            InputFile::from_bytes(name.into(), &self.disk.span, &bytes)?
                .with_origin(self.locate(path)),
        ))
    }

    /// Describes a file for messages, as in "/boot/vmlinuz on partition 2 of a.img".
    pub fn locate(&self, path: &str) -> String {
        let parts = path.split('/').filter(|part| !part.is_empty());
        printable(&format!("/{} on {}", Vec::from_iter(parts).join("/"), self.name))
    }

    fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let too_long =
            || io::Error::other(format!("it is over the builder's limit of {}", Size(limit)));
        let read = || match &self.files {
            Files::FileTree(tree) => {
                match tree.find(path)?.filter(|node| node.kind == NodeKind::File) {
                    Some(file) if file.len > limit => Err(too_long()),
                    file => file.map(|file| tree.read(&file)).transpose(),
                }
            }
            Files::Fat(fat) => {
                let Ok(file) = fat.root_dir().open_file(&fat_path(path)) else { return Ok(None) };
                let mut bytes = Vec::new();
                let len = file.take(limit + 1).read_to_end(&mut bytes)?;
                if len as u64 > limit { Err(too_long()) } else { Ok(Some(bytes)) }
            }
        };
        read().map_err(|error| self.cannot_read(path, &error))
    }

    fn cannot_read(&self, path: &str, error: &io::Error) -> Error {
        self.disk.span.error(
            format!("the builder cannot read {}: {error}", self.locate(path)),
            NAME_THE_KERNEL,
        )
    }
}

/// `fatfs` takes no empty part and no `.` in a path.
fn fat_path(path: &str) -> String {
    Vec::from_iter(path.split('/').filter(|part| !["", "."].contains(part))).join("/")
}
