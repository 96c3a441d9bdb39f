//! Whole IOMMUs on models of their hardware, and the layouts of real machines.

mod amd_vi;
mod confinement;
mod faults;
mod groups;
mod layouts;
pub mod machine;
mod vtd;
