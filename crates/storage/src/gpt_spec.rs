//! The GUID partition table (UEFI 2.10, 5.2.3 and 5.3).

use core::ops::Range;

use crc::{CRC_32_ISO_HDLC, Crc, NoTable};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const CRC: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC);
pub const SIGNATURE: [u8; 8] = *b"EFI PART";
pub const REVISION: u32 = 0x1_0000;
pub const HEADER_CRC: Range<usize> = 16..20;
/// The types of the MBR's four partitions, one of which must say that there is a GPT.
pub const MBR_TYPES: [usize; 4] = [450, 466, 482, 498];
pub const PROTECTIVE: u8 = 0xee;
/// Where that partition is described, and all of that but its length.
pub const PROTECTIVE_ENTRY: (usize, [u8; 12]) =
    (446, [0, 0, 2, 0, PROTECTIVE, 0xff, 0xff, 0xff, 1, 0, 0, 0]);
/// `int 0x18`, which has a BIOS try its next boot device, then `hlt` in a
/// loop. A BIOS runs any sector that has the signature.
pub const NOT_BOOTABLE: (usize, [u8; 5]) = (0, [0xcd, 0x18, 0xf4, 0xeb, 0xfd]);
pub const MBR_SIGNATURE: (usize, [u8; 2]) = (510, [0x55, 0xaa]);
/// The order in which a GUID's bytes are written.
pub const GUID_ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
/// The type 0fc63daf-8483-4772-8e79-3d69d8477de4, which no system mounts unasked.
pub const LINUX_DATA: [u8; 16] = 0xe47d_47d8_693d_798e_4772_8483_0fc6_3daf_u128.to_le_bytes();

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Header {
    pub signature: [u8; 8],
    pub revision: U32,
    pub len: U32,
    pub crc: U32,
    pub reserved: U32,
    pub own: U64,
    pub other: U64,
    pub first_usable: U64,
    pub last_usable: U64,
    pub disk: [u8; 16],
    pub entries_at: U64,
    pub entries: U32,
    pub entry_len: U32,
    pub entries_crc: U32,
}
static_assertions::const_assert_eq!(size_of::<Header>(), 92);

#[derive(FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    pub kind: [u8; 16],
    pub guid: [u8; 16],
    pub first: U64,
    pub last: U64,
    pub attributes: U64,
    pub name: [U16; 36],
}
static_assertions::const_assert_eq!(size_of::<Entry>(), 128);

impl Entry {
    pub fn is_used(&self) -> bool {
        self.kind != [0; 16]
    }
}
