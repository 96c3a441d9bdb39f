//! The AMD-V backend of the Hardtack hypervisor.
