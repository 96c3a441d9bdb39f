//! Dates and times as an RTC's registers hold them.

use time::{Date, Month, Time, UtcDateTime};

use super::spec;
use crate::bcd;

/// The century of a clock that keeps none.
const DEFAULT_CENTURY: u8 = 20;

/// The raw registers that hold an RTC's date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    time: [u8; 3],
    date: [u8; 3],
    century: Option<u8>,
    format: Format,
}

impl Reading {
    /// Collects the registers through `read`, which maps an index to its value. `century` is the
    /// index that the FADT names, if any.
    ///
    /// On a real clock, wait for [`UPDATE_IN_PROGRESS`](super::UPDATE_IN_PROGRESS) to clear, and
    /// repeat until two readings are equal.
    pub fn new(century: Option<u8>, mut read: impl FnMut(u8) -> u8) -> Self {
        Self {
            time: [spec::HOURS, spec::MINUTES, spec::SECONDS].map(&mut read),
            date: [spec::YEAR, spec::MONTH, spec::DAY].map(&mut read),
            century: century.map(&mut read),
            format: Format::new(read(spec::CONTROL)),
        }
    }

    /// Seconds since 1970, taking the clock as UTC. `None` if it holds no date, or an earlier one.
    pub fn unix_seconds(&self) -> Option<u64> {
        self.date_time()?.unix_timestamp().try_into().ok()
    }

    pub(super) fn date_time(&self) -> Option<UtcDateTime> {
        let format = self.format;
        let [year, month, day] = self.date.map(|raw| format.decode(raw));
        let century = self.century.map_or(Some(DEFAULT_CENTURY), |raw| format.decode(raw))?;
        let year = year.filter(|&year| year < 100)?;
        let year = i32::from(century).wrapping_mul(100).wrapping_add(year.into());
        let date = Date::from_calendar_date(year, Month::try_from(month?).ok()?, day?).ok()?;
        let [hour, minute, second] = self.time;
        let hour = format.decode_hour(hour)?;
        let time = Time::from_hms(hour, format.decode(minute)?, format.decode(second)?).ok()?;
        Some(UtcDateTime::new(date, time))
    }
}

/// BCD or binary, and 12 or 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Format(u8);

impl Format {
    pub fn new(control: u8) -> Self {
        Self(control & (spec::BINARY | spec::HOURS_24))
    }

    pub fn decode(self, raw: u8) -> Option<u8> {
        if self.0 & spec::BINARY == 0 { bcd::decode(raw) } else { Some(raw) }
    }

    pub fn encode(self, value: u8) -> u8 {
        if self.0 & spec::BINARY == 0 { bcd::encode(value) } else { value }
    }

    pub fn decode_hour(self, raw: u8) -> Option<u8> {
        if self.0 & spec::HOURS_24 != 0 {
            return self.decode(raw);
        }
        let hour = self.decode(raw & !spec::PM).filter(|hour| (1..=12).contains(hour))? % 12;
        Some(if raw & spec::PM == 0 { hour } else { hour.wrapping_add(12) })
    }

    pub fn encode_hour(self, hour: u8) -> u8 {
        if self.0 & spec::HOURS_24 != 0 {
            return self.encode(hour);
        }
        let on_dial = if hour.is_multiple_of(12) { 12 } else { hour % 12 };
        self.encode(on_dial) | if hour < 12 { 0 } else { spec::PM }
    }

