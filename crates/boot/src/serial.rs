//! The machine's COM1, a 16550 at 115200 baud, 8N1.

use core::time::Duration;

use x86::io::{inb, outb};

const BASE: u16 = 0x3f8;
const DATA: u16 = 0;
const INTERRUPT_ENABLE: u16 = 1;
const FIFO: u16 = 2;
const LINE_CONTROL: u16 = 3;
const MODEM_CONTROL: u16 = 4;
const LINE_STATUS: u16 = 5;

const DIVISOR_LATCH: u8 = 0x80;
const EIGHT_BITS: u8 = 0x03;
const FIFO_ENABLE: u8 = 0x01;
const FIFO_WORKS: u8 = 0xc0;
/// DTR, RTS, and OUT2, which connects the interrupt line.
const MODEM_READY: u8 = 0x0b;
const RECEIVED: u8 = 0x01;
const FIFO_EMPTY: u8 = 0x20;
const ALL_SENT: u8 = 0x40;
const ABSENT: u8 = 0xff;

/// Its ISA interrupt.
pub(crate) const IRQ: u8 = 4;

fn read(register: u16) -> u8 {
    // SAFETY: the UART does no DMA, and an absent one reads as all ones.
    unsafe { inb(BASE | register) }
}

fn write(register: u16, value: u8) {
    // SAFETY: as in `read`.
    unsafe { outb(BASE | register, value) }
}

/// The serial port, for the one task that drives it. No call waits.
#[derive(Default)]
pub struct Serial {
    /// Bytes that the transmitter is known to have room for.
    room: u8,
}

impl Serial {
    /// How long a full transmitter takes to empty.
    pub const DRAIN_TIME: Duration = Duration::from_micros(1400);

    pub(crate) fn init() {
        Self::drain();
        write(LINE_CONTROL, DIVISOR_LATCH);
        write(DATA, 1);
        write(INTERRUPT_ENABLE, 0);
        write(LINE_CONTROL, EIGHT_BITS);
        write(INTERRUPT_ENABLE, 0);
        write(FIFO, FIFO_ENABLE);
        write(MODEM_CONTROL, MODEM_READY);
    }

    /// Makes each received byte raise [`IRQ`], until all have been read.
    pub(crate) fn interrupt_on_input() {
        write(INTERRUPT_ENABLE, RECEIVED);
    }

    /// Sends a byte, unless there is no room.
    pub fn try_write(&mut self, byte: u8) -> bool {
        if self.room == 0 && read(LINE_STATUS) & FIFO_EMPTY != 0 {
            self.room = if read(FIFO) & FIFO_WORKS == FIFO_WORKS { 16 } else { 1 };
        }
        let Some(room) = self.room.checked_sub(1) else { return false };
        self.room = room;
        write(DATA, byte);
        true
    }

    /// Takes a received byte.
    pub fn read(&mut self) -> Option<u8> {
        let status = read(LINE_STATUS);
        (status != ABSENT && status & RECEIVED != 0).then(|| read(DATA))
    }

    /// Sends a byte, and drops it if the port seems stuck.
    pub(crate) fn write(&mut self, byte: u8) {
        patiently(|| self.try_write(byte));
    }

    /// Waits until the last byte has left.
    pub(crate) fn drain() {
        patiently(|| read(LINE_STATUS) & ALL_SENT != 0);
    }
}

/// Polls for about a tenth of a second, as a port access takes a microsecond. There may be no clock.
fn patiently(mut done: impl FnMut() -> bool) {
    (0..100_000).find(|_| done());
}
