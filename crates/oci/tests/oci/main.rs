//! Images that the tests write, flattened and then read back by a reader of their own.
#![allow(missing_docs, reason = "the fuzzer takes the harnesses")]

mod erofs;
mod flatten;
pub mod fuzz;
mod limits;
mod names;
mod others;
mod sources;
mod support;
