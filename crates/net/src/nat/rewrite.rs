//! Reads and rewrites a packet's addresses and ports: TCP, UDP, an ICMP echo, or an ICMP error that
//! quotes one of those.

use core::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::wire::checksum;

use crate::packet::{Body, Packet, header_len};
use crate::spec::{Fields, ethernet, icmp, ipv4, tcp, udp};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Source,
    Destination,
}

impl Side {
    fn opposite(self) -> Self {
        if self == Self::Source { Self::Destination } else { Self::Source }
    }

    fn address(self) -> usize {
        if self == Self::Source { ipv4::SOURCE } else { ipv4::DESTINATION }
    }
}

/// A packet's 5-tuple. An ICMP error travels against the packet that it quotes, so it has that
/// packet's tuple, reversed. In an echo, the requester's port is the identifier and the other port
/// is zero.
pub struct FlowTuple {
    pub protocol: u8,
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
    pub tcp_flags: u8,
    pub is_error: bool,
}

/// Where in the transport header of `ip` the port of `side` is.
fn port_field(ip: &[u8], side: Side) -> Option<usize> {
    match (ip.byte(ipv4::PROTOCOL), ip.byte(header_len(ip)), side) {
        (tcp::PROTOCOL | udp::PROTOCOL, _, Side::Source) => Some(udp::SOURCE),
        (tcp::PROTOCOL | udp::PROTOCOL, _, Side::Destination) => Some(udp::DESTINATION),
        (icmp::PROTOCOL, icmp::ECHO, Side::Source)
        | (icmp::PROTOCOL, icmp::ECHO_REPLY, Side::Destination) => Some(icmp::ID),
        _ => None,
    }
}

fn socket_addr(ip: &[u8], side: Side) -> SocketAddrV4 {
    let port = port_field(ip, side).map_or(0, |at| ip.tail(header_len(ip)).word(at));
    SocketAddrV4::new(ip.field(side.address()).into(), port)
}

pub fn is_error(ip: &[u8]) -> bool {
    ip.byte(ipv4::PROTOCOL) == icmp::PROTOCOL && icmp::ERRORS.contains(&ip.byte(header_len(ip)))
}

impl FlowTuple {
    /// The tuple of an unfragmented IPv4 packet, or of a first fragment with its whole transport
    /// header.
    pub fn of(packet: &mut Packet) -> Option<Self> {
        if packet.ip().byte(ipv4::PROTOCOL) == icmp::PROTOCOL {
            packet.finish_checksum();
        }
        let (mut ip, mut from) = (packet.ip(), Side::Source);
        let is_error = is_error(ip);
        if is_error {
            // RFC 5508, REQ-3. An error goes to the source of what it quotes, and nowhere else.
            let quote = packet.transport().tail(icmp::HEADER);
            let header =
                quote.get(..header_len(quote)).filter(|header| header.len() >= ipv4::HEADER)?;
            let valid = [packet.transport(), header].map(checksum::data) == [u16::MAX; 2]
                && quote.tail(header.len()).len() >= icmp::HEADER
                && header.word(ipv4::FRAGMENT) & ipv4::FRAGMENT_OFFSET == 0
                && header.field::<4>(ipv4::SOURCE) == ip.field(ipv4::DESTINATION);
            (ip, from) = (valid.then_some(quote)?, Side::Destination);
        }
        port_field(ip, Side::Source).or(port_field(ip, Side::Destination))?;
        let protocol = ip.byte(ipv4::PROTOCOL);
        let has_flags = protocol == tcp::PROTOCOL && !is_error;
        Some(Self {
            protocol,
            source: socket_addr(ip, from),
            destination: socket_addr(ip, from.opposite()),
            tcp_flags: if has_flags { packet.transport().byte(tcp::FLAGS) } else { 0 },
            is_error,
        })
    }
}

/// Writes a field, and returns the difference for an incremental checksum update (RFC 1624).
pub fn replace<const N: usize>(bytes: &mut [u8], at: usize, new: [u8; N]) -> u16 {
    let old = bytes.field::<N>(at);
    bytes.set(at, new);
    checksum::combine(&[!checksum::data(&old), checksum::data(&new)])
}

/// Updates the checksum at `at` by a difference from [`replace`].
pub fn adjust(bytes: &mut [u8], at: usize, added: u16) {
    bytes.set_word(at, !checksum::combine(&[!bytes.word(at), added]));
}

