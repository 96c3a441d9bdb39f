//! Turns the parsed networks into the host's [`Plan`], and refuses conflicts between them.

use std::net::Ipv4Addr;
use std::ops::Deref;

use hardtack_manifest::limit;
use hardtack_manifest::network::{self as baked, Ip, Mode, Plan, Subnet, Trailer};
use hardtack_types::low8;
use zerocopy::{FromZeros, IntoBytes};

use super::allocate::{AttachedNic, assign_addresses, host_address, members, subnets};
use super::servers::{Servers, has_lease};
use super::{DEFAULT, DriverGuest, Network, driver, forward, warnings};
use crate::Result;
use crate::config::Guest;
use crate::config::value::Table;
use crate::error::{SourceSpan, Spanned};

/// What the networks' section of the payload holds.
pub struct Section {
    plan: Box<Plan>,
    pub(in crate::config) trailer: Trailer,
    /// They follow the chosen guests, in this order.
    pub(in crate::config) driver_guests: Vec<DriverGuest>,
}

impl Section {
    /// Whether the host itself drives the NIC of any uplink.
    pub fn has_host_uplink(&self) -> bool {
        (0..self.uplinks.len()).any(|uplink| self.trailer.driver_guest(uplink).is_none())
    }

    /// The servers that the host sends to.
    pub fn servers(&self) -> impl Iterator<Item = baked::Server> {
        let Trailer { syslog, metrics, ntp, .. } = self.trailer;
        let baked::Syslog { uplink, server, port } = self.syslog;
        let address = server.get().map_or([0; 4], |address| address.octets());
        [baked::Server { uplink, port, address, ..syslog }, metrics, ntp]
            .into_iter()
            .filter(|it| it.port != 0)
    }

    /// Whether the appliance has asked for a time server.
    pub fn awaits_date(&self) -> bool {
        self.trailer.awaits_date != 0
    }

    /// The features that the host needs as its servers' client.
    pub fn client_features(&self) -> impl Iterator<Item = &'static str> {
        let wanted = [
            ("metrics", self.trailer.metrics.port != 0),
            ("ntp", self.awaits_date() || self.trailer.no_ntp == 0 && has_lease(self)),
            ("resolver", self.servers().any(|server| server.name().is_some())),
        ];
        wanted.into_iter().filter_map(|(feature, is_wanted)| is_wanted.then_some(feature))
    }

    /// Serializes the plan, and then the trailer unless that has only defaults.
    pub fn to_bytes(&self) -> Vec<u8> {
        let trailer = if self.trailer == Trailer::ABSENT { &[] } else { self.trailer.as_bytes() };
        [self.plan.as_bytes(), trailer].concat()
    }
}

