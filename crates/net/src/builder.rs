//! Builds the frames that the host itself sends.

use core::net::Ipv4Addr;

use hardtack_manifest::network::{Mac, is_host};
use hardtack_types::{low8, low16};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, Ipv4Packet, Ipv4Repr, checksum,
};

use crate::Offload;
use crate::gateway::tcp::Segment;
use crate::nat::rewrite::is_error;
use crate::offload::final_checksum;
use crate::packet::{Body, Packet, pseudo_header};
use crate::spec::{Fields, ethernet, icmp, ipv4, ipv6, tcp, udp};

/// The longest packet built here: the minimum MTU of IPv6.
const MAX_PACKET: usize = 1280;
const HOP_LIMIT: u8 = 64;
/// An ICMP error quotes what fits in 576 bytes (RFC 1812, 4.3.2.3).
const MAX_QUOTE: usize = 576 - ipv4::HEADER - icmp::HEADER;

/// A packet's source or destination: its MAC and its IPv4 address.
pub type MacIp = (Mac, Ipv4Addr);

/// A frame of the host's own, built on the stack.
pub struct PacketBuilder {
    offload: Offload,
    bytes: heapless::Vec<u8, { ethernet::HEADER + MAX_PACKET }>,
}

impl PacketBuilder {
    /// A part that does not fit is left out, and [`packet`](Self::packet) then returns `None`.
    fn new(from: Mac, to: Mac, kind: u16, header: &[u8], parts: &[&[u8]]) -> Self {
        let mut bytes = heapless::Vec::new();
        for part in [&to.0[..], &from.0, &kind.to_be_bytes(), header].iter().chain(parts) {
            let _fits = bytes.extend_from_slice(part);
        }
        Self { offload: Offload::default(), bytes }
    }

    /// An ARP request if `to` has the broadcast MAC, and otherwise a reply.
    pub fn arp(from: MacIp, to: MacIp) -> Self {
        let is_request = to.0 == Mac::BROADCAST;
        let mut body = [0; 28];
        ArpRepr::EthernetIpv4 {
            operation: if is_request { ArpOperation::Request } else { ArpOperation::Reply },
            source_hardware_addr: EthernetAddress(from.0.0),
            source_protocol_addr: from.1,
            target_hardware_addr: EthernetAddress(if is_request { [0; 6] } else { to.0.0 }),
            target_protocol_addr: to.1,
        }
        .emit(&mut ArpPacket::new_unchecked(&mut body));
        Self::new(from.0, to.0, ethernet::ARP, &body, &[])
    }

    fn ipv4(from: MacIp, to: MacIp, protocol: u8, parts: [&[u8]; 2]) -> Self {
        let mut header = [0; ipv4::HEADER];
        Ipv4Repr {
            src_addr: from.1,
            dst_addr: to.1,
            next_header: protocol.into(),
            payload_len: parts.iter().map(|part| part.len()).sum(),
            hop_limit: HOP_LIMIT,
        }
        .emit(&mut Ipv4Packet::new_unchecked(&mut header), &ChecksumCapabilities::default());
        Self::new(from.0, to.0, ethernet::IPV4, &header, &parts)
    }

    pub fn udp(from: MacIp, to: MacIp, [source, destination]: [u16; 2], data: &[u8]) -> Self {
        let len = udp::HEADER.saturating_add(data.len());
        let addresses = [from.1.octets(), to.1.octets()];
        let pseudo = pseudo_header(addresses.as_flattened(), udp::PROTOCOL, len);
        let len = u16::try_from(len).unwrap_or(0);
        let sum = checksum::combine(&[pseudo, source, destination, len, checksum::data(data)]);
        let header = [source, destination, len, final_checksum(sum)].map(u16::to_be_bytes);
        Self::ipv4(from, to, udp::PROTOCOL, [header.as_flattened(), data])
    }

