//! A validated frame, with its offloads. Every frame enters the switch through here.

use core::net::Ipv4Addr;

use hardtack_manifest::network::Mac;
use hardtack_types::low16;
use smoltcp::wire::{ArpPacket, ArpRepr, Ipv4Packet, TcpPacket, UdpPacket, checksum};
use zerocopy::FromBytes;

use crate::Offload;
use crate::offload::MAX_HEADERS;
use crate::spec::{Fields, ethernet, icmp, ipv4, ipv6, port, tcp, udp};

/// More IPv6 extension headers than any real packet has.
const MAX_EXTENSIONS: usize = 8;

/// A frame with no VLAN tag, no padding after its IP packet, and headers that are all there.
pub struct Packet<'a> {
    pub offload: &'a mut Offload,
    pub bytes: &'a mut [u8],
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    Arp(Arp),
    Ipv4(Transport),
    Ipv6(Transport),
    Other,
}

#[derive(Clone, Copy)]
pub struct Arp {
    pub is_request: bool,
    pub sender: (Mac, Ipv4Addr),
    pub target: Ipv4Addr,
}

/// What an IP packet carries.
#[derive(Clone, Copy)]
pub struct Transport {
    /// `None` in all fragments but the first.
    pub protocol: Option<u8>,
    /// Where in the frame it starts.
    pub at: usize,
    pub is_fragment: bool,
}

/// Sets the checksum of the IPv4 header that `ip` starts with.
pub fn set_ipv4_checksum(ip: &mut [u8]) {
    ip.set_word(ipv4::CHECKSUM, 0);
    let sum = checksum::data(ip.get(..header_len(ip)).unwrap_or_default());
    ip.set_word(ipv4::CHECKSUM, !sum);
}

/// The length of the IPv4 header that `ip` starts with.
pub fn header_len(ip: &[u8]) -> usize {
    usize::from(ip.byte(0) & 0xf) << 2
}

/// The sum of a pseudo-header, whose two addresses are `addresses`.
pub fn pseudo_header(addresses: &[u8], protocol: u8, len: usize) -> u16 {
    checksum::combine(&[checksum::data(addresses), protocol.into(), low16(len as u64)])
}

impl<'a> Packet<'a> {
    /// Validates a channel's record: an [`Offload`] and the frame after it.
    pub fn of_record(record: &'a mut [u8]) -> Option<Self> {
        let (offload, frame) = Offload::mut_from_prefix(record).ok()?;
        Self::new(offload, frame)
    }

    /// Validates a frame, and rewrites `offload` in canonical form.
    pub fn new(offload: &'a mut Offload, frame: &'a mut [u8]) -> Option<Self> {
        let payload = frame.get(ethernet::HEADER..)?;
        let (body, len) = match frame.word(ethernet::TYPE) {
            ethernet::ARP => (Body::Arp(arp(payload)?), payload.len()),
            ethernet::IPV4 => ipv4(payload).map(|(inner, len)| (Body::Ipv4(inner), len))?,
            ethernet::IPV6 => ipv6(payload).map(|(inner, len)| (Body::Ipv6(inner), len))?,
            _ => (Body::Other, payload.len()),
        };
        let bytes = frame.get_mut(..len.checked_add(ethernet::HEADER)?)?;
        let mut packet = Self { offload, bytes, body };
        if !packet.source().is_station() || !packet.has_transport_header() {
            return None;
        }
        *packet.offload = match (packet.offload.is_gso(), packet.offload.is_partial()) {
            (false, false) => Offload::finished(packet.offload.flags & Offload::VERIFIED != 0),
            (false, true) => packet.checked_checksum()?,
            (true, _) => packet.checked_gso()?,
        };
        Some(packet)
    }

    fn has_transport_header(&self) -> bool {
        let (Body::Ipv4(inner) | Body::Ipv6(inner)) = self.body else { return true };
        let header = self.transport();
        match (inner.protocol, inner.is_fragment) {
            (Some(tcp::PROTOCOL), false) => TcpPacket::new_checked(header).is_ok(),
            (Some(udp::PROTOCOL), false) => UdpPacket::new_checked(header).is_ok(),
            (Some(icmp::PROTOCOL | ipv6::ICMP), _) | (Some(_), true) => {
                header.len() >= icmp::HEADER
            }
            _ => true,
        }
    }

