//! Measuring the TSC and the APIC timer against a clock whose rate is known.

use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hardtack_cpu::{Clock, cpuid};
use hardtack_types::{PAGE_SIZE, Width};
use x86::io::{inb, outb};

use crate::acpi::Acpi;
use crate::apic::LocalApic;
use crate::cmos;
use crate::cpu_registers::ThisCpu;
use crate::register::Register;
use crate::tsc;

const PM_TIMER_HZ: u64 = 3_579_545;
const PIT_HZ: u64 = 1_193_182;
/// Measure for this fraction of a second.
const WINDOW: u64 = 40;
/// A counter that has not moved after this many reads is not there.
const MAX_STALLED_READS: u32 = 100_000;

/// The TSC's frequency, and the name of the first reference clock that worked. Any may be missing,
/// or be stopped to save power. `map` maps a register block of the given length.
pub fn tsc_hz(
    acpi: &Acpi,
    map: impl Fn(Register, u64) -> Option<Register>,
) -> Option<(u64, &'static str)> {
    tsc::reset_adjustment(&ThisCpu);
    let pm_timer = || by_pm_timer(map(acpi.pm_timer()?, 4)?);
    let hpet = || by_hpet(map(acpi.hpet()?, PAGE_SIZE)?);
    let clocks: [(&dyn Fn() -> Option<u64>, _); 5] = [
        (&pm_timer, "the PM timer"),
        (&hpet, "the HPET"),
        (&by_pit, "the 8254"),
        (&|| by_cpuid(&cpuid::host), "CPUID"),
        (&by_rtc, "the RTC"),
    ];
    clocks.into_iter().find_map(|(measure, name)| Some((measure()?, name)))
}

fn by_pm_timer(timer: Register) -> Option<u64> {
    // SAFETY: ACPI says that the timer is there, and reading it has no effect.
    measure(PM_TIMER_HZ, 0xff_ffff, || (Clock::tsc(), unsafe { timer.read(Width::Dword) }))
}

/// IA-PC HPET 1.0a, 2.3.
fn by_hpet(hpet: Register) -> Option<u64> {
    const FEMTOSECONDS: u64 = 1_000_000_000_000_000;
    const PERIODS: RangeInclusive<u32> = 100_000..=100_000_000;
    let [period, configuration, counter] = [0x04, 0x10, 0xf0].map(|offset| hpet.plus(offset));
    // SAFETY: ACPI says that an HPET is there. This starts its counter, and restores the
    // configuration.
    unsafe {
        let period = Some(period.read(Width::Dword)).filter(|period| PERIODS.contains(period))?;
        let (hz, before) =
            (FEMTOSECONDS.checked_div(period.into())?, configuration.read(Width::Dword));
        configuration.write(Width::Dword, before | 1);
        let hz = measure(hz, u32::MAX, || (Clock::tsc(), counter.read(Width::Dword)));
        configuration.write(Width::Dword, before);
        hz
    }
}

/// Intel's crystal frequency times the TSC's ratio to it, or else the base frequency, which is
/// close.
fn by_cpuid(cpu: &impl cpuid::Source) -> Option<u64> {
    let (ratio, base) = (cpu(0x15, 0), u64::from(cpu(0x16, 0).eax & 0xffff));
    let exact =
        u64::from(ratio.ecx).saturating_mul(ratio.ebx.into()).checked_div(ratio.eax.into())?;
    [exact, base.saturating_mul(1_000_000)].into_iter().find(|&hz| hz != 0)
}

/// Counts the TSC's ticks between two changes of the RTC's seconds.
fn by_rtc() -> Option<u64> {
    /// Over a second on any CPU.
    const LIMIT: u64 = 1 << 33;
    let change = |from: Option<u8>| {
        let start = Clock::tsc();
        let samples = core::iter::repeat_with(|| (cmos::seconds(), Clock::tsc()));
        let mut samples = samples.take_while(|(_, tsc)| tsc.wrapping_sub(start) < LIMIT);
        samples.find(|&(second, _)| second.is_some() && second != from)
    };
    let (second, start) = change(change(None)?.0)?;
    change(second)?.1.checked_sub(start)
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

/// The APIC timer's frequency, or zero until this host or the last has measured it.
pub static APIC_HZ: AtomicU64 = AtomicU64::new(0);

/// The APIC timer's frequency.
pub(crate) fn apic_hz(apic: LocalApic, tsc_hz: u64) -> Option<u64> {
    if let hz @ 1.. = APIC_HZ.load(Relaxed) {
        return Some(hz);
    }
    apic.set_count(u32::MAX);
    let hz =
        measure(tsc_hz, u32::MAX, || ((!apic.count()).into(), hardtack_types::low32(Clock::tsc())));
    apic.set_count(0);
    hz.inspect(|&hz| APIC_HZ.store(hz, Relaxed))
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
        (stalls < MAX_STALLED_READS).then_some((last.0.wrapping_sub(before.0), before.0, at))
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
    fn cpuid_gives_the_crystal_or_else_the_base_frequency() {
        let part = |eax, ebx, ecx| {
            let leaf = move |eax| cpuid::Leaf { eax, ebx, ecx, edx: 0 };
            by_cpuid(&|number, _| leaf(if number == 0x15 { eax } else { 2500 }))
        };
        assert_eq!(part(2, 130, 38_400_000), Some(2_496_000_000));
        assert_eq!([part(2, 208, 0), part(0, 0, 0)], [Some(2_500_000_000), None]);
    }

    #[test]
    fn a_dead_reference_is_given_up() {
        assert_eq!(measure(PIT_HZ, 0xffff, || (Clock::tsc(), 0xffff)), None);
    }
}
