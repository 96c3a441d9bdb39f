//! The direct profile, in which the guest has its CPU's own APIC.
//!
//! Without external-interrupt exiting, the guest's RFLAGS.IF masks physical interrupts, and without
//! the TPR shadow or CR8 exiting its CR8 is the physical TPR. NMIs still exit. With virtual NMIs a
//! guest cannot block them, so the profile needs those.

use hardtack_cpu::Vcpu;
use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::rflags;
use x86::vmx::vmcs::guest;

use crate::VmxVcpu;
use crate::features::{Controls, Feature};
use crate::instructions::{vmread, vmwrite};
use crate::spec::{Pin, Primary, activity};
use crate::vmcs::Field;

/// The features that would stand between the guest and the APIC.
pub(crate) const UNUSED: Feature = Feature::TPR_SHADOW
    .union(Feature::VIRTUAL_INTERRUPTS)
    .union(Feature::POSTED)
    .union(Feature::TIMER);

/// The controls that the profile clears, always or at times.
pub(crate) const PIN: u32 = Pin::EXTERNAL_INTERRUPT_EXITING.bits();
pub(crate) const PRIMARY: u32 = CR8_EXITING | Primary::HLT_EXITING.bits();
const CR8_EXITING: u32 = Primary::CR8_LOAD_EXITING.union(Primary::CR8_STORE_EXITING).bits();

pub(crate) fn relax(controls: &mut Controls) {
    controls.pin &= !PIN;
    controls.primary &= !CR8_EXITING;
}

impl VmxVcpu {
    #[cold]
    pub(crate) fn change_direct_access(&mut self, access: DirectAccess) {
        self.direct = Some(access);
        access.msrs().for_each(|(msr, is_open)| self.msr_bitmap.set_allowed(msr, is_open));
        self.vmcs.set_bits(Field::Primary, Primary::HLT_EXITING.bits(), !access.halt);
    }

    /// After an exit: ends a halt that the exit came in. Returns whether that had interrupts off, in
    /// which case it is made to look like the exit of a `hlt` that has no length.
    ///
    /// # Safety
    /// The VMCS must be current.
    #[inline(always)]
    pub(crate) unsafe fn end_halt(&mut self) -> bool {
        if vmread(guest::ACTIVITY_STATE) != activity::HLT {
            return false;
        }
        // SAFETY: the caller's promise.
        unsafe { vmwrite(guest::ACTIVITY_STATE, activity::ACTIVE) };
        self.vmcs.set_cached(Field::InstructionLength, 0);
        self.rflags() & rflags::IF == 0
    }
}

#[cfg(test)]
mod tests {
    use hardtack_cpu::Reset;
    use x86::vmx::vmcs::control;

    use super::*;
    use crate::model::{Model, long_mode};
    use crate::spec::{Secondary, exit};

    fn direct() -> Model {
        let mut model = Model::new("posted-interrupts");
        model.vcpu.direct = Some(DirectAccess::default());
        model.reset(Reset::PowerOn, &long_mode());
        model
    }

    fn open_x2apic_msrs(model: &Model) -> [usize; 2] {
        model.vcpu.msr_bitmap.open().map(|msrs| msrs.iter().filter(|&msr| msr >> 8 == 8).count())
    }

    #[test]
    fn only_the_direct_profile_opens_anything_and_a_reset_closes_it() {
        let mut model = Model::new("");
        model.vcpu.set_direct_access(DirectAccess::ALL);
        assert_eq!((open_x2apic_msrs(&model), model.has(Primary::HLT_EXITING)), ([0; 2], true));

        let mut model = direct();
        model.vcpu.set_direct_access(DirectAccess::ALL);
        assert_eq!((open_x2apic_msrs(&model), model.has(Primary::HLT_EXITING)), ([23; 2], false));
        model.reset(Reset::Init, &long_mode());
        assert_eq!((open_x2apic_msrs(&model), model.has(Primary::HLT_EXITING)), ([0; 2], true));
    }

    #[test]
    fn nmis_exit_and_nothing_virtualizes_the_apic() {
        let fields = direct().enter();
        let nmis = Pin::NMI_EXITING | Pin::VIRTUAL_NMIS;
        assert_eq!(fields[&control::PINBASED_EXEC_CONTROLS] & 0xe9, nmis.bits().into());
        let shadow = u64::from(Primary::USE_TPR_SHADOW.bits() | CR8_EXITING);
        assert_eq!(fields[&control::PRIMARY_PROCBASED_EXEC_CONTROLS] & shadow, 0);
        let apicv = u64::from(Secondary::VIRTUALIZE_X2APIC.bits());
        assert_eq!(fields[&control::SECONDARY_PROCBASED_EXEC_CONTROLS] & apicv, 0);
    }

    #[test]
    fn an_exit_ends_a_halt_and_reports_one_with_interrupts_off() {
        for (flags, is_reported) in [(2, true), (2 | rflags::IF, false)] {
            let mut model = direct();
            model.exit(exit::INIT, &[(guest::ACTIVITY_STATE, 1), (guest::RFLAGS, flags)]);
            // SAFETY: the model's instructions touch nothing real.
            assert_eq!(unsafe { model.vcpu.end_halt() }, is_reported);
            model.vcpu.skip();
            let fields = model.enter();
            assert_eq!([fields[&guest::ACTIVITY_STATE], fields[&guest::RIP]], [0, 0x5000]);
        }
    }
}
