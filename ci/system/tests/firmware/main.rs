//! Guests that start in UEFI or a BIOS, and boot by their disks' own loaders.

mod grub;
mod mistakes;
