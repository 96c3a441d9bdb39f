//! The chipset's watchdog, which resets a machine on which no CPU runs the host any more.

mod chipsets;
mod script;
mod wdat;

pub(crate) use chipsets::probe;
pub(crate) use script::Watchdog;
pub use script::{feed, stop};
pub use wdat::parse as parse_wdat;
