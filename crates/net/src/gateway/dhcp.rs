//! The DHCP server (RFC 2131). The builder has chosen each NIC's address, so it has no state.

use core::net::Ipv4Addr;

use hardtack_manifest::network::Mac;
use zerocopy::IntoBytes;

use super::DOMAIN;
use crate::builder::PacketBuilder;
use crate::dhcp::{BOOT_REPLY, BROADCAST, Message, Writer, field, kind, option};
use crate::packet::Packet;
use crate::report::DropReason;
use crate::spec::{Fields, ipv4, port, udp};
use crate::switch::Port;

const LEASE_SECONDS: u32 = 24 * 60 * 60;
/// The renewal time (T1) while the guest's MTU may still change.
const EARLY_RENEWAL_SECONDS: u32 = 60;

/// The reply to a request, if it needs one.
pub type Answer = Result<Option<PacketBuilder>, DropReason>;

/// Answers `request`, which came in `packet`, with the settings of `client`. `uplink_starting` says
/// that the uplink has no lease yet, so its MTU is not known.
pub fn answer(client: &Port, uplink_starting: bool, packet: &Packet, request: Message) -> Answer {
    let Port { nic, network, path_mtu: mtu, .. } = *client;
    let (address, server) = (nic.address.get().ok_or(DropReason::NoLease)?, network.host.ip());
    if request.address_option(option::SERVER).is_some_and(|chosen| chosen != server) {
        return Ok(None);
    }
    let (current, relay) = (request.address(field::CLIENT_ADDRESS), request.address(field::RELAY));
    let wanted = request.address_option(option::REQUESTED_ADDRESS).or(current);
    let answer = match request.kind() {
        None => None,
        Some(kind::DISCOVER) => Some(kind::OFFER),
        Some(kind::REQUEST) if wanted != Some(address) => Some(kind::NAK),
        Some(kind::REQUEST | kind::INFORM) => Some(kind::ACK),
        Some(kind::RELEASE) => return Ok(None),
        Some(kind::DECLINE) => return Err(DropReason::Declined),
        Some(_) => return Err(DropReason::BadDhcp),
    };
    let (is_nak, is_inform) = (answer == Some(kind::NAK), request.kind() == Some(kind::INFORM));

    // RFC 2131, 4.3.1, table 3.
    let size = request.get(option::MAX_SIZE).map_or(0, u16::from_be_bytes).max(ipv4::MIN_MTU);
    let mut reply =
        Writer::new(BOOT_REPLY, usize::from(size).wrapping_sub(ipv4::HEADER + udp::HEADER));
    let flags = request.bytes.word(field::FLAGS);
    reply.bytes.set(field::HARDWARE, request.bytes.field::<2>(field::HARDWARE));
    reply.bytes.set(field::TRANSACTION, request.bytes.field::<4>(field::TRANSACTION));
    let broadcast = if is_nak && relay.is_some() { BROADCAST } else { 0 };
    reply.bytes.set_word(field::FLAGS, flags | broadcast);
    reply.bytes.set(field::RELAY, request.bytes.field::<4>(field::RELAY));
    reply.bytes.set(field::CLIENT, request.bytes.field::<16>(field::CLIENT));
    if answer == Some(kind::ACK) {
        reply.bytes.set(field::CLIENT_ADDRESS, request.bytes.field::<4>(field::CLIENT_ADDRESS));
    }
    reply.add(option::KIND, answer.as_slice());
    reply.add(option::SERVER, &server.octets());
    if !is_nak && !is_inform {
        reply.bytes.set(field::YOUR_ADDRESS, address.octets());
        reply.add(option::LEASE_TIME, &LEASE_SECONDS.to_be_bytes());
        if uplink_starting {
            reply.add(option::RENEWAL_TIME, &EARLY_RENEWAL_SECONDS.to_be_bytes());
        }
    }
    if !is_nak {
        reply.add(option::SUBNET_MASK, &network.host.mask().octets());
        if let Some(router) = network.router.get().filter(|&router| router != address) {
            reply.add(option::ROUTER, &router.octets());
        }
        reply.add(option::DNS, network.dns[..].as_bytes());
        reply.add(option::HOST_NAME, &nic.name);
        reply.add(option::DOMAIN_NAME, DOMAIN);
        reply.add(option::MTU, &mtu.to_be_bytes());
    }
    // RFC 6842, and RFC 3046, 2.2. An option that fills the buffer has no room in the reply.
    for code in [option::CLIENT_ID, option::RELAY_INFORMATION] {
        reply.add(code, request.read(code, &mut [0; 1024]));
    }

    // RFC 2131, 4.1.
    let [source, _] = packet.ipv4_addresses();
    let (to, port) = match relay {
        Some(relay) => (relay, port::DHCP_SERVER),
        None if is_inform && !source.is_unspecified() => (source, port::DHCP_CLIENT),
        None if is_nak || is_inform || current != Some(address) && flags & BROADCAST != 0 => {
            (Ipv4Addr::BROADCAST, port::DHCP_CLIENT)
        }
        None => (address, port::DHCP_CLIENT),
    };
    let (from, to) = ((Mac::HOST, server), (packet.source(), to));
    Ok(Some(PacketBuilder::udp(from, to, [port::DHCP_SERVER, port], reply.finish())))
}
