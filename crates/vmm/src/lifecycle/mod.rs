//! Starting, stopping and restarting a guest.
//!
//! Any vCPU can stop the guest. All then park, and the BSP reports the stop, applies the restart
//! policy, loads the guest again with the others' help, and lets them go.

mod backoff;
mod loader;
mod power_on;
mod state;

pub(crate) use loader::Loader;
pub(crate) use power_on::{BootSource, Epoch};
pub(crate) use state::{BspState, CrashInfo, Lifecycle};
