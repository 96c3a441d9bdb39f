//! The names that version 0.1 had.

pub use crate::{NetChannel as Cable, NetEndpoint as Plug, PendingSignals as Mail};
