//! From networks as described to the host's [`Plan`]: subnets, addresses and MACs are chosen, and
//! whatever clashes is refused.
//!
//! A choice comes from a hash of names, and moves on if that is taken. So it outlasts rebuilds, other
//! guests' removal from them, and guests added later in the file.

use std::net::Ipv4Addr;

use hardtack_manifest::network::{self as baked, Ip, Mac, Mode, Plan, Subnet, is_host};
use hardtack_manifest::{checksum, limit};
use hardtack_types::{low8, low32};
use zerocopy::FromZeros;

use super::{DEFAULT, Forward, Network, Nic, Syslog, address};
use crate::Result;
use crate::config::Guest;
use crate::config::value::Table;
use crate::error::{Place, Placed, choose_from};

/// The first two bytes of the subnets that are chosen, which few LANs use.
const POOL: [u8; 2] = [10, 174];
const DHCP_CLIENT: u16 = 68;

/// A guest's NIC in the making.
struct Member<'a> {
    guest: &'a Guest,
    nic: &'a Nic,
    network: usize,
    /// What its address and MAC are made from.
    seed: String,
    address: Option<Ipv4Addr>,
}

/// The plan for the `chosen` of `all` the file's guests, unless they need none.
pub fn plan(
    mut networks: Vec<Network>,
    syslog: Option<Syslog>,
    all: &[Guest],
    chosen: &[&Guest],
    file: &Place,
) -> Result<Option<Box<Plan>>> {
    if !networks.iter().any(|network| network.name.value == DEFAULT) {
        let name = Placed { value: DEFAULT.into(), place: file.clone() };
        networks.push(Network::read(name, Table(Vec::new()))?);
    }
    let subnets = subnets(&networks)?;
    let mut members = members(&networks, all)?;
    (0..).zip(&networks).try_for_each(|(index, network)| {
        give_addresses(network, subnets[index], index, &mut members)
    })?;
    let place =
        |member: &Member| chosen.iter().position(|guest| guest.name() == member.guest.name());
    members.retain(|member| place(member).is_some());
    if let Some(extra) = members.get(limit::ALL_NICS) {
        let cause =
            format!("the guests have {} NICs, and the limit is {}", members.len(), limit::ALL_NICS);
        return Err(extra.nic.network.place.error(cause, "remove some"));
    }
    let logged = syslog.as_ref().map(|syslog| syslog_network(syslog, &networks)).transpose()?;

    // A network that nothing uses is left out, and so takes no NIC and no lease.
    let is_used = |index: &usize| {
        Some(*index) == logged || members.iter().any(|member| member.network == *index)
    };
    let used: Vec<_> = (0..networks.len()).filter(is_used).collect();
    let number =
        |network| low8(used.iter().position(|&index| index == network).unwrap_or(0) as u64);
    let (mut plan, mut uplinks) = (Box::new(Plan::new_zeroed()), Vec::new());
    let networks_baked = used.iter().map(|&index| {
        let uplink = join_uplink(&networks[index], &mut uplinks)?;
        let router = members.iter().find(|member| member.network == index && member.nic.router);
        Ok(bake_network(
            &networks[index],
            subnets[index],
            uplink,
            router.and_then(|router| router.address),
        ))
    });
    plan.networks = networks_baked.collect::<Result<_>>()?;
    plan.uplinks = uplinks.iter().map(|members| bake_uplink(members)).collect();
    plan.nics = (members.iter())
        .map(|member| baked::Nic {
            guest: low8(place(member).unwrap_or(0) as u64),
            name: member.guest.name().bytes().collect(),
            network: number(member.network),
            mac: member.mac(),
            per_machine: member.nic.mac.is_none() && networks[member.network].mode == Mode::Bridge,
            address: member.address.map_or(Ip::NONE, Ip::from),
            router: member.nic.router,
        })
        .collect();
    plan.forwards = forwards(&plan, &networks, &members, chosen)?.into_iter().collect();
    if let Some((Syslog { server, .. }, index)) = syslog.zip(logged) {
        let uplink = plan.networks[usize::from(number(index))].uplink;
        let (address, port) = (*server.value.ip(), server.value.port().into());
        if subnets.iter().enumerate().any(|(index, subnet)| {
            used.contains(&index) && subnet.is_some_and(|s| s.contains(address))
        }) {
            let remedy = "name a server beyond the uplink, or a bridged guest";
            return Err(server
                .place
                .error(format!("{address} is in a subnet of the guests'"), remedy));
        }
        plan.uplinks[usize::from(uplink)].has_host = true;
        plan.syslog = baked::Syslog { uplink, server: address.into(), port };
    }
    Ok((!used.is_empty()).then_some(plan))
}

