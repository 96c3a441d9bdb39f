//! Boots appliances with networks. Their uplinks lead to a [`Lan`](lan::Lan) in this process, or to
//! QEMU's user network with `restrict=on`, so no packet leaves the machine.

#![forbid(unsafe_code)]

mod bridge;
mod distributions;
mod drivers;
mod fragments;
mod lan;
mod legacy_virtio;
mod mtu;
mod multiqueue;
mod nat;
mod services;
mod support;
