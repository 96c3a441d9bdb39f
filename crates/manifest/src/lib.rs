//! The payload that the builder appends to the host, and the [`layout`] of a guest's machine.
//!
//! A payload is a manifest of the host's settings and each [`Guest`], then [`Section`]s of
//! compressed chunks. It holds all that a boot protocol asks for, so the host starts any kernel
//! the same way: clear RAM, unpack the [`Segment`]s, fill the seed, set the [`Entry`] registers.
//! Reading touches only the bytes it is given, and no bytes can make it panic.
//!
//! ```
//! use std::io::Cursor;
//! use hardtack_manifest::write::{Chunk, Writer};
//! use hardtack_manifest::{CHUNK, Content, Host, Payload};
//!
//! let mut baked = Cursor::new(Vec::new());
//! let mut writer = Writer::new(&mut baked, Cursor::new(Vec::new()), 0)?;
//! let terabyte = writer.section(1 << 40, Chunk::pack(7, &[42; CHUNK]).map(Ok))?;
//! writer.finish(&Host::default(), &[], terabyte)?;
//!
//! let payload = Payload::parse(baked.get_ref())?;
//! payload.verify()?;
//! let (section, mut chunk) = (payload.section(terabyte)?, [0; CHUNK]);
//! assert_eq!(section.read_chunk(8, &mut chunk)?, Content::Hole);
//! assert_eq!(section.read_chunk(7, &mut chunk)?, Content::Present);
//! assert_eq!(chunk[0], 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

#[cfg(feature = "write")]
extern crate std;

mod compat;
mod error;
#[cfg(feature = "write")]
#[doc(hidden)]
pub mod file;
mod guest;
#[doc(hidden)]
pub mod handover;
mod host;
mod identity;
pub mod layout;
pub mod limit;
mod microcode;
pub mod network;
mod payload;
pub mod pci;
#[doc(hidden)]
pub mod records;
#[cfg(feature = "seal")]
#[doc(hidden)]
pub mod seal;
mod section;
#[doc(hidden)]
pub mod slots;
mod spec;
#[doc(hidden)]
pub mod state;
mod supervision;
mod target;
#[doc(hidden)]
pub mod trailer;
mod uart;
#[cfg(feature = "write")]
pub mod write;

pub use compat::ELSEWHERE;
pub use error::{Error, Part};
pub use guest::{Disk, DiskRole, Entry, Firmware, Guest, Hypercalls, Name, Restart, Segment};
pub use host::{Cores, Host, WhenAllStopped};
pub use identity::{Identity, IdentityAt};
pub use microcode::Patch;
pub use payload::{Extent, Payload};
pub use section::{CHUNK, Content, Section};
pub use supervision::{Supervision, WhenOff};
pub use target::Target;
pub use uart::{Uart, UartAccess, UartError};

/// The marker that a small kernel image has in place of its payload, at the start of the page, when
/// the payload is in the initrd.
pub const PAYLOAD_IN_INITRD: &[u8] = b"hardtack: see the initrd\n";

/// The checksum that guards every part of an image: XXH64 with seed 0. It finds accidents, not
/// tampering.
pub fn checksum(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh64::xxh64(bytes, 0)
}
