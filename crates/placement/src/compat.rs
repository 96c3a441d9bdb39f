//! The names that version 0.1 had.

pub use crate::{CoreKind as Kind, GuestPlacement as Seats, PlacementError as Refusal};
