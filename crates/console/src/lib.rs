//! Shares one serial terminal among Hardtack guests.
