//! What the handlers of exits work with.

use core::time::Duration;

use hardtack_cpu::spec::{gpr, rflags};
use hardtack_cpu::{Exception, Platform, Vcpu};
use hardtack_types::{Instant, join32, low32};

use super::state::VcpuState;
use crate::lifecycle::CrashInfo;
use crate::machine::bus::Bus;
use crate::stop_reason::StopReason;

/// How long the guest runs before the host gets back to deferred work.
pub(super) const WORK_INTERVAL: Duration = Duration::from_micros(100);

/// A vCPU on its CPU.
pub(super) struct ExitContext<'a, V, P> {
    pub vcpu: &'a mut V,
    pub state: &'a mut VcpuState,
    pub platform: &'a mut P,
}

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// A copy for a call that is not inlined, which lets the original stay in registers.
    #[inline(always)]
    pub fn reborrow(&mut self) -> ExitContext<'_, V, P> {
        ExitContext { vcpu: self.vcpu, state: self.state, platform: self.platform }
    }

    #[inline(always)]
    pub fn bus(&mut self) -> Bus<'_, P> {
        Bus { state: &mut self.state.bus, platform: self.platform }
    }

    /// The time on the guest's clock.
    #[inline(always)]
    pub fn now(&self) -> Instant {
        self.state.bus.clock.at(self.platform.read_tsc())
    }

    /// Arms the CPU's timer for the APIC's deadline or the outer loop's, whichever is first.
    #[inline(always)]
    pub fn set_timer(&mut self) {
        let due = self.state.to_host_time(self.state.lapic.deadline()).min(self.state.outer_due);
        if let Some(delegation) = self.state.delegation() {
            return delegation.set_alarm(self.state.index, due, self.platform);
        }
        if !self.vcpu.has_timer() {
            return self.platform.set_timer(due);
        }
        // The host's timer stays as the last halt left it, as the next may want the same.
        self.vcpu.set_timer((due != Instant::NEVER).then(|| {
            let (clock, tsc) = (self.platform.clock(), self.platform.read_tsc());
            tsc.saturating_add(clock.ticks(due.as_nanos().saturating_sub(clock.at(tsc).as_nanos())))
        }));
    }

    #[inline]
    pub fn takes_interrupts(&mut self) -> bool {
        self.vcpu.rflags() & rflags::IF != 0
    }

    /// Stops the guest. This vCPU's own doorbell rings with the others, so it does not enter again.
    #[cold]
    pub fn stop(&mut self, reason: StopReason) {
        let VcpuState { guest, index, history, .. } = *self.state;
        let crash =
            (!reason.is_orderly()).then(|| CrashInfo { index, state: self.vcpu.state(), history });
        guest.lifecycle.stop(&guest.machine, self.platform, reason, crash);
    }

    /// Stops the guest if a device says so.
    #[inline]
    pub fn stop_on_error(&mut self, result: Result<(), StopReason>) {
        if let Err(reason) = result {
            self.stop(reason);
        }
    }

    /// For an instruction that cannot be emulated. Nothing that a process does may stop its guest.
    pub fn fail_emulation(&mut self, reason: StopReason) {
        match self.vcpu.privilege() {
            0 => self.stop(reason),
            _ => self.vcpu.raise(Exception::InvalidOpcode),
        }
    }

    /// Ends the instruction if it was `allowed`, and gives it a #GP if not.
    #[inline]
    pub fn finish(&mut self, allowed: bool) {
        if allowed { self.vcpu.skip() } else { self.vcpu.raise(Exception::GeneralProtection) }
    }

    /// ECX, and EDX:EAX.
    #[inline]
    pub fn selector_and_value(&mut self) -> (u32, u64) {
        let registers = self.vcpu.registers();
        let value = join32(low32(registers[gpr::RDX]), low32(registers[gpr::RAX]));
        (low32(registers[gpr::RCX]), value)
    }
}
