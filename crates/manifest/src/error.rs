//! What can be wrong with a payload, as messages for the operator.

use core::fmt;

use crate::{Name, spec};

/// Why a payload cannot be used. Its text gives the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// No payload starts here.
    Missing,
    /// Another release of the builder made it.
    Version(u32),
    /// The payload is cut short.
    Truncated {
        /// The bytes that it should have.
        len: u64,
        /// The first part that is not whole.
        from: Part,
    },
    /// Its bytes are not those that were baked.
    Damaged(Part),
}

/// A part of a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// The header and the guests' descriptions.
    Manifest,
    /// A guest's kernel, initrd or tables.
    BootData(Name),
    /// A guest's disk, counted from zero.
    Disk(Name, usize),
    /// The updates for the machine's CPUs.
    Microcode,
    /// The description of the networks.
    Networks,
    /// The table that decodes the host's trace.
    LogTable,
    /// The last page.
    End,
    /// A section that was read without its manifest.
    Section,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("the manifest"),
            Self::BootData(guest) => write!(f, "the kernel, initrd or tables of guest {guest}"),
            Self::Disk(guest, index) => {
                write!(f, "disk {} of guest {guest}", index.saturating_add(1))
            }
            Self::Microcode => f.write_str("the microcode"),
            Self::Networks => f.write_str("the networks"),
            Self::LogTable => f.write_str("the log table"),
            Self::End => f.write_str("the last page"),
            Self::Section => f.write_str("a guest's baked data"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LOAD_WHOLE: &str = "copy it again, and check that the machine has RAM enough for \
                                  the loader to hold all of it";
        match self {
            Self::Missing => {
                write!(f, "the image is truncated or damaged: it has no payload; {LOAD_WHOLE}")
            }
            Self::Version(version) => write!(
                f,
                "the payload has format {version} and this Hardtack reads format {}; build the \
                 image again with one release",
                spec::VERSION
            ),
            Self::Truncated { len, from } => write!(
                f,
                "the image is truncated: its payload of {len} bytes breaks off in {from}; \
                 {LOAD_WHOLE}"
            ),
            Self::Damaged(part) => write!(
                f,
                "the image is damaged in {part}; copy or build it again, and if that does not \
                 help, test the machine's RAM"
            ),
        }
    }
}

impl core::error::Error for Error {}
