//! Time slices. Guests take turns on one thread of each core. A guest with more vCPUs than there
//! are such cores takes some cores out of the turns, and fills both their threads.

use crate::machine::{Core, Machine};
use crate::{Cause, Waiting};

pub(crate) fn seat<'a>(
    machine: &mut Machine,
    guests: &mut [Waiting<'a, '_>],
) -> Result<(), Cause<'a>> {
    let Some(&Waiting { name, vcpus, .. }) = guests.first() else { return Ok(()) };
    let open = machine.count(Core::is_open);
    let pairs = |guest: &Waiting, in_turns: usize| guest.vcpus.saturating_sub(in_turns).div_ceil(2);

    // Each core taken out leaves everyone one fewer, so look for the fewest that suffice. One
    // always stays, for host I/O.
    let in_turns = (0..open)
        .take_while(|&taken| taken <= machine.count(Core::takes_pair))
        .map(|taken| (taken, open.saturating_sub(taken)))
        .find(|&(taken, left)| {
            guests.iter().map(|guest| pairs(guest, left)).sum::<usize>() <= taken
        })
        .map(|(_, left)| left)
        .ok_or(Cause::TooWide { name, vcpus })?;

    for guest in guests.iter_mut() {
        for _ in 0..pairs(guest, in_turns) {
            machine.take(guest.seats, true, &|_| true);
        }
    }
    for guest in guests {
        for _ in guest.seats.cpus.len()..guest.vcpus {
            machine.take(guest.seats, false, &|_| true);
        }
    }
    Ok(())
}
