//! Printing straight to the serial port and the screen, when the console service does not run:
//! during boot, at shutdown and after a fatal error.

use core::fmt::{self, Write};

use hardtack_sync::{Lock, Ring};
use hardtack_types::Severity;

use crate::screen;
use crate::serial::Serial;

/// Where the lines are copied to, for the syslog server.
static COPY: Lock<Option<&Ring<{ 64 * 1024 }>>> = Lock::new(None);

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
    say_as(Severity::Notice, message);
}

/// As [`say`], for a line that matters more.
pub fn say_as(severity: Severity, message: fmt::Arguments) {
    let _ = writeln!(Lines { serial: Serial::default(), at_start: true }, "{message}");
    if let Some(copy) = COPY.try_lock().and_then(|copy| *copy) {
        let mut line = heapless::String::<512>::new();
        let _fits = write!(line, "{}{message}", severity.mark());
        let _has_room = copy.push(line.as_bytes()) && copy.push(b"\n");
    }
}

/// Has each line copied to `ring` too. That must end before the CPUs leave the boot map.
pub fn copy_lines_to(ring: Option<&'static Ring<{ 64 * 1024 }>>) {
    *COPY.lock() = ring;
}

/// Ends the copying, without waiting for a CPU that may have stopped.
pub(crate) fn stop_copying() {
    COPY.try_lock().and_then(|mut copy| copy.take());
}

/// Ends whatever line the terminal is in.
pub(crate) fn fresh_line() {
    let mut serial = Serial::default();
    b"\r\n".iter().for_each(|&byte| serial.write(byte));
}
