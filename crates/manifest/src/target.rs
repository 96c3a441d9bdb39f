//! How a guest names storage of the machine's own.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A GPT partition by its label or UUID, or a whole disk by its serial number.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Target {
    is_whole: u8,
    len: u8,
    name: [u8; Self::NAME],
}

impl Target {
    /// The most bytes in a name.
    pub const NAME: usize = 36;

    /// Returns `None` if the name is empty or too long.
    pub fn new(is_whole: bool, text: &str) -> Option<Self> {
        let (mut name, len) = ([0; Self::NAME], u8::try_from(text.len()).ok()?);
        name.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Self { is_whole: is_whole.into(), len, name }.non_empty()
    }

    /// All zeros is none.
    pub(crate) fn non_empty(self) -> Option<Self> {
        (self.len != 0).then_some(self)
    }

    /// Whether it is a whole disk.
    pub fn is_whole(&self) -> bool {
        self.is_whole != 0
    }

    /// The label, UUID or serial number.
    pub fn name(&self) -> &str {
        self.name.get(..self.len.into()).and_then(|name| str::from_utf8(name).ok()).unwrap_or("")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} \"{}\"", if self.is_whole() { "disk" } else { "partition" }, self.name())
    }
}
