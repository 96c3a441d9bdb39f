//! As much of an 8042 keyboard controller as lets a loader or a kernel get past it.
//!
//! The FADT says that there is none, but old code waits on its status without a timeout: OpenBSD's
//! loader for the output buffer to drain, and GNU Mach for it to fill. So the buffer is empty but
//! for an occasional read. The data port is absent, and its 0xff fails every probe.

use hardtack_types::snapshot;

mod spec {
    pub const OUTPUT_FULL: u8 = 1 << 0;
    /// The input buffer is empty, and the rest is ones. OVMF takes the parity and timeout errors
    /// together for an absent controller, and so waits for no keyboard.
    pub const IDLE: u8 = 0xfc;
}

/// The status register. [`PowerPorts`](crate::power::PowerPorts) has the reset line.
#[derive(Clone, Debug, Default)]
pub(crate) struct I8042 {
    /// Each wrap fills the output buffer. FreeBSD wants 50 empty reads in a row.
    reads: u8,
}

snapshot!(I8042 { reads });

impl I8042 {
    pub fn read_status(&mut self) -> u8 {
        self.reads = self.reads.wrapping_add(1);
        spec::IDLE | if self.reads == 0 { spec::OUTPUT_FULL } else { 0 }
    }
}
