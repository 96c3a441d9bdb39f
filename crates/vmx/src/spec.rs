//! VT-x's numbers (Intel SDM vol. 3, appendices A to C), beyond those of the `x86` crate.

pub use x86::vmx::vmcs::control::{
    EntryControls as Entry, ExitControls as VmExit, PinbasedControls as Pin,
    PrimaryControls as Primary, SecondaryControls as Secondary,
};

/// Secondary controls and a field that are newer than the `x86` crate.
pub const BUS_LOCK_DETECTION: u32 = 1 << 30;
pub const NOTIFY_EXITING: u32 = 1 << 31;
pub const NOTIFY_WINDOW: u32 = 0x4024;

pub mod feature_control {
    pub const LOCKED: u64 = 1 << 0;
    pub const VMXON: u64 = 1 << 2;
}

/// IA32_VMX_BASIC.
pub mod basic {
    pub const REVISION: u64 = 0x7fff_ffff;
    pub const TRUE_CONTROLS: u64 = 1 << 55;
}

/// IA32_VMX_MISC: the bit of the TSC that the preemption timer counts.
pub const TIMER_SHIFT: u64 = 0x1f;

/// The CPUID signatures whose preemption timer runs at the wrong rate: errata BA86, AAK139 and
/// their like in Nehalem and Westmere, and one Ivy Bridge.
pub const BROKEN_TIMERS: [u32; 9] =
    [0x106a0, 0x106a1, 0x106a4, 0x106a5, 0x106e5, 0x20652, 0x20655, 0x206e6, 0x306a8];

/// IA32_VMX_EPT_VPID_CAP.
pub mod capability {
    pub const FOUR_LEVELS: u64 = 1 << 6;
    pub const WRITE_BACK: u64 = 1 << 14;
    pub const LARGE_PAGES: u64 = 1 << 16;
    pub const HUGE_PAGES: u64 = 1 << 17;
    pub const INVEPT: u64 = 1 << 20;
    pub const INVEPT_ALL: u64 = 1 << 26;
    pub const INVVPID: u64 = 1 << 32;
    pub const INVVPID_SINGLE: u64 = 1 << 41;
}

/// Entries of extended page tables, and the pointer to them.
pub mod ept {
    pub const READ: u64 = 1 << 0;
    pub const WRITE: u64 = 1 << 1;
    pub const EXECUTE: u64 = 1 << 2;
    pub const WRITE_BACK: u64 = 6 << 3;
    pub const IGNORE_PAT: u64 = 1 << 6;
    /// Four levels, in write-back memory.
    pub const POINTER: u64 = 3 << 3 | 6;
}

/// Exit reasons.
pub mod exit {
    pub const EXCEPTION: u32 = 0;
    pub const INTERRUPT: u32 = 1;
    pub const TRIPLE_FAULT: u32 = 2;
    pub const INIT: u32 = 3;
    pub const INTERRUPT_WINDOW: u32 = 7;
    pub const NMI_WINDOW: u32 = 8;
    pub const TASK_SWITCH: u32 = 9;
    pub const CPUID: u32 = 10;
    pub const GETSEC: u32 = 11;
    pub const HLT: u32 = 12;
    pub const INVD: u32 = 13;
    pub const RDPMC: u32 = 15;
    pub const VMCALL: u32 = 18;
    pub const VMCLEAR: u32 = 19;
    pub const VMXON: u32 = 27;
    pub const MOV_CR: u32 = 28;
    pub const PORT: u32 = 30;
    pub const RDMSR: u32 = 31;
    pub const WRMSR: u32 = 32;
    pub const MWAIT: u32 = 36;
    pub const MONITOR: u32 = 39;
    pub const PAUSE: u32 = 40;
    pub const MACHINE_CHECK: u32 = 41;
    pub const TPR_BELOW_THRESHOLD: u32 = 43;
    pub const EPT_VIOLATION: u32 = 48;
    pub const INVEPT: u32 = 50;
    pub const TIMER: u32 = 52;
    pub const INVVPID: u32 = 53;
    pub const WBINVD: u32 = 54;
    pub const XSETBV: u32 = 55;
    pub const ENCLS: u32 = 60;
    pub const BUS_LOCK: u32 = 74;
    pub const NOTIFY: u32 = 75;
    pub const SEAMCALL: u32 = 76;
    pub const TDCALL: u32 = 77;

