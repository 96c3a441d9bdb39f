//! What the run loop needs of the machine.

use hardtack_types::Instant;

use crate::Clock;

/// The address of a host CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApicId(pub u32);

/// One host CPU's timer and interrupts. The host runs with interrupts off, but for inside
/// [`Platform::take_interrupts`], and [`Platform::sleep`] and [`Vcpu::run`](crate::Vcpu::run), which
/// any interrupt ends.
pub trait Platform {
    /// The machine's clock.
    fn clock(&self) -> &Clock;

    /// Interrupts this CPU at `deadline`, instead of at the last one asked for. The interrupt may
    /// come early; the caller then asks again.
    fn set_timer(&mut self, deadline: Instant);

    /// Halts until an interrupt, which may be waiting already.
    fn sleep(&mut self);

    /// Takes the interrupts that are waiting, and no others.
    fn take_interrupts(&mut self);

    /// Interrupts `cpu`, which may be this one.
    fn kick(&self, cpu: ApicId);

    /// Sends `cpu` the [notification](crate::Posted::NOTIFICATION) of a posted interrupt.
    fn notify(&self, cpu: ApicId);

    /// Records this CPU's heartbeat for the lockup detector, which interrupts a CPU that has been
    /// silent for long.
    fn beat(&self);

    /// Records this CPU's heartbeat, and runs the lockup check if it is due.
    fn keep_watch(&self, now: Instant);

    /// Fresh random bytes.
    fn entropy(&mut self) -> [u8; 32];

    /// Runs the host's machine-check handler, for a machine check that came as an exit.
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
}
