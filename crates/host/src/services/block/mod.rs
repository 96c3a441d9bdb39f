//! The block service: gives guests partitions or whole disks of the machine's drives.

mod drives;
mod grants;
mod monitor;
mod partitioning;
mod service;
mod state;

pub use drives::list_disks;
pub(super) use service::BlockService;
