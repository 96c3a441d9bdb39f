//! The `hardtack` command, with no emulator and no real host.

mod build;
mod compose;
mod diff;
mod doctor;
mod examine;
mod manual;
mod new;
mod pull;
mod run;
mod shell;
mod sign;
