//! `rdmsr` and `wrmsr`. A register that is not named here or in the policy is a #GP.

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Platform, Vcpu, cpuid, msr};
use hardtack_types::{high32, low32};

use super::Run;
use crate::policy::control;

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    pub(super) fn read_msr(&mut self) {
        let (number, _) = self.selector_and_value();
        let value = self.msr_value(number);
        if let Some(value) = value {
            let registers = self.vcpu.registers();
            (registers[gpr::RDX], registers[gpr::RAX]) =
                (high32(value).into(), low32(value).into());
        } else if self.may_trace() {
            defmt::info!("{=str}: #GP reading MSR {=u32:#x}", self.model.guest.config.name, number);
        }
        self.finish(value.is_some());
    }

    pub(super) fn write_msr(&mut self) {
        let (number, value) = self.selector_and_value();
        let allowed = self.set_msr(number, value).is_some();
        if !allowed && self.may_trace() {
            defmt::info!("{=str}: #GP writing MSR {=u32:#x}", self.model.guest.config.name, number);
        }
        self.finish(allowed);
    }

    fn may_trace(&mut self) -> bool {
        self.model
            .traces_left
            .checked_sub(1)
            .inspect(|&left| self.model.traces_left = left)
            .is_some()
    }

    fn msr_value(&mut self, number: u32) -> Option<u64> {
        let model = &mut *self.model;
        Some(match number {
            msr::X2APIC_FIRST..=msr::X2APIC_LAST => {
                model.lapic.read_msr(number, model.clock.at(self.platform.read_tsc())).ok()?
            }
            msr::APIC_BASE => model.lapic.base(),
            msr::TSC_DEADLINE => model.lapic.tsc_deadline(model.clock.at(self.platform.read_tsc())),
            msr::TSC => self.platform.read_tsc().wrapping_add(model.tsc_offset),
            msr::EFER => self.vcpu.paging().efer,
            msr::PAT => self.vcpu.pat(),
            msr::XSS if model.cpuid.has(cpuid::XSAVES) => 0,
            msr::ARCH_CAPABILITIES => model.arch_capabilities?,
            msr::MICROCODE_REVISION => model.microcode_revision,
            _ => return model.msrs.read(number).or_else(|| model.paravirt.read_msr(number)),
        })
    }

    fn set_msr(&mut self, number: u32, value: u64) -> Option<()> {
        let model = &mut *self.model;
        match number {
            msr::X2APIC_FIRST..=msr::X2APIC_LAST => {
                let effect = model
                    .lapic
                    .write_msr(number, value, model.clock.at(self.platform.read_tsc()))
                    .ok()?;
                self.apic_written(effect);
            }
            msr::APIC_BASE => {
                let effect = model.lapic.set_base(value).ok()?;
                self.apic_written(effect);
            }
            msr::TSC_DEADLINE => self.set_tsc_deadline(value),
            msr::TSC => {
                model.tsc_offset = value.wrapping_sub(self.platform.read_tsc());
                self.vcpu.set_tsc_offset(model.tsc_offset);
                self.publish_time();
            }
            msr::EFER if control::allows_efer(&model.cpuid, self.vcpu.paging(), value) => {
                self.vcpu.set_efer(value);
            }
            msr::PAT if control::allows_pat(value) => self.vcpu.set_pat(value),
            msr::XSS if value == 0 && model.cpuid.has(cpuid::XSAVES) => {}
            // Intel's way to read the revision begins with a write.
            msr::MICROCODE_REVISION => {}
            _ => {
                return model
                    .msrs
                    .write(number, value)
                    .or_else(|| self.write_paravirt_msr(number, value));
            }
        }
        Some(())
    }
}
