//! Telling whether a disk is blank, and what is on one that is not.

use core::ops::Range;

use hardtack_types::MIB;

use crate::partition::Partition;
use crate::{IO_CHUNK, Why};

/// This much of each end is read. Tables, superblocks and the labels of RAID and ZFS lie there.
const END: u64 = 32 * MIB;
/// So many chunks are read between the ends. All of a large disk would take a day.
const SAMPLES: u64 = 1024;
const STEP: u64 = IO_CHUNK as u64;

/// An offset, the bytes there, and what they mean. A boot sector's come last, as others can have one.
const SIGNATURES: [(u64, &[u8], Why); 10] = [
    (1080, b"\x53\xef", "it has an ext file system"),
    (0, b"XFSB", "it has an XFS file system"),
    (0x1_0040, b"_BHRfS_M", "it has a Btrfs file system"),
    (3, b"NTFS    ", "it has an NTFS file system"),
    (0x8001, b"CD001", "it has an ISO 9660 file system"),
    (0, b"LUKS\xba\xbe", "it has a LUKS volume"),
    (512, b"LABELONE", "it has an LVM volume"),
    (4096, b"\xfc\x4e\x2b\xa9", "it is a member of a Linux RAID"),
    (512, b"EFI PART", "it has the remains of a GPT"),
    (510, b"\x55\xaa", "it has an MBR, or a FAT file system"),
];

impl Partition<'_, '_> {
    /// Whether both ends of `bytes` and samples of the rest are zeros. Up to 128 MiB, that is all of it.
    pub fn looks_blank(&mut self, bytes: Range<u64>) -> Result<bool, Why> {
        let head = bytes.start.saturating_add(END).min(bytes.end);
        let tail = bytes.end.saturating_sub(END).max(head);
        let stride = (tail.saturating_sub(head) / SAMPLES / STEP).max(1).saturating_mul(STEP);
        let samples = (head..tail).step_by(hardtack_types::to_usize(stride));
        let samples = samples.map(|at| at..at.saturating_add(STEP).min(tail));
        for part in [bytes.start..head, tail..bytes.end].into_iter().chain(samples) {
            if !self.is_blank(part)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Names what is there, for one that is not blank.
    pub fn contents(&mut self) -> Why {
        let has = |&&(at, magic, _): &&(u64, &[u8], Why)| {
            let within = hardtack_types::to_usize(at) % IO_CHUNK;
            let len = within.saturating_add(magic.len()).next_multiple_of(self.sector);
            self.read(at & !(STEP - 1), len)
                .is_ok_and(|bytes| bytes.get(within..).is_some_and(|it| it.starts_with(magic)))
        };
        SIGNATURES.iter().find(has).map_or("it has data", |&(.., what)| what)
    }
}
