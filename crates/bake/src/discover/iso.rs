//! ISO 9660's directories (ECMA-119, 9.1), with Rock Ridge's names and links, or Joliet's names.

use std::io;

use hardtack_types::to_usize;
use zerocopy::FromBytes;

use super::slice::DiskSlice;
use super::tree::{FileTree, Node, NodeKind};

mod spec {
    use zerocopy::little_endian::U32;
    use zerocopy::{FromBytes, IntoBytes};

    pub const BLOCK: usize = 2048;
    /// The blocks in which volume descriptors are looked for.
    pub const DESCRIPTORS: std::ops::Range<u64> = 16..32;
    pub const BOOT_RECORD: u8 = 0;
    pub const SUPPLEMENTARY: u8 = 2;
    pub const TERMINATOR: u8 = 255;
    /// Fields of a volume descriptor.
    pub const LABEL: std::ops::Range<usize> = 40..72;
    pub const ESCAPES: usize = 88;
    pub const ROOT_RECORD: usize = 156;
    /// Starts the escape sequences of Joliet's three levels.
    pub const JOLIET: &[u8] = b"%/";
    /// El Torito 1.0: the offset of the catalog's block number in a boot record. `IMAGE` is that of
    /// the image's in a catalog entry.
    pub const CATALOG: usize = 0x47;
    pub const CATALOG_ENTRY: usize = 32;
    pub const BOOTABLE: u8 = 0x88;
    /// The validation entry and section headers, whose second byte is the platform of what follows.
    pub const HEADERS: [u8; 3] = [0x01, 0x90, 0x91];
    pub const PLATFORM_BIOS: u8 = 0;
    pub const IMAGE: usize = 8;
    pub const IS_DIRECTORY: u8 = 1 << 1;

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Record {
        pub len: u8,
        _attributes: u8,
        pub block: U32,
        _big_endian_block: U32,
        pub size: U32,
        _big_endian_size_and_date: [u8; 11],
        pub flags: u8,
        _volume: [u8; 6],
        pub name_len: u8,
    }
    static_assertions::const_assert_eq!(size_of::<Record>(), 33);
}

type Block = [u8; spec::BLOCK];

pub struct Iso {
    slice: DiskSlice,
    root: Node,
    is_joliet: bool,
    pub label: String,
}

fn block(slice: &DiskSlice, number: u64) -> io::Result<Block> {
    slice.read_struct(number * spec::BLOCK as u64)
}

fn descriptors(slice: &DiskSlice) -> impl Iterator<Item = Block> {
    let blocks = spec::DESCRIPTORS.map_while(|number| block(slice, number).ok());
    blocks.take_while(|descriptor| descriptor[0] != spec::TERMINATOR)
}

/// An El Torito boot image. UEFI's is a FAT volume.
pub struct BootImage {
    pub offset: u64,
    pub is_for_bios: bool,
}

pub fn boot_images(slice: &DiskSlice) -> Vec<BootImage> {
    let number = |bytes: &[u8]| bytes.first_chunk().map_or(0, |&n| u32::from_le_bytes(n).into());
    let record = descriptors(slice).find(|descriptor| descriptor[0] == spec::BOOT_RECORD);
    let catalog = record.and_then(|record| block(slice, number(&record[spec::CATALOG..])).ok());
    let entries = catalog.iter().flat_map(|catalog| catalog.chunks(spec::CATALOG_ENTRY));
    let (mut images, mut is_for_bios) = (Vec::new(), false);
    for entry in entries {
        if spec::HEADERS.contains(&entry[0]) {
            is_for_bios = entry[1] == spec::PLATFORM_BIOS;
        } else if entry[0] == spec::BOOTABLE {
            let offset = number(&entry[spec::IMAGE..]) * spec::BLOCK as u64;
            images.push(BootImage { offset, is_for_bios });
        }
    }
    images
}

