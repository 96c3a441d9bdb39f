//! The power-on state of a guest that starts in firmware.

use std::ops::Range;

use hardtack_manifest::layout::rom;
use hardtack_manifest::{DiskRole, Entry, Firmware};
use hardtack_types::{GuestPhysAddr, KIB, MIB};

use super::{END, fw_cfg};
use crate::boot::PowerOnState;
use crate::config::Guest;
use crate::content::Content;
use crate::input::InputFile;
use crate::{Result, Size};

/// A BIOS also lies in this much RAM below 1 MiB.
const MAX_BIOS: u64 = 256 * KIB;
/// Room for OVMF to unpack itself, with a margin.
pub const MIN_UEFI_MEMORY: u64 = 128 * MIB;

mod spec {
    /// UEFI PI 1.8, volume 3, 3.2.1: a firmware volume's signature, and its offset.
    pub const VOLUME_SIGNATURE: (u64, [u8; 4]) = (40, *b"_FVH");
    /// The offsets of its file system's GUID, and of its length.
    pub const VOLUME_GUID: u64 = 16;
    pub const VOLUME_LENGTH: u64 = 32;
    /// edk2's `gEfiSystemNvDataFvGuid`, fff12b8d-7696-4c8b-a985-2747075b4f50.
    pub const NV_DATA: [u8; 16] =
        *b"\x8d\x2b\xf1\xff\x96\x76\x8b\x4c\xa9\x85\x27\x47\x07\x5b\x4f\x50";
    /// The reset vector's distance from the end.
    pub const RESET_VECTOR: u64 = 16;
    /// The opcodes of a near and a far jump.
    pub const JUMPS: [u8; 2] = [0xe9, 0xea];
}

/// A firmware's file.
pub struct Rom {
    pub kind: Firmware,
    pub file: InputFile,
    /// The length of the store of variables that it starts with, or zero.
    flash_len: u64,
}

impl Rom {
    pub fn open(file: InputFile) -> Result<Self> {
        let kind = identify(&file)?;
        let has_store =
            kind == Firmware::Uefi && file.read::<[u8; 16]>(spec::VOLUME_GUID)? == spec::NV_DATA;
        let flash_len = if has_store { file.read(spec::VOLUME_LENGTH)? } else { 0u64 };
        if flash_len >= file.len || !flash_len.is_multiple_of(4 * KIB) {
            return Err(file.error("has a damaged store of variables", "copy it again"));
        }
        Ok(Self { kind, file, flash_len })
    }

    /// The first contents of its flash, if it has one.
    pub fn flash(&self) -> Option<Content> {
        (self.flash_len != 0).then(|| self.part(0..self.flash_len))
    }

    /// Puts it at the top of the guest's ROM. The guest has `disks` to boot from.
    pub fn plan(
        &self,
        guest: &Guest,
        disks: &[DiskRole],
        credentials: &[String],
    ) -> Result<PowerOnState> {
        if self.kind == Firmware::Uefi && guest.settings.memory < MIN_UEFI_MEMORY {
            let remedy = format!("set `memory` to \"{}\" or more", Size(MIN_UEFI_MEMORY));
            return Err(guest.memory_span.error("this is too little RAM for UEFI", remedy));
        }
        let code = self.part(self.flash_len..self.file.len);
        let ending_at = |end: u64, content: Content| (GuestPhysAddr(end - content.len), content);
        let segments = [
            (self.kind == Firmware::Bios).then(|| ending_at(END, code.clone())),
            self.flash().map(|flash| ending_at(rom::RANGE.end - code.len, flash)),
            Some(ending_at(rom::RANGE.end, code)),
        ];
        let (tables, places) = fw_cfg::items(guest, disks, credentials);
        Ok(PowerOnState {
            tables: (GuestPhysAddr(rom::RANGE.start), tables),
            places,
            segments: segments.into_iter().flatten().collect(),
            seed: None,
            entry: Entry { eip: Entry::RESET_VECTOR, ..Entry::default() },
        })
    }

    fn part(&self, bytes: Range<u64>) -> Content {
        let mut content = Content::default();
        content.put(0, &self.file, bytes);
        content
    }
}

fn identify(file: &InputFile) -> Result<Firmware> {
    const REMEDY: &str = "write \"uefi\" or \"bios\", or name a build of OVMF or SeaBIOS for QEMU";
    let (at, signature) = spec::VOLUME_SIGNATURE;
    let last: Option<[u8; 16]> =
        file.len.checked_sub(spec::RESET_VECTOR).and_then(|at| file.read(at).ok());
    let is_whole = file.len.is_multiple_of(4 * KIB);
    let (kind, most) = match last.filter(|_| is_whole) {
        // A store of variables is a volume too, but ends in erased flash.
        Some([first, ..]) if first != 0xff && file.read(at).ok() == Some(signature) => {
            (Firmware::Uefi, rom::MAX_FIRMWARE)
        }
        Some([first, ..]) if spec::JUMPS.contains(&first) => (Firmware::Bios, MAX_BIOS),
        _ => return Err(file.error("is no firmware: it does not end in a reset vector", REMEDY)),
    };
    if file.len > most {
        let cause = format!("has {}, and the limit for its kind is {}", Size(file.len), Size(most));
        return Err(file.error(&cause, REMEDY));
    }
    Ok(kind)
}
