//! The section that holds microcode updates for the machine's CPUs.
//!
//! Its first chunk is an index of [`Patch`]es, newest first. Each patch starts a later chunk, so
//! the host unpacks only the one that it needs.

use static_assertions::const_assert_eq;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// One kind of CPU, and an update for it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Patch {
    /// The CPU's vendor: EBX of CPUID leaf 0.
    pub vendor: [u8; 4],
    /// EAX of CPUID leaf 1.
    pub signature: U32,
    /// On Intel, a bit for each platform ID that it suits.
    pub platforms: U32,
    /// The revision that the CPU has afterwards.
    pub revision: U32,
    /// The chunk that it starts, with its vendor's header.
    pub chunk: U32,
    /// Its length in bytes. Zero ends the index.
    pub len: U32,
}
const_assert_eq!(size_of::<Patch>(), 24);

impl Patch {
    /// The `vendor` of Intel's CPUs.
    pub const INTEL: [u8; 4] = *b"Genu";
    /// The `vendor` of AMD's.
    pub const AMD: [u8; 4] = *b"Auth";
    /// The bytes before the data of an Intel update (SDM vol. 3, 10.11.1).
    pub const INTEL_HEADER: usize = 48;

    /// The patches that the section's first `chunk` lists.
    pub fn index(chunk: &[u8]) -> impl Iterator<Item = Self> {
        let records = chunk.chunks(size_of::<Self>());
        records.map_while(|bytes| Self::read_from_bytes(bytes).ok().filter(|patch| patch.len != 0))
    }
}