fn find(name: &Placed<String>, networks: &[Network]) -> Result<usize> {
    let names: Vec<_> = networks.iter().map(|network| network.name.value.as_str()).collect();
    names.iter().position(|&known| known == name.value).ok_or_else(|| {
        let remedy =
            format!("add [networks.{}], or {}", name.value, choose_from(&name.value, &names));
        name.place.error(format!("there is no network `{}`", name.value), remedy)
    })
}

fn overlap(one: Subnet, other: Subnet) -> bool {
    one.contains(other.ip()) || other.contains(one.ip())
}

/// Each network's subnet, if the host is to have an address on it.
fn subnets(networks: &[Network]) -> Result<Vec<Option<Subnet>>> {
    let uplinks = networks.iter().filter_map(|network| {
        Some((network.address.as_ref()?.value?, format!("the `address` of {}", network.name.value)))
    });
    let mut taken = Vec::from_iter(uplinks);
    for Network { name, subnet, .. } in networks {
        let Some(Placed { value: subnet, place }) = subnet else { continue };
        if !(8..=30).contains(&subnet.prefix) || !is_host(subnet.ip()) {
            let remedy =
                "write a private subnet with a prefix from 8 to 30, such as \"10.1.0.0/24\"";
            return Err(
                place.error(format!("guests cannot be given addresses in {subnet}"), remedy)
            );
        }
        if let Some((other, owner)) = taken.iter().find(|(other, _)| overlap(*subnet, *other)) {
            return Err(place
                .error(format!("{subnet} overlaps {other}, {owner}"), "choose another `subnet`"));
        }
        taken.push((*subnet, format!("the `subnet` of {}", name.value)));
    }

    let choose = |network: &Network| {
        let Placed { value: name, place } = &network.name;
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
        // Beside a subnet that swallows the pool, there is the same pool in another private block.
        let mut spare = candidates
            .clone()
            .map(|subnet| Subnet::new(Ipv4Addr::new(172, 29, subnet.ip().octets()[2], 0), 24));
        let is_free = |subnet: &Subnet| !taken.iter().any(|(other, _)| overlap(*subnet, *other));
        let found = candidates.find(is_free).or_else(|| spare.find(is_free));
        let found = found.ok_or_else(|| {
            place.error(format!("no subnet is left for {name}"), "give it a `subnet`")
        })?;
        taken.push((found, String::new()));
        Ok(Some(found))
    };
    networks.iter().map(choose).collect()
}

impl Member<'_> {
    fn mac(&self) -> Mac {
        self.nic.mac.as_ref().map_or_else(|| Mac::local(self.seed.as_bytes()), |mac| mac.value)
    }
}

fn members<'a>(networks: &[Network], guests: &'a [Guest]) -> Result<Vec<Member<'a>>> {
    let mut members = Vec::<Member>::new();
    for (guest, nic) in
        guests.iter().flat_map(|guest| guest.nics.iter().map(move |nic| (guest, nic)))
    {
        let network = find(&nic.network, networks)?;
        let peers = || members.iter().filter(|other| other.network == network);
        let nth = peers().filter(|other| other.guest.name() == guest.name()).count();
        let seed = format!("{} {} {nth}", guest.name(), nic.network.value);
        let member = Member {
            guest,
            nic,
            network,
            seed,
            address: nic.address.as_ref().map(|address| address.value),
        };

        let owner =
            peers().find(|other| other.mac() == member.mac()).map(|other| other.guest.name());
        if let Some(owner) = owner.or((member.mac() == Mac::HOST).then_some("the host")) {
            let place = nic.mac.as_ref().map_or(&nic.network.place, |mac| &mac.place);
            return Err(place.error(
                format!("{owner} has the MAC {} already", member.mac()),
                "choose another `mac`",
            ));
        }
        if let Some(Placed { value, place }) = &nic.address
            && let Some(other) = peers().find(|other| other.address == Some(*value))
        {
            return Err(place.error(
                format!("{} has the address {value} already", other.guest.name()),
                "choose another",
            ));
        }
        members.push(member);
    }
    Ok(members)
}

