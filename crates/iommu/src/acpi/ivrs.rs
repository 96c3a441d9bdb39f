//! The I/O virtualization reporting structure (AMD's IOMMU specification, 5.2).

use core::ops::RangeInclusive;

use hardtack_platform::internal::field;

use super::record::{Reserved, check_units, fill, is_whole, records, split};
use crate::error::Error;
use crate::topology::Address;

/// The requester ID of the southbridge's IO-APIC, on every AMD chipset.
pub const SOUTHBRIDGE: u16 = 0x14 << 3;

const IVINFO: usize = 36;
/// The later types of IVHD have a copy of the extended feature register.
const EFR_SUPPORTED: u32 = 1 << 0;

/// The types of IVHD, oldest first. Firmware describes each unit once in each type that it knows.
const IVHD: [u8; 3] = [0x10, 0x11, 0x40];
/// The types of IVMD: a region for all requesters, for one, and for a range.
const IVMD_ALL: u8 = 0x20;
const IVMD_ONE: u8 = 0x21;
const IVMD_RANGE: u8 = 0x22;
const IVMD_LEN: usize = 32;
/// An IVMD's flags.
const READABLE: u8 = 1 << 1;
const WRITABLE: u8 = 1 << 2;
const EXCLUSION_RANGE: u8 = 1 << 3;

/// The types of an IVHD's device entries.
mod entry {
    pub const ALL: u8 = 0x01;
    pub const SELECT: u8 = 0x02;
    pub const START: u8 = 0x03;
    pub const END: u8 = 0x04;
    pub const ALIAS_SELECT: u8 = 0x42;
    pub const ALIAS_START: u8 = 0x43;
    pub const EXTENDED_SELECT: u8 = 0x46;
    pub const EXTENDED_START: u8 = 0x47;
    pub const SPECIAL: u8 = 0x48;
    pub const ACPI_HID: u8 = 0xf0;
    /// The variety of a special entry.
    pub const IO_APIC: u8 = 1;
}

#[derive(Clone, Copy)]
pub struct Ivrs<'a> {
    table: &'a [u8],
    /// The type of IVHD that is read: the latest that the table has.
    kind: u8,
}

/// One unit.
#[derive(Clone, Copy)]
pub struct Ivhd<'a> {
    pub flags: u8,
    /// The unit's own PCI function.
    pub function: Address,
    pub address: u64,
    /// The extended feature register, or zero if the table has no copy.
    pub features: u64,
    entries: &'a [u8],
}

/// Requesters that are behind a unit.
pub struct Devices {
    pub ids: RangeInclusive<u16>,
    /// The ID with which their requests arrive, if it is not their own.
    pub alias: Option<u16>,
    /// Which special messages they may send.
    pub settings: u8,
}

impl<'a> Ivhd<'a> {
    fn parse(bytes: &'a [u8], has_features: bool) -> Option<Self> {
        let [kind, flags] = field(bytes, 0)?;
        let is_long = kind != IVHD[0];
        Some(Self {
            flags,
            function: Address { segment: field(bytes, 16)?, number: field(bytes, 4)? },
            address: field(bytes, 8)?,
            features: if is_long && has_features { field(bytes, 24)? } else { 0 },
            entries: bytes.get(if is_long { 40 } else { 24 }..)?,
        })
    }

