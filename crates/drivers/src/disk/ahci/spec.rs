//! Numbers from AHCI 1.3.1, and from ATA.

/// 3.1.
pub mod hba {
    pub const BAR: u8 = 5;
    pub const LEN: usize = 0x1100;
    pub const CAPABILITIES: usize = 0x00;
    pub const CONTROL: usize = 0x04;
    pub const INTERRUPTS: usize = 0x08;
    pub const PORTS: usize = 0x0c;
    pub const CAPABILITIES_2: usize = 0x24;
    pub const HANDOFF: usize = 0x28;

    pub const HAS_NCQ: u32 = 1 << 30;
    pub const IS_WIDE: u32 = 1 << 31;
    pub const HAS_HANDOFF: u32 = 1 << 0;
    pub const BIOS_OWNS: u32 = 1 << 0;
    pub const OS_OWNS: u32 = 1 << 1;
    pub const RESET: u32 = 1 << 0;
    pub const INTERRUPT: u32 = 1 << 1;
    pub const AHCI: u32 = 1 << 31;
}

/// 3.3.
pub mod port {
    pub const FIRST: usize = 0x100;
    pub const LIST: usize = 0x00;
    pub const RECEIVED: usize = 0x08;
    pub const EVENTS: usize = 0x10;
    pub const ENABLED_EVENTS: usize = 0x14;
    pub const COMMAND: usize = 0x18;
    pub const TASK_FILE: usize = 0x20;
    pub const SIGNATURE: usize = 0x24;
    pub const LINK: usize = 0x28;
    pub const LINK_CONTROL: usize = 0x2c;
    pub const LINK_ERRORS: usize = 0x30;
    pub const ACTIVE: usize = 0x34;
    pub const ISSUED: usize = 0x38;

    pub const COMPLETIONS: u32 = 1 << 0 | 1 << 1 | 1 << 3;
    /// An unknown FIS, a change of device, an overflow, and the four fatal errors.
    pub const FAULTS: u32 = 1 << 4 | 1 << 6 | 1 << 24 | 0xf << 27;
    pub const START: u32 = 1 << 0;
    /// Spun up, powered, and with an active link.
    pub const AWAKE: u32 = 1 << 1 | 1 << 2 | 1 << 28;
    pub const RECEIVE: u32 = 1 << 4;
    pub const IS_RUNNING: u32 = 1 << 15;
    pub const BUSY_OR_WANTS_DATA: u32 = 0x88;
    pub const DISK: u32 = 0x101;
    /// The field that says what is connected, in the link's status and in its control.
    pub const DETECTION: u32 = 0xf;
    pub const IS_PRESENT: u32 = 1;
    pub const IS_UP: u32 = 3;
    pub const COMRESET: u32 = 1;
    pub const NEVER_SLEEP: u32 = 3 << 8;
    pub const SPEED_LIMIT: u32 = 0xf0;
}

/// ACS-3: commands, and the words of IDENTIFY DEVICE. A feature is a word, a mask and a value.
pub mod ata {
    pub const TRIM: u8 = 0x06;
    pub const READ: u8 = 0x25;
    pub const WRITE: u8 = 0x35;
    pub const READ_QUEUED: u8 = 0x60;
    pub const WRITE_QUEUED: u8 = 0x61;
    pub const STANDBY: u8 = 0xe0;
    pub const FLUSH: u8 = 0xea;
    pub const IDENTIFY: u8 = 0xec;
    pub const BLOCK: u32 = 512;

    pub const SERIAL: usize = 10;
    pub const QUEUE_DEPTH: usize = 75;
    /// Bit 0 is clear if that word is valid.
    pub const HAS_NCQ: (usize, u16, u16) = (76, 1 << 8 | 1, 1 << 8);
    pub const HAS_LBA48: (usize, u16, u16) = (83, 0xc400, 0x4400);
    pub const SECTORS: usize = 100;
    /// That word is valid, and says that a sector is longer than 512 bytes.
    pub const HAS_LONG_SECTORS: (usize, u16, u16) = (106, 0xd000, 0x5000);
    pub const SECTOR_WORDS: [usize; 2] = [117, 118];
    pub const HAS_TRIM: (usize, u16, u16) = (169, 1, 1);
}

/// In a command's header (4.2.2), and in its table (4.2.3).
pub const FIS_WORDS: u32 = 5;
pub const WRITES: u32 = 1 << 6;
pub const REGIONS: usize = 0x80;
/// A register FIS that holds a command, and its device field.
pub const COMMAND_FIS: [u8; 2] = [0x27, 0x80];
pub const LBA: u8 = 0x40;
