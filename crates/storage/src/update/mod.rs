//! Keeping two images on a disk, choosing the one to boot, and taking a new one. Internal to Hardtack's
//! crates.
//!
//! The [`BootRecord`] names each image by its digest, and is changed by one write to the older of its
//! two copies. A slot is written only while the record names no image in it.

mod admission;
mod port;
mod receiver;
mod record;
mod slots;
mod staging;

pub use admission::Refusal;
pub use port::{DISK_LEN, Link, Port};
pub use receiver::{News, UpdateReceiver};
pub use record::{BootRecord, Entry, Failure, Standing, TRIAL_BOOTS};
pub use slots::Slots;
pub use staging::{SPARE_RUNS, Staged, Staging, Unstaged};
