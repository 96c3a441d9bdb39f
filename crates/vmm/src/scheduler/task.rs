//! What the scheduler runs: vCPUs and host services, each as a task that works in short steps.

use hardtack_cpu::speculation::MitigationPlan;
use hardtack_cpu::{ApicId, Platform};
use hardtack_sync::Doorbell;
use hardtack_types::Instant;

/// The way to wake a task from any CPU.
#[derive(Clone, Copy)]
pub struct Waker {
    /// The task's doorbell.
    pub bell: &'static Doorbell,
    /// The CPU that the task runs on.
    pub cpu: ApicId,
}

impl Waker {
    /// Makes the task run soon, and see all that was posted before.
    #[inline]
    pub fn wake(&self, platform: &impl Platform) {
        if self.bell.ring() {
            platform.kick(self.cpu);
        }
    }
}

/// When a task wants the CPU again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// Now.
    Again,
    /// After the other tasks have had a turn.
    Yield,
    /// At this time, or when its doorbell rings.
    Sleep(Instant),
    /// At this time, even if its doorbell rings before.
    Nap(Instant),
    /// Never.
    Done,
}

/// What a task runs with.
pub struct Context<B, P> {
    /// This CPU's virtualization extension.
    pub backend: B,
    /// This CPU.
    pub platform: P,
    /// This CPU's speculation mitigations.
    pub(crate) plan: MitigationPlan,
    /// Other tasks use this CPU, so return whenever an interrupt may have been taken.
    pub(crate) shared: bool,
    /// The end of the time slice.
    pub(crate) until: Instant,
}

/// Work that runs in short steps, in an address space of its own.
pub trait Task<B, P>: Send {
    /// Does the next step. The task answers its own doorbell.
    fn run(&mut self, context: &mut Context<B, P>) -> Poll;

    /// Saves the guest state that the task leaves in the CPU between steps.
    fn unload(&mut self, _context: &mut Context<B, P>) {}
}
