//! The host's part in updates: entering the right image, keeping it in a slot, watching its trial and
//! taking the next.

mod boot;
mod service;
mod setup;
mod trial;

pub use boot::choose_image;
pub use service::Updates;
pub use setup::{OpenSlots, among};
