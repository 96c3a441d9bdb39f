//! `rdmsr` and `wrmsr`. A register that is not named here or in the policy is a #GP.

use hardtack_cpu::direct::x2apic;
use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Platform, Vcpu, cpuid, msr};
use hardtack_types::{high32, low32};

use super::context::ExitContext;
use crate::policy::control;

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    pub(super) fn read_msr(&mut self) {
        let (number, _) = self.selector_and_value();
        let value = self.msr_value(number);
        if let Some(value) = value {
            let registers = self.vcpu.registers();
            (registers[gpr::RDX], registers[gpr::RAX]) =
                (high32(value).into(), low32(value).into());
        } else if self.may_trace() {
            let name = &self.state.guest.machine.config.name;
            defmt::info!("{=str}: #GP reading MSR {=u32:#x}", name, number);
        }
        self.finish(value.is_some());
    }

    pub(super) fn write_msr(&mut self) {
        let (number, value) = self.selector_and_value();
        let allowed = self.set_msr(number, value).is_some();
        if !allowed && self.may_trace() {
            let name = &self.state.guest.machine.config.name;
            defmt::info!("{=str}: #GP writing MSR {=u32:#x}", name, number);
        }
        self.finish(allowed);
    }

    /// A guest can probe MSRs without end, so only the first few of a boot are traced.
    fn may_trace(&mut self) -> bool {
        let left = self.state.traces_left;
        self.state.traces_left = left.saturating_sub(1);
        left != 0
    }

    fn msr_value(&mut self, number: u32) -> Option<u64> {
        let (now, state) = (self.now(), &mut *self.state);
        Some(match number {
            msr::X2APIC_FIRST..=msr::X2APIC_LAST => state.lapic.read_msr(number, now).ok()?,
            msr::APIC_BASE => state.lapic.base(),
            msr::TSC_DEADLINE if state.is_direct() => self.direct_deadline()?,
            msr::TSC_DEADLINE => state.lapic.tsc_deadline(now),
            msr::TSC => self.platform.read_tsc().wrapping_add(state.tsc_offset),
            msr::TSC_ADJUST if state.has_tsc_adjust() => {
                state.tsc_offset.wrapping_sub(state.initial_tsc_offset())
            }
            msr::EFER => self.vcpu.paging().efer,
            msr::PAT => self.vcpu.pat(),
            msr::XSS if state.cpuid.has(cpuid::XSAVES) => 0,
            msr::ARCH_CAPABILITIES => state.arch_capabilities?,
            msr::MICROCODE_REVISION => state.microcode_revision,
            _ => return state.msrs.read(number).or_else(|| state.paravirt.read_msr(number)),
        })
    }

    fn set_msr(&mut self, number: u32, value: u64) -> Option<()> {
        let (now, state) = (self.now(), &mut *self.state);
        match number {
            x2apic::EOI if state.is_direct() && state.lapic.is_x2apic() && value == 0 => {
                self.end_direct_interrupt();
            }
            msr::X2APIC_FIRST..=msr::X2APIC_LAST => {
                let effect = state.lapic.write_msr(number, value, now).ok()?;
                self.apic_written(effect);
            }
            msr::APIC_BASE => {
                let effect = state.lapic.set_base(value).ok()?;
                if !state.lapic.is_present() {
                    self.reset_direct_apic();
                }
                self.apic_written(effect);
            }
            msr::TSC_DEADLINE if state.is_direct() => self.set_direct_deadline(value)?,
            msr::TSC_DEADLINE => self.set_tsc_deadline(value),
            msr::TSC => self.set_tsc_offset(value.wrapping_sub(self.platform.read_tsc())),
            // It is the sum of all that the guest has added to its TSC, by either register.
            msr::TSC_ADJUST if state.has_tsc_adjust() => {
                self.set_tsc_offset(value.wrapping_add(self.state.initial_tsc_offset()));
            }
            msr::EFER if control::allows_efer(&state.cpuid, self.vcpu.paging(), value) => {
                self.vcpu.set_efer(value);
            }
            msr::PAT if control::allows_pat(value) => self.vcpu.set_pat(value),
            msr::XSS if value == 0 && state.cpuid.has(cpuid::XSAVES) => {}
            // Intel's way to read the revision begins with a write.
            msr::MICROCODE_REVISION => {}
            _ => {
                return state
                    .msrs
                    .write(number, value)
                    .or_else(|| self.write_paravirt_msr(number, value));
            }
        }
        Some(())
    }

    /// Moves the guest's TSC. kvmclock must not move with it, and an armed deadline is still a
    /// value of the TSC, which now comes at another time.
    fn set_tsc_offset(&mut self, offset: u64) {
        let now = self.now();
        self.state.lapic.advance(now);
        let direct = self.state.is_direct().then(|| self.direct_deadline()).flatten();
        self.state.tsc_offset = offset;
        self.vcpu.set_tsc_offset(offset);
        self.set_tsc_deadline(self.state.lapic.tsc_deadline(now));
        direct.filter(|&deadline| deadline != 0).and_then(|it| self.set_direct_deadline(it));
        self.publish_time();
    }
}
