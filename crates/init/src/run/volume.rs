//! Volumes: ext4 on a partition, which is formatted only if it is blank.
//!
//! While it is being formatted, the partition's last block says so. A power cut then leads to a
//! second try, where the remains would otherwise count as somebody's data. That record outlives
//! whatever is put on the partition afterwards, so the first block has to bear it out.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use hardtack_manifest::layout::exit;
use linux_raw_sys::general::{MS_NOATIME, MS_RDONLY, O_RDONLY, O_RDWR};

use super::mounts::TOOLS;
use super::process::{self, Console};
use super::sys::{self, File, Result, say};
use crate::config::{Process, Volume};

type Block = [u8; 4096];

const BLOCK: u64 = size_of::<Block>() as u64;
const MIB: u64 = 1 << 20;
/// Less has no room for a journal.
const SMALLEST: u64 = 16 * MIB;
/// What the last block starts with during a format: these words, and the record's version. The number
/// of bytes that were found to be blank follows.
const FORMATTING: &[u8; 24] = b"hardtack format\n\x01\0\0\0\0\0\0\0";
/// How the first sector starts while the host fills a partition from a disk image.
const FILLING: &[u8] = b"hardtack filling";
/// Where ext4's superblock has its magic number.
const MAGIC: (usize, [u8; 2]) = (0x438, [0x53, 0xef]);
/// Where it has the folder that it was last mounted on, and what a format puts there. Linux replaces
/// that when a file is first opened.
const UNUSED: (usize, &str) = (0x488, "hardtack format");
/// e2fsck's exit status has bits for errors that it corrected. All others are failures.
const CORRECTED: u16 = 0b11;

/// What a partition holds, by its first and last blocks.
#[derive(Debug, PartialEq)]
enum Contents {
    /// With the length that it may overwrite.
    InterruptedFormat(u64),
    Ext4,
    /// Zeros, or somebody's data.
    Unknown,
}

impl Contents {
    fn of(first: &Block, last: &Block) -> Self {
        let is_ext4 = first[MAGIC.0..].starts_with(&MAGIC.1) && !first.starts_with(FILLING);
        let is_unused = is_ext4 && first[UNUSED.0..].starts_with(UNUSED.1.as_bytes());
        // mke2fs writes nothing to the first block but zeros and the superblock.
        if let Some(&len) = last.strip_prefix(FORMATTING).and_then(<[u8]>::first_chunk)
            && (is_unused || first.iter().all(|&byte| byte == 0))
        {
            Self::InterruptedFormat(u64::from_le_bytes(len))
        } else if is_ext4 {
            Self::Ext4
        } else {
            Self::Unknown
        }
    }
}

pub fn mount(volume: &Volume) -> Result {
    let Volume { path, device, partition, read_only, .. } = volume;
    let disk = File::open(device, if *read_only { O_RDONLY } else { O_RDWR })?;
    let last_block = (disk.len()? / BLOCK).saturating_sub(1) * BLOCK;
    let block = |at| {
        let mut block: Block = [0; _];
        disk.read_at(&mut block, at).map(|()| block)
    };
    let contents = Contents::of(&block(0)?, &block(last_block)?);
    let (was_interrupted, room) = match contents {
        Contents::InterruptedFormat(len) => (true, len.min(last_block)),
        _ => (false, last_block),
    };
    let is_new = contents != Contents::Ext4;
    sys::make_folder(path, 0o755);
    let owner = sys::owner(path)?;

    if is_new {
        let len = volume.size.unwrap_or(room).min(room);
        if *read_only {
            return Err(format!("{partition} has no ext4 file system, and is `read_only`"));
        } else if len < SMALLEST {
            return Err(format!(
                "{partition} or its `size` is too small: give it more than {} MiB",
                SMALLEST / MIB
            ));
        } else if !was_interrupted && let Some(at) = first_data(&disk, len)? {
            return Err(format!(
                "{partition} is neither blank nor ext4 (it has data at byte {at}), so it is left as \
                 it is: name another partition, or zero this one with `blkdiscard -z`"
            ));
        }
        say!("volume {path}: formatting {partition}");
        disk.write_durably(&[&FORMATTING[..], &len.to_le_bytes()].concat(), last_block)?;
        format(volume, len, !was_interrupted)?;
    } else if !read_only {
        check(volume)?;
    }

    let flags = MS_NOATIME | if *read_only { MS_RDONLY } else { 0 };
    sys::mount(device, path, "ext4", flags, "errors=remount-ro")?;
    // PostgreSQL and others refuse a folder that is not empty. One that has files in it stays.
    sys::remove(&format!("{path}/lost+found"));
    if is_new {
        sys::set_owner(path, owner)?;
        sys::sync();
        disk.write_durably(&[0; size_of::<Block>()], last_block)?;
    }
    Ok(())
}

