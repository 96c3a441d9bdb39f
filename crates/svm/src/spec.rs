//! Numbers from the AMD APM, vol. 2: chapter 15 and appendices B and C.

pub mod msr {
    pub const TSC_RATIO: u32 = 0xc000_0104;
    pub const TSC_RATIO_ONE: u64 = 1 << 32;
    pub const VM_CR: u32 = 0xc001_0114;
    pub const VM_CR_SVMDIS: u64 = 1 << 4;
    pub const VM_HSAVE_PA: u32 = 0xc001_0117;
}

/// The CPUID leaf of the extension's features.
pub const FEATURE_LEAF: u32 = 0x8000_000a;

/// Exit codes. A code below [`exit::LIMIT`] is also the number of the intercept bit that causes it.
pub mod exit {
    use hardtack_cpu::spec::vector;

    const EXCEPTION: u32 = 0x40;

    pub const READ_CR4: u32 = 0x04;
    pub const WRITE_CR4: u32 = 0x14;
    pub const WRITE_CR8: u32 = 0x18;
    pub const DEBUG: u32 = EXCEPTION + vector::DB as u32;
    pub const INVALID_OPCODE: u32 = EXCEPTION + vector::UD as u32;
    pub const ALIGNMENT_CHECK: u32 = EXCEPTION + vector::AC as u32;
    pub const MACHINE_CHECK: u32 = EXCEPTION + vector::MC as u32;
    pub const INTR: u32 = 0x60;
    pub const NMI: u32 = 0x61;
    pub const SMI: u32 = 0x62;
    pub const INIT: u32 = 0x63;
    pub const RDPMC: u32 = 0x6f;
    pub const CPUID: u32 = 0x72;
    pub const RSM: u32 = 0x73;
    pub const IRET: u32 = 0x74;
    pub const INVD: u32 = 0x76;
    pub const PAUSE: u32 = 0x77;
    pub const HLT: u32 = 0x78;
    pub const INVLPGA: u32 = 0x7a;
    pub const IOIO: u32 = 0x7b;
    pub const MSR: u32 = 0x7c;
    pub const SHUTDOWN: u32 = 0x7f;
    pub const VMRUN: u32 = 0x80;
    pub const VMMCALL: u32 = 0x81;
    pub const VMLOAD: u32 = 0x82;
    pub const VMSAVE: u32 = 0x83;
    pub const STGI: u32 = 0x84;
    pub const CLGI: u32 = 0x85;
    pub const SKINIT: u32 = 0x86;
    pub const WBINVD: u32 = 0x89;
    pub const MONITOR: u32 = 0x8a;
    pub const MWAIT: u32 = 0x8b;
    pub const XSETBV: u32 = 0x8d;
    pub const RDPRU: u32 = 0x8e;
    pub const BUS_LOCK: u32 = 0xa5;
    pub const IDLE_HLT: u32 = 0xa6;
    pub const LIMIT: u32 = 0xc0;
    pub const NESTED_PAGE_FAULT: u32 = 0x400;
    /// -1, of which some implementations write only the low half.
    pub const INVALID: u32 = u32::MAX;
}

/// VMCB offset 0x60.
pub mod interrupt {
    pub const V_TPR: u32 = 0xf;
    pub const V_IRQ: u32 = 1 << 8;
    pub const V_NMI: u32 = 1 << 11;
    pub const V_NMI_MASK: u32 = 1 << 12;
    pub const V_INTR_PRIO: u32 = 0xf << 16;
    pub const V_IGN_TPR: u32 = 1 << 20;
    pub const V_INTR_MASKING: u32 = 1 << 24;
    pub const V_NMI_ENABLE: u32 = 1 << 26;
    /// At offset 0x68.
    pub const SHADOW: u64 = 1 << 0;
}

/// EVENTINJ and EXITINTINFO (15.20). The error code is the upper half.
pub mod event {
    pub const VECTOR: u64 = 0xff;
    pub const TYPE: u64 = 7 << 8;
    pub const INTERRUPT: u64 = 0 << 8;
    pub const NMI: u64 = 2 << 8;
    pub const EXCEPTION: u64 = 3 << 8;
    pub const SOFTWARE: u64 = 4 << 8;
    pub const HAS_CODE: u64 = 1 << 11;
    pub const VALID: u64 = 1 << 31;
    pub const CODE: u64 = 0xffff_ffff << 32;
}

/// EXITINFO1 of a port access (15.10.2).
pub mod ioio {
    pub const IN: u64 = 1 << 0;
    pub const STRING: u64 = 1 << 2;
    pub const BYTE: u64 = 1 << 4;
    pub const WORD: u64 = 1 << 5;
    pub const PORT_SHIFT: u32 = 16;
}

/// EXITINFO1 of a nested page fault (15.25.6).
pub mod fault {
    pub const WRITE: u64 = 1 << 1;
    pub const FETCH: u64 = 1 << 4;
    pub const TABLE_WALK: u64 = 1 << 33;
}

/// VMCB clean bits: the groups of fields that the CPU may cache (15.15.3).
pub mod clean {
    pub const INTERCEPTS: u32 = 1 << 0;
    pub const ASID: u32 = 1 << 2;
    pub const TPR: u32 = 1 << 3;
    pub const NESTED: u32 = 1 << 4;
    pub const CONTROL_REGISTERS: u32 = 1 << 5;
    pub const DEBUG_REGISTERS: u32 = 1 << 6;
    pub const CR2: u32 = 1 << 9;
    /// Every group that we either track or never change between resets.
    pub const ALL: u32 = 0x7ff;
    /// For fields that are never cached.
    pub const NONE: u32 = 0;
}

pub const TLB_FLUSH_ALL: u8 = 1;
pub const NESTED_PAGING: u64 = 1 << 0;