impl Deref for Section {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

/// Plans the networks of the `chosen` guests, or returns `None` if no network is used. Addresses
/// are assigned over `all` the file's guests, so that the choice does not change them.
pub fn plan(
    mut networks: Vec<Network>,
    servers: &Servers,
    all: &[Guest],
    chosen: &[&Guest],
    file: &SourceSpan,
) -> Result<Option<Section>> {
    let declared = networks.len();
    if !networks.iter().any(|network| network.name.value == DEFAULT) {
        let name = Spanned { value: DEFAULT.into(), span: file.clone() };
        networks.push(Network::read(name, Table(Vec::new()))?);
    }
    let subnets = subnets(&networks)?;
    let mut members = members(&networks, all)?;
    for (index, network) in networks.iter().enumerate() {
        assign_addresses(network, subnets[index], index, &mut members)?;
    }
    let to_servers =
        servers.all.iter().map(|it| it.network(&networks)).collect::<Result<Vec<_>>>()?;
    for (index, network) in networks[..declared].iter().enumerate() {
        let has_guests = members.iter().any(|member| member.network == index);
        warnings::check_network(network, has_guests, to_servers.contains(&index));
        warnings::check_allow(network, networks.iter().zip(subnets.iter().copied()));
    }
    let guest_index =
        |member: &AttachedNic| chosen.iter().position(|guest| guest.name() == member.guest.name());
    members.retain(|member| guest_index(member).is_some());
    if let Some(extra) = members.get(limit::ALL_NICS) {
        let cause =
            format!("the guests have {} NICs, and the limit is {}", members.len(), limit::ALL_NICS);
        return Err(extra.nic.network.span.error(cause, "remove some"));
    }

    // An unused network is left out, and so takes no NIC and no DHCP lease.
    let is_used = |index: &usize| {
        to_servers.contains(index) || members.iter().any(|member| member.network == *index)
    };
    let used: Vec<_> = (0..networks.len()).filter(is_used).collect();
    let number =
        |network| low8(used.iter().position(|&index| index == network).unwrap_or(0) as u64);
    let mut plan = Box::new(Plan::new_zeroed());
    let mut uplinks = Vec::new();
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
            guest: low8(guest_index(member).unwrap_or(0) as u64),
            name: member.guest.name().bytes().collect(),
            network: number(member.network),
            mac: member.mac(),
            per_machine: member.nic.mac.is_none() && networks[member.network].mode == Mode::Bridge,
            address: member.address.map_or(Ip::NONE, Ip::from),
            router: member.nic.router,
        })
        .collect();
    let mut trailer = Trailer::ABSENT;
    trailer.updater =
        chosen.iter().position(|it| it.is_updater).map_or(0, |index| low8(index as u64 + 1));
    forward::bake(&mut plan, &mut trailer, &networks, &members, chosen)?;
    let uplink_of = |&index: &usize| plan.networks[usize::from(number(index))].uplink;
    servers.bake(&Vec::from_iter(to_servers.iter().map(uplink_of)), &mut plan, &mut trailer)?;
    for ((group, uplink), no_ping) in uplinks.iter().zip(&*plan.uplinks).zip(&mut trailer.no_ping) {
        let mut pings = group.iter().filter_map(|network| network.ping.as_ref());
        *no_ping = pings.any(|ping| !ping.value).into();
        group.iter().for_each(|network| warnings::check_uplink(network, uplink));
    }
    let mut driver_guests = driver::guests(&networks)?;
    let drives = |guest: &DriverGuest, uplink: &[&Network]| {
        uplink[0].driven_nic() == Some(guest.driver.nic.value)
    };
    driver_guests.retain(|guest| uplinks.iter().any(|uplink| drives(guest, uplink)));
    for (uplink, number) in uplinks.iter().zip(&mut trailer.driver_guests) {
        let index = driver_guests.iter().position(|guest| drives(guest, uplink));
        *number = index.map_or(0, |index| low8((chosen.len() + index + 1) as u64));
    }
    Ok((!used.is_empty()).then_some(Section { plan, trailer, driver_guests }))
}

/// Adds `network` to the group of networks that share its NIC and VLAN, and returns that group's
/// index.
fn join_uplink<'a>(network: &'a Network, uplinks: &mut Vec<Vec<&'a Network>>) -> Result<u8> {
    const APART: &str = "or give one another `nic` or `vlan`";
    if network.mode == Mode::Isolated {
        return Ok(0);
    }
    let lan = |network: &Network| (network.nic, network.driven_nic(), network.vlan);
    let index = uplinks.iter().position(|group| lan(group[0]) == lan(network));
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
                .span
                .error(format!("{both}, so they are one bridge"), format!("merge them, {APART}")));
        }
        let address = other.address.as_ref().zip(network.address.as_ref());
        let address =
            address.filter(|(a, b)| (a.value, other.gateway) != (b.value, network.gateway));
        let dns = other.dns.as_ref().zip(network.dns.as_ref()).filter(|(a, b)| a.value != b.value);
        let ping = other.ping.as_ref().zip(network.ping.as_ref());
        let ping = ping.filter(|(a, b)| a.value != b.value).map(|(_, b)| &b.span);
        if let Some(span) = address.map(|(_, b)| &b.span).or(dns.map(|(_, b)| &b.span)).or(ping) {
            let cause = format!("{both}, and differ in `address`, `gateway`, `dns` or `ping`");
            return Err(span.error(cause, format!("set those for one of them only, {APART}")));
        }
    }
    uplinks[index].push(network);
    Ok(low8(index as u64))
}

fn bake_uplink(group: &[&Network]) -> baked::Uplink {
    let first = group[0];
    let addressed = group.iter().find(|network| network.address.is_some());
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

/// On a network with no uplink, the gateway is the first guest that is a `router`, and `dns` is
/// handed to the guests.
fn bake_network(
    network: &Network,
    subnet: Option<Subnet>,
    uplink: u8,
    router: Option<Ipv4Addr>,
) -> baked::Network {
    let host = subnet
        .map_or_else(Subnet::new_zeroed, |subnet| Subnet::new(host_address(subnet), subnet.prefix));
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
        allow: network.allow.as_ref().map_or_else(FromZeros::new_zeroed, |allow| allow.value),
    }
}
