//! A guest's `interrupts`.

use hardtack_manifest::Cores;

use super::Guest;
use super::value::Table;
use crate::Result;
use crate::error::SourceSpan;

/// Where the key says "direct", if it does.
pub fn read(guest: &Table) -> Result<Option<SourceSpan>> {
    let choices = [("virtual", false), ("direct", true)];
    let is_direct =
        guest.read("interrupts", |v| Ok(v.choice(&choices)?.then(|| v.span.clone())))?;
    Ok(is_direct.flatten())
}

/// A bit for each guest that asks for direct interrupts.
pub fn direct_guests(guests: &[Guest], cores: Cores) -> Result<u64> {
    let mut direct =
        guests.iter().zip(0..).filter_map(|(it, index)| it.direct.as_ref().zip(Some(index)));
    direct.try_fold(0, |bits, (span, index)| match cores {
        Cores::Own => Ok(bits | 1 << index),
        _ => Err(span.error(
            "direct interrupts need cores of the guest's own, and [host] has `cores = \"shared\"`",
            "set `cores = \"own\"`, or remove `interrupts`",
        )),
    })
}
