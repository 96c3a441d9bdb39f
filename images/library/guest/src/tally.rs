//! Uses the tally at its port, which takes root.

use std::arch::asm;
use std::io;

use crate::{check, ioperm};

const TALLY: u16 = 0x700;
const LINE: u8 = 5;
/// The first 8259, and the command after which it reads as the lines that wait. Linux uses the
/// IO-APIC, and leaves it masked.
const PIC: u16 = 0x20;
const READ_REQUESTS: u8 = 0x0a;

pub fn run() -> io::Result<()> {
    [TALLY, PIC].into_iter().try_for_each(|port| check(ioperm(port.into(), 1, 1)))?;
    for value in [99, 2] {
        write(TALLY, value);
        write(PIC, READ_REQUESTS);
        println!("added {value}, interrupt: {}", read(PIC) >> LINE & 1);
    }
    println!("sum: {}, then {}", read(TALLY), read(TALLY));
    Ok(())
}

fn write(port: u16, value: u8) {
    // SAFETY: the port is open to this process, and its device touches no memory.
    unsafe { asm!("out dx, al", in("dx") port, in("al") value) };
}

fn read(port: u16) -> u8 {
    let value;
    // SAFETY: as for `write`.
    unsafe { asm!("in al, dx", in("dx") port, out("al") value) };
    value
}