    /// The seconds, from one to a day's, until the time next matches the raw `alarm` hours, minutes
    /// and seconds. `None` if it never does.
    pub fn seconds_to_alarm(self, time: Time, alarm: [u8; 3]) -> Option<u64> {
        let [hours, minutes, seconds] = alarm;
        let matching = |raw: u8, value: Option<u8>, limit: u8| match raw {
            spec::ANY.. => Some(0..=u64::from(limit)),
            _ => value.filter(|&value| value <= limit).map(|value| value.into()..=value.into()),
        };
        let hours = matching(hours, self.decode_hour(hours), 23)?;
        let minutes = matching(minutes, self.decode(minutes), 59)?;
        let seconds = matching(seconds, self.decode(seconds), 59)?;

        // The next match keeps the hour and minute, or the hour alone, or neither.
        let (h, m, s) = (time.hour().into(), time.minute().into(), time.second().into());
        let (first_m, first_s) = (*minutes.start(), *seconds.start());
        let next = if hours.contains(&h)
            && minutes.contains(&m)
            && let Some(s) = seconds.clone().find(|&later| later > s)
        {
            [h, m, s]
        } else if hours.contains(&h)
            && let Some(m) = minutes.clone().find(|&later| later > m)
        {
            [h, m, first_s]
        } else {
            let tomorrow = hours.start().wrapping_add(24);
            [hours.clone().find(|&later| later > h).unwrap_or(tomorrow), first_m, first_s]
        };
        let total = |hms: [u64; 3]| {
            hms.into_iter().fold(0, |sum: u64, n| sum.wrapping_mul(60).wrapping_add(n))
        };
        total(next).checked_sub(total([h, m, s]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `fields` are the year, month, day, hours, minutes and seconds.
    fn unix_seconds(control: u8, century: Option<u8>, fields: [u8; 6]) -> Option<u64> {
        let mut registers = [0; 0x40];
        for (index, value) in [9, 8, 7, 4, 2, 0].into_iter().zip(fields) {
            registers[index] = value;
        }
        (registers[0x0b], registers[0x32]) = (control, century.unwrap_or(0xff));
        Reading::new(century.map(|_| 0x32), |index| registers[usize::from(index)]).unix_seconds()
    }

    #[test]
    fn every_format_gives_the_same_time() {
        let expected = Some(1_234_567_890);
        assert_eq!(unix_seconds(0x02, Some(0x20), [0x09, 0x02, 0x13, 0x23, 0x31, 0x30]), expected);
        assert_eq!(unix_seconds(0x00, None, [0x09, 0x02, 0x13, 0x91, 0x31, 0x30]), expected);
        assert_eq!(unix_seconds(0x06, Some(20), [9, 2, 13, 23, 31, 30]), expected);
        assert_eq!(unix_seconds(0x04, None, [9, 2, 13, 0x8b, 31, 30]), expected);
        assert_eq!(unix_seconds(0x00, Some(0x19), [0x70, 1, 1, 0x12, 0, 0]), Some(0));
        assert_eq!(unix_seconds(0x00, Some(0x19), [0x70, 1, 1, 0x92, 0, 0]), Some(12 * 3600));
    }

    #[test]
    fn an_absent_or_unset_clock_gives_no_time() {
        assert_eq!(Reading::new(Some(0x32), |_| 0xff).unix_seconds(), None);
        assert_eq!(Reading::new(None, |_| 0).unix_seconds(), None);
        assert_eq!(unix_seconds(0x02, None, [0x23, 0x02, 0x29, 0, 0, 0]), None);
        assert_eq!(unix_seconds(0x02, None, [0x23, 0x02, 0x1a, 0, 0, 0]), None);
        assert_eq!(unix_seconds(0x02, Some(0x19), [0x69, 0x12, 0x31, 0, 0, 0]), None);
    }

    proptest! {
        #[test]
        fn the_alarm_is_the_first_second_that_matches(
            now in (0..24_u8, 0..60_u8, 0..60_u8),
            alarm in [25_u8, 61, 61].map(|limit| prop::option::of(0..limit)),
        ) {
            let start = u64::from(now.0) * 3600 + u64::from(now.1) * 60 + u64::from(now.2);
            let expected = (1..=86_400).find(|later| {
                let t = start + later;
                let fits = |want: Option<u8>, is| want.is_none_or(|want| u64::from(want) == is);
                let [h, m, s] = alarm;
                fits(s, t % 60) && fits(m, t / 60 % 60) && fits(h, t / 3600 % 24)
            });
            let time = Time::from_hms(now.0, now.1, now.2).unwrap();
            let raw = alarm.map(|field| field.map_or(0xff, bcd::encode));
            prop_assert_eq!(Format::new(0x02).seconds_to_alarm(time, raw), expected);
        }
    }
}
