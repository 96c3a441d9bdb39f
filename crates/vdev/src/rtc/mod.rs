//! The real-time clock and its RAM (Motorola MC146818A data sheet).
//!
//! As in the chip, the registers are the time: each update adds to what they hold, so a guest may
//! set them one by one. While they hold no valid date, the clock stands still.

mod calendar;
mod spec;

use hardtack_manifest::layout::RTC_CENTURY;
use hardtack_types::{Instant, low8};
use time::{Duration, UtcDateTime};

use self::calendar::Format;
pub use self::calendar::Reading;
pub use self::spec::{DATA_PORT, INDEX_PORT, STATUS, UPDATE_IN_PROGRESS};
use crate::timing::{SECOND, later};

/// A real-time clock.
#[derive(Clone, Debug)]
pub struct Rtc {
    registers: [u8; spec::REGISTERS as usize],
    selected: u8,
    /// The time that the registers have been brought to.
    synced: Instant,
    /// The nanoseconds by which the divider is ahead of the guest's clock. It updates the time on
    /// its own whole seconds.
    phase: u64,
}

impl Rtc {
    /// A clock that shows `unix_seconds` at the guest's time zero, in BCD and 24 hours.
    pub fn new(unix_seconds: u64) -> Self {
        let mut rtc = Self { registers: [0; _], selected: 0, synced: Instant::ZERO, phase: 0 };
        rtc.set(spec::STATUS, spec::STATUS_AT_BOOT);
        rtc.set(spec::CONTROL, spec::HOURS_24);
        rtc.show(add_seconds(UtcDateTime::UNIX_EPOCH, unix_seconds));
        rtc
    }

    /// Whether `port` is one of the clock's.
    pub const fn claims(port: u16) -> bool {
        matches!(port, INDEX_PORT | DATA_PORT)
    }

    /// Reads a port.
    pub fn read(&mut self, port: u16, now: Instant) -> u8 {
        if port != DATA_PORT {
            return u8::MAX;
        }
        self.advance(now);
        let value = self.get(self.selected);
        match self.selected {
            spec::STATUS if self.is_about_to_update() => value | UPDATE_IN_PROGRESS,
            spec::FLAGS => {
                let interrupt = if self.interrupt() { spec::INTERRUPT } else { 0 };
                self.set(spec::FLAGS, 0);
                value | interrupt
            }
            spec::BATTERY => spec::BATTERY_GOOD,
            _ => value,
        }
    }

    /// Writes a port.
    pub fn write(&mut self, port: u16, value: u8, now: Instant) {
        self.advance(now);
        match (port, self.selected) {
            (INDEX_PORT, _) => self.selected = value % spec::REGISTERS,
            (DATA_PORT, spec::STATUS) => self.write_status(value),
            (DATA_PORT, spec::CONTROL) => self.write_control(value),
            (DATA_PORT, spec::FLAGS | spec::BATTERY) => {}
            (DATA_PORT, register) => self.set(register, value),
            _ => {}
        }
    }

    /// The level of the interrupt line. It stays high until the guest reads register C.
    pub fn interrupt(&self) -> bool {
        self.get(spec::FLAGS) & self.get(spec::CONTROL) != 0
    }

    /// When the interrupt line next rises.
    pub fn deadline(&self) -> Instant {
        if self.interrupt() {
            return Instant::NEVER;
        }
        let enabled = self.get(spec::CONTROL);
        let events = [spec::PERIODIC, spec::ALARM, spec::UPDATE].into_iter();
        let times = events.filter(|event| enabled & event != 0).filter_map(|e| self.next(e));
        times.min().unwrap_or(Instant::NEVER)
    }

    /// Brings the time and the flags up to `now`.
    pub fn advance(&mut self, now: Instant) {
        if now <= self.synced {
            return;
        }
        let mut flags = self.get(spec::FLAGS);
        let mut updates = 0;
        for event in [spec::PERIODIC, spec::UPDATE] {
            if self.next(event).is_some_and(|due| due <= now) {
                flags |= event;
            }
        }
        if self.is_updating() {
            let second = |at| self.divider(at).as_nanos() / SECOND;
            updates = second(now).saturating_sub(second(self.synced));
        }
        if updates != 0 {
            if self.next(spec::ALARM).is_some_and(|due| due <= now) {
                flags |= spec::ALARM;
            }
            if let Some(time) = self.date_time() {
                self.show(add_seconds(time, updates));
            }
        }
        self.set(spec::FLAGS, flags);
        self.synced = now;
    }

