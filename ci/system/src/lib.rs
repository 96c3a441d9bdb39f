//! System tests that boot real Hardtack images.
