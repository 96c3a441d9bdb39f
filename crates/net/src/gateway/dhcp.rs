//! The DHCP server (RFC 2131). The builder has chosen each NIC's address, so it has no state.

use core::net::Ipv4Addr;

use hardtack_manifest::network::{Mac, Network, Nic};
use smoltcp::wire::{DhcpMessageType as Kind, DhcpOption, DhcpPacket, DhcpRepr};

use super::DOMAIN;
use crate::draft::Draft;
use crate::packet::Packet;
use crate::spec::port;

const LEASE_SECONDS: u32 = 24 * 60 * 60;
/// RFC 2132.
const HOST_NAME: u8 = 12;
const DOMAIN_NAME: u8 = 15;
const MTU: u8 = 26;
/// Room for the longest answer, and more than the 300 bytes that BOOTP's heirs insist on.
const LEN: usize = 360;

/// The answer to `message`, which came in `packet` from `nic`.
pub fn answer(nic: &Nic, network: &Network, packet: &Packet, message: &[u8]) -> Option<Draft> {
    let message = DhcpPacket::new_checked(message).ok()?;
    let request = DhcpRepr::parse(&message).ok()?;
    let (address, server) = (nic.address.get()?, network.host.ip());
    let is_ours = request.server_identifier.is_none_or(|chosen| chosen == server);
    let kind = match request.message_type {
        Kind::Discover => Kind::Offer,
        Kind::Request if !is_ours => return None,
        Kind::Request if request.requested_ip.unwrap_or(request.client_ip) == address => Kind::Ack,
        Kind::Request => Kind::Nak,
        _ => return None,
    };

    let (gives, mtu) = (kind != Kind::Nak, network.mtu.get().to_be_bytes());
    let options = [(HOST_NAME, &*nic.name), (DOMAIN_NAME, DOMAIN), (MTU, &mtu)];
    let options = options.map(|(kind, data)| DhcpOption { kind, data });
    let mut dns = heapless::Vec::new();
    network.dns.iter().filter_map(|server| server.get()).for_each(|server| _ = dns.push(server));
    let reply = DhcpRepr {
        message_type: kind,
        secs: 0,
        client_ip: if kind == Kind::Ack { request.client_ip } else { Ipv4Addr::UNSPECIFIED },
        your_ip: if gives { address } else { Ipv4Addr::UNSPECIFIED },
        server_ip: Ipv4Addr::UNSPECIFIED,
        router: network.router.get().filter(|&router| gives && router != address),
        subnet_mask: gives.then(|| network.host.mask()),
        requested_ip: None,
        server_identifier: Some(server),
        parameter_request_list: None,
        dns_servers: gives.then_some(dns),
        max_size: None,
        lease_duration: gives.then_some(LEASE_SECONDS),
        additional_options: if gives { &options } else { &[] },
        ..request
    };
    let mut bytes = [0; LEN];
    reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).ok()?;
    let to = if gives && !request.broadcast { address } else { Ipv4Addr::BROADCAST };
    let ports = [port::DHCP_SERVER, port::DHCP_CLIENT];
    Some(Draft::udp((Mac::HOST, server), (packet.source(), to), ports, &bytes))
}
