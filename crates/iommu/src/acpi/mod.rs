//! The firmware's account of the IOMMUs: ACPI's DMAR table for VT-d, or its IVRS for AMD-Vi.

pub mod dmar;
pub mod ivrs;
mod record;

use self::dmar::Dmar;
use self::ivrs::Ivrs;
pub use self::record::Reserved;
use crate::error::Error;
use crate::topology::{Address, Function, Topology};
use crate::unit::Requesters;

/// Units are numbered in the table's order.
#[derive(Clone, Copy)]
pub enum Layout<'a> {
    Dmar(Dmar<'a>),
    Ivrs(Ivrs<'a>),
}

impl<'a> Layout<'a> {
    /// From whichever of the tables is not empty. The CPU's vendor is no guide in a virtual machine.
    pub fn parse(dmar: &'a [u8], ivrs: &'a [u8]) -> Result<Self, Error> {
        match (dmar, ivrs) {
            ([], []) => Err(Error::Absent),
            ([], _) => Ivrs::parse(ivrs).map(Self::Ivrs),
            _ => Dmar::parse(dmar).map(Self::Dmar),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Dmar(_) => "VT-d",
            Self::Ivrs(_) => "AMD-Vi",
        }
    }

    /// The unit that a function is behind, and the IDs by which that knows it.
    pub fn locate(self, topology: Topology, function: &Function) -> (Option<usize>, Requesters) {
        let mut requesters = topology.requesters(function);
        let unit = match self {
            Self::Dmar(dmar) => dmar.unit_of(topology, function.address),
            Self::Ivrs(ivrs) => ivrs.unit_of(function.address).map(|(unit, alias)| {
                alias.into_iter().for_each(|alias| requesters.add(alias));
                unit
            }),
        };
        (unit, requesters)
    }

    /// The unit that the IO-APIC with this ID is behind, and its requester ID.
    pub fn io_apic(self, topology: Topology, id: u8) -> Option<(usize, u16)> {
        match self {
            Self::Dmar(dmar) => dmar.io_apic(topology, id),
            Self::Ivrs(ivrs) => ivrs.io_apic(id),
        }
    }

    /// Visits the regions that the firmware needs a function to go on reaching.
    pub fn reserved(
        self,
        topology: Topology,
        function: Address,
        each: &mut dyn FnMut(Reserved) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self {
            Self::Dmar(dmar) => dmar.reserved(topology, function).try_for_each(each),
            Self::Ivrs(ivrs) => ivrs.reserved(function).try_for_each(each),
        }
    }

    /// Why the table does not allow interrupts to be remapped. An IO-APIC that it leaves out would
    /// fall silent.
    pub fn forbids_remapping(self, topology: Topology, io_apics: &[u8]) -> Option<&'static str> {
        let mut sources = io_apics.iter().map(|&id| self.io_apic(topology, id));
        let is_complete = sources.clone().all(|source| source.is_some());
        let is_plausible = match self {
            Self::Dmar(dmar) if !dmar.allows_remapping() => {
                return Some("the firmware has that off");
            }
            Self::Dmar(_) => true,
            Self::Ivrs(_) => sources.any(|it| it.is_some_and(|(_, id)| id == ivrs::SOUTHBRIDGE)),
        };
        (!is_complete || !is_plausible).then_some("ACPI misplaces an IO-APIC")
    }
}