/// The host has a subnet's first address, and guests the others.
fn host_in(subnet: Subnet) -> Ipv4Addr {
    (subnet.ip().to_bits() + 1).into()
}

fn give_addresses(
    network: &Network,
    subnet: Option<Subnet>,
    index: usize,
    members: &mut [Member],
) -> Result<()> {
    let Some(subnet) = subnet else { return Ok(()) };
    let (name, range) = (
        &network.name.value,
        host_in(subnet).to_bits() + 1..(subnet.ip() | !subnet.mask()).to_bits(),
    );
    let mut members = Vec::from_iter(members.iter_mut().filter(|member| member.network == index));
    let mut taken = Vec::from_iter(members.iter().filter_map(|member| member.address));
    for member in &mut members {
        if let Some(Placed { value, place }) = &member.nic.address {
            if !range.contains(&value.to_bits()) {
                let [first, last] = [range.start, range.end - 1].map(Ipv4Addr::from);
                let remedy = format!(
                    "write one from {first} to {last}, or set `subnet` in [networks.{name}]"
                );
                return Err(place
                    .error(format!("{value} is not an address for a guest in {subnet}"), remedy));
            }
        } else if network.dhcp {
            let (first, count) = (checksum(member.seed.as_bytes()) >> 1, range.len() as u64);
            let mut candidates =
                (0..count).map(|step| Ipv4Addr::from(range.start + low32((first + step) % count)));
            let full = || {
                member.nic.network.place.error(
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

/// Adds `network` to those on its NIC and VLAN, and returns which group that is.
fn join_uplink<'a>(network: &'a Network, uplinks: &mut Vec<Vec<&'a Network>>) -> Result<u8> {
    const APART: &str = "or give one another `nic` or `vlan`";
    if network.mode == Mode::Isolated {
        return Ok(0);
    }
    let index = uplinks
        .iter()
        .position(|group| (group[0].nic, group[0].vlan) == (network.nic, network.vlan));
    let index = index.unwrap_or_else(|| {
        uplinks.push(Vec::new());
        uplinks.len() - 1
    });
    for other in &uplinks[index] {
        let both =
            format!("{} and {} are on one NIC and VLAN", other.name.value, network.name.value);
        if (other.mode, network.mode) == (Mode::Bridge, Mode::Bridge) {
            return Err(network
                .name
                .place
                .error(format!("{both}, so they are one bridge"), format!("merge them, {APART}")));
        }
        let address = other.address.as_ref().zip(network.address.as_ref());
        let address =
            address.filter(|(a, b)| (a.value, other.gateway) != (b.value, network.gateway));
        let dns = other.dns.as_ref().zip(network.dns.as_ref()).filter(|(a, b)| a.value != b.value);
        if let Some(place) = address.map(|(_, b)| &b.place).or(dns.map(|(_, b)| &b.place)) {
            let cause = format!("{both}, and differ in `address`, `gateway` or `dns`");
            return Err(place.error(cause, format!("set those for one of them only, {APART}")));
        }
    }
    uplinks[index].push(network);
    Ok(low8(index as u64))
}

fn bake_uplink(group: &[&Network]) -> baked::Uplink {
    let (first, addressed) = (group[0], group.iter().find(|network| network.address.is_some()));
    let address = addressed.and_then(|network| network.address.as_ref()?.value);
    let dns = group.iter().find_map(|network| network.dns.as_ref());
    baked::Uplink {
        name: first.name.value.bytes().collect(),
        choice: first.nic.0,
        key: first.nic.1,
        vlan: first.vlan.into(),
        has_host: addressed.is_some() || group.iter().any(|network| network.mode == Mode::Nat),
        address: address.unwrap_or_else(Subnet::new_zeroed),
        gateway: addressed.and_then(|network| network.gateway).map_or(Ip::NONE, Ip::from),
        dns: dns.map_or_else(FromZeros::new_zeroed, |dns| dns.value),
    }
}

/// Without an uplink, the way out is the network's first router, and `dns` is for the guests.
fn bake_network(
    network: &Network,
    subnet: Option<Subnet>,
    uplink: u8,
    router: Option<Ipv4Addr>,
) -> baked::Network {
    let host = subnet
        .map_or_else(Subnet::new_zeroed, |subnet| Subnet::new(host_in(subnet), subnet.prefix));
    let is_isolated = network.mode == Mode::Isolated;
    let dns = network.dns.as_ref().filter(|dns| is_isolated && !dns.value.is_empty());
    baked::Network {
        name: network.name.value.bytes().collect(),
        mode: network.mode,
        uplink,
        host,
        dhcp: network.dhcp,
        router: if is_isolated { router.map_or(Ip::NONE, Ip::from) } else { host.address },
        dns: dns.map_or_else(|| [host.address].into_iter().collect(), |dns| dns.value),
        mtu: network.mtu.into(),
        allow: network.allow,
    }
}

fn syslog_network(Syslog { server, network }: &Syslog, networks: &[Network]) -> Result<usize> {
    let first = networks.iter().position(|network| network.mode != Mode::Isolated);
    let index = network.as_ref().map(|name| find(name, networks)).transpose()?.or(first);
    index.filter(|&index| networks[index].mode != Mode::Isolated).ok_or_else(|| {
        let place = network.as_ref().map_or(&server.place, |name| &name.place);
        place.error(
            "`syslog` needs a network with an uplink",
            "name one whose `uplink` is \"nat\" or \"bridge\"",
        )
    })
}

/// The index of the NIC that `forward` of `guest` leads to.
fn target(
    forward: &Forward,
    guest: &Guest,
    networks: &[Network],
    members: &[Member],
) -> Result<usize> {
    let (name, named) =
        (guest.name(), forward.network.as_ref().map(|name| find(name, networks)).transpose()?);
    let fits = |member: &Member| {
        let is_behind_nat = networks[member.network].mode == Mode::Nat;
        member.guest.name() == name
            && is_behind_nat
            && named.is_none_or(|named| named == member.network)
    };
    let Some(index) = members.iter().position(fits) else {
        let cause = format!(
            "{name} has no NIC on {} network with NAT to forward to",
            if named.is_some() { "that" } else { "a" }
        );
        return Err(forward
            .place
            .error(cause, "add net = true; a guest on a bridge needs no `forward`"));
    };
    let no_address = || {
        forward.place.error(
            format!("{name} has no known address to forward to"),
            "give its NIC an `address`",
        )
    };
    members[index].address.map(|_| index).ok_or_else(no_address)
}

fn forwards(
    plan: &Plan,
    networks: &[Network],
    members: &[Member],
    guests: &[&Guest],
) -> Result<Vec<baked::Forward>> {
    let uplink = |nic| plan.nic(nic).map(|(_, network)| network.uplink);
    let mut done = Vec::<baked::Forward>::new();
    for (guest, forward) in
        guests.iter().flat_map(|guest| guest.forwards.iter().map(move |forward| (guest, forward)))
    {
        let Forward { ref place, protocol, port, guest_port, from, .. } = *forward;
        let nic = low8(target(forward, guest, networks, members)? as u64);
        let kind = if protocol == address::TCP { "TCP" } else { "UDP" };
        let mut alike = done.iter().filter(|other| other.protocol == protocol);
        if let Some(other) =
            alike.clone().find(|other| other.port == port && uplink(other.nic) == uplink(nic))
        {
            let owner = members[usize::from(other.nic)].guest.name();
            return Err(place.error(
                format!("{kind} port {port} is forwarded to {owner} already"),
                "choose another port",
            ));
        }
        if let Some(other) = alike.find(|other| other.guest_port == guest_port && other.nic == nic)
        {
            let cause = format!(
                "{kind} port {guest_port} of {} is reached by port {} already",
                guest.name(),
                other.port
            );
            return Err(
                place.error(cause, "have the guest listen on a second port, and forward to that")
            );
        }
        if (protocol, port) == (address::UDP, DHCP_CLIENT) {
            return Err(
                place.error("UDP port 68 is the host's DHCP client's", "choose another port")
            );
        }
        if done.len() == limit::FORWARDS {
            return Err(place.error(
                format!("the limit of {} forwards is passed", limit::FORWARDS),
                "remove some, or use a bridge",
            ));
        }
        done.push(baked::Forward {
            nic,
            protocol,
            port: port.into(),
            guest_port: guest_port.into(),
            from,
        });
    }
    Ok(done)
}
