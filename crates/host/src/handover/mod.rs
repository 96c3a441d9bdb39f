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

pub(crate) use self::incoming::{Heir, KeptMemory, inherited_ram};
pub(crate) use self::outgoing::{Spare, Successor};
