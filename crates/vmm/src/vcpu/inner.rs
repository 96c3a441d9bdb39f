//! The inner loop's share of exits: the frequent ones that need no PCI device.

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Exit, Platform, PortAccess, Vcpu, msr};
use hardtack_types::{Instant, low32};
use hardtack_vdev::lapic::Effect;

use super::{Model, Run};
use crate::exits::Entry;
use crate::hypercall::Hypercalls;

/// Runs the guest until the outer loop is needed. Nothing that this reaches makes an indirect
/// branch, which a test checks in the built image by this function's name.
#[inline(never)]
pub(super) fn run<V: Vcpu, P: Platform, H: Hypercalls>(
    vcpu: &mut V,
    backend: &mut V::Backend,
    model: &mut Model,
    platform: &mut P,
) -> Exit {
    vcpu.run(
        backend,
        #[inline(always)]
        |vcpu, exit| {
            let entry = Entry::new(&exit, vcpu);
            let left = Run { vcpu, model, platform }.handle_quickly::<H>(exit);
            model.trail.record(entry, model.tally);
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
enum Served {
    Wholly,
    /// The exit is over, but has left work for the outer loop.
    Partly,
    Not,
}

/// Brings the APIC up to date, lets it deal with the exit, and offers what it holds then.
#[inline(never)]
fn serve_apic<V: Vcpu, P: Platform>(
    vcpu: &mut V,
    model: &mut Model,
    platform: &mut P,
    cause: Cause,
) -> Served {
    let mut run = Run { vcpu, model, platform };
    // A guest that only computes has no other exits.
    run.platform.beat();
    run.acknowledge_apic();
    let served = match cause {
        Cause::WriteMsr => run.write_msr_quickly(),
        Cause::Timer => run.expire_quickly(),
        // `sti; hlt` with an interrupt waiting.
        Cause::Halt if run.model.lapic.pending().is_some() && run.takes_interrupts() => {
            Served::Wholly
        }
        Cause::Halt => Served::Not,
    };
    if served != Served::Not {
        if cause != Cause::Timer {
            run.vcpu.skip();
        }
        let offered = run.offer_apic();
        run.spare_exits(offered);
    }
    served
}

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Returns what is left for the outer loop. [`Exit::HostEvent`] asks only that it look around.
    #[inline(always)]
    fn handle_quickly<H: Hypercalls>(&mut self, exit: Exit) -> Option<Exit> {
        match exit {
            Exit::Cpuid => self.cpuid(),
            Exit::Hypercall if self.hypercall_quickly::<H>() => {}
            Exit::Port(PortAccess { port, width, write: false, string: false })
                if !self.model.offering_extint =>
            {
                let due = self.model.chipset_due;
                let Some(value) = self.reborrow().read_polled_port(port, width) else {
                    return Some(exit);
                };
                self.finish_input(width, value);
                if self.model.peer.waker.bell.is_ringing() || self.model.chipset_due < due {
                    return Some(Exit::HostEvent);
                }
            }
            Exit::WriteMsr | Exit::Timer | Exit::Halt if !self.model.offering_extint => {
                let cause = match exit {
                    Exit::WriteMsr => Cause::WriteMsr,
                    Exit::Halt => Cause::Halt,
                    _ if self.vcpu.has_timer() => Cause::Timer,
                    _ => return Some(exit),
                };
                match serve_apic(self.vcpu, self.model, self.platform, cause) {
                    Served::Wholly => {}
                    Served::Partly => return Some(Exit::HostEvent),
                    Served::Not => return Some(exit),
                }
            }
            _ => return Some(exit),
        }
        None
    }

    /// Ends the APIC's timer, if that is all that has come due.
    #[inline(always)]
    fn expire_quickly(&mut self) -> Served {
        let now = self.model.clock.at(self.platform.read_tsc());
        self.model.lapic.advance(now);
        // A timer that runs on could keep the host's interrupts out, which rank below it.
        let runs_on = self.model.lapic.deadline() != Instant::NEVER;
        if runs_on || self.model.on_host(now) >= self.model.outer_due {
            return Served::Not;
        }
        self.reborrow().set_timer();
        Served::Wholly
    }

    #[inline(always)]
    pub(super) fn cpuid(&mut self) {
        let registers = self.vcpu.registers();
        let leaf = self.model.cpuid.get(low32(registers[gpr::RAX]), low32(registers[gpr::RCX]));
        registers[gpr::RAX] = leaf.eax.into();
        registers[gpr::RBX] = leaf.ebx.into();
        registers[gpr::RCX] = leaf.ecx.into();
        registers[gpr::RDX] = leaf.edx.into();
        self.vcpu.skip();
    }

    /// EOIs, IPIs and the timer's deadline.
    #[inline(always)]
    fn write_msr_quickly(&mut self) -> Served {
        let (number, value) = self.selector_and_value();
        if number == msr::TSC_DEADLINE {
            self.set_tsc_deadline(value);
            self.reborrow().set_timer();
            return Served::Wholly;
        }
        match self.model.lapic.write_fast_msr(number, value) {
            None => Served::Not,
            Some(Effect::None) => Served::Wholly,
            Some(effect) => {
                self.reborrow().apply(effect);
                let mail = self.model.peer.waker.bell.is_ringing();
                if mail || !matches!(effect, Effect::Send(_)) {
                    Served::Partly
                } else {
                    Served::Wholly
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn set_tsc_deadline(&mut self, value: u64) {
        let (clock, tsc) = (&self.model.clock, self.platform.read_tsc());
        let now = clock.at(tsc);
        // Both conversions round down, and the interrupt must not come early.
        let left = match value.saturating_sub(tsc.wrapping_add(self.model.tsc_offset)) {
            0 => 0,
            ticks => clock.nanos(ticks).saturating_add(2),
        };
        let due = Instant::from_nanos(now.as_nanos().saturating_add(left));
        self.model.lapic.set_tsc_deadline(value, due);
        self.model.lapic.advance(now);
    }
}
