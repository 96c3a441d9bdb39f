//! Numbers from AHCI 1.3.1, and from ATA.

/// Intel's registers for NVMe drives that it has remapped, from Linux's `ahci-remap.h`.
pub mod remap {
    pub const CAPABILITIES: usize = 0xa4;
    pub const DEVICES: usize = 0x800;
    pub const CLASSES: usize = 0x880;
    pub const NVME: u32 = 0x01_0802;
    pub const MOST: usize = 3;
    /// Only a BAR of at least 512 KiB has them.
    pub const BAR_ALIGNMENT: u32 = 0x7_fff0;
}

/// The controller's own registers (3.1).
pub mod hba {
    pub const BAR: u8 = 5;
    pub const LEN: usize = 0x1100;
    pub const CAPABILITIES: usize = 0x00;
    pub const CONTROL: usize = 0x04;
    pub const INTERRUPTS: usize = 0x08;
    pub const PORTS: usize = 0x0c;
    pub const VERSION: usize = 0x10;
    pub const CAPABILITIES_2: usize = 0x24;
    pub const HANDOFF: usize = 0x28;

    pub const VERSION_1_2: u32 = 0x1_0200;
    pub const VERSION_1_3: u32 = 0x1_0300;
    pub const LAST_PORT: u32 = 31;
    pub const HAS_NCQ: u32 = 1 << 30;
    pub const HAS_64BIT: u32 = 1 << 31;
    pub const HAS_HANDOFF: u32 = 1 << 0;
    pub const BIOS_OWNS: u32 = 1 << 0;
    pub const OS_OWNS: u32 = 1 << 1;
    pub const RESET: u32 = 1 << 0;
    pub const INTERRUPT: u32 = 1 << 1;
    pub const AHCI: u32 = 1 << 31;
}

/// A port's registers (3.3).
pub mod port {
    pub const FIRST: usize = 0x100;
    pub const LIST: usize = 0x00;
    pub const RECEIVED: usize = 0x08;
    pub const INTERRUPT_STATUS: usize = 0x10;
    pub const INTERRUPT_ENABLE: usize = 0x14;
    pub const COMMAND: usize = 0x18;
    pub const TASK_FILE: usize = 0x20;
    pub const SIGNATURE: usize = 0x24;
    pub const SATA_STATUS: usize = 0x28;
    pub const SATA_CONTROL: usize = 0x2c;
    pub const SATA_ERROR: usize = 0x30;
    pub const SATA_ACTIVE: usize = 0x34;
    pub const COMMAND_ISSUE: usize = 0x38;

    pub const COMPLETIONS: u32 = 1 << 0 | 1 << 1 | 1 << 3;
    /// An unknown FIS, a change of device, an overflow, and the four fatal errors.
    pub const FAULTS: u32 = 1 << 4 | 1 << 6 | 1 << 24 | 0xf << 27;
    pub const START: u32 = 1 << 0;
    pub const SPUN_UP: u32 = 1 << 1;
    /// Spun up, powered, and with an active link.
    pub const AWAKE: u32 = SPUN_UP | 1 << 2 | 1 << 28;
    pub const RECEIVE: u32 = 1 << 4;
    pub const IS_RUNNING: u32 = 1 << 15;
    pub const BUSY_OR_WANTS_DATA: u32 = 0x88;
    pub const DISK: u32 = 0x101;
    /// The DET field, in PxSSTS and in PxSCTL.
    pub const DETECTION: u32 = 0xf;
    pub const IS_PRESENT: u32 = 1;
    pub const IS_UP: u32 = 3;
    pub const COMRESET: u32 = 1;
    pub const NEVER_SLEEP: u32 = 3 << 8;
    pub const SPEED_LIMIT: u32 = 0xf0;
    pub const SLOWEST: u32 = 0x10;
    /// In PxSERR: the PHY has gone down or up, or the device has announced itself.
    pub const LINK_HAS_CHANGED: u32 = 1 << 16 | 1 << 26;
}

/// ACS-3: commands, and the words of IDENTIFY DEVICE.
pub mod ata {
    use core::ops::Range;

    /// A word, a mask and a value.
    pub type Feature = (usize, u16, u16);

    pub const TRIM: u8 = 0x06;
    pub const READ: u8 = 0x25;
    pub const READ_LOG: u8 = 0x2f;
    pub const WRITE: u8 = 0x35;
    pub const READ_QUEUED: u8 = 0x60;
    pub const WRITE_QUEUED: u8 = 0x61;
    pub const SMART: u8 = 0xb0;
    pub const STANDBY: u8 = 0xe0;
    pub const FLUSH: u8 = 0xe7;
    pub const FLUSH_EXT: u8 = 0xea;
    pub const IDENTIFY: u8 = 0xec;
    pub const SET_FEATURES: u8 = 0xef;
    pub const SPIN_UP: u32 = 0x07;
    pub const NCQ_ERROR_LOG: u64 = 0x10;
    pub const BLOCK: u32 = 512;

    pub const SPECIFIC_CONFIGURATION: usize = 2;
    pub const AWAITS_SPIN_UP: [u16; 2] = [0x37c8, 0x738c];
    pub const SERIAL: usize = 10;
    pub const FIRMWARE: usize = 23;
    pub const MODEL: usize = 27;
    pub const QUEUE_DEPTH: usize = 75;
    /// Bit 0 is clear if that word is valid.
    pub const HAS_NCQ: Feature = (76, 1 << 8 | 1, 1 << 8);
    pub const VERSIONS: usize = 80;
    pub const HAS_LBA48: Feature = (83, 0xc400, 0x4400);
    pub const HAS_FLUSH_EXT: Feature = (83, 0xe000, 0x6000);
    pub const SMART_IS_ON: [Feature; 2] = [(85, 1, 1), (87, 0xc000, 0x4000)];
    pub const PATA_RESET_RESULT: usize = 93;
    pub const SECTORS: Range<usize> = 100..104;
    /// That word is valid, and says that a sector is longer than 512 bytes.
    pub const HAS_LONG_SECTORS: Feature = (106, 0xd000, 0x5000);
    pub const SECTOR_WORDS: Range<usize> = 117..119;
    pub const IS_LOCKED: Feature = (128, 7, 7);
    pub const HAS_TRIM: Feature = (169, 1, 1);
}

/// In a command's header (4.2.2), and in its table (4.2.3).
pub const FIS_WORDS: u32 = 5;
pub const WRITES: u32 = 1 << 6;
pub const PRDT: usize = 0x80;
/// A register FIS that holds a command, and its device field.
pub const COMMAND_FIS: [u8; 2] = [0x27, 0x80];
pub const LBA: u8 = 0x40;
