//! The layout of PCI configuration space, for the device models, the drivers and the bus scan.
//!
//! The names are those of Linux's `pci_regs.h` without `PCI_`, where it has one. Section numbers
//! are those of the PCI Local Bus Specification 3.0. A bit or a field is named after its register.

// Configuration mechanism 1 (3.2.2.3.2): its two ports, and the bit that enables the data port.
pub const CONFIG_ADDRESS_PORT: u16 = 0xcf8;
pub const CONFIG_DATA_PORT: u16 = 0xcfc;
pub const CONFIG_ADDRESS_ENABLE: u32 = 1 << 31;

// Offsets in the configuration header (6.1).
pub const VENDOR_ID: u8 = 0x00;
pub const DEVICE_ID: u8 = 0x02;
pub const COMMAND: u8 = 0x04;
pub const STATUS: u8 = 0x06;
/// A dword: the revision in the low byte, and the class code above it.
pub const CLASS_REVISION: u8 = 0x08;
/// A word: the subclass, then the base class.
pub const CLASS_DEVICE: u8 = 0x0a;
pub const HEADER_TYPE: u8 = 0x0e;
pub const BASE_ADDRESS_0: u8 = 0x10;
pub const BASE_ADDRESS_1: u8 = 0x14;
/// All six BARs of a type 0 header.
pub const BASE_ADDRESSES: [u8; 6] = [BASE_ADDRESS_0, BASE_ADDRESS_1, 0x18, 0x1c, 0x20, 0x24];
/// In a bridge's header. The secondary and subordinate bus numbers follow it.
pub const PRIMARY_BUS: u8 = 0x18;
pub const SUBSYSTEM_VENDOR_ID: u8 = 0x2c;
pub const SUBSYSTEM_ID: u8 = 0x2e;
pub const CAPABILITY_LIST: u8 = 0x34;
pub const INTERRUPT_LINE: u8 = 0x3c;
/// Where the header ends, and so the lowest offset of a capability.
pub const STD_HEADER_SIZEOF: u8 = 0x40;

// Bits and values of the header's registers (6.2).
pub const COMMAND_IO: u16 = 1 << 0;
pub const COMMAND_MEMORY: u16 = 1 << 1;
pub const COMMAND_MASTER: u16 = 1 << 2;
pub const COMMAND_INTX_DISABLE: u16 = 1 << 10;
pub const STATUS_INTERRUPT: u16 = 1 << 3;
pub const STATUS_CAP_LIST: u16 = 1 << 4;
pub const HEADER_TYPE_BRIDGE: u8 = 1;
/// A multi-function device.
pub const HEADER_TYPE_MFD: u8 = 1 << 7;
pub const BASE_ADDRESS_SPACE_IO: u32 = 1 << 0;
pub const BASE_ADDRESS_MEM_TYPE_64: u32 = 1 << 2;
pub const INTERRUPT_PIN_INTA: u8 = 1;

// Base classes and a subclass, then whole class codes: base class, subclass and programming
// interface (appendix D).
pub const BASE_CLASS_STORAGE: u8 = 0x01;
pub const BASE_CLASS_NETWORK: u8 = 0x02;
pub const SUBCLASS_IDE: u8 = 0x01;
pub const CLASS_STORAGE_RAID: [u8; 3] = [BASE_CLASS_STORAGE, 0x04, 0];
pub const CLASS_STORAGE_OTHER: [u8; 3] = [BASE_CLASS_STORAGE, 0x80, 0];
pub const CLASS_NETWORK_ETHERNET: [u8; 3] = [BASE_CLASS_NETWORK, 0x00, 0];
pub const CLASS_BRIDGE_HOST: [u8; 3] = [0x06, 0x00, 0];
pub const CLASS_SYSTEM_OTHER: [u8; 3] = [0x08, 0x80, 0];
pub const CLASS_OTHERS: [u8; 3] = [0xff, 0x00, 0];

// Capability IDs (appendix H). The offsets further down count from the start of a capability.
pub const CAP_ID_PM: u8 = 0x01;
pub const CAP_ID_MSI: u8 = 0x05;
pub const CAP_ID_PCIX: u8 = 0x07;
pub const CAP_ID_VNDR: u8 = 0x09;
pub const CAP_ID_EXP: u8 = 0x10;
pub const CAP_ID_MSIX: u8 = 0x11;
/// The offset of the message control word, in both MSI and MSI-X.
pub const CAP_FLAGS: u8 = 2;

// The power management capability (PCI Power Management 1.2).
pub const PM_CTRL: u8 = 4;
pub const PM_CTRL_STATE_MASK: u16 = 3;
pub const PM_CTRL_D3HOT: u16 = 3;

// The MSI capability (6.8.1).
pub const MSI_FLAGS_ENABLE: u16 = 1 << 0;
pub const MSI_FLAGS_64BIT: u16 = 1 << 7;
pub const MSI_FLAGS_MASKBIT: u16 = 1 << 8;
pub const MSI_ADDRESS_LO: u8 = 4;

// The MSI-X capability (6.8.2), and an entry of its table (6.8.2.6 to 6.8.2.9).
pub const MSIX_FLAGS_MASKALL: u16 = 1 << 14;
pub const MSIX_FLAGS_ENABLE: u16 = 1 << 15;
pub const MSIX_TABLE: u8 = 4;
pub const MSIX_TABLE_BIR: u32 = 7;
pub const MSIX_PBA: u8 = 8;
pub const CAP_MSIX_SIZEOF: u8 = 12;
pub const MSIX_ENTRY_SIZE: usize = 16;
pub const MSIX_ENTRY_LOWER_ADDR: usize = 0;
pub const MSIX_ENTRY_UPPER_ADDR: usize = 4;
pub const MSIX_ENTRY_DATA: usize = 8;
pub const MSIX_ENTRY_VECTOR_CTRL: usize = 12;
pub const MSIX_ENTRY_CTRL_MASKBIT: u32 = 1;

// The PCI-X capability.
pub const X_CMD: u8 = 2;
pub const X_CMD_MAX_READ: u16 = 3 << 2;
pub const X_CMD_READ_2K: u16 = 2 << 2;

// The PCI Express capability (PCI Express Base 4.0, 7.5.3).
/// In the word at [`CAP_FLAGS`], with its values in place.
pub const EXP_FLAGS_TYPE: u16 = 0xf << 4;
pub const EXP_TYPE_ROOT_PORT: u16 = 4 << 4;
pub const EXP_TYPE_UPSTREAM: u16 = 5 << 4;
pub const EXP_TYPE_DOWNSTREAM: u16 = 6 << 4;
pub const EXP_TYPE_PCI_BRIDGE: u16 = 7 << 4;
pub const EXP_TYPE_PCIE_BRIDGE: u16 = 8 << 4;
pub const EXP_TYPE_RC_END: u16 = 9 << 4;
pub const EXP_DEVCAP: u8 = 0x04;
pub const EXP_DEVCAP_FLR: u32 = 1 << 28;
pub const EXP_DEVCTL: u8 = 0x08;
pub const EXP_DEVCTL_BCR_FLR: u16 = 1 << 15;
pub const EXP_LNKCTL: u8 = 0x10;
pub const EXP_LNKCTL_ASPMC: u16 = 3;
pub const EXP_DEVCTL2: u8 = 0x28;
pub const EXP_DEVCTL2_COMP_TIMEOUT: u16 = 0xf;
pub const EXP_DEVCTL2_COMP_TIMEOUT_16_TO_55_MS: u16 = 5;
