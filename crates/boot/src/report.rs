//! Speaking to the operator when the console task cannot: during boot, and at the very end.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicU32, Ordering};

use crate::apic::LocalApic;
use crate::{Serial, screen, trace};

/// How many times [`fatal`] has been called.
static FAILURES: AtomicU32 = AtomicU32::new(0);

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

/// Stops every CPU, and says why. The message gives the cause and the remedy.
pub fn fatal(message: fmt::Arguments) -> ! {
    last_words(message);
    halt()
}

/// Like [`fatal`], for a fault of the host's own, which the trace may explain.
pub(crate) fn crash(message: fmt::Arguments) -> ! {
    last_words(message);
    trace::dump();
    halt()
}

/// Only the first failure speaks: others are its echo on other CPUs, or faults in the telling.
fn last_words(message: fmt::Arguments) {
    if FAILURES.fetch_add(1, Ordering::SeqCst) != 0 {
        halt();
    }
    if crate::smp::others_started() {
        LocalApic::current().nmi_others();
        Serial::drain();
        fresh_line();
    }
    say(format_args!("fatal: {message}"));
}

/// Whether some CPU has called [`fatal`].
pub(crate) fn has_failed() -> bool {
    FAILURES.load(Ordering::SeqCst) != 0
}

/// Stops this CPU for good.
pub fn halt() -> ! {
    loop {
        // SAFETY: it touches no memory.
        unsafe { core::arch::asm!("cli", "hlt", options(nomem, nostack)) };
    }
}
