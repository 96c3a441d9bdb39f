//! Reads ext2, ext3 and ext4 (Linux's `Documentation/filesystems/ext4`) as a boot loader does: it
//! ignores checksums, htree indices and the journal.

use std::io;

use hardtack_types::{MIB, to_usize};
use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32};

use super::slice::DiskSlice;
use super::tree::{FileTree, Node, NodeKind};
use crate::input::InputFile;
pub use spec::Superblock;

const MAX_DIRECTORY_LEN: u64 = 64 * MIB;
const MAX_SYMLINK_LEN: u64 = 4096;

mod spec {
    use std::mem::offset_of;

    use static_assertions::const_assert_eq;
    use zerocopy::little_endian::{U16, U32};
    use zerocopy::{FromBytes, IntoBytes};

    pub const SUPERBLOCK: u64 = 0x400;
    pub const MAGIC: u16 = 0xef53;
    pub const ROOT_INODE: u32 = 2;

    pub const COMPAT_SPARSE_SUPER2: u32 = 0x200;
    pub const RO_COMPAT_SPARSE_SUPER: u32 = 0x1;
    pub const INCOMPAT_RECOVER: u32 = 0x4;
    pub const INCOMPAT_META_BG: u32 = 0x10;
    pub const INCOMPAT_64BIT: u32 = 0x80;
    /// The features that this reader accepts: the three above, filetype, extent, mmp, flex_bg,
    /// ea_inode, metadata_csum_seed, large_dir, inline_data, encrypt and casefold.
    pub const INCOMPAT_KNOWN: u32 = 0x3_e7d6;

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Superblock {
        _inodes: U32,
        pub blocks_lo: U32,
        _counts: [u8; 12],
        pub first_data_block: U32,
        pub log_block_size: U32,
        _log_cluster_size: U32,
        pub blocks_per_group: U32,
        _clusters_per_group: U32,
        pub inodes_per_group: U32,
        _times: [u8; 12],
        pub magic: U16,
        _state: [u8; 0x12],
        pub revision: U32,
        _reserved: [u8; 8],
        pub inode_size: U16,
        _group: U16,
        pub compat: U32,
        pub incompat: U32,
        pub ro_compat: U32,
        pub uuid: [u8; 16],
        pub label: [u8; 16],
        _journal: [u8; 0x76],
        pub descriptor_size: U16,
        _mount_options: U32,
        pub first_meta_bg: U32,
        _journal_backup: [u8; 0x48],
        pub blocks_hi: U32,
        _errors: [u8; 0xf8],
        pub backup_groups: [U32; 2],
    }
    const_assert_eq!(offset_of!(Superblock, magic), 0x38);
    const_assert_eq!(offset_of!(Superblock, uuid), 0x68);
    const_assert_eq!(offset_of!(Superblock, descriptor_size), 0xfe);
    const_assert_eq!(offset_of!(Superblock, blocks_hi), 0x150);
    const_assert_eq!(offset_of!(Superblock, backup_groups), 0x24c);

    /// The offsets in a group descriptor of the two halves of its inode table's block number.
    pub const INODE_TABLE_LO: u64 = 0x8;
    pub const INODE_TABLE_HI: u64 = 0x28;

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Inode {
        pub mode: U16,
        _uid: U16,
        pub size_lo: U32,
        _times: [u8; 0x18],
        pub flags: U32,
        _version: U32,
        /// Block numbers, the root of an extent tree, or the first bytes of the content.
        pub block: [u8; 60],
        _generation_and_acl: [u8; 8],
        pub size_hi: U32,
        _os: [u8; 0x10],
    }
    const_assert_eq!(size_of::<Inode>(), 128);
    pub const S_IFMT: u16 = 0xf000;
    pub const S_IFDIR: u16 = 0x4000;
    pub const S_IFLNK: u16 = 0xa000;
    pub const ENCRYPTED: u32 = 0x800;
    pub const HAS_EXTENTS: u32 = 0x8_0000;
    pub const HAS_INLINE_DATA: u32 = 0x1000_0000;
    pub const DIRECT_BLOCKS: usize = 12;

    /// The header and each entry of an extent tree's node are this long.
    pub const EXTENT_ENTRY: usize = 12;
    pub const EXTENT_MAGIC: u16 = 0xf30a;
    pub const MAX_EXTENT_DEPTH: u16 = 5;
    /// A greater length marks an unwritten extent, which reads as zeros.
    pub const MAX_EXTENT_LEN: u16 = 0x8000;

