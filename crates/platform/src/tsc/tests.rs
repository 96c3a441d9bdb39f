use std::cell::Cell;

use hardtack_cpu::cpuid::Leaf;

use super::*;

/// The ticks that a cache line takes to the boot CPU, and back.
const THERE: u64 = 90;
const BACK: u64 = 150;

/// A CPU beside a boot CPU whose TSC is the true time.
#[derive(Default)]
struct Skewed {
    now: Cell<u64>,
    /// What its TSC is ahead by, before any adjustment.
    offset: Cell<i64>,
    adjustment: Option<Cell<i64>>,
    /// The ticks that are lost at a write to the TSC, or None if that has no effect.
    write_delay: Option<i64>,
    /// It gains a tick in this many.
    drift: Option<u64>,
}

impl Skewed {
    fn adjustable(offset: i64, adjustment: i64) -> Self {
        Self { offset: offset.into(), adjustment: Some(adjustment.into()), ..Self::default() }
    }

    fn ahead(&self) -> i64 {
        let gained = self.drift.map_or(0, |drift| (self.now.get() / drift).cast_signed());
        self.offset.get() + self.adjustment.as_ref().map_or(0, Cell::get) + gained
    }

    fn shows_no_warp(&self) -> bool {
        (-BACK.cast_signed()..=THERE.cast_signed()).contains(&self.ahead())
    }
}

impl Counters for Skewed {
    fn own(&self) -> u64 {
        self.now.get().wrapping_add_signed(self.ahead())
    }

    fn reference(&self) -> u64 {
        // One round trip in two is disturbed.
        let there = self.now.get() + THERE + self.now.get() % 2 * 5000;
        self.now.set(there + BACK + u64::from(there.is_multiple_of(3)));
        there
    }
}

impl CpuRegisters for Skewed {
    fn cpuid(&self, _: u32, _: u32) -> Leaf {
        Leaf {
            ebx: u32::from(self.adjustment.is_some()) << cpuid::TSC_ADJUST.bit,
            ..Leaf::default()
        }
    }

    fn read(&self, msr: u32) -> Option<u64> {
        assert_eq!(msr, msr::TSC_ADJUST);
        Some(self.adjustment.as_ref()?.get().cast_unsigned())
    }

    fn write(&self, msr: u32, value: u64) -> Option<()> {
        match msr {
            msr::TSC_ADJUST => self.adjustment.as_ref()?.set(value.cast_signed()),
            _ => self
                .offset
                .set(value.wrapping_sub(self.now.get()).cast_signed() - self.write_delay?),
        }
        Some(())
    }

    fn load(&self, _: u32, _: &[u8]) {
        unreachable!()
    }
}

/// Whether guests are promised a stable TSC, and the banner's lines.
fn start(cpus: &[Skewed]) -> (bool, Vec<String>) {
    let (mut all, mut lines) = (Synchronizer::default(), Vec::new());
    cpus.iter().zip(1..).for_each(|(cpu, id)| all.join(ApicId(id), cpu, cpu));
    all.report(|line| lines.push(line.to_string()));
    (all.agree(), lines)
}

#[test]
fn cpus_in_step_are_left_alone_and_nothing_is_said() {
    let cpus = [Skewed::adjustable(0, 0), Skewed { write_delay: Some(500), ..Skewed::default() }];
    assert_eq!(start(&cpus), (true, vec![]));
    assert_eq!(cpus.map(|cpu| cpu.ahead()), [0, 0]);
}

#[test]
fn unequal_adjustments_are_equalized_however_small() {
    let cpus = [20, -3_000_000_000, 7000].map(|adjustment| Skewed::adjustable(0, adjustment));
    let (agree, lines) = start(&cpus);
    assert!(agree && lines.len() == 1, "{lines:?}");
    assert!(lines[0].starts_with("TSC: corrected where it was up to 29999999"), "{lines:?}");
    assert!(lines[0].ends_with("off on 2 of the CPUs, from APIC ID 2"), "{lines:?}");
    assert_eq!(cpus.map(|cpu| cpu.ahead()), [0; 3]);
}

#[test]
fn the_cpus_of_a_package_that_started_late_get_one_adjustment() {
    let late = || Skewed::adjustable(-40_000_000, 0);
    let cpus = [late(), Skewed::adjustable(0, 0), Skewed::adjustable(-40_000_000, 55), late()];
    assert!(start(&cpus).0 && cpus.iter().all(Skewed::shows_no_warp));
    let [first, beside_the_boot_cpu, second, third] = cpus.map(|cpu| cpu.ahead());
    assert_eq!([second, third, beside_the_boot_cpu], [first, first, 0]);
}

#[test]
fn an_adjustment_by_which_the_firmware_mended_a_package_is_kept() {
    let cpus = [Skewed::adjustable(-40_000_000, 40_000_000)];
    assert_eq!((start(&cpus), cpus[0].ahead()), ((true, vec![]), 0));
}

#[test]
fn without_tsc_adjust_the_tsc_is_written_and_guests_are_warned() {
    for offset in [1 << 40, -1000] {
        let cpus = [Skewed { offset: offset.into(), write_delay: Some(3000), ..Skewed::default() }];
        let (agree, lines) = start(&cpus);
        assert!(cpus[0].shows_no_warp() && !agree);
        assert!(lines[0].starts_with("TSC: corrected") && lines[1].contains("not to rely on it"));
    }
}

#[test]
fn a_tsc_that_cannot_be_set_or_that_drifts_is_named() {
    for cpu in [
        Skewed { offset: 9000.into(), ..Skewed::default() },
        Skewed { drift: Some(10), ..Skewed::adjustable(0, 0) },
    ] {
        let (agree, lines) = start(&[Skewed::adjustable(0, 0), cpu]);
        assert!(!agree && lines[0].starts_with("TSC: still up to "), "{lines:?}");
        assert!(lines[0].ends_with("on 1 of the CPUs, from APIC ID 2"), "{lines:?}");
    }
}

#[test]
fn the_boot_cpu_loses_its_adjustment() {
    let cpu = Skewed::adjustable(0, -5_000_000);
    reset_adjustment(&cpu);
    assert_eq!(cpu.ahead(), 0);
}
