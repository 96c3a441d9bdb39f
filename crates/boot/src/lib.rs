//! Entry points and host bring-up for the Hardtack hypervisor.
