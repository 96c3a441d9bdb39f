//! What a guest's CPU offers and allows, as pure functions. All of it is allow-lists.

pub(crate) mod control;
pub(crate) mod cpuid;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub(crate) mod msr;
