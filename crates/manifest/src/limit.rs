//! What one appliance can hold. The builder refuses more, and the host sizes its tables by these.

use hardtack_types::GIB;

/// Guests in an appliance.
pub const GUESTS: usize = 64;
/// Bytes in a guest's name.
pub const NAME: usize = 32;
/// Bytes in the text by which a guest says that it is ready.
pub const READY: usize = 64;
/// Virtual CPUs in a guest.
pub const CPUS: usize = 64;
/// Bytes of RAM in a guest.
pub const MEMORY: u64 = 1024 * GIB;
/// Disks in a guest.
pub const DISKS: usize = 16;
/// Bytes in a disk, or in any other section.
pub const DISK_SIZE: u64 = 16 * 1024 * GIB;
/// NICs in a guest.
pub const NICS: usize = 8;
/// Pieces of RAM that are unpacked before a guest starts.
pub const SEGMENTS: usize = 4;
/// Bytes in a guest's random seed.
pub const SEED: usize = 32;
/// Networks in an appliance.
pub const NETWORKS: usize = 16;
/// NICs of all guests together.
pub const ALL_NICS: usize = 128;
/// Port-forwarding rules in an appliance.
pub const FORWARDS: usize = 255;
/// Subnets in one list.
pub const SUBNETS: usize = 16;
/// DNS servers of a network.
pub const DNS: usize = 3;
