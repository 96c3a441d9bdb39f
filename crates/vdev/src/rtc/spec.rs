//! The MC146818's ports and registers.

use crate::timing::Crystal;

/// The port that selects a register. Its top bit masks NMIs.
pub const INDEX_PORT: u16 = 0x70;
/// The port of the selected register.
pub const DATA_PORT: u16 = 0x71;
/// Register A.
pub const STATUS: u8 = 0x0a;
/// Set in [`STATUS`] while the time is about to change.
pub const UPDATE_IN_PROGRESS: u8 = 1 << 7;

pub(super) const CRYSTAL: Crystal = Crystal::from_hz(32_768);
pub(super) const REGISTERS: u8 = 128;

pub(super) const SECONDS: u8 = 0x00;
pub(super) const ALARM_SECONDS: u8 = 0x01;
pub(super) const MINUTES: u8 = 0x02;
pub(super) const ALARM_MINUTES: u8 = 0x03;
pub(super) const HOURS: u8 = 0x04;
pub(super) const ALARM_HOURS: u8 = 0x05;
pub(super) const WEEKDAY: u8 = 0x06;
pub(super) const DAY: u8 = 0x07;
pub(super) const MONTH: u8 = 0x08;
pub(super) const YEAR: u8 = 0x09;
/// Register B.
pub(super) const CONTROL: u8 = 0x0b;
/// Register C.
pub(super) const FLAGS: u8 = 0x0c;
/// Register D.
pub(super) const BATTERY: u8 = 0x0d;

pub(super) const PM: u8 = 1 << 7;
/// An alarm register from this value up matches any time.
pub(super) const ANY: u8 = 0xc0;

/// In register A: the 32.768 kHz time base, and a periodic rate of 1024 Hz.
pub(super) const STATUS_AT_BOOT: u8 = 0x26;
pub(super) const DIVIDER_RESET: u8 = 0x60;
pub(super) const RATE: u8 = 0x0f;
/// For how long before an update [`UPDATE_IN_PROGRESS`] is set.
pub(super) const UPDATE_WARNING_NANOS: u64 = 244_000;

/// In register B.
pub(super) const SET: u8 = 1 << 7;
pub(super) const BINARY: u8 = 1 << 2;
pub(super) const HOURS_24: u8 = 1 << 1;

/// Enables in register B and flags in register C.
pub(super) const PERIODIC: u8 = 1 << 6;
pub(super) const ALARM: u8 = 1 << 5;
pub(super) const UPDATE: u8 = 1 << 4;
/// In register C.
pub(super) const INTERRUPT: u8 = 1 << 7;
/// In register D.
pub(super) const BATTERY_GOOD: u8 = 1 << 7;