impl Iso {
    pub fn open(slice: DiskSlice) -> io::Result<Self> {
        let root_of = |descriptor: &Block| {
            let root = parse(&descriptor[spec::ROOT_RECORD..], false).map(|(_, root, _)| root);
            root.ok_or(io::ErrorKind::InvalidData)
        };
        let primary = block(&slice, spec::DESCRIPTORS.start)?;
        let label = String::from_utf8_lossy(&primary[spec::LABEL]).trim_end().into();
        let mut root = root_of(&primary)?;
        // With Rock Ridge, the extensions of the root's first record start with an `SP` entry.
        let [.., s, p] = slice.read_struct::<[u8; size_of::<spec::Record>() + 3]>(root.id)?;
        let joliet = descriptors(&slice).filter(|_| [s, p] != *b"SP").find(|descriptor| {
            descriptor[0] == spec::SUPPLEMENTARY
                && descriptor[spec::ESCAPES..].starts_with(spec::JOLIET)
        });
        if let Some(joliet) = &joliet {
            root = root_of(joliet)?;
        }
        Ok(Self { slice, root, is_joliet: joliet.is_some(), label })
    }

    fn entries(&self, folder: &Node) -> io::Result<Vec<(String, Node)>> {
        let mut entries = Vec::new();
        for at in (folder.id..folder.id + folder.len).step_by(spec::BLOCK) {
            let block: Block = self.slice.read_struct(at)?;
            let mut rest = &block[..];
            while let Some((name, node, tail)) = parse(rest, self.is_joliet) {
                entries.push((name, node));
                rest = tail;
            }
        }
        Ok(entries)
    }
}

impl FileTree for Iso {
    fn root(&self) -> io::Result<Node> {
        Ok(self.root.clone())
    }

    fn names(&self, folder: &Node) -> io::Result<Vec<String>> {
        Ok(self.entries(folder)?.into_iter().map(|(name, _)| name).collect())
    }

    /// Names match case-insensitively, as in boot loaders. An exact match is preferred.
    fn child(&self, folder: &Node, name: &str) -> io::Result<Option<Node>> {
        let alike = self.entries(folder)?.into_iter().filter(|e| e.0.eq_ignore_ascii_case(name));
        Ok(alike.min_by_key(|entry| entry.0 != name).map(|(_, node)| node))
    }

    fn read(&self, file: &Node) -> io::Result<Vec<u8>> {
        let mut content = vec![0; to_usize(file.len)];
        self.slice.read_at(file.id, &mut content).map(|()| content)
    }
}

/// The directory record that `bytes` starts with, and what follows it.
fn parse(bytes: &[u8], is_joliet: bool) -> Option<(String, Node, &[u8])> {
    let (bytes, tail) = bytes.split_at_checked(usize::from(*bytes.first()?))?;
    let (record, rest) = spec::Record::read_from_prefix(bytes).ok()?;
    let plain = rest.get(..record.name_len.into())?;
    let plain = match is_joliet {
        true => encoding_rs::UTF_16BE.decode_without_bom_handling(plain).0.into(),
        false => String::from_utf8_lossy(plain).to_lowercase(),
    };
    let plain = plain.split(';').next()?.trim_end_matches('.');
    // A name of even length has a byte of padding.
    let extensions = rest.get(usize::from(record.name_len | 1)..).unwrap_or_default();
    let name = rock_ridge(extensions, b"NM").map_or(plain.into(), String::from_utf8_lossy);
    let kind = match rock_ridge(extensions, b"SL") {
        Some(components) => NodeKind::Symlink(link_target(components)),
        None if record.flags & spec::IS_DIRECTORY != 0 => NodeKind::Directory,
        None => NodeKind::File,
    };
    let id = u64::from(record.block.get()) * spec::BLOCK as u64;
    Some((name.into(), Node { id, kind, len: record.size.get().into() }, tail))
}

/// What follows the flags of the entry with this `signature` (IEEE P1282, 4.1).
fn rock_ridge<'a>(mut entries: &'a [u8], signature: &[u8; 2]) -> Option<&'a [u8]> {
    loop {
        let len = entries.get(2).copied().filter(|&len| len != 0)?;
        let (entry, rest) = entries.split_at_checked(len.into())?;
        if let Some([_len, _version, _flags, content @ ..]) = entry.strip_prefix(signature) {
            return Some(content);
        }
        entries = rest;
    }
}

/// Joins the components of a Rock Ridge symbolic link (IEEE P1282, 4.1.3.1).
fn link_target(mut components: &[u8]) -> String {
    let mut parts = Vec::new();
    while let [flags, len, rest @ ..] = components
        && let Some((name, rest)) = rest.split_at_checked(usize::from(*len))
    {
        parts.push(match flags {
            0x02 => ".".into(),
            0x04 => "..".into(),
            0x08 => "/".into(),
            _ => String::from_utf8_lossy(name),
        });
        components = rest;
    }
    parts.join("/")
}
