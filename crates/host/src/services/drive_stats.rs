//! What the block service knows of each drive, for the metrics.

use hardtack_sync::Lock;

/// The names of a drive's metrics.
#[cfg(feature = "network")]
pub const NAMES: [&str; 6] =
    ["failed_commands", "given_up", "failing", "celsius", "wear_percent", "media_errors"];

pub struct DriveStats {
    /// That of its first disk.
    #[cfg_attr(not(feature = "network"), expect(dead_code))]
    pub serial: heapless::String<32>,
    /// In the order of the names. A drive may not tell them all.
    pub values: [Option<u64>; 6],
}

pub type DriveTable = Lock<heapless::Vec<DriveStats, 32>>;
