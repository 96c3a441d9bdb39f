//! The block service: gives guests partitions or whole disks of the machine's drives.

mod drives;
mod grants;
mod partitioning;
mod service;

pub use drives::list_disks;
pub(super) use service::BlockService;
