//! The fabric between guests and NICs that exist only in memory. No packet leaves the process.

#![expect(clippy::cast_possible_truncation, reason = "lengths and indices here are small")]

mod frames;
pub mod fuzz;
mod nat;
mod offloads;
mod rig;
mod switch;
mod uplink;
