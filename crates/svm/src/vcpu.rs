//! One vCPU: its VMCB, and its registers as the run loop sees them.

use core::sync::atomic::AtomicBool;

use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::gpr::RSP;
use hardtack_cpu::spec::{PAT_RESET, attribute, cr4, dr6, dr7, efer, rflags};
use hardtack_cpu::{
    DescriptorTable, Emulated, Exception, Exit, NmiStatus, Reset, Resident, SavedVcpu,
    SegmentState, State, Vcpu, code, shared,
};
use hardtack_emulate::{CodeSize, Fetched, Paging, Registers, Segment};
use hardtack_mmu::{Arena, GuestMemory, OutOfMemory};
use hardtack_types::{Vector, Width, low16};
use zerocopy::FromZeros;

use crate::asid::AsidGeneration;
use crate::events::NmiMask;
use crate::exits::INTERCEPTS;
use crate::features::Feature;
use crate::permissions::PermissionMaps;
use crate::spec::{NESTED_PAGING, clean, event, exit, interrupt};
use crate::vmcb::{self, Vmcb};
use crate::{Npt, Svm};

/// The pause filter: a guest counts as spinning after this many PAUSEs, each within
/// [`PAUSE_FILTER_THRESHOLD`] cycles of the last.
const PAUSE_FILTER_COUNT: u16 = 3000;
const PAUSE_FILTER_THRESHOLD: u16 = 128;

/// One CPU of a guest, on AMD-V.
#[repr(C)]
pub struct SvmVcpu {
    /// The general registers, except that RSP is in the VMCB.
    pub(crate) registers: Registers,
    /// The bits of the enabled `Mitigations`, for the entry and exit assembly.
    pub(crate) mitigations: u32,
    pub(crate) vmcb: Vmcb,
    pub(crate) features: Feature,
    /// The VMCB clean bits that this CPU supports.
    pub(crate) supported_clean_bits: u32,
    pub(crate) asid_generation: AsidGeneration,
    /// The RIP after the instruction that exited.
    pub(crate) next_rip: u64,
    pub(crate) offered: Option<Vector>,
    pub(crate) nmi: NmiMask,
    pub(crate) resident: Resident,
    /// CR4.MCE is always set in hardware, or a machine check would shut the guest down without the
    /// host's knowing. This holds that bit while the guest believes it clear.
    pub(crate) hidden_cr4: u64,
    /// Present in the direct profile.
    pub(crate) direct: Option<DirectAccess>,
    pub(crate) permissions: &'static mut PermissionMaps,
    pub(crate) memory: &'static GuestMemory,
}

