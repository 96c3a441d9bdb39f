//! Uses the example host from an ordinary Linux process, with no driver.

#![expect(unsafe_code, reason = "hypercalls and port accesses are instructions")]

mod calls;
mod tally;

use std::{env, io};

unsafe extern "C" {
    safe fn ioperm(first: u64, count: u64, allow: i32) -> i32;
}

fn check(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn main() -> io::Result<()> {
    match env::args().nth(1).as_deref() {
        Some("hypercalls") => calls::run(),
        Some("tally") => tally::run(),
        _ => Err(io::Error::other("usage: example hypercalls | tally")),
    }
}
