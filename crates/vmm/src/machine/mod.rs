//! A guest's virtual machine: its RAM, its interrupt controllers, and the devices on its buses.
//!
//! To add a device, implement [`device::BusDevice`], or [`virtio::VirtioBackend`] for a virtio
//! device, and attach it in [`Guest::new`](crate::Guest::new).
//!
//! Each device has a lock of its own. Where two locks are held, the chipset's is the second.

pub(crate) mod attached;
pub(crate) mod baked_disk;
pub(crate) mod block;
pub(crate) mod bus;
pub(crate) mod delegation;
pub(crate) mod device;
pub(crate) mod firmware;
pub(crate) mod flash;
pub(crate) mod health;
pub(crate) mod interrupts;
pub(crate) mod net;
pub(crate) mod passthrough;
pub(crate) mod pc;
pub(crate) mod pending;
pub(crate) mod ports;
pub(crate) mod reporter;
pub(crate) mod vcpu_handle;
pub(crate) mod virtio;
