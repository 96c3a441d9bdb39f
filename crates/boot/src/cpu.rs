//! One host CPU: the state that all of them share, and its timer.

use core::arch::asm;
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_cpu::spec::{PAT_RESET, cr0, cr4, dr7, efer};
use hardtack_cpu::{ApicId, Clock, Platform, cpuid, msr};
use hardtack_types::Instant;

use crate::apic::LocalApic;
use crate::roster::Entry;
use crate::vigil::{self, Pulse};
use crate::{entropy, traps};

const LFENCE_SERIALIZES: u64 = 1 << 1;

pub(crate) fn read_cr4() -> u64 {
    let value;
    // SAFETY: reading it has no effect.
    unsafe { asm!("mov {}, cr4", out(reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// Gives this CPU the tables and control registers that every host CPU has, whatever ran before.
pub(crate) fn prepare() {
    traps::install();
    let cr0 = cr0::PE | cr0::MP | cr0::ET | cr0::NE | cr0::WP | cr0::PG;
    // The depth of paging cannot change while paging is on.
    let cr4 = cr4::PAE | cr4::MCE | read_cr4() & cr4::LA57;
    // SAFETY: the page tables in use mean the same with these values. Clearing CR4.PGE also drops
    // a previous kernel's global mappings.
    unsafe {
        asm!("mov cr4, {}", "mov cr0, {}", "mov dr7, {}", in(reg) cr4, in(reg) cr0, in(reg) dr7::RESET);
        msr::try_write(msr::EFER, efer::LME | efer::LMA | efer::NXE);
        msr::write(msr::PAT, PAT_RESET);
        if cpuid::is_amd(&cpuid::host) && !cpuid::LFENCE_SERIALIZES.here() {
            // Without it, guests see the TSC step back between CPUs.
            msr::try_set(msr::AMD_DE_CFG, LFENCE_SERIALIZES);
        }
        for control in traps::banks() {
            msr::try_write(control, u64::MAX);
        }
    }
}

/// Spins until `done`, and returns whether that came within `limit`.
pub(crate) fn wait(clock: &Clock, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = clock.now().after(limit);
    while clock.now() < deadline {
        if done() {
            return true;
        }
        core::hint::spin_loop();
    }
    done()
}

/// The machine's clocks.
#[derive(Clone, Copy)]
pub(crate) struct Clocks {
    pub tsc: Clock,
    /// The APIC timer's rate, where there is no TSC-deadline mode.
    pub one_shot: Option<Clock>,
}

/// The CPU that holds this value.
pub struct Cpu {
    apic: LocalApic,
    clocks: Clocks,
    /// What the timer was last set to, and the TSC up to which it has surely not fired.
    deadline: Instant,
    running_until: u64,
    pulse: &'static Pulse,
}

impl Cpu {
    pub(crate) fn new(apic: LocalApic, clocks: Clocks) -> Self {
        apic.start_timer(clocks.one_shot.is_none());
        Self {
            apic,
            clocks,
            deadline: Instant::NEVER,
            running_until: 0,
            pulse: &Entry::here().pulse,
        }
    }

    /// Says whether it [beats](Platform::beat), and may be held to that.
    pub fn set_on_duty(&self, on_duty: bool) {
        self.pulse.on_duty.store(on_duty, Ordering::Relaxed);
    }

    /// Spins until `done`, and returns whether that came within `limit`.
    pub fn wait(&self, limit: Duration, done: impl FnMut() -> bool) -> bool {
        wait(self.clock(), limit, done)
    }
}

impl Platform for Cpu {
    #[inline]
    fn clock(&self) -> &Clock {
        &self.clocks.tsc
    }

    #[inline]
    fn set_timer(&mut self, deadline: Instant) {
        let (clock, tsc) = (&self.clocks.tsc, Clock::tsc());
        if deadline == self.deadline && tsc < self.running_until {
            return;
        }
        let wanted = deadline != Instant::NEVER;
        let left = deadline.as_nanos().saturating_sub(clock.at(tsc).as_nanos());
        let mut ticks = clock.ticks(left);
        if let Some(timer) = &self.clocks.one_shot {
            let count = u32::try_from(timer.ticks(left)).unwrap_or(u32::MAX);
            self.apic.set_count(if wanted { count } else { 0 });
            // Its rate is only measured, so allow for it being a few percent fast.
            ticks = clock.ticks(timer.nanos(count.into()));
            ticks = ticks.saturating_sub(ticks / 16);
        } else {
            let at = if wanted { tsc.saturating_add(ticks) } else { 0 };
            // SAFETY: the CPU has this mode, or `one_shot` would have been measured.
            unsafe { msr::write(msr::TSC_DEADLINE, at) };
        }
        self.deadline = deadline;
        self.running_until = if wanted { tsc.saturating_add(ticks) } else { u64::MAX };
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
        self.apic.kick(cpu);
    }

    #[inline]
    fn notify(&self, cpu: ApicId) {
        self.apic.notify(cpu);
    }

    #[inline(always)]
    fn beat(&self) {
        self.pulse.beat();
    }

    #[inline]
    fn keep_watch(&self, now: Instant) {
        self.beat();
        if now >= vigil::next_look() {
            vigil::look(now);
        }
    }

    fn entropy(&mut self) -> [u8; 32] {
        entropy::gather()
    }

    fn machine_check(&mut self) {
        traps::machine_check()
    }
}
