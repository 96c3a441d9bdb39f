//! Disks that last, and guests that set themselves up.

mod faults;
mod kills;
mod partitions;
mod provision;
mod support;
mod web;
