//! Whole guests on a fake backend and platform, in fake time.

mod backends;
mod buses;
mod custom;
mod fake;
mod interrupts;
mod lifecycle;
mod rig;
mod run_loop;
mod scheduler;
