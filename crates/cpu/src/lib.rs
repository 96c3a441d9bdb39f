//! The vendor-neutral CPU interface of the Hardtack hypervisor.
