//! Why devices cannot be confined.

use core::fmt;

use hardtack_mmu::OutOfMemory;

use crate::topology::Address;

/// It displays as a cause and a remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// ACPI lists no unit.
    Absent,
    /// The table with this signature is damaged.
    BadTable(&'static str),
    /// The unit at this address lacks what is named.
    Lacks(u64, &'static str),
    /// The unit at this address is not there, or has not completed a command.
    Unresponsive(u64),
    /// ACPI puts this function behind no unit that translates.
    NotCovered(Address),
    /// The machine's RAM ran out.
    OutOfMemory,
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TURN_ON: &str = "turn VT-d or AMD-Vi on in the firmware set-up";
        const UPDATE: &str = "update the firmware";
        match self {
            Self::Absent => write!(f, "ACPI lists no IOMMU: {TURN_ON}"),
            Self::BadTable(name) => write!(f, "ACPI's {name} table is damaged: {UPDATE}"),
            Self::Lacks(at, what) => {
                write!(f, "the IOMMU at {at:#x} lacks {what}: use a newer machine")
            }
            Self::Unresponsive(at) => write!(f, "the IOMMU at {at:#x} does not answer: {TURN_ON}"),
            Self::NotCovered(function) => write!(f, "no IOMMU covers {function}: {UPDATE}"),
            Self::OutOfMemory => f.write_str("too little RAM for the IOMMU's tables: add RAM"),
        }
    }
}
