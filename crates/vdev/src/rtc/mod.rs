//! The real-time clock and its RAM (Motorola MC146818A data sheet).
//!
//! As in the chip, the registers are the time: each update adds to what they hold, so a guest may
//! set them one by one. While they hold no valid date, the clock stands still.

mod calendar;
mod spec;

use core::time::Duration;

use hardtack_manifest::layout::RTC_CENTURY;
use hardtack_types::snapshot;
use hardtack_types::{Instant, low8};
use time::UtcDateTime;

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

snapshot!(Rtc { registers, selected, synced, phase });

impl Rtc {
    /// A clock that shows `unix_seconds` at the guest's time zero, in BCD and 24 hours.
    pub fn new(unix_seconds: u64) -> Self {
        let mut rtc = Self { registers: [0; _], selected: 0, synced: Instant::ZERO, phase: 0 };
        rtc.reset(Duration::from_secs(unix_seconds));
        rtc
    }

    /// Internal to Hardtack's crates. Resets the clock for the next boot. `date` is the time since
    /// 1970 at that boot's time zero. The battery keeps the RAM and the alarm's time. As a PC's
    /// reset and its firmware do, this turns the interrupts off and leaves the clock running in BCD
    /// and 24 hours.
    #[doc(hidden)]
    pub fn reset(&mut self, date: Duration) {
        self.selected = 0;
        (self.synced, self.phase) = (Instant::ZERO, date.subsec_nanos().into());
        self.set(spec::STATUS, spec::STATUS_AT_BOOT);
        self.set(spec::CONTROL, spec::HOURS_24);
        self.set(spec::FLAGS, 0);
        self.set_date_time(add_seconds(UtcDateTime::UNIX_EPOCH, date.as_secs()));
    }

