//! Speaking to the operator when the console task cannot: during boot, and at the very end.

use core::fmt::{self, Write};

use crate::{Serial, screen};

/// Puts `hardtack: ` before each line.
struct Lines {
    serial: Serial,
    at_start: bool,
}

impl Write for Lines {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            let before = if self.at_start { "hardtack: " } else { "" };
            self.at_start = byte == b'\n';
            let bytes = before.bytes().chain(self.at_start.then_some(b'\r')).chain([byte]);
            for byte in bytes {
                self.serial.write(byte);
                screen::write(byte);
            }
        }
        Ok(())
    }
}

/// Writes host lines, and waits for the port. Not for while the console task runs.
pub fn say(message: fmt::Arguments) {
    let _ = writeln!(Lines { serial: Serial::default(), at_start: true }, "{message}");
}

/// Ends whatever line the terminal is in.
pub(crate) fn fresh_line() {
    let mut serial = Serial::default();
    b"\r\n".iter().for_each(|&byte| serial.write(byte));
}

/// Stops this CPU for good.
pub fn halt() -> ! {
    loop {
        // SAFETY: it touches no memory.
        unsafe { core::arch::asm!("cli", "hlt", options(nomem, nostack)) };
    }
}
