//! The run loop and guest policy of the Hardtack hypervisor.