    /// Internal to Hardtack's crates. The time since 1970 by this clock at the guest's time `at`,
    /// which may be past. `None` if the registers hold no date, or one before 1970.
    #[doc(hidden)]
    pub fn date_at(&self, at: Instant) -> Option<Duration> {
        let seconds = self.reading().unix_seconds()?;
        let into_second = self.divider(self.synced).as_nanos() % SECOND;
        let shown = Duration::from_secs(seconds).saturating_add(Duration::from_nanos(into_second));
        Some(shown.saturating_add(at.since(self.synced)).saturating_sub(self.synced.since(at)))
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
                self.set_date_time(add_seconds(time, updates));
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
            _ if self.is_divider_in_reset() => None,
            0 => None,
            rate @ (1 | 2) => Some(64 << rate),
            rate => Some((1 << rate) / 2),
        }
    }

    fn write_status(&mut self, value: u8) {
        let was_in_reset = self.is_divider_in_reset();
        self.set(spec::STATUS, value & !UPDATE_IN_PROGRESS);
        if was_in_reset {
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
            self.set_date_time(time);
        }
    }

    fn date_time(&self) -> Option<UtcDateTime> {
        self.reading().date_time()
    }

    fn reading(&self) -> Reading {
        Reading::new(Some(RTC_CENTURY), |register| self.get(register))
    }

    fn set_date_time(&mut self, time: UtcDateTime) {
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
        !self.is_divider_in_reset() && !self.is_being_set()
    }

    fn is_divider_in_reset(&self) -> bool {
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
    time.saturating_add(time::Duration::seconds(seconds.try_into().unwrap_or(i64::MAX)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::timing::tests::micros;

    /// 23:59:58 on Friday 31 December 1999.
    const EVE: u64 = 946_684_798;

    fn millis(millis: u64) -> Instant {
        micros(millis * 1000)
    }

    fn read(rtc: &mut Rtc, register: u8, now: Instant) -> u8 {
        rtc.write(0x70, register, now);
        rtc.read(0x71, now)
    }

    fn write(rtc: &mut Rtc, registers: &[(u8, u8)], now: Instant) {
        for &(register, value) in registers {
            rtc.write(0x70, register, now);
            rtc.write(0x71, value, now);
        }
    }

    /// The century, year, month, day, weekday, hours, minutes and seconds.
    fn shown(rtc: &mut Rtc, now: Instant) -> [u8; 8] {
        [0x32, 9, 8, 7, 6, 4, 2, 0].map(|register| read(rtc, register, now))
    }

    #[test]
    fn the_date_carries_into_the_century() {
        let mut rtc = Rtc::new(EVE);
        assert_eq!(shown(&mut rtc, millis(1999)), [0x19, 0x99, 0x12, 0x31, 6, 0x23, 0x59, 0x59]);
        assert_eq!(shown(&mut rtc, millis(2000)), [0x20, 0, 1, 1, 7, 0, 0, 0]);
        assert_eq!(read(&mut rtc, 0x8d, millis(2000)), 0x80);
        assert_eq!(rtc.deadline(), Instant::NEVER);
    }

    #[test]
    fn a_change_of_format_keeps_the_time() {
        let mut rtc = Rtc::new(EVE);
        write(&mut rtc, &[(0x0b, 0x04)], millis(0));
        assert_eq!(shown(&mut rtc, millis(0)), [19, 99, 12, 31, 6, 0x80 | 11, 59, 58]);
        assert_eq!(read(&mut rtc, 4, millis(2000)), 12);
    }

    #[test]
    fn a_clock_that_is_set_runs_on_half_a_second_later() {
        let mut rtc = Rtc::new(EVE);
        // Linux's order, which here passes through 31 February.
        let date = [(9, 0x24), (8, 2), (7, 0x28), (4, 0x23), (2, 0x59), (0, 0x59), (0x32, 0x20)];
        write(&mut rtc, &[(0x0b, 0x82), (0x0a, 0x76)], millis(200));
        write(&mut rtc, &date, millis(3000));
        write(&mut rtc, &[(0x0b, 0x02), (0x0a, 0x26)], millis(7300));
        assert_eq!(read(&mut rtc, 0, millis(7799)), 0x59);
        assert_eq!(shown(&mut rtc, millis(7800)), [0x20, 0x24, 2, 0x29, 5, 0, 0, 0]);
    }

    #[test]
    fn a_reset_keeps_the_time_that_was_set_the_alarm_and_the_ram() {
        let mut rtc = Rtc::new(EVE);
        // 1 a.m. on 2 March 2031, in binary and 12 hours, with every interrupt on.
        let date = [(0x32, 20), (9, 31), (8, 3), (7, 2), (4, 1), (2, 0), (0, 0)];
        write(&mut rtc, &[(0x0b, 0x84), (0x0a, 0x73)], millis(200));
        write(&mut rtc, &date, millis(200));
        write(&mut rtc, &[(0x0b, 0x7c), (0x0a, 0x23), (5, 7), (0x0e, 1), (0x7f, 2)], millis(200));
        rtc.advance(millis(5000));
        assert!(rtc.interrupt());

        // The clock ran on while the guest was down, and keeps its place in the second.
        rtc.reset(rtc.date_at(millis(60_000)).unwrap());
        assert_eq!((rtc.interrupt(), rtc.deadline()), (false, Instant::NEVER));
        let kept = [0x0a, 0x0b, 0x0c, 5, 0x0e, 0x7f].map(|at| read(&mut rtc, at, millis(0)));
        assert_eq!(kept, [0x26, 0x02, 0, 7, 1, 2]);
        assert_eq!(shown(&mut rtc, millis(699)), [0x20, 0x31, 3, 2, 1, 1, 1, 0]);
        assert_eq!(read(&mut rtc, 0, millis(700)), 1);
    }

    #[test]
    fn a_clock_that_nobody_sets_loses_nothing_to_resets() {
        let (mut rtc, start) = (Rtc::new(0), Duration::new(EVE, 123_456_789));
        rtc.reset(start);
        for _ in 0..1000 {
            rtc.advance(millis(1700));
            rtc.reset(rtc.date_at(millis(1900)).unwrap());
        }
        rtc.advance(millis(2500));
        assert_eq!(rtc.date_at(Instant::ZERO), Some(start + Duration::from_secs(1900)));
        write(&mut rtc, &[(8, 0x13)], millis(2500));
        assert_eq!(rtc.date_at(Instant::ZERO), None, "there is no 13th month");
    }

    #[test]
    fn an_update_is_announced() {
        let mut rtc = Rtc::new(EVE);
        let status =
            [999_755, 999_756, 999_999, 1_000_000].map(|t| read(&mut rtc, 0x0a, micros(t)));
        assert_eq!(status, [0x26, 0xa6, 0xa6, 0x26]);
        write(&mut rtc, &[(0x0b, 0x92)], millis(1000));
        assert_eq!([0x0a, 0x0b].map(|at| read(&mut rtc, at, micros(1_999_999))), [0x26, 0x82]);
    }

    #[test]
    fn an_interrupt_lasts_until_its_flags_are_read() {
        let mut rtc = Rtc::new(EVE);
        write(&mut rtc, &[(0x0b, 0x12)], millis(300));
        assert_eq!((rtc.interrupt(), rtc.deadline()), (false, millis(1000)));
        rtc.advance(millis(1000));
        assert_eq!((rtc.interrupt(), rtc.deadline()), (true, Instant::NEVER));
        assert_eq!([(); 2].map(|()| read(&mut rtc, 0x0c, millis(1500))), [0xd0, 0]);
        assert_eq!((rtc.interrupt(), rtc.deadline()), (false, millis(2000)));
    }

    #[test]
    fn an_alarm_sleeps_until_it_rings() {
        let mut rtc = Rtc::new(EVE);
        write(&mut rtc, &[(5, 0x07), (3, 0x30), (1, 0), (0x0a, 0x20), (0x0b, 0x22)], millis(0));
        let due = (2 + 7 * 3600 + 30 * 60) * 1000;
        assert_eq!(rtc.deadline(), millis(due));
        assert_eq!(read(&mut rtc, 0x0c, millis(due - 1)), 0x10);
        assert_eq!(read(&mut rtc, 0x0c, millis(due + 5000)), 0xb0);
        assert_eq!(rtc.deadline(), millis(due + 86_400_000));
    }

    #[test]
    fn periodic_rates_are_the_data_sheets() {
        for (rate, hz) in [(0, 0), (1, 256), (2, 128), (3, 8192), (6, 1024), (15, 2)] {
            let mut rtc = Rtc::new(EVE);
            write(&mut rtc, &[(0x0a, 0x20 | rate), (0x0b, 0x42)], millis(0));
            let mut ticks = 0;
            while rtc.deadline() <= millis(1000) {
                let now = rtc.deadline();
                assert_eq!(read(&mut rtc, 0x0c, now) & 0xc0, 0xc0);
                ticks += 1;
            }
            assert_eq!(ticks, hz);
        }
    }

    proptest! {
        #[test]
        fn it_shows_the_time_it_was_given(
            boot in 0..1_u64 << 37,
            up in 0..1_u64 << 33,
            format in 0..4_u8,
        ) {
            let (mut rtc, now) = (Rtc::new(boot), millis(up * 1000));
            write(&mut rtc, &[(0x0b, format << 1)], millis(0));
            let reading = Reading::new(Some(0x32), |register| read(&mut rtc, register, now));
            prop_assert_eq!(reading.unix_seconds(), Some(boot + up));
        }
    }
}
