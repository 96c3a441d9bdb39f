//! The hardtack command.
