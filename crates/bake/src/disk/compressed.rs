//! Disk images as they are downloaded: inside xz, gzip, zstd or bzip2.

use std::io::{BufReader, Seek};

use hardtack_manifest::limit;
use hardtack_types::MIB;

use crate::compression::{self, Unpacked};
use crate::file_kind::FileKind;
use crate::input::InputFile;
use crate::{Result, Size};

pub const TOOLS: [&str; 4] = ["xz", "gzip", "zstd", "bzip2"];

/// Trailing data up to this length may be a signature. More means that the file is damaged.
const MAX_TRAILING_LEN: u64 = MIB;
/// Starts the last 16 bytes of a file to which OpenWrt's `fwtool` has added metadata.
const FWTOOL: [u8; 4] = *b"FWx0";

/// Decompresses `input` into a sparse file. It may have several concatenated streams.
pub fn unpack(input: &InputFile, tool: &str) -> Result<InputFile> {
    let mut source = BufReader::new(input.file()?);
    let mut tail = 0;
    let unpacked = compression::unpack(input, tool, limit::DISK_SIZE, |out| {
        while compression::skip_zeros(&mut source)? {
            let at = source.stream_position()?;
            if FileKind::at(source.get_ref(), at)? != input.kind {
                tail = input.len.saturating_sub(at);
                break;
            }
            compression::decode(tool, &mut source, out)?;
        }
        Ok(())
    })?;
    let Unpacked::Whole(unpacked) = unpacked else {
        let most = Size(limit::DISK_SIZE);
        return Err(input.error(&format!("is a disk of over {most}"), "use a smaller one"));
    };
    let cause = format!("has {tail} bytes after the end of its {tool} data");
    if tail > MAX_TRAILING_LEN {
        return Err(input.error(&cause, "copy or download it again"));
    }
    if tail != 0 && input.read(input.len.saturating_sub(16)).ok() != Some(FWTOOL) {
        input.warn(
            &format!("{cause}, which are left out"),
            "unless they are a signature, download it again",
        );
    }
    Ok(unpacked)
}
