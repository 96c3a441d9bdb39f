//! The names that version 0.1 had.

pub use crate::PAYLOAD_IN_INITRD as ELSEWHERE;
pub use crate::layout::slot::FIRST_CUSTOM as FIRST_OUTSIDE;
pub use crate::network::{BoundedVec as Few, NicSelector as Choice};
