//! Measuring the TSC and the APIC timer against a clock whose rate is known.

use hardtack_cpu::Clock;
use hardtack_types::Width;
use x86::io::{inb, outb};

use crate::apic::LocalApic;
use crate::register::Register;

const PM_TIMER_HZ: u64 = 3_579_545;
const PIT_HZ: u64 = 1_193_182;
/// Measure for this fraction of a second.
const WINDOW: u64 = 40;
/// A counter that has not moved after this many reads is not there.
const PATIENCE: u32 = 100_000;

/// The TSC's frequency, by the ACPI PM timer or else the 8254.
pub(crate) fn tsc_hz(pm_timer: Option<Register>) -> Option<u64> {
    // SAFETY: ACPI says that the timer is there, and reading it has no effect.
    let sample = |timer: Register| (Clock::tsc(), unsafe { timer.read(Width::Dword) });
    let by_acpi = |timer| measure(PM_TIMER_HZ, 0xff_ffff, || sample(timer));
    pm_timer.and_then(by_acpi).or_else(by_pit)
}

fn by_pit() -> Option<u64> {
    const CHANNEL_2: u16 = 0x42;
    const COMMAND: u16 = 0x43;
    const GATE: u16 = 0x61;
    // SAFETY: this opens channel 2's gate with the speaker off, and lets it count down freely.
    unsafe {
        outb(GATE, inb(GATE) & 0x0c | 1);
        [(COMMAND, 0xb4), (CHANNEL_2, 0), (CHANNEL_2, 0)].into_iter().for_each(|(p, v)| outb(p, v));
    }
    measure(PIT_HZ, 0xffff, || {
        let tsc = Clock::tsc();
        // SAFETY: this latches and reads channel 2's count.
        let count = unsafe {
            outb(COMMAND, 0x80);
            u16::from_le_bytes([inb(CHANNEL_2), inb(CHANNEL_2)])
        };
        (tsc, (!count).into())
    })
}

/// The APIC timer's frequency.
pub(crate) fn apic_hz(apic: LocalApic, tsc_hz: u64) -> Option<u64> {
    apic.set_count(u32::MAX);
    let hz =
        measure(tsc_hz, u32::MAX, || ((!apic.count()).into(), hardtack_types::low32(Clock::tsc())));
    apic.set_count(0);
    hz
}

/// The frequency of one counter, given that of a `reference` which wraps at `mask`. `sample` reads
/// the counter and then the reference.
///
/// An SMI, or a machine under an emulator, can stall a sample. So each end of the window is the
/// best of several: the one that its successor followed soonest.
fn measure(reference_hz: u64, mask: u32, mut sample: impl FnMut() -> (u64, u32)) -> Option<u64> {
    let (mut last, mut elapsed, mut stalls) = (sample(), 0u64, 0u32);
    let mut step = || {
        let (before, at) = (last, elapsed);
        last = sample();
        let moved = last.1.wrapping_sub(before.1) & mask;
        stalls = if moved == 0 { stalls.saturating_add(1) } else { 0 };
        elapsed = elapsed.saturating_add(moved.into());
        (stalls < PATIENCE).then_some((last.0.wrapping_sub(before.0), before.0, at))
    };
    let (_, start, started) = (0..32).filter_map(|_| step()).min()?;
    while step()?.2.saturating_sub(started) < reference_hz / WINDOW {}
    let (_, end, ended) = (0..32).filter_map(|_| step()).min()?;
    let ticks = u128::from(end.checked_sub(start)?).checked_mul(reference_hz.into())?;
    u64::try_from(ticks.checked_div(ended.checked_sub(started)?.into())?).ok().filter(|&hz| hz != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_and_wraps_do_not_spoil_it() {
        let (mut nanos, mut samples) = (4_680_000_000u64, 0);
        let hz = measure(PM_TIMER_HZ, 0xff_ffff, || {
            let tsc = nanos * 3;
            samples += 1;
            nanos += if samples % 7 == 2 { 2_000_000 } else { 1000 };
            (tsc, hardtack_types::low32(nanos * PM_TIMER_HZ / 1_000_000_000) & 0xff_ffff)
        });
        assert!(hz.unwrap().abs_diff(3_000_000_000) < 100_000, "{hz:?}");
    }

    #[test]
    fn a_dead_reference_is_given_up() {
        assert_eq!(measure(PIT_HZ, 0xffff, || (Clock::tsc(), 0xffff)), None);
    }
}
