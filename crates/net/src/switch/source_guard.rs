//! Anti-spoofing: what a guest may send unless it has `router = true`.

use core::fmt;
use core::net::{Ipv4Addr, Ipv6Addr};
use core::time::Duration;

use hardtack_manifest::network::Mac;
use hardtack_types::Instant;
use hardtack_types::snapshot::{Archive, Snapshot};

use crate::dhcp::{BOOT_REPLY, Message, field, kind, option};
use crate::packet::{Body, Packet};
use crate::spec::{Fields, ethernet, ipv6, port, udp};

/// Room for a link-local address, a stable one and a week of temporary ones.
const IPV6_ADDRESSES: usize = 12;
/// Where a datagram for a DHCP server has `chaddr` (RFC 2131, 2).
const DHCP_CLIENT: usize = udp::HEADER + field::CLIENT;

/// Why a guest may not send a frame.
#[derive(Clone, Copy, Debug)]
pub enum Violation {
    Mac(Mac),
    Ipv4(Ipv4Addr),
    Ipv6,
    /// Not even a router may choose its VLAN.
    Tagged,
    Kind(&'static str),
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mac(mac) => write!(f, "it is from {mac}, which is not its `mac`"),
            Self::Ipv4(address) => write!(f, "it is from {address}, which is not its `address`"),
            Self::Ipv6 => f.write_str("it is from another guest's IPv6 address"),
            Self::Tagged => f.write_str("it has a VLAN tag: give the guest a NIC for each VLAN"),
            Self::Kind(kind) => write!(f, "it is {kind}, which takes `router = true`"),
        }
    }
}

/// The source addresses that one guest NIC may use.
pub struct SourceGuard {
    pub mac: Mac,
    fixed: Option<Ipv4Addr>,
    /// The address from snooping another DHCP server's lease, and its expiry.
    leased: Option<(Ipv4Addr, Instant)>,
    /// The IPv6 addresses that it used before any other guest did, most recent first.
    ipv6: [Ipv6Addr; IPV6_ADDRESSES],
}

impl SourceGuard {
    pub fn new(mac: Mac, fixed: Option<Ipv4Addr>) -> Self {
        Self { mac, fixed, leased: None, ipv6: [Ipv6Addr::UNSPECIFIED; _] }
    }

    /// Forgets what it has learned.
    pub fn reset(&mut self) {
        *self = Self::new(self.mac, self.fixed);
    }

    pub fn address(&self, now: Instant) -> Option<Ipv4Addr> {
        self.fixed.or(self.leased.filter(|&(_, until)| now < until).map(|(address, _)| address))
    }

    /// Checks a frame's source. Returns the IPv6 addresses that it claims, which the switch must
    /// check against the other ports.
    pub fn check(&self, packet: &Packet, now: Instant) -> Result<[Option<Ipv6Addr>; 2], Violation> {
        let own_mac = |mac| if mac == self.mac { Ok(()) } else { Err(Violation::Mac(mac)) };
        let own_ip = |address: Ipv4Addr, may_have_none: bool| {
            let own =
                Some(address) == self.address(now) || may_have_none && address.is_unspecified();
            if own { Ok([None; 2]) } else { Err(Violation::Ipv4(address)) }
        };
        own_mac(packet.source())?;
        match packet.body {
            Body::Arp(arp) => own_mac(arp.sender.0).and_then(|()| own_ip(arp.sender.1, true)),
            Body::Ipv4(inner) => {
                let [source, _] = packet.ipv4_addresses();
                match (inner.protocol, packet.ports()) {
                    (Some(udp::PROTOCOL), [port::DHCP_SERVER, _] | [_, port::DHCP_CLIENT]) => {
                        Err(Violation::Kind("a DHCP server's"))
                    }
                    // A request with another client's MAC would change or end that client's lease.
                    (Some(udp::PROTOCOL), [_, port::DHCP_SERVER]) => {
                        own_mac(Mac(packet.transport().field(DHCP_CLIENT)))
                            .and_then(|()| own_ip(source, true))
                    }
                    _ => own_ip(source, false),
                }
            }
            Body::Ipv6(inner) => {
                let header = packet.transport();
                let target = match (inner.protocol, header.byte(0), packet.ports()) {
                    (Some(ipv6::ICMP), ipv6::ROUTER_ADVERTISEMENT | ipv6::REDIRECT, _)
                    | (Some(udp::PROTOCOL), _, [port::DHCP6_SERVER, _]) => {
                        return Err(Violation::Kind("an IPv6 router's"));
                    }
                    (Some(ipv6::ICMP), ipv6::NEIGHBOUR_ADVERTISEMENT, _) => {
                        header.field(ipv6::TARGET)
                    }
                    _ => [0; 16],
                };
                let claims = [packet.ip().field(ipv6::SOURCE), target].map(Ipv6Addr::from);
                Ok(claims.map(|address| (!address.is_unspecified()).then_some(address)))
            }
            // LLC can carry IP past the checks above.
            Body::Other if packet.bytes.word(ethernet::TYPE) < ethernet::FIRST_TYPE => {
                Err(Violation::Kind("an LLC frame"))
            }
            Body::Other => Ok([None; 2]),
        }
    }

    pub fn holds(&self, address: Ipv6Addr) -> bool {
        self.ipv6.contains(&address)
    }

    /// Moves `address` to the front, evicting the least recently used one if necessary.
    pub fn claim(&mut self, address: Ipv6Addr) {
        let mut carried = address;
        for slot in &mut self.ipv6 {
            carried = core::mem::replace(slot, carried);
            if carried == address {
                break;
            }
        }
    }

    pub fn set_lease(&mut self, lease: &SnoopedLease, now: Instant) {
        self.leased = Some((lease.address, now.after(lease.time)));
    }
}

impl Snapshot for SourceGuard {
    fn visit(&mut self, archive: &mut Archive) {
        let Self { mac: _, fixed: _, leased, ipv6 } = self;
        archive.option(leased, || (Ipv4Addr::UNSPECIFIED, Instant::ZERO));
        ipv6.visit(archive);
    }
}

/// A lease that was seen in a DHCP server's ACK.
pub struct SnoopedLease {
    pub client: Mac,
    pub address: Ipv4Addr,
    time: Duration,
}

impl SnoopedLease {
    pub fn in_packet(packet: &Packet) -> Option<Self> {
        let ([_, port::DHCP_CLIENT], data) = packet.datagram()? else { return None };
        let ack = Message::parse(data, BOOT_REPLY)?;
        let address = ack.address(field::YOUR_ADDRESS)?;
        let seconds = ack.get(option::LEASE_TIME).map_or(u32::MAX, u32::from_be_bytes);
        let lease =
            Self { client: ack.client(), address, time: Duration::from_secs(seconds.into()) };
        // BOOTP replies have no message type.
        ack.kind().is_none_or(|kind| kind == kind::ACK).then_some(lease)
    }
}
