//! The virtual machine control block (appendix B).
//!
//! Its fields can be read freely, but written only through setters that mark their group dirty.
//! Emulators ignore the clean bits, so a forgotten one would show only on silicon.

use core::mem::offset_of;
use core::ops::Deref;

use hardtack_cpu::SegmentState;
use static_assertions::const_assert_eq;
use zerocopy::FromZeros;

use crate::spec::{clean, exit};

#[derive(FromZeros)]
#[repr(C, align(4096))]
pub(crate) struct Fields {
    pub intercepts: [u32; exit::LIMIT as usize / 32],
    _0x018: [u8; 0x24],
    pub pause_threshold: u16,
    pub pause_count: u16,
    pub iopm_base: u64,
    pub msrpm_base: u64,
    pub tsc_offset: u64,
    pub asid: u32,
    pub tlb_control: u8,
    _0x05d: [u8; 3],
    pub interrupt_control: u32,
    pub interrupt_vector: u32,
    pub interrupt_state: u64,
    pub exit_code: u64,
    pub exit_info1: u64,
    pub exit_info2: u64,
    pub exit_int_info: u64,
    pub nested_control: u64,
    _0x098: [u8; 0x10],
    pub event_inj: u64,
    pub nested_cr3: u64,
    _0x0b8: [u8; 8],
    pub clean: u32,
    _0x0c4: [u8; 4],
    pub next_rip: u64,
    _0x0d0: [u8; 0x50],
    pub bus_lock_counter: u16,
    _0x122: [u8; 0x2de],

    pub es: SegmentState,
    pub cs: SegmentState,
    pub ss: SegmentState,
    pub ds: SegmentState,
    pub fs: SegmentState,
    pub gs: SegmentState,
    pub gdtr: SegmentState,
    pub ldtr: SegmentState,
    pub idtr: SegmentState,
    pub tr: SegmentState,
    _0x4a0: [u8; 0x2b],
    pub cpl: u8,
    _0x4cc: [u8; 4],
    pub efer: u64,
    _0x4d8: [u8; 0x70],
    pub cr4: u64,
    pub cr3: u64,
    pub cr0: u64,
    pub dr7: u64,
    pub dr6: u64,
    pub rflags: u64,
    pub rip: u64,
    _0x580: [u8; 0x58],
    pub rsp: u64,
    _0x5e0: [u8; 0x18],
    pub rax: u64,
    /// STAR, LSTAR, CSTAR, SFMASK and KERNEL_GS_BASE, and SYSENTER's CS, ESP and EIP. Only VMLOAD and
    /// VMSAVE move them.
    pub syscall: [u64; 5],
    pub sysenter: [u64; 3],
    pub cr2: u64,
    _0x648: [u8; 0x20],
    pub pat: u64,
    _0x670: [u8; 0x70],
    /// The guest's, on a CPU that switches it.
    pub spec_ctrl: u64,
    _0x6e8: [u8; 0x918],
}

macro_rules! offsets {
    ($($field:ident = $offset:literal),+) => {
        $(const_assert_eq!(offset_of!(Fields, $field), $offset);)+
    };
}

const_assert_eq!(size_of::<Fields>(), 4096);
const_assert_eq!(offset_of!(SegmentState, attributes), 2);
const_assert_eq!(offset_of!(SegmentState, base), 8);
offsets! {
    pause_threshold = 0x3c, iopm_base = 0x40, tsc_offset = 0x50, asid = 0x58, tlb_control = 0x5c,
    interrupt_control = 0x60, interrupt_state = 0x68, exit_code = 0x70, exit_int_info = 0x88,
    nested_control = 0x90, event_inj = 0xa8, nested_cr3 = 0xb0, clean = 0xc0, next_rip = 0xc8,
    bus_lock_counter = 0x120, es = 0x400, gdtr = 0x460, tr = 0x490, cpl = 0x4cb, efer = 0x4d0,
    cr4 = 0x548, dr7 = 0x560, rip = 0x578, rsp = 0x5d8, rax = 0x5f8, cr2 = 0x640, pat = 0x668,
    syscall = 0x600, sysenter = 0x628, spec_ctrl = 0x6e0
}

pub(crate) struct Vmcb(&'static mut Fields);

impl Deref for Vmcb {
    type Target = Fields;

    #[inline]
    fn deref(&self) -> &Fields {
        self.0
    }
}

macro_rules! setters {
    ($($group:ident: $($setter:ident($field:ident: $type:ty)),+;)+) => {
        $($(
            #[inline]
            pub fn $setter(&mut self, value: $type) {
                self.0.$field = value;
                self.0.clean &= !clean::$group;
            }
        )+)+
    };
}

impl Vmcb {
    pub fn new(fields: &'static mut Fields) -> Self {
        Self(fields)
    }

    /// The operand of VMRUN, VMLOAD and VMSAVE.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut Fields {
        self.0
    }

    /// Mutable access to every field, at the price of clearing all clean bits.
    pub fn fields_mut(&mut self) -> &mut Fields {
        self.0.clean = clean::NONE;
        self.0
    }

    /// Sets the clean bits of `groups`. Call after an exit, when the CPU's cache agrees with the
    /// VMCB.
    #[inline]
    pub fn mark_clean(&mut self, groups: u32) {
        self.0.clean = groups;
    }

    /// Sets or clears the intercept that causes the exit `code`.
    #[inline]
    pub fn intercept(&mut self, code: u32, wanted: bool) {
        if let Some(word) = self.0.intercepts.get_mut(code as usize / 32) {
            *word = *word & !(1 << (code % 32)) | u32::from(wanted) << (code % 32);
            self.0.clean &= !clean::INTERCEPTS;
        }
    }

    setters! {
        INTERCEPTS: set_tsc_offset(tsc_offset: u64);
        ASID: set_asid(asid: u32);
        TPR: set_interrupt_control(interrupt_control: u32), set_interrupt_vector(interrupt_vector: u32);
        NESTED: set_pat(pat: u64);
        CONTROL_REGISTERS: set_cr4(cr4: u64), set_efer(efer: u64);
        DEBUG_REGISTERS: set_dr6(dr6: u64);
        CR2: set_cr2(cr2: u64);
        NONE: set_tlb_control(tlb_control: u8), set_event_inj(event_inj: u64),
            set_interrupt_state(interrupt_state: u64), set_bus_lock_counter(bus_lock_counter: u16),
            set_rflags(rflags: u64), set_rip(rip: u64), set_rsp(rsp: u64), set_rax(rax: u64);
    }
}

impl Fields {
    /// Whether the intercept that causes the exit `code` is set.
    pub fn intercepts(&self, code: u32) -> bool {
        self.intercepts.get(code as usize / 32).is_some_and(|word| word >> (code % 32) & 1 != 0)
    }
}
