//! The servers that the host runs for guests at its gateway address.

pub mod dhcp;
pub mod dns;
pub mod proxy;
pub mod tcp;

/// The domain of guests' names. Its top-level domain is reserved for private use.
pub const DOMAIN: &[u8] = b"hardtack.internal";