    pub const BASIC: u32 = 0xffff;
    /// The guest locked the bus on its way to this exit.
    pub const LOCKED_BUS: u32 = 1 << 26;
    pub const ENTRY_FAILED: u32 = 1 << 31;
}

/// VM-instruction errors.
pub mod error {
    pub const CONTROLS: u64 = 7;
    pub const HOST_STATE: u64 = 8;
}

/// The format of the interruption-information fields of entries and exits, and of IDT vectoring.
pub mod event {
    pub const VECTOR: u64 = 0xff;
    pub const TYPE: u64 = 7 << 8;
    pub const INTERRUPT: u64 = 0;
    pub const NMI: u64 = 2 << 8;
    pub const EXCEPTION: u64 = 3 << 8;
    pub const INT1: u64 = 5 << 8;
    pub const HAS_CODE: u64 = 1 << 11;
    pub const VALID: u64 = 1 << 31;
}

/// "NMI unblocking due to IRET", in an exit's interruption information or qualification: the exit
/// interrupted an IRET, which has unblocked NMIs already.
pub const UNBLOCKED_NMIS: u64 = 1 << 12;

/// The interruptibility state.
pub mod blocking {
    pub const STI: u64 = 1 << 0;
    pub const MOV_SS: u64 = 1 << 1;
    pub const SHADOW: u64 = STI | MOV_SS;
    pub const NMI: u64 = 1 << 3;
}

/// The activity state.
pub mod activity {
    pub const ACTIVE: u64 = 0;
    pub const HLT: u64 = 1;
}

/// Segment access rights.
pub mod rights {
    pub const TYPE: u64 = 0xf;
    pub const CODE_OR_DATA: u64 = 1 << 4;
    pub const DPL_SHIFT: u64 = 5;
    pub const PRESENT: u64 = 1 << 7;
    pub const LONG: u64 = 1 << 13;
    pub const BIG: u64 = 1 << 14;
    pub const GRANULAR: u64 = 1 << 15;
    pub const UNUSABLE: u64 = 1 << 16;
}

/// The qualification of a debug exception, which is laid out like DR6.
pub mod debug {
    /// B0 to B3, BD and BS.
    pub const ACTIVE_HIGH: u64 = 0x600f;
    /// BLD and RTM, which DR6 shows by a clear bit.
    pub const ACTIVE_LOW: u64 = 1 << 11 | 1 << 16;
    pub const RTM: u64 = 1 << 16;
    /// DR7.GD.
    pub const GENERAL_DETECT: u64 = 1 << 13;
}

/// The qualification of a control-register access.
pub mod mov_cr {
    /// The register and the kind of access.
    pub const ACCESS: u64 = 0x3f;
    pub const TO_CR0: u64 = 0;
    pub const TO_CR4: u64 = 4;
    pub const TO_CR8: u64 = 8;
    pub const FROM_CR8: u64 = 0x18;
    pub const GPR_SHIFT: u64 = 8;
}

/// The qualification of a port access.
pub mod port {
    pub const SIZE: u64 = 7;
    pub const IN: u64 = 1 << 3;
    pub const STRING: u64 = 1 << 4;
    pub const SHIFT: u64 = 16;
}

/// The qualification of an EPT violation.
pub mod violation {
    pub const WRITE: u64 = 1 << 1;
    pub const FETCH: u64 = 1 << 2;
    /// There is a linear address, and the access was to it and not to a table on the way.
    pub const OPERAND: u64 = 3 << 7;
}

/// In a notify exit's qualification: the VMCS is damaged.
pub const CONTEXT_INVALID: u64 = 1 << 0;

/// The x2APIC's EOI register.
pub const X2APIC_EOI: u32 = 0x80b;

/// PAE paging's four top entries.
pub mod pdpte {
    pub const TABLE: u64 = 0xffff_ffe0;
    pub const PRESENT: u64 = 1 << 0;
    pub const RESERVED: u64 = 0x1e6;
}

/// RFLAGS.
pub mod flags {
    pub const RESERVED: u64 = !0x003f_7fd7;
    pub const VM: u64 = 1 << 17;
}
