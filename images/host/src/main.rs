//! The host of the stock appliance.

#![no_std]
#![no_main]

hardtack::main!();
