//! One image, and the loaders, firmware and machines that it has to cope with.

#![forbid(unsafe_code)]

mod disk;
mod kexec;
mod machines;
mod output;
mod power;
mod pxe;
mod support;
