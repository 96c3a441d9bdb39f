//! The DMA remapping table (Intel VT-d 4.1, chapter 8).

use hardtack_platform::internal::field;

use super::record::{Reserved, check_units, fill, is_whole, records, split};
use crate::error::Error;
use crate::topology::{Address, Kind, Topology};

const FLAGS: usize = 37;
const INTR_REMAP: u8 = 1 << 0;

/// The types of record: a hardware unit, and a reserved memory region.
const DRHD: u16 = 0;
const RMRR: u16 = 1;
/// A DRHD's flag: it has each function of its segment that no other unit has.
const INCLUDE_PCI_ALL: u8 = 1 << 0;

/// The types of device scope.
const ENDPOINT: u8 = 1;
const SUB_HIERARCHY: u8 = 2;
const IO_APIC: u8 = 3;
/// Where a device scope's path begins.
const PATH: usize = 6;

#[derive(Clone, Copy)]
pub struct Dmar<'a>(&'a [u8]);

/// A DRHD or an RMRR. Both have a segment, an address and device scopes.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    bytes: &'a [u8],
    segment: u16,
    /// A unit's registers, or a region's first byte.
    pub address: u64,
    scopes: &'a [u8],
}

impl<'a> Record<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let scopes = bytes.get(if field(bytes, 0) == Some(DRHD) { 16 } else { 24 }..)?;
        Some(Self { bytes, segment: field(bytes, 6)?, address: field(bytes, 8)?, scopes })
    }

    fn scopes(self) -> impl Iterator<Item = &'a [u8]> {
        let len = |rest: &[u8]| field::<u8>(rest, 1).map(usize::from).filter(|&len| len >= PATH);
        split(self.scopes, len)
    }

    /// What a scope names: from a bus, a device and function on each bridge's secondary bus in turn.
    fn follow(self, topology: Topology, scope: &[u8]) -> Option<Address> {
        let mut bus = field::<u8>(scope, 5);
        let mut found = None;
        for &[device, function] in scope.get(PATH..)?.as_chunks().0 {
            let slot = (device < 32 && function < 8).then_some(device << 3 | function)?;
            let at = Address { segment: self.segment, number: u16::from_be_bytes([bus?, slot]) };
            let bridge = topology.find(at).filter(|bridge| bridge.kind != Kind::Endpoint);
            let secondary = bridge.map(|bridge| *bridge.buses.start());
            (found, bus) = (Some(at), secondary.filter(|&secondary| secondary > at.bus()));
        }
        found
    }

    /// Whether a scope names `function`, or a bridge above it. Firmware confuses the two types of
    /// scope, so the hierarchy decides.
    fn has(self, topology: Topology, function: Address) -> bool {
        let pci = self.scopes().filter(|scope| matches!(scope, [ENDPOINT | SUB_HIERARCHY, ..]));
        pci.filter_map(|scope| self.follow(topology, scope)).any(|named| {
            named == function || topology.find(named).is_some_and(|it| it.leads_to(function))
        })
    }

    pub fn segment(self) -> u16 {
        self.segment
    }

    fn includes_all(self) -> bool {
        field::<u8>(self.bytes, 4).is_some_and(|flags| flags & INCLUDE_PCI_ALL != 0)
    }
}

impl<'a> Dmar<'a> {
    pub fn parse(table: &'a [u8]) -> Result<Self, Error> {
        let mut known = records(table).filter(|it| matches!(field(it, 0), Some(DRHD | RMRR)));
        let is_sound = |bytes| Record::parse(bytes).is_some_and(|it| fill(it.scopes(), it.scopes));
        if !is_whole(table) || !known.all(is_sound) {
            return Err(Error::BadTable("DMAR"));
        }
        check_units(Self(table).units().map(|unit| unit.address)).map(|()| Self(table))
    }

    fn records(self, kind: u16) -> impl Iterator<Item = Record<'a>> + Clone {
        records(self.0).filter(move |it| field(it, 0) == Some(kind)).filter_map(Record::parse)
    }

    pub fn units(self) -> impl Iterator<Item = Record<'a>> + Clone {
        self.records(DRHD)
    }

    pub fn allows_remapping(self) -> bool {
        field::<u8>(self.0, FLAGS).is_some_and(|flags| flags & INTR_REMAP != 0)
    }

    pub fn unit_of(self, topology: Topology, function: Address) -> Option<usize> {
        let includes = |unit: Record| unit.segment == function.segment && unit.includes_all();
        let own = self.units().position(|unit| unit.has(topology, function));
        own.or_else(|| self.units().position(includes))
    }

    pub fn io_apic(self, topology: Topology, id: u8) -> Option<(usize, u16)> {
        self.units().enumerate().find_map(|(number, unit)| {
            let scope =
                unit.scopes().find(|it| matches!(**it, [IO_APIC, _, _, _, n, ..] if n == id));
            Some((number, unit.follow(topology, scope?)?.number))
        })
    }

    pub fn reserved(self, topology: Topology, function: Address) -> impl Iterator<Item = Reserved> {
        self.records(RMRR).filter(move |region| region.has(topology, function)).filter_map(|it| {
            Reserved::new(it.address, field::<u64>(it.bytes, 16)?.checked_add(1)?, true)
        })
    }
}