    #[derive(FromBytes)]
    #[repr(C)]
    pub struct ExtentHeader {
        pub magic: U16,
        pub entries: U16,
        _max: U16,
        pub depth: U16,
        _generation: U32,
    }

    #[derive(FromBytes)]
    #[repr(C)]
    pub struct ExtentIndex {
        _first: U32,
        pub node_lo: U32,
        pub node_hi: U16,
    }

    #[derive(FromBytes)]
    #[repr(C)]
    pub struct Extent {
        pub first: U32,
        pub len: U16,
        pub start_hi: U16,
        pub start_lo: U32,
    }

    #[derive(FromBytes)]
    #[repr(C)]
    pub struct DirEntry {
        pub inode: U32,
        pub len: U16,
        pub name_len: u8,
        _file_type: u8,
    }

    #[derive(FromBytes)]
    #[repr(C)]
    pub struct Attribute {
        pub name_len: u8,
        pub name_index: u8,
        pub value_offset: U16,
        _value_inode: U32,
        pub value_len: U32,
        _hash: U32,
    }
    /// The attribute `system.data`, which continues inline data.
    pub const INLINE_DATA: (u8, &[u8]) = (7, b"data");
}

fn join_halves(high: impl Into<u64>, low: U32) -> u64 {
    high.into() << 32 | u64::from(low.get())
}

fn damaged(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{what} is not as the builder expects"))
}

impl Superblock {
    /// Reads the superblock of the volume at `start`, if that is ext.
    pub fn read(disk: &InputFile, start: u64) -> Option<Self> {
        let found: Self = disk.read(start.checked_add(spec::SUPERBLOCK)?).ok()?;
        let is_valid = found.magic == spec::MAGIC
            && found.log_block_size <= 6
            && found.revision <= 1
            && found.inodes_per_group != 0;
        is_valid.then_some(found)
    }

    pub fn volume_len(&self) -> Option<u64> {
        let high = if self.has(spec::INCOMPAT_64BIT) { self.blocks_hi.get() } else { 0 };
        join_halves(high, self.blocks_lo).checked_mul(self.block_len())
    }

    /// Whether the journal holds changes that have not been replayed.
    pub fn needs_recovery(&self) -> bool {
        self.has(spec::INCOMPAT_RECOVER)
    }

    fn has(&self, incompat: u32) -> bool {
        self.incompat.get() & incompat != 0
    }

    fn block_len(&self) -> u64 {
        1024 << self.log_block_size.get()
    }

    fn inode_len(&self) -> u64 {
        if self.revision == 0 { 128 } else { self.inode_size.get().into() }
    }

    /// The byte offset of a group's descriptor, as Linux's `descriptor_loc` finds it.
    fn descriptor_offset(&self, group: u64) -> u64 {
        let len = if self.has(spec::INCOMPAT_64BIT) { self.descriptor_size.get() } else { 32 };
        let len = u64::from(len).clamp(32, 1024);
        let block_len = self.block_len();
        let (table, index) = (group / (block_len / len), group % (block_len / len));
        let is_scattered =
            self.has(spec::INCOMPAT_META_BG) && table >= self.first_meta_bg.get().max(1).into();
        let block = if is_scattered {
            let first = group - index;
            let start = first * u64::from(self.blocks_per_group.get());
            start + u64::from(self.first_data_block.get()) + u64::from(self.has_backup(first))
        } else {
            spec::SUPERBLOCK / block_len + 1 + table
        };
        block.saturating_mul(block_len).saturating_add(index * len)
    }

    /// Whether a group other than the first starts with a copy of the superblock.
    fn has_backup(&self, group: u64) -> bool {
        if self.compat.get() & spec::COMPAT_SPARSE_SUPER2 != 0 {
            return self.backup_groups.iter().any(|backup| u64::from(backup.get()) == group);
        }
        self.ro_compat.get() & spec::RO_COMPAT_SPARSE_SUPER == 0
            || [3u64, 5, 7].iter().any(|&base| base.pow(group.ilog(base)) == group)
    }
}

pub struct Ext {
    slice: DiskSlice,
    superblock: Superblock,
}

/// Assembles a file's content from its blocks. Holes stay zero.
struct FileReader<'a> {
    ext: &'a Ext,
    content: Vec<u8>,
    /// How many more blocks may be read. A damaged tree can lead to one block many times.
    budget: u64,
}

impl Ext {
    /// Fails with a description of any incompatible features that this reader lacks.
    pub fn open(slice: DiskSlice, superblock: Superblock) -> Result<Self, String> {
        match superblock.incompat.get() & !spec::INCOMPAT_KNOWN {
            0 => Ok(Self { slice, superblock }),
            unknown => Err(format!("ext4 with the incompatible features {unknown:#x}")),
        }
    }

