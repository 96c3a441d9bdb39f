//! The `defmt` logger, which writes to the trace of the CPU that logs.

use crate::percpu::PerCpu;
use crate::power::Power;

#[defmt::global_logger]
struct Logger;

defmt::timestamp!("{=u64:us}", Power::current().clock.now().as_nanos() / 1000);

fn encode(step: impl FnOnce(&mut defmt::Encoder, &dyn Fn(&[u8]))) {
    let trace = &PerCpu::here().trace;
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
