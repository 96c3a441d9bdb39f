//! The layouts that a device needs and `virtio-spec`, written for drivers, keeps private.

use static_assertions::assert_eq_size;
use virtio_spec::virtq::DescF;
use virtio_spec::{le16, le32, le64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// PCI identity (4.1.2). The device ID is the base plus the virtio ID.
pub const PCI_VENDOR: u16 = 0x1af4;
pub const PCI_DEVICE_BASE: u16 = 0x1040;
pub const PCI_REVISION: u8 = 1;

/// In place of an MSI-X vector: do not interrupt (4.1.5.1.2).
pub const NO_VECTOR: u16 = 0xffff;

/// Offsets in the common configuration structure (4.1.4.3).
pub mod common {
    pub const DEVICE_FEATURE_SELECT: u64 = 0;
    pub const DEVICE_FEATURE: u64 = 4;
    pub const DRIVER_FEATURE_SELECT: u64 = 8;
    pub const DRIVER_FEATURE: u64 = 12;
    pub const CONFIG_VECTOR: u64 = 16;
    pub const NUM_QUEUES: u64 = 18;
    pub const STATUS: u64 = 20;
    pub const QUEUE_SELECT: u64 = 22;
    pub const QUEUE_SIZE: u64 = 24;
    pub const QUEUE_VECTOR: u64 = 26;
    pub const QUEUE_ENABLE: u64 = 28;
    pub const QUEUE_NOTIFY_OFF: u64 = 30;
    /// The descriptor, driver and device areas' addresses, 64 bits each, up to [`SIZE`].
    pub const QUEUE_AREAS: u64 = 32;
    pub const SIZE: u64 = 56;
}

/// Offsets in a vendor capability (4.1.4).
pub mod cap {
    pub const BAR: u8 = 4;
    pub const OFFSET: u8 = 8;
    pub const LENGTH: u8 = 12;
    pub const SIZE: u8 = 16;
    /// The notification capability's multiplier, or the access capability's data.
    pub const EXTRA: u8 = 16;
    pub const SIZE_WITH_EXTRA: u8 = 20;
}

/// Offsets in the available and the used ring (2.7.6, 2.7.8). An event index follows the entries.
pub mod ring {
    pub const FLAGS: u64 = 0;
    pub const INDEX: u64 = 2;
    pub const ENTRIES: u64 = 4;
}

/// An entry of a descriptor table (2.7.5).
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Descriptor {
    pub address: le64,
    pub length: le32,
    pub flags: DescF,
    pub next: le16,
}
assert_eq_size!(Descriptor, [u8; 16]);

/// An entry of the used ring (2.7.8).
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct UsedEntry {
    pub head: le32,
    pub written: le32,
}
assert_eq_size!(UsedEntry, [u8; 8]);

/// A block device's configuration (5.2.4). A device shows as much of it as its features call for.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct BlkConfig {
    pub capacity: le64,
    pub size_max: le32,
    pub seg_max: le32,
    _geometry: le32,
    pub blk_size: le32,
    _topology_and_writeback: [u8; 10],
    pub num_queues: le16,
    /// The most sectors in a range, the most ranges, and the alignment.
    pub discard: [le32; 3],
    pub write_zeroes: [le32; 2],
    _may_unmap: [le32; 2],
}
assert_eq_size!(BlkConfig, [u8; 64]);

impl BlkConfig {
    /// Offers a queue for each of `vcpus`. A device with one leaves `num_queues` out.
    pub fn offer_queues(&mut self, vcpus: u8) {
        if vcpus > 1 {
            self.num_queues = u16::from(vcpus.min(super::MAX_MULTIQUEUE)).into();
        }
    }

    pub fn queue_count(&self) -> u16 {
        self.num_queues.to_ne().max(1)
    }
}

/// What follows the header of a discard or a write of zeros (5.2.6).
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct BlkExtent {
    pub sector: le64,
    pub sectors: le32,
    pub flags: le32,
}
assert_eq_size!(BlkExtent, [u8; 16]);
pub const BLK_UNMAP: u32 = 1;

/// What a block request starts with (5.2.6).
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct BlkHeader {
    pub kind: le32,
    pub reserved: le32,
    pub sector: le64,
}
assert_eq_size!(BlkHeader, [u8; 16]);

/// Bytes in a block device's ID string (5.2.6).
pub const BLK_ID_SIZE: usize = 20;

/// The fields of a network device's configuration that its features call for (5.1.4).
#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub struct NetConfig {
    pub mac: [u8; 6],
    pub status: le16,
    pub max_virtqueue_pairs: le16,
    pub mtu: le16,
}
assert_eq_size!(NetConfig, [u8; 12]);

/// What the device answers on a NIC's control queue (5.1.6.5).
pub const NET_OK: u8 = 0;
pub const NET_ERR: u8 = 1;
