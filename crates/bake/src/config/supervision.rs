//! The supervision keys of a guest: its readiness, restart policy and start order.

use std::collections::BTreeSet;

use hardtack_manifest::{Restart, Supervision, WhenOff, limit};
use zerocopy::little_endian::U64;

use super::Guest;
use super::value::{Table, Value};
use crate::Result;
use crate::error::{Spanned, choose_from};

/// Reads every supervision key but `after` and `requires`, which need the other guests.
pub fn read(table: &Table, restart: Restart) -> Result<Supervision> {
    let read_when_off = |value: &Value| {
        let when_off =
            value.choice(&[("reboot", WhenOff::Reboot), ("poweroff", WhenOff::PowerOff)])?;
        if restart == Restart::Always {
            let cause = "`when_off` cannot apply to a guest that restarts after its power-off";
            return Err(value.span.error(cause, "remove it, or restart = \"always\""));
        }
        Ok(when_off)
    };
    if restart == Restart::Never {
        for Value { key, .. } in ["backoff", "max_restarts"].iter().filter_map(|k| table.get(k)) {
            let cause = format!("`{}` has no effect on a guest that never restarts", key.value);
            key.span.warn(cause, "remove it, or restart = \"never\"");
        }
    }
    let default = Supervision::default();
    Ok(Supervision {
        ready: table.read("ready", read_ready)?.into_iter().flatten().collect(),
        boot_deadline: table.read("boot_deadline", |v| v.time_within(1..=Value::HOUR))?,
        backoff: table.read("backoff", Value::time)?.unwrap_or(default.backoff),
        max_restarts: table.read("max_restarts", |v| v.integer(0..=u16::MAX.into()))?,
        when_off: table.read("when_off", read_when_off)?.unwrap_or_default(),
        ..default
    })
}

fn read_ready(value: &Value) -> Result<Vec<u8>> {
    // A container's init prints this once the probe in the table has passed.
    let text = if value.is_table() { hardtack_init::config::READY } else { value.string()? };
    if !(1..=limit::READY).contains(&text.len()) || text.contains(char::is_control) {
        let remedy =
            format!("write up to {} bytes of one line that the guest prints", limit::READY);
        return Err(value.span.error(format!("`ready` cannot be {text:?}"), remedy));
    }
    Ok(text.into())
}

pub fn read_after(value: &Value) -> Result<Vec<Spanned<String>>> {
    let name = |item: &Value| Ok(item.spanned(item.string()?.into()));
    value.list(limit::GUESTS)?.iter().map(name).collect()
}

/// For each guest, the indices of the guests in its `after`.
fn dependencies(guests: &[Guest]) -> Result<Vec<Vec<usize>>> {
    let names: Vec<_> = guests.iter().map(Guest::name).collect();
    let index = |Spanned { value, span }: &Spanned<String>| {
        names.iter().position(|name| name == value).ok_or_else(|| {
            span.error(
                format!("there is no guest `{value}` to come after"),
                choose_from(value, &names),
            )
        })
    };
    guests.iter().map(|guest| guest.after.iter().map(index).collect()).collect()
}

/// Refuses a cycle in `after`, by a depth-first search from each guest.
fn check_cycles(guests: &[Guest], dependencies: &[Vec<usize>]) -> Result<()> {
    let mut acyclic = vec![false; guests.len()];
    for first in 0..guests.len() {
        let mut path = vec![first];
        while let Some(&last) = path.last() {
            let Some(item) = dependencies[last].iter().position(|&other| !acyclic[other]) else {
                acyclic[last] = true;
                path.pop();
                continue;
            };
            let next = dependencies[last][item];
            if let Some(start) = path.iter().position(|&guest| guest == next) {
                let cycle: Vec<_> =
                    path[start..].iter().chain([&next]).map(|&at| guests[at].name()).collect();
                let cause = format!("`after` goes in a circle: {}", cycle.join(" after "));
                return Err(guests[last].after[item].span.error(cause, "remove one of them"));
            }
            path.push(next);
        }
    }
    Ok(())
}

/// Sets each chosen guest's `after` mask, with a bit for every chosen guest that it depends on. The
/// mask is transitive, since a guest in between may have stopped or have been left out.
pub fn resolve_order(guests: &mut [Guest], chosen: impl Fn(&Guest) -> bool) -> Result<()> {
    let dependencies = dependencies(guests)?;
    check_cycles(guests, &dependencies)?;
    let kept = Vec::from_iter((0..guests.len()).filter(|&index| chosen(&guests[index])));
    for &index in &kept {
        let mut earlier = BTreeSet::new();
        let mut next = dependencies[index].clone();
        while let Some(other) = next.pop() {
            if earlier.insert(other) {
                next.extend(&dependencies[other]);
            }
        }
        let bits = kept.iter().enumerate().filter(|(_, other)| earlier.contains(*other));
        guests[index].settings.supervision.after = bits.map(|(bit, _)| 1 << bit).sum();
    }
    Ok(())
}

/// For each of the `guests`, a bit for each that it `requires`. One that is left out has none.
pub fn requirements(guests: &[Guest]) -> [U64; limit::GUESTS] {
    std::array::from_fn(|index| {
        let required = guests.get(index).map_or(&[][..], |guest| &guest.requires);
        let is_required = |other: &Guest| required.iter().any(|name| name.value == other.name());
        let bits = guests.iter().enumerate().filter(|(_, other)| is_required(other));
        bits.map(|(bit, _)| 1 << bit).sum::<u64>().into()
    })
}
