//! Initializing a VMCS: the controls that confine the guest, the host state and the guest state.

use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::{PAT_RESET, cr0, dr7, efer, vector};
use hardtack_cpu::{PostedInterruptDescriptor, Reset, SegmentState, State, Vcpu, shared};
use hardtack_emulate::Segment;
use hardtack_types::{low16, low32};
use x86::vmx::vmcs::{control, guest, host};

use crate::backend::HostState;
use crate::features::{Controls, Feature};
use crate::spec::{self, Entry, Secondary, ept, rights};
use crate::unswitched::Unswitched;
use crate::vmcs::{Field, Uncached, address_of};
use crate::{Ept, Vmx, VmxVcpu, direct};

/// The guest reads these bits of CR0 from a shadow. VT-x needs NE set, and the other two would
/// turn the host's caches off.
pub(crate) const SHADOWED_CR0: u64 = cr0::NE | cr0::CD | cr0::NW;

/// The exception bitmap. A guest could make the delivery of #DB and #AC loop for ever. #UD is for
/// AMD's hypercall.
const EXCEPTIONS: u64 = 1 << vector::DB | 1 << vector::UD | 1 << vector::AC | 1 << vector::MC;

/// Pause-loop exiting (PLE): PAUSEs within this many cycles of each other are one loop. From
/// Skylake on, a PAUSE alone takes 140.
const PLE_GAP_CYCLES: u64 = 1024;
/// A loop that lasts this long counts as spinning, and exits.
const PLE_WINDOW_CYCLES: u64 = 1 << 16;
/// The notify window: the cycles for which a guest may keep its CPU from taking interrupts, beyond
/// the CPU's own margin.
const NOTIFY_WINDOW_CYCLES: u64 = 1 << 17;
const NOTIFICATION: u64 = PostedInterruptDescriptor::NOTIFICATION.0 as u64;

/// An exit loads TR without reading a descriptor, from any selector but null. The host never leaves
/// ring 0 and has no IST, so nothing looks at the TSS, whose base is zero and not mapped.
const HOST_TR: u64 = 8;

const ALWAYS_ZERO: [u32; 19] = [
    control::PAGE_FAULT_ERR_CODE_MASK,
    control::PAGE_FAULT_ERR_CODE_MATCH,
    control::CR3_TARGET_COUNT,
    control::VMEXIT_MSR_STORE_COUNT,
    control::VMEXIT_MSR_LOAD_COUNT,
    control::VMENTRY_MSR_LOAD_COUNT,
    host::ES_SELECTOR,
    host::DS_SELECTOR,
    host::FS_SELECTOR,
    host::GS_SELECTOR,
    host::FS_BASE,
    host::GS_BASE,
    host::TR_BASE,
    host::IA32_SYSENTER_CS,
    host::IA32_SYSENTER_ESP,
    host::IA32_SYSENTER_EIP,
    guest::IA32_DEBUGCTL_FULL,
    guest::ACTIVITY_STATE,
    guest::PENDING_DBG_EXCEPTIONS,
];

/// The field that is to the segment register with this `index` what `of_es` is to ES.
#[inline(always)]
pub(crate) fn segment_field(of_es: u32, index: u32) -> u32 {
    of_es.wrapping_add(index << 1)
}

/// The selector, access-rights, limit and base fields of ES, CS, SS, DS, FS, GS, LDTR and TR.
pub(crate) fn segment_fields() -> impl Iterator<Item = [u32; 4]> {
    let es = [guest::ES_SELECTOR, guest::ES_ACCESS_RIGHTS, guest::ES_LIMIT, guest::ES_BASE];
    (0..8u32).map(move |index| es.map(|field| segment_field(field, index)))
}

fn access_rights(segment: &SegmentState) -> u64 {
    let packed = u64::from(segment.attributes);
    let unusable = if packed & rights::PRESENT == 0 { rights::UNUSABLE } else { 0 };
    packed & 0xff | (packed & 0xf00) << 4 | unusable
}

fn attributes(access: u64) -> u16 {
    let absent = if access & rights::UNUSABLE == 0 { 0 } else { rights::PRESENT };
    low16(access & 0xff & !absent | access >> 4 & 0xf00)
}

