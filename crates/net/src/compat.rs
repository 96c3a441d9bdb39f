//! The names that version 0.1 had.

pub use crate::nic::{NicStatus as Health, QueueLevel as Level};
pub use crate::report::NicCounters as Counts;
