//! Signed updates, their trials and rollback.

mod loaders;
mod poller;
mod power_cuts;
mod support;
mod trials;
