//! The diagnostic trace: each CPU's latest `defmt` frames, which a fatal error prints in hexadecimal
//! for `hardtack logs`.

use core::fmt;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use hardtack_sync::Lock;

use crate::roster::Entry;
use crate::{fatal, say};

const SIZE: usize = 1024;
const BYTES_PER_LINE: usize = 32;

/// One CPU's ring.
pub(crate) struct Trace {
    bytes: [AtomicU8; SIZE],
    written: AtomicUsize,
    encoder: Lock<defmt::Encoder>,
}

impl Trace {
    pub const fn new() -> Self {
        Self {
            bytes: [const { AtomicU8::new(0) }; SIZE],
            written: AtomicUsize::new(0),
            encoder: Lock::new(defmt::Encoder::new()),
        }
    }

    fn append(&self, bytes: &[u8]) {
        for &byte in bytes {
            let slot = self.bytes.get(self.written.fetch_add(1, Ordering::Relaxed) % SIZE);
            slot.inspect(|slot| slot.store(byte, Ordering::Relaxed));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.written.load(Ordering::Relaxed) == 0
    }

    /// The whole frames that it holds, the oldest first. A zero ends each.
    fn frames(&self) -> impl Iterator<Item = u8> + Clone {
        let end = self.written.load(Ordering::Relaxed);
        let bytes = (end.saturating_sub(SIZE)..end).filter_map(|at| self.bytes.get(at % SIZE));
        let bytes = bytes.map(|byte| byte.load(Ordering::Relaxed));
        bytes.skip_while(move |&byte| end > SIZE && byte != 0)
    }
}

/// Prints the trace of `entry`'s CPU.
pub(crate) fn dump(entry: &Entry) {
    let bytes = entry.trace.frames();
    for start in (0..bytes.clone().count()).step_by(BYTES_PER_LINE) {
        let line = fmt::from_fn(|f| {
            let mut line = bytes.clone().skip(start).take(BYTES_PER_LINE);
            line.try_for_each(|byte| write!(f, "{byte:02x}"))
        });
        say(format_args!("trace {}: {line}", entry.id.0));
    }
}

#[defmt::global_logger]
struct Logger;

defmt::timestamp!("{=u64:us}", fatal::clock().now().as_nanos() / 1000);

fn encode(step: impl FnOnce(&mut defmt::Encoder, &dyn Fn(&[u8]))) {
    let trace = &Entry::here().trace;
    step(&mut trace.encoder.lock(), &|bytes| trace.append(bytes));
}

// SAFETY: each CPU has an encoder and a ring of its own, both safe to share, and no interrupt
// handler traces.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        encode(|encoder, append| encoder.start_frame(append));
    }

    unsafe fn write(bytes: &[u8]) {
        encode(|encoder, append| encoder.write(bytes, append));
    }

    unsafe fn release() {
        encode(|encoder, append| encoder.end_frame(append));
    }

    unsafe fn flush() {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_that_lost_its_start_is_left_out() {
        let trace = Trace::new();
        trace.append(b"one\0");
        assert_eq!(Vec::from_iter(trace.frames()), b"one\0");
        trace.append(&[7; SIZE]);
        trace.append(b"\0two\0");
        assert_eq!(Vec::from_iter(trace.frames()), b"\0two\0");
    }
}
