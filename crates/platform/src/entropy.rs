//! Random bytes from the CPU.

use core::arch::x86_64::{_rdrand64_step, _rdseed64_step};

use hardtack_cpu::{Clock, cpuid};

/// RDSEED or else RDRAND, mixed with timing jitter, which is all that a CPU without them has.
pub fn gather() -> [u8; 32] {
    let (seed, rand) = (cpuid::RDSEED.here(), cpuid::RDRAND.here());
    // Some AMD CPUs report success with all ones, and some with zero.
    let draw = |step: unsafe fn(&mut u64) -> i32| {
        (0..100).find_map(|_| {
            let mut value = 0;
            // SAFETY: CPUID says that the instruction exists.
            (unsafe { step(&mut value) } == 1 && value != 0 && value != u64::MAX).then_some(value)
        })
    };
    let mut bytes = [0; 32];
    for word in bytes.as_chunks_mut().0 {
        let drawn = seed.then(|| draw(_rdseed64_step)).flatten();
        let drawn = drawn.or_else(|| rand.then(|| draw(_rdrand64_step)).flatten());
        *word = (drawn.unwrap_or(0) ^ jitter(if drawn.is_some() { 1 } else { 256 })).to_le_bytes();
    }
    bytes
}

/// Folds together the times of port reads, which cross into a clock domain that is not the TSC's.
fn jitter(samples: u32) -> u64 {
    (0..samples).fold(0, |pool: u64, _| {
        // SAFETY: the POST code port has no effect.
        unsafe { x86::io::inb(0x80) };
        hardtack_manifest::checksum([pool, Clock::tsc()].map(u64::to_le_bytes).as_flattened())
    })
}
