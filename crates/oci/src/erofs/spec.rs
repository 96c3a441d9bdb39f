//! The on-disk format of EROFS, from Linux's fs/erofs/erofs_fs.h.

use zerocopy::little_endian::{I64, U16, U32, U64};
use zerocopy::{Immutable, IntoBytes};

pub const BLOCK_BITS: u8 = 12;
pub const BLOCK: u64 = 1 << BLOCK_BITS;
/// An inode's number, its NID, is its offset in units of this.
pub const SLOT: u64 = 32;

pub const SUPER_OFFSET: u64 = 1024;
pub const MAGIC: u32 = 0xe0f5_e1e2;
/// An inode's time is that of its last modification.
pub const FEATURE_COMPAT_MTIME: u32 = 2;

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct SuperBlock {
    pub magic: U32,
    pub checksum: U32,
    pub feature_compat: U32,
    pub blkszbits: u8,
    pub sb_extslots: u8,
    pub root_nid: U16,
    pub inos: U64,
    pub build_time: U64,
    pub build_time_nsec: U32,
    pub blocks: U32,
    pub meta_blkaddr: U32,
    pub xattr_blkaddr: U32,
    pub uuid: [u8; 16],
    pub volume_name: [u8; 16],
    pub feature_incompat: U32,
    pub unused: [U32; 11],
}

/// Bits of an inode's `format`: the 64-byte form, and the data layout `FLAT_INLINE`, where the last
/// partial block follows the inode. Without it, the layout is `FLAT_PLAIN`.
pub const FORMAT_EXTENDED: u16 = 1;
pub const FORMAT_FLAT_INLINE: u16 = 2 << 1;

/// `erofs_inode_extended`
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct Inode {
    pub format: U16,
    pub xattr_icount: U16,
    pub mode: U16,
    pub reserved: U16,
    pub size: U64,
    pub blkaddr_or_rdev: U32,
    pub ino: U32,
    pub uid: U32,
    pub gid: U32,
    pub mtime: I64,
    pub mtime_nsec: U32,
    pub nlink: U32,
    pub reserved2: [u8; 16],
}

/// The length of `erofs_xattr_ibody_header`, which is all zeros when nothing is shared.
pub const XATTR_HEADER_LEN: usize = 12;
pub const XATTR_ALIGN: usize = 4;

/// The name's prefix is stored as an index, and the rest of the name and the value follow.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct XattrEntry {
    pub name_len: u8,
    pub name_index: u8,
    pub value_size: U16,
}

pub const XATTR_PREFIXES: [(u8, &[u8]); 5] = [
    (1, b"user."),
    (2, b"system.posix_acl_access"),
    (3, b"system.posix_acl_default"),
    (4, b"trusted."),
    (6, b"security."),
];

/// Each block of a directory has an array of these, and then their names.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct Dirent {
    pub nid: U64,
    pub nameoff: U16,
    pub file_type: u8,
    pub reserved: u8,
}

/// A file's type: its `S_IF*` bits, and its `FT_*` number in a directory.
pub struct FileType(pub u16, pub u8);

impl FileType {
    pub const REGULAR: Self = Self(0o100_000, 1);
    pub const DIRECTORY: Self = Self(0o040_000, 2);
    pub const CHAR_DEVICE: Self = Self(0o020_000, 3);
    pub const BLOCK_DEVICE: Self = Self(0o060_000, 4);
    pub const FIFO: Self = Self(0o010_000, 5);
    pub const SYMLINK: Self = Self(0o120_000, 7);
}

const _: () = assert!(size_of::<SuperBlock>() == 128);
const _: () = assert!(size_of::<Inode>() == 64);
const _: () = assert!(size_of::<Dirent>() == 12);
