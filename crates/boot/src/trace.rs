//! The diagnostic trace: the latest `defmt` frames, which a crash prints in hexadecimal.

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};

use hardtack_sync::Lock;

const SIZE: usize = 1024;
const BYTES_PER_LINE: usize = 32;

static BYTES: [AtomicU8; SIZE] = [const { AtomicU8::new(0) }; SIZE];
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
/// Held from the start of a frame to its end. No interrupt handler traces.
static FRAMING: AtomicBool = AtomicBool::new(false);
static ENCODER: Lock<defmt::Encoder> = Lock::new(defmt::Encoder::new());

#[defmt::global_logger]
struct Trace;

defmt::timestamp!("{=u64}", hardtack_cpu::Clock::tsc());

// SAFETY: `FRAMING` admits one frame at a time, and the encoder has a lock of its own.
unsafe impl defmt::Logger for Trace {
    fn acquire() {
        while FRAMING.swap(true, Ordering::Acquire) {
            core::hint::spin_loop();
        }
        ENCODER.lock().start_frame(append);
    }

    unsafe fn write(bytes: &[u8]) {
        ENCODER.lock().write(bytes, append);
    }

    unsafe fn release() {
        ENCODER.lock().end_frame(append);
        FRAMING.store(false, Ordering::Release);
    }

    unsafe fn flush() {}
}

fn append(bytes: &[u8]) {
    for &byte in bytes {
        let slot = BYTES.get(WRITTEN.fetch_add(1, Ordering::Relaxed) % SIZE);
        slot.inspect(|slot| slot.store(byte, Ordering::Relaxed));
    }
}

/// Prints the trace, oldest first. A zero ends each frame, so a decoder skips one that is cut.
pub(crate) fn dump() {
    let end = WRITTEN.load(Ordering::Relaxed);
    for start in (end.saturating_sub(SIZE)..end).step_by(BYTES_PER_LINE) {
        let line = fmt::from_fn(|f| {
            let mut bytes = (start..end).take(BYTES_PER_LINE).filter_map(|at| BYTES.get(at % SIZE));
            bytes.try_for_each(|byte| write!(f, "{:02x}", byte.load(Ordering::Relaxed)))
        });
        crate::say(format_args!("trace: {line}"));
    }
}
