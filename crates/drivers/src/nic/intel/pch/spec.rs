//! Registers that only the MACs in chipsets and their PHYs have, by the names in Linux's e1000e.

use crate::nic::intel::phy::paged;

pub const LANPHYPC_OVERRIDE: u32 = 1 << 16;
pub const LANPHYPC_VALUE: u32 = 1 << 17;
pub const CTRL_MEHE: u32 = 1 << 19;
pub const STATUS_LAN_INIT_DONE: u32 = 1 << 9;
pub const STATUS_PHYRA: u32 = 1 << 10;
/// The PHY's power cycle is done.
pub const CTRL_EXT_LPCD: u32 = 1 << 2;
pub const CTRL_EXT_DPG_EN: u32 = 1 << 3;
pub const CTRL_EXT_FORCE_SMBUS: u32 = 1 << 11;
pub const GATE_PHY_CFG: u32 = 1 << 7;

pub const STRAP: usize = 0x000c;
pub const FEXTNVM6: usize = 0x0010;
pub const REQ_PLL_CLK: u32 = 1 << 8;
pub const K1_ENTRY_CONDITION: u32 = 1 << 9;
pub const K1_OFF_ENABLE: u32 = 1 << 31;
pub const FEXTNVM4: usize = 0x0024;
pub const BEACON_DURATION: u32 = 7;
pub const BEACON_8_MICROS: u32 = 7;
pub const BEACON_16_MICROS: u32 = 3;
pub const FEXTNVM: usize = 0x0028;
/// The driver is to set the PHY up from the flash.
pub const SW_CONFIG: u32 = 1 << 27;
pub const FEXTNVM3: usize = 0x003c;
pub const PHY_CFG_COUNTER: u32 = 3 << 26;
pub const PHY_CFG_COUNTER_50_MILLIS: u32 = 2 << 26;
pub const FEXTNVM7: usize = 0x00e4;
pub const DISABLE_SMB_PERST: u32 = 1 << 5;
pub const LEDCTL: usize = 0x0e00;
pub const EXTCNF_SIZE: usize = 0x0f08;
pub const PCIEANACFG: usize = 0x0f18;
pub const IOSFPC: usize = 0x0f28;
pub const IOSFPC_RDMTS_HEX: u32 = 1 << 16;
pub const PBECCSTS: usize = 0x100c;
pub const ECC_ENABLE: u32 = 1 << 16;
pub const KABGTXD: usize = 0x3004;
pub const BGSQLBIAS: u32 = 5 << 16;
pub const TARC_THREE_REQUESTS: u32 = 3 << 28;
pub const TARC_TWO_REQUESTS: u32 = 2 << 28;
/// Requests to the Management Engine.
pub const H2ME: usize = 0x5b50;
pub const H2ME_ULP: u32 = 1 << 11;
pub const H2ME_ENFORCE_SETTINGS: u32 = 1 << 12;
pub const FEXTNVM11: usize = 0x5bbc;
pub const DISABLE_MULR_FIX: u32 = 1 << 13;
pub const FEXTNVM12: usize = 0x5bc0;
pub const PHYPD_CTRL: u32 = 3 << 22;
pub const PHYPD_CTRL_P1: u32 = 2 << 22;
pub const FFLT_DBG: usize = 0x5f04;
pub const DONT_GATE_WAKE_DMA_CLK: u32 = 1 << 12;

/// The window on the MAC's end of its link to the PHY. K1 is that link's idle state.
pub const KMRNCTRLSTA: usize = 0x0034;
pub const KMRN_K1_CONFIG: u32 = 7 << 16;
pub const KMRN_READ: u32 = 1 << 21;
pub const KMRN_DATA: u32 = 0xffff;
pub const KMRN_K1_ENABLE: u32 = 1 << 1;

/// In configuration space.
pub const DESC_RING_STATUS: u8 = 0xe4;
pub const FLUSH_DESC_REQUIRED: u16 = 1 << 8;

/// The PHY's registers.
pub const PHY_CTRL_2: u16 = 18;
pub const MDIX: u16 = 3 << 9;
pub const MDIX_AUTO: u16 = 2 << 9;
pub const CFG_REG: u16 = 22;
pub const CRS_ON_TX_AND_DOWNSHIFT: u16 = 1 << 15 | 3 << 10;
pub const OEM_BITS: u16 = paged(768, 25);
pub const OEM_LPLU: u16 = 1 << 2;
pub const OEM_GBE_DIS: u16 = 1 << 6;
pub const OEM_RESTART_AN: u16 = 1 << 10;
pub const SMB_ADDR: u16 = paged(768, 26);
pub const LED_CONFIG: u16 = paged(768, 30);
pub const KMRN_MODE_CTRL: u16 = paged(769, 16);
pub const MDIO_SLOW: u16 = 1 << 10;
pub const PORT_GEN_CFG: u16 = paged(769, 17);
/// The PHY keeps frames from the MAC, and looks for a wake-up among them.
pub const HOST_WAKE_UP: u16 = 1 << 4;
pub const SMB_CTRL: u16 = paged(769, 23);
pub const FORCE_SMBUS: u16 = 1 << 0;
pub const KMRN_FIFO_CTRLSTA: u16 = paged(770, 16);
pub const PREAMBLES: u16 = 7 << 12;
pub const ONE_PREAMBLE: u16 = 1 << 12;
pub const PM_CTRL: u16 = paged(770, 17);
pub const K1_CLK_REQ: u16 = 1 << 9;
pub const K1_ENABLE: u16 = 1 << 14;
pub const INBAND_CTRL: u16 = paged(770, 18);
pub const LINK_STAT_TX_TIMEOUT: u16 = 0x3f << 8;
pub const TIMEOUTS: u16 = paged(770, 21);
pub const K1_EXIT_TIMEOUT: u16 = 0x0fc0;
pub const LONG_K1_EXIT_TIMEOUT: u16 = 0x0f00;
pub const LPI_GPIO_CTRL: u16 = paged(772, 18);
pub const AUTO_EN_LPI: u16 = 1 << 11;
pub const LPI_CTRL: u16 = paged(772, 20);
pub const LPI_ENABLE: u16 = 3 << 13;
pub const PLL_CLOCK_GATE: u16 = paged(772, 28);
pub const PLL_CLOCK_GATE_TIME: u16 = 0x07ff;
/// Its bits 11:2 are the gap between a FIFO's pointers.
pub const POINTER_GAP: u16 = paged(776, 20);
pub const ULP_CONFIG1: u16 = paged(779, 16);
pub const ULP_START: u16 = 1 << 0;
/// IND, STICKY_ULP, INBAND_EXIT, WOL_HOST, RESET_TO_SMBUS, and three bits about LANPHYPC and PERST.
pub const ULP_SETTINGS: u16 = 0x1d74;

/// The window on the PHY's extended registers. `emi` has their addresses.
pub const EMI_ADDR: u16 = 16;
pub const EMI_DATA: u16 = 17;
pub mod emi {
    pub const EEE_ADVERTISEMENT_82579: u16 = 0x040e;
    pub const MSE_THRESHOLD: u16 = 0x084f;
    pub const MSE_LINK_DOWN: u16 = 0x2411;
    pub const RX_CONFIG_82579: u16 = 0x3412;
    pub const EEE_ADVERTISEMENT: u16 = 0x8001;
    pub const RX_CONFIG: u16 = 0xb20c;
}
