//! Virtio 1.2 devices on PCI, with split queues. Section numbers are that specification's.
//!
//! A [`Device`] knows its requests and nothing of PCI; [`VirtioPci`] is the function around it.
//! Register accesses only change state. The work is done in [`VirtioPci::serve`], a slice at a
//! time, so that the caller decides which CPU does it and when.
//!
//! ```
//! use hardtack_types::GuestRam;
//! use hardtack_vdev::virtio::{Device, Fault, Id, Pass, VirtioPci};
//!
//! /// An entropy device whose die always falls the same way.
//! struct Dice;
//!
//! impl Device for Dice {
//!     const ID: Id = Id::Rng;
//!     const QUEUES: u16 = 1;
//!
//!     fn serve(&mut self, _queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
//!         while let Some(mut chain) = pass.pop()? {
//!             chain.write(pass.ram, &[4])?;
//!             pass.complete(chain)?;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let function = VirtioPci::new(3, Dice);
//! assert_eq!(function.window(), Some(0xc003_0000..0xc003_4000));
//! ```

mod blk;
mod blk_request;
mod chain;
mod common;
#[cfg(test)]
mod driver;
mod net;
mod polling;
mod queue;
mod remote_blk;
mod rng;
mod scsi;
mod spec;
mod transport;

use core::fmt;

pub use blk::Blk;
pub use chain::Chain;
use hardtack_types::{GuestRam, NotRam};
pub use net::{Net, NetBackend};
pub use polling::AdaptivePolling;
pub use queue::Pass;
pub use remote_blk::RemoteBlk;
pub use rng::Rng;
#[doc(hidden)]
pub use scsi::CdRom;
pub use transport::VirtioPci;
pub use virtio_spec::{F as Features, Id};

pub use crate::compat::{Pace, Wire};

/// The most queues that a device may have.
pub const MAX_QUEUES: u16 = 8;
/// The most request queues of a disk, and pairs of queues of a NIC. Internal to Hardtack's crates.
#[doc(hidden)]
pub const MAX_MULTIQUEUE: u8 = 8;
/// The most queues that the transport holds: those of such a NIC, with its control queue.
const QUEUE_CAPACITY: usize = 2 * MAX_MULTIQUEUE as usize + 1;
/// The size that every queue offers, and the most descriptors in a chain.
pub const QUEUE_SIZE: u16 = 256;

/// One kind of virtio device, apart from its transport.
pub trait Device {
    /// The virtio device ID.
    const ID: Id;
    /// How many queues it has: at most [`MAX_QUEUES`].
    const QUEUES: u16;

    /// How many queues it has, if that depends on its guest. The number never changes. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    fn queue_count(&self) -> u16 {
        Self::QUEUES
    }

    /// The device-specific features that it offers. The transport adds its own.
    fn features(&self) -> Features {
        Features::empty()
    }

    /// Its configuration structure, whose length never changes.
    fn config(&self) -> &[u8] {
        &[]
    }

    /// The driver wrote `bytes` at `offset`, all within [`config`](Self::config).
    fn write_config(&mut self, _offset: usize, _bytes: &[u8]) {}

    /// The driver has negotiated these features. Called between a reset and any `serve`.
    fn negotiated(&mut self, _features: Features) {}

    /// The driver reset the device, or the guest restarted: drop every [`Chain`] held.
    fn reset(&mut self) {}

    /// Whether all I/O to the buffers that it held before its last reset has ended. Until then the
    /// driver sees the reset as still in progress (4.1.4.3.2).
    fn has_let_go(&mut self) -> bool {
        true
    }

    /// Works on one queue, charging the pass's budget for the data that it moves.
    ///
    /// A device that stops because the budget is spent is called again. One that stops because
    /// [`Pass::pop`] found nothing is called when the driver adds more. One that stops for a reason
    /// of its own, such as having no frame to deliver, waits for [`VirtioPci::wake`]. It may keep
    /// chains between calls and complete them in any order. An error stops it until it is reset.
    fn serve(&mut self, queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault>;

    /// The driver has been interrupted for what the last `serve` of this queue completed.
    fn interrupted(&mut self, _queue: u16) {}

    /// When [`timer_expired`](Self::timer_expired) is due, on the guest's clock. The host asks a
    /// custom device after each access and each `serve`.
    fn timer_deadline(&mut self, _now: hardtack_types::Instant) -> hardtack_types::Instant {
        hardtack_types::Instant::NEVER
    }

    /// The deadline has come: move it or clear it. Every queue is served afterwards.
    fn timer_expired(&mut self, _now: hardtack_types::Instant) {}

    /// The guest is about to run its first instruction. This follows a reset.
    fn guest_started(&mut self, _now: hardtack_types::Instant) {}

    /// The guest has stopped, to restart or for good.
    fn guest_stopped(&mut self) {}

    /// The state that a handover carries to the next image: a version of your choosing, and plain bytes.
    /// They are copied from the old device to the new one, once that has its features. Without any, or
    /// if the version or the length differs, the guest restarts.
    ///
    /// The chains that the old device holds are offered again, so it must complete them in order.
    fn saved_state(&mut self) -> Option<(u32, &mut [u8])> {
        None
    }
}

/// Whether a device has work left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the driver does not notify again for work that is left"]
pub enum Progress {
    /// No work until its registers are written or it is woken.
    Idle,
    /// Serve it again soon.
    More,
}

/// How a driver broke a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A ring, table or buffer is misaligned or outside RAM.
    NotRam,
    /// The available index ran further ahead than the queue is long.
    Overrun,
    /// A descriptor's index is beyond its table.
    Index,
    /// A chain loops, or has more than [`QUEUE_SIZE`] descriptors or 4 GiB.
    TooLong,
    /// An indirect table is nested or chained, is not a whole number of descriptors, or was not
    /// negotiated.
    Indirect,
    /// A buffer for the device to read follows one for it to write.
    Order,
    /// A chain has too few bytes for its request.
    TooShort,
}

impl From<NotRam> for Fault {
    fn from(_: NotRam) -> Self {
        Self::NotRam
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotRam => "a ring or buffer is misaligned or outside RAM",
            Self::Overrun => "more requests are available than the queue holds",
            Self::Index => "a descriptor index is beyond its table",
            Self::TooLong => "a descriptor chain loops or is too long",
            Self::Indirect => "an indirect descriptor is malformed",
            Self::Order => "a readable buffer follows a writable one",
            Self::TooShort => "a request's buffers are too short",
        })
    }
}

impl core::error::Error for Fault {}
