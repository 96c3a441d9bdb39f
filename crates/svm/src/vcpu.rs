//! One vCPU: its VMCB, and its registers as the run loop sees them.

use hardtack_cpu::spec::gpr::RSP;
use hardtack_cpu::spec::{PAT_RESET, attribute, cr4, dr6, dr7, efer, rflags};
use hardtack_cpu::{
    Emulated, Exception, Exit, NmiStatus, Reset, Resident, SegmentState, State, Table, Vcpu, code,
    msr,
};
use hardtack_emulate::{CodeSize, Fetched, Paging, Registers, Segment};
use hardtack_mmu::{Arena, GuestMemory, OutOfMemory};
use hardtack_types::{Vector, Width, low16};
use zerocopy::FromZeros;

use crate::asid::Lease;
use crate::events::NmiMask;
use crate::exits::INTERCEPTS;
use crate::features::Offers;
use crate::permissions::Permissions;
use crate::spec::{NESTED_PAGING, clean, event, exit, interrupt};
use crate::vmcb::{self, Vmcb};
use crate::{Npt, Svm};

/// The pause filter: a guest counts as spinning after this many PAUSEs, each within
/// [`PAUSE_FILTER_THRESHOLD`] cycles of the last.
const SPIN: (u16, u16) = (3000, 128);

/// One CPU of a guest, on AMD-V.
#[repr(C)]
pub struct SvmVcpu {
    /// The general registers, except that RSP is in the VMCB.
    pub(crate) registers: Registers,
    /// The bits of the enabled `Mitigations`, for the entry and exit assembly.
    pub(crate) defences: u32,
    pub(crate) vmcb: Vmcb,
    pub(crate) offers: Offers,
    /// The VMCB clean bits that this CPU supports.
    pub(crate) cacheable: u32,
    pub(crate) lease: Lease,
    /// The RIP after the instruction that exited.
    pub(crate) next_rip: u64,
    pub(crate) offered: Option<Vector>,
    pub(crate) nmi: NmiMask,
    pub(crate) resident: Resident,
    /// CR4.MCE is always set in hardware, or a machine check would shut the guest down without the
    /// host's knowing. This holds that bit while the guest believes it clear.
    hidden_cr4: u64,
    permissions: &'static mut Permissions,
    pub(crate) memory: &'static GuestMemory,
}

impl SvmVcpu {
    pub(crate) fn new(
        arena: &mut Arena,
        memory: &'static GuestMemory,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            registers: [0; 16],
            defences: 0,
            vmcb: Vmcb::new(arena.zeroed()?),
            offers: Offers::empty(),
            cacheable: clean::NONE,
            lease: Lease::default(),
            next_rip: 0,
            offered: None,
            nmi: NmiMask::Open,
            resident: Resident::new(arena)?,
            hidden_cr4: 0,
            permissions: Permissions::new(arena)?,
            memory,
        })
    }

    /// Sets up all that confines the guest: intercepts, permission maps and nested paging.
    fn confine(&mut self, cpu: &Svm) {
        self.offers = cpu.features.offers;
        for code in INTERCEPTS {
            self.vmcb.intercept(code, true);
        }
        self.intercept_every_halt(!self.offers.contains(Offers::IDLE_HLT));
        self.vmcb.intercept(exit::BUS_LOCK, self.offers.contains(Offers::BUS_LOCK));
        self.vmcb.intercept(exit::IRET, false);

        self.defences = cpu.plan.defences().bits();
        let optional = [
            cpu.extended.tsc_aux.then_some(msr::TSC_AUX),
            cpu.extended.spec_ctrl.then_some(msr::SPEC_CTRL),
            (cpu.plan.guest().pred_cmd != 0).then_some(msr::PRED_CMD),
            cpu.plan.guest().flush_cmd.then_some(msr::FLUSH_CMD),
        ];
        for msr in msr::GUEST_OWNED.into_iter().chain(optional.into_iter().flatten()) {
            self.permissions.allow(msr);
        }
        let vmcb = self.vmcb.rewrite();
        (vmcb.port_map, vmcb.msr_map) = self.permissions.addresses();
        // With a table of another format nested paging stays off, and the checker refuses entry.
        if let Some(root) = self.memory.root::<Npt>() {
            (vmcb.nested_control, vmcb.nested_cr3) = (NESTED_PAGING, root.0);
        }
        vmcb.interrupt_control = interrupt::V_INTR_MASKING;
        if self.offers.contains(Offers::V_NMI) {
            vmcb.interrupt_control |= interrupt::V_NMI_ENABLE;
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
        self.lease = Lease::default();
        None
    }
}

impl Vcpu for SvmVcpu {
    type Backend = Svm;

    #[inline]
    fn run(&mut self, cpu: &mut Svm, handle: impl FnMut(&mut Self, Exit) -> Option<Exit>) -> Exit {
        self.inner_loop(cpu, handle)
    }

    fn unload(&mut self, cpu: &mut Svm) {
        if self.resident.is_loaded() {
            self.refresh_loaded_fields();
            self.resident.save();
            cpu.occupied = false;
        }
    }