impl VmxVcpu {
    /// Resets a vCPU to `state`. It must not be loaded.
    pub(crate) fn start_from(&mut self, cpu: &mut Vmx, reset: Reset, state: &State) {
        self.resident.init();
        if reset == Reset::PowerOn {
            self.resident.power_on();
            self.unswitched = Unswitched::default();
            self.pat = PAT_RESET;
            self.spec_ctrl = 0;
            self.ple_enabled = false;
            self.vmcs.set(Field::TscOffset, 0);
        }
        self.unswitched.init(state.cr2);
        self.registers = state.registers;
        self.deadline = None;
        self.nmi_blocking_left = 0;
        self.init_controls(cpu, state.efer & efer::LMA != 0);
        self.reset_interrupts();

        for (field, value) in [
            (Field::Rip, state.rip),
            (Field::Rsp, state.registers[hardtack_cpu::spec::gpr::RSP]),
            (Field::Rflags, state.rflags),
            (Field::Interruptibility, 0),
            (Field::Event, 0),
            (Field::Cr0, state.cr0 & !SHADOWED_CR0 | cr0::NE),
            (Field::Cr0Shadow, state.cr0),
            (Field::Cr3, state.cr3),
            (Field::Efer, state.efer),
            (Field::Dr7, dr7::RESET),
        ] {
            self.vmcs.set(field, value);
        }
        let State { es, cs, ss, ds, fs, gs, ldtr, tr, gdtr, idtr, .. } = state;
        for (index, segment) in [es, cs, ss, ds, fs, gs, ldtr, tr].into_iter().enumerate() {
            self.write_segment(index, segment);
        }
        self.vmcs.uncached(|vmcs| {
            vmcs.write(guest::GDTR_BASE, gdtr.base);
            vmcs.write(guest::GDTR_LIMIT, gdtr.limit.into());
            vmcs.write(guest::IDTR_BASE, idtr.base);
            vmcs.write(guest::IDTR_LIMIT, idtr.limit.into());
            if reset == Reset::PowerOn {
                vmcs.write(guest::IA32_SYSENTER_CS, 0);
                vmcs.write(guest::IA32_SYSENTER_ESP, 0);
                vmcs.write(guest::IA32_SYSENTER_EIP, 0);
            }
        });
        self.set_cr4(state.cr4);
    }

    /// Sets the segment register that has this `index` among the [`segment_fields`].
    pub(crate) fn write_segment(&mut self, index: usize, segment: &SegmentState) {
        let Some(fields) = segment_fields().nth(index) else { return };
        let (access, base) = (access_rights(segment), segment.base);
        if index == Segment::Cs as usize {
            self.vmcs.set(Field::CsRights, access);
            self.vmcs.set(Field::CsBase, base);
        } else if index == Segment::Ss as usize {
            self.vmcs.set(Field::SsRights, access);
        }
        let values = [segment.selector.into(), access, segment.limit.into(), base];
        self.vmcs.uncached(|vmcs| {
            fields.into_iter().zip(values).for_each(|(field, value)| vmcs.write(field, value));
        });
    }

