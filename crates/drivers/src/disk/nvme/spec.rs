//! Numbers from NVM Express 1.4.

/// The controller's registers (3.1).
pub mod register {
    pub const CAPABILITIES: [usize; 2] = [0x00, 0x04];
    pub const VERSION: usize = 0x08;
    pub const CONFIGURATION: usize = 0x14;
    pub const STATUS: usize = 0x1c;
    pub const ADMIN_SIZES: usize = 0x24;
    pub const ADMIN_SUBMISSIONS: usize = 0x28;
    pub const ADMIN_COMPLETIONS: usize = 0x30;
    pub const READY_TIMEOUTS: usize = 0x68;
    pub const DOORBELLS: u32 = 0x1000;

    /// The first version that lists its namespaces.
    pub const VERSION_1_1: u32 = 0x1_0100;
    pub const VERSION_1_2: u32 = 0x1_0200;
    /// In the high half of the capabilities (NVM Express 2.0, 3.1.3.1).
    pub const HAS_READY_TIMEOUTS: u32 = 1 << 27;
    pub const ENABLE: u32 = 1 << 0;
    pub const SHUT_DOWN: u32 = 1 << 14;
    /// Entries of 64 and 16 bytes.
    pub const ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;
    pub const READY: u32 = 1 << 0;
    pub const HAS_FAILED: u32 = 1 << 1;
    pub const IS_SHUT_DOWN: u32 = 2 << 2;
    /// The unit of the time-out in the capabilities.
    pub const MILLIS: u32 = 500;
}

/// A completion's status field (4.6.1).
pub mod status {
    pub const TYPE_AND_CODE: u32 = 0x7ff;
    pub const NAMESPACE_NOT_READY: u32 = 0x82;
    pub const DO_NOT_RETRY: u32 = 1 << 14;
}

/// Admin and I/O commands, and their flags (chapters 5 and 6).
pub mod opcode {
    pub const CREATE_SUBMISSIONS: u8 = 0x01;
    pub const GET_LOG_PAGE: u8 = 0x02;
    pub const CREATE_COMPLETIONS: u8 = 0x05;
    pub const IDENTIFY: u8 = 0x06;
    pub const SET_FEATURES: u8 = 0x09;
    pub const NUMBER_OF_QUEUES: u32 = 7;
    pub const CONTIGUOUS: u32 = 1 << 0;
    pub const INTERRUPTS: u32 = 1 << 1;
    pub const MEDIUM_PRIORITY: u32 = 2 << 1;

    pub const FLUSH: u8 = 0x00;
    pub const WRITE: u8 = 0x01;
    pub const READ: u8 = 0x02;
    pub const DATASET_MANAGEMENT: u8 = 0x09;
    pub const DEALLOCATE: u32 = 1 << 2;
}

/// What can be identified, and offsets in the data (5.15.2).
pub mod identify {
    pub const NAMESPACE: u32 = 0;
    pub const CONTROLLER: u32 = 1;
    pub const ACTIVE_NAMESPACES: u32 = 2;

    pub const SERIAL: usize = 4;
    pub const MODEL: usize = 24;
    pub const LONGEST_TRANSFER: usize = 77;
    pub const SHUT_DOWN_MICROS: usize = 88;
    pub const NAMESPACES: usize = 516;
    pub const COMMANDS: usize = 520;
    pub const HAS_DATASET_MANAGEMENT: u16 = 1 << 2;
    pub const CACHE: usize = 525;
    pub const IS_VOLATILE: u8 = 1 << 0;

    pub const SECTORS: usize = 0;
    pub const FORMAT: usize = 26;
    pub const ATTRIBUTES: usize = 99;
    pub const IS_READ_ONLY: u8 = 1 << 0;
    pub const FORMATS: usize = 128;
}

/// The SMART / Health Information log (5.14.1.2). It starts with the critical warnings, the temperature
/// in kelvins, two bytes about spares, and the percentage used.
pub mod health {
    /// Its ID, and its 128 dwords less one.
    pub const LOG: u32 = 0x02 | 127 << 16;
    pub const WHOLE_CONTROLLER: u32 = u32::MAX;
    pub const ZERO_CELSIUS: i16 = 273;
    pub const MEDIA_ERRORS: usize = 160;
}
