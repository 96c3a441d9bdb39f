//! Injecting exceptions and NMIs (15.20, 15.21).

use hardtack_cpu::spec::{cr0, dr6, rflags, vector};
use hardtack_cpu::{Exit, NmiStatus};
use hardtack_types::low8;

use crate::SvmVcpu;
use crate::features::Feature;
use crate::spec::{event, exit, interrupt};

/// NMI masking in software, on a CPU without virtual NMIs. The mask ends with the handler's IRET,
/// whose intercept comes before the instruction has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum NmiMask {
    #[default]
    Unmasked,
    /// In the NMI handler. `pending` says that another NMI waits.
    Masked { pending: bool },
    /// About to run the IRET at `rip`. Any other RIP means that it has.
    AtIret { rip: u64 },
    /// Single-stepping over that IRET, to inject a pending NMI right after it. `rflags` and `dr6`
    /// are the guest's own values.
    SteppingIret { rip: u64, rflags: u64, dr6: u64 },
}

impl SvmVcpu {
    /// An exit can interrupt the delivery of an event (EXITINTINFO), which must then be reinjected.
    #[inline(always)]
    pub(crate) fn requeue_event(&mut self) {
        let interrupted = self.vmcb.exit_int_info;
        self.vmcb.set_event_inj(if interrupted & event::VALID == 0 {
            0
        } else {
            reinjection(interrupted)
        });
    }

    pub(crate) fn inject_exception(&mut self, vector: u8, code: Option<u32>) {
        let code = code.filter(|_| self.vmcb.cr0 & cr0::PE != 0);
        let code = code.map_or(0, |code| event::HAS_CODE | u64::from(code) << 32);
        self.vmcb.set_event_inj(event::VALID | event::EXCEPTION | u64::from(vector) | code);
    }

    /// Completes an emulated instruction: sets RIP, ends any interrupt shadow and honours TF and
    /// RF.
    #[inline(always)]
    pub(crate) fn retire(&mut self, next_rip: u64) {
        self.vmcb.set_rip(next_rip);
        self.vmcb.set_interrupt_state(0);
        if self.vmcb.rflags & (rflags::TF | rflags::RF) != 0 {
            self.retire_slow();
        }
    }

    #[cold]
    fn retire_slow(&mut self) {
        self.vmcb.set_rflags(self.vmcb.rflags & !rflags::RF);
        if self.vmcb.rflags & rflags::TF != 0 {
            self.vmcb.set_dr6(self.vmcb.dr6 & !dr6::BREAKPOINTS | dr6::SINGLE_STEP);
            self.inject_exception(vector::DB, None);
        }
    }

    pub(crate) fn inject_nmi(&mut self) -> NmiStatus {
        if self.features.contains(Feature::V_NMI) {
            // A second one merges with the first only while the guest's handler runs.
            if self.has_virtual_nmi() {
                return NmiStatus::Busy;
            }
            self.vmcb.set_interrupt_control(self.vmcb.interrupt_control | interrupt::V_NMI);
            return NmiStatus::Taken;
        }
        let injecting = self.vmcb.event_inj & event::VALID != 0;
        match self.nmi {
            NmiMask::Masked { .. } => self.nmi = NmiMask::Masked { pending: true },
            NmiMask::SteppingIret { .. } => {}
            _ if injecting => return NmiStatus::Busy,
            NmiMask::AtIret { rip } if rip == self.vmcb.rip => self.begin_iret_step(),
            _ if self.vmcb.interrupt_state & interrupt::SHADOW != 0 => return NmiStatus::Busy,
            NmiMask::Unmasked | NmiMask::AtIret { .. } => {
                self.vmcb.set_event_inj(event::VALID | event::NMI | u64::from(vector::NMI));
                self.vmcb.intercept(exit::IRET, true);
                self.nmi = NmiMask::Masked { pending: false };
                return NmiStatus::Taken;
            }
        }
        NmiStatus::Masked
    }

    /// Whether the CPU holds an NMI that the guest could take now.
    #[inline]
    pub(crate) fn has_virtual_nmi(&self) -> bool {
        self.vmcb.interrupt_control & (interrupt::V_NMI | interrupt::V_NMI_MASK) == interrupt::V_NMI
    }

    pub(crate) fn iret(&mut self) -> Option<Exit> {
        self.vmcb.intercept(exit::IRET, false);
        match self.nmi {
            NmiMask::Masked { pending: true } => self.begin_iret_step(),
            _ => self.nmi = NmiMask::AtIret { rip: self.vmcb.rip },
        }
        None
    }

    fn begin_iret_step(&mut self) {
        let (rip, rflags, dr6) = (self.vmcb.rip, self.vmcb.rflags, self.vmcb.dr6);
        self.nmi = NmiMask::SteppingIret { rip, rflags, dr6 };
        self.vmcb.set_rflags(rflags | rflags::TF | rflags::RF);
    }

    /// Handles an exit while an IRET is single-stepped. Returns whether the exit is only the step's
    /// #DB.
    #[cold]
    pub(crate) fn end_iret_step(&mut self, code: u32) -> bool {
        let NmiMask::SteppingIret { rip, rflags, dr6 } = self.nmi else { return false };
        if code != exit::DEBUG && self.vmcb.rip == rip {
            return false;
        }
        // IRET has reloaded RFLAGS, which also removed the TF and RF that we set.
        self.nmi = NmiMask::Unmasked;
        if code != exit::DEBUG {
            return false;
        }
        if rflags & rflags::TF == 0 {
            self.vmcb.set_dr6(dr6);
        } else {
            self.inject_exception(vector::DB, None);
        }
        true
    }
}

/// The EVENTINJ for an interrupted event. One that an instruction caused comes again by itself, as
/// RIP has not moved. So does an "exception" with an interrupt's vector, which is how QEMU reports
/// a V_IRQ that it has left pending.
#[cold]
fn reinjection(interrupted: u64) -> u64 {
    let kept = event::VALID | event::TYPE | event::VECTOR | event::HAS_CODE | event::CODE;
    match (interrupted & event::TYPE, low8(interrupted)) {
        (event::EXCEPTION, vector::BP | vector::OF | vector::EXTERNAL..) | (event::SOFTWARE, _) => {
            0
        }
        (event::EXCEPTION, vector::NMI) => event::VALID | event::NMI,
        _ => interrupted & kept,
    }
}