/// The first byte that is not zero, in the first `len` bytes of the disk or in its last mebibyte.
fn first_data(disk: &File, len: u64) -> Result<Option<u64>> {
    let (end, mut buffer) = (disk.len()?, vec![0u128; 1 << 16]);
    for at in [0, end - MIB].into_iter().chain((MIB..len).step_by(1 << 20)) {
        let at = at.min(end - MIB);
        disk.read_at(zerocopy::IntoBytes::as_mut_bytes(&mut buffer[..]), at)?;
        if let Some(word) = buffer.iter().position(|&word| word != 0) {
            return Ok(Some(at + 16 * word as u64 + u64::from(buffer[word].trailing_zeros() / 8)));
        }
    }
    Ok(None)
}

/// The new file system gets what the image has in the volume's folder.
fn format(Volume { path, device, .. }: &Volume, len: u64, is_zeroed: bool) -> Result {
    let extended = format!("nodiscard,assume_storage_prezeroed={}", u8::from(is_zeroed));
    let (block, blocks) = (BLOCK.to_string(), (len / BLOCK).to_string());
    let options = ["-qF", "-t", "ext4", "-m", "0", "-b", &block, "-E", &extended, "-d", path];
    match tool("mke2fs", &[&options[..], &["-M", UNUSED.1, device, &blocks]].concat())? {
        exit::STATUS => Ok(()),
        _ => Err("mke2fs failed: its own messages are above".into()),
    }
}

/// Replays the journal after a power cut, and repairs what is safe to repair unattended.
fn check(Volume { device, partition, .. }: &Volume) -> Result {
    match tool("e2fsck", &["-p", device])? & !CORRECTED {
        exit::STATUS => Ok(()),
        _ => Err(format!("{partition} has errors that need a decision: run e2fsck on it by hand")),
    }
}

fn tool(name: &str, arguments: &[&str]) -> Result<u16> {
    let [loader, libraries, program] = ["ld.so", "lib", name].map(|file| format!("{TOOLS}/{file}"));
    let start = [&loader[..], "--library-path", &libraries, &program];
    let command = Vec::from_iter(start.iter().chain(arguments).map(|&word| String::from(word)));
    let env = vec![format!("MKE2FS_CONFIG={TOOLS}/mke2fs.conf"), "EXT2FS_NO_MTAB_OK=1".into()];
    let as_root = Process { env, workdir: "/".into(), ..Process::default() };
    let id = process::spawn(&as_root, &command, Console::Shared)?;
    sys::reap(id, true).map(|(_, status)| process::report(status)).ok_or(format!("{name} is gone"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(parts: &[(usize, &[u8])]) -> Block {
        let mut block = [0; _];
        for (at, bytes) in parts {
            block[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        block
    }

    #[test]
    fn a_record_of_a_format_counts_only_until_the_partition_is_put_to_use() {
        use Contents::*;
        let ext4 = |folder: &str| block(&[(MAGIC.0, &MAGIC.1), (UNUSED.0, folder.as_bytes())]);
        let firsts = [block(&[]), ext4(UNUSED.1), ext4("/mnt"), ext4(""), block(&[(0, b"LUKS")])];
        let with = |last| firsts.map(|first| Contents::of(&first, &last));
        let recorded = [InterruptedFormat(7), InterruptedFormat(7), Ext4, Ext4, Unknown];
        assert_eq!(with(block(&[(0, FORMATTING), (24, &[7])])), recorded);
        assert_eq!(with(block(&[])), [Unknown, Ext4, Ext4, Ext4, Unknown]);
        assert_eq!(
            Contents::of(&block(&[(0, FILLING), (MAGIC.0, &MAGIC.1)]), &block(&[])),
            Unknown
        );
    }
}
