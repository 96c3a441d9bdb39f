//! Deciding whether a guest can have its functions, and taking them over if so.

use core::fmt::{self, Display};
use core::ops::Range;

use hardtack_drivers::passthrough::PassedFunction;
use hardtack_drivers::{Bus, Error};
use hardtack_iommu::{Bond, Groups, Iommu};
use hardtack_manifest::layout::slot;
use hardtack_manifest::trailer::GUEST_FUNCTIONS;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_platform::Machine;
use hardtack_platform::internal::{GUEST_VECTORS, claim_vectors, say_as};
use hardtack_platform::pci::Function;
use hardtack_sync::Inbox;
use hardtack_types::{Severity, low8};

use super::inventory::{Inventory, Owner};
use super::select::Unresolved;
use crate::guest::GuestSpec;
use crate::iommu::SharedIommu;

/// Classes, with their subclasses (PCI Code and ID Assignment, 1).
mod class {
    pub const DISPLAY: u8 = 0x03;
    pub const BRIDGE: u8 = 0x06;
    pub const IOMMU: (u8, u8) = (0x08, 0x06);
    pub const USB: (u8, u8) = (0x0c, 0x03);
    pub const SMBUS: (u8, u8) = (0x0c, 0x05);
}

/// The highest APIC ID that the IOMMUs are given as a destination.
const LAST_APIC_ID: u32 = 0xfe;
const OVERRIDE: &str = "accept the risk with pci_isolation = \"unchecked\"";

/// The functions of one guest.
pub struct Grant {
    pub iommu: &'static SharedIommu,
    /// Each with its slot and function number in the guest.
    pub functions: heapless::Vec<(Function, u8, PassedFunction), GUEST_FUNCTIONS>,
    /// The host vectors that they have on each of its CPUs.
    pub vectors: Range<u8>,
    pub inboxes: &'static [Inbox],
}

/// If a guest has `pci`: its functions, unless it cannot have them all.
pub type Answer = Option<Option<Grant>>;

/// Why a guest cannot have a function. It displays as a cause and a remedy.
enum Refusal<'a> {
    Unresolved(Unresolved),
    NoIommu(&'a dyn Display),
    NoRemapping(&'static str),
    /// It is in one group with this function, which is that owner's.
    Joined(Bond, Function, &'a str),
    Other(&'static str),
    ReservedRegions,
}

impl Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unresolved(why) => why.fmt(f),
            Self::NoIommu(why) => why.fmt(f),
            Self::NoRemapping(why) => {
                write!(f, "interrupts are not remapped, as {why}: update the firmware")
            }
            Self::Joined(bond, other, owner) => {
                write!(
                    f,
                    "it is not isolated from {other} ({}), which {owner} has: ",
                    bond.name()
                )?;
                f.write_str("give both to one guest, or move a card to another slot")?;
                if *bond == Bond::RequesterId { Ok(()) } else { write!(f, ", or {OVERRIDE}") }
            }
            Self::ReservedRegions => {
                write!(
                    f,
                    "the firmware does DMA with it: turn its monitoring off there, or {OVERRIDE}"
                )
            }
            Self::Other(why) => f.write_str(why),
        }
    }
}

