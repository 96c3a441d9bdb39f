//! What the DMAR and the IVRS share: after a header, records with a 16-bit length at offset 2.

use hardtack_mmu::Extent;
use hardtack_platform::internal::field;
use hardtack_types::PAGE_SIZE;

use crate::error::Error;

const HEADER: usize = 48;
/// No x86 CPU has wider physical addresses.
const ADDRESS_LIMIT: u64 = 1 << 52;

/// Memory that a device uses on the firmware's behalf, at its physical address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reserved {
    pub pages: Extent,
    pub is_writable: bool,
}

impl Reserved {
    /// Firmware lists regions that are empty or unaligned, and means no harm by them.
    pub fn new(start: u64, end: u64, is_writable: bool) -> Option<Self> {
        let pages = Extent::covering(start..end);
        (start < end && end <= ADDRESS_LIMIT).then_some(Self { pages, is_writable })
    }
}

/// Splits `bytes` into items, for as long as `len` finds one at the start of the rest.
pub fn split(
    mut bytes: &[u8],
    len: fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = &[u8]> + Clone {
    core::iter::from_fn(move || bytes.split_off(..len(bytes)?))
}

/// Whether `items` are all of `bytes`.
pub fn fill<'a>(items: impl Iterator<Item = &'a [u8]>, bytes: &[u8]) -> bool {
    items.map(<[u8]>::len).sum::<usize>() == bytes.len()
}

pub fn records(table: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let len = |rest: &[u8]| field::<u16>(rest, 2).map(usize::from).filter(|&len| len >= 4);
    split(table.get(HEADER..).unwrap_or_default(), len)
}

/// Whether the table is a header and whole records. Reading part of one could miss a unit, and leave
/// its devices unconfined.
pub fn is_whole(table: &[u8]) -> bool {
    table.get(HEADER..).is_some_and(|body| fill(records(table), body))
}

/// Checks the addresses of the units' registers. Firmware that has the IOMMU off may leave a table
/// behind with a zero among them.
pub fn check_units(addresses: impl Iterator<Item = u64>) -> Result<(), Error> {
    let is_usable = |at: u64| at != 0 && at < ADDRESS_LIMIT && at.is_multiple_of(PAGE_SIZE);
    let mut addresses = addresses.peekable();
    (addresses.peek().is_some() && addresses.all(is_usable)).then_some(()).ok_or(Error::Absent)
}
