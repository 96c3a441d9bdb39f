//! Reads, checks and packs a Hardtack appliance.
