//! Guest page walks and instruction decoding for the Hardtack hypervisor.
