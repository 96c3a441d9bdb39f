//! PCI vendor IDs. Internal to Hardtack's crates.

pub const LOONGSON: u16 = 0x0014;
pub const ATI: u16 = 0x1002;
pub const AMD: u16 = 0x1022;
pub const ACER: u16 = 0x1025;
pub const SIS: u16 = 0x1039;
pub const STMICRO: u16 = 0x104a;
pub const PROMISE: u16 = 0x105a;
pub const APPLE: u16 = 0x106b;
pub const ULI: u16 = 0x10b9;
pub const NVIDIA: u16 = 0x10de;
pub const HIGHPOINT: u16 = 0x1103;
pub const VIA: u16 = 0x1106;
pub const MARVELL: u16 = 0x11ab;
pub const SAMSUNG: u16 = 0x144d;
pub const SANDISK: u16 = 0x15b7;
pub const CAVIUM: u16 = 0x177d;
pub const JMICRON: u16 = 0x197b;
pub const ASMEDIA: u16 = 0x1b21;
pub const MARVELL_EXT: u16 = 0x1b4b;
pub const SEAGATE: u16 = 0x1bb1;
pub const ANNAPURNA: u16 = 0x1c36;
pub const ENMOTUS: u16 = 0x1c44;
pub const HGST: u16 = 0x1c58;
pub const MEMBLAZE: u16 = 0x1c5f;
pub const AMAZON: u16 = 0x1d0f;
pub const INTEL: u16 = 0x8086;
