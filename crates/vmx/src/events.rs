//! Injecting exceptions and NMIs (27.6), and completing emulated instructions.

use hardtack_cpu::spec::{cr0, dr6, rflags, vector};
use hardtack_cpu::{NmiStatus, Vcpu};
use hardtack_emulate::CodeSize;
use hardtack_types::{high32, low32};
use x86::vmx::vmcs::ro;

use crate::VmxVcpu;
use crate::features::Feature;
use crate::instructions::vmread;
use crate::spec::{Primary, UNBLOCKED_NMIS, blocking, debug, event};
use crate::vmcs::Field;

/// Without virtual NMIs, no exit reports the NMI handler's IRET. NMI blocking then counts as over
/// once the guest halts or enables interrupts, or after this many attempts to inject an NMI.
pub(crate) const NMI_BLOCKING_TIMEOUT: u16 = 1000;

impl VmxVcpu {
    /// Reinjects the event whose delivery the exit interrupted (IDT vectoring), or restores the NMI
    /// blocking that an interrupted IRET has lifted. Returns whether a delivery was interrupted.
    #[inline(always)]
    pub(crate) fn requeue_event(&mut self, qualification: u64) -> bool {
        let interrupted = vmread(ro::IDT_VECTORING_INFO);
        if interrupted & event::VALID | qualification & UNBLOCKED_NMIS != 0 {
            self.reinject(interrupted);
        }
        interrupted & event::VALID != 0
    }

    /// An event that an instruction caused comes again by itself, as RIP has not moved.
    #[cold]
    fn reinject(&mut self, interrupted: u64) {
        let tracks_nmis = self.features.contains(Feature::V_NMI);
        if interrupted & event::VALID == 0 {
            return self.vmcs.set_bits(Field::Interruptibility, blocking::NMI, tracks_nmis);
        }
        match interrupted & event::TYPE {
            event::NMI => self.vmcs.set_bits(Field::Interruptibility, blocking::NMI, false),
            event::INTERRUPT | event::EXCEPTION => {}
            _ => return,
        }
        self.vmcs.set(Field::EventCode, vmread(ro::IDT_VECTORING_ERR_CODE));
        self.inject(interrupted & (event::TYPE | event::VECTOR | event::HAS_CODE));
    }

    /// Delivery ends an interrupt shadow. Ending it here keeps the entry legal when the guest was
    /// single-stepping through one, and the exit has consumed the pending trap (27.3.1.5).
    pub(crate) fn inject(&mut self, event: u64) {
        self.vmcs.set_bits(Field::Interruptibility, blocking::SHADOW, false);
        self.vmcs.set(Field::Event, event::VALID | event);
    }

    pub(crate) fn inject_exception(&mut self, vector: u8, code: Option<u32>) {
        let mut event = event::EXCEPTION | u64::from(vector);
        if let Some(code) = code.filter(|_| self.vmcs.get(Field::Cr0) & cr0::PE != 0) {
            self.vmcs.set(Field::EventCode, code.into());
            event |= event::HAS_CODE;
        }
        self.inject(event);
    }

    /// Neither a #DB's exit nor its injection touches DR6 or DR7, as its delivery would.
    pub(crate) fn inject_debug(&mut self, causes: u64) {
        let kept = self.unswitched.dr6() & !dr6::BREAKPOINTS | debug::RTM;
        self.unswitched
            .set_dr6((kept | causes & debug::ACTIVE_HIGH) & !(causes & debug::ACTIVE_LOW));
        self.vmcs.set_bits(Field::Dr7, debug::GENERAL_DETECT, false);
        self.inject_exception(vector::DB, None);
    }

    /// `int1` is a trap, whose exit comes with RIP still at it.
    pub(crate) fn inject_int1(&mut self) {
        let length = self.vmcs.get(Field::InstructionLength);
        self.vmcs.set(Field::EventLength, length);
        self.inject(event::INT1 | u64::from(vector::DB));
    }

    /// Completes an emulated instruction of `length`: advances RIP, ends any interrupt shadow and
    /// honours TF and RF.
    #[inline(always)]
    pub(crate) fn retire(&mut self, length: u64) {
        let rip = self.vmcs.get(Field::Rip);
        let next = rip.wrapping_add(length);
        self.vmcs.set(Field::Rip, next);
        let blocked = self.vmcs.get(Field::Interruptibility);
        if blocked & blocking::SHADOW != 0 {
            self.vmcs.set(Field::Interruptibility, blocked & !blocking::SHADOW);
        }
        if self.rflags() & (rflags::TF | rflags::RF) != 0 || high32(rip ^ next) != 0 {
            self.retire_slow(rip, next);
        }
    }

    #[cold]
    fn retire_slow(&mut self, rip: u64, next: u64) {
        if high32(rip ^ next) != 0 && self.code_size() != CodeSize::Bits64 {
            self.vmcs.set(Field::Rip, low32(next).into());
        }
        self.vmcs.set_bits(Field::Rflags, rflags::RF, false);
        if self.rflags() & rflags::TF != 0 {
            self.inject_debug(dr6::SINGLE_STEP);
        }
    }

    pub(crate) fn inject_nmi(&mut self) -> NmiStatus {
        let blocked = self.vmcs.get(Field::Interruptibility);
        if self.has_event() {
            return NmiStatus::Busy;
        }
        if !self.features.contains(Feature::V_NMI) {
            self.nmi_blocking_left = self.nmi_blocking_left.saturating_sub(1);
            if self.nmi_blocking_left != 0 && self.rflags() & rflags::IF == 0 {
                return NmiStatus::MaskedForNow;
            }
        } else if blocked & blocking::NMI != 0 {
            self.vmcs.set_bits(Field::Primary, Primary::NMI_WINDOW_EXITING.bits(), true);
            return NmiStatus::Masked;
        }
        if blocked & blocking::SHADOW != 0 {
            return NmiStatus::Busy;
        }
        self.nmi_blocking_left = NMI_BLOCKING_TIMEOUT;
        self.inject(event::NMI | u64::from(vector::NMI));
        NmiStatus::Taken
    }
}
