//! Against a model drive that finishes commands in any order, and loses what was not flushed.

mod fill;
mod gpt;
mod rig;
mod share;
mod table;
