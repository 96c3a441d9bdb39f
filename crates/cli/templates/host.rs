//! The host. `main!` also takes `devices` and `hypercalls` of your own: see the documentation of
//! the `hardtack` crate.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

hardtack::main!();
