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
