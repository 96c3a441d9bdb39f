//! Allocates the subnets, addresses and MACs that the appliance file leaves open.
//!
//! Each starts from a hash of names, with linear probing on a collision. So it is stable across
//! rebuilds, and when guests are left out of a build or added later in the file.

use std::net::Ipv4Addr;

use hardtack_manifest::checksum;
use hardtack_manifest::network::{Mac, Mode, Subnet, is_host};
use hardtack_types::{low8, low32};

use super::{DEFAULT, Network, Nic};
use crate::Result;
use crate::config::Guest;
use crate::error::{Spanned, choose_from};

/// The /16 that subnets are allocated from, which few LANs use.
const POOL: [u8; 2] = [10, 174];

/// A guest's NIC on a network, while its address is being assigned.
pub struct AttachedNic<'a> {
    pub guest: &'a Guest,
    pub nic: &'a Nic,
    /// The index of its network.
    pub network: usize,
    /// The text that is hashed for its address and MAC.
    seed: String,
    pub address: Option<Ipv4Addr>,
}

/// The index of the network called `name`.
pub fn find(name: &Spanned<String>, networks: &[Network]) -> Result<usize> {
    let names: Vec<_> = networks.iter().map(|network| network.name.value.as_str()).collect();
    names.iter().position(|&known| known == name.value).ok_or_else(|| {
        let remedy =
            format!("add [networks.{}], or {}", name.value, choose_from(&name.value, &names));
        name.span.error(format!("there is no network `{}`", name.value), remedy)
    })
}

pub fn overlap(one: Subnet, other: Subnet) -> bool {
    one.contains(other.ip()) || other.contains(one.ip())
}

/// Each network's subnet, if the host is to have an address on it.
pub fn subnets(networks: &[Network]) -> Result<Vec<Option<Subnet>>> {
    let uplinks = networks.iter().filter_map(|network| {
        Some((network.address.as_ref()?.value?, format!("the `address` of {}", network.name.value)))
    });
    let mut taken = Vec::from_iter(uplinks);
    for Network { name, subnet, .. } in networks {
        let Some(Spanned { value: subnet, span }) = subnet else { continue };
        if !(8..=30).contains(&subnet.prefix) || !is_host(subnet.ip()) {
            let remedy =
                "write a private subnet with a prefix from 8 to 30, such as \"10.1.0.0/24\"";
            return Err(span.error(format!("guests cannot be given addresses in {subnet}"), remedy));
        }
        if let Some((other, owner)) = taken.iter().find(|(other, _)| overlap(*subnet, *other)) {
            return Err(span
                .error(format!("{subnet} overlaps {other}, {owner}"), "choose another `subnet`"));
        }
        taken.push((*subnet, format!("the `subnet` of {}", name.value)));
    }

    let allocate = |network: &Network| {
        let Spanned { value: name, span } = &network.name;
        if network.subnet.is_some() || network.mode != Mode::Nat && !network.dhcp {
            return Ok(network.subnet.as_ref().map(|subnet| subnet.value));
        }
        let first = checksum(name.as_bytes()) % 255;
        let thirds = (name == DEFAULT)
            .then_some(0)
            .into_iter()
            .chain((0..255).map(|step| 1 + (first + step) % 255));
        let mut candidates =
            thirds.map(|third| Subnet::new(Ipv4Addr::new(POOL[0], POOL[1], low8(third), 0), 24));
        // If a configured subnet covers the whole pool, fall back to 172.29.0.0/16.
        let mut spare = candidates
            .clone()
            .map(|subnet| Subnet::new(Ipv4Addr::new(172, 29, subnet.ip().octets()[2], 0), 24));
        let is_free = |subnet: &Subnet| !taken.iter().any(|(other, _)| overlap(*subnet, *other));
        let found = candidates.find(is_free).or_else(|| spare.find(is_free));
        let found = found.ok_or_else(|| {
            span.error(format!("no subnet is left for {name}"), "give it a `subnet`")
        })?;
        taken.push((found, String::new()));
        Ok(Some(found))
    };
    networks.iter().map(allocate).collect()
}

impl AttachedNic<'_> {
    pub fn mac(&self) -> Mac {
        self.nic.mac.as_ref().map_or_else(|| Mac::local(self.seed.as_bytes()), |mac| mac.value)
    }
}

/// Lists every guest's NICs, and refuses duplicate MACs and addresses.
pub fn members<'a>(networks: &[Network], guests: &'a [Guest]) -> Result<Vec<AttachedNic<'a>>> {
    let mut members = Vec::<AttachedNic>::new();
    for (guest, nic) in
        guests.iter().flat_map(|guest| guest.nics.iter().map(move |nic| (guest, nic)))
    {
        let network = find(&nic.network, networks)?;
        let peers = || members.iter().filter(|other| other.network == network);
        let nth = peers().filter(|other| other.guest.name() == guest.name()).count();
        let seed = format!("{} {} {nth}", guest.name(), nic.network.value);
        let member = AttachedNic {
            guest,
            nic,
            network,
            seed,
            address: nic.address.as_ref().map(|address| address.value),
        };

        let owner =
            peers().find(|other| other.mac() == member.mac()).map(|other| other.guest.name());
        if let Some(owner) = owner.or((member.mac() == Mac::HOST).then_some("the host")) {
            let span = nic.mac.as_ref().map_or(&nic.network.span, |mac| &mac.span);
            return Err(span.error(
                format!("{owner} has the MAC {} already", member.mac()),
                "choose another `mac`",
            ));
        }
        if let Some(Spanned { value, span }) = &nic.address
            && let Some(other) = peers().find(|other| other.address == Some(*value))
        {
            return Err(span.error(
                format!("{} has the address {value} already", other.guest.name()),
                "choose another",
            ));
        }
        members.push(member);
    }
    Ok(members)
}

/// The host's address in `subnet`, which is the first. Guests get the others.
pub fn host_address(subnet: Subnet) -> Ipv4Addr {
    (subnet.ip().to_bits() + 1).into()
}

/// Checks the static addresses on the network at `index`, and allocates the rest if it has DHCP.
pub fn assign_addresses(
    network: &Network,
    subnet: Option<Subnet>,
    index: usize,
    members: &mut [AttachedNic],
) -> Result<()> {
    let Some(subnet) = subnet else { return Ok(()) };
    let name = &network.name.value;
    let range = host_address(subnet).to_bits() + 1..(subnet.ip() | !subnet.mask()).to_bits();
    let mut members = Vec::from_iter(members.iter_mut().filter(|member| member.network == index));
    let mut taken = Vec::from_iter(members.iter().filter_map(|member| member.address));
    for member in &mut members {
        if let Some(Spanned { value, span }) = &member.nic.address {
            if !range.contains(&value.to_bits()) {
                let [first, last] = [range.start, range.end - 1].map(Ipv4Addr::from);
                let remedy = format!(
                    "write one from {first} to {last}, or set `subnet` in [networks.{name}]"
                );
                return Err(span
                    .error(format!("{value} is not an address for a guest in {subnet}"), remedy));
            }
        } else if network.dhcp {
            let first = checksum(member.seed.as_bytes()) >> 1;
            let count = range.len() as u64;
            let mut candidates =
                (0..count).map(|step| Ipv4Addr::from(range.start + low32((first + step) % count)));
            let full = || {
                member.nic.network.span.error(
                    format!("{subnet} has no address left for {}", member.guest.name()),
                    format!("give {name} a larger `subnet`"),
                )
            };
            member.address =
                Some(candidates.find(|address| !taken.contains(address)).ok_or_else(full)?);
            taken.extend(member.address);
        }
    }
    Ok(())
}
