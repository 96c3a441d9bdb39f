//! The settings that the manifest's records have no field for. Internal to Hardtack's crates.
//!
//! They are a section of their own, which an image whose settings are all defaults lacks. Zeros mean
//! the defaults, and a section reads as zeros beyond its end, so new fields go at the end. What has no
//! fixed length is a list of [records](kind), from the section's second chunk on.

use core::fmt;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::limit;
use crate::network::{BoundedVec, Mac};

/// The most PCI functions that one guest can be given, and all guests together.
pub const GUEST_FUNCTIONS: usize = 16;
/// See [`GUEST_FUNCTIONS`].
pub const ALL_FUNCTIONS: usize = 64;
/// The most partitions that an appliance can have created.
pub const NEW_PARTITIONS: usize = 128;

/// The section.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromZeros, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Trailer {
    /// The items of each guest's `pci`, in order.
    pub pci: BoundedVec<PciItem, ALL_FUNCTIONS>,
    /// A bit for each guest that may have functions which are not isolated from others'.
    pub unchecked_isolation: U64,
    /// A bit for each guest that asks for direct interrupts.
    pub direct_interrupts: U64,
    /// The partitions that are created if they are missing.
    pub new_partitions: BoundedVec<NewPartition, NEW_PARTITIONS>,
    /// For each guest, a bit for each guest whose failure keeps it from starting.
    pub requires: [U64; limit::GUESTS],
    /// For a sealed image on trial: the seconds for which its guests must be ready.
    pub trial: U32,
    /// The seconds after which they must be so.
    pub trial_deadline: U32,
}

impl Trailer {
    /// Whether the host keeps [state](crate::state).
    pub fn has_state(&self) -> bool {
        self.new_partitions.iter().any(|it| it.place == crate::state::PLACE)
    }

    /// Whether the host takes updates, for which it has [slots](crate::slots).
    pub fn has_slots(&self) -> bool {
        self.new_partitions.iter().any(|it| it.place == crate::slots::PLACE)
    }
}

/// The kinds of the trailer's [records](crate::records).
pub mod kind {
    /// Where the host writes a guest's own SMBIOS strings. The key is the guest's index, and the value
    /// an address and a length in 32 bits each.
    pub const STRINGS: u8 = 1;
    /// One of those strings, which ends in a secret. The key is the guest's index, the
    /// [flags](super::secret) and the secret's name. The value is the start of the string.
    pub const SECRET: u8 = 2;
    /// The records up to the next of these are for one machine. The key is a kind of
    /// [ID](super::machine_id) and its bytes. The value is the machine's name, if it has one.
    pub const MACHINE: u8 = 3;
    /// Replaces the uplink whose index is the key.
    pub const UPLINK: u8 = 4;
    /// A whole SMBIOS string, for the guest whose index is the key.
    pub const STRING: u8 = 5;
}

/// The flags of a secret's record.
pub mod secret {
    /// It goes into its string in base64.
    pub const IN_BASE64: u8 = 1 << 0;
    /// It is derived from the seed, unless the operator has chosen it.
    pub const GENERATED: u8 = 1 << 1;
    /// The guest starts without it.
    pub const OPTIONAL: u8 = 1 << 2;
}

/// How a machine is known. If several IDs match, the lowest kind wins.
pub mod machine_id {
    /// In SMBIOS's order of bytes.
    pub const UUID: u8 = 0;
    /// The system's in SMBIOS, which is compared without case.
    pub const SERIAL: u8 = 1;
    /// That of any NIC that the host has a driver for.
    pub const MAC: u8 = 2;
}

/// A guest's disk whose `partition` has a `size`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromZeros, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct NewPartition {
    /// The guest's index, and the disk's among its own.
    pub place: [u8; 2],
    /// The same for a partition that must be on another disk. It is `place` if there is none.
    pub apart_from: [u8; 2],
    /// Whether it takes all the room that there is.
    pub takes_rest: bool,
    /// Its size in bytes, or else the least.
    pub size: U64,
}

/// One item of a guest's `pci`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromZeros, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct PciItem {
    /// The guest's index.
    pub guest: u8,
    /// The function.
    pub selector: Selector,
}

/// Names a PCI function. It displays as an appliance file spells it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromZeros, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Selector {
    /// What `key` is.
    pub kind: SelectorKind,
    /// A MAC, or two big-endian words and zeros.
    pub key: [u8; 6],
}

/// How a [`Selector`] names its function.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromZeros, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(u8)]
pub enum SelectorKind {
    /// By its segment, and then its bus, device and function numbers.
    Address = 0,
    /// By its vendor's and its own ID.
    Id = 1,
    /// By the MAC of a NIC.
    Mac = 2,
    /// As the first Ethernet function that the host has no driver for and no other item names.
    SpareNic = 3,
}

impl Selector {
    /// An address or an ID.
    pub fn of_words(kind: SelectorKind, words: (u16, u16)) -> Self {
        let ([a, b], [c, d]) = (words.0.to_be_bytes(), words.1.to_be_bytes());
        Self { kind, key: [a, b, c, d, 0, 0] }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, ..] = self.key;
        match self.kind {
            SelectorKind::Mac => Mac(self.key).fmt(f),
            SelectorKind::SpareNic => f.write_str("auto"),
            SelectorKind::Id => write!(f, "{a:02x}{b:02x}:{c:02x}{d:02x}"),
            SelectorKind::Address => {
                if [a, b] != [0; 2] {
                    write!(f, "{a:02x}{b:02x}:")?;
                }
                write!(f, "{c:02x}:{:02x}.{}", d >> 3, d & 7)
            }
        }
    }
}
