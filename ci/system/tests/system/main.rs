//! Boots real images in QEMU. The tests share one process so that the harness can limit how many
//! machines run at once.

#![forbid(unsafe_code)]

mod bench;
mod binary;
mod bochs;
mod console;
mod direct;
mod disks;
mod distributions;
mod entries;
mod faults;
mod installed;
mod interrupts;
mod isolation;
mod kernels;
mod library;
mod lifecycle;
mod limits;
mod machine;
mod other_kernels;
mod recipes;
mod refusals;
mod selftest;
mod sharing;
mod smp;
mod structure;
mod supervision;
mod tool;
