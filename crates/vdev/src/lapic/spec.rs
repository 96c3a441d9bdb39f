//! The local APIC's registers (SDM vol. 3, chapter 12). A register's number is its xAPIC offset
//! over 16, and its x2APIC MSR less 0x800.

pub const ID: u8 = 0x02;
pub const VERSION: u8 = 0x03;
pub const TPR: u8 = 0x08;
pub const APR: u8 = 0x09;
pub const PPR: u8 = 0x0a;
pub const EOI: u8 = 0x0b;
pub const REMOTE_READ: u8 = 0x0c;
pub const LDR: u8 = 0x0d;
pub const DFR: u8 = 0x0e;
pub const SVR: u8 = 0x0f;
pub const ISR: u8 = 0x10;
pub const TMR: u8 = 0x18;
pub const IRR: u8 = 0x20;
pub const ESR: u8 = 0x28;
pub const LVT_CMCI: u8 = 0x2f;
pub const ICR: u8 = 0x30;
pub const ICR_HIGH: u8 = 0x31;
pub const LVT_TIMER: u8 = 0x32;
pub const LVT_THERMAL: u8 = 0x33;
pub const LVT_PERFORMANCE: u8 = 0x34;
pub const LVT_LINT0: u8 = 0x35;
pub const LVT_LINT1: u8 = 0x36;
pub const LVT_ERROR: u8 = 0x37;
pub const INITIAL_COUNT: u8 = 0x38;
pub const CURRENT_COUNT: u8 = 0x39;
pub const DIVIDE: u8 = 0x3e;
pub const SELF_IPI: u8 = 0x3f;

/// Bytes from one xAPIC register to the next.
pub const STRIDE: u64 = 16;
pub const FIRST_MSR: u32 = 0x800;
pub const LAST_MSR: u32 = 0x8ff;

/// An integrated APIC with seven LVT entries and no EOI-broadcast suppression.
pub const VERSION_VALUE: u32 = 0x0006_0014;
/// Where the xAPIC keeps an 8-bit ID in ID, LDR and the ICR's high half.
pub const XAPIC_ID_SHIFT: u32 = 24;
/// Vectors below this are illegal (12.5.2).
pub const FIRST_VECTOR: u8 = 16;
pub const CLASS_SHIFT: u32 = 4;
pub const CLASS: u8 = 0xf0;
pub const TPR_BITS: u32 = 0xff;
pub const DIVIDE_BITS: u32 = 0b1011;

pub mod base {
    pub const BSP: u64 = 1 << 8;
    pub const X2APIC: u64 = 1 << 10;
    pub const ENABLE: u64 = 1 << 11;
    pub const ADDRESS: u64 = 0xffff_f000;
}

pub mod dfr {
    /// All ones for the flat model, all zeros for the cluster model. The other bits read as one.
    pub const MODEL: u32 = 0xf000_0000;
}

pub mod svr {
    pub const RESET: u32 = 0xff;
    pub const ENABLE: u32 = 1 << 8;
    pub const BITS: u32 = 0x3ff;
}

pub mod esr {
    pub const SEND_ILLEGAL_VECTOR: u8 = 1 << 5;
    pub const RECEIVE_ILLEGAL_VECTOR: u8 = 1 << 6;
    pub const ILLEGAL_REGISTER: u8 = 1 << 7;
}

pub mod icr {
    pub const LOW_BITS: u32 = 0x000c_cfff;
    pub const XAPIC_HIGH_BITS: u32 = 0xff00_0000;
    /// Delivery status. It reads as idle, and writing it is no fault.
    pub const BUSY: u32 = 1 << 12;
    pub const SHORTHAND: u64 = 3 << 18;
    pub const TO_SELF: u64 = 1 << 18;
    pub const TO_ALL: u64 = 2 << 18;
    pub const TO_OTHERS: u64 = 3 << 18;
}

pub mod lvt {
    pub const VECTOR: u32 = 0xff;
    pub const MODE: u32 = 7 << 8;
    pub const NMI: u32 = 4 << 8;
    pub const EXTINT: u32 = 7 << 8;
    pub const BUSY: u32 = 1 << 12;
    pub const POLARITY: u32 = 1 << 13;
    pub const REMOTE_IRR: u32 = 1 << 14;
    pub const LEVEL: u32 = 1 << 15;
    pub const MASKED: u32 = 1 << 16;
    pub const PERIODIC: u32 = 1 << 17;
    pub const TSC_DEADLINE: u32 = 1 << 18;
}

/// The bits that a write to `register` sets, and the read-only bits that it may carry. In x2APIC
/// mode any other bit is a #GP (12.12.1.3). `None` unless both modes store to the register alike.
pub const fn bits(register: u8) -> Option<(u32, u32)> {
    use lvt::*;
    Some(match register {
        TPR => (TPR_BITS, 0),
        SVR => (svr::BITS, 0),
        ESR => (0, 0),
        LVT_TIMER => (VECTOR | MASKED | PERIODIC | TSC_DEADLINE, BUSY),
        LVT_CMCI | LVT_THERMAL | LVT_PERFORMANCE => (VECTOR | MASKED | MODE, BUSY),
        LVT_LINT0 | LVT_LINT1 => (VECTOR | MASKED | MODE | POLARITY | LEVEL, BUSY | REMOTE_IRR),
        LVT_ERROR => (VECTOR | MASKED, BUSY),
        INITIAL_COUNT => (u32::MAX, 0),
        DIVIDE => (DIVIDE_BITS, 0),
        _ => return None,
    })
}