    pub fn tcp(from: MacIp, to: MacIp, ports: [u16; 2], segment: &Segment) -> Self {
        let Segment { sequence, ack, flags, window, data } = *segment;
        let mut header = [0; tcp::HEADER];
        header.set_word(udp::SOURCE, ports[0]);
        header.set_word(udp::DESTINATION, ports[1]);
        header.set(tcp::SEQUENCE, sequence.to_be_bytes());
        header.set(tcp::ACKNOWLEDGEMENT, ack.to_be_bytes());
        header.set(tcp::DATA_OFFSET, [low8(tcp::HEADER as u64) << 2, flags]);
        header.set_word(tcp::WINDOW, window);
        let addresses = [from.1.octets(), to.1.octets()];
        let len = tcp::HEADER.saturating_add(data.len());
        let pseudo = pseudo_header(addresses.as_flattened(), tcp::PROTOCOL, len);
        let sum = checksum::combine(&[pseudo, checksum::data(&header), checksum::data(data)]);
        header.set_word(tcp::CHECKSUM, !sum);
        Self::ipv4(from, to, tcp::PROTOCOL, [&header, data])
    }

    /// The ICMP `error` (type and code) from `here` to the sender of an IPv4 `packet`, unless RFC
    /// 1812, 4.3.2.7 forbids one. `mtu` is zero except for "fragmentation needed".
    pub fn error(here: MacIp, error: [u8; 2], mtu: u16, packet: &Packet) -> Option<Self> {
        let [sender, destination] = packet.ipv4_addresses();
        let is_allowed = matches!(packet.body, Body::Ipv4(inner) if inner.protocol.is_some())
            && !is_error(packet.ip())
            && is_host(sender)
            && !(destination.is_multicast() || destination.is_broadcast());
        let quote = packet.ip().get(..MAX_QUOTE).unwrap_or(packet.ip());
        let sum = !checksum::combine(&[u16::from_be_bytes(error), mtu, checksum::data(quote)]);
        let header = [error, sum.to_be_bytes(), [0; 2], mtu.to_be_bytes()];
        let to = (packet.source(), sender);
        is_allowed.then(|| Self::ipv4(here, to, icmp::PROTOCOL, [header.as_flattened(), quote]))
    }

    /// The ICMP or ICMPv6 error for a `packet` that exceeds `mtu`. A bridge has no address, so it
    /// uses the packet's destination as the error's source, as Linux's tunnels do.
    pub fn too_big(gateway: Option<Ipv4Addr>, mtu: u16, packet: &Packet) -> Option<Self> {
        let Body::Ipv6(inner) = packet.body else {
            let [_, destination] = packet.ipv4_addresses();
            let here = (packet.destination(), gateway.unwrap_or(destination));
            return Self::error(here, [icmp::UNREACHABLE, icmp::FRAGMENTATION_NEEDED], mtu, packet);
        };
        // RFC 4443, 2.4 and 3.2.
        let is_error =
            inner.protocol == Some(ipv6::ICMP) && packet.transport().byte(0) < ipv6::FIRST_QUERY;
        let quote =
            packet.ip().get(..MAX_PACKET - ipv6::HEADER - icmp::HEADER).filter(|_| !is_error)?;
        let addresses = [ipv6::DESTINATION, ipv6::SOURCE].map(|at| packet.ip().field::<16>(at));
        let (kind, len) = (u16::from(ipv6::TOO_BIG) << 8, MAX_PACKET - ipv6::HEADER);
        let pseudo = pseudo_header(addresses.as_flattened(), ipv6::ICMP, len);
        let sum = !checksum::combine(&[pseudo, kind, mtu, checksum::data(quote)]);
        let header =
            [[6 << 4, 0], [0; 2], low16(len as u64).to_be_bytes(), [ipv6::ICMP, HOP_LIMIT]];
        let message = [kind, sum, 0, mtu].map(u16::to_be_bytes);
        let parts = [addresses.as_flattened(), message.as_flattened(), quote];
        let (from, to) = (packet.destination(), packet.source());
        Some(Self::new(from, to, ethernet::IPV6, header.as_flattened(), &parts))
    }

    pub fn packet(&mut self) -> Option<Packet<'_>> {
        Packet::new(&mut self.offload, &mut self.bytes)
    }
}
