//! The partition in which a host keeps two images. It is a stored format. Internal to Hardtack's crates.
//!
//! ```text
//! the boot record's two copies and zeros (1 MiB), slot 1, a gap of 1 MiB, slot 2, a gap of 1 MiB
//! ```

use hardtack_types::MIB;

use crate::Target;

/// The partition's label, which is also the serial number of a guest's disk for updates.
pub const LABEL: &str = "hardtack-update";
/// Stands for the partition where a guest's index and a disk's are expected.
pub const PLACE: [u8; 2] = [u8::MAX, 1];
/// The bytes before the first slot, and after each.
pub const MARGIN: u64 = MIB;

/// The partition.
pub fn target() -> Option<Target> {
    Target::new(false, LABEL)
}

/// The size of a partition whose slots have `slot_len` bytes each.
pub fn partition_len(slot_len: u64) -> u64 {
    slot_len.saturating_mul(2).saturating_add(3 * MARGIN)
}

/// The reverse, in whole mebibytes.
pub fn slot_len(partition_len: u64) -> u64 {
    (partition_len.saturating_sub(3 * MARGIN) / 2) & !(MIB - 1)
}
