//! Container images as guests.

mod example;
mod mistakes;
mod process;
mod support;
mod volumes;
