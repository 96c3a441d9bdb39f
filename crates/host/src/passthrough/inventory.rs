//! The machine's PCI functions, and who wants each.

use hardtack_manifest::trailer::{PciItem, Selector, SelectorKind};
use hardtack_mmu::Arena;
use hardtack_platform::Machine;
use hardtack_platform::pci::Function;
use hardtack_vmm::BuildError;

use super::select::{Candidate, Unresolved, resolve};
use crate::plan::BootPlan;

/// The class and subclass of an Ethernet controller (PCI Code and ID Assignment, 1.3).
const ETHERNET: [u8; 2] = [0x02, 0x00];

/// Who would have a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Host,
    Guest(u8),
}

/// It is empty if no guest has `pci`. The slices have an element for each function.
#[derive(Default)]
pub struct Inventory {
    pub items: &'static [PciItem],
    /// A bit for each guest.
    pub unchecked_isolation: u64,
    functions: &'static [Function],
    candidates: &'static mut [Candidate],
    /// Whether one of the host's drivers keeps it, even if nothing in the appliance names it.
    is_driven: &'static mut [bool],
}

pub fn address_of(function: Function) -> Selector {
    Selector::of_words(SelectorKind::Address, (function.segment, function.number))
}

impl Inventory {
    pub fn new(machine: &Machine, plan: &BootPlan) -> Result<Self, BuildError> {
        let trailer = plan.trailer;
        if trailer.pci.is_empty() {
            return Ok(Self::default());
        }
        let arena = &mut Arena::new(&machine.pool);
        let functions = &*arena.collect(machine.pci().take(machine.pci().count()))?;
        let candidates = arena.collect(functions.iter().map(|&function| Candidate {
            address: address_of(function),
            id: Selector::of_words(SelectorKind::Id, function.id()),
            is_ethernet: function.class().starts_with(&ETHERNET),
            mac: None,
            host_use: None,
        }))?;
        Ok(Self {
            items: &trailer.pci,
            unchecked_isolation: trailer.unchecked_isolation.get(),
            functions,
            candidates,
            is_driven: arena.collect(functions.iter().map(|_| false))?,
        })
    }

    #[cfg(any(feature = "network", feature = "storage"))]
    fn index_of(&self, address: Selector) -> usize {
        self.candidates.iter().position(|it| it.address == address).unwrap_or(usize::MAX)
    }

    /// Records that the appliance has the host use `function` for a `purpose`.
    #[cfg(feature = "storage")]
    pub fn reserve(&mut self, function: Function, purpose: &'static str) {
        if let Some(candidate) = self.candidates.get_mut(self.index_of(address_of(function))) {
            candidate.host_use = Some(purpose);
        }
    }

    /// Takes the NICs that guests are to have out of the host's `adapters`. One that an uplink names
    /// stays the host's.
    #[cfg(feature = "network")]
    pub fn share_nics<const N: usize>(
        &mut self,
        adapters: &mut heapless::Vec<hardtack_net::Adapter, N>,
        uplinks: &[hardtack_manifest::network::Uplink],
    ) {
        let address = |pci: [u16; 2]| Selector::of_words(SelectorKind::Address, pci.into());
        for adapter in adapters.iter() {
            if let Some(candidate) = self.candidates.get_mut(self.index_of(address(adapter.pci))) {
                candidate.mac = Some(Selector { kind: SelectorKind::Mac, key: adapter.mac.0 });
                candidate.host_use =
                    uplinks.iter().any(|it| adapter.is_named_by(it)).then_some("a network");
            }
        }
        adapters.retain(|adapter| {
            let index = self.index_of(address(adapter.pci));
            let is_kept = !uplinks.is_empty() && self.guest_of(index).is_none();
            self.is_driven.get_mut(index).into_iter().for_each(|flag| *flag = is_kept);
            self.functions.get(index).filter(|_| !is_kept).inspect(|it| it.stop_mastering());
            is_kept
        });
    }

    /// Whether a NIC is named by a MAC that no driver has read yet.
    #[cfg(feature = "network")]
    pub fn lacks_macs(&self) -> bool {
        self.items.iter().any(|item| item.selector.kind == SelectorKind::Mac)
            && self.candidates.iter().all(|candidate| candidate.mac.is_none())
    }

    /// The function that item number `index` means.
    pub fn resolve(&self, index: usize) -> Result<Function, Unresolved> {
        let found = resolve(self.items, index, self.candidates)?;
        self.functions.get(found).copied().ok_or(Unresolved::Taken)
    }

    /// The function that the first item of `guest` means.
    #[cfg(feature = "linux-driver")]
    pub fn first_of(&self, guest: u8) -> Option<Function> {
        self.resolve(self.items.iter().position(|item| item.guest == guest)?).ok()
    }

    #[cfg(feature = "network")]
    fn guest_of(&self, function: usize) -> Option<u8> {
        let mut items = self.items.iter().enumerate();
        items
            .find(|&(index, _)| resolve(self.items, index, self.candidates) == Ok(function))
            .map(|(_, it)| it.guest)
    }

    /// Each function that has an owner.
    pub fn owners(&self) -> impl Iterator<Item = (Function, Owner)> + Clone {
        let uses = self.candidates.iter().zip(&*self.is_driven);
        let hosts = self
            .functions
            .iter()
            .zip(uses)
            .filter(|(_, (it, is_driven))| it.host_use.is_some() || **is_driven);
        let items = self.items.iter().enumerate();
        let guests = items.filter_map(|(index, item)| {
            Some((self.resolve(index).ok()?, Owner::Guest(item.guest)))
        });
        hosts.map(|(&function, _)| (function, Owner::Host)).chain(guests)
    }
}