/// Answers each of `specs`, or none if none asks for functions. `common` is mapped everywhere.
pub fn grant_all(
    machine: &Machine,
    inventory: &Inventory,
    iommu: Result<&'static SharedIommu, &dyn Display>,
    specs: &[GuestSpec],
    common: &mut Arena,
) -> Result<&'static mut [Answer], OutOfMemory> {
    if inventory.items.is_empty() {
        return Ok(&mut []);
    }
    let groups = Groups::of(machine);
    Arena::new(&machine.pool).try_map(specs.iter().zip(0..=u8::MAX), |_, (spec, guest)| {
        let mut functions = heapless::Vec::new();
        let items = inventory.items.iter().enumerate().filter(|(_, item)| item.guest == guest);
        let checker = Checker { machine, inventory, specs, guest };
        for (index, item) in items.clone() {
            let found = inventory.resolve(index).map_err(Refusal::Unresolved);
            let checked = found.and_then(|function| {
                let iommu = iommu.map_err(Refusal::NoIommu)?;
                checker.check(
                    function,
                    &iommu.lock(),
                    groups.as_ref().map_err(|why| Refusal::NoIommu(why))?,
                )?;
                Ok((function, 0, checker.open(function)?))
            });
            match checked {
                Ok(function) => _ = functions.push(function),
                Err(why) => say_as(
                    Severity::Error,
                    format_args!("{}: PCI {}: {why}", spec.config.name, item.selector),
                ),
            }
        }
        let vectors = share_of_vectors(inventory, specs, guest);
        match iommu {
            _ if items.clone().count() == 0 => Ok(None),
            Ok(iommu) if functions.len() == items.count() => {
                let grant = Grant { iommu, functions, vectors, inboxes: &[] };
                take_over(machine, spec, grant, common).map(Some)
            }
            _ => Ok(Some(None)),
        }
    })
}

struct Checker<'a> {
    machine: &'a Machine,
    inventory: &'a Inventory,
    specs: &'a [GuestSpec],
    guest: u8,
}

impl<'a> Checker<'a> {
    fn check(&self, function: Function, iommu: &Iommu, groups: &Groups) -> Result<(), Refusal<'a>> {
        let ([base, subclass, _], address) = (function.class(), function.into());
        if base == class::BRIDGE || matches!((base, subclass), class::IOMMU | class::SMBUS) {
            return Err(Refusal::Other("it is part of the chipset: name a device"));
        }
        if !iommu.covers(address) {
            return Err(Refusal::Other("no IOMMU covers it: update the firmware"));
        }
        iommu.no_remapping().map_or(Ok(()), |why| Err(Refusal::NoRemapping(why)))?;
        let is_checked = self.inventory.unchecked_isolation >> self.guest & 1 == 0;
        // Firmware uses such regions for a keyboard or a screen only until an OS takes over.
        let can_do_without = base == class::DISPLAY || (base, subclass) == class::USB;
        if is_checked && groups.has_reserved_memory(address) && !can_do_without {
            return Err(Refusal::ReservedRegions);
        }
        for (other, owner) in
            self.inventory.owners().filter(|&(_, owner)| owner != Owner::Guest(self.guest))
        {
            let name = match owner {
                Owner::Host => "the host",
                Owner::Guest(guest) => {
                    self.specs.get(usize::from(guest)).map_or("", |it| &it.config.name)
                }
            };
            // One domain cannot have the RAM of two owners at the same addresses.
            let bond = groups.bond(address, other.into());
            if let Some(bond) = bond.filter(|&bond| is_checked || bond == Bond::RequesterId) {
                return Err(Refusal::Joined(bond, other, name));
            }
        }
        Ok(())
    }

    fn open(&self, function: Function) -> Result<PassedFunction, Refusal<'a>> {
        let is_ours =
            |other| self.inventory.owners().any(|it| it == (other, Owner::Guest(self.guest)));
        let passed =
            PassedFunction::new(self.machine, function, &is_ours).map_err(|error| match error {
                Error::Failed(why) => Refusal::Other(why),
                _ => Refusal::Other("the machine has too little RAM to map it: add RAM"),
            })?;
        match hardtack_vdev::passthrough::Function::new(&passed, 1).needs_intx() {
            true => Err(Refusal::Other(
                "it interrupts only by INTx, which is not passed through: use a card with MSI",
            )),
            false => Ok(passed),
        }
    }
}