    fn reset(&mut self, cpu: &mut Svm, reset: Reset, state: &State) {
        self.unload(cpu);
        self.resident.init();
        if reset == Reset::PowerOn {
            self.resident.power_on();
            self.vmcb.rewrite().zero();
            self.vmcb.set_pat(PAT_RESET);
        }
        self.confine(cpu);
        (self.registers, self.offered, self.nmi) = (state.registers, None, NmiMask::Open);

        let table = |Table { base, limit }| vmcb::Segment {
            base,
            limit: limit.into(),
            ..FromZeros::new_zeroed()
        };
        let vmcb = self.vmcb.rewrite();
        (vmcb.es, vmcb.cs, vmcb.ss) = (state.es.into(), state.cs.into(), state.ss.into());
        (vmcb.ds, vmcb.fs, vmcb.gs) = (state.ds.into(), state.fs.into(), state.gs.into());
        (vmcb.ldtr, vmcb.tr) = (state.ldtr.into(), state.tr.into());
        (vmcb.gdtr, vmcb.idtr) = (table(state.gdtr), table(state.idtr));
        (vmcb.rip, vmcb.rflags, vmcb.cpl) = (state.rip, state.rflags, state.ss.privilege());
        (vmcb.cr0, vmcb.cr2, vmcb.cr3) = (state.cr0, state.cr2, state.cr3);
        (vmcb.dr6, vmcb.dr7, vmcb.efer) = (dr6::RESET, dr7::RESET, state.efer | efer::SVME);
        (vmcb.rsp, vmcb.event, vmcb.interrupt_state) = (state.registers[RSP], 0, 0);
        self.set_cr4(state.cr4);
    }

    fn state(&mut self) -> State {
        self.refresh_loaded_fields();
        self.registers[RSP] = self.vmcb.rsp;
        let Paging { cr0, cr3, cr4, efer } = self.paging();
        let table =
            |from: vmcb::Segment| Table { base: from.base, limit: low16(from.limit.into()) };
        let vmcb = &self.vmcb;
        State {
            registers: self.registers,
            rip: vmcb.rip,
            rflags: vmcb.rflags,
            cr0,
            cr2: vmcb.cr2,
            cr3,
            cr4,
            efer,
            es: vmcb.es.into(),
            cs: vmcb.cs.into(),
            ss: vmcb.ss.into(),
            ds: vmcb.ds.into(),
            fs: vmcb.fs.into(),
            gs: vmcb.gs.into(),
            ldtr: vmcb.ldtr.into(),
            tr: vmcb.tr.into(),
            gdtr: table(vmcb.gdtr),
            idtr: table(vmcb.idtr),
        }
    }

    fn watch_spinning(&mut self, cpu: &Svm) {
        // Without the filter every PAUSE would exit, which costs more than it saves.
        if cpu.features.has(Offers::PAUSE_FILTER) {
            let vmcb = self.vmcb.rewrite();
            (vmcb.pause_count, vmcb.pause_threshold) = SPIN;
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
            self.refresh_loaded_fields();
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

    fn set_cr4(&mut self, value: u64) {
        self.hidden_cr4 = !value & cr4::MCE;
        self.vmcb.set_cr4(value | cr4::MCE);
        self.vmcb.intercept(exit::READ_CR4, self.hidden_cr4 != 0);
        self.lease = Lease::default();
    }

    #[inline]
    fn set_cr8(&mut self, value: u8) {
        let others = self.vmcb.interrupt_control & !interrupt::V_TPR;
        self.vmcb.set_interrupt_control(others | u32::from(value) & interrupt::V_TPR);
    }

    fn set_efer(&mut self, value: u64) {
        self.vmcb.set_efer(value & !efer::LMA | self.vmcb.efer & efer::LMA | efer::SVME);
        self.lease = Lease::default();
    }

    fn pat(&mut self) -> u64 {
        self.vmcb.pat
    }

    fn set_pat(&mut self, value: u64) {
        self.vmcb.set_pat(value);
        self.lease = Lease::default();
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

    #[inline]
    fn offer(&mut self, vector: Option<Vector>) {
        self.offer_interrupt(vector);
    }

    #[inline]
    fn taken(&mut self) -> Option<Vector> {
        self.taken_interrupt()
    }

    fn send_nmi(&mut self) -> NmiStatus {
        self.inject_nmi()
    }

    #[inline]
    fn has_event(&mut self) -> bool {
        self.vmcb.event & event::VALID != 0 || self.has_virtual_nmi()
    }
}

impl Emulated for SvmVcpu {
    fn jump(&mut self, rip: u64, rflags: u64) {
        self.vmcb.set_rip(rip);
        self.vmcb.set_rflags(rflags);
    }

    fn load_segment(&mut self, index: u8, segment: SegmentState) {
        self.refresh_loaded_fields();
        let vmcb::Fields { es, cs, ss, ds, fs, gs, ldtr, tr, .. } = self.vmcb.rewrite();
        if let Some(register) = [es, cs, ss, ds, fs, gs, ldtr, tr].get_mut(usize::from(index)) {
            **register = segment.into();
        }
        self.reload_fields();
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