    fn inode_offset(&self, number: u64) -> io::Result<u64> {
        let superblock = &self.superblock;
        let index = number - 1;
        let per_group = u64::from(superblock.inodes_per_group.get());
        let descriptor = superblock.descriptor_offset(index / per_group);
        let half = |offset| self.slice.read_struct::<U32>(descriptor.saturating_add(offset));
        let is_64bit = superblock.has(spec::INCOMPAT_64BIT);
        let high = if is_64bit { half(spec::INODE_TABLE_HI)?.get() } else { 0 };
        let table =
            join_halves(high, half(spec::INODE_TABLE_LO)?).saturating_mul(superblock.block_len());
        Ok(table.saturating_add(index % per_group * superblock.inode_len()))
    }

    fn inode(&self, number: u64) -> io::Result<spec::Inode> {
        self.slice.read_struct(self.inode_offset(number)?)
    }

    fn node(&self, number: u32) -> io::Result<Node> {
        let inode = self.inode(number.into())?;
        let len = join_halves(inode.size_hi.get(), inode.size_lo);
        let file = Node { id: number.into(), kind: NodeKind::File, len };
        let kind = match inode.mode.get() & spec::S_IFMT {
            spec::S_IFDIR if len <= MAX_DIRECTORY_LEN => NodeKind::Directory,
            spec::S_IFLNK if len <= MAX_SYMLINK_LEN => {
                let short =
                    inode.block.get(..to_usize(len)).filter(|s| s.len() < inode.block.len());
                let target = short.map_or_else(|| self.read(&file), |short| Ok(short.into()))?;
                NodeKind::Symlink(String::from_utf8_lossy(&target).into())
            }
            spec::S_IFDIR | spec::S_IFLNK => return Err(damaged("the size of a folder or link")),
            _ => NodeKind::File,
        };
        Ok(Node { kind, ..file })
    }

    /// The rest of an inode's inline data, which is in an extended attribute after its fixed
    /// fields.
    fn inline_rest(&self, number: u64) -> io::Result<Vec<u8>> {
        let mut inode = vec![0; to_usize(self.superblock.inode_len())];
        self.slice.read_at(self.inode_offset(number)?, &mut inode)?;
        let find = || {
            let extra = inode.get(size_of::<spec::Inode>()..)?;
            let extra_len = usize::from(U16::read_from_prefix(extra).ok()?.0.get());
            let attributes = extra.get(extra_len + size_of::<U32>()..)?;
            let mut rest = attributes;
            loop {
                let (entry, after) = spec::Attribute::read_from_prefix(rest).ok()?;
                let name = after.get(..entry.name_len.into())?;
                if (entry.name_index, name) == spec::INLINE_DATA {
                    let value = attributes.get(entry.value_offset.get().into()..)?;
                    return value.get(..entry.value_len.get() as usize);
                }
                rest = after.get(name.len().next_multiple_of(4)..)?;
            }
        };
        find().map(Vec::from).ok_or_else(|| damaged("an inode's inline data"))
    }

    /// Each name in a directory, and its inode. An htree's index blocks read as empty ones.
    fn entries(&self, folder: &Node) -> io::Result<Vec<(String, u32)>> {
        let content = self.read(folder)?;
        // An inline directory starts with its parent's inode number.
        let is_inline = self.inode(folder.id)?.flags.get() & spec::HAS_INLINE_DATA != 0;
        let mut rest =
            content.get(if is_inline { size_of::<U32>() } else { 0 }..).unwrap_or_default();
        let mut entries = Vec::new();
        while let Ok((entry, after)) = spec::DirEntry::read_from_prefix(rest) {
            let name = after.get(..entry.name_len.into()).ok_or_else(|| damaged("a folder"))?;
            if entry.inode != 0 {
                entries.push((String::from_utf8_lossy(name).into(), entry.inode.get()));
            }
            let len = match entry.len.get() {
                0 | u16::MAX => to_usize(self.superblock.block_len()),
                len => len.into(),
            };
            rest = rest.get(len..).ok_or_else(|| damaged("a folder"))?;
        }
        Ok(entries)
    }
}

impl FileTree for Ext {
    fn root(&self) -> io::Result<Node> {
        self.node(spec::ROOT_INODE)
    }

    fn names(&self, folder: &Node) -> io::Result<Vec<String>> {
        Ok(self.entries(folder)?.into_iter().map(|(name, _)| name).collect())
    }