    /// Sets up all that confines the guest: the controls, the MSR bitmap and EPT.
    fn init_controls(&mut self, cpu: &mut Vmx, long_mode: bool) {
        self.vmcs.initialize(cpu.features.revision, &mut cpu.active);
        self.vpid = self.vpid.or_else(|| cpu.vpids.next());
        self.features = cpu.features.flags;
        if self.vpid.is_none() {
            self.features.remove(Feature::VPID);
        }
        let is_direct = cfg!(any(test, feature = "direct-interrupts")) && self.direct.is_some();
        if is_direct {
            self.features.remove(direct::UNUSED);
        }
        self.mitigations = cpu.plan.mitigations().bits();

        for msr in shared::passthrough_msrs(&cpu.plan, cpu.extended) {
            self.msr_bitmap.allow(msr);
        }

        let mut used = self.features.difference(Feature::TIMER | Feature::POSTED);
        used.set(Feature::PAUSE_LOOP, self.ple_enabled);
        let mut controls = cpu.features.controls(used);
        if is_direct {
            direct::relax(&mut controls);
        }
        if long_mode {
            // From here on each exit makes this control follow EFER.LMA (28.2).
            controls.entry |= Entry::IA32E_MODE_GUEST.bits();
        }
        self.vmcs.set(Field::Pin, controls.pin.into());
        self.vmcs.set(Field::Primary, controls.primary.into());
        self.vmcs.set(Field::Secondary, controls.secondary.into());
        if is_direct {
            self.change_direct_access(DirectAccess::default());
        }

        // With a table of another format the pointer is null, and the CPU refuses entry.
        let tables = self.memory.root::<Ept>().map_or(0, |root| root.0 | ept::POINTER);
        let (bitmap, apic) = (address_of(self.msr_bitmap), address_of(self.apic));
        let (features, vpid) = (self.features, self.vpid.unwrap_or(0));
        self.vmcs.uncached(|vmcs| {
            write_constants(vmcs, controls, &cpu.host);
            vmcs.write(control::EPTP_FULL, tables);
            vmcs.write(control::MSR_BITMAPS_ADDR_FULL, bitmap);
            for (flag, field, value) in [
                (Feature::VPID, control::VPID, vpid.into()),
                (Feature::TPR_SHADOW, control::VIRT_APIC_ADDR_FULL, apic),
                (Feature::VIRTUAL_INTERRUPTS, control::EOI_EXIT0_FULL, 0),
                (Feature::VIRTUAL_INTERRUPTS, control::EOI_EXIT1_FULL, 0),
                (Feature::VIRTUAL_INTERRUPTS, control::EOI_EXIT2_FULL, 0),
                (Feature::VIRTUAL_INTERRUPTS, control::EOI_EXIT3_FULL, 0),
                (Feature::POSTED, control::POSTED_INTERRUPT_NOTIFICATION_VECTOR, NOTIFICATION),
                (Feature::PAUSE_LOOP, control::PLE_GAP, PLE_GAP_CYCLES),
                (Feature::PAUSE_LOOP, control::PLE_WINDOW, PLE_WINDOW_CYCLES),
                (Feature::NOTIFY, spec::NOTIFY_WINDOW, NOTIFY_WINDOW_CYCLES),
            ] {
                if features.contains(flag) {
                    vmcs.write(field, value);
                }
            }
        });
    }

    /// A [`State`] with only the segment and descriptor-table registers filled in.
    pub(crate) fn descriptors(&mut self) -> State {
        let mut state = State::default();
        self.vmcs.uncached(|vmcs| {
            let State { es, cs, ss, ds, fs, gs, ldtr, tr, gdtr, idtr, .. } = &mut state;
            for (fields, segment) in segment_fields().zip([es, cs, ss, ds, fs, gs, ldtr, tr]) {
                let [selector, access, limit, base] = fields.map(|field| vmcs.read(field));
                let (selector, limit) = (low16(selector), low32(limit));
                *segment = SegmentState { selector, attributes: attributes(access), limit, base };
            }
            (gdtr.base, gdtr.limit) =
                (vmcs.read(guest::GDTR_BASE), low16(vmcs.read(guest::GDTR_LIMIT)));
            (idtr.base, idtr.limit) =
                (vmcs.read(guest::IDTR_BASE), low16(vmcs.read(guest::IDTR_LIMIT)));
        });
        state
    }
}

fn write_constants(vmcs: &Uncached, controls: Controls, host: &HostState) {
    ALWAYS_ZERO.into_iter().for_each(|field| vmcs.write(field, 0));
    for (field, value) in [
        (control::VMEXIT_CONTROLS, controls.exit.into()),
        (control::VMENTRY_CONTROLS, controls.entry.into()),
        (control::EXCEPTION_BITMAP, EXCEPTIONS),
        (control::CR0_GUEST_HOST_MASK, SHADOWED_CR0),
        (control::CR4_GUEST_HOST_MASK, u64::MAX),
        (guest::LINK_PTR_FULL, u64::MAX),
        (host::CR0, host.cr0),
        (host::CR4, host.cr4),
        (host::IA32_EFER_FULL, host.efer),
        (host::CS_SELECTOR, host.cs.into()),
        (host::SS_SELECTOR, host.ss.into()),
        (host::TR_SELECTOR, HOST_TR),
        (host::GDTR_BASE, host.gdt),
        (host::IDTR_BASE, host.idt),
    ] {
        vmcs.write(field, value);
    }
    if controls.secondary & Secondary::ENCLS_EXITING.bits() != 0 {
        vmcs.write(control::ENCLS_EXITING_BITMAP_FULL, u64::MAX);
    }
    if controls.secondary & Secondary::ENABLE_XSAVES_XRSTORS.bits() != 0 {
        vmcs.write(control::XSS_EXITING_BITMAP_FULL, 0);
    }
}
