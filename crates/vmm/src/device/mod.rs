//! Custom devices: those that an appliance adds to its guests.
//!
//! At boot, the function that the host names gets each guest's [`Board`], and puts devices on it.
//! They live in that guest's own memory, which no other guest's CPUs map. Each has a lock, and runs
//! on the CPU of the vCPU that touched it, so it must be quick. It gets values that the guest
//! chose, and must not panic, which would stop the machine.

mod board;
mod mapped;
mod virtio_backend;

pub use board::{Attach, Board, MAX_MAPPED, MAX_VIRTIO, Refusal};
pub use hardtack_types::{GuestPhysAddr, GuestRam, Instant, NotRam, Width};
pub use mapped::{Access, Device};

/// What a virtio device is written with. The host provides PCI, the queues and the interrupts.
pub mod virtio {
    pub use hardtack_vdev::budget::Budget;
    pub use hardtack_vdev::virtio::{Chain, Device, Fault, Features, Id, MAX_QUEUES, Pass};
}
