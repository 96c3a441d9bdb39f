//! The power-on state of a guest that starts in firmware.

use hardtack_manifest::layout::rom;
use hardtack_manifest::{Entry, Firmware};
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
const MIN_UEFI_MEMORY: u64 = 128 * MIB;

mod spec {
    /// UEFI PI 1.8, volume 3, 3.2.1: a firmware volume's signature, and its offset.
    pub const VOLUME_SIGNATURE: (u64, [u8; 4]) = (40, *b"_FVH");
    /// The reset vector's distance from the end.
    pub const RESET_VECTOR: u64 = 16;
    /// The opcodes of a near and a far jump.
    pub const JUMPS: [u8; 2] = [0xe9, 0xea];
}

/// Puts `file` at the top of the guest's ROM. The guest has `disks` disks to boot from.
pub fn plan(
    guest: &Guest,
    file: &InputFile,
    disks: usize,
    credentials: &[String],
) -> Result<PowerOnState> {
    let (kind, mut content) = (identify(file)?, Content::default());
    if kind == Firmware::Uefi && guest.settings.memory < MIN_UEFI_MEMORY {
        let remedy = format!("set `memory` to \"{}\" or more", Size(MIN_UEFI_MEMORY));
        return Err(guest.memory_span.error("this is too little RAM for UEFI", remedy));
    }
    content.append(file, 1);
    let ends = (kind == Firmware::Bios).then_some(END).into_iter().chain([rom::RANGE.end]);
    let (tables, identity_at) = fw_cfg::items(guest, disks, credentials);
    Ok(PowerOnState {
        tables: (GuestPhysAddr(rom::RANGE.start), tables),
        identity_at,
        segments: ends.map(|end| (GuestPhysAddr(end - file.len), content.clone())).collect(),
        seed: None,
        entry: Entry { eip: Entry::RESET_VECTOR, ..Entry::default() },
    })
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
