//! The direct profile, in which the guest has its CPU's own APIC.
//!
//! With V_INTR_MASKING clear, the guest's RFLAGS.IF masks physical interrupts and its CR8 is the
//! physical TPR (15.21.1, 15.21.2). NMIs still exit, and a guest cannot block them: an injected NMI
//! masks no physical one, and CLGI is intercepted.

use hardtack_cpu::direct::DirectAccess;

use crate::SvmVcpu;
use crate::spec::{exit, interrupt};

impl SvmVcpu {
    /// Follows the controls that every vCPU gets at a reset.
    pub(crate) fn init_direct_controls(&mut self) {
        self.vmcb.intercept(exit::INTR, false);
        self.vmcb.intercept(exit::WRITE_CR8, false);
        self.vmcb.set_interrupt_control(self.vmcb.interrupt_control & !interrupt::V_INTR_MASKING);
        self.change_direct_access(DirectAccess::default());
    }

    #[cold]
    pub(crate) fn change_direct_access(&mut self, access: DirectAccess) {
        self.direct = Some(access);
        access.msrs().for_each(|(msr, is_open)| self.permissions.set_allowed(msr, is_open));
        self.vmcb.intercept(exit::HLT, !access.halt);
    }
}

#[cfg(test)]
mod tests {
    use hardtack_cpu::{Reset, State, Vcpu};

    use super::*;
    use crate::exits::INTERCEPTS;
    use crate::model::Model;

    /// The intercepts that are off, and how many of the x2APIC's MSRs are open.
    fn holes(vcpu: &SvmVcpu) -> (Vec<u32>, usize) {
        let all = INTERCEPTS.into_iter().chain([exit::HLT]);
        let open = (0x800..0x900).filter(|&msr| vcpu.permissions.allows(msr));
        (all.filter(|&code| !vcpu.vmcb.intercepts(code)).collect(), open.count())
    }

    #[test]
    fn only_the_direct_profile_opens_anything_and_a_reset_closes_it() {
        let mut model = Model::new(0);
        model.vcpu.set_direct_access(DirectAccess::ALL);
        assert_eq!(holes(&model.vcpu), (vec![], 0));

        model.vcpu.direct = Some(DirectAccess::default());
        for _ in 0..2 {
            model.vcpu.reset(&mut model.cpu, Reset::Init, &State::real_mode(0));
            assert_eq!(holes(&model.vcpu), (vec![exit::WRITE_CR8, exit::INTR], 0));
            model.vcpu.vmcb.mark_clean(!0);
            model.vcpu.set_direct_access(DirectAccess::ALL);
            assert_eq!(holes(&model.vcpu), (vec![exit::WRITE_CR8, exit::INTR, exit::HLT], 23));
            assert_eq!(model.vcpu.vmcb.clean & 1, 0);
        }
    }
}
