//! The frames that the host writes itself.

use core::net::Ipv4Addr;

use hardtack_manifest::network::Mac;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, Ipv4Packet, Ipv4Repr, checksum,
};

use crate::Offload;
use crate::offload::conclude;
use crate::packet::{Packet, pseudo_header};
use crate::spec::{ethernet, icmp, ipv4, udp};

/// The longest packet, which every network's MTU allows.
const LONGEST: usize = 1280;
const HOP_LIMIT: u8 = 64;
/// An ICMP error quotes what fits in 576 bytes (RFC 1812, 4.3.2.3).
const QUOTE: usize = 576 - ipv4::HEADER - icmp::HEADER;

/// One end of a packet, on this link and on the Internet.
pub type End = (Mac, Ipv4Addr);

pub struct Draft {
    offload: Offload,
    bytes: heapless::Vec<u8, { ethernet::HEADER + LONGEST }>,
}

impl Draft {
    /// What does not fit is left out, and [`packet`](Self::packet) then refuses it.
    fn new(from: Mac, to: Mac, kind: u16, header: &[u8], parts: &[&[u8]]) -> Self {
        let mut bytes = heapless::Vec::new();
        for part in [&to.0[..], &from.0, &kind.to_be_bytes(), header].iter().chain(parts) {
            let _fits = bytes.extend_from_slice(part);
        }
        Self { offload: Offload::default(), bytes }
    }

    /// A request if `to` has the broadcast MAC, and else a reply.
    pub fn arp(from: End, to: End) -> Self {
        let asks = to.0 == Mac::BROADCAST;
        let mut body = [0; 28];
        ArpRepr::EthernetIpv4 {
            operation: if asks { ArpOperation::Request } else { ArpOperation::Reply },
            source_hardware_addr: EthernetAddress(from.0.0),
            source_protocol_addr: from.1,
            target_hardware_addr: EthernetAddress(if asks { [0; 6] } else { to.0.0 }),
            target_protocol_addr: to.1,
        }
        .emit(&mut ArpPacket::new_unchecked(&mut body));
        Self::new(from.0, to.0, ethernet::ARP, &body, &[])
    }

    fn ipv4(from: End, to: End, protocol: u8, parts: [&[u8]; 2]) -> Self {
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

    pub fn udp(from: End, to: End, [source, destination]: [u16; 2], data: &[u8]) -> Self {
        let len = udp::HEADER.saturating_add(data.len());
        let addresses = [from.1.octets(), to.1.octets()];
        let pseudo = pseudo_header(addresses.as_flattened(), udp::PROTOCOL, len);
        let len = u16::try_from(len).unwrap_or(0);
        let sum = checksum::combine(&[pseudo, source, destination, len, checksum::data(data)]);
        let header = [source, destination, len, conclude(sum)].map(u16::to_be_bytes);
        Self::ipv4(from, to, udp::PROTOCOL, [header.as_flattened(), data])
    }

    /// Tells the sender of `packet` that it met the ICMP error `[kind, code]` at `here`.
    pub fn error(here: End, error: [u8; 2], packet: &Packet) -> Self {
        let quote = packet.ip().get(..QUOTE).unwrap_or(packet.ip());
        let sum = !checksum::combine(&[u16::from_be_bytes(error), checksum::data(quote)]);
        let header = [error, sum.to_be_bytes(), [0; 2], [0; 2]];
        let [sender, _] = packet.ipv4_addresses();
        Self::ipv4(here, (packet.source(), sender), icmp::PROTOCOL, [header.as_flattened(), quote])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn packet(&mut self) -> Option<Packet<'_>> {
        Packet::new(&mut self.offload, &mut self.bytes)
    }
}
