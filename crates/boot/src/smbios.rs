//! The machine's UUID and serial number, from SMBIOS (DMTF DSP0134).

use core::ops::Range;

use hardtack_platform::internal::{PhysMemory, field};

const BIOS_AREA: Range<u64> = 0xf_0000..0x10_0000;
const SYSTEM: u8 = 1;
const END_OF_TABLE: u8 = 127;
const SERIAL: usize = 7;
const UUID: usize = 8;
/// Values that say that there is none (7.2.1), and one that thousands of boards share.
const NO_UUIDS: [[u8; 16]; 3] =
    [[0; 16], [0xff; 16], [0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0, 8, 0, 9]];

/// The structure that describes the system (7.2).
pub(crate) struct System {
    fields: &'static [u8],
    /// Its strings, and what follows them.
    strings: &'static [u8],
}

impl System {
    /// Finds it by way of the entry points that UEFI has `listed`, or else the BIOS's.
    pub fn find(memory: &impl PhysMemory, listed: impl Iterator<Item = u64>) -> Option<Self> {
        let mut rest = listed.chain(BIOS_AREA.step_by(16)).find_map(|at| table(memory, at))?;
        loop {
            let [kind, len] = field::<[u8; 2]>(rest, 0)?;
            let (fields, strings) = rest.split_at_checked(len.into())?;
            match kind {
                SYSTEM => return Some(Self { fields, strings }),
                END_OF_TABLE => return None,
                _ => {
                    rest = strings
                        .get(strings.windows(2).position(|end| end == [0, 0])?..)?
                        .get(2..)?
                }
            }
        }
    }

    pub fn uuid(&self) -> Option<[u8; 16]> {
        field(self.fields, UUID).filter(|uuid| !NO_UUIDS.contains(uuid))
    }

    pub fn serial(&self) -> Option<&str> {
        let index = self.fields.get(SERIAL)?.checked_sub(1)?;
        let mut strings = self.strings.split(|&byte| byte == 0).take_while(|it| !it.is_empty());
        str::from_utf8(strings.nth(index.into())?).ok().map(str::trim_ascii)
    }
}

/// The UUID that `text` spells, in the order of bytes that SMBIOS has (7.2.1).
pub(crate) fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let mut digits = text.bytes().filter(|&byte| byte != b'-');
    let mut digit = || char::from(digits.next()?).to_digit(16);
    let mut uuid = [0; 16];
    for index in [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15] {
        *uuid.get_mut(index)? = u8::try_from(digit()? << 4 | digit()?).ok()?;
    }
    digits.next().is_none().then_some(uuid)
}

/// The structure table that the entry point at `at` leads to (5.2.1 and 5.2.2).
fn table(memory: &impl PhysMemory, at: u64) -> Option<&'static [u8]> {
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

#[cfg(test)]
mod tests {
    use super::parse_uuid;

    #[test]
    fn a_uuids_first_three_fields_are_little_endian() {
        let bytes = parse_uuid("00112233-4455-6677-8899-AAbbccddeeff").unwrap();
        assert_eq!(u128::from_be_bytes(bytes), 0x33221100_5544_7766_8899_aabbccddeeff);
        for wrong in ["", "00112233", &"0".repeat(33), &"g".repeat(32)] {
            assert_eq!(parse_uuid(wrong), None);
        }
    }
}
