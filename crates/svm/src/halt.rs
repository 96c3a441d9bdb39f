//! Which of the two intercepts for `hlt` is set.
//!
//! The Idle HLT intercept spares `sti; hlt` its exit when a virtual interrupt or NMI is pending.
//! But a pending event that is masked ends no halt, so `cli; hlt` can then stop the CPU in guest
//! mode, and nothing in the VMCB tells of that. The host's next interrupt ends such a halt, as an
//! SMI does on a PC, and the lockup detector sends one to a CPU that stays silent. The guest then
//! halts again, and by that time the plain intercept is set.

use hardtack_cpu::spec::rflags;

use crate::SvmVcpu;
use crate::features::Feature;
use crate::spec::{exit, interrupt};

impl SvmVcpu {
    /// Selects the plain HLT intercept if `every`, and otherwise Idle HLT. The plain one is checked
    /// first and would hide the other, so only one is ever set.
    pub(crate) fn intercept_every_halt(&mut self, every: bool) {
        self.vmcb.intercept(exit::HLT, every);
        self.vmcb.intercept(exit::IDLE_HLT, !every);
    }

    /// Selects the plain intercept while a pending event is masked. Runs after a halt or a host
    /// interrupt. An interrupt that finds the guest on its way to `sti; hlt` costs it one exit
    /// there.
    #[inline(always)]
    pub(crate) fn choose_halt_intercept(&mut self) {
        if self.features.contains(Feature::IDLE_HLT) {
            self.update_halt_intercept();
        }
    }

    #[inline(never)]
    fn update_halt_intercept(&mut self) {
        let has = |bits| self.vmcb.interrupt_control & bits == bits;
        let is_masked = has(interrupt::V_IRQ) && self.vmcb.rflags & rflags::IF == 0
            || has(interrupt::V_NMI | interrupt::V_NMI_MASK);
        if self.vmcb.intercepts(exit::HLT) != is_masked {
            self.intercept_every_halt(is_masked);
        }
    }
}