    /// When the flag `event` is next set, whether or not it interrupts.
    fn next(&self, event: u8) -> Option<Instant> {
        let divider = self.divider(self.synced);
        let after_updates = |updates: u64| {
            let second = (divider.as_nanos() / SECOND).saturating_add(updates);
            self.is_updating().then_some(second.checked_mul(SECOND)?)
        };
        let due = match event {
            spec::UPDATE => after_updates(1)?,
            spec::ALARM => {
                let alarm = [spec::ALARM_HOURS, spec::ALARM_MINUTES, spec::ALARM_SECONDS];
                let (time, alarm) = (self.date_time()?.time(), alarm.map(|at| self.get(at)));
                after_updates(self.format().seconds_to_alarm(time, alarm)?)?
            }
            _ => {
                let cycle = spec::CRYSTAL.cycles(divider).saturating_add(1);
                spec::CRYSTAL.instant(cycle.checked_next_multiple_of(self.period()?)?).as_nanos()
            }
        };
        Some(Instant::from_nanos(due.saturating_sub(self.phase)))
    }

    /// The crystal's cycles between periodic interrupts (table 5): at least four, or 122 us.
    fn period(&self) -> Option<u64> {
        match self.get(spec::STATUS) & spec::RATE {
            _ if self.is_held() => None,
            0 => None,
            rate @ (1 | 2) => Some(64 << rate),
            rate => Some((1 << rate) / 2),
        }
    }

    fn write_status(&mut self, value: u8) {
        let was_held = self.is_held();
        self.set(spec::STATUS, value & !UPDATE_IN_PROGRESS);
        if was_held {
            // The first update comes half a second after the divider leaves reset.
            let into_second = self.synced.as_nanos() % SECOND;
            self.phase = (SECOND + SECOND / 2).wrapping_sub(into_second) % SECOND;
        }
    }

    fn write_control(&mut self, value: u8) {
        // The chip needs the time written anew in a new format. Guests that skip this find it
        // converted, unless they were setting it and so may have used either.
        let converts = Format::new(value) != self.format() && !self.is_being_set();
        let time = self.date_time().filter(|_| converts);
        self.set(spec::CONTROL, if value & spec::SET == 0 { value } else { value & !spec::UPDATE });
        if let Some(time) = time {
            self.show(time);
        }
    }

    fn date_time(&self) -> Option<UtcDateTime> {
        Reading::new(Some(RTC_CENTURY), |register| self.get(register)).date_time()
    }

    fn show(&mut self, time: UtcDateTime) {
        let (format, year) = (self.format(), u64::from(time.year().unsigned_abs()));
        self.set(spec::HOURS, format.encode_hour(time.hour()));
        for (register, value) in [
            (spec::SECONDS, time.second()),
            (spec::MINUTES, time.minute()),
            (spec::WEEKDAY, time.weekday().number_from_sunday()),
            (spec::DAY, time.day()),
            (spec::MONTH, time.month().into()),
            (spec::YEAR, low8(year % 100)),
            (RTC_CENTURY, low8(year / 100)),
        ] {
            self.set(register, format.encode(value));
        }
    }

    fn divider(&self, at: Instant) -> Instant {
        later(at, self.phase)
    }

    fn is_about_to_update(&self) -> bool {
        let warned_until = later(self.synced, spec::UPDATE_WARNING_NANOS);
        self.next(spec::UPDATE).is_some_and(|due| due <= warned_until)
    }

    fn is_updating(&self) -> bool {
        !self.is_held() && !self.is_being_set()
    }

    fn is_held(&self) -> bool {
        self.get(spec::STATUS) & spec::DIVIDER_RESET == spec::DIVIDER_RESET
    }

    fn is_being_set(&self) -> bool {
        self.get(spec::CONTROL) & spec::SET != 0
    }

    fn format(&self) -> Format {
        Format::new(self.get(spec::CONTROL))
    }

    fn get(&self, register: u8) -> u8 {
        self.registers.get(usize::from(register)).copied().unwrap_or(0)
    }

    fn set(&mut self, register: u8, value: u8) {
        if let Some(slot) = self.registers.get_mut(usize::from(register)) {
            *slot = value;
        }
    }
}

/// Stops at the end of the year 9999.
fn add_seconds(time: UtcDateTime, seconds: u64) -> UtcDateTime {
    time.saturating_add(Duration::seconds(seconds.try_into().unwrap_or(i64::MAX)))
}
