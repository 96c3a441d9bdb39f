//! Disks that last, and guests that set themselves up.

mod partitions;
mod provision;
mod support;
