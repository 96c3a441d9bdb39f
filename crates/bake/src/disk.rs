//! Disk images: which can be baked, and how to get at their bytes.

mod compressed;
mod convert;
pub mod length;

use hardtack_manifest::{CHUNK, Disk, limit};
use hardtack_types::MIB;

use crate::content::Content;
use crate::file_kind::FileKind;
use crate::input::InputFile;
use crate::{Result, Size};

const DEFAULT_OVERLAY: u64 = 256 * MIB;

mod spec {
    use zerocopy::{FromBytes, IntoBytes, little_endian as le};

    /// ECMA-119, 8.4: the primary volume descriptor.
    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct IsoVolume {
        pub kind: u8,
        _identifiers: [u8; 79],
        pub blocks: le::U32,
        _volume_set: [u8; 44],
        pub block_size: le::U16,
    }
    static_assertions::const_assert_eq!(size_of::<IsoVolume>(), 130);
    pub const ISO_VOLUME: u64 = 0x8000;
    pub const ISO_PRIMARY: u8 = 1;
}

/// Pairs of a disk image and its raw form, so that one that many guests name is converted once.
#[derive(Default)]
pub struct RawDiskCache(Vec<(InputFile, InputFile)>);

impl RawDiskCache {
    /// The disk in `input`, as a raw file.
    pub fn raw(&mut self, input: InputFile) -> Result<InputFile> {
        if let Some((_, raw)) = self.0.iter().find(|(known, _)| *known == input) {
            let mut raw = raw.clone();
            (raw.span, raw.origin) = (input.span, input.origin);
            return Ok(raw);
        }
        let raw = raw(&input)?.with_origin(input.origin.clone());
        self.0.push((input, raw.clone()));
        Ok(raw)
    }
}

fn raw(input: &InputFile) -> Result<InputFile> {
    const WANTED: &str = "a raw, ISO, qcow2, vmdk or vhdx disk";
    let input = match input.kind {
        FileKind::Compressed { tool, .. } if compressed::TOOLS.contains(&tool) => {
            compressed::unpack(input, tool)?
        }
        _ => input.clone(),
    };
    match input.kind {
        FileKind::VirtualDisk(format) => return convert::to_raw(&input, format),
        FileKind::Iso => check_iso(&input)?,
        FileKind::FileSystem
        | FileKind::Partitioned
        | FileKind::Text
        | FileKind::Blank
        | FileKind::Unknown => {}
        FileKind::ForeignDisk(format) => {
            return Err(input.wrong_kind(WANTED, convert::convert_remedy(&input, format)));
        }
        FileKind::Compressed { tool, .. } => {
            return Err(input.wrong_kind(WANTED, format!("unpack it with {tool} first")));
        }
        FileKind::BzImage
        | FileKind::Elf
        | FileKind::Cpio
        | FileKind::Other(_)
        | FileKind::Empty => {
            let remedy = "name a disk image; `truncate -s 1G FILE` makes a blank one";
            return Err(input.wrong_kind(WANTED, remedy));
        }
    }
    check_size(&input, input.len)?;
    Ok(input)
}

fn check_size(input: &InputFile, len: u64) -> Result<()> {
    if (1..=limit::DISK_SIZE).contains(&len) {
        return Ok(());
    }
    let (len, most) = (Size(len), Size(limit::DISK_SIZE));
    Err(input.error(&format!("is a disk of {len}"), format!("use one of up to {most}")))
}

fn check_iso(input: &InputFile) -> Result<()> {
    let volume: spec::IsoVolume = input.read(spec::ISO_VOLUME)?;
    if volume.kind == spec::ISO_PRIMARY {
        input.require_len(u64::from(volume.blocks.get()) * u64::from(volume.block_size.get()))?;
    }
    Ok(())
}

/// The content of a raw disk, padded to whole sectors.
pub fn content(raw: &InputFile) -> Content {
    let mut content = Content::default();
    content.append(raw, 1);
    content.len = content.len.next_multiple_of(Disk::SECTOR);
    content
}

/// The size of the copy-on-write overlay in RAM for a writable disk of `len` bytes.
pub fn overlay(len: u64, asked: Option<u64>) -> u64 {
    asked.unwrap_or(DEFAULT_OVERLAY).min(len).next_multiple_of(CHUNK as u64)
}
