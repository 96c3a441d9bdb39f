//! The fast path: an inner loop for the frequent exits that need no attached device.

use hardtack_cpu::direct::x2apic;
use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Exit, Platform, PortAccess, Vcpu, msr};
use hardtack_types::{Instant, low32};
use hardtack_vdev::lapic::Effect;

use super::context::ExitContext;
use super::state::VcpuState;
use crate::exits::ExitRecord;
use crate::hypercall::Hypercalls;
use crate::machine::interrupts::FIRST_VECTOR;

/// Runs the guest until the outer loop is needed. Nothing that this reaches makes an indirect
/// branch, which a test checks in the built image by this function's name.
#[inline(never)]
pub(super) fn run<V: Vcpu, P: Platform, H: Hypercalls>(
    vcpu: &mut V,
    backend: &mut V::Backend,
    state: &mut VcpuState,
    platform: &mut P,
) -> Exit {
    vcpu.run(
        backend,
        #[inline(always)]
        |vcpu, exit| {
            let record = ExitRecord::new(&exit, vcpu);
            let left = ExitContext { vcpu, state, platform }.handle_fastpath::<H>(exit);
            state.history.record(record, state.counters);
            left
        },
    )
}

/// Likewise for a vCPU with direct interrupts, whose one frequent exit is the sending of an IPI.
#[inline(never)]
pub(super) fn run_direct<V: Vcpu, P: Platform, H: Hypercalls>(
    vcpu: &mut V,
    backend: &mut V::Backend,
    state: &mut VcpuState,
    platform: &mut P,
) -> Exit {
    vcpu.run_direct(
        backend,
        state.bus.vcpu.waker.bell.flag(),
        #[inline(always)]
        |vcpu, exit| {
            let record = ExitRecord::new(&exit, vcpu);
            let left = ExitContext { vcpu, state, platform }.handle_direct_fastpath::<H>(exit);
            state.history.record(record, state.counters);
            left
        },
    )
}

/// The exits that may concern the local APIC alone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    WriteMsr,
    Timer,
    Halt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Handled {
    Fully,
    /// The exit is over, but has left work for the outer loop.
    Partly,
    Not,
}

