//! Starting, stopping and restarting a guest.
//!
//! Any vCPU can stop the guest. All then park, and the BSP reports the stop, applies the restart
//! policy, loads the guest again with the others' help, and lets them go.

mod backoff;
#[cfg(any(test, feature = "handover"))]
mod handover;
mod loader;
#[cfg(any(test, feature = "handover"))]
mod paused;
mod power_on;
mod state;

#[cfg(any(test, feature = "handover"))]
pub(crate) use handover::Turn;
pub(crate) use loader::Loader;
pub(crate) use power_on::{BootSource, Epoch};
pub(crate) use state::{BspState, CrashInfo, Lifecycle};
