//! Registers and descriptors of Intel's gigabit controllers, by their datasheets' names.

pub use hardtack_manifest::pci::IntelNic as Family;

pub const REGISTERS: usize = 128 * 1024;

pub const CTRL: usize = 0x0000;
pub mod ctrl {
    pub const MASTER_DISABLE: u32 = 1 << 2;
    pub const LRST: u32 = 1 << 3;
    pub const ASDE: u32 = 1 << 5;
    pub const SLU: u32 = 1 << 6;
    pub const FORCED: u32 = 1 << 11 | 1 << 12;
    pub const RST: u32 = 1 << 26;
    pub const FLOW_CONTROL: u32 = 1 << 27 | 1 << 28;
    pub const VME: u32 = 1 << 30;
    pub const PHY_RST: u32 = 1 << 31;
}

pub const STATUS: usize = 0x0008;
pub mod status {
    pub const LU: u32 = 1 << 1;
    pub const FUNCTION_SHIFT: u32 = 2;
    pub const MASTER_ENABLE: u32 = 1 << 19;
}

pub const CTRL_EXT: usize = 0x0018;
pub const DRV_LOAD: u32 = 1 << 28;

pub const ICR: usize = 0x00c0;
/// The least time between interrupts, in units of 256 ns.
pub const ITR: usize = 0x00c4;
pub const ICS: usize = 0x00c8;
pub const IMS: usize = 0x00d0;
pub const IMC: usize = 0x00d8;
/// igb's [`ITR`], in microseconds from bit 2.
pub const EITR: usize = 0x1680;
pub mod cause {
    pub const LSC: u32 = 1 << 2;
    pub const RXDMT0: u32 = 1 << 4;
    pub const RXT0: u32 = 1 << 7;
}

pub const RCTL: usize = 0x0100;
/// Its other bits' zeros mean buffers of 2 KiB, no long frames and no VLAN filter.
pub mod rctl {
    pub const EN: u32 = 1 << 1;
    pub const PROMISCUOUS: u32 = 1 << 3 | 1 << 4;
    pub const BAM: u32 = 1 << 15;
    pub const SECRC: u32 = 1 << 26;
}

pub const TCTL: usize = 0x0400;
pub mod tctl {
    pub const EN: u32 = 1 << 1;
    pub const PSP: u32 = 1 << 3;
    pub const CT: u32 = 0xff << 4;
    pub const COLD: u32 = 0x3ff << 12;
    /// IEEE 802.3's collision threshold and distance.
    pub const USUAL: u32 = 15 << 4 | 63 << 12;
    pub const RTLC: u32 = 1 << 24;
}

pub const TIPG: usize = 0x0410;
pub const TIPG_COPPER: u32 = 8 | 8 << 10 | 6 << 20;

/// The first queue's registers each way, and the offsets among them.
pub const RX: usize = 0x2800;
pub const TX: usize = 0x3800;
pub mod queue {
    pub const BASE: usize = 0x00;
    pub const LEN: usize = 0x08;
    pub const SRRCTL: usize = 0x0c;
    pub const HEAD: usize = 0x10;
    pub const TAIL: usize = 0x18;
    pub const DCTL: usize = 0x28;
    pub const TARC: usize = 0x40;

    /// One buffer of 2 KiB to an advanced descriptor, and drop frames when there is none.
    pub const SRRCTL_ONE_BUFFER: u32 = 2 | 1 << 25 | 1 << 31;
    pub const COUNT_DESC: u32 = 1 << 22;
    pub const ENABLE: u32 = 1 << 25;
    pub const TARC_THREE_REQUESTS: u32 = 3 << 28;
    pub const TARC_TWO_REQUESTS: u32 = 2 << 28;
}

pub const RXCSUM: usize = 0x5000;
pub const RXCSUM_ALL: u32 = 1 << 8 | 1 << 9;
pub const RAL: usize = 0x5400;
pub const RAH: usize = 0x5404;
pub const RAH_VALID: u32 = 1 << 31;

/// The I219's errata.
pub const IOSFPC: usize = 0x0f28;
pub const IOSFPC_RDMTS_HEX: u32 = 1 << 16;
pub const FEXTNVM11: usize = 0x5bbc;
pub const DISABLE_MULR_FIX: u32 = 1 << 13;

/// The way to the PHY, and the locks that keep the firmware off it meanwhile.
pub mod phy {
    pub const MDIC: usize = 0x0020;
    pub const ADDRESS_SHIFT: u32 = 21;
    pub const WRITE: u32 = 1 << 26;
    pub const READ: u32 = 1 << 27;
    pub const READY: u32 = 1 << 28;
    pub const ERROR: u32 = 1 << 30;

    pub const PHPM: usize = 0x0e14;
    pub const GO_LINK_DOWN: u32 = 1 << 5;
    pub const EXTCNF_CTRL: usize = 0x0f00;
    pub const SOFTWARE_OWNS: u32 = 1 << 5;
    pub const SWSM: usize = 0x5b50;
    pub const SMBI: u32 = 1 << 0;
    pub const SWESMBI: u32 = 1 << 1;
    pub const SW_FW_SYNC: usize = 0x5b5c;
    /// Each function's bit. The firmware's are 16 higher.
    pub const SYNC_BITS: [u32; 4] = [0x02, 0x04, 0x20, 0x40];

    /// Bits of register 0 (IEEE 802.3, 22.2.4.1).
    pub const RESTART_NEGOTIATION: u32 = 1 << 9;
    pub const POWER_DOWN: u32 = 1 << 11;
    pub const NEGOTIATE: u32 = 1 << 12;
}

/// A descriptor is an address, and eight bytes with these fields.
pub mod descriptor {
    pub const SIZE: usize = 16;
    pub const REST: usize = 8;

    pub const EOP_IFCS_RS: u64 = 1 << 24 | 1 << 25 | 1 << 27;
    pub const ADVANCED_DATA: u64 = 3 << 20 | 1 << 29;
    pub const PAYLEN_SHIFT: u32 = 32 + 14;
    pub const SENT: u64 = 1 << 32;

    /// The status byte of a frame that has come.
    pub const DD: u8 = 1 << 0;
    pub const EOP: u8 = 1 << 1;
    pub const IXSM: u8 = 1 << 2;
    pub const SUMMED: u8 = 1 << 4 | 1 << 5;
    /// Its error byte.
    pub const DAMAGED: u8 = 0x97;
    pub const BAD_SUM: u8 = 1 << 5;
}
