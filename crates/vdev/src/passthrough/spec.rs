//! The parts of configuration space that only a passed function has. The names are those of Linux's
//! `pci_regs.h`, and offsets in a capability count from its start.

pub const CACHE_LINE_SIZE: u8 = 0x0c;
pub const BASE_ADDRESS_5: u8 = 0x24;
pub const CARDBUS_CIS: u8 = 0x28;
pub const ROM_ADDRESS: u8 = 0x30;
pub const CFG_SPACE_SIZE: u16 = 0x100;
pub const CFG_SPACE_EXP_SIZE: u16 = 0x1000;
/// The vendor ID of a function that asks for the read to be retried (PCI Express Base 4.0, 2.3.2).
pub const VENDOR_NOT_READY: u16 = 1;

pub const CAP_ID_VPD: u8 = 0x03;
pub const CAP_ID_DBG: u8 = 0x0a;
pub const CAP_ID_SSVID: u8 = 0x0d;
pub const CAP_ID_SATA: u8 = 0x12;
pub const CAP_ID_AF: u8 = 0x13;
/// With this part of its header cleared, a capability is the null one, which software skips.
pub const CAP_ID: u32 = 0xff;
pub const EXT_CAP_ID_AND_VERSION: u32 = 0xf_ffff;
pub const EXT_CAP_NEXT_SHIFT: u32 = 20;
pub const EXT_CAP_ID_DSN: u16 = 0x03;
pub const EXT_CAP_ID_PWR: u16 = 0x04;
pub const EXT_CAP_ID_VNDR: u16 = 0x0b;
pub const EXT_CAP_ID_DVSEC: u16 = 0x23;

pub const PM_SIZEOF: u16 = 8;
pub const PM_CAP_PME_MASK: u16 = 0xf800;
pub const PM_CTRL_NO_SOFT_RESET: u16 = 1 << 3;

pub const MSIX_FLAGS_QSIZE: u16 = 0x7ff;

pub const PCIX_SIZEOF_V0: u16 = 8;
pub const PCIX_SIZEOF_V1: u16 = 24;
pub const X_CMD_VERSION: u16 = 3 << 12;

/// Advanced features, which give conventional PCI a function-level reset. The bits are those of the
/// capability's first and second dwords.
pub const AF_SIZEOF: u16 = 8;
pub const AF_CAP_TP_AND_FLR: u32 = 3 << 24;
pub const AF_CTRL: u8 = 4;
pub const AF_CTRL_FLR: u32 = 1;
pub const AF_STATUS_TP: u32 = 1 << 8;

pub const EXP_FLAGS_VERS: u16 = 0xf;
pub const EXP_SIZEOF_V1: u16 = 0x14;
pub const EXP_SIZEOF_V2: u16 = 0x3c;
pub const EXP_TYPE_ENDPOINT: u16 = 0;
pub const EXP_TYPE_RC_END: u16 = 9 << 4;
pub const EXP_DEVCTL_RELAX_EN: u16 = 1 << 4;
pub const EXP_DEVCTL_PAYLOAD: u16 = 7 << 5;
pub const EXP_DEVCTL_READRQ: u16 = 7 << 12;
/// From the field of the payload's size to that of the read request's.
pub const EXP_DEVCTL_PAYLOAD_TO_READRQ: u32 = 7;
/// In the dword at `EXP_DEVCTL`.
pub const EXP_DEVSTA_TRPND: u32 = 1 << 21;
