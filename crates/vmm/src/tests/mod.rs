//! Whole guests on a fake backend and platform, in fake time.

mod backends;
mod buses;
mod custom;
mod direct;
#[cfg(feature = "storage")]
mod drive;
mod fake;
#[cfg(all(feature = "firmware", feature = "storage"))]
mod flash;
mod interrupts;
mod lifecycle;
mod loader;
#[cfg(feature = "passthrough")]
mod passthrough;
mod rig;
mod run_loop;
mod scheduler;