    fn entries(self) -> impl Iterator<Item = &'a [u8]> {
        split(self.entries, |rest| match *rest.first()? {
            ..0x40 => Some(4),
            0x40..0x80 => Some(8),
            entry::ACPI_HID => usize::from(field::<u8>(rest, 21)?).checked_add(22),
            _ => None,
        })
    }

    /// In the table's order. A later entry refines an earlier one.
    pub fn devices(self) -> impl Iterator<Item = Devices> {
        let mut start = None;
        self.entries().filter_map(move |bytes| {
            let (id, settings) = (field::<u16>(bytes, 1)?, field(bytes, 3)?);
            let other = field::<u16>(bytes, 5);
            let one = |id, alias| Some(Devices { ids: id..=id, alias, settings });
            match *bytes.first()? {
                entry::ALL => Some(Devices { ids: 0..=u16::MAX, alias: None, settings }),
                entry::SELECT | entry::EXTENDED_SELECT | entry::ACPI_HID => one(id, None),
                entry::ALIAS_SELECT => one(id, other),
                entry::SPECIAL => one(other?, None),
                kind @ (entry::START | entry::EXTENDED_START | entry::ALIAS_START) => {
                    start = one(id, other.filter(|_| kind == entry::ALIAS_START));
                    None
                }
                entry::END => start.take().map(|it| Devices { ids: *it.ids.start()..=id, ..it }),
                _ => None,
            }
        })
    }
}

impl<'a> Ivrs<'a> {
    pub fn parse(table: &'a [u8]) -> Result<Self, Error> {
        let has = |kind: &u8| records(table).any(|record| record.first() == Some(kind));
        let this = Self { table, kind: IVHD.into_iter().rfind(has).unwrap_or(IVHD[0]) };
        let is_sound = |record: &[u8]| match record.first() {
            Some(&kind) if kind == this.kind => {
                Ivhd::parse(record, true).is_some_and(|unit| fill(unit.entries(), unit.entries))
            }
            Some(IVMD_ALL..=IVMD_RANGE) => record.len() >= IVMD_LEN,
            _ => true,
        };
        if !is_whole(table) || !records(table).all(is_sound) {
            return Err(Error::BadTable("IVRS"));
        }
        check_units(this.units().map(|unit| unit.address)).map(|()| this)
    }

    pub fn units(self) -> impl Iterator<Item = Ivhd<'a>> + Clone {
        let has_features =
            field::<u32>(self.table, IVINFO).is_some_and(|it| it & EFR_SUPPORTED != 0);
        records(self.table)
            .filter(move |record| record.first() == Some(&self.kind))
            .filter_map(move |record| Ivhd::parse(record, has_features))
    }

    /// The unit that `function` is behind, and its alias.
    pub fn unit_of(self, function: Address) -> Option<(usize, Option<u16>)> {
        let units = self.units().enumerate();
        let units = units.filter(|(_, unit)| unit.function.segment == function.segment);
        let found = units.filter_map(|(number, unit)| {
            let entries = unit.devices().filter(|devices| devices.ids.contains(&function.number));
            Some((number, entries.map(|it| it.alias).reduce(|old, new| new.or(old))?))
        });
        found.last()
    }

    pub fn io_apic(self, id: u8) -> Option<(usize, u16)> {
        self.units().enumerate().find_map(|(number, unit)| {
            unit.entries().find_map(|bytes| match *bytes {
                [entry::SPECIAL, _, _, _, handle, low, high, entry::IO_APIC] if handle == id => {
                    Some((number, u16::from_le_bytes([low, high])))
                }
                _ => None,
            })
        })
    }

    pub fn reserved(self, function: Address) -> impl Iterator<Item = Reserved> {
        records(self.table).filter_map(move |record| {
            let ([kind, flags], [first, last, segment]) =
                (field::<[u8; 2]>(record, 0)?, field::<[u16; 3]>(record, 4)?);
            let ids = match kind {
                IVMD_ALL => 0..=u16::MAX,
                IVMD_ONE => first..=first,
                IVMD_RANGE => first..=last,
                _ => return None,
            };
            let is_own = segment == function.segment && ids.contains(&function.number);
            (is_own && flags & (READABLE | WRITABLE | EXCLUSION_RANGE) != 0).then_some(())?;
            // The unit's own exclusion range holds one region, and firmware asks for several.
            let is_writable = flags & (WRITABLE | EXCLUSION_RANGE) != 0;
            let [start, bytes] = field::<[u64; 2]>(record, 16)?;
            Reserved::new(start, start.checked_add(bytes)?, is_writable)
        })
    }
}
