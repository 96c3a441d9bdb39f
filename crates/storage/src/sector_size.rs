//! Whether a guest could read an image from a disk with a given sector size.
//!
//! A partition table counts in sectors, so it suits one size only. A file system suits any size up
//! to that of its blocks. An image in which neither is recognized is taken to suit every disk.

use hardtack_types::to_usize;
use zerocopy::FromBytes;
use zerocopy::little_endian::U32;

use crate::fill::Image;
use crate::{IO_CHUNK, Why};

const SMALL: u64 = 512;
const LARGE: u64 = 4096;
const MBR_ENTRIES: u64 = 446;
const MBR_SIGNATURE: u64 = 510;
const PROTECTIVE: u8 = 0xee;
/// The offset and magic number of Btrfs, F2FS, SquashFS, LUKS, LVM and swap. All work on either
/// sector size.
const OTHER_SIGNATURES: [(u64, [u8; 4]); 6] = [
    (0x1_0040, *b"_BHR"),
    (1024, [0x10, 0x20, 0xf5, 0xf2]),
    (0, *b"hsqs"),
    (0, *b"LUKS"),
    (512, *b"LABE"),
    (4086, *b"SWAP"),
];

#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
struct MbrEntry {
    status: u8,
    _first_chs: [u8; 3],
    kind: u8,
    _last_chs: [u8; 3],
    first: U32,
    sectors: U32,
}

/// Refuses an `image` that could not be read from a disk with sectors of so many bytes.
pub fn check(image: &Image, sector: u32, buffer: &mut [u8; IO_CHUNK]) -> Result<(), Why> {
    let mut reader = Reader { image, buffer, chunk: None, outcome: Ok(()) };
    let sector = u64::from(sector);
    let why = match reader.table_sector() {
        Some(made_for) if made_for == sector => None,
        Some(SMALL) => Some(
            "its `image` has a partition table for 512-byte sectors, and the disk's are of 4096: \
             make the image for those, or use a disk with 512-byte sectors",
        ),
        Some(_) => Some(
            "its `image` has a partition table for 4096-byte sectors, and the disk's are of 512: \
             make the image for those, or use a disk with 4096-byte sectors",
        ),
        None => reader.block_size(0).filter(|&block| block < sector).map(|_| {
            "its `image` has a file system whose blocks are smaller than the disk's 4096-byte \
             sectors: make it with blocks of 4096, or use a disk with 512-byte sectors"
        }),
    };
    reader.outcome.and(why.map_or(Ok(()), Err))
}

struct Reader<'a> {
    image: &'a Image<'a>,
    buffer: &'a mut [u8; IO_CHUNK],
    /// The index of the chunk that is in `buffer`.
    chunk: Option<u64>,
    outcome: Result<(), Why>,
}

impl Reader<'_> {
    /// The image's byte at `at`, or zero beyond its end.
    #[inline(never)]
    fn byte(&mut self, at: u64) -> u8 {
        if at >= self.image.len {
            return 0;
        }
        const STEP: u64 = IO_CHUNK as u64;
        let index = at / STEP;
        if self.chunk.replace(index) != Some(index) {
            self.buffer.fill(0);
            self.outcome = self.outcome.and((self.image.unpack)(index, self.buffer).map(drop));
        }
        self.buffer.get(to_usize(at) % IO_CHUNK).copied().unwrap_or(0)
    }

    fn bytes<const N: usize>(&mut self, base: u64, offset: u64) -> [u8; N] {
        let at = base.saturating_add(offset);
        core::array::from_fn(|index| self.byte(at.saturating_add(index as u64)))
    }

    /// The sector size that the image's partition table counts in, if that can be told.
    fn table_sector(&mut self) -> Option<u64> {
        let entries: [MbrEntry; 4] = zerocopy::transmute!(self.bytes::<64>(0, MBR_ENTRIES));
        if self.bytes(0, MBR_SIGNATURE) != [0x55, 0xaa] {
            return None;
        }
        if entries.iter().any(|entry| entry.kind == PROTECTIVE) {
            // A GPT's header is in sector 1. Some images have one for each size.
            return match [SMALL, LARGE].map(|sector| self.bytes(0, sector) == *b"EFI PART") {
                [true, false] => Some(SMALL),
                [false, true] => Some(LARGE),
                _ => None,
            };
        }
        // A file system's boot sector ends as an MBR does.
        if self.boot_sector_size(0).is_some() || entries.iter().any(|e| e.status & 0x7f != 0) {
            return None;
        }

        // An MBR does not say what it counts in, so see where the partitions' contents are.
        let used = entries.iter().filter(|e| e.kind != 0 && e.first != 0 && e.sectors != 0);
        let extents = used.map(|e| (u64::from(e.first.get()), u64::from(e.sectors.get())));
        let end = extents.clone().map(|(first, len)| first.saturating_add(len)).max()?;
        let large_end = end.saturating_mul(LARGE);
        let [small, large] = [SMALL, LARGE].map(|sector| {
            extents.clone().any(|(first, _)| self.is_formatted(first.saturating_mul(sector)))
        });
        if small {
            return Some(SMALL);
        }
        if large && end.saturating_mul(SMALL) < self.image.len / 2 {
            return Some(LARGE);
        }
        // It is ambiguous if sectors of 4096 would account for the image's length.
        (!(self.image.len / 2..=self.image.len).contains(&large_end)).then_some(SMALL)
    }

    fn is_formatted(&mut self, start: u64) -> bool {
        self.block_size(start).is_some()
            || OTHER_SIGNATURES.iter().any(|&(at, magic)| self.bytes(start, at) == magic)
    }

    /// The smallest unit in which the file system at `start` reads its disk.
    fn block_size(&mut self, start: u64) -> Option<u64> {
        if let Some(sector) = self.boot_sector_size(start) {
            Some(sector)
        } else if self.bytes(start, 0) == *b"XFSB" {
            Some(u16::from_be_bytes(self.bytes(start, 102)).into())
        } else if self.bytes(start, 1024) == [0xe2, 0xe1, 0xf5, 0xe0] {
            // EROFS.
            1u64.checked_shl(u8::from_le_bytes(self.bytes(start, 1036)).into())
        } else if self.bytes(start, 1080) == [0x53, 0xef] {
            // ext2, ext3 and ext4.
            1024u64.checked_shl(u32::from_le_bytes(self.bytes(start, 1048)))
        } else {
            // ISO 9660, and UDF if its second descriptor is 2048 bytes after the first.
            (self.bytes(start, 0x8001) == *b"CD001" || self.bytes(start, 0x8801) == *b"NSR0")
                .then_some(2048)
        }
    }

    /// The sector size in a boot sector of FAT, exFAT or NTFS.
    fn boot_sector_size(&mut self, start: u64) -> Option<u64> {
        let [jump, _, _, name @ .., low, high, _, _, _, fats] = self.bytes::<17>(start, 0);
        if name == *b"EXFAT   " {
            return 1u64.checked_shl(u8::from_le_bytes(self.bytes(start, 108)).into());
        }
        let sector = u16::from_le_bytes([low, high]);
        let is_known = name == *b"NTFS    " || matches!((jump, fats), (0xeb | 0xe9, 1 | 2));
        (is_known && matches!(sector, 512 | 1024 | 2048 | 4096)).then_some(sector.into())
    }
}
