//! Starting, stopping and restarting a guest.
//!
//! Any vCPU can stop the guest. All then park, and the BSP reports the stop, applies the restart
//! policy, loads the guest again and lets the others go.

mod backoff;
mod loader;
mod power_on;
mod state;

pub(crate) use power_on::{BootSource, Epoch};
pub(crate) use state::{BspState, CrashInfo, Lifecycle};
