//! The fabric between guests and NICs that exist only in memory. No packet leaves the process.

#![expect(clippy::cast_possible_truncation, reason = "lengths and indices here are small")]

mod clients;
mod dhcp;
mod dns;
mod drops;
mod forwards;
mod fragments;
mod frames;
pub mod fuzz;
mod gro;
mod guest_nic;
mod mtu;
mod nat;
mod offloads;
mod rig;
mod steering;
mod switch;
mod uplink;
