//! ACPI's fixed hardware: the PM1 registers and the 32-bit PM timer (ACPI 6.5, 4.8.3).

use hardtack_manifest::layout::{SLEEP_TYPE_OFF, port};
use hardtack_types::snapshot;
use hardtack_types::{Instant, low8};

use crate::power::PowerEvent;

mod spec {
    use hardtack_manifest::layout::port;

    use crate::timing::Crystal;

    pub const CRYSTAL: Crystal = Crystal::from_hz(3_579_545);
    /// The timer's status bit is set whenever its top bit changes.
    pub const CARRY_CYCLES: u64 = 1 << 31;

    pub const STATUS_HIGH: u16 = port::PM1_EVENT + 1;
    pub const ENABLE: u16 = port::PM1_EVENT + 2;
    pub const ENABLE_HIGH: u16 = port::PM1_EVENT + 3;
    pub const CONTROL_HIGH: u16 = port::PM1_CONTROL + 1;
    pub const TIMER_LAST: u16 = port::PM_TIMER + 3;

    /// In the status and enable registers.
    pub const TIMER: u16 = 1 << 0;
    pub const POWER_BUTTON: u16 = 1 << 8;
    /// With the global lock, the sleep button and the RTC, which never fire here. ACPICA reports an
    /// error if an enable bit does not stick.
    pub const ENABLE_BITS: u16 = TIMER | 1 << 5 | POWER_BUTTON | 1 << 9 | 1 << 10;

    /// In the control register's low byte.
    pub const SCI_EN: u8 = 1 << 0;
    /// In its high byte.
    pub const SLP_TYP_SHIFT: u32 = 2;
    pub const SLP_TYP_MASK: u8 = 7;
    pub const SLP_EN: u8 = 1 << 5;
    /// QEMU's `SLP_TYP` of S5, which OVMF and SeaBIOS write whatever the DSDT says.
    pub const QEMU_SLEEP_TYPE_OFF: u8 = 0;
}

/// The power-management block of a machine that is always in ACPI mode. Its ports are bytes: split
/// a wider access, and give every part the same `now`.
#[derive(Clone, Debug, Default)]
pub struct Pm {
    status: u16,
    enable: u16,
    sleep_type: u8,
    takes_qemu_sleep_type: bool,
    /// How often the timer's top bit had changed at the last `advance`.
    carries: u64,
}

snapshot!(Pm { status, enable, sleep_type, takes_qemu_sleep_type, carries });

impl Pm {
    /// The block of a guest with firmware, which also has QEMU's number for S5.
    pub(crate) fn for_firmware() -> Self {
        Self { takes_qemu_sleep_type: true, ..Self::default() }
    }

    /// Whether `port` is one of the block's.
    pub const fn claims(port: u16) -> bool {
        matches!(
            port,
            port::PM1_EVENT..=spec::ENABLE_HIGH
                | port::PM1_CONTROL..=spec::CONTROL_HIGH
                | port::PM_TIMER..=spec::TIMER_LAST
        )
    }

    /// Reads a port.
    pub fn read(&mut self, port: u16, now: Instant) -> u8 {
        self.advance(now);
        let (register, first) = match port {
            port::PM1_EVENT | spec::STATUS_HIGH => (self.status.into(), port::PM1_EVENT),
            spec::ENABLE | spec::ENABLE_HIGH => (self.enable.into(), spec::ENABLE),
            port::PM1_CONTROL => return spec::SCI_EN,
            spec::CONTROL_HIGH => return self.sleep_type << spec::SLP_TYP_SHIFT,
            port::PM_TIMER..=spec::TIMER_LAST => (spec::CRYSTAL.cycles(now), port::PM_TIMER),
            _ => return u8::MAX,
        };
        low8(register >> port.wrapping_sub(first).wrapping_mul(8))
    }

