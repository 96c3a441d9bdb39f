//! The machine's devices behind QEMU's VT-d and AMD-Vi.

mod confinement;
#[expect(dead_code, reason = "the storage tests use the rest")]
#[path = "../storage/support.rs"]
mod disks;
mod drivers;
mod linux_driver;
mod passthrough;
mod qtest;
mod refusals;
mod support;
mod tools;
