//! Printing straight to the serial port and the screen, when the console service does not run:
//! during boot, at shutdown and after a fatal error.

use core::fmt::{self, Write};

use crate::screen;
use crate::serial::Serial;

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

/// Writes host lines, and waits for the port. Not for while the console service runs.
pub fn say(message: fmt::Arguments) {
    let _ = writeln!(Lines { serial: Serial::default(), at_start: true }, "{message}");
}

/// Ends whatever line the terminal is in.
pub(crate) fn fresh_line() {
    let mut serial = Serial::default();
    b"\r\n".iter().for_each(|&byte| serial.write(byte));
}
