//! Networking between the guests' NICs and the machine's: a switch, a gateway with DHCP and DNS for
//! each network, NAT, and the host's own interface on each uplink.
//!
//! A [`Fabric`] is a state machine that the network service polls. It has no clock. It reaches
//! guests only through the [`NetEndpoint`](hardtack_sync::NetEndpoint)s of their channels, and the
//! machine's NICs only through [`Nic`].
//!
//! ```text
//!  guests ── network ── gateway ── NAT ── host interface ── uplink ── NIC
//!                                              bridged guests ──┘
//! ```
//!
//! A network and an uplink are both *segments* (broadcast domains) of the switch. A bridged network
//! shares its uplink's segment.
//!
//! ```
//! use hardtack_manifest::network::Plan;
//! use hardtack_mmu::{Arena, FramePool};
//! use hardtack_net::{Fabric, Parts};
//! use hardtack_types::Instant;
//!
//! let pool = FramePool::over(vec![0; 1 << 20].leak());
//! let mut arena = Arena::new(&pool);
//! let (plan, log) = (arena.zeroed::<Plan>()?, arena.zeroed()?);
//! let (plugs, adapters) = (&mut [].into_iter(), &mut [].into_iter());
//! let parts = Parts { plan, plugs, adapters, log, taps: &[], seed: [0; 32] };
//! let mut fabric = Fabric::new(&mut arena, parts)?;
//! assert_eq!(fabric.poll(Instant::ZERO, &mut |_guest| ()), Instant::NEVER);
//! # Ok::<(), hardtack_mmu::OutOfMemory>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

#[cfg(test)]
extern crate std;

mod builder;
#[doc(hidden)]
pub mod client;
mod compat;
mod dhcp;
mod fabric;
mod fragments;
mod gateway;
mod guest_nic;
mod handover;
mod interface;
mod mtu;
mod nat;
mod nic;
mod offload;
mod packet;
mod report;
mod route;
mod spec;
mod switch;
mod syslog;

pub use compat::*;
pub use fabric::{Fabric, Parts};
#[doc(hidden)]
pub use guest_nic::GuestNic;
#[doc(hidden)]
pub use nic::receive_by_peeking;
pub use nic::{Adapter, Nic, NicStatus, QueueLevel, Sink};
pub use offload::{Offload, Offloads};
pub use report::{Log, NicCounters};
pub use syslog::Tap;
