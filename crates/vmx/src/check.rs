//! VM entry's checks on the controls and the guest state (27.2.1, 27.3.1), in software. The CPU
//! does not say which field is at fault, and these do.

use hardtack_cpu::spec::{cr0, cr4, dr6, efer, rflags, vector};
use hardtack_types::{PAGE_SIZE, high32, low8, low32};
use x86::vmx::vmcs::{control, guest};

use crate::reset::segment_fields;
use crate::spec::{Entry, Pin, Primary, Secondary, blocking, ept, event, flags, pdpte, rights};
use crate::vmcs::{PDPTES, Uncached};

/// The CR4 bits that the host sets or that a guest can be offered.
const CR4_KNOWN: u64 = 0x0077_3fff;
const EFER_KNOWN: u64 = efer::SCE | efer::LME | efer::LMA | efer::NXE;
/// The exceptions that have an error code.
const WITH_CODE: u32 = 0x0022_7d00;

/// The segment types that are allowed, as sets. With unrestricted guests, CS may be data.
const DATA_TYPES: u16 = 0x88aa;
const SEGMENTS: [(u16, bool, &str); 8] = [
    (DATA_TYPES, true, "ES has illegal access rights, or a limit that its granularity rules out"),
    (0xaa08, true, "CS has illegal access rights, or a limit that its granularity rules out"),
    (0x0088, true, "SS has illegal access rights, or a limit that its granularity rules out"),
    (DATA_TYPES, true, "DS has illegal access rights, or a limit that its granularity rules out"),
    (DATA_TYPES, true, "FS has illegal access rights, or a limit that its granularity rules out"),
    (DATA_TYPES, true, "GS has illegal access rights, or a limit that its granularity rules out"),
    (0x0004, false, "LDTR is not a present LDT, or has a limit that its granularity rules out"),
    (0x0808, false, "TR is not a busy TSS, or has a limit that its granularity rules out"),
];

/// The first rule that `vmcs` breaks, on a CPU with `physical_bits` of address.
pub(crate) fn broken_rule(vmcs: &Uncached, physical_bits: u32) -> Option<&'static str> {
    broken_control(vmcs, physical_bits).or_else(|| broken_state(vmcs, physical_bits))
}