/// Brings the APIC up to date, lets it deal with the exit, and offers what it holds then.
#[inline(never)]
fn apic_fastpath<V: Vcpu, P: Platform>(
    vcpu: &mut V,
    state: &mut VcpuState,
    platform: &mut P,
    cause: Cause,
) -> Handled {
    let mut cx = ExitContext { vcpu, state, platform };
    // The lockup detector sees no other exits of a guest that only computes.
    cx.platform.beat();
    cx.acknowledge_apic();
    let handled = match cause {
        Cause::WriteMsr => cx.write_msr_fastpath(),
        Cause::Timer => cx.timer_fastpath(),
        // `sti; hlt` with an interrupt waiting.
        Cause::Halt if cx.state.lapic.pending().is_some() && cx.takes_interrupts() => {
            Handled::Fully
        }
        Cause::Halt => Handled::Not,
    };
    if handled != Handled::Not {
        if cause != Cause::Timer {
            cx.vcpu.skip();
        }
        let offered = cx.offer_apic();
        cx.arm_apic_assists(offered);
    }
    handled
}

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// Returns what is left for the outer loop. [`Exit::HostEvent`] asks only for a turn of it.
    #[inline(always)]
    fn handle_fastpath<H: Hypercalls>(&mut self, exit: Exit) -> Option<Exit> {
        match exit {
            Exit::Cpuid => self.cpuid(),
            Exit::Hypercall if self.hypercall_fastpath::<H>() => {}
            Exit::Port(PortAccess { port, width, write: false, string: false })
                if !self.state.offering_extint =>
            {
                let due = self.state.bus.pending.chipset_due;
                let Some(value) = self.bus().read_port_fastpath(port, width) else {
                    return Some(exit);
                };
                self.finish_input(width, value);
                if self.state.bus.vcpu.waker.bell.is_ringing()
                    || self.state.bus.pending.chipset_due < due
                {
                    return Some(Exit::HostEvent);
                }
            }
            Exit::WriteMsr | Exit::Timer | Exit::Halt if !self.state.offering_extint => {
                let cause = match exit {
                    Exit::WriteMsr => Cause::WriteMsr,
                    Exit::Halt => Cause::Halt,
                    _ if self.vcpu.has_timer() => Cause::Timer,
                    _ => return Some(exit),
                };
                match apic_fastpath(self.vcpu, self.state, self.platform, cause) {
                    Handled::Fully => {}
                    Handled::Partly => return Some(Exit::HostEvent),
                    Handled::Not => return Some(exit),
                }
            }
            _ => return Some(exit),
        }
        None
    }

    /// An IPI that needs the outer loop rings the doorbell, and so keeps the guest out.
    #[inline(always)]
    fn handle_direct_fastpath<H: Hypercalls>(&mut self, exit: Exit) -> Option<Exit> {
        match exit {
            Exit::Cpuid => self.cpuid(),
            Exit::Hypercall if self.hypercall_fastpath::<H>() => {}
            Exit::WriteMsr if let (x2apic::ICR, value) = self.selector_and_value() => {
                let Some(effect) = self.state.lapic.write_fast_msr(x2apic::ICR, value) else {
                    return Some(exit);
                };
                self.vcpu.skip();
                match effect {
                    Effect::Send(message) if message.vector >= FIRST_VECTOR => {
                        self.bus().router().send(message);
                    }
                    // The software APIC may hold a request now: its own, or an error's.
                    _ => {
                        self.reborrow().apply(effect);
                        return Some(Exit::HostEvent);
                    }
                }
            }
            _ => return Some(exit),
        }
        None
    }

    /// Expires the APIC's timer, if that is all that has come due.
    #[inline(always)]
    fn timer_fastpath(&mut self) -> Handled {
        let now = self.now();
        self.state.lapic.advance(now);
        // A periodic timer could keep the host's interrupts out, which rank below it.
        let is_periodic = self.state.lapic.deadline() != Instant::NEVER;
        if is_periodic || self.state.to_host_time(now) >= self.state.outer_due {
            return Handled::Not;
        }
        self.reborrow().set_timer();
        Handled::Fully
    }

    #[inline(always)]
    pub(super) fn cpuid(&mut self) {
        let registers = self.vcpu.registers();
        let leaf = self.state.cpuid.get(low32(registers[gpr::RAX]), low32(registers[gpr::RCX]));
        registers[gpr::RAX] = leaf.eax.into();
        registers[gpr::RBX] = leaf.ebx.into();
        registers[gpr::RCX] = leaf.ecx.into();
        registers[gpr::RDX] = leaf.edx.into();
        self.vcpu.skip();
    }

    /// EOIs, IPIs and the timer's deadline.
    #[inline(always)]
    fn write_msr_fastpath(&mut self) -> Handled {
        let (number, value) = self.selector_and_value();
        if number == msr::TSC_DEADLINE {
            self.set_tsc_deadline(value);
            self.reborrow().set_timer();
            return Handled::Fully;
        }
        match self.state.lapic.write_fast_msr(number, value) {
            None => Handled::Not,
            Some(Effect::None) => Handled::Fully,
            Some(effect) => {
                self.reborrow().apply(effect);
                let mail = self.state.bus.vcpu.waker.bell.is_ringing();
                if mail || !matches!(effect, Effect::Send(_)) {
                    Handled::Partly
                } else {
                    Handled::Fully
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn set_tsc_deadline(&mut self, value: u64) {
        let (clock, tsc) = (&self.state.bus.clock, self.platform.read_tsc());
        let now = clock.at(tsc);
        // Both conversions round down, and the interrupt must not come early.
        let left = match value.saturating_sub(tsc.wrapping_add(self.state.tsc_offset)) {
            0 => 0,
            ticks => clock.nanos(ticks).saturating_add(2),
        };
        let due = Instant::from_nanos(now.as_nanos().saturating_add(left));
        self.state.lapic.set_tsc_deadline(value, due);
        self.state.lapic.advance(now);
    }
}
