//! Container images as guests.

mod example;
mod fleet;
mod mistakes;
mod process;
mod site;
mod support;
mod volumes;
