//! The machine's real-time clock.

use x86::io::{inb, outb};

const INDEX: u16 = 0x70;
const DATA: u16 = 0x71;
const STATUS_A: u8 = 0x0a;
const UPDATING: u8 = 0x80;

fn read(register: u8) -> u8 {
    // SAFETY: reading these registers has no effect, and bit 7 clear leaves NMIs on.
    unsafe {
        outb(INDEX, register & 0x7f);
        inb(DATA)
    }
}

/// The clock's seconds, unless it is updating them or is not there.
pub(crate) fn seconds() -> Option<u8> {
    (read(STATUS_A) & UPDATING == 0).then(|| read(0))
}

/// The clock's first twelve registers and its `century` register, read between two of its updates.
/// `None` if there is no RTC.
pub fn read_cmos(century: Option<u8>) -> Option<([u8; 12], Option<u8>)> {
    let snapshot = || {
        (0..10_000).find(|_| read(STATUS_A) & UPDATING == 0)?;
        Some(([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].map(read), century.map(read)))
    };
    (0..4).find_map(|_| snapshot().filter(|&first| snapshot() == Some(first)))
}
