//! Register definitions from the PCI Local Bus Specification 3.0.

use bitflags::bitflags;

/// Bytes in a conventional function's configuration space.
pub const CONFIG_SIZE: u16 = 0x100;

/// The dwords of a type 0 header (6.1).
pub mod header {
    pub const ID: u16 = 0x00;
    pub const COMMAND_STATUS: u16 = 0x04;
    pub const REVISION_CLASS: u16 = 0x08;
    pub const BAR0: u16 = 0x10;
    pub const BAR1: u16 = 0x14;
    pub const SUBSYSTEM: u16 = 0x2c;
    pub const CAPABILITIES: u16 = 0x34;
    pub const INTERRUPT: u16 = 0x3c;
    /// Where the header ends and the first capability lies.
    pub const END: u8 = 0x40;
}

bitflags! {
    /// The bits of the command register that a function implements (6.2.2).
    #[derive(Clone, Copy, Debug)]
    pub struct Command: u16 {
        const MEMORY = 1 << 1;
        const BUS_MASTER = 1 << 2;
        const INTX_DISABLE = 1 << 10;
    }

    /// The status register (6.2.3).
    #[derive(Clone, Copy, Debug)]
    pub struct Status: u16 {
        const INTERRUPT = 1 << 3;
        const CAPABILITIES = 1 << 4;
    }

    /// The writable bits of MSI-X's message control (6.8.2.3).
    #[derive(Clone, Copy, Debug)]
    pub struct MsixControl: u16 {
        const FUNCTION_MASK = 1 << 14;
        const ENABLE = 1 << 15;
    }
}

/// The low bits of a 64-bit memory BAR that is not prefetchable (6.2.5.1).
pub const BAR_MEMORY_64: u32 = 0b0100;
/// The interrupt pin register's name for INTA (6.2.4).
pub const PIN_INTA: u8 = 1;

/// Class, subclass and programming interface (appendix D).
pub mod class {
    pub const STORAGE: u32 = 0x01_80_00;
    pub const ETHERNET: u32 = 0x02_00_00;
    pub const HOST_BRIDGE: u32 = 0x06_00_00;
    pub const OTHER: u32 = 0xff_00_00;
}

/// Capability IDs (appendix H).
pub mod capability {
    pub const VENDOR: u8 = 0x09;
    pub const MSIX: u8 = 0x11;
}

/// The dwords of an MSI-X table entry (6.8.2.6 to 6.8.2.9).
pub mod msix_entry {
    pub const ADDRESS_LOW: u64 = 0;
    pub const ADDRESS_HIGH: u64 = 4;
    pub const DATA: u64 = 8;
    pub const CONTROL: u64 = 12;
    pub const SIZE: u64 = 16;
    /// The one bit of [`CONTROL`].
    pub const MASKED: u32 = 1;
}

/// Configuration mechanism 1 (3.2.2.3.2).
pub mod port {
    pub const ADDRESS: u16 = 0xcf8;
    pub const DATA: u16 = 0xcfc;
    pub const LAST: u16 = 0xcff;
    /// The bit of [`ADDRESS`] that turns [`DATA`] on.
    pub const ENABLE: u32 = 1 << 31;
    /// The bits of [`ADDRESS`] that exist. On AMD, Linux puts bits 8 to 11 of the register in bits
    /// 24 to 27; without them, extended registers would alias the header.
    pub const ADDRESS_BITS: u32 = 0x8fff_fffc;
}

/// Red Hat's IDs for a generic virtual host bridge, for which no kernel has a driver or a quirk.
pub const HOST_BRIDGE_VENDOR: u16 = 0x1b36;
pub const HOST_BRIDGE_DEVICE: u16 = 0x0008;
