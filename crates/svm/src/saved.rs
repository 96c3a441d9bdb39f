//! Converting between a VMCB and a [`SavedVcpu`].

use hardtack_cpu::spec::cr0;
use hardtack_cpu::{PendingEvent, Reset, SavedVcpu, Shadow, Vcpu};
use hardtack_types::{high32, low8};

use crate::events::NmiMask;
use crate::features::Feature;
use crate::spec::{event, exit, interrupt};
use crate::{Svm, SvmVcpu};

/// The DPL in a segment's attributes.
const PRIVILEGE: u16 = 3 << 5;

impl SvmVcpu {
    /// Returns the NMIs that were on their way.
    pub(crate) fn export(&mut self, cpu: &mut Svm, saved: &mut SavedVcpu) -> u8 {
        self.unload(cpu);
        self.resident.export(saved);
        saved.state = self.state();
        let vmcb = &*self.vmcb;
        // SYSRET changes the CPL, and leaves SS's descriptor as it was.
        saved.state.ss.attributes = vmcb.ss.attributes & !PRIVILEGE | u16::from(vmcb.cpl & 3) << 5;
        (saved.dr6, saved.dr7, saved.pat) = (vmcb.dr6, vmcb.dr7, vmcb.pat);
        (saved.syscall, saved.sysenter) = (vmcb.syscall, vmcb.sysenter);
        saved.resident.spec_ctrl |= vmcb.spec_ctrl;
        // AMD-V does not tell the two apart, and VT-x takes this one whatever RFLAGS.IF is.
        let is_in_shadow = vmcb.interrupt_state & interrupt::SHADOW != 0;
        saved.shadow = if is_in_shadow { Shadow::MovSs } else { Shadow::None };

        let (injected, vector) = (vmcb.event_inj, low8(vmcb.event_inj));
        let is = |kind| injected & (event::VALID | event::TYPE) == event::VALID | kind;
        // Real mode pushes no error code, whatever EXITINTINFO has said.
        let has_code = injected & event::HAS_CODE != 0 && vmcb.cr0 & cr0::PE != 0;
        saved.event = match () {
            () if is(event::INTERRUPT) => PendingEvent::Interrupt(vector),
            () if is(event::EXCEPTION) => {
                PendingEvent::Exception(vector, has_code.then_some(high32(injected)))
            }
            () => PendingEvent::None,
        };
        let is_masked = match self.nmi {
            NmiMask::Unmasked => vmcb.interrupt_control & interrupt::V_NMI_MASK != 0,
            NmiMask::Masked { .. } => true,
            NmiMask::AtIret { rip } => rip == vmcb.rip,
            NmiMask::SteppingIret { rflags, dr6, .. } => {
                (saved.state.rflags, saved.dr6) = (rflags, dr6);
                true
            }
        };
        saved.blocks_nmis = is_masked && !is(event::NMI);
        u8::from(is(event::NMI))
            .wrapping_add((vmcb.interrupt_control & interrupt::V_NMI != 0).into())
    }

    pub(crate) fn import(&mut self, cpu: &mut Svm, saved: &SavedVcpu) -> bool {
        self.reset(cpu, Reset::PowerOn, &saved.state);
        let (vmcb, spec_ctrl) = (self.vmcb.fields_mut(), cpu.plan.guest().spec_ctrl);
        (vmcb.dr6, vmcb.dr7, vmcb.pat) = (saved.dr6, saved.dr7, saved.pat);
        (vmcb.syscall, vmcb.sysenter) = (saved.syscall, saved.sysenter);
        if !cpu.extended.spec_ctrl {
            vmcb.spec_ctrl = saved.resident.spec_ctrl & spec_ctrl;
        }
        if saved.shadow != Shadow::None {
            vmcb.interrupt_state = interrupt::SHADOW;
        }
        match saved.event {
            PendingEvent::None => {}
            PendingEvent::Interrupt(vector) => {
                vmcb.event_inj = event::VALID | event::INTERRUPT | u64::from(vector);
            }
            PendingEvent::Exception(vector, code) => self.inject_exception(vector, code),
        }
        if saved.blocks_nmis && self.features.contains(Feature::V_NMI) {
            self.vmcb.set_interrupt_control(self.vmcb.interrupt_control | interrupt::V_NMI_MASK);
        } else if saved.blocks_nmis {
            self.vmcb.intercept(exit::IRET, true);
            self.nmi = NmiMask::Masked { pending: false };
        }
        self.resident.import(
            saved,
            cpu.extended,
            if cpu.extended.spec_ctrl { spec_ctrl } else { 0 },
        )
    }
}
