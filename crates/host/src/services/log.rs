//! The host's log: its own lines while the guests run, which the console prints.

use core::fmt::{self, Write};
use core::sync::atomic::AtomicBool;

use hardtack_platform::IO_BELL;
use hardtack_sync::Ring;
use zerocopy::FromZeros;

/// All services run on one CPU, so the ring has one producer at a time.
#[derive(FromZeros)]
pub(crate) struct HostLog {
    pub lines: Ring<4096>,
    /// The console has ended, so nothing more is printed and the other services wind down.
    pub is_closed: AtomicBool,
}

impl HostLog {
    /// Queues a line, unless the log is full.
    pub fn write(&self, text: fmt::Arguments) {
        let mut line = heapless::String::<128>::new();
        let _fits = writeln!(line, "{text}");
        let _lost = !self.lines.push(line.as_bytes());
        let _same_cpu = IO_BELL.ring();
    }
}

/// A copy of the host's lines or of one guest's output, for the syslog server.
pub(crate) type LogCopy = Ring<{ 64 * 1024 }>;
