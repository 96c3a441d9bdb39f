//! The console between made-up guests and a terminal, which the `vt100` crate plays.

mod full_screen;
mod keyboard;
mod lines;
mod properties;
mod rig;
