//! Placement with time slices. Guests share one thread of each core. A guest with more vCPUs than
//! there are shared cores gets some cores to itself, and uses both their threads.

use crate::machine::{Core, Machine};
use crate::{Cause, Unplaced};

pub(crate) fn place<'a>(
    machine: &mut Machine,
    guests: &mut [Unplaced<'a, '_>],
) -> Result<(), Cause<'a>> {
    let Some(&Unplaced { name, vcpus, .. }) = guests.first() else { return Ok(()) };
    let open = machine.count(Core::is_open);
    let pairs = |guest: &Unplaced, shared: usize| guest.vcpus.saturating_sub(shared).div_ceil(2);

    // Each dedicated core leaves one fewer to share, so look for the fewest that suffice. One core
    // always stays shared, for host I/O.
    let shared = (0..open)
        .take_while(|&taken| taken <= machine.count(Core::takes_pair))
        .map(|taken| (taken, open.saturating_sub(taken)))
        .find(|&(taken, left)| {
            guests.iter().map(|guest| pairs(guest, left)).sum::<usize>() <= taken
        })
        .map(|(_, left)| left)
        .ok_or(Cause::TooWide { name, vcpus })?;

    for guest in guests.iter_mut() {
        for _ in 0..pairs(guest, shared) {
            machine.take(guest.placed, true, &|_| true);
        }
    }
    for guest in guests {
        for _ in guest.placed.cpus.len()..guest.vcpus {
            machine.take(guest.placed, false, &|_| true);
        }
    }
    Ok(())
}
