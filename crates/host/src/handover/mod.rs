//! Replacing the host under its guests.
//!
//! | who | does what |
//! |---|---|
//! | the block service | copies the accepted image to spare RAM, and works out which guests it keeps |
//! | the supervisor | shuts the others down in order, and then has those paused |
//! | the boot CPU | once every task has ended, writes the record and enters the image: [`outgoing`] |
//! | the new host | builds its guests in the RAM that they had, and restores them: [`incoming`] |

mod incoming;
mod outgoing;

use core::sync::atomic::{AtomicBool, AtomicU64};

use hardtack_storage::update::Staging;
use hardtack_sync::Lock;

pub(crate) use self::incoming::{Heir, KeptMemory, inherited_ram};
pub(crate) use self::outgoing::{Spare, Successor};

/// What the services and the boot CPU share.
#[derive(Default)]
pub(crate) struct Handover {
    pub staging: Lock<Staging>,
    /// An image is to take over, and not to be rebooted into.
    pub is_planned: AtomicBool,
    /// A bit for each guest that it keeps.
    pub kept: AtomicU64,
    /// Every task has ended.
    is_due: AtomicBool,
}
