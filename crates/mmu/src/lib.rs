//! Frames, page tables and guest memory for the Hardtack hypervisor.
