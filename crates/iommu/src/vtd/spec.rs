//! VT-d's registers and tables in legacy mode. Sections are those of Intel VT-d 4.1.

/// Offsets (11.4).
pub mod register {
    pub const CAP: u64 = 0x08;
    pub const ECAP: u64 = 0x10;
    pub const GLOBAL_COMMAND: u64 = 0x18;
    pub const GLOBAL_STATUS: u64 = 0x1c;
    pub const ROOT_TABLE: u64 = 0x20;
    pub const FAULT_STATUS: u64 = 0x34;
    pub const FAULT_EVENT_CONTROL: u64 = 0x38;
    pub const QUEUE_TAIL: u64 = 0x88;
    pub const QUEUE_ADDRESS: u64 = 0x90;
    pub const INTERRUPT_TABLE: u64 = 0xb8;
}

/// The capability register.
#[derive(Clone, Copy)]
pub struct Cap(pub u64);

impl Cap {
    pub const NEEDS_WRITE_BUFFER_FLUSH: u64 = 1 << 4;
    pub const PAGES_2M: u64 = 1 << 34;
    pub const PAGES_1G: u64 = 1 << 35;

    pub fn has(self, bits: u64) -> bool {
        self.0 & bits == bits
    }

    /// ND.
    pub fn last_domain(self) -> u16 {
        hardtack_types::low16((16u64 << ((self.0 & 7) << 1)).wrapping_sub(1))
    }

    /// SAGAW, whose bit 1 stands for three levels.
    pub fn has_levels(self, levels: u32) -> bool {
        self.has(1 << 6 << levels)
    }

    /// MGAW.
    pub fn address_bits(self) -> u32 {
        hardtack_types::low32(self.0 >> 16 & 0x3f).wrapping_add(1)
    }

    /// FRO and NFR: the offsets of the fault recording registers.
    pub fn fault_records(self) -> core::ops::Range<u64> {
        let (first, last) = (self.0 >> 24 & 0x3ff, self.0 >> 40 & 0xff);
        first << 4..first.wrapping_add(last).wrapping_add(1) << 4
    }

    /// DWD and DRD, where an IOTLB invalidation has DW and DR.
    pub fn drains(self) -> u64 {
        (self.0 >> 54 & 3) << 6
    }
}

/// The extended capability register.
pub mod ecap {
    pub const SNOOPS_TABLES: u64 = 1 << 0;
    pub const QUEUED_INVALIDATION: u64 = 1 << 1;
    pub const INTERRUPT_REMAPPING: u64 = 1 << 3;
    pub const X2APIC: u64 = 1 << 4;
    pub const SNOOP_CONTROL: u64 = 1 << 7;
}

/// The global command and status registers.
pub mod global {
    pub const TRANSLATION: u32 = 1 << 31;
    pub const SET_ROOT_TABLE: u32 = 1 << 30;
    pub const FLUSH_WRITE_BUFFER: u32 = 1 << 27;
    pub const QUEUE: u32 = 1 << 26;
    pub const REMAPPING: u32 = 1 << 25;
    pub const SET_INTERRUPT_TABLE: u32 = 1 << 24;
    /// Interrupts in the old format bypass remapping.
    pub const COMPATIBILITY_FORMAT: u32 = 1 << 23;
    /// The bits that are settings, and must be repeated in each command.
    pub const SETTINGS: u32 = TRANSLATION | QUEUE | REMAPPING | COMPATIBILITY_FORMAT;
}

/// The fault status, control and recording registers.
pub mod fault {
    pub const OVERFLOW: u32 = 1 << 0;
    pub const PENDING: u32 = 1 << 1;
    /// IQE, ICE and ITE, any of which stops the queue.
    pub const QUEUE_ERRORS: u32 = 7 << 4;
    pub const MASK_INTERRUPT: u32 = 1 << 31;

    pub const RECORD_SIZE: usize = 16;
    /// Offsets in a record, which starts with the address.
    pub const SOURCE: u64 = 8;
    pub const FLAGS: u64 = 12;
    pub const IS_VALID: u32 = 1 << 31;
    pub const IS_READ: u32 = 1 << 30;
    pub const INTERRUPT_REASONS: core::ops::Range<u8> = 0x20..0x30;
}

/// The first word of an invalidation descriptor (6.5.2).
pub mod descriptor {
    pub const CONTEXT_CACHE: u64 = 1;
    pub const IOTLB: u64 = 2;
    pub const INTERRUPT_CACHE: u64 = 4;
    pub const WAIT: u64 = 5;

    pub const GLOBAL: u64 = 1 << 4;
    pub const ONE_DOMAIN: u64 = 2 << 4;
    pub const ONE_DEVICE: u64 = 3 << 4;
    pub const DOMAIN_SHIFT: u32 = 16;
    pub const SOURCE_SHIFT: u32 = 32;

    pub const WRITE_STATUS: u64 = 1 << 5;
    pub const STATUS_SHIFT: u32 = 32;
}

/// Of a root entry, a context entry and an interrupt remapping entry, which all have two words.
pub const PRESENT: u64 = 1 << 0;

/// A context entry (9.3).
pub mod context {
    pub const NO_FAULTS: u64 = 1 << 1;
    /// In the second word, whose lowest bits are the page table's levels less two.
    pub const DOMAIN_SHIFT: u32 = 8;
}

/// A second-stage page table entry (9.8).
pub mod page {
    pub const READ: u64 = 1 << 0;
    pub const WRITE: u64 = 1 << 1;
    /// Snoops even for a request that asks not to.
    pub const SNOOP: u64 = 1 << 11;
}

/// Interrupt remapping: the table's register, an entry (9.9) and a message (5.1.2.2).
pub mod interrupt {
    pub const X2APIC_MODE: u64 = 1 << 11;

    pub const VECTOR_SHIFT: u32 = 16;
    pub const X2APIC_SHIFT: u32 = 32;
    pub const XAPIC_SHIFT: u32 = 40;
    pub const IGNORE_FUNCTION: u64 = 3 << 16;
    pub const CHECK_REQUESTER: u64 = 1 << 18;
    pub const CHECK_BUS: u64 = 2 << 18;

    pub const REMAPPABLE: u32 = 1 << 4;
    pub const HANDLE_SHIFT: u32 = 5;
}
