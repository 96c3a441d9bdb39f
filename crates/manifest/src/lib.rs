//! The baked format and guest machine layout of a Hardtack appliance.

#![no_std]

pub mod layout;
