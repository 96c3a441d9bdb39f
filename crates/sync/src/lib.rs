//! All that crosses CPUs: rings, pipes, mailboxes, doorbells and one kind of lock.
//!
//! A sender posts, then rings. A receiver answers, then looks.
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

mod cable;
mod doorbell;
mod mailbox;
mod pipe;
mod ring;

// tests/loom.rs has its own, under the same doorbell and mailbox.
use core::sync::atomic;

pub use cable::{Cable, NicState, Plug};
pub use doorbell::Doorbell;
pub use mailbox::{Mail, Mailbox};
pub use pipe::{Pipe, Receiver, Sender};
pub use ring::Ring;

/// A fair spin lock. The host is never preempted and holds no lock across a guest entry, so a wait
/// is bounded by the work of those ahead in the queue.
pub type Lock<T> = spin::mutex::TicketMutex<T>;
