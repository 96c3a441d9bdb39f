//! ISO 9660's directories (ECMA-119, 9.1), with Rock Ridge's names.

use std::ops::Range;

use zerocopy::FromBytes;

use crate::input::Input;

mod spec {
    use zerocopy::little_endian::U32;
    use zerocopy::{FromBytes, IntoBytes};

    pub const BLOCK: usize = 2048;
    /// In the primary volume descriptor.
    pub const ROOT_RECORD: u64 = 0x8000 + 156;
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

pub struct Node {
    pub name: String,
    pub bytes: Range<u64>,
    pub is_folder: bool,
}

impl Node {
    fn new(record: &spec::Record, name: String) -> Self {
        let start = u64::from(record.block.get()) * spec::BLOCK as u64;
        let is_folder = record.flags & spec::IS_DIRECTORY != 0;
        Self { name, bytes: start..start + u64::from(record.size.get()), is_folder }
    }

    /// Names are matched in either case, as boot loaders do.
    pub fn find(disk: &Input, path: &str) -> Option<Self> {
        let root = Self::new(&disk.read(spec::ROOT_RECORD).ok()?, String::new());
        path.split('/').filter(|part| !part.is_empty()).try_fold(root, |folder, part| {
            folder.children(disk).into_iter().find(|child| child.name.eq_ignore_ascii_case(part))
        })
    }

    pub fn children(&self, disk: &Input) -> Vec<Self> {
        let mut children = Vec::new();
        let offsets = self.bytes.clone().step_by(spec::BLOCK).take_while(|_| self.is_folder);
        for block in offsets.map_while(|at| disk.read::<[u8; spec::BLOCK]>(at).ok()) {
            let mut rest = &block[..];
            while let Some((child, tail)) = Self::parse(rest) {
                children.push(child);
                rest = tail;
            }
        }
        children
    }

    fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (bytes, tail) = bytes.split_at_checked(usize::from(*bytes.first()?))?;
        let (record, rest) = spec::Record::read_from_prefix(bytes).ok()?;
        let plain = String::from_utf8_lossy(rest.get(..record.name_len.into())?);
        let plain = plain.split(';').next()?.trim_end_matches('.').to_lowercase();
        // A name of even length has a byte of padding.
        let extensions = rest.get(usize::from(record.name_len | 1)..).unwrap_or_default();
        Some((Self::new(&record, rock_ridge_name(extensions).unwrap_or(plain)), tail))
    }
}

/// IEEE P1282, 4.1.4.
fn rock_ridge_name(mut entries: &[u8]) -> Option<String> {
    loop {
        let len = entries.get(2).copied().filter(|&len| len != 0)?;
        let (entry, rest) = entries.split_at_checked(len.into())?;
        if let [b'N', b'M', _len, _version, _flags, name @ ..] = entry {
            return Some(String::from_utf8_lossy(name).into());
        }
        entries = rest;
    }
}
