//! The 8254's ports and words, and the PC's port B.

use crate::timing::Crystal;

pub const CLOCK: Crystal = Crystal::from_hz(1_193_182);

pub const CHANNEL_0: u16 = 0x40;
pub const CONTROL: u16 = 0x43;
pub const PORT_B: u16 = 0x61;

pub mod control {
    pub const CHANNEL_SHIFT: u32 = 6;
    pub const ACCESS: u8 = 3 << 4;
    pub const LATCH: u8 = 0 << 4;
    pub const LOW_BYTE: u8 = 1 << 4;
    pub const HIGH_BYTE: u8 = 2 << 4;
    pub const BOTH_BYTES: u8 = 3 << 4;
    pub const MODE: u8 = 7 << 1;
    pub const BCD: u8 = 1 << 0;
}

pub mod read_back {
    pub const NO_COUNT: u8 = 1 << 5;
    pub const NO_STATUS: u8 = 1 << 4;
    pub const CHANNELS: [u8; 3] = [1 << 1, 1 << 2, 1 << 3];
}

pub mod status {
    pub const OUTPUT: u8 = 1 << 7;
    pub const NULL_COUNT: u8 = 1 << 6;
}

pub mod port_b {
    pub const GATE: u8 = 1 << 0;
    pub const WRITABLE: u8 = 0x0f;
    pub const REFRESH: u8 = 1 << 4;
    pub const OUTPUT: u8 = 1 << 5;
    /// Clocks between two changes of [`REFRESH`].
    pub const REFRESH_CLOCKS: u64 = 18;
}
