//! AMD-Vi's registers and tables. Sections are those of AMD's IOMMU specification (48882).

/// Offsets (3.4).
pub mod register {
    pub const DEVICE_TABLE: u64 = 0x00;
    pub const COMMAND_BUFFER: u64 = 0x08;
    pub const EVENT_LOG: u64 = 0x10;
    pub const CONTROL: u64 = 0x18;
    pub const EXCLUSION_BASE: u64 = 0x20;
    pub const COMMAND_HEAD: u64 = 0x2000;
    pub const COMMAND_TAIL: u64 = 0x2008;
    pub const EVENT_HEAD: u64 = 0x2010;
    pub const EVENT_TAIL: u64 = 0x2018;
    pub const STATUS: u64 = 0x2020;
    pub const END: u64 = 0x4000;

    /// Where the base of the command buffer or the event log has the logarithm of its entries.
    pub const LENGTH_SHIFT: u32 = 56;
}

pub mod control {
    pub const ENABLE: u64 = 1 << 0;
    pub const EVENT_LOG: u64 = 1 << 2;
    pub const COHERENT: u64 = 1 << 10;
    pub const COMMAND_BUFFER: u64 = 1 << 12;
    /// GAEn: interrupt remapping entries have 128 bits.
    pub const WIDE_ENTRIES: u64 = 1 << 17;
    pub const X2APIC: u64 = 1 << 50;
    /// HtTunEn, PassPW, ResPassPW and Isoc, for the four lowest flags of an IVHD.
    pub const BY_IVHD_FLAG: [u64; 4] = [1 << 1, 1 << 8, 1 << 9, 1 << 11];
    /// The SMI filter and the bits beside it, which stay as the firmware set them.
    pub const FIRMWARES: u64 = 0x7f << 18;
}

pub mod status {
    pub const EVENT_OVERFLOW: u32 = 1 << 0;
}

/// The extended feature register.
pub mod feature {
    pub const X2APIC: u64 = 1 << 2;
    pub const INVALIDATE_ALL: u64 = 1 << 6;
    pub const WIDE_ENTRIES: u64 = 1 << 7;
    /// HATS. With both bits set, the unit has no page tables.
    pub const LEVELS: u64 = 3 << 10;
}

/// A page table entry (2.2.3). The first word of a device table entry is laid out like one.
pub mod page {
    pub const PRESENT: u64 = 1 << 0;
    pub const NEXT_LEVEL_SHIFT: u32 = 9;
    /// Snoops even for a request that asks not to.
    pub const FORCE_COHERENT: u64 = 1 << 60;
    pub const READ: u64 = 1 << 61;
    pub const WRITE: u64 = 1 << 62;
}

/// A device table entry (2.2.2.1), word by word.
pub mod device {
    pub const TRANSLATION_VALID: u64 = 1 << 1;

    /// The second word starts with the domain.
    pub const NO_FAULTS: u64 = 1 << 34;
    /// SysMgt, from an IVHD entry's settings.
    pub const fn system_management(settings: u8) -> u64 {
        (settings as u64 >> 4 & 3) << 40
    }

    /// Alone, this refuses every interrupt.
    pub const INTERRUPTS_VALID: u64 = 1 << 0;
    /// The logarithm of 512 entries, the only length that all units have.
    pub const INTERRUPT_TABLE_LENGTH: u64 = 9 << 1;
    pub const INTERRUPT_TABLE: u64 = 0x000f_ffff_ffff_ffc0;
    pub const REMAP: u64 = 2 << 60;
    /// Whether INIT, ExtINT, NMI, LINT0 and LINT1 pass, from an IVHD entry's settings.
    pub const fn passed_interrupts(settings: u8) -> u64 {
        (settings as u64 & 0xc7) << 56
    }
}

/// An interrupt remapping entry (2.2.5).
pub mod interrupt {
    pub const TABLE_BYTES: u64 = 512 * 16;
    pub const VALID: u64 = 1 << 0;
    pub const DESTINATION_SHIFT: u32 = 8;
    /// In an entry of 32 bits. A wide one has the vector at the start of its second word.
    pub const VECTOR_SHIFT: u32 = 16;
}

/// The first word of a command (2.4).
pub mod command {
    pub const WAIT: u64 = 1 << 60;
    pub const INVALIDATE_DEVICE: u64 = 2 << 60;
    pub const INVALIDATE_PAGES: u64 = 3 << 60;
    pub const INVALIDATE_INTERRUPTS: u64 = 5 << 60;
    pub const INVALIDATE_ALL: u64 = 8 << 60;

    pub const STORE: u64 = 1 << 0;
    pub const DOMAIN_SHIFT: u32 = 32;
    /// A second word: every page, and the directories above them.
    pub const ALL_PAGES: u64 = 0x7fff_ffff_ffff_f003;
}

/// An entry of the event log (2.5). Its first word has these at the top, and its second an address.
pub mod event {
    pub const ENTRIES: usize = 512;
    pub const SIZE: usize = 16;
    pub const CODE_SHIFT: u32 = 48;
    pub const KIND: u16 = 0xf000;
    pub const PAGE_FAULT: u16 = 0x2000;
    pub const IS_INTERRUPT: u16 = 1 << 3;
    pub const IS_WRITE: u16 = 1 << 5;
}

/// Indexed registers in the configuration space of the units of family 15h.
pub mod l2 {
    pub const INDEX: u8 = 0xf0;
    pub const DATA: u8 = 0xf4;
    pub const WRITE_ENABLE: u32 = 1 << 8;
    /// A register and its bit, without which logging an event can stall translation.
    pub const ERRATUM_746: (u32, u32) = (0x90, 1 << 2);
}
