//! Isolation groups: the sets of PCI functions that the hardware cannot keep apart.

use core::fmt;

use hardtack_mmu::{Arena, OutOfMemory};

use crate::acpi::Layout;
use crate::topology::{Address, Function, Kind, Topology};
use crate::unit::Requesters;

/// A machine's functions, by group.
pub struct Groups {
    name: &'static str,
    members: &'static [Member],
}

/// One group. It displays as its devices, and what joins them or limits their use.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    all: &'a [Member],
    /// The index of its first member.
    number: usize,
}

struct Member {
    function: &'static Function,
    unit: Option<usize>,
    requesters: Requesters,
    /// The function itself, or the highest bridge below which requests may turn back.
    top: &'static Function,
    has_reserved_memory: bool,
    group: usize,
}

/// Why two functions are in one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bond {
    /// The IOMMU cannot tell their requests apart.
    RequesterId,
    /// One can reach the other without passing the IOMMU.
    NoAcs,
    /// Their BARs share a page.
    Page,
}

impl Bond {
    /// In a few words.
    pub fn name(self) -> &'static str {
        match self {
            Self::RequesterId => "a shared requester ID",
            Self::NoAcs => "no ACS",
            Self::Page => "registers in one page",
        }
    }
}

impl Member {
    fn bond(&self, other: &Self) -> Option<Bond> {
        let (own, its) = (self.top, other.top);
        // The functions of one device can reach each other inside it.
        let can_turn_back =
            own.address == its.address || own.slot() == its.slot() && !(own.has_acs && its.has_acs);
        let is_near = self.function.address.segment == other.function.address.segment;
        if is_near && self.requesters.overlap(&other.requesters) {
            Some(Bond::RequesterId)
        } else if can_turn_back {
            Some(Bond::NoAcs)
        } else {
            let mut pages = self.function.pages.iter();
            pages.any(|page| other.function.pages.contains(page)).then_some(Bond::Page)
        }
    }
}

/// The highest bridge on the way to `function` that does not isolate what is behind it.
fn top<'a>(topology: Topology<'a>, function: &'a Function) -> &'a Function {
    // Any one port of a switch without ACS can send to all the others.
    let leaks = |switch: &Function| {
        let mut ports = topology.0.iter().filter(|port| switch.leads_to(port.address));
        ports.any(|port| {
            port.address.bus() == *switch.buses.start()
                && port.kind == Kind::DownstreamPort
                && !port.has_acs
        })
    };
    let open = topology.bridges(function.address).find(|bridge| match bridge.kind {
        Kind::RootPort | Kind::DownstreamPort => !bridge.has_acs,
        Kind::UpstreamPort => leaks(bridge) || !bridge.has_acs && topology.has_siblings(bridge),
        Kind::Endpoint | Kind::ExpressToPci | Kind::PciBridge => true,
    });
    open.unwrap_or(function)
}

impl Groups {
    pub(crate) fn new(
        arena: &mut Arena,
        layout: Layout,
        topology: Topology<'static>,
    ) -> Result<Self, OutOfMemory> {
        let members = arena.collect(topology.0.iter().enumerate().map(|(group, function)| {
            let (unit, requesters) = layout.locate(topology, function);
            let mut has_reserved_memory = false;
            let _never_fails = layout.reserved(topology, function.address, &mut |_| {
                has_reserved_memory = true;
                Ok(())
            });
            Member {
                function,
                unit,
                requesters,
                top: top(topology, function),
                has_reserved_memory,
                group,
            }
        }))?;
        for (first, second) in (0..members.len()).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let pair = members.get(first).zip(members.get(second));
            let Some((a, b)) = pair.filter(|(a, b)| a.group != b.group && a.bond(b).is_some())
            else {
                continue;
            };
            let (kept, merged) = (a.group.min(b.group), a.group.max(b.group));
            members.iter_mut().filter(|it| it.group == merged).for_each(|it| it.group = kept);
        }
        Ok(Self { name: layout.name(), members })
    }

    /// `VT-d` or `AMD-Vi`.
    pub fn iommu_name(&self) -> &'static str {
        self.name
    }

    fn member(&self, function: Address) -> Option<&Member> {
        self.members.iter().find(|member| member.function.address == function)
    }

    /// What joins two functions, if they are in one group.
    pub fn bond(&self, one: Address, other: Address) -> Option<Bond> {
        let (one, other) = (self.member(one)?, self.member(other)?);
        // Otherwise a third function joins them, and passes requests on.
        (one.group == other.group).then(|| one.bond(other).unwrap_or(Bond::NoAcs))
    }

    /// Whether the firmware has RAM that it expects `function` to reach.
    pub fn has_reserved_memory(&self, function: Address) -> bool {
        self.member(function).is_some_and(|member| member.has_reserved_memory)
    }

    /// The groups that have more in them than bridges.
    pub fn iter(&self) -> impl Iterator<Item = Group<'_>> {
        let all = (0..self.members.len()).map(|number| Group { all: self.members, number });
        all.filter(|group| group.devices().next().is_some())
    }
}

impl<'a> Group<'a> {
    fn members(self) -> impl Iterator<Item = &'a Member> + Clone {
        self.all.iter().filter(move |member| member.group == self.number)
    }

    /// Its functions, but for the bridges.
    pub fn devices(self) -> impl Iterator<Item = Address> {
        self.members().filter(|it| it.function.is_device()).map(|it| it.function.address)
    }

    fn has(self, bond: Bond) -> bool {
        let mut earlier = self
            .members()
            .enumerate()
            .flat_map(|(index, a)| self.members().take(index).map(move |b| (a, b)));
        self.devices().nth(1).is_some() && earlier.any(|(a, b)| a.bond(b) == Some(bond))
    }
}

impl fmt::Display for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = self.members().filter(|member| member.function.is_device());
        for (index, member) in devices.clone().enumerate() {
            let Function { address, id: (vendor, device), .. } = member.function;
            write!(f, "{}{address} {vendor:04x}:{device:04x}", if index == 0 { "" } else { ", " })?;
        }
        let bond = |bond| (self.has(bond), Bond::name(bond));
        let notes = [
            bond(Bond::RequesterId),
            bond(Bond::NoAcs),
            bond(Bond::Page),
            (devices.clone().any(|it| it.has_reserved_memory), "used by the firmware"),
            (devices.clone().any(|it| it.unit.is_none()), "behind no IOMMU"),
        ];
        notes.into_iter().filter(|note| note.0).try_for_each(|(_, note)| write!(f, "; {note}"))
    }
}
