//! One vCPU: its VMCS, and its registers as the run loop sees them.

use core::sync::atomic::AtomicBool;

use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::gpr::RSP;
use hardtack_cpu::spec::{PAT_RESET, cr0, cr4, efer, rflags};
use hardtack_cpu::{
    ApicOffer, Emulated, Exception, Exit, NmiStatus, PostedInterruptDescriptor, Reset, Resident,
    SavedVcpu, SegmentState, State, Vcpu, code,
};
use hardtack_emulate::{CodeSize, Fetched, Paging, Registers, Segment};
use hardtack_mmu::{Arena, GuestMemory, OutOfMemory};
use hardtack_types::{GuestPhysAddr, GuestRam, Vector, low8};
use x86::vmx::vmcs::guest;

use crate::Vmx;
use crate::enter::PendingWork;
use crate::features::Feature;
use crate::instructions::invept;
use crate::interrupts::{Offer, VirtualApic};
use crate::msr_bitmap::MsrBitmap;
use crate::reset::{SHADOWED_CR0, segment_field};
use crate::spec::{Pin, Secondary, blocking, event, pdpte, rights};
use crate::unswitched::Unswitched;
use crate::vmcs::{Field, PDPTES, Vmcs};

/// One CPU of a guest, on VT-x.
#[repr(C)]
pub struct VmxVcpu {
    /// The general registers, except that RSP is in the VMCS.
    pub(crate) registers: Registers,
    /// The bits of the enabled `Mitigations`, for the entry and exit assembly.
    pub(crate) mitigations: u32,
    pub(crate) features: Feature,
    pub(crate) pending_work: PendingWork,
    pub(crate) offer: Offer,
    /// The posted-interrupt descriptor, between `lend_apic` and `recall_apic`.
    pub(crate) posted: Option<&'static PostedInterruptDescriptor>,
    /// The host's RSP and RIP, as the VMCS has them.
    pub(crate) host_rsp_rip: [u64; 2],
    /// The guest's SPEC_CTRL, unless `resident` switches it.
    pub(crate) spec_ctrl: u64,
    /// When the preemption timer is to fire, on the host's TSC.
    pub(crate) deadline: Option<u64>,
    pub(crate) vmcs: Vmcs,
    pub(crate) apic: &'static mut VirtualApic,
    pub(crate) msr_bitmap: &'static mut MsrBitmap,
    pub(crate) memory: &'static GuestMemory,
    pub(crate) resident: Resident,
    pub(crate) unswitched: Unswitched,
    pub(crate) pat: u64,
    pub(crate) vpid: Option<u16>,
    /// Without virtual NMIs: for how many more injection attempts NMIs count as blocked.
    pub(crate) nmi_blocking_left: u16,
    pub(crate) ple_enabled: bool,
    /// Present in the direct profile.
    pub(crate) direct: Option<DirectAccess>,
    /// The address of that profile's doorbell, for the entry assembly.
    pub(crate) bell: usize,
}

impl VmxVcpu {
    pub(crate) fn new(
        arena: &mut Arena,
        memory: &'static GuestMemory,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            registers: [0; 16],
            mitigations: 0,
            features: Feature::empty(),
            pending_work: PendingWork::empty(),
            offer: Offer::None,
            posted: None,
            host_rsp_rip: [0; 2],
            spec_ctrl: 0,
            deadline: None,
            vmcs: Vmcs::new(arena.zeroed()?),
            apic: arena.zeroed()?,
            msr_bitmap: MsrBitmap::new(arena)?,
            memory,
            resident: Resident::new(arena)?,
            unswitched: Unswitched::default(),
            pat: PAT_RESET,
            vpid: None,
            nmi_blocking_left: 0,
            ple_enabled: false,
            direct: None,
            bell: 0,
        })
    }

    /// Reloads PAE paging's PDPTEs. An entry takes them from the VMCS, which the CPU updates only
    /// for control-register writes that do not exit.
    fn load_pdptes(&mut self) {
        let Paging { cr0, cr3, cr4, efer } = self.paging();
        if cr0 & cr0::PG == 0 || cr4 & cr4::PAE == 0 || efer & efer::LMA != 0 {
            return;
        }
        self.vmcs.uncached(|vmcs| {
            for (field, at) in PDPTES.into_iter().zip((cr3 & pdpte::TABLE..).step_by(8)) {
                vmcs.write(field, self.memory.load_u64(GuestPhysAddr(at)).unwrap_or(0));
            }
        });
    }
}

impl Vcpu for VmxVcpu {
    type Backend = Vmx;

