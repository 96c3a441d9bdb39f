//! One host CPU: its initial control registers and MSRs, and the [`Platform`] that tasks run on.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use hardtack_cpu::direct::{ApicTimerInfo, SavedApic, x2apic};
use hardtack_cpu::spec::{PAT_RESET, cr0, cr4, dr7, efer};
use hardtack_cpu::{ApicId, Clock, Platform, cpuid, msr};
use hardtack_types::{Instant, Vector};

use crate::apic::LocalApic;
use crate::cpu_registers::{CpuRegisters, ThisCpu};
use crate::heartbeat::Heartbeat;
use crate::percpu::PerCpu;
use crate::timer::{ApicTimer, Clocks, Timer};
use crate::wait::wait;
use crate::{
    calibrate, entropy, errata, lent_apic, lockup_detector, mce, msr_reset, nmi_kick, traps, tsc,
};

const LFENCE_SERIALIZES: u64 = 1 << 1;
/// As at reset, but that entry 1 is write-combining, as address spaces expect.
const PAT: u64 = PAT_RESET & !0xff00 | 0x0100;

/// This CPU's CR4.
pub fn read_cr4() -> u64 {
    let value;
    // SAFETY: reading it has no effect.
    unsafe { asm!("mov {}, cr4", out(reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// Gives this CPU the tables and control registers that every host CPU has, whatever ran before.
pub fn prepare_cpu() {
    traps::install();
    let cr0 = cr0::PE | cr0::MP | cr0::ET | cr0::NE | cr0::WP | cr0::PG;
    // The depth of paging cannot change while paging is on.
    let cr4 = cr4::PAE | cr4::MCE | read_cr4() & cr4::LA57;
    // SAFETY: the page tables in use mean the same with these values. Clearing CR4.PGE also drops
    // a previous kernel's global mappings.
    unsafe {
        asm!("mov cr4, {}", "mov cr0, {}", "mov dr7, {}", in(reg) cr4, in(reg) cr0, in(reg) dr7::RESET);
        msr::try_write(msr::EFER, efer::LME | efer::LMA | efer::NXE);
        msr::write(msr::PAT, PAT);
    }
    msr_reset::reset(&ThisCpu);
    errata::work_around(&ThisCpu);
    mce::enable(&ThisCpu);
    if cpuid::is_amd(&cpuid::host) && !cpuid::LFENCE_SERIALIZES.here() {
        // Without it, guests see the TSC step back between CPUs.
        ThisCpu.change(msr::AMD_DE_CFG, LFENCE_SERIALIZES, LFENCE_SERIALIZES);
    }
}

/// The host CPU that this value is on: its timer, its heartbeat and its IPIs.
pub struct Cpu {
    timer: Timer<ApicTimer>,
    heartbeat: &'static Heartbeat,
    /// Present while its APIC is a guest's.
    lent: Option<ApicTimerInfo>,
}

impl Cpu {
    pub(crate) fn new(apic: LocalApic, clocks: Clocks) -> Self {
        let PerCpu { local, heartbeat, .. } = PerCpu::here();
        local.install();
        apic.start_timer(clocks.one_shot.is_none());
        let interrupts = &local.timer_interrupts;
        Self { timer: Timer::new(ApicTimer { apic, clocks, interrupts }), heartbeat, lent: None }
    }

    /// Undoes [`Platform::lend_apic`], once nothing sends this CPU a guest's vectors any more.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn reclaim_apic(&mut self) {
        if self.lent.take().is_some() {
            let ApicTimer { apic, clocks, .. } = self.timer.hardware;
            lent_apic::reset();
            apic.reset();
            nmi_kick::set_lent(false);
            *self = Self::new(apic, clocks);
        }
    }

    /// Whether its APIC is a guest's. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_lent_apic(&self) -> bool {
        cfg!(feature = "direct-interrupts") && self.lent.is_some()
    }

    /// Sets whether the lockup detector expects [heartbeats](Platform::beat) from this CPU.
    pub fn set_monitored(&self, is_monitored: bool) {
        self.heartbeat.is_monitored.store(is_monitored, Ordering::Relaxed);
    }

    /// Spins until `done`, and returns whether that came within `limit`.
    pub fn wait(&self, limit: Duration, done: impl FnMut() -> bool) -> bool {
        wait(self.clock(), limit, done)
    }
}

impl Platform for Cpu {
    #[inline]
    fn clock(&self) -> &Clock {
        &self.timer.hardware.clocks.tsc
    }

    #[inline]
    fn set_timer(&mut self, deadline: Instant) {
        self.timer.set(deadline);
    }

    #[inline]
    fn sleep(&mut self) {
        // SAFETY: the handlers keep every register. STI's shadow covers HLT, so an interrupt that
        // is waiting ends the halt instead of slipping in before it.
        unsafe { asm!("sti", "hlt", "cli") };
    }

    #[inline]
    fn take_interrupts(&mut self) {
        // SAFETY: the handlers keep every register. STI's shadow ends after the NOP.
        unsafe { asm!("sti", "nop", "cli") };
    }

    #[inline]
    fn kick(&self, cpu: ApicId) {
        self.timer.hardware.apic.kick(cpu);
    }

    #[inline]
    fn notify(&self, cpu: ApicId) {
        self.timer.hardware.apic.notify(cpu);
    }

    #[inline(always)]
    fn beat(&self) {
        self.heartbeat.beat();
    }

    #[inline]
    fn keep_watch(&self, now: Instant) {
        self.beat();
        if now >= lockup_detector::next_lockup_check() {
            lockup_detector::check(now);
        }
    }

    fn entropy(&mut self) -> [u8; 32] {
        entropy::gather()
    }

    fn machine_check(&mut self) {
        mce::machine_check()
    }

    fn tscs_agree(&self) -> bool {
        tsc::all_agree()
    }

    fn lend_apic(&mut self) -> ApicTimerInfo {
        if self.lent.is_none() && nmi_kick::set_lent(true) {
            let ApicTimer { apic, clocks, .. } = self.timer.hardware;
            lent_apic::write(x2apic::LVT_TIMER, crate::apic::MASKED.into());
            let measured = || calibrate::apic_hz(apic, clocks.tsc.hz());
            let hz = clocks.one_shot.map(|timer| timer.hz()).or_else(measured).unwrap_or(0);
            self.lent = Some(ApicTimerInfo { hz, has_deadline: clocks.one_shot.is_none() });
        }
        self.lent.unwrap_or_default()
    }

    #[inline]
    fn reset_lent_apic(&mut self) {
        if self.has_lent_apic() {
            lent_apic::reset();
        }
    }

    fn save_lent_apic(&self) -> SavedApic {
        self.has_lent_apic().then(lent_apic::save).unwrap_or_default()
    }

    fn restore_lent_apic(&mut self, saved: &SavedApic) {
        if self.has_lent_apic() {
            lent_apic::restore(saved);
        }
    }

    fn read_lent_apic(&self, msr: u32) -> u64 {
        msr::try_read(msr).unwrap_or(0)
    }

    #[inline(always)]
    fn write_lent_apic(&self, msr: u32, value: u64) {
        if self.has_lent_apic() {
            lent_apic::write(msr, value);
        }
    }

    #[inline(always)]
    fn raise(&self, cpu: ApicId, vector: Vector) {
        self.timer.hardware.apic.raise_direct(cpu, vector.0);
    }

    fn wait_for_nmi(&mut self, bell: &AtomicBool) {
        nmi_kick::wait_for_nmi(bell);
    }
}
