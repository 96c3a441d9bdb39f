//! The block service: gives guests partitions or whole disks of the machine's drives.

mod channel;
mod drives;
mod grants;
mod monitor;
mod partitioning;
mod service;
mod state;
#[cfg(feature = "updates")]
mod updates;

pub use drives::list_disks;
pub(super) use service::BlockService;
#[cfg(feature = "updates")]
pub(crate) use updates::choose_image;
