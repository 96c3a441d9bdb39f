//! The devices under a guest that does anything.
#![expect(clippy::cast_possible_truncation, reason = "registers take a drawn number's low bits")]

pub mod devices;
pub mod flash;
pub mod fw_cfg;
pub mod passthrough;
mod physical;
mod ram;
mod remote;
pub mod virtio;
