//! The machine's UUID, from SMBIOS (DMTF DSP0134).

use core::ops::Range;

use crate::acpi::{Memory, field};

const BIOS_AREA: Range<u64> = 0xf_0000..0x10_0000;
const SYSTEM: u8 = 1;
const END_OF_TABLE: u8 = 127;
const UUID: usize = 8;
/// Values that say that there is none (7.2.1), and one that thousands of boards share.
const NO_UUIDS: [[u8; 16]; 3] =
    [[0; 16], [0xff; 16], [0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0, 8, 0, 9]];

/// Looks behind the entry points that UEFI has `listed`, and then for the BIOS's.
pub(crate) fn uuid(memory: &impl Memory, listed: impl Iterator<Item = u64>) -> Option<[u8; 16]> {
    let mut rest = listed.chain(BIOS_AREA.step_by(16)).find_map(|at| table(memory, at))?;
    loop {
        let [kind, len] = field::<[u8; 2]>(rest, 0)?;
        let (fields, strings) = rest.split_at_checked(len.into())?;
        match kind {
            SYSTEM => return field(fields, UUID).filter(|uuid| !NO_UUIDS.contains(uuid)),
            END_OF_TABLE => return None,
            _ => {
                rest = strings.get(strings.windows(2).position(|end| end == [0, 0])?..)?.get(2..)?
            }
        }
    }
}

/// 5.2.1 and 5.2.2.
fn table(memory: &impl Memory, at: u64) -> Option<&'static [u8]> {
    let entry = memory(at, 0x20)?;
    let (checked, start, len) = if entry.starts_with(b"_SM3_") {
        (entry.get(..0x18)?, field(entry, 0x10)?, field::<u32>(entry, 0xc)? as usize)
    } else if entry.starts_with(b"_SM_") {
        let start = field::<u32>(entry, 0x18)?.into();
        (entry.get(0x10..0x1f)?, start, field::<u16>(entry, 0x16)?.into())
    } else {
        return None;
    };
    (checked.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)) == 0).then_some(())?;
    memory(start, len)
}