    #[inline]
    fn run(&mut self, cpu: &mut Vmx, handle: impl FnMut(&mut Self, Exit) -> Option<Exit>) -> Exit {
        self.inner_loop::<false>(cpu, &AtomicBool::new(false), handle)
    }

    #[inline]
    fn run_direct(
        &mut self,
        cpu: &mut Vmx,
        bell: &AtomicBool,
        handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Exit {
        self.inner_loop::<true>(cpu, bell, handle)
    }

    #[inline]
    fn set_direct_access(&mut self, access: DirectAccess) {
        if self.direct.is_some_and(|old| old != access) {
            self.change_direct_access(access);
        }
    }

    fn unload(&mut self, cpu: &mut Vmx) {
        self.vmcs.unload();
        if self.resident.is_loaded() {
            self.resident.save();
            self.unswitched.save();
            cpu.write_spec_ctrl(0);
            cpu.has_loaded_vcpu = false;
        }
    }

    fn reset(&mut self, cpu: &mut Vmx, reset: Reset, state: &State) {
        self.unload(cpu);
        self.start_from(cpu, reset, state);
    }

    fn state(&mut self) -> State {
        let Paging { cr0, cr3, cr4, efer } = self.paging();
        self.registers[RSP] = self.vmcs.get(Field::Rsp);
        let (registers, cr2) = (self.registers, self.unswitched.cr2());
        let (rip, rflags) = (self.rip(), self.rflags());
        State { registers, rip, rflags, cr0, cr2, cr3, cr4, efer, ..self.descriptors() }
    }

    fn save(&mut self, cpu: &mut Vmx, saved: &mut SavedVcpu) -> Option<u8> {
        Some(self.export(cpu, saved))
    }

    fn restore(&mut self, cpu: &mut Vmx, saved: &SavedVcpu) -> bool {
        self.import(cpu, saved)
    }

    fn watch_spinning(&mut self, _cpu: &Vmx) {
        // Without pause-loop exiting every PAUSE would exit, which costs more than it saves.
        self.ple_enabled = self.features.contains(Feature::PAUSE_LOOP);
        let control = Secondary::PAUSE_LOOP_EXITING.bits();
        self.vmcs.set_bits(Field::Secondary, control, self.ple_enabled);
    }

    #[inline]
    fn registers(&mut self) -> &mut Registers {
        &mut self.registers
    }

    #[inline]
    fn rip(&mut self) -> u64 {
        self.vmcs.get(Field::Rip)
    }

    #[inline]
    fn rflags(&mut self) -> u64 {
        self.vmcs.get(Field::Rflags)
    }

    #[inline(always)]
    fn privilege(&mut self) -> u8 {
        low8(self.vmcs.get(Field::SsRights) >> rights::DPL_SHIFT & 3)
    }

    #[inline(always)]
    fn code_size(&mut self) -> CodeSize {
        let access = self.vmcs.get(Field::CsRights);
        let has = |bit| access & bit != 0;
        code::size(has(rights::LONG), has(rights::BIG), || self.vmcs.get(Field::Efer))
    }

    /// These are never cached, as the guest changes FS's and GS's without an exit.
    fn segment_base(&mut self, segment: Segment) -> u64 {
        let field = segment_field(guest::ES_BASE, segment as u32);
        self.vmcs.uncached(|vmcs| vmcs.read(field)).unwrap_or(0)
    }

    #[inline]
    fn paging(&mut self) -> Paging {
        let shadowed = self.vmcs.get(Field::Cr0Shadow) & SHADOWED_CR0;
        Paging {
            cr0: self.vmcs.get(Field::Cr0) & !SHADOWED_CR0 | shadowed,
            cr3: self.vmcs.get(Field::Cr3),
            cr4: self.vmcs.get(Field::Cr4Shadow),
            efer: self.vmcs.get(Field::Efer),
        }
    }

    fn instruction(&mut self) -> Option<Fetched> {
        self.registers[RSP] = self.vmcs.get(Field::Rsp);
        let at = code::address(self.code_size(), self.rip(), || self.vmcs.get(Field::CsBase));
        let fetched = self.paging().fetch(self.memory, at).ok();
        if fetched.is_none() {
            // The CPU used stale TLB entries or PDPTEs. Flush them before the guest retries.
            self.load_pdptes();
            self.pending_work |= PendingWork::FLUSH_TLB;
        }
        fetched
    }

    #[inline(always)]
    fn skip(&mut self) {
        let length = self.vmcs.get(Field::InstructionLength);
        self.retire(length);
    }

    #[inline(always)]
    fn skip_bytes(&mut self, length: u8) {
        self.vmcs.update(Field::Rsp, self.registers[RSP]);
        self.retire(length.into());
    }

    fn raise(&mut self, exception: Exception) {
        if let Exception::PageFault(address, _) = exception {
            self.unswitched.set_cr2(address.0);
        }
        let (vector, code) = exception.parts();
        self.fault(vector, code);
    }

    #[inline]
    fn emulated(&mut self) -> Option<&mut dyn Emulated> {
        Some(self)
    }

    #[cold]
    #[inline(never)]
    fn flush_nested(&mut self) {
        invept();
    }

    /// CR4.MCE stays set in hardware, or a machine check would shut the guest down without the
    /// host's knowing.
    fn set_cr4(&mut self, value: u64) {
        self.vmcs.set(Field::Cr4Shadow, value);
        self.vmcs.set(Field::Cr4, value | cr4::VMXE | cr4::MCE);
        self.load_pdptes();
        self.pending_work |= PendingWork::FLUSH_TLB;
    }

    #[inline]
    fn set_cr8(&mut self, value: u8) {
        self.apic.set_cr8(value);
    }

    fn set_efer(&mut self, value: u64) {
        let active = self.vmcs.get(Field::Efer) & efer::LMA;
        self.vmcs.set(Field::Efer, value & !efer::LMA | active);
        self.pending_work |= PendingWork::FLUSH_TLB;
    }

    fn pat(&mut self) -> u64 {
        self.pat
    }

    fn set_pat(&mut self, value: u64) {
        self.pat = value;
    }

    fn xcr0(&self) -> u64 {
        self.resident.xcr0()
    }

    fn set_xcr0(&mut self, value: u64) -> bool {
        self.resident.set_xcr0(value)
    }

    fn set_tsc_offset(&mut self, offset: u64) {
        self.vmcs.set(Field::TscOffset, offset);
    }

    #[inline]
    fn offer(&mut self, vector: Option<Vector>) {
        self.set_offer(vector.map_or(Offer::None, Offer::Inject));
    }

    #[inline(always)]
    fn offer_apic(&mut self, offer: ApicOffer) {
        self.set_offer(match offer.requested {
            None => Offer::None,
            Some(vector) if self.features.contains(Feature::VIRTUAL_INTERRUPTS) => {
                Offer::Virtual { vector, eoi_can_wait: offer.eoi_can_wait }
            }
            Some(vector) => Offer::InjectAboveTpr(vector),
        });
    }

    #[inline(always)]
    fn taken(&mut self) -> Option<Vector> {
        self.taken_interrupt()
    }

    #[inline]
    fn ended(&mut self) -> bool {
        self.offer == Offer::Ended
    }

    #[inline]
    fn written_cr8(&mut self) -> Option<u8> {
        self.apic.written_cr8()
    }

    #[inline]
    fn posts_interrupts(&self) -> bool {
        self.features.contains(Feature::POSTED)
    }

    #[inline]
    fn lend_apic(&mut self, posted: &'static PostedInterruptDescriptor) {
        self.start_posting(posted);
    }

    #[inline]
    fn recall_apic(&mut self, give: impl FnMut(Vector, bool)) {
        self.stop_posting(give);
    }

    #[inline]
    fn has_timer(&self) -> bool {
        self.features.contains(Feature::TIMER)
    }

    #[inline]
    fn set_timer(&mut self, tsc: Option<u64>) {
        self.deadline = tsc.filter(|_| self.has_timer());
        self.vmcs.set_bits(Field::Pin, Pin::VMX_PREEMPTION_TIMER.bits(), self.deadline.is_some());
    }

    fn send_nmi(&mut self) -> NmiStatus {
        self.inject_nmi()
    }

    #[inline]
    fn has_event(&mut self) -> bool {
        self.vmcs.get(Field::Event) & event::VALID != 0
    }
}

impl Emulated for VmxVcpu {
    fn jump(&mut self, rip: u64, rflags: u64) {
        self.vmcs.set(Field::Rip, rip);
        self.vmcs.set(Field::Rflags, rflags);
    }

    fn load_segment(&mut self, index: u8, segment: SegmentState) {
        self.write_segment(index.into(), &segment);
    }

    fn begin_shadow(&mut self) {
        self.vmcs.set_bits(Field::Interruptibility, blocking::MOV_SS, true);
    }

    fn fault(&mut self, vector: u8, code: Option<u32>) {
        self.vmcs.set_bits(Field::Rflags, rflags::RF, true);
        self.inject_exception(vector, code);
    }

    fn resident(&mut self) -> &mut Resident {
        &mut self.resident
    }
}
