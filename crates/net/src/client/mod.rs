//! The host as a client of servers beyond its uplinks. Internal to Hardtack's crates.
//!
//! Each client is polled after its [`Fabric`](crate::Fabric), and returns when it is next due. That is
//! at once after it has sent something, which the fabric's next poll puts on the wire.

mod discipline;
mod peer;
mod sntp;

pub use discipline::Discipline;
pub use peer::Peer;
pub use sntp::TimeClient;