/// Writes a field of an IPv4 header and updates its checksum. Returns the difference.
fn set_ip_field<const N: usize>(ip: &mut [u8], at: usize, new: [u8; N]) -> u16 {
    let added = replace(ip, at, new);
    adjust(ip, ipv4::CHECKSUM, added);
    added
}

/// If `is_partial`, the transport's checksum field holds only the pseudo-header's sum.
fn set_socket_addr(ip: &mut [u8], side: Side, to: SocketAddrV4, is_partial: bool) {
    let (field, protocol) = (port_field(ip, side), ip.byte(ipv4::PROTOCOL));
    let by_address = set_ip_field(ip, side.address(), to.ip().octets());
    let header = ip.tail_mut(header_len(ip));
    let by_port = field.map_or(0, |at| replace(header, at, to.port().to_be_bytes()));
    let at = if protocol == tcp::PROTOCOL { tcp::CHECKSUM } else { udp::CHECKSUM };
    match protocol {
        icmp::PROTOCOL => adjust(header, icmp::CHECKSUM, by_port),
        _ if is_partial => header.set_word(at, checksum::combine(&[header.word(at), by_address])),
        udp::PROTOCOL if header.word(at) == 0 => {}
        _ => {
            let sum = checksum::combine(&[!header.word(at), by_address, by_port]);
            header.set_word(at, crate::offload::final_checksum(sum));
        }
    }
}

/// Rewrites the source or the destination of a packet that has a [`FlowTuple`].
pub fn rewrite(packet: &mut Packet, side: Side, to: SocketAddrV4) {
    let Body::Ipv4(inner) = packet.body else { return };
    let is_partial =
        packet.offload.is_partial() && usize::from(packet.offload.csum_start.get()) == inner.at;
    let ip = packet.bytes.tail_mut(ethernet::HEADER);
    if !is_error(ip) {
        return set_socket_addr(ip, side, to, is_partial);
    }
    set_ip_field(ip, side.address(), to.ip().octets());
    let message = packet.bytes.tail_mut(inner.at);
    set_socket_addr(message.tail_mut(icmp::HEADER), side.opposite(), to, false);
    message.set_word(icmp::CHECKSUM, 0);
    message.set_word(icmp::CHECKSUM, !checksum::data(message));
}

/// Sets the addresses and ID of an IPv4 packet, and leaves its payload alone.
pub fn set_ip_header(packet: &mut Packet, [source, destination]: [Ipv4Addr; 2], id: u16) {
    let ip = packet.bytes.tail_mut(ethernet::HEADER);
    set_ip_field(ip, ipv4::SOURCE, source.octets());
    set_ip_field(ip, ipv4::DESTINATION, destination.octets());
    set_ip_field(ip, ipv4::ID, id.to_be_bytes());
}

/// Decrements the TTL. Returns false if that has run out.
pub fn decrement_ttl(packet: &mut Packet) -> bool {
    let ip = packet.bytes.tail_mut(ethernet::HEADER);
    let [ttl @ 2..=u8::MAX, protocol] = ip.field(ipv4::TTL) else { return false };
    set_ip_field(ip, ipv4::TTL, [ttl.wrapping_sub(1), protocol]);
    true
}

/// Sets the TTL to that of the host's own packets.
pub fn reset_ttl(packet: &mut Packet) {
    let ip = packet.bytes.tail_mut(ethernet::HEADER);
    set_ip_field(ip, ipv4::TTL, [64, ip.byte(ipv4::PROTOCOL)]);
}

/// Turns an echo request, or its first fragment, into its reply.
pub fn answer_echo(packet: &mut Packet) {
    packet.finish_checksum();
    let [source, destination] = packet.ipv4_addresses();
    packet.set_macs(packet.destination(), packet.source());
    reset_ttl(packet);
    let ip = packet.bytes.tail_mut(ethernet::HEADER);
    ip.set(ipv4::SOURCE, destination.octets());
    ip.set(ipv4::DESTINATION, source.octets());
    let message = ip.tail_mut(header_len(ip));
    let added = replace(message, 0, [icmp::ECHO_REPLY, 0]);
    adjust(message, icmp::CHECKSUM, added);
}