    /// Writes a port. The only sleep state is S5.
    #[must_use]
    pub fn write(&mut self, port: u16, value: u8, now: Instant) -> Option<PowerEvent> {
        self.advance(now);
        let [low, high] = self.enable.to_le_bytes();
        match port {
            port::PM1_EVENT => self.status &= !u16::from_le_bytes([value, 0]),
            spec::STATUS_HIGH => self.status &= !u16::from_le_bytes([0, value]),
            spec::ENABLE => self.enable = u16::from_le_bytes([value, high]) & spec::ENABLE_BITS,
            spec::ENABLE_HIGH => self.enable = u16::from_le_bytes([low, value]) & spec::ENABLE_BITS,
            spec::CONTROL_HIGH => {
                self.sleep_type = value >> spec::SLP_TYP_SHIFT & spec::SLP_TYP_MASK;
                let is_off = self.sleep_type == SLEEP_TYPE_OFF
                    || self.takes_qemu_sleep_type && self.sleep_type == spec::QEMU_SLEEP_TYPE_OFF;
                return (is_off && value & spec::SLP_EN != 0).then_some(PowerEvent::PowerOff);
            }
            _ => {}
        }
        None
    }

    /// Asks the guest to shut down.
    pub fn press_power_button(&mut self) {
        self.status |= spec::POWER_BUTTON;
    }

    /// The level of the system control interrupt.
    pub fn sci(&self) -> bool {
        self.status & self.enable != 0
    }

    /// When the timer next raises the SCI.
    pub fn deadline(&self) -> Instant {
        if self.enable & !self.status & spec::TIMER == 0 {
            return Instant::NEVER;
        }
        spec::CRYSTAL.instant(self.carries.saturating_add(1).saturating_mul(spec::CARRY_CYCLES))
    }

    /// Brings the timer's status bit up to `now`.
    pub fn advance(&mut self, now: Instant) {
        let carries = spec::CRYSTAL.cycles(now) / spec::CARRY_CYCLES;
        if carries > self.carries {
            self.carries = carries;
            self.status |= spec::TIMER;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::tests::micros;

    const START: Instant = Instant::ZERO;

    #[test]
    fn the_timer_counts_at_its_rate_and_wraps() {
        let read = |seconds: u64| {
            let now = micros(seconds * 1_000_000);
            u32::from_le_bytes([0, 1, 2, 3].map(|n| Pm::default().read(port::PM_TIMER + n, now)))
        };
        assert_eq!(read(1), 3_579_545);
        assert_eq!(read(1200), 3_579_545_u32.wrapping_mul(1200));
    }

    #[test]
    fn the_timer_wakes_only_a_guest_that_asked() {
        let mut pm = Pm::default();
        assert_eq!(pm.deadline(), Instant::NEVER);
        assert_eq!(pm.write(port::PM1_EVENT + 2, 1, START), None);
        let due = pm.deadline();
        assert_eq!(due.since(START).as_secs(), 599);
        pm.advance(due);
        assert_eq!((pm.sci(), pm.deadline()), (true, Instant::NEVER));
        assert_eq!(pm.write(port::PM1_EVENT, 1, due), None);
        assert_eq!((pm.sci(), pm.deadline().since(due).as_secs()), (false, 599));
    }

    #[test]
    fn only_s5_with_its_enable_bit_powers_off() {
        let (mut pm, high) = (Pm::default(), port::PM1_CONTROL + 1);
        assert_eq!(pm.write(port::PM1_CONTROL, 0, START), None);
        assert_eq!(pm.read(port::PM1_CONTROL, START), 1);
        assert_eq!(pm.write(high, 0x20 | 3 << 2, START), None);
        assert_eq!(pm.read(high, START), 3 << 2);
        assert_eq!(pm.write(high, SLEEP_TYPE_OFF << 2, START), None);
        assert_eq!(pm.write(high, 0x20 | SLEEP_TYPE_OFF << 2, START), Some(PowerEvent::PowerOff));
    }
}
