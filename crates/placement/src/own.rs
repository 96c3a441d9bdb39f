//! Placement with dedicated cores: each guest gets whole cores.

use core::cmp::Reverse;

use crate::machine::{Core, Machine};
use crate::{Cause, CoreKind, Unplaced};

/// Free cores, and how many of them have a second thread.
#[derive(Clone, Copy)]
struct FreeCores {
    cores: usize,
    smt: usize,
}

impl FreeCores {
    fn of<'c>(cores: impl Iterator<Item = &'c Core> + Clone) -> Self {
        let smt = cores.clone().filter(|core| core.takes_pair()).count();
        Self { cores: cores.filter(|core| core.is_free()).count(), smt }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            smt: self.smt.saturating_sub(other.smt),
        }
    }

    /// The cores that a guest takes if it uses both threads of `pairs` cores. Its other vCPUs take
    /// single-threaded cores first.
    fn taken_by(self, vcpus: usize, pairs: usize) -> Option<Self> {
        let cores = vcpus.saturating_sub(pairs);
        let singles = self.cores.saturating_sub(self.smt);
        (cores <= self.cores)
            .then_some(Self { cores, smt: cores.saturating_sub(singles).max(pairs) })
    }

    /// The fewest cores that hold `guests`: each pair of vCPUs on an SMT core saves one.
    fn needed(self, guests: &[Unplaced]) -> usize {
        let pairs: usize = guests.iter().map(|guest| guest.vcpus / 2).sum();
        vcpus(guests).saturating_sub(pairs.min(self.smt))
    }

    fn holds(self, guests: &[Unplaced]) -> bool {
        self.needed(guests) <= self.cores
    }
}

fn vcpus(guests: &[Unplaced]) -> usize {
    guests.iter().map(|guest| guest.vcpus).sum()
}

/// A level of the topology.
#[derive(Clone, Copy)]
enum Domain {
    Cache,
    Node,
    Machine,
}

/// The cores that a guest is confined to.
#[derive(Clone, Copy)]
struct Scope {
    domain: Domain,
    around: Core,
    kind: Option<CoreKind>,
}

impl Domain {
    fn spans(self, a: &Core, b: &Core) -> bool {
        match self {
            Self::Cache => (a.node, a.cache) == (b.node, b.cache),
            Self::Node => a.node == b.node,
            Self::Machine => true,
        }
    }
}

impl Scope {
    fn has(&self, core: &Core) -> bool {
        self.domain.spans(&self.around, core) && self.kind.is_none_or(|kind| kind == core.kind)
    }
}

/// The scopes to try, best first. The last one always works if the guests fit on the machine at
/// all.
const PREFERENCES: [(Domain, Option<CoreKind>); 9] = [
    (Domain::Cache, Some(CoreKind::Performance)),
    (Domain::Cache, Some(CoreKind::Efficiency)),
    (Domain::Node, Some(CoreKind::Performance)),
    (Domain::Node, Some(CoreKind::Efficiency)),
    (Domain::Cache, None),
    (Domain::Node, None),
    (Domain::Machine, Some(CoreKind::Performance)),
    (Domain::Machine, Some(CoreKind::Efficiency)),
    (Domain::Machine, None),
];

pub(crate) fn place<'a>(
    machine: &mut Machine,
    mut guests: &mut [Unplaced<'a, '_>],
) -> Result<(), Cause<'a>> {
    // Host I/O gets the boot CPU's core, unless only that would force vCPUs to share cores, or not
    // fit.
    let all = FreeCores::of(machine.cores.iter());
    let others = all.minus(FreeCores::of(machine.free_boot_core().into_iter()));
    if others.cores < all.cores && vcpus(guests) != all.cores && others.holds(guests) {
        machine.reserve_boot_core();
    } else {
        machine.keep_a_thread_for_io();
    }

    let free_cores = FreeCores::of(machine.cores.iter());
    let too_few = Cause::TooFewCores {
        guests: guests.len(),
        vcpus: vcpus(guests),
        needed: free_cores.needed(guests),
        pinned: machine.cores.len().saturating_sub(all.cores),
    };
    while let Some((guest, later)) = guests.split_first_mut() {
        let (scope, pairs, crowded) = choose(machine, guest.vcpus, later).ok_or(too_few)?;
        let free = |core: &Core| scope.has(core) && core.is_free();
        for _ in 0..pairs {
            machine.take(guest.placed, true, &free);
        }
        for _ in guest.placed.cpus.len()..guest.vcpus {
            if !(crowded && machine.take(guest.placed, false, &|c| free(c) && !c.takes_pair())) {
                machine.take(guest.placed, false, &free);
            }
        }
        guests = later;
    }
    Ok(())
}

/// The best scope that holds a guest and leaves enough for the `later` ones, on how many of its
/// cores the guest uses both threads, and whether there are more vCPUs than cores. Of equal scopes
/// the emptiest wins, which spreads guests over the machine's caches and memory.
fn choose(machine: &Machine, size: usize, later: &[Unplaced]) -> Option<(Scope, usize, bool)> {
    let all = FreeCores::of(machine.cores.iter());
    let crowded = vcpus(later).saturating_add(size) > all.cores;
    PREFERENCES.into_iter().find_map(|(domain, kind)| {
        let domains = machine.cores.chunk_by(|a, b| domain.spans(a, b));
        let fitting = domains.filter_map(|cores| {
            let scope = Scope { domain, around: *cores.first()?, kind };
            let free = FreeCores::of(cores.iter().filter(|core| scope.has(core)));
            let pairs = if crowded { free.smt.min(size / 2) } else { 0 };
            all.minus(free.taken_by(size, pairs)?).holds(later).then_some((free, scope, pairs))
        });
        let (_, scope, pairs) = fitting.min_by_key(|(free, ..)| Reverse(free.cores))?;
        Some((scope, pairs, crowded))
    })
}
