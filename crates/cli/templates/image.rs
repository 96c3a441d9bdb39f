//! `build.rs` has the linker output the flat image in place of this program.

#![no_main]
