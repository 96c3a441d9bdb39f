//! The builder as its users see it: appliance files in, images or errors out. These tests need
//! binutils, `iasl` and `qemu-img`.

mod boot;
mod discovery;
mod disks;
mod host;
mod image;
mod mistakes;
mod networks;
mod provision;
mod support;
mod tables;