    /// Validates a checksum offload. The checksum field must lie beyond all that the switch
    /// inspects, or completing it would change headers that have already been checked.
    fn checked_checksum(&self) -> Option<Offload> {
        let (start, offset) =
            (self.offload.csum_start.get().into(), self.offload.csum_offset.get().into());
        let valid = match self.body {
            Body::Arp(_) => false,
            Body::Other => start >= ethernet::HEADER,
            Body::Ipv4(inner) | Body::Ipv6(inner) => match (inner.protocol, start == inner.at) {
                (Some(tcp::PROTOCOL), is_own) => is_own && offset == tcp::CHECKSUM,
                (Some(icmp::PROTOCOL | ipv6::ICMP), is_own) => is_own && offset == icmp::CHECKSUM,
                (Some(udp::PROTOCOL), true) => offset == udp::CHECKSUM,
                // A tunnel's inner packet.
                (Some(udp::PROTOCOL), false) => {
                    start >= inner.at.saturating_add(udp::HEADER)
                        && !matches!(self.ports(), [_, port::DHCP_SERVER])
                }
                _ => start >= inner.at,
            },
        };
        let fits = self.bytes.tail(start).tail(offset).len() >= size_of::<u16>();
        (valid && fits).then(|| Offload::partial(start, offset))
    }

    /// Validates a GSO request, and stores the pseudo-header's sum in the TCP header.
    fn checked_gso(&mut self) -> Option<Offload> {
        const IPV6: usize = ethernet::HEADER + ipv6::HEADER;
        let Offload { flags, gso_type, gso_size, .. } = *self.offload;
        let (inner, addresses) = match (self.body, gso_type) {
            (Body::Ipv4(inner), Offload::GSO_TCPV4) => {
                (inner, self.ip().get(ipv4::SOURCE..ipv4::HEADER))
            }
            (Body::Ipv6(inner), Offload::GSO_TCPV6) => {
                (inner, self.ip().get(ipv6::SOURCE..ipv6::HEADER).filter(|_| inner.at == IPV6))
            }
            _ => return None,
        };
        let tcp = TcpPacket::new_checked(self.transport()).ok()?;
        let hdr_len = inner.at.checked_add(tcp.header_len().into())?;
        let valid = inner.protocol == Some(tcp::PROTOCOL)
            && !inner.is_fragment
            && gso_size != 0
            && hdr_len <= MAX_HEADERS
            && flags & (Offload::PARTIAL | Offload::VERIFIED) != 0;
        // A NIC that has coalesced segments (LRO) leaves no pseudo-header sum, and drivers differ
        // on the length in it. With extension headers, only the sender knows the final destination.
        let sum = match addresses {
            Some(addresses) => pseudo_header(addresses, tcp::PROTOCOL, self.transport().len()),
            None if flags & Offload::PARTIAL != 0 => tcp.checksum(),
            None => return None,
        };
        valid.then_some(())?;
        self.bytes.tail_mut(inner.at).set_word(tcp::CHECKSUM, sum);
        let whole = Offload::partial(inner.at, tcp::CHECKSUM);
        let is_long = self.bytes.tail(hdr_len).len() > gso_size.get().into();
        let hdr_len = low16(hdr_len as u64).into();
        Some(if is_long { Offload { gso_type, hdr_len, gso_size, ..whole } } else { whole })
    }

    /// The length of its longest IP packet on the wire, after segmentation.
    pub fn max_len(&self) -> usize {
        let Offload { gso_type, hdr_len, gso_size, .. } = *self.offload;
        let frame_len = usize::from(hdr_len.get()).saturating_add(gso_size.get().into());
        (if gso_type == Offload::GSO_NONE { self.bytes.len() } else { frame_len })
            .saturating_sub(ethernet::HEADER)
    }

    pub fn source(&self) -> Mac {
        Mac(self.bytes.field(ethernet::SOURCE))
    }

    pub fn destination(&self) -> Mac {
        Mac(self.bytes.field(ethernet::DESTINATION))
    }

    /// Sets the source and destination MACs, for the next hop.
    pub fn set_macs(&mut self, from: Mac, to: Mac) {
        self.bytes.set(ethernet::SOURCE, from.0);
        self.bytes.set(ethernet::DESTINATION, to.0);
    }

    /// From the IP header on.
    pub fn ip(&self) -> &[u8] {
        self.bytes.tail(ethernet::HEADER)
    }

