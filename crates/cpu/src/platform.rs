//! What the run loop needs of the machine.

use core::sync::atomic::AtomicBool;

use hardtack_types::{Instant, Vector};

use crate::Clock;
use crate::direct::{ApicTimerInfo, SavedApic};

/// The APIC ID of a host CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApicId(pub u32);

/// One host CPU's timer and interrupts. The host runs with interrupts disabled, except inside
/// [`Platform::take_interrupts`], [`Platform::sleep`] and [`Vcpu::run`](crate::Vcpu::run). Any
/// interrupt ends the last two.
pub trait Platform {
    /// The machine's clock.
    fn clock(&self) -> &Clock;

    /// Arms this CPU's one-shot timer for `deadline`, replacing the previous one. The interrupt may
    /// come early; the caller then arms it again.
    fn set_timer(&mut self, deadline: Instant);

    /// Halts until an interrupt, which may be pending already.
    fn sleep(&mut self);

    /// Services pending interrupts, without waiting for any.
    fn take_interrupts(&mut self);

    /// Sends a wake-up IPI to `cpu`, which may be this one.
    fn kick(&self, cpu: ApicId);

    /// Sends `cpu` the [notification](crate::PostedInterruptDescriptor::NOTIFICATION) of a posted
    /// interrupt.
    fn notify(&self, cpu: ApicId);

    /// Records this CPU's heartbeat for the lockup detector, which interrupts a CPU that has been
    /// silent for long.
    fn beat(&self);

    /// Records this CPU's heartbeat, and runs the lockup check if it is due.
    fn keep_watch(&self, now: Instant);

    /// Fresh random bytes.
    fn entropy(&mut self) -> [u8; 32];

    /// Runs the host's machine-check handler, for a #MC that was reported as a VM exit.
    fn machine_check(&mut self);

    /// Whether no CPU's TSC can be seen to lag behind another's. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn tscs_agree(&self) -> bool {
        true
    }

    /// Reads the TSC. A test's platform has its own. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline(always)]
    fn read_tsc(&self) -> u64 {
        Clock::tsc()
    }

    /// The time on the machine's clock. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline(always)]
    fn host_time(&self) -> Instant {
        self.clock().at(self.read_tsc())
    }

    /// Gives this CPU's APIC to a guest for [direct interrupts](crate::direct), unless that has been
    /// done. From then on [`Platform::kick`] reaches this CPU by NMI, and the host must not use its
    /// timer or take its interrupts. Internal to Hardtack's crates, as are the methods below.
    #[doc(hidden)]
    fn lend_apic(&mut self) -> ApicTimerInfo {
        ApicTimerInfo::default()
    }

    /// Stops the lent APIC's timer, and drops all that it has requested and in service.
    #[doc(hidden)]
    fn reset_lent_apic(&mut self) {}

    /// Reads the lent APIC's state.
    #[doc(hidden)]
    fn save_lent_apic(&self) -> SavedApic {
        SavedApic::default()
    }

    /// Gives that to a lent APIC that has been reset, and then given its timer's LVT entry.
    #[doc(hidden)]
    fn restore_lent_apic(&mut self, _saved: &SavedApic) {}

    /// Reads an MSR of the lent APIC.
    #[doc(hidden)]
    fn read_lent_apic(&self, _msr: u32) -> u64 {
        0
    }

    /// Writes one that a guest may be given, or the guest's part of the timer's LVT entry or the SVR.
    #[doc(hidden)]
    fn write_lent_apic(&self, _msr: u32, _value: u64) {}

    /// Raises a guest's `vector` on `cpu`, if that has lent its APIC.
    #[doc(hidden)]
    fn raise(&self, _cpu: ApicId, _vector: Vector) {}

    /// On a CPU that has lent its APIC: halts until an NMI, unless `bell` is set.
    #[doc(hidden)]
    fn wait_for_nmi(&mut self, _bell: &AtomicBool) {}
}
