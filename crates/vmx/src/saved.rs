//! Converting between a VMCS and a [`SavedVcpu`].
//!
//! PAE paging's PDPTEs are not saved, and are loaded from the guest's RAM again, as AMD-V always does.

use hardtack_cpu::{PendingEvent, Reset, SavedVcpu, Shadow, Vcpu};
use hardtack_types::{low8, low32};
use x86::vmx::vmcs::guest;

use crate::events::NMI_BLOCKING_TIMEOUT;
use crate::features::Feature;
use crate::spec::{blocking, event};
use crate::vmcs::Field;
use crate::{Vmx, VmxVcpu};

const SYSENTER: [u32; 3] =
    [guest::IA32_SYSENTER_CS, guest::IA32_SYSENTER_ESP, guest::IA32_SYSENTER_EIP];

impl VmxVcpu {
    /// Returns the NMIs that were on their way.
    pub(crate) fn export(&mut self, cpu: &mut Vmx, saved: &mut SavedVcpu) -> u8 {
        self.unload(cpu);
        self.resident.export(saved);
        saved.state = self.state();
        (saved.dr6, saved.dr7) = (self.unswitched.dr6(), self.vmcs.get(Field::Dr7));
        (saved.pat, saved.syscall) = (self.pat, self.unswitched.msrs());
        saved.resident.spec_ctrl |= self.spec_ctrl;
        self.vmcs.uncached(|vmcs| {
            saved.sysenter = SYSENTER.map(|field| vmcs.read(field));
            saved.pending_debug = vmcs.read(guest::PENDING_DBG_EXCEPTIONS);
        });

        let blocked = self.vmcs.get(Field::Interruptibility);
        saved.shadow = match blocked & blocking::SHADOW {
            0 => Shadow::None,
            blocking::STI => Shadow::Sti,
            _ => Shadow::MovSs,
        };
        let (injected, code) = (self.vmcs.get(Field::Event), self.vmcs.get(Field::EventCode));
        let is = |kind| injected & (event::VALID | event::TYPE) == event::VALID | kind;
        // `int1` comes again by itself, as RIP has not moved.
        saved.event = match () {
            () if is(event::INTERRUPT) => PendingEvent::Interrupt(low8(injected)),
            () if is(event::EXCEPTION) => PendingEvent::Exception(
                low8(injected),
                (injected & event::HAS_CODE != 0).then_some(low32(code)),
            ),
            () => PendingEvent::None,
        };
        saved.blocks_nmis = !is(event::NMI)
            && match self.features.contains(Feature::V_NMI) {
                true => blocked & blocking::NMI != 0,
                false => self.nmi_blocking_left != 0,
            };
        is(event::NMI).into()
    }

    pub(crate) fn import(&mut self, cpu: &mut Vmx, saved: &SavedVcpu) -> bool {
        self.reset(cpu, Reset::PowerOn, &saved.state);
        self.unswitched.set_dr6(saved.dr6);
        self.vmcs.set(Field::Dr7, saved.dr7);
        self.pat = saved.pat;
        let spec_ctrl = cpu.plan.guest().spec_ctrl;
        if !cpu.extended.spec_ctrl {
            self.spec_ctrl = saved.resident.spec_ctrl & spec_ctrl;
        }
        self.vmcs.uncached(|vmcs| {
            SYSENTER
                .into_iter()
                .zip(saved.sysenter)
                .for_each(|(field, value)| vmcs.write(field, value));
            vmcs.write(guest::PENDING_DBG_EXCEPTIONS, saved.pending_debug);
        });

        self.vmcs.set(
            Field::Interruptibility,
            match saved.shadow {
                Shadow::None => 0,
                Shadow::Sti => blocking::STI,
                Shadow::MovSs => blocking::MOV_SS,
            },
        );
        if self.features.contains(Feature::V_NMI) {
            self.vmcs.set_bits(Field::Interruptibility, blocking::NMI, saved.blocks_nmis);
        } else if saved.blocks_nmis {
            self.nmi_blocking_left = NMI_BLOCKING_TIMEOUT;
        }
        match saved.event {
            PendingEvent::None => {}
            PendingEvent::Interrupt(vector) => self.inject(event::INTERRUPT | u64::from(vector)),
            PendingEvent::Exception(vector, code) => self.inject_exception(vector, code),
        }
        self.unswitched.import_msrs(saved)
            && self.resident.import(
                saved,
                cpu.extended,
                if cpu.extended.spec_ctrl { spec_ctrl } else { 0 },
            )
    }
}
