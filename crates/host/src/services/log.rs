//! The host's log: its own lines while the guests run, which the console prints.

use core::fmt::{self, Write};
use core::sync::atomic::AtomicBool;

use hardtack_platform::IO_BELL;
use hardtack_sync::Ring;
use hardtack_types::Severity;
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
    pub fn write(&self, severity: Severity, text: fmt::Arguments) {
        let mut line = heapless::String::<256>::new();
        let _fits = write!(line, "{}{text}", severity.mark());
        let line: heapless::Vec<u8, 257> = line.bytes().chain([b'\n']).collect();
        let _lost = !self.lines.push(&line);
        let _same_cpu = IO_BELL.ring();
    }
}

/// A copy of the host's lines or of one guest's output, for the syslog server.
pub(crate) type LogCopy = Ring<{ 64 * 1024 }>;
