//! Synchronizing each CPU's TSC with the boot CPU's (Intel SDM vol. 3, 19.17.3).
//!
//! The host's clock and kvmclock both take the TSC to be one counter, and firmware does not always
//! leave it so. A starting CPU reads its own TSC before and after it asks for the boot CPU's. If
//! the answer does not lie between the two, a guest could see time go backwards.

use core::fmt;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use hardtack_cpu::{ApicId, Clock, cpuid, msr};

use crate::cpu_registers::{CpuRegisters, ThisCpu};

/// A measurement is this many round trips, or as many as start within `WINDOW` ticks.
const ROUNDS: u32 = 256;
const WINDOW: u64 = 1 << 22;
const CORRECTIONS: u32 = 8;

static ALL_AGREE: AtomicBool = AtomicBool::new(true);

/// Whether guests can be promised a TSC that never goes backwards between CPUs.
pub(crate) fn all_agree() -> bool {
    ALL_AGREE.load(Ordering::Relaxed)
}

/// Undoes what the firmware or a kernel added to the boot CPU's TSC. Some CPUs' deadline timers
/// go wrong with an adjustment that is negative or large.
pub(crate) fn reset_adjustment(cpu: &impl CpuRegisters) {
    if cpu.has(cpuid::TSC_ADJUST) {
        cpu.change(msr::TSC_ADJUST, u64::MAX, 0);
    }
}

/// Where a starting CPU asks for the boot CPU's TSC.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Reference {
    is_asked: AtomicBool,
    answer: AtomicU64,
}

impl Reference {
    /// The boot CPU calls this while it waits for the other to start.
    pub fn serve(&self) {
        if self.is_asked.load(Ordering::Acquire) {
            self.answer.store(Clock::ordered_tsc(), Ordering::Relaxed);
            self.is_asked.store(false, Ordering::Release);
        }
    }
}

/// The TSCs of a starting CPU and of the boot CPU.
pub(crate) trait Counters {
    fn own(&self) -> u64;
    fn reference(&self) -> u64;
}

impl Counters for Reference {
    fn own(&self) -> u64 {
        Clock::ordered_tsc()
    }

    /// A boot CPU that stops serving sends INIT, which ends the wait.
    fn reference(&self) -> u64 {
        self.is_asked.store(true, Ordering::Release);
        while self.is_asked.load(Ordering::Acquire) {
            spin_loop();
        }
        self.answer.load(Ordering::Relaxed)
    }
}

/// How far a TSC is ahead of the reference, or None if no difference can be seen.
fn skew(counters: &impl Counters) -> Option<i64> {
    let (start, mut at_least, mut at_most) = (counters.own(), i64::MIN, i64::MAX);
    for _ in 0..ROUNDS {
        let (before, reference, after) = (counters.own(), counters.reference(), counters.own());
        at_least = at_least.max(before.wrapping_sub(reference).cast_signed());
        at_most = at_most.min(after.wrapping_sub(reference).cast_signed());
        if after.wrapping_sub(start) > WINDOW {
            break;
        }
    }
    (at_least > 0 || at_most < 0).then(|| at_least.midpoint(at_most))
}

/// A summary of some CPUs whose TSC was skewed.
#[derive(Clone, Copy)]
struct Affected {
    first: ApicId,
    count: u32,
    /// The largest skew among them.
    ticks: u64,
}

impl Affected {
    fn add(all: &mut Option<Self>, cpu: ApicId, skew: i64) {
        let this = all.get_or_insert(Self { first: cpu, count: 0, ticks: 0 });
        this.count = this.count.saturating_add(1);
        this.ticks = this.ticks.max(skew.unsigned_abs());
    }
}

impl fmt::Display for Affected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, count, ticks } = self;
        write!(f, "up to {ticks} ticks off on {count} of the CPUs, from APIC ID {}", first.0)
    }
}

/// What has been learnt from the CPUs that have started.
#[derive(Clone, Default)]
pub(crate) struct Synchronizer {
    /// The values of TSC_ADJUST that synchronized a CPU. The CPUs of a package count from one
    /// source and are near enough to see a tiny difference, so they must end up with the same one.
    adjustments: heapless::Vec<u64, 16>,
    corrected: Option<Affected>,
    uncorrected: Option<Affected>,
    /// A TSC was set by a write to it, whose delay differs from CPU to CPU.
    is_approximate: bool,
}

impl Synchronizer {
    /// Synchronizes the TSC of this CPU, whose APIC ID is `id`.
    pub fn join_here(&mut self, id: ApicId, reference: &Reference) {
        self.join(id, &ThisCpu, reference);
        ALL_AGREE.store(self.agree(), Ordering::Relaxed);
    }

    fn agree(&self) -> bool {
        self.uncorrected.is_none() && !self.is_approximate
    }

    fn join(&mut self, id: ApicId, cpu: &impl CpuRegisters, counters: &impl Counters) {
        let found = skew(counters);
        let left = match cpu.has(cpuid::TSC_ADJUST).then(|| cpu.read(msr::TSC_ADJUST)).flatten() {
            Some(firmwares) => self.adjust(cpu, counters, firmwares),
            None => {
                self.is_approximate |= found.is_some();
                found.and_then(|skew| rewrite(cpu, counters, skew))
            }
        };
        match (found, left) {
            (_, Some(skew)) => Affected::add(&mut self.uncorrected, id, skew),
            (Some(skew), None) => Affected::add(&mut self.corrected, id, skew),
            (None, None) => {}
        }
    }

    /// Tries the boot CPU's adjustment, those of other CPUs and the firmware's, and then finds a
    /// new one by measuring. Returns the skew that is left.
    fn adjust(
        &mut self,
        cpu: &impl CpuRegisters,
        counters: &impl Counters,
        firmwares: u64,
    ) -> Option<i64> {
        let skew_with = |adjustment| {
            cpu.change(msr::TSC_ADJUST, u64::MAX, adjustment);
            skew(counters)
        };
        skew_with(0)?;
        self.adjustments.iter().try_for_each(|&known| skew_with(known).map(drop))?;
        let (mut adjustment, mut left) = (firmwares, skew_with(firmwares));
        for _ in 0..CORRECTIONS {
            let Some(skew) = left else { break };
            adjustment = adjustment.wrapping_sub(skew.cast_unsigned());
            left = skew_with(adjustment);
        }
        if left.is_none() {
            let _more_packages_than_any_machine_has = self.adjustments.push(adjustment);
        }
        left
    }

    /// Prints a line of the banner for each kind of finding.
    pub fn report(&self, mut say: impl FnMut(fmt::Arguments)) {
        if let Some(corrected) = self.corrected {
            say(format_args!("TSC: corrected where it was {corrected}"));
        }
        if let Some(uncorrected) = self.uncorrected {
            say(format_args!("TSC: still {uncorrected}"));
        }
        if !self.agree() {
            say(format_args!("TSC: guests are told not to rely on it: update the firmware"));
        }
    }
}

/// Sets a TSC that is `ahead` and has no TSC_ADJUST. Returns the skew that is left.
fn rewrite(cpu: &impl CpuRegisters, counters: &impl Counters, mut ahead: i64) -> Option<i64> {
    // The ticks that pass between the read and the write, which the next measurement shows.
    let mut delay = 0i64;
    for _ in 0..CORRECTIONS {
        cpu.write(msr::TSC, counters.own().wrapping_add_signed(delay.wrapping_sub(ahead)));
        ahead = skew(counters)?;
        delay = delay.wrapping_sub(ahead);
    }
    Some(ahead)
}

#[cfg(test)]
mod tests;