impl SvmVcpu {
    pub(crate) fn new(
        arena: &mut Arena,
        memory: &'static GuestMemory,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            registers: [0; 16],
            mitigations: 0,
            vmcb: Vmcb::new(arena.zeroed()?),
            features: Feature::empty(),
            supported_clean_bits: clean::NONE,
            asid_generation: AsidGeneration::default(),
            next_rip: 0,
            offered: None,
            nmi: NmiMask::Unmasked,
            resident: Resident::new(arena)?,
            hidden_cr4: 0,
            direct: None,
            permissions: PermissionMaps::new(arena)?,
            memory,
        })
    }

    /// Sets up all that confines the guest: intercepts, permission maps and nested paging.
    fn init_controls(&mut self, cpu: &Svm) {
        let is_direct = cfg!(any(test, feature = "direct-interrupts")) && self.direct.is_some();
        self.features = cpu.features.flags;
        if is_direct {
            self.features.remove(Feature::IDLE_HLT);
        }
        for code in INTERCEPTS {
            self.vmcb.intercept(code, true);
        }
        self.intercept_every_halt(!self.features.contains(Feature::IDLE_HLT));
        self.vmcb.intercept(exit::BUS_LOCK, self.features.contains(Feature::BUS_LOCK));
        self.vmcb.intercept(exit::IRET, false);

        self.mitigations = cpu.plan.mitigations().bits();
        for msr in shared::passthrough_msrs(&cpu.plan, cpu.extended) {
            self.permissions.allow(msr);
        }
        let vmcb = self.vmcb.fields_mut();
        (vmcb.iopm_base, vmcb.msrpm_base) = self.permissions.addresses();
        // With a table of another format nested paging stays off, and the checker refuses entry.
        if let Some(root) = self.memory.root::<Npt>() {
            (vmcb.nested_control, vmcb.nested_cr3) = (NESTED_PAGING, root.0);
        }
        vmcb.interrupt_control = interrupt::V_INTR_MASKING;
        if self.features.contains(Feature::V_NMI) {
            vmcb.interrupt_control |= interrupt::V_NMI_ENABLE;
        }
        if is_direct {
            self.init_direct_controls();
        }
    }

    /// Where RIP is after an instruction of `length`.
    #[inline]
    pub(crate) fn rip_after(&mut self, length: u8) -> u64 {
        let width = if self.code_size() == CodeSize::Bits64 { Width::Qword } else { Width::Dword };
        self.vmcb.rip.wrapping_add(length.into()) & width.mask()
    }

    /// Lets the guest retry, when the instruction in memory is not the one that exited. Either
    /// another vCPU changed it or the TLB is stale, and in both cases running it again after a
    /// flush is what a CPU might have done.
    #[cold]
    pub(crate) fn retry<T>(&mut self) -> Option<T> {
        self.asid_generation = AsidGeneration::default();
        None
    }
}

impl Vcpu for SvmVcpu {
    type Backend = Svm;

    #[inline]
    fn run(&mut self, cpu: &mut Svm, handle: impl FnMut(&mut Self, Exit) -> Option<Exit>) -> Exit {
        self.inner_loop(cpu, None, handle)
    }

