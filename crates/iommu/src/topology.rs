//! The machine's PCI hierarchy, and the requester IDs with which a function's requests reach the
//! root.

use core::fmt;
use core::ops::RangeInclusive;

use hardtack_platform::pci;
use hardtack_types::pci::{BASE_ADDRESS_MEM_TYPE_64, BASE_ADDRESS_SPACE_IO};
use hardtack_types::{PAGE_SIZE, join32};

use crate::quirks;
use crate::unit::{Requesters, SourceCheck};

/// Where a PCI function is. It displays as `lspci` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The PCI segment.
    pub segment: u16,
    /// The bus, device and function numbers, in 8, 5 and 3 bits: its own requester ID.
    pub number: u16,
}

impl Address {
    pub(crate) fn bus(self) -> u8 {
        let [bus, _] = self.number.to_be_bytes();
        bus
    }
}

impl From<pci::Function> for Address {
    fn from(function: pci::Function) -> Self {
        Self { segment: function.segment, number: function.number }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bus, rest] = self.number.to_be_bytes();
        if self.segment != 0 {
            write!(f, "{:04x}:", self.segment)?;
        }
        write!(f, "{bus:02x}:{:02x}.{}", rest >> 3, rest & 7)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No bridge.
    Endpoint,
    /// PCI Express ports, through which requests keep their IDs.
    RootPort,
    UpstreamPort,
    DownstreamPort,
    /// A bridge from PCI Express down to PCI or PCI-X. It gives requests the ID of function 0 of
    /// device 0 on its secondary bus.
    ExpressToPci,
    /// Any other bridge. It gives requests its own ID.
    PciBridge,
}

/// What configuration space says of a function.
#[derive(Clone, Debug)]
pub struct Function {
    pub address: Address,
    /// Its vendor and device IDs.
    pub id: (u16, u16),
    pub revision: u8,
    /// Its class and subclass.
    pub class: [u8; 2],
    pub kind: Kind,
    /// A bridge's secondary and subordinate buses.
    pub buses: RangeInclusive<u8>,
    /// It sends every request up to the IOMMU, and none straight to a peer.
    pub has_acs: bool,
    /// The page in which each of its memory BARs starts.
    pub pages: heapless::Vec<u64, 6>,
}

impl Function {
    /// What the functions of one device have in common.
    pub fn slot(&self) -> (u16, u16) {
        (self.address.segment, self.address.number >> 3)
    }

    /// False for the bridges and the IOMMUs themselves, which have no DMA of their own to confine.
    pub fn is_device(&self) -> bool {
        const BRIDGE: u8 = 0x06;
        const IOMMU: [u8; 2] = [0x08, 0x06];
        !matches!(self.class, [BRIDGE, _] | IOMMU)
    }

    /// Whether it is a bridge with `other` behind it. One that the firmware left unnumbered leads
    /// nowhere.
    pub fn leads_to(&self, other: Address) -> bool {
        self.kind != Kind::Endpoint
            && self.address.segment == other.segment
            && self.address.bus() < *self.buses.start()
            && self.buses.contains(&other.bus())
    }
}

/// The page in which each memory BAR starts, given their dwords. A BAR is aligned to its size, so
/// only those that start in one page can share it.
pub fn first_pages(mut bars: impl Iterator<Item = u32>) -> impl Iterator<Item = u64> {
    let starts = core::iter::from_fn(move || {
        let low = bars.next()?;
        Some(match low {
            _ if low & BASE_ADDRESS_SPACE_IO != 0 => 0,
            _ if low & BASE_ADDRESS_MEM_TYPE_64 != 0 => join32(bars.next()?, low),
            _ => low.into(),
        })
    });
    starts.map(|start| start / PAGE_SIZE).filter(|&page| page != 0)
}

/// Every function, in the order of their addresses.
#[derive(Clone, Copy)]
pub struct Topology<'a>(pub &'a [Function]);

impl<'a> Topology<'a> {
    pub fn find(self, address: Address) -> Option<&'a Function> {
        self.0.iter().find(|function| function.address == address)
    }

    /// Whether its device has other functions.
    pub fn has_siblings(self, function: &Function) -> bool {
        self.0.iter().filter(|other| other.slot() == function.slot()).nth(1).is_some()
    }

    /// The bridges on the way to `address`, from the root on.
    pub fn bridges(self, address: Address) -> impl Iterator<Item = &'a Function> {
        self.0.iter().filter(move |bridge| bridge.leads_to(address))
    }

    pub fn requesters(self, function: &Function) -> Requesters {
        let Function { address, id, .. } = *function;
        let mut all = Requesters::only(address.number);
        if quirks::uses_function_1(id) {
            all.add(address.number & !7 | 1);
            all.check = SourceCheck::Device(address.number);
        }
        let (mut is_on_link, mut is_hidden) = (false, false);
        for bridge in self.bridges(address) {
            let secondary = *bridge.buses.start();
            let (alias, check) = match (bridge.kind, is_on_link) {
                (
                    Kind::Endpoint | Kind::RootPort | Kind::UpstreamPort | Kind::DownstreamPort,
                    _,
                ) => {
                    is_on_link = true;
                    continue;
                }
                // Some such bridges lack the capability that says what they are.
                (Kind::ExpressToPci, _) | (Kind::PciBridge, true) => {
                    (u16::from(secondary) << 8, SourceCheck::Buses(secondary..=address.bus()))
                }
                (Kind::PciBridge, false) => {
                    (bridge.address.number, SourceCheck::Function(bridge.address.number))
                }
            };
            all.add(alias);
            if !is_hidden {
                all.check = check;
            }
            (is_on_link, is_hidden) = (false, true);
        }
        all
    }
}
