//! Giving PCI functions of the machine's to guests.
//!
//! The services come first, and tell the [`Inventory`] what they have found and what they use. Then
//! each guest's functions are [granted](grant), all or none, and once it has RAM they are
//! [wired](wire) to it.

mod grant;
mod inventory;
mod select;
mod wire;

pub(crate) use grant::{Answer, grant_all};
pub(crate) use inventory::Inventory;
#[cfg(feature = "linux-driver")]
pub(crate) use inventory::address_of;
pub(crate) use wire::wire;
