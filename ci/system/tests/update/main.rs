//! Signed updates, their trials, rollback and the handover.

mod handover;
mod loaders;
mod poller;
mod power_cuts;
mod support;
mod trials;
