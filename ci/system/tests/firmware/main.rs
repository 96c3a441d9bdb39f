//! Guests that start in UEFI or a BIOS, and boot by their disks' own loaders.

mod cd_rom;
mod distributions;
mod fallback;
mod grub;
mod installer;
mod mistakes;
mod others;
mod partition;
