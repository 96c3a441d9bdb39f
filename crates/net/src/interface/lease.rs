//! An uplink's settings, from the appliance file or from DHCP.

use core::fmt;
use core::net::Ipv4Addr;
use core::time::Duration;

use hardtack_manifest::limit;
use hardtack_manifest::network::{BoundedVec, Ip, Subnet};
use hardtack_types::Instant;
use hardtack_types::snapshot::{Archive, Snapshot};
use zerocopy::FromZeros;

use crate::spec::{ethernet, ipv4};

/// The next DNS server is tried once the current one has been silent for this long.
const DNS_TIMEOUT: Duration = Duration::from_secs(2);
/// The most classless routes that are kept, besides the default.
const ROUTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub struct Route {
    pub to: Subnet,
    /// None for addresses that are on the link.
    pub via: Option<Ipv4Addr>,
}

#[derive(Clone)]
pub struct Lease {
    pub address: Subnet,
    pub gateway: Option<Ipv4Addr>,
    routes: heapless::Vec<Route, ROUTES>,
    pub dns: BoundedVec<Ip, { limit::DNS }>,
    pub mtu: u16,
    pub ntp: Option<Ipv4Addr>,
    /// The index of the DNS server in use, and when that was first asked since it last answered.
    resolver: usize,
    unanswered_since: Option<Instant>,
}

impl Lease {
    pub fn new(address: Subnet) -> Self {
        let (routes, dns, mtu) = (heapless::Vec::new(), BoundedVec::new_zeroed(), ethernet::MTU);
        Self {
            address,
            gateway: None,
            routes,
            dns,
            mtu,
            ntp: None,
            resolver: 0,
            unanswered_since: None,
        }
    }

    /// A default route among `routes` overrules the gateway.
    pub fn set_routes(&mut self, routes: impl Iterator<Item = Route>) {
        let mut default = None;
        self.routes.clear();
        for route in routes {
            match route.to.prefix {
                0 => default = default.or(route.via),
                _ => _ = self.routes.push(route),
            }
        }
        self.gateway = default.or(self.gateway);
    }

    pub fn has_settings_of(&self, other: &Self) -> bool {
        (self.address, self.gateway, &self.routes, self.dns, self.mtu, self.ntp)
            == (other.address, other.gateway, &other.routes, other.dns, other.mtu, other.ntp)
    }

    /// The DNS server to ask now.
    pub fn resolver(&mut self, now: Instant) -> Option<Ipv4Addr> {
        if now.since(*self.unanswered_since.get_or_insert(now)) > DNS_TIMEOUT {
            self.resolver = self.resolver.wrapping_add(1).checked_rem(self.dns.len())?;
            self.unanswered_since = Some(now);
        }
        self.dns.get(self.resolver)?.get()
    }

    pub fn note_answer(&mut self) {
        self.unanswered_since = None;
    }

    pub fn next_hop(&self, to: Ipv4Addr) -> Option<Ipv4Addr> {
        let (mut longest, mut hop) = if self.address.contains(to) {
            (self.address.prefix, Some(to))
        } else {
            (0, self.gateway)
        };
        for route in &self.routes {
            if route.to.prefix > longest && route.to.contains(to) {
                (longest, hop) = (route.to.prefix, route.via.or(Some(to)));
            }
        }
        hop
    }

    /// Whether `address` can be a next hop. A router is on the link even if it is off the subnet.
    pub fn is_neighbour(&self, address: Ipv4Addr) -> bool {
        let is_on =
            |route: &Route| route.via.map_or(route.to.contains(address), |via| via == address);
        self.gateway == Some(address)
            || self.address.contains(address)
            || self.routes.iter().any(is_on)
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "address {}", self.address)?;
        for (what, address) in
            [("gateway", self.gateway), ("DNS", self.dns.first().and_then(|ip| ip.get()))]
        {
            match address {
                Some(address) => write!(f, ", {what} {address}")?,
                None => write!(f, ", no {what}")?,
            }
        }
        if self.mtu < ethernet::MTU { write!(f, ", MTU {}", self.mtu) } else { Ok(()) }
    }
}

impl Default for Route {
    fn default() -> Self {
        Self { to: Subnet::new_zeroed(), via: None }
    }
}

fn visit_subnet(subnet: &mut Subnet, archive: &mut Archive) {
    let (address, prefix) = archive.pass((subnet.ip(), subnet.prefix));
    if archive.require(prefix <= 32) {
        *subnet = Subnet::new(address, prefix);
    }
}

impl Snapshot for Route {
    fn visit(&mut self, archive: &mut Archive) {
        visit_subnet(&mut self.to, archive);
        archive.option(&mut self.via, || Ipv4Addr::UNSPECIFIED);
    }
}

impl Snapshot for Lease {
    fn visit(&mut self, archive: &mut Archive) {
        let Self { address, gateway, routes, dns, mtu, ntp, resolver: _, unanswered_since: _ } =
            self;
        visit_subnet(address, archive);
        [gateway, ntp].into_iter().for_each(|it| archive.option(it, || Ipv4Addr::UNSPECIFIED));
        routes.visit(archive);
        let servers = dns.iter().filter_map(|server| Some(server.get()?.to_bits()));
        let servers = archive.pass(servers.collect::<heapless::Vec<u32, { limit::DNS }>>());
        *dns = servers.into_iter().map(|bits| Ipv4Addr::from_bits(bits).into()).collect();
        mtu.visit(archive);
        archive.require((ipv4::MIN_MTU..=ethernet::MTU).contains(mtu));
    }
}