/// Guests that have no CPU in common each have all the vectors. Otherwise every function in the
/// appliance has an equal part.
fn share_of_vectors(inventory: &Inventory, specs: &[GuestSpec], guest: u8) -> Range<u8> {
    let cpus = |guest: u8| {
        specs.get(usize::from(guest)).into_iter().flat_map(|it| it.wakers).map(|it| it.cpu)
    };
    let shares_a_cpu =
        |other: u8| other != guest && cpus(other).any(|cpu| cpus(guest).any(|own| own == cpu));
    if !inventory.items.iter().any(|item| shares_a_cpu(item.guest)) {
        return GUEST_VECTORS;
    }
    let each = GUEST_VECTORS.len().checked_div(inventory.items.len()).unwrap_or(0);
    let after =
        |count: usize| GUEST_VECTORS.start.wrapping_add(low8(count.wrapping_mul(each) as u64));
    let before = |end: u8| inventory.items.iter().filter(|item| item.guest < end).count();
    after(before(guest))..after(before(guest.wrapping_add(1)))
}

fn take_over(
    machine: &Machine,
    spec: &GuestSpec,
    mut grant: Grant,
    common: &mut Arena,
) -> Result<Option<Grant>, OutOfMemory> {
    let addresses =
        grant.functions.iter().map(|(function, ..)| (function.segment, function.number));
    let addresses = heapless::Vec::<_, GUEST_FUNCTIONS>::from_iter(addresses);
    let devfns = heapless::Vec::<_, GUEST_FUNCTIONS>::from_iter(
        addresses.iter().map_while(|&it| devfn(it, &addresses)),
    );
    let name = &spec.config.name;
    if devfns.len() < addresses.len() {
        say_as(
            Severity::Error,
            format_args!(
                "{name}: its PCI functions are on more than {} devices: remove some",
                slot::PASSED.len()
            ),
        );
        return Ok(None);
    } else if spec.wakers.iter().any(|waker| waker.cpu.0 > LAST_APIC_ID) {
        say_as(
            Severity::Error,
            format_args!(
                "{name}: devices cannot interrupt its CPUs: `pin` it to ones with APIC IDs below 255"
            ),
        );
        return Ok(None);
    }
    let bus = Bus::new(machine, Default::default());
    for ((function, slot, passed), devfn) in grant.functions.iter_mut().zip(devfns) {
        passed.take_over(&bus, *function);
        *slot = devfn;
    }
    grant.inboxes = common.collect(spec.wakers.iter().map(|waker| Inbox::new(waker.bell)))?;
    for (waker, inbox) in spec.wakers.iter().zip(grant.inboxes) {
        claim_vectors(waker.cpu, grant.vectors.clone(), inbox);
    }
    Ok(Some(grant))
}

/// Where the guest sees the function at `address`, among `all` of its own. Each device takes the next
/// slot. Its functions keep their numbers, but for the lowest, as a slot needs a function 0.
fn devfn(address: (u16, u16), all: &[(u16, u16)]) -> Option<u8> {
    let device = |&(segment, number): &(u16, u16)| (segment, number >> 3);
    let is_first = |&(index, it): &(usize, &(u16, u16))| {
        all.iter().position(|other| device(other) == device(it)) == Some(index)
    };
    let devices = all.iter().enumerate().filter(is_first).map(|(_, it)| device(it));
    let (slot, _) = slot::PASSED.zip(devices).find(|&(_, it)| it == device(&address))?;
    let is_lowest = all.iter().all(|other| device(other) != device(&address) || *other >= address);
    Some(slot << 3 | if is_lowest { 0 } else { low8((address.1 & 7).into()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_of_one_device_stay_together() {
        let all = [(0, 0x203), (0, 0xfe), (0, 0x201), (1, 0x200), (0, 0x202)];
        let expected = [10 << 3 | 3, 11 << 3, 10 << 3, 12 << 3, 10 << 3 | 2];
        assert_eq!(all.map(|address| devfn(address, &all).unwrap()), expected);
        let many = Vec::from_iter((0..9).map(|device| (0, device << 3)));
        assert_eq!([7, 8].map(|index| devfn(many[index], &many)), [Some(17 << 3), None]);
    }
}
