//! The machine's serial port: a 16550, run with eight bits, no parity and one stop bit.

use core::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use core::time::Duration;

use hardtack_manifest::{Uart, UartAccess};
use hardtack_types::{Width, low8, low16};

use crate::register::Register;

/// The most bytes that a UART's registers span.
pub(crate) const BYTES: u64 = 32;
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

/// The port in use: its first register or zero, and its [`UartAccess`]. Until one is chosen it is
/// COM1, as the firmware left it.
static AT: AtomicU64 = AtomicU64::new(Uart::COM1.at);
static ACCESS: AtomicU8 = AtomicU8::new(UartAccess::Port as u8);

fn locate(at: u64, access: u8, register: u16) -> (Register, Width) {
    if access == UartAccess::Port as u8 {
        (Register::Port(low16(at)).plus(register), Width::Byte)
    } else if access == UartAccess::Memory8 as u8 {
        (Register::Memory(at).plus(register), Width::Byte)
    } else {
        (Register::Memory(at).plus(register << 2), Width::Dword)
    }
}

pub(crate) fn first_register(uart: &Uart) -> Register {
    locate(uart.at, uart.access as u8, 0).0
}

/// The ISA interrupt of a port that is sure to have one of its own.
pub(crate) fn irq(uart: &Uart) -> Option<u8> {
    [4, 3].get(uart.number()?).copied()
}

fn in_use(register: u16) -> Option<(Register, Width)> {
    let at = Some(AT.load(Ordering::Relaxed)).filter(|&at| at != 0)?;
    Some(locate(at, ACCESS.load(Ordering::Relaxed), register))
}

fn read(register: u16) -> u8 {
    // SAFETY: the promise made to `select`. A UART does no DMA.
    in_use(register).map_or(ABSENT, |(at, width)| low8(unsafe { at.read(width) }.into()))
}

fn write(register: u16, value: u8) {
    if let Some((at, width)) = in_use(register) {
        // SAFETY: as in `read`.
        unsafe { at.write(width, value.into()) };
    }
}

/// Makes `uart` the port in use and sets it up. If it is not there, none is in use.
///
/// # Safety
/// Its registers must be a UART's or nobody's, and mapped in every address space from now on.
pub(crate) unsafe fn select(uart: &Uart) -> bool {
    let (status, width) = locate(uart.at, uart.access as u8, LINE_STATUS);
    // SAFETY: the caller's promise.
    let status = || low8(unsafe { status.read(width) }.into());
    // The loader's last output may still be going out.
    if status() == ABSENT || !poll_briefly(|| status() & ALL_SENT != 0) && status() == 0 {
        AT.store(0, Ordering::Relaxed);
        return false;
    }
    AT.store(uart.at, Ordering::Relaxed);
    ACCESS.store(uart.access as u8, Ordering::Relaxed);
    if let Some(divisor) = uart.baud.and_then(|baud| Uart::FASTEST.checked_div(baud)) {
        let [low, high, ..] = divisor.to_le_bytes();
        write(LINE_CONTROL, DIVISOR_LATCH);
        write(DATA, low);
        write(INTERRUPT_ENABLE, high);
    }
    write(LINE_CONTROL, EIGHT_BITS);
    write(INTERRUPT_ENABLE, 0);
    write(FIFO, FIFO_ENABLE);
    write(MODEM_CONTROL, MODEM_READY);
    true
}

/// The serial port, for the console service. No call waits.
#[derive(Default)]
pub struct Serial {
    /// Bytes that the transmitter is known to have room for.
    room: u8,
}

impl Serial {
    /// How long a full transmitter takes to empty at the highest speed.
    pub const DRAIN_TIME: Duration = Duration::from_micros(1400);

    /// Makes each received byte raise its interrupt, until all have been read.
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
        poll_briefly(|| self.try_write(byte));
    }

    /// Waits until the last byte has left.
    #[doc(hidden)]
    pub fn drain() {
        poll_briefly(|| read(LINE_STATUS) & ALL_SENT != 0);
    }
}

/// Polls for about a tenth of a second, as a port access takes a microsecond. The TSC may not be
/// calibrated yet.
fn poll_briefly(mut done: impl FnMut() -> bool) -> bool {
    (0..100_000).any(|_| done())
}