    #[inline]
    fn run_direct(
        &mut self,
        cpu: &mut Svm,
        bell: &AtomicBool,
        handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Exit {
        self.inner_loop(cpu, Some(bell), handle)
    }

    #[inline]
    fn set_direct_access(&mut self, access: DirectAccess) {
        if self.direct.is_some_and(|old| old != access) {
            self.change_direct_access(access);
        }
    }

    fn unload(&mut self, cpu: &mut Svm) {
        if self.resident.is_loaded() {
            self.vmsave();
            self.resident.save();
            cpu.has_loaded_vcpu = false;
        }
    }

    fn reset(&mut self, cpu: &mut Svm, reset: Reset, state: &State) {
        self.unload(cpu);
        self.resident.init();
        if reset == Reset::PowerOn {
            self.resident.power_on();
            self.vmcb.fields_mut().zero();
            self.vmcb.set_pat(PAT_RESET);
        }
        self.init_controls(cpu);
        self.registers = state.registers;
        self.offered = None;
        self.nmi = NmiMask::Unmasked;

        let table = |DescriptorTable { base, limit }| SegmentState {
            base,
            limit: limit.into(),
            ..SegmentState::default()
        };
        let vmcb = self.vmcb.fields_mut();
        (vmcb.es, vmcb.cs, vmcb.ss) = (state.es, state.cs, state.ss);
        (vmcb.ds, vmcb.fs, vmcb.gs) = (state.ds, state.fs, state.gs);
        (vmcb.ldtr, vmcb.tr) = (state.ldtr, state.tr);
        (vmcb.gdtr, vmcb.idtr) = (table(state.gdtr), table(state.idtr));
        (vmcb.rip, vmcb.rflags, vmcb.cpl) = (state.rip, state.rflags, state.ss.privilege());
        (vmcb.cr0, vmcb.cr2, vmcb.cr3) = (state.cr0, state.cr2, state.cr3);
        vmcb.efer = state.efer | efer::SVME;
        (vmcb.dr6, vmcb.dr7) = (dr6::RESET, dr7::RESET);
        vmcb.rsp = state.registers[RSP];
        (vmcb.event_inj, vmcb.interrupt_state) = (0, 0);
        self.set_cr4(state.cr4);
    }

    fn state(&mut self) -> State {
        self.vmsave();
        self.registers[RSP] = self.vmcb.rsp;
        let Paging { cr0, cr3, cr4, efer } = self.paging();
        let table =
            |SegmentState { base, limit, .. }| DescriptorTable { base, limit: low16(limit.into()) };
        let vmcb::Fields { es, cs, ss, ds, fs, gs, ldtr, tr, rip, rflags, cr2, .. } = *self.vmcb;
        let (gdtr, idtr) = (table(self.vmcb.gdtr), table(self.vmcb.idtr));
        let descriptors =
            State { es, cs, ss, ds, fs, gs, ldtr, tr, gdtr, idtr, ..State::default() };
        State { registers: self.registers, rip, rflags, cr0, cr2, cr3, cr4, efer, ..descriptors }
    }

    fn save(&mut self, cpu: &mut Svm, saved: &mut SavedVcpu) -> Option<u8> {
        Some(self.export(cpu, saved))
    }

    fn restore(&mut self, cpu: &mut Svm, saved: &SavedVcpu) -> bool {
        self.import(cpu, saved)
    }

    fn watch_spinning(&mut self, cpu: &Svm) {
        // Without the filter every PAUSE would exit, which costs more than it saves.
        if cpu.features.has(Feature::PAUSE_FILTER) {
            let vmcb = self.vmcb.fields_mut();
            vmcb.pause_count = PAUSE_FILTER_COUNT;
            vmcb.pause_threshold = PAUSE_FILTER_THRESHOLD;
            self.vmcb.intercept(exit::PAUSE, true);
        }
    }

    #[inline]
    fn registers(&mut self) -> &mut Registers {
        &mut self.registers
    }

    #[inline]
    fn rip(&mut self) -> u64 {
        self.vmcb.rip
    }

    #[inline]
    fn rflags(&mut self) -> u64 {
        self.vmcb.rflags
    }

    #[inline]
    fn privilege(&mut self) -> u8 {
        self.vmcb.cpl
    }

    #[inline]
    fn code_size(&mut self) -> CodeSize {
        let has = |bit| self.vmcb.cs.attributes & bit != 0;
        code::size(has(attribute::LONG), has(attribute::BIG), || self.vmcb.efer)
    }

    fn segment_base(&mut self, segment: Segment) -> u64 {
        if matches!(segment, Segment::Fs | Segment::Gs) {
            self.vmsave();
        }
        match segment {
            Segment::Es => self.vmcb.es.base,
            Segment::Cs => self.vmcb.cs.base,
            Segment::Ss => self.vmcb.ss.base,
            Segment::Ds => self.vmcb.ds.base,
            Segment::Fs => self.vmcb.fs.base,
            Segment::Gs => self.vmcb.gs.base,
        }
    }

    #[inline]
    fn paging(&mut self) -> Paging {
        let vmcb = &self.vmcb;
        let (cr4, efer) = (vmcb.cr4 & !(self.hidden_cr4 & cr4::MCE), vmcb.efer & !efer::SVME);
        Paging { cr0: vmcb.cr0, cr3: vmcb.cr3, cr4, efer }
    }

    #[inline(never)]
    fn instruction(&mut self) -> Option<Fetched> {
        self.registers[RSP] = self.vmcb.rsp;
        let at = code::address(self.code_size(), self.vmcb.rip, || self.vmcb.cs.base);
        self.paging().fetch(self.memory, at).ok().or_else(|| self.retry())
    }

    #[inline]
    fn skip(&mut self) {
        self.retire(self.next_rip);
    }

    #[inline]
    fn skip_bytes(&mut self, length: u8) {
        self.vmcb.set_rsp(self.registers[RSP]);
        let next_rip = self.rip_after(length);
        self.retire(next_rip);
    }

    fn raise(&mut self, exception: Exception) {
        if let Exception::PageFault(address, _) = exception {
            self.vmcb.set_cr2(address.0);
        }
        let (vector, code) = exception.parts();
        self.fault(vector, code);
    }

    #[inline]
    fn emulated(&mut self) -> Option<&mut dyn Emulated> {
        Some(self)
    }

    fn flush_nested(&mut self) {
        self.asid_generation = AsidGeneration::default();
    }

    fn set_cr4(&mut self, value: u64) {
        self.hidden_cr4 = !value & cr4::MCE;
        self.vmcb.set_cr4(value | cr4::MCE);
        self.vmcb.intercept(exit::READ_CR4, self.hidden_cr4 != 0);
        self.asid_generation = AsidGeneration::default();
    }

    #[inline]
    fn set_cr8(&mut self, value: u8) {
        let others = self.vmcb.interrupt_control & !interrupt::V_TPR;
        self.vmcb.set_interrupt_control(others | u32::from(value) & interrupt::V_TPR);
    }

    fn set_efer(&mut self, value: u64) {
        self.vmcb.set_efer(value & !efer::LMA | self.vmcb.efer & efer::LMA | efer::SVME);
        self.asid_generation = AsidGeneration::default();
    }

    fn pat(&mut self) -> u64 {
        self.vmcb.pat
    }

    fn set_pat(&mut self, value: u64) {
        self.vmcb.set_pat(value);
        self.asid_generation = AsidGeneration::default();
    }

    fn xcr0(&self) -> u64 {
        self.resident.xcr0()
    }

    fn set_xcr0(&mut self, value: u64) -> bool {
        self.resident.set_xcr0(value)
    }

    fn set_tsc_offset(&mut self, offset: u64) {
        self.vmcb.set_tsc_offset(offset);
    }

    /// Interrupts go by V_IRQ, which the CPU delivers by itself once the guest can take them. The
    /// caller has already checked the task priority (TPR), as every write to it exits.
    #[inline]
    fn offer(&mut self, vector: Option<Vector>) {
        const OFFER: u32 = interrupt::V_IRQ | interrupt::V_INTR_PRIO | interrupt::V_IGN_TPR;
        if self.offered == vector {
            return;
        }
        self.offered = vector;
        let mut control = self.vmcb.interrupt_control & !OFFER;
        if let Some(Vector(vector)) = vector {
            control |= OFFER;
            self.vmcb.set_interrupt_vector(vector.into());
        }
        self.vmcb.set_interrupt_control(control);
    }

    #[inline]
    fn taken(&mut self) -> Option<Vector> {
        self.offered.take_if(|_| self.vmcb.interrupt_control & interrupt::V_IRQ == 0)
    }

    fn send_nmi(&mut self) -> NmiStatus {
        self.inject_nmi()
    }

    #[inline]
    fn has_event(&mut self) -> bool {
        self.vmcb.event_inj & event::VALID != 0 || self.has_virtual_nmi()
    }
}

impl Emulated for SvmVcpu {
    fn jump(&mut self, rip: u64, rflags: u64) {
        self.vmcb.set_rip(rip);
        self.vmcb.set_rflags(rflags);
    }

    fn load_segment(&mut self, index: u8, segment: SegmentState) {
        self.vmsave();
        let vmcb::Fields { es, cs, ss, ds, fs, gs, ldtr, tr, .. } = self.vmcb.fields_mut();
        if let Some(register) = [es, cs, ss, ds, fs, gs, ldtr, tr].get_mut(usize::from(index)) {
            **register = segment;
        }
        self.vmload();
    }

    fn begin_shadow(&mut self) {
        self.vmcb.set_interrupt_state(interrupt::SHADOW);
    }

    fn fault(&mut self, vector: u8, code: Option<u32>) {
        self.vmcb.set_rflags(self.vmcb.rflags | rflags::RF);
        self.inject_exception(vector, code);
    }

    fn resident(&mut self) -> &mut Resident {
        &mut self.resident
    }
}
