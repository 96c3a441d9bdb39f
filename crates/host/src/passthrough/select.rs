//! Which of the machine's functions each item of the guests' `pci` means.

use core::fmt;

use hardtack_manifest::trailer::{PciItem, Selector, SelectorKind};

/// What is known of one function.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub address: Selector,
    pub id: Selector,
    pub is_ethernet: bool,
    /// If one of the host's drivers has read it.
    pub mac: Option<Selector>,
    /// What the appliance has the host use it for.
    pub host_use: Option<&'static str>,
}

impl Candidate {
    fn matches(&self, selector: Selector) -> bool {
        [Some(self.address), Some(self.id), self.mac].contains(&Some(selector))
    }
}

/// Why an item means no function. It displays as a cause and a remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unresolved {
    Missing(SelectorKind),
    UsedByHost(&'static str),
    /// An earlier item names it in another way.
    Taken,
    /// The appliance names an ID `wanted` times, and `free` functions have it.
    Miscounted {
        wanted: usize,
        free: usize,
    },
}

/// The index among the `candidates` of the function that item number `index` means.
///
/// An ID stands for the functions that have it and are nobody's otherwise, in the order of their
/// addresses. There must be just as many as items, or a firewall's two sides could change places.
pub fn resolve(
    items: &[PciItem],
    index: usize,
    candidates: &[Candidate],
) -> Result<usize, Unresolved> {
    let (earlier, rest) = items.split_at_checked(index).unwrap_or((items, &[]));
    let selector = rest.first().ok_or(Unresolved::Taken)?.selector;
    if selector.kind == SelectorKind::SpareNic {
        let is_spare = |it: &Candidate| {
            it.is_ethernet
                && it.mac.is_none()
                && !items.iter().any(|item| it.matches(item.selector))
        };
        return candidates.iter().position(is_spare).ok_or(Unresolved::Missing(selector.kind));
    }
    let is_named_in = |items: &[PciItem], it: &Candidate| {
        items.iter().any(|item| item.selector.kind != SelectorKind::Id && it.matches(item.selector))
    };
    let matching = candidates.iter().enumerate().filter(|(_, it)| it.matches(selector));
    let (first, found) = matching.clone().next().ok_or(Unresolved::Missing(selector.kind))?;
    if selector.kind != SelectorKind::Id {
        return match found.host_use {
            Some(what) => Err(Unresolved::UsedByHost(what)),
            None if is_named_in(earlier, found) => Err(Unresolved::Taken),
            None => Ok(first),
        };
    }
    let count = |items: &[PciItem]| items.iter().filter(|item| item.selector == selector).count();
    let free = matching.clone().filter(|(_, it)| it.host_use.is_none() && !is_named_in(items, it));
    let (wanted, own) = (count(items), free.clone().nth(count(earlier)));
    match (free.count(), own, matching.filter_map(|(_, it)| it.host_use).next()) {
        (free, Some((index, _)), _) if free == wanted => Ok(index),
        (free, _, Some(what)) if free < wanted => Err(Unresolved::UsedByHost(what)),
        (free, ..) => Err(Unresolved::Miscounted { wanted, free }),
    }
}

impl fmt::Display for Unresolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(SelectorKind::Mac) => f.write_str(
                "no NIC that the host has a driver for has this MAC: name it by address or ID",
            ),
            Self::Missing(SelectorKind::SpareNic) => f.write_str(
                "every NIC has a driver in the host, or is a guest's: name one in the network's \
                 `nic`, or remove its `driver`",
            ),
            Self::Missing(_) => {
                f.write_str("the machine has no such function: the self-test lists them")
            }
            Self::UsedByHost(what) => write!(f, "the host uses it for {what}: name another"),
            Self::Taken => f.write_str("the appliance names it twice: remove one"),
            Self::Miscounted { wanted, free } => write!(
                f,
                "the machine has {free} with this ID to give, and the appliance names {wanted}: name \
                 each by its address"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SelectorKind::{Address, Id, Mac, SpareNic};
    use super::Unresolved::*;
    use super::*;

    fn selector(kind: SelectorKind, number: u16) -> Selector {
        Selector::of_words(kind, (0, number))
    }

    /// On a machine with three NICs of ID 7, whose last is an uplink, a NIC of ID 8 that
    /// the host has no driver for, a function that is no NIC, and another such NIC.
    fn resolve_all(selectors: &[(SelectorKind, u16)]) -> Vec<Result<usize, Unresolved>> {
        let candidates =
            [(0, 7), (1, 7), (2, 7), (3, 8), (4, 5), (5, 6)].map(|(number, id)| Candidate {
                address: selector(Address, number),
                id: selector(Id, id),
                is_ethernet: id != 5,
                mac: (id == 7).then(|| selector(Mac, number)),
                host_use: (number == 2).then_some("a network"),
            });
        let item = |&(kind, number)| PciItem { guest: 0, selector: selector(kind, number) };
        let items = Vec::from_iter(selectors.iter().map(item));
        (0..items.len()).map(|index| resolve(&items, index, &candidates)).collect()
    }

    #[test]
    fn an_id_means_the_functions_that_are_nobodys_otherwise_in_order() {
        assert_eq!(resolve_all(&[(Id, 7), (Id, 8), (Id, 7)]), [Ok(0), Ok(3), Ok(1)]);
        assert_eq!(resolve_all(&[(Id, 7), (Mac, 0)]), [Ok(1), Ok(0)]);
        assert_eq!(resolve_all(&[(Id, 7)]), [Err(Miscounted { wanted: 1, free: 2 })]);
        assert_eq!(resolve_all(&[(Id, 8); 2]), [Err(Miscounted { wanted: 2, free: 1 }); 2]);
        assert_eq!(resolve_all(&[(Id, 7); 3]), [Err(UsedByHost("a network")); 3]);
    }

    #[test]
    fn a_spare_nic_is_the_first_that_nobody_else_has() {
        assert_eq!(resolve_all(&[(SpareNic, 0)]), [Ok(3)]);
        assert_eq!(resolve_all(&[(SpareNic, 0), (Id, 8)]), [Ok(5), Ok(3)]);
        let all_taken = resolve_all(&[(Id, 8), (Address, 5), (SpareNic, 0)]);
        assert_eq!(all_taken, [Ok(3), Ok(5), Err(Missing(SpareNic))]);
    }

    #[test]
    fn no_function_has_two_owners() {
        assert_eq!(resolve_all(&[(Address, 1), (Mac, 1)]), [Ok(1), Err(Taken)]);
        assert_eq!(resolve_all(&[(Address, 2)]), [Err(UsedByHost("a network"))]);
        assert_eq!(resolve_all(&[(Mac, 3), (Id, 9)]), [Err(Missing(Mac)), Err(Missing(Id))]);
    }
}