    /// Whether it still has a VLAN tag.
    pub fn is_tagged(&self) -> bool {
        ethernet::TAGS.contains(&self.bytes.word(ethernet::TYPE))
    }

    pub fn is_ipv4_fragment(&self) -> bool {
        matches!(self.body, Body::Ipv4(Transport { is_fragment: true, .. }))
    }

    /// Whether it is an ICMP echo request, or the start of one.
    pub fn is_echo(&self) -> bool {
        matches!(self.body, Body::Ipv4(Transport { protocol: Some(icmp::PROTOCOL), .. }))
            && self.transport().byte(0) == icmp::ECHO
    }

    /// The source and destination of an IPv4 packet.
    pub fn ipv4_addresses(&self) -> [Ipv4Addr; 2] {
        [ipv4::SOURCE, ipv4::DESTINATION].map(|at| self.ip().field(at).into())
    }

    /// From the transport header on.
    pub fn transport(&self) -> &[u8] {
        let (Body::Ipv4(inner) | Body::Ipv6(inner)) = self.body else { return &[] };
        self.bytes.tail(inner.at)
    }

    /// The source and destination ports of TCP or UDP.
    pub fn ports(&self) -> [u16; 2] {
        [udp::SOURCE, udp::DESTINATION].map(|at| self.transport().word(at))
    }

    fn is_whole_udp(&self) -> bool {
        let Body::Ipv4(Transport { protocol, is_fragment, .. }) = self.body else { return false };
        protocol == Some(udp::PROTOCOL) && !is_fragment
    }

    /// Whether it is a whole UDP datagram over IPv4, for `port`.
    pub fn is_datagram_for(&self, port: u16) -> bool {
        self.is_whole_udp() && self.transport().word(udp::DESTINATION) == port
    }

    /// The ports and data of a whole UDP datagram over IPv4.
    pub fn datagram(&self) -> Option<([u16; 2], &[u8])> {
        let header = self.is_whole_udp().then(|| self.transport())?;
        Some((self.ports(), header.get(udp::HEADER..header.word(udp::LENGTH).into())?))
    }
}

fn arp(payload: &[u8]) -> Option<Arp> {
    let repr = ArpRepr::parse(&ArpPacket::new_checked(payload).ok()?).ok()?;
    let ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr,
        source_protocol_addr,
        target_protocol_addr: target,
        ..
    } = repr
    else {
        return None;
    };
    let is_request = operation == smoltcp::wire::ArpOperation::Request;
    Some(Arp { is_request, sender: (Mac(source_hardware_addr.0), source_protocol_addr), target })
}

fn ipv4(payload: &[u8]) -> Option<(Transport, usize)> {
    let ip = Ipv4Packet::new_checked(payload).ok()?;
    let inner = Transport {
        protocol: (ip.frag_offset() == 0).then(|| ip.next_header().into()),
        at: ethernet::HEADER.checked_add(ip.header_len().into())?,
        is_fragment: ip.more_frags() || ip.frag_offset() != 0,
    };
    (ip.version() == 4 && ip.verify_checksum()).then_some((inner, ip.total_len().into()))
}

fn ipv6(payload: &[u8]) -> Option<(Transport, usize)> {
    let ip = payload.get(..ipv6::HEADER.checked_add(payload.word(ipv6::LENGTH).into())?)?;
    let (mut next, mut at, mut is_fragment) = (Some(ip.byte(ipv6::NEXT)), ipv6::HEADER, false);
    for _ in 0..MAX_EXTENSIONS {
        let header = ip.get(at..).filter(|_| ip.byte(0) >> 4 == 6)?;
        let units = usize::from(header.byte(1));
        let len = match next {
            Some(ipv6::HOP_BY_HOP | ipv6::ROUTING | ipv6::OPTIONS) => units.wrapping_add(1) << 3,
            Some(ipv6::AUTHENTICATION) => units.wrapping_add(2) << 2,
            Some(ipv6::FRAGMENT) => 8,
            protocol => {
                let at = at.checked_add(ethernet::HEADER)?;
                return Some((Transport { protocol, at, is_fragment }, ip.len()));
            }
        };
        let splits = next == Some(ipv6::FRAGMENT);
        let is_later = splits && header.word(2) & ipv6::FRAGMENT_OFFSET != 0;
        is_fragment |= splits;
        (next, at) = ((!is_later).then(|| header.byte(0)), at.checked_add(len)?);
    }
    None
}
