//! Persistent storage, and the provisioning of guests.

mod blank;
mod faults;
mod fill;
mod kills;
mod multiqueue;
mod partitions;
mod provision;
mod scsi;
mod support;
mod web;
