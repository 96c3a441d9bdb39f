//! The machine as a guest's driver knows it. These are not the device models' own definitions, so
//! that a wrong one there fails a test.

pub const HYPERVISOR_LEAF: u32 = 0x4000_0000;
pub const HYPERVISOR_SIGNATURE: u32 = u32::from_le_bytes(*b"KVMK");
pub const XSAVE_LEAF: u32 = 0xd;

/// In no CPU, and outside both vendors' MSR bitmaps.
pub const ABSENT_MSR: u32 = 0x1234_5678;
/// AMD-V's control and save area, VT-x's basic information, a machine-check bank, the microcode
/// loaders, a variable MTRR and AMD's top of memory.
pub const HOST_MSRS: [u32; 8] =
    [0xc001_0114, 0xc001_0117, 0x480, 0x400, 0x79, 0xc001_0020, 0x200, 0xc001_001a];

pub const ABSENT_PORT: u16 = 0x1234;
pub const PCI_ADDRESS: u16 = 0xcf8;
pub const SLEEP_TYPE_SHIFT: u16 = 10;
pub const SLEEP_ENABLE: u16 = 1 << 13;

pub const CR0_AM: u64 = 1 << 18;
pub const RFLAGS_AC: u64 = 1 << 18;
/// CF, PF, AF, ZF, SF and OF.
pub const RFLAGS_STATUS: u64 = 0x8d5;
pub const FAULT_ON_WRITE: u32 = 1 << 1;

hardtack_cpu::features! {
    7, 0, Edx: INTEL_IBRS = 26;
    0x8000_0008, 0, Ebx: AMD_IBRS = 14;
}

pub mod selector {
    pub const CODE: u64 = 0x08;
    pub const DATA: u64 = 0x18;
    pub const USER_DATA: u64 = 0x23;
    pub const USER_CODE: u64 = 0x2b;
    pub const FIRST_TSS: u64 = 0x30;
}

/// Intel SDM vol. 3, 7.14.1 and 9.2.3.
pub mod descriptor {
    pub const BYTES: u64 = 16;
    /// An interrupt gate that ring 3 may use.
    pub const GATE: u64 = 0xee << 40;
    /// In a gate: it takes the first stack of the TSS's table, which is at this dword.
    pub const ON_FIRST_IST: u64 = 1 << 32;
    pub const FIRST_IST_WORD: usize = 9;
    /// An available TSS, with its limit.
    pub const TSS: u64 = 0x89 << 40 | 0x67;
}

/// Intel SDM vol. 3, 19.2.4.
pub mod dr7 {
    pub const EXECUTE_0: u64 = 1;
    pub const WRITE_DWORD_1: u64 = 1 << 2 | 0b1101 << 20;
}

/// Intel SDM vol. 1, 10.5.1 and 13.4.2.
pub mod save_area {
    pub const X87_CONTROL: usize = 0;
    pub const X87_TAGS: usize = 4;
    pub const MXCSR: usize = 24;
    pub const X87_REGISTERS: usize = 32;
    pub const XMM: core::ops::Range<usize> = 160..416;
    pub const COMPONENTS: usize = 512;
}

pub mod uart {
    use hardtack_manifest::layout::port::COM1;

    pub const ENABLE: u16 = COM1 + 1;
    pub const MODEM_CONTROL: u16 = COM1 + 4;
    pub const SCRATCH: u16 = COM1 + 7;
    pub const WHEN_EMPTY: u8 = 1 << 1;
    pub const OUT2: u8 = 1 << 3;
}

/// The first 8259.
pub mod pic {
    pub const COMMAND: u16 = 0x20;
    pub const DATA: u16 = 0x21;
    pub const INITIALIZE: u8 = 0x11;
    pub const SECOND_ON_LINE_2: u8 = 1 << 2;
    pub const X86_MODE: u8 = 1;
    pub const EOI: u8 = 0x20;
}

/// The 8254.
pub mod pit {
    pub const CHANNEL_0: u16 = 0x40;
    pub const MODE: u16 = 0x43;
    pub const PERIODIC_0: u8 = 0x34;
    pub const MILLISECOND: u16 = 1193;
}

/// The 6300ESB. A stage counts in steps of about a millisecond.
pub mod watchdog {
    pub const STAGES: [u64; 2] = [0, 4];
    pub const RELOAD: u64 = 0xc;
    pub const KEYS: [u32; 2] = [0x80, 0x86];
    pub const CONTROL: u64 = 0x68;
    pub const ENABLED: u32 = 1 << 1;
}

pub mod ioapic {
    pub const WINDOW: u64 = 0x10;
    pub const FIRST_ENTRY: u32 = 0x10;
    pub const REMOTE_IRR: u32 = 1 << 14;
    pub const LEVEL: u32 = 1 << 15;
    pub const MASKED: u32 = 1 << 16;
}

/// Intel SDM vol. 3, chapter 12. Registers are xAPIC offsets.
pub mod apic {
    pub const ID: u32 = 0x20;
    pub const TPR: u32 = 0x80;
    pub const EOI: u32 = 0xb0;
    pub const LDR: u32 = 0xd0;
    pub const DFR: u32 = 0xe0;
    pub const SVR: u32 = 0xf0;
    pub const ISR: u32 = 0x100;
    pub const IRR: u32 = 0x200;
    pub const ICR: u32 = 0x300;
    pub const ICR_HIGH: u32 = 0x310;
    pub const TIMER: u32 = 0x320;
    pub const LINT0: u32 = 0x350;
    pub const INITIAL_COUNT: u32 = 0x380;
    pub const CURRENT_COUNT: u32 = 0x390;
    pub const DIVIDE: u32 = 0x3e0;
    pub const SELF_IPI: u32 = 0x3f0;

    pub const BASE_ENABLE: u64 = 1 << 11;
    pub const BASE_X2APIC: u64 = 1 << 10;
    pub const SVR_ON: u32 = 0x1ff;
    pub const ID_SHIFT: u32 = 24;
    pub const FLAT: u32 = !0;
    pub const CLUSTER: u32 = !0 >> 4;
    pub const DIVIDE_BY_ONE: u32 = 0xb;
    pub const MASKED: u32 = 1 << 16;
    pub const PERIODIC: u32 = 1 << 17;
    pub const TSC_DEADLINE: u32 = 1 << 18;

    pub const LOWEST_PRIORITY: u32 = 1 << 8;
    pub const NMI: u32 = 4 << 8;
    pub const INIT: u32 = 5 << 8 | 1 << 14;
    pub const START_UP: u32 = 6 << 8;
    pub const EXTINT: u32 = 7 << 8;
    pub const LOGICAL: u32 = 1 << 11;
    pub const TO_SELF: u32 = 1 << 18;
    pub const TO_ALL: u32 = 2 << 18;
    pub const TO_OTHERS: u32 = 3 << 18;
}

/// Registers of the entropy device that keep what is written, one of each width.
pub mod device {
    use crate::map::{BAR, CONFIG};

    /// PCI's interrupt line.
    pub const BYTE: u64 = CONFIG + 0x3c;
    /// Virtio's `queue_select`.
    pub const WORD: u64 = BAR + 22;
    /// Virtio's `driver_feature_select`.
    pub const DWORD: u64 = BAR + 8;
    /// Virtio's `queue_desc`, while the first queue is selected.
    pub const QWORD: u64 = BAR + 32;
}