    fn child(&self, folder: &Node, name: &str) -> io::Result<Option<Node>> {
        let found = self.entries(folder)?.into_iter().find(|entry| entry.0 == name);
        found.map(|(_, number)| self.node(number)).transpose()
    }

    fn read(&self, file: &Node) -> io::Result<Vec<u8>> {
        let inode = self.inode(file.id)?;
        let flags = inode.flags.get();
        let len = to_usize(file.len);
        if flags & spec::ENCRYPTED != 0 {
            return Err(io::Error::other("it is encrypted"));
        }
        if flags & spec::HAS_INLINE_DATA != 0 {
            let mut content = [&inode.block[..], &self.inline_rest(file.id)?].concat();
            content.resize(len, 0);
            return Ok(content);
        }
        let budget = 4 * file.len.div_ceil(self.superblock.block_len()) + 1024;
        let mut reader = FileReader { ext: self, content: vec![0; len], budget };
        match flags & spec::HAS_EXTENTS {
            0 => reader.block_map(&inode.block)?,
            _ => reader.extents(&inode.block, spec::MAX_EXTENT_DEPTH)?,
        }
        Ok(reader.content)
    }
}

impl FileReader<'_> {
    fn spend(&mut self, blocks: u64) -> io::Result<()> {
        self.budget =
            self.budget.checked_sub(blocks).ok_or_else(|| damaged("a file's block map"))?;
        Ok(())
    }

    /// Copies `count` blocks from the volume's block `start` to the file's block `first`.
    fn copy(&mut self, first: u64, start: u64, count: u64) -> io::Result<()> {
        let block_len = self.ext.superblock.block_len();
        let [from, to] = [first, first + count]
            .map(|block| to_usize(block.saturating_mul(block_len)).min(self.content.len()));
        self.spend(((to - from) as u64).div_ceil(block_len))?;
        self.ext.slice.read_at(start.saturating_mul(block_len), &mut self.content[from..to])
    }

    fn block(&mut self, number: u64) -> io::Result<Vec<u8>> {
        let block_len = self.ext.superblock.block_len();
        let mut block = vec![0; to_usize(block_len)];
        self.spend(1)?;
        self.ext.slice.read_at(number.saturating_mul(block_len), &mut block).map(|()| block)
    }

    fn extents(&mut self, node: &[u8], max_depth: u16) -> io::Result<()> {
        let header = spec::ExtentHeader::read_from_prefix(node).ok();
        let (header, entries) = header
            .filter(|(header, _)| header.magic == spec::EXTENT_MAGIC && header.depth <= max_depth)
            .ok_or_else(|| damaged("an extent tree"))?;
        for entry in entries.chunks_exact(spec::EXTENT_ENTRY).take(header.entries.get().into()) {
            if let Some(depth) = header.depth.get().checked_sub(1)
                && let Ok((index, _)) = spec::ExtentIndex::read_from_prefix(entry)
            {
                let below = self.block(join_halves(index.node_hi.get(), index.node_lo))?;
                self.extents(&below, depth)?;
            } else if let Ok(extent) = spec::Extent::read_from_bytes(entry)
                && extent.len <= spec::MAX_EXTENT_LEN
            {
                let start = join_halves(extent.start_hi.get(), extent.start_lo);
                self.copy(extent.first.get().into(), start, extent.len.get().into())?;
            }
        }
        Ok(())
    }

    /// Reads a classic block map: the direct blocks, then the single, double and triple indirect
    /// ones.
    fn block_map(&mut self, numbers: &[u8]) -> io::Result<()> {
        let depths = std::iter::repeat_n(0, spec::DIRECT_BLOCKS).chain(1..=3);
        self.mapped_blocks(numbers, depths, 0)
    }

    fn mapped_blocks(
        &mut self,
        numbers: &[u8],
        depths: impl Iterator<Item = u32>,
        mut first: u64,
    ) -> io::Result<()> {
        let block_len = self.ext.superblock.block_len();
        for (number, depth) in numbers.as_chunks().0.iter().zip(depths) {
            match (u64::from(u32::from_le_bytes(*number)), depth) {
                _ if first * block_len >= self.content.len() as u64 => break,
                (0, _) => {}
                (number, 0) => self.copy(first, number, 1)?,
                (number, _) => {
                    let below = self.block(number)?;
                    self.mapped_blocks(&below, std::iter::repeat(depth - 1), first)?;
                }
            }
            first += (block_len / size_of::<U32>() as u64).pow(depth);
        }
        Ok(())
    }
}
