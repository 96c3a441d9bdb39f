//! The diagnostic trace: each CPU's latest `defmt` frames, which a fatal error prints in
//! hexadecimal for `hardtack logs`.

use core::fmt;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use hardtack_cpu::ApicId;
use hardtack_sync::Lock;

use crate::print::say;

const SIZE: usize = 1024;
const BYTES_PER_LINE: usize = 32;

/// One CPU's ring.
pub(crate) struct Trace {
    bytes: [AtomicU8; SIZE],
    written: AtomicUsize,
    pub encoder: Lock<defmt::Encoder>,
}

impl Trace {
    pub const fn new() -> Self {
        Self {
            bytes: [const { AtomicU8::new(0) }; SIZE],
            written: AtomicUsize::new(0),
            encoder: Lock::new(defmt::Encoder::new()),
        }
    }

    pub fn append(&self, bytes: &[u8]) {
        for &byte in bytes {
            if let Some(slot) = self.bytes.get(self.written.fetch_add(1, Ordering::Relaxed) % SIZE)
            {
                slot.store(byte, Ordering::Relaxed);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.written.load(Ordering::Relaxed) == 0
    }

    /// The complete frames in the ring, the oldest first. A zero ends each.
    fn frames(&self) -> impl Iterator<Item = u8> + Clone {
        let end = self.written.load(Ordering::Relaxed);
        let bytes = (end.saturating_sub(SIZE)..end).filter_map(|at| self.bytes.get(at % SIZE));
        let bytes = bytes.map(|byte| byte.load(Ordering::Relaxed));
        bytes.skip_while(move |&byte| end > SIZE && byte != 0)
    }
}

/// Prints a CPU's trace.
pub(crate) fn dump(cpu: ApicId, trace: &Trace) {
    let bytes = trace.frames();
    for start in (0..bytes.clone().count()).step_by(BYTES_PER_LINE) {
        let line = fmt::from_fn(|f| {
            let mut line = bytes.clone().skip(start).take(BYTES_PER_LINE);
            line.try_for_each(|byte| write!(f, "{byte:02x}"))
        });
        say(format_args!("trace {}: {line}", cpu.0));
    }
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
