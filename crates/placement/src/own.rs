//! Whole cores for each guest.

use core::cmp::Reverse;

use crate::machine::{Core, Machine};
use crate::{Cause, Kind, Waiting};

/// Free cores, and how many of them have a second thread.
#[derive(Clone, Copy)]
struct Supply {
    cores: usize,
    doubles: usize,
}

impl Supply {
    fn of<'c>(cores: impl Iterator<Item = &'c Core> + Clone) -> Self {
        let doubles = cores.clone().filter(|core| core.takes_pair()).count();
        Self { cores: cores.filter(|core| core.is_free()).count(), doubles }
    }

    fn less(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            doubles: self.doubles.saturating_sub(other.doubles),
        }
    }

    /// What a guest that fills `pairs` cores takes of this. Its other vCPUs leave the doubles for
    /// last.
    fn share(self, vcpus: usize, pairs: usize) -> Option<Self> {
        let cores = vcpus.saturating_sub(pairs);
        let singles = self.cores.saturating_sub(self.doubles);
        (cores <= self.cores)
            .then_some(Self { cores, doubles: cores.saturating_sub(singles).max(pairs) })
    }

    /// The fewest cores that hold `guests`: each pair of vCPUs on a double saves one.
    fn needed(self, guests: &[Waiting]) -> usize {
        let pairs: usize = guests.iter().map(|guest| guest.vcpus / 2).sum();
        vcpus(guests).saturating_sub(pairs.min(self.doubles))
    }

    fn holds(self, guests: &[Waiting]) -> bool {
        self.needed(guests) <= self.cores
    }
}

fn vcpus(guests: &[Waiting]) -> usize {
    guests.iter().map(|guest| guest.vcpus).sum()
}

#[derive(Clone, Copy)]
enum Reach {
    Cache,
    Node,
    Machine,
}

/// The cores that a guest is kept to.
#[derive(Clone, Copy)]
struct Scope {
    reach: Reach,
    around: Core,
    kind: Option<Kind>,
}

impl Reach {
    fn joins(self, a: &Core, b: &Core) -> bool {
        match self {
            Self::Cache => (a.node, a.cache) == (b.node, b.cache),
            Self::Node => a.node == b.node,
            Self::Machine => true,
        }
    }
}

impl Scope {
    fn has(&self, core: &Core) -> bool {
        self.reach.joins(&self.around, core) && self.kind.is_none_or(|kind| kind == core.kind)
    }
}

/// Best first. The last suits every guest of a set that the machine holds.
const PREFERENCES: [(Reach, Option<Kind>); 9] = [
    (Reach::Cache, Some(Kind::Performance)),
    (Reach::Cache, Some(Kind::Efficiency)),
    (Reach::Node, Some(Kind::Performance)),
    (Reach::Node, Some(Kind::Efficiency)),
    (Reach::Cache, None),
    (Reach::Node, None),
    (Reach::Machine, Some(Kind::Performance)),
    (Reach::Machine, Some(Kind::Efficiency)),
    (Reach::Machine, None),
];

pub(crate) fn seat<'a>(
    machine: &mut Machine,
    mut guests: &mut [Waiting<'a, '_>],
) -> Result<(), Cause<'a>> {
    // Host I/O gets the boot CPU's core, unless that alone makes vCPUs double up or not fit.
    let all = Supply::of(machine.cores.iter());
    let others = all.less(Supply::of(machine.free_boot_core().into_iter()));
    if others.cores < all.cores && vcpus(guests) != all.cores && others.holds(guests) {
        machine.reserve_boot_core();
    } else {
        machine.keep_a_thread_for_io();
    }

    let supply = Supply::of(machine.cores.iter());
    let too_few = Cause::TooFewCores {
        guests: guests.len(),
        vcpus: vcpus(guests),
        needed: supply.needed(guests),
        pinned: machine.cores.len().saturating_sub(all.cores),
    };
    while let Some((guest, later)) = guests.split_first_mut() {
        let (scope, pairs, crowded) = choose(machine, guest.vcpus, later).ok_or(too_few)?;
        let free = |core: &Core| scope.has(core) && core.is_free();
        for _ in 0..pairs {
            machine.take(guest.seats, true, &free);
        }
        for _ in guest.seats.cpus.len()..guest.vcpus {
            if !(crowded && machine.take(guest.seats, false, &|c| free(c) && !c.takes_pair())) {
                machine.take(guest.seats, false, &free);
            }
        }
        guests = later;
    }
    Ok(())
}

/// The best scope that holds a guest and leaves enough for the `later` ones, how many of its cores
/// the guest fills, and whether cores are short. Of equal scopes the emptiest wins, which spreads
/// guests over the machine's caches and memory.
fn choose(machine: &Machine, size: usize, later: &[Waiting]) -> Option<(Scope, usize, bool)> {
    let all = Supply::of(machine.cores.iter());
    let crowded = vcpus(later).saturating_add(size) > all.cores;
    PREFERENCES.into_iter().find_map(|(reach, kind)| {
        let fitting = machine.cores.chunk_by(|a, b| reach.joins(a, b)).filter_map(|cores| {
            let scope = Scope { reach, around: *cores.first()?, kind };
            let supply = Supply::of(cores.iter().filter(|core| scope.has(core)));
            let pairs = if crowded { supply.doubles.min(size / 2) } else { 0 };
            all.less(supply.share(size, pairs)?).holds(later).then_some((supply, scope, pairs))
        });
        let (_, scope, pairs) = fitting.min_by_key(|(supply, ..)| Reverse(supply.cores))?;
        Some((scope, pairs, crowded))
    })
}
