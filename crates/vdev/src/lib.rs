//! Device models for the Hardtack hypervisor.
