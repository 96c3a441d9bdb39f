//! SMBIOS 3.0 (DMTF DSP0134): who made the machine, and what it is called.

use std::ops::Range;

use hardtack_manifest::{Identity, IdentityAt};
use hardtack_types::{GuestPhysAddr, low8, low32};
use zerocopy::IntoBytes;

pub use self::spec::ENTRY_POINT_LEN;
use crate::config::Guest;

const VENDOR: &str = "Hardtack";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Constant, so that builds are reproducible. Linux applies firmware quirks by year, and none to
/// one this recent.
const DATE: &str = "01/01/2025";
/// A serial number that sends cloud-init to the seed disk. The instance ID follows.
const NOCLOUD: &str = "ds=nocloud;dsmode=net;i=";

mod spec {
    use static_assertions::const_assert_eq;
    use zerocopy::little_endian::{U16, U32, U64};
    use zerocopy::{Immutable, IntoBytes};

    /// 5.2.2: the 64-bit entry point.
    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct EntryPoint {
        pub anchor: [u8; 5],
        pub checksum: u8,
        pub len: u8,
        pub version: [u8; 3],
        pub revision: U16,
        pub table_len: U32,
        pub table: U64,
    }
    pub const ENTRY_POINT_LEN: u8 = 24;
    const_assert_eq!(size_of::<EntryPoint>(), ENTRY_POINT_LEN as usize);

    /// 7.1: BIOS information. A string field holds an index, from 1, into the strings that follow.
    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct Bios {
        pub vendor_and_version: [u8; 2],
        pub segment: U16,
        pub date: u8,
        pub rom_size: u8,
        pub characteristics: U64,
        pub extensions: [u8; 2],
        pub releases: [u8; 4],
    }
    const_assert_eq!(size_of::<Bios>(), 0x18 - 4);
    pub const BIOS: u8 = 0;
    pub const BIOS_SEGMENT: u16 = 0xf000;
    pub const HAS_PCI: u64 = 1 << 7;
    pub const HAS_ACPI: u8 = 1 << 0;
    pub const IS_VIRTUAL: u8 = 1 << 4;
    pub const NO_RELEASES: [u8; 4] = [0xff; 4];

    /// 7.2: system information.
    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct System {
        pub maker_product_version_and_serial: [u8; 4],
        pub uuid: [u8; 16],
        pub woken_by: u8,
        pub sku_and_family: [u8; 2],
    }
    const_assert_eq!(size_of::<System>(), 0x1b - 4);
    pub const SYSTEM: u8 = 1;
    pub const UUID_OFFSET: usize = 8;
    pub const POWER_SWITCH: u8 = 6;

    /// 7.12: OEM strings. The structure's one field counts them.
    pub const OEM_STRINGS: u8 = 11;

    pub const END_OF_TABLE: u8 = 127;
    /// 6.1.2: where a structure has its handle, and where its header ends.
    pub const HANDLE: usize = 2;
    pub const HEADER: usize = 4;
}

/// The addresses of what the host fills in.
#[derive(Clone)]
pub struct Places {
    pub identity: IdentityAt,
    /// The count and the strings of a structure of OEM strings, if the guest needs one of the host's.
    pub strings: Option<Range<u64>>,
}

/// Builds the entry point and then the table, for the address `base`.
pub fn tables(guest: &Guest, oem_strings: &[String], base: u64) -> (Vec<u8>, Places) {
    let bios = spec::Bios {
        vendor_and_version: [1, 2],
        segment: spec::BIOS_SEGMENT.into(),
        date: 3,
        rom_size: 0,
        characteristics: spec::HAS_PCI.into(),
        extensions: [spec::HAS_ACPI, spec::IS_VIRTUAL],
        releases: spec::NO_RELEASES,
    };
    let system = spec::System {
        maker_product_version_and_serial: [1, 2, 3, 5],
        uuid: [0; 16],
        woken_by: spec::POWER_SWITCH,
        sku_and_family: [4, 0],
    };
    let blank = Identity::default().hex();
    let has_seed = guest.provision.user_data.is_some();
    let serial = match has_seed {
        true => format!("{NOCLOUD}{}", blank.escape_ascii()),
        false => guest.name().into(),
    };
    let address =
        |offset: usize| GuestPhysAddr(base + u64::from(spec::ENTRY_POINT_LEN) + offset as u64);

    let mut table = structure(spec::BIOS, bios.as_bytes(), &[VENDOR, VERSION, DATE]);
    let uuid = Some(address(table.len() + spec::UUID_OFFSET));
    let strings = [VENDOR, "Guest", VERSION, guest.name(), &serial];
    table.extend(structure(spec::SYSTEM, system.as_bytes(), &strings));
    let instance = has_seed.then(|| address(table.len() - b"\0\0".len() - blank.len()));
    if !oem_strings.is_empty() {
        let strings = Vec::from_iter(oem_strings.iter().map(String::as_str));
        table.extend(structure(spec::OEM_STRINGS, &[low8(strings.len() as u64)], &strings));
    }
    let strings = (guest.provision.room != 0).then(|| {
        let mut own = structure(spec::OEM_STRINGS, &[1], &[&"-".repeat(guest.provision.room + 1)]);
        own[spec::HANDLE + 1] = 1;
        let start = address(table.len() + spec::HEADER).0;
        table.extend(own);
        start..address(table.len() - 1).0
    });
    table.extend(structure(spec::END_OF_TABLE, &[], &[]));

    let mut entry = spec::EntryPoint {
        anchor: *b"_SM3_",
        checksum: 0,
        len: spec::ENTRY_POINT_LEN,
        version: [3, 0, 0],
        revision: 1.into(),
        table_len: low32(table.len() as u64).into(),
        table: (base + u64::from(spec::ENTRY_POINT_LEN)).into(),
    };
    entry.checksum = entry.as_bytes().iter().fold(0, |sum, &byte| sum.wrapping_sub(byte));
    (
        [entry.as_bytes(), &table].concat(),
        Places { identity: IdentityAt { uuid, instance }, strings },
    )
}

/// 6.1: a structure with its header and strings. Its type serves as its handle.
fn structure(kind: u8, fields: &[u8], strings: &[&str]) -> Vec<u8> {
    let mut bytes = [&[kind, 0, kind, 0], fields].concat();
    bytes[1] = bytes.len().try_into().expect("no structure is that long");
    bytes.extend(strings.join("\0").bytes().chain([0, 0]));
    bytes
}
