//! Communication between CPUs: rings, pipes, mailboxes, doorbells and one kind of lock.
//!
//! A sender posts its message and then rings the doorbell. A receiver answers the doorbell and then
//! checks for messages. In that order, no wake-up is lost.
//!
//! ```
//! use hardtack_sync::{Doorbell, Mailbox};
//!
//! let (mailbox, doorbell) = (Mailbox::default(), Doorbell::default());
//! mailbox.post_nmi();
//! assert!(doorbell.ring(), "the first ring must interrupt the receiver's CPU");
//! assert!(!doorbell.ring());
//!
//! doorbell.answer();
//! assert_eq!(mailbox.take().nmis, 1);
//! ```

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod compat;
mod doorbell;
mod inbox;
mod mailbox;
mod net_channel;
mod pipe;
mod ring;

// tests/loom.rs compiles the doorbell and the mailbox with loom's atomics in place of these.
use core::sync::atomic;

pub use compat::*;
pub use doorbell::Doorbell;
#[doc(hidden)]
pub use inbox::Inbox;
pub use mailbox::{Mailbox, PendingSignals};
pub use net_channel::{NetChannel, NetEndpoint, NicState};
#[doc(hidden)]
pub use net_channel::{RxChannel, RxEndpoint};
pub use pipe::{Pipe, Receiver, Sender};
pub use ring::Ring;

/// A fair spin lock. The host is never preempted and holds no lock across a guest entry, so a wait
/// is bounded by the work of those ahead in the queue.
pub type Lock<T> = spin::mutex::TicketMutex<T>;
