//! A guest's `pci` and `pci_isolation`.

use hardtack_manifest::layout::slot;
use hardtack_manifest::network::{NicSelector, Plan};
use hardtack_manifest::trailer::{
    ALL_FUNCTIONS, GUEST_FUNCTIONS, PciItem, Selector, SelectorKind, Trailer,
};
use hardtack_types::low16;
use zerocopy::FromZeros;

use super::Guest;
use super::network::address::{hexadecimal, parse_mac, parse_pci};
use super::value::{Table, Value};
use crate::Result;
use crate::error::Spanned;

/// The disks that a guest with `pci` has slots for.
pub const MAX_DISKS: usize = (slot::PASSED.start - slot::FIRST_DISK) as usize;

#[derive(Default)]
pub struct Pci {
    pub functions: Vec<Spanned<Selector>>,
    pub is_unchecked: bool,
}

pub fn read(guest: &Table) -> Result<Pci> {
    let functions =
        guest.read("pci", |v| v.list(GUEST_FUNCTIONS)?.iter().map(read_selector).collect())?;
    Ok(Pci { functions: functions.unwrap_or_default(), is_unchecked: read_isolation(guest)? })
}

/// Whether `pci_isolation` is "unchecked".
pub fn read_isolation(table: &Table) -> Result<bool> {
    let choices = [("checked", false), ("unchecked", true)];
    Ok(table.read("pci_isolation", |v| v.choice(&choices))? == Some(true))
}

fn read_selector(value: &Value) -> Result<Spanned<Selector>> {
    let text = value.string()?;
    let selector = parse_selector(text.trim()).ok_or_else(|| {
        let remedy = "write an address as \"01:00.0\" or IDs as \"8086:125c\", which `lspci -nn` shows, or a NIC's MAC";
        value.span.error(format!("{text:?} names no PCI function"), remedy)
    })?;
    Ok(value.spanned(selector))
}

pub fn parse_selector(text: &str) -> Option<Selector> {
    let word = |text| hexadecimal(text, 4).map(low16);
    let id = text.split_once(':').and_then(|(vendor, device)| word(vendor).zip(word(device)));
    (id.map(|id| Selector::of_words(SelectorKind::Id, id)))
        .or(parse_pci(text).map(|key| Selector { kind: SelectorKind::Address, key }))
        .or(parse_mac(text).map(|mac| Selector { kind: SelectorKind::Mac, key: mac.0 }))
}

/// Lists the guests' functions in a trailer, and refuses one that plainly has two owners.
pub fn trailer(guests: &[Guest], networks: Option<&Plan>) -> Result<Trailer> {
    let (mut trailer, mut items) = (Trailer::new_zeroed(), Vec::<PciItem>::new());
    for (guest, Guest { pci, .. }) in (0..).zip(guests) {
        trailer.unchecked_isolation |=
            u64::from(pci.is_unchecked && !pci.functions.is_empty()) << guest;
        for &Spanned { value: selector, ref span } in &pci.functions {
            let other = items
                .iter()
                .find(|it| it.selector == selector && selector.kind != SelectorKind::Id);
            if let Some(other) = other {
                let cause =
                    format!("{} has {selector} already", guests[usize::from(other.guest)].name());
                return Err(span.error(cause, "give it to one guest, once"));
            }
            let named_as = match selector.kind {
                SelectorKind::Address => Some(NicSelector::Pci),
                SelectorKind::Mac => Some(NicSelector::Mac),
                SelectorKind::Id | SelectorKind::SpareNic => None,
            };
            let mut uplinks = networks.iter().flat_map(|plan| plan.uplinks.iter());
            if let Some(uplink) =
                uplinks.find(|it| Some(it.choice) == named_as && it.key == selector.key)
            {
                let cause = format!("{selector} is the NIC of the network {}", uplink.name);
                return Err(
                    span.error(cause, "give that network another `nic`, or the guest another")
                );
            }
            if items.len() == ALL_FUNCTIONS {
                let cause =
                    format!("the guests have more than {ALL_FUNCTIONS} PCI functions in all");
                return Err(span.error(cause, "remove some"));
            }
            items.push(PciItem { guest, selector });
        }
    }
    trailer.pci = items.into_iter().collect();
    Ok(trailer)
}
