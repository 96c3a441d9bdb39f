//! The builder as its users see it: appliance files in, images or errors out. These tests need
//! binutils, `iasl`, `qemu-img`, and the tools that make file systems and archives.

mod boot;
mod discovery;
mod disks;
mod driver_guests;
mod fleet;
mod host;
mod image;
mod initrds;
mod interrupts;
mod menus;
mod mistakes;
mod networks;
mod new_partitions;
mod pci;
mod provision;
mod support;
mod systems;
mod tables;
mod vmlinux;
