//! Launchers that size an emulated machine for a built image and start it.
//!
//! They are not a stage of the build: `hardtack run` and the system tests use them on its result.

pub mod bochs;
pub mod qemu;
