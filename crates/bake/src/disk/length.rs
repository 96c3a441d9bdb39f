//! Checks that a raw disk is as long as its partition table and file systems say.

use zerocopy::{big_endian as be, little_endian as le};

use crate::Result;
use crate::discover::{ext, partitions};
use crate::file_kind::FileKind;
use crate::input::InputFile;

/// Refuses a disk that lacks part of a file system, or whose table Linux would reject. If it
/// `fills` a partition of the machine, its table may reach past its end, as more room follows.
pub fn check(disk: &InputFile, fills: bool) -> Result<()> {
    let table = partitions::of(disk)?;
    // An ISO is mounted whole, and its table is only for firmware.
    let table_counts = disk.kind != FileKind::Iso;
    for partition in &table.partitions {
        let (start, end) = (partition.bytes.start, partition.bytes.end);
        match file_system_len(disk, start) {
            Some(len) if start.saturating_add(len) <= end || partition.number.is_none() => {
                disk.require_len(start.saturating_add(len))?;
            }
            _ if table_counts => disk.require_len(end)?,
            _ => {}
        }
        if let Some(number) = partition.number.filter(|_| end > disk.len && table_counts && !fills)
        {
            disk.warn(
                &format!("ends inside its partition {number}, though after the file system there"),
                format!("if the guest uses the rest, extend it: truncate -s {end} FILE"),
            );
        }
    }
    if table_counts && !fills && table.usable_end > disk.len {
        let (len, end) = (disk.len, table.usable_end);
        return Err(disk.error(
            &format!("is truncated: it has {len} bytes, and its GPT describes {end}"),
            "copy it again; if it was shortened on purpose, mend its table with sgdisk -e",
        ));
    }
    Ok(())
}

/// The size of the file system at `start`, if its format is known and records one.
fn file_system_len(disk: &InputFile, start: u64) -> Option<u64> {
    let at = |offset: u64| start.saturating_add(offset);
    let has =
        |offset, magic: &[u8]| disk.read(at(offset)).is_ok_and(|b: [u8; 8]| b.starts_with(magic));
    let u16_at = |offset| disk.read(at(offset)).ok().map(|n: le::U16| u64::from(n.get()));
    let u32_at = |offset| disk.read(at(offset)).ok().map(|n: le::U32| u64::from(n.get()));
    let u64_at = |offset| disk.read(at(offset)).ok().map(|n: le::U64| n.get());
    let len = if has(0, b"hsqs") {
        u64_at(40)? // SquashFS's `bytes_used`.
    } else if has(0, b"XFSB") {
        let (block, blocks): (be::U32, be::U64) = (disk.read(at(4)).ok()?, disk.read(at(8)).ok()?);
        blocks.get().checked_mul(block.get().into())?
    } else if has(0x1_0040, b"_BHRfS_M") {
        u64_at(0x1_00d1)? // The `total_bytes` of this one of Btrfs's devices.
    } else if has(0x400, b"\xe2\xe1\xf5\xe0") {
        let [log_block]: [u8; 1] = disk.read(at(0x40c)).ok()?;
        u32_at(0x424)?.checked_shl(log_block.into())? // EROFS's `blocks`.
    } else if has(0x36, b"FAT1") || has(0x52, b"FAT32") {
        let sectors = u16_at(0x13).filter(|&sectors| sectors != 0).or(u32_at(0x20))?;
        sectors * u16_at(0x0b)?
    } else {
        ext::Superblock::read(disk, start)?.volume_len()?
    };
    (len != 0).then_some(len)
}
