//! The payload, byte by byte. Numbers are little-endian, offsets count from the start of the
//! structure's own payload or section, and each line below starts on a page boundary.
//!
//! ```text
//! payload:  Header, a GuestRecord for each guest, HostTrailer, zeros
//!           section...
//!           a page of END
//! section:  SectionHeader, each chunk's bytes, a ChunkRecord for each chunk, zeros
//! ```
//!
//! Every byte is covered: the header by its own checksum, the rest of the manifest by a checksum
//! in the header, and each section by a checksum in the manifest.

use core::time::Duration;

use hardtack_types::{PAGE_SIZE, to_usize};
use static_assertions::{const_assert, const_assert_eq};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::network::{BoundedVec, Label};
use crate::{checksum, limit};

pub const PAGE: usize = to_usize(PAGE_SIZE);
pub const MAGIC: [u8; 8] = *b"HARDTACK";
/// Changes whenever anything here or in [`crate::layout`] does.
pub const VERSION: u32 = 6;
/// Fills the last page. Its absence tells a truncated image from a damaged one.
pub const END: [u8; 16] = *b"end of hardtack\n";

/// A time, or [`NONE`].
pub type Seconds = U32;
/// Stands for "none" in place of a time or a count.
pub const NONE: u32 = u32::MAX;

pub fn seconds(stored: Seconds) -> Option<Duration> {
    (stored != NONE).then(|| Duration::from_secs(stored.get().into()))
}

/// Declares structures whose bytes are the format.
macro_rules! records {
    ($($item:item)*) => {
        $(#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)] #[repr(C)] $item)*
    };
}

records! {
    /// A record with a checksum of its own.
    pub struct Checksummed<T> {
        pub body: T,
        pub checksum: U64,
    }

    /// The first two fields stay where they are in every version.
    pub struct Header {
        pub magic: [u8; 8],
        pub version: U32,
        pub guests: U32,
        pub payload_len: U64,
        /// From the end of the sealed header to the first section.
        pub manifest_checksum: U64,
        pub log_table: ExtentRecord,
        pub host: HostRecord,
    }

    pub struct HostRecord {
        pub checksum: U64,
        pub cores: u8,
        pub when_all_stopped: u8,
        pub mitigations: u8,
        pub name: Label,
        pub power_button_grace: Seconds,
        pub reboot_after_fatal: Seconds,
        pub watchdog: Seconds,
        pub console_input: u8,
        /// All zeros for none, here and in the next two fields.
        pub console: UartRecord,
        pub microcode: ExtentRecord,
        pub networks: ExtentRecord,
    }

    /// Follows the guests' records, where the rest of the manifest is zeros.
    pub struct HostTrailer {
        pub iommu: u8,
        /// All zeros for none.
        pub section: ExtentRecord,
        /// The bytes of the image after the payload.
        pub tail_len: U32,
    }

    pub struct UartRecord {
        pub at: U64,
        pub access: u8,
        /// Zero to keep the firmware's.
        pub baud: U32,
    }

    pub struct ExtentRecord {
        pub offset: U64,
        pub len: U64,
        pub checksum: U64,
    }

    pub struct GuestRecord {
        pub name: Label,
        pub memory: U64,
        pub cpus: u8,
        pub restart: u8,
        pub supervision: SupervisionRecord,
        pub hypercalls: u8,
        pub pin: BoundedVec<U16, { limit::CPUS }>,
        pub segments: BoundedVec<SegmentRecord, { limit::SEGMENTS }>,
        pub disks: BoundedVec<DiskRecord, { limit::DISKS }>,
        pub seed_at: U64,
        /// Zero for no seed.
        pub seed_len: u8,
        /// The UUID and the instance ID. Zero for none.
        pub identity_at: [U32; 2],
        pub eip: U32,
        pub eax: U32,
        pub ebx: U32,
        pub esi: U32,
        pub gdt_base: U32,
        pub gdt_limit: U16,
    }

    pub struct SupervisionRecord {
        pub after: U64,
        pub ready: BoundedVec<u8, { limit::READY }>,
        pub boot_deadline: Seconds,
        pub backoff: Seconds,
        /// Or [`NONE`].
        pub max_restarts: U32,
        pub when_off: u8,
    }

    pub struct SegmentRecord {
        pub at: U64,
        pub section: ExtentRecord,
    }

    pub struct DiskRecord {
        pub section: ExtentRecord,
        pub len: U64,
        pub overlay: U64,
        pub read_only: u8,
        pub keep_changes: u8,
        pub target: crate::Target,
        pub kernel: U64,
    }

    pub struct SectionHeader {
        /// Unpacked, holes included.
        pub len: U64,
        pub table_offset: U64,
        pub chunks: U64,
    }

    /// Sorted by index. A chunk of zeros has no record.
    #[derive(Debug)]
    pub struct ChunkRecord {
        pub index: U32,
        /// A whole chunk's length means raw bytes, and anything less one LZ4 block.
        pub stored_len: U32,
        pub offset: U64,
        /// Of the stored bytes, seeded with the index.
        pub checksum: U64,
    }
}

impl<T: IntoBytes + Immutable> Checksummed<T> {
    #[cfg(feature = "write")]
    pub fn new(body: T) -> Self {
        Self { checksum: checksum(body.as_bytes()).into(), body }
    }

    pub fn open(&self) -> Option<&T> {
        (checksum(self.body.as_bytes()) == self.checksum.get()).then_some(&self.body)
    }
}

/// The bytes before the first section.
pub fn manifest_len(guests: usize) -> Option<usize> {
    let records = guests.checked_mul(size_of::<GuestRecord>())?;
    records.checked_add(size_of::<Checksummed<Header>>())?.checked_next_multiple_of(PAGE)
}

const_assert_eq!(size_of::<Checksummed<Header>>(), 182);
const_assert_eq!(size_of::<GuestRecord>(), 1836);
// The least room that any number of guests' records leave in their last page.
const_assert!(size_of::<HostTrailer>() <= 102);
const_assert_eq!(size_of::<Checksummed<SectionHeader>>(), 32);
const_assert_eq!(size_of::<ChunkRecord>(), 24);

/// Declares a setting that is stored as one byte.
macro_rules! setting {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$meta])* $variant = $code,)*
        }

        impl $name {
            fn decode(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use setting;
