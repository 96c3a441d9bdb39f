//! The inner loop's share of exits: the frequent ones that need no PCI device.

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Clock, Exit, Platform, PortAccess, Vcpu, msr};
use hardtack_types::{Instant, low32};
use hardtack_vdev::lapic::Effect;

use super::{Model, Run};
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
        |vcpu, exit| Run { vcpu, model, platform }.handle_quickly::<H>(exit),
    )
}

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Returns what is left for the outer loop. [`Exit::HostEvent`] asks only that it look around.
    #[inline(always)]
    fn handle_quickly<H: Hypercalls>(&mut self, exit: Exit) -> Option<Exit> {
        self.model.trail.record(&exit, self.vcpu, self.model.tally);
        self.platform.beat();
        match exit {
            Exit::Cpuid => self.cpuid(),
            Exit::Hypercall if self.hypercall_quickly::<H>() => {}
            Exit::Port(PortAccess { port, width, write: false, string: false })
                if !self.model.offering_extint =>
            {
                let due = self.model.chipset_due;
                let Some(value) = self.read_polled_port(port, width) else { return Some(exit) };
                self.finish_input(width, value);
                if self.model.peer.waker.bell.is_ringing() || self.model.chipset_due < due {
                    return Some(Exit::HostEvent);
                }
            }
            Exit::WriteMsr if !self.model.offering_extint => return self.write_msr_quickly(),
            Exit::Timer if self.vcpu.has_timer() && self.expire_quickly() => {}
            Exit::Halt if !self.model.offering_extint && self.wake_at_once() => {}
            _ => return Some(exit),
        }
        None
    }

    /// Returns whether the timer was only the APIC's, and has been seen to.
    #[inline(never)]
    fn expire_quickly(&mut self) -> bool {
        if self.model.offering_extint {
            return false;
        }
        self.acknowledge_apic();
        let now = self.model.clock.now();
        self.model.lapic.advance(now);
        // A timer that runs on could keep the host's interrupts out, which rank below it.
        let runs_on = self.model.lapic.deadline() != Instant::NEVER;
        if runs_on || self.model.on_host(now) >= self.model.outer_due {
            return false;
        }
        self.set_timer();
        let offered = self.offer_apic();
        self.spare_exits(offered);
        true
    }

    /// Ends a `sti; hlt` if an interrupt is waiting, and returns whether one is.
    #[inline(never)]
    fn wake_at_once(&mut self) -> bool {
        if !self.takes_interrupts() {
            return false;
        }
        self.acknowledge_apic();
        if !self.offer_apic() {
            return false;
        }
        self.spare_exits(true);
        self.vcpu.skip();
        true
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
    #[inline(never)]
    fn write_msr_quickly(&mut self) -> Option<Exit> {
        let (number, value) = self.selector_and_value();
        self.acknowledge_apic();
        let mut look_around = false;
        if number == msr::TSC_DEADLINE {
            self.set_tsc_deadline(value);
            self.set_timer();
        } else {
            match self.model.lapic.write_fast_msr(number, value) {
                None => return Some(Exit::WriteMsr),
                Some(Effect::None) => {}
                Some(effect) => {
                    self.apply(effect);
                    let mail = self.model.peer.waker.bell.is_ringing();
                    look_around = mail || !matches!(effect, Effect::Send(_));
                }
            }
        }
        self.vcpu.skip();
        let offered = self.offer_apic();
        self.spare_exits(offered);
        look_around.then_some(Exit::HostEvent)
    }

    #[inline(always)]
    pub(super) fn set_tsc_deadline(&mut self, value: u64) {
        let (clock, tsc) = (&self.model.clock, Clock::tsc());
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
