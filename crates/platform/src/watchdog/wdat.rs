//! ACPI's watchdog action table, as ACPICA's `actbl3.h` lays it out.

use core::time::Duration;

use hardtack_types::Width;

use super::script::{Bits, Script, Watchdog, Write};
use crate::acpi::{field, generic_address};
use crate::register::Register;

const PERIOD_MILLIS: usize = 48;
const MAX_COUNT: usize = 52;
const MIN_COUNT: usize = 56;
const FLAGS: usize = 60;
const ENABLED: u8 = 1;
const ENTRIES: usize = 68;

/// The size of an instruction entry, and the offsets of its fields.
mod entry {
    pub const SIZE: usize = 24;
    pub const REGISTER: usize = 4;
    pub const VALUE: usize = 16;
    pub const MASK: usize = 20;
}

mod action {
    pub const RESET: u8 = 1;
    pub const SET_COUNTDOWN: u8 = 6;
    pub const SET_RUNNING: u8 = 9;
    pub const SET_STOPPED: u8 = 11;
    pub const SET_REBOOT: u8 = 17;
    pub const GET_STATUS: u8 = 32;
    pub const SET_STATUS: u8 = 33;
}

mod instruction {
    pub const READ_VALUE: u8 = 0;
    pub const WRITE_VALUE: u8 = 2;
    pub const WRITE_COUNTDOWN: u8 = 3;
    pub const PRESERVE: u8 = 0x80;
}

/// The bits that an entry names, with its own value unless it writes the `count`.
fn bits(entry: &[u8], count: u32) -> Option<Bits> {
    let [_, instruction, _, _, _, _, shift, access] = field::<[u8; 8]>(entry, 0)?;
    let width =
        *[Width::Byte, Width::Word, Width::Dword].get(usize::from(access.checked_sub(1)?))?;
    let counts = instruction & !instruction::PRESERVE == instruction::WRITE_COUNTDOWN;
    let value = if counts { count } else { field(entry, entry::VALUE)? };
    let mask: u32 = field(entry, entry::MASK)?;
    let [mask, value] = [mask, value & mask].map(|bits| bits.unbounded_shl(shift.into()));
    let is_aligned =
        |at: &_| !matches!(at, Register::Memory(at) if !at.is_multiple_of(width.bytes() as u64));
    Some(Bits {
        at: generic_address(entry, entry::REGISTER).filter(is_aligned)?,
        width,
        mask,
        value,
    })
}

/// The watchdog that `table` describes, unless it could not be fed in time.
pub fn parse(table: &[u8], timeout: Duration) -> Option<Watchdog> {
    field::<u8>(table, FLAGS).filter(|flags| flags & ENABLED != 0)?;
    let period = field::<u32>(table, PERIOD_MILLIS).filter(|&period| period != 0)?;
    let count = u32::try_from(timeout.as_millis()).ok()?.div_ceil(period);
    // A shorter timeout than was asked for could come between two feeds.
    let count = count.max(field(table, MIN_COUNT)?);
    field::<u32>(table, MAX_COUNT).filter(|&most| count <= most)?;

    let entries = table.get(ENTRIES..)?.chunks_exact(entry::SIZE);
    let of = |action| entries.clone().filter(move |entry| entry.first() == Some(&action));
    let script = |actions: &[u8]| {
        let mut script = Script::new();
        for entry in actions.iter().flat_map(|&action| of(action)) {
            let (code, bits) = (*entry.get(1)?, bits(entry, count)?);
            if let instruction::WRITE_VALUE | instruction::WRITE_COUNTDOWN =
                code & !instruction::PRESERVE
            {
                let preserves = code & instruction::PRESERVE != 0;
                script.push(if preserves { Write::Only(bits) } else { Write::All(bits) }).ok()?;
            }
        }
        Some(script)
    };
    let status =
        of(action::GET_STATUS).rfind(|entry| entry.get(1) == Some(&instruction::READ_VALUE));
    Some(Watchdog {
        name: "ACPI's WDAT",
        timeout: Duration::from_millis(u64::from(count).saturating_mul(period.into())),
        start: script(&[
            action::SET_REBOOT,
            action::SET_COUNTDOWN,
            action::RESET,
            action::SET_RUNNING,
        ])?,
        feed: script(&[action::RESET]).filter(|script| !script.is_empty())?,
        stop: script(&[action::SET_STOPPED])?,
        fired: status.and_then(|entry| bits(entry, count)),
        clear_fired: script(&[action::SET_STATUS])?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    /// Ticks of 600 ms, from 2 to 1023, and `(action, instruction, port, shift, value, mask)`.
    fn table(entries: &[(u8, u8, u64, u8, u32, u32)]) -> Vec<u8> {
        let mut table = vec![0; 48];
        table.extend([600, 1023, 2, 1, 0].into_iter().flat_map(u32::to_le_bytes));
        for &(action, instruction, port, shift, value, mask) in entries {
            table.extend([action, instruction, 0, 0, 1, 16, shift, 2]);
            table.extend(
                [&port.to_le_bytes()[..], &value.to_le_bytes(), &mask.to_le_bytes()].concat(),
            );
        }
        table
    }

    fn word(port: u16, mask: u32, value: u32) -> Bits {
        Bits { at: Register::Port(port), width: Width::Word, mask, value }
    }

    #[test]
    fn actions_become_scripts_in_the_order_of_their_use() {
        let found = table(&[
            (9, 0x82, 0x408, 11, 0, 1),
            (11, 0x82, 0x408, 11, 1, 1),
            (1, 2, 0x400, 0, 1, 1),
            (6, 0x83, 0x412, 0, 0, 0x3ff),
            (32, 0, 0x406, 0, 2, 2),
        ]);
        let found = parse(&found, MINUTE).unwrap();
        let feed = Write::All(word(0x400, 1, 1));
        let [count, run] = [word(0x412, 0x3ff, 100), word(0x408, 0x800, 0)].map(Write::Only);
        assert_eq!((&found.start[..], &found.feed[..]), (&[count, feed, run][..], &[feed][..]));
        assert_eq!(found.stop, [Write::Only(word(0x408, 0x800, 0x800))]);
        assert_eq!((found.fired, found.timeout), (Some(word(0x406, 2, 2)), MINUTE));
    }

    #[test]
    fn one_that_could_not_be_kept_from_firing_is_left_alone() {
        let (start, feed) = ((9, 2, 0x408, 0, 0, 1), (1, 2, 0x400, 0, 1, 1));
        assert!(parse(&table(&[start, feed]), MINUTE).is_some());
        assert_eq!(parse(&table(&[start]), MINUTE), None);
        assert_eq!(parse(&table(&[start, feed, (1, 2, 1 << 16, 0, 1, 1)]), MINUTE), None);
        assert_eq!(parse(&table(&[start, feed]), 11 * MINUTE), None);
    }
}
