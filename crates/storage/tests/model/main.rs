//! Tests against a model drive that finishes commands in any order, and loses what was not flushed.

mod cache;
mod fill;
mod gpt;
mod layout;
mod rig;
mod scheduler;
mod scsi;
mod sector_size;
mod state;
mod table;
mod update;
mod update_rig;
mod variables;
