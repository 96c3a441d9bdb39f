//! The settings that the manifest's records have no field for. Internal to Hardtack's crates.
//!
//! They are a section of their own, which an image whose settings are all defaults lacks. Zeros mean
//! the defaults, and a section reads as zeros beyond its end, so new fields go at the end.

use core::fmt;

use zerocopy::little_endian::U64;
use zerocopy::{FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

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