fn first_broken(rules: &[(bool, &'static str)]) -> Option<&'static str> {
    rules.iter().find_map(|&(broken, rule)| broken.then_some(rule))
}

/// A field is read only if its control is set, as the CPU may not have it otherwise.
fn broken_control(vmcs: &Uncached, physical_bits: u32) -> Option<&'static str> {
    let bits = |field| low32(vmcs.read(field));
    let pin = Pin::from_bits_truncate(bits(control::PINBASED_EXEC_CONTROLS));
    let primary = Primary::from_bits_truncate(bits(control::PRIMARY_PROCBASED_EXEC_CONTROLS));
    let secondary = Secondary::from_bits_truncate(bits(control::SECONDARY_PROCBASED_EXEC_CONTROLS));
    let shadow = primary.contains(Primary::USE_TPR_SHADOW);
    let posted = pin.contains(Pin::POSTED_INTERRUPTS);
    let delivers = secondary.contains(Secondary::VIRTUAL_INTERRUPT_DELIVERY);
    let is_bad = |field, alignment: u64| {
        let address = vmcs.read(field);
        !address.is_multiple_of(alignment) || address >> physical_bits != 0
    };
    first_broken(&[
        (vmcs.read(control::EPTP_FULL) & 0xfff != ept::POINTER, "the EPT pointer is invalid"),
        (is_bad(control::MSR_BITMAPS_ADDR_FULL, PAGE_SIZE), "the MSR bitmap's address is invalid"),
        (
            secondary.contains(Secondary::ENABLE_VPID) && vmcs.read(control::VPID) == 0,
            "the VPID is 0",
        ),
        (
            primary.contains(Primary::NMI_WINDOW_EXITING) && !pin.contains(Pin::VIRTUAL_NMIS),
            "NMI-window exiting is on without virtual NMIs",
        ),
        (
            shadow && is_bad(control::VIRT_APIC_ADDR_FULL, PAGE_SIZE),
            "the virtual-APIC page's address is invalid",
        ),
        (shadow && vmcs.read(control::TPR_THRESHOLD) > 15, "the TPR threshold is above 15"),
        (delivers && !shadow, "virtual-interrupt delivery is on without the TPR shadow"),
        (posted && !delivers, "posted interrupts are on without virtual-interrupt delivery"),
        (
            posted && is_bad(control::POSTED_INTERRUPT_DESC_ADDR_FULL, 64),
            "the posted-interrupt descriptor's address is invalid",
        ),
    ])
}

fn broken_state(vmcs: &Uncached, physical_bits: u32) -> Option<&'static str> {
    let [cr0, cr3, cr4, efer, rip, rflags, cs, ss, blocked, event] = [
        guest::CR0,
        guest::CR3,
        guest::CR4,
        guest::IA32_EFER_FULL,
        guest::RIP,
        guest::RFLAGS,
        guest::CS_ACCESS_RIGHTS,
        guest::SS_ACCESS_RIGHTS,
        guest::INTERRUPTIBILITY_STATE,
        control::VMENTRY_INTERRUPTION_INFO_FIELD,
    ]
    .map(|field| vmcs.read(field));
    let has = |field, bits: u32| vmcs.read(field) & u64::from(bits) != 0;
    let long = has(control::VMENTRY_CONTROLS, Entry::IA32E_MODE_GUEST.bits());
    let (protected, paged, pae) = (cr0 & cr0::PE != 0, cr0 & cr0::PG != 0, cr4 & cr4::PAE != 0);
    let (code64, shadow) = (long && cs & rights::LONG != 0, blocked & blocking::SHADOW != 0);
    let (interrupts_on, stepping) = (rflags & rflags::IF != 0, rflags & rflags::TF != 0);
    let injects = |kind| event & (event::VALID | event::TYPE) == event::VALID | kind;
    let needs_code = protected && WITH_CODE.unbounded_shr(low8(event).into()) & 1 != 0;
    let tracks_nmis = has(control::PINBASED_EXEC_CONTROLS, Pin::VIRTUAL_NMIS.bits());
    let step_pending = vmcs.read(guest::PENDING_DBG_EXCEPTIONS) & dr6::SINGLE_STEP != 0;
    let privilege = |access: u64| access >> rights::DPL_SHIFT & 3;
    let bad_pdpte = |field| {
        let entry = vmcs.read(field);
        entry & pdpte::PRESENT != 0 && entry & pdpte::RESERVED | entry >> physical_bits != 0
    };

    let rules = [
        (
            injects(event::EXCEPTION) && low8(event) >= vector::EXTERNAL,
            "the injected exception's vector is above 31",
        ),
        (
            injects(event::EXCEPTION) && needs_code != (event & event::HAS_CODE != 0),
            "the injected exception's error code is missing or out of place",
        ),
        (cr0 & cr0::NE == 0 || high32(cr0) != 0, "CR0 has NE clear, or bits above 31"),
        (paged && !protected, "CR0.PG is set without CR0.PE"),
        (cr4 & cr4::VMXE == 0 || cr4 & !CR4_KNOWN != 0, "CR4 has VMXE clear, or a reserved bit"),
        (long && !(paged && pae), "long mode is active without CR0.PG and CR4.PAE"),
        (!long && cr4 & cr4::PCIDE != 0, "CR4.PCIDE is set outside long mode"),
        (cr3 >> physical_bits != 0, "CR3 has bits beyond the physical address width"),
        (high32(vmcs.read(guest::DR7)) != 0, "DR7 has bits above 31"),
        (efer & !EFER_KNOWN != 0, "EFER has a reserved bit"),
        (long != (efer & efer::LMA != 0), "EFER.LMA differs from the IA-32e mode guest control"),
        (paged && long != (efer & efer::LME != 0), "EFER.LME differs from EFER.LMA under paging"),
        (code64 && cs & rights::BIG != 0, "CS.L and CS.D are both set in long mode"),
        (!protected && privilege(ss) != 0, "SS.DPL is not 0 in real mode"),
        (rflags & flags::VM == 0 && privilege(cs) > privilege(ss), "CS.DPL is above SS.DPL"),
        (has(guest::TR_ACCESS_RIGHTS, low32(rights::UNUSABLE)), "TR is unusable"),
        (!code64 && high32(rip) != 0, "RIP has bits above 31 outside 64-bit code"),
        (!matches!(rip.cast_signed() >> 57, 0 | -1), "RIP is not canonical"),
        (
            rflags & (flags::RESERVED | rflags::ALWAYS) != rflags::ALWAYS,
            "RFLAGS has a wrong reserved bit",
        ),
        (rflags & flags::VM != 0 && (long || !protected), "RFLAGS.VM is set in long or real mode"),
        (
            injects(event::INTERRUPT) && (shadow || !interrupts_on),
            "an interrupt is injected while they are blocked",
        ),
        (
            injects(event::NMI) && (shadow || tracks_nmis && blocked & blocking::NMI != 0),
            "an NMI is injected while they are blocked",
        ),
        (
            blocked & blocking::STI != 0 && (!interrupts_on || blocked & blocking::MOV_SS != 0),
            "blocking by STI comes with RFLAGS.IF clear, or with blocking by MOV SS",
        ),
        (
            shadow && stepping != step_pending,
            "the pending single step differs from RFLAGS.TF in an interrupt shadow",
        ),
        (paged && pae && !long && PDPTES.into_iter().any(bad_pdpte), "a PDPTE has a reserved bit"),
    ];
    first_broken(&rules).or_else(|| {
        segment_fields().zip(&SEGMENTS).find_map(|([_, access, limit, _], &(types, user, rule))| {
            (!is_legal(vmcs.read(access), vmcs.read(limit), types, user)).then_some(rule)
        })
    })
}

fn is_legal(access: u64, limit: u64, types: u16, code_or_data: bool) -> bool {
    let fits =
        if access & rights::GRANULAR != 0 { limit & 0xfff == 0xfff } else { limit >> 20 == 0 };
    access & rights::UNUSABLE != 0
        || types >> (access & rights::TYPE) & 1 != 0
            && (access & rights::CODE_OR_DATA != 0) == code_or_data
            && access & rights::PRESENT != 0
            && fits
}
