//! The size fields in a host's bzImage and PE headers, which tell loaders how much of the file to
//! load.

use std::mem::offset_of;

use hardtack_types::KIB;
use static_assertions::const_assert_eq;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use crate::boot::spec::linux::{self, SetupHeader};

/// The largest image. Its size in memory, with UEFI's padding at both ends, must fit in 32 bits.
pub const MAX_LEN: u64 = u32::MAX as u64 - 128 * KIB;

/// A PE32+ file's headers, as the host lays them out (PE format, "Section Table").
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
struct Pe {
    dos_magic: [u8; 2],
    _0x02: [u8; 0x44],
    section_count: U16,
    _0x48: [u8; 0x30],
    section_alignment: U32,
    _0x7c: [u8; 0x14],
    image_size: U32,
    _0x94: [u8; 0x64],
    _code: Section,
    data: Section,
}
const_assert_eq!(offset_of!(Pe, image_size), 0x90);
const_assert_eq!(offset_of!(Pe, data), 0x120);

#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
struct Section {
    _name: [u8; 8],
    virtual_size: U32,
    virtual_address: U32,
    file_size: U32,
    file_offset: U32,
    _rest: [u8; 16],
}

/// The PE certificate table's directory entry: the address and size of an Authenticode signature.
const CERTIFICATES: std::ops::Range<usize> = 0xe8..0xf0;

pub fn setup(image: &mut [u8]) -> Option<&mut SetupHeader> {
    let (header, _) = SetupHeader::mut_from_prefix(image.get_mut(linux::SETUP_HEADER..)?).ok()?;
    Some(header)
}

/// A copy of `host` whose headers also cover a payload of `payload_len` bytes, with any signature
/// cleared. `None` if it has no bzImage header or a size overflows.
pub fn with_payload_len(host: &[u8], payload_len: u64) -> Option<Vec<u8>> {
    let mut bytes = host.to_vec();
    let len = u32::try_from(host.len() as u64 + payload_len).ok()?;
    let header = setup(&mut bytes).filter(|header| header.header == linux::MAGIC)?;
    let loaded = len.checked_sub(header.setup_len().try_into().ok()?)?;
    header.syssize.set(loaded.div_ceil(linux::SYSSIZE_UNIT));
    header.init_size.set(loaded);

    let (pe, _) = Pe::mut_from_prefix(&mut bytes).ok()?;
    if pe.dos_magic == *b"MZ" && pe.section_count == 2 {
        let size = len.checked_sub(pe.data.file_offset.get())?;
        (pe.data.virtual_size, pe.data.file_size) = (size.into(), size.into());
        let end = pe.data.virtual_address.get().checked_add(size)?;
        pe.image_size.set(end.checked_next_multiple_of(pe.section_alignment.get())?);
        bytes[CERTIFICATES].fill(0);
    }
    Some(bytes)
}
