//! Packets that a guest sends to its gateway: for the host itself, or to go out through NAT.

use core::net::Ipv4Addr;

use hardtack_manifest::network::{Mac, Mode, Network};

use super::uplink::echo;
use super::{Hop, Routed, Router};
use crate::builder::PacketBuilder;
use crate::dhcp::{BOOT_REQUEST, Message, field};
use crate::gateway::dhcp;
use crate::interface::HostInterface;
use crate::nat::NatVerdict;
use crate::packet::{Body, Packet};
use crate::report::DropReason;
use crate::spec::{Fields, icmp, ipv4, port, tcp, udp};
use crate::switch::Member;

/// The host interface that `network` goes out through, if it uses NAT.
pub(super) fn nat_iface<'a>(
    ifaces: &'a mut [Option<HostInterface>],
    network: &Network,
) -> Option<&'a mut HostInterface> {
    ifaces.get_mut(usize::from(network.uplink))?.as_mut().filter(|_| network.mode == Mode::Nat)
}

impl Router {
    pub(super) fn for_gateway(&mut self, index: u8, packet: &mut Packet) -> Routed {
        let (_, network) = self.plan.nic(index).ok_or(DropReason::NoRoute)?;
        let [_, destination] = packet.ipv4_addresses();
        if destination == network.host.ip() {
            return self.serve(index, packet);
        }
        if packet.is_echo()
            && let Some(iface) = nat_iface(self.ifaces, network).filter(|iface| iface.answers_ping)
            && iface.lease.as_ref().is_some_and(|lease| lease.address.ip() == destination)
        {
            return echo(Member::Port(index), packet);
        }
        self.nat_outbound(index, network, None, packet)
    }

    /// Handles a packet for the gateway's own address.
    #[inline(never)]
    fn serve(&mut self, index: u8, packet: &mut Packet) -> Routed {
        match (packet.ip().byte(ipv4::PROTOCOL), packet.ports()) {
            _ if packet.is_echo() => echo(Member::Port(index), packet),
            (udp::PROTOCOL, [_, port::DNS]) => self.receive_query(index, packet),
            (tcp::PROTOCOL, [_, port::DNS]) => self.client_segment(index, packet),
            _ => Err(DropReason::ClosedPort),
        }
    }

    /// Sends a packet of port `index` through NAT. DNS for its gateway goes to the server `relay`.
    pub(super) fn nat_outbound(
        &mut self,
        index: u8,
        network: &Network,
        relay: Option<Ipv4Addr>,
        packet: &mut Packet,
    ) -> Routed {
        let iface = nat_iface(self.ifaces, network).ok_or(DropReason::NoRoute)?;
        let no_lease = if iface.is_starting() { DropReason::Starting } else { DropReason::NoRoute };
        let lease = iface.lease.as_mut().ok_or(no_lease)?;
        let [_, destination] = packet.ipv4_addresses();
        let hop = lease.next_hop(relay.unwrap_or(destination)).ok_or(DropReason::NoRoute)?;
        match self.nat.outbound(index, lease, relay, packet, self.switch.now)? {
            NatVerdict::Outside => Ok(Some(Hop::Neighbour(network.uplink, hop))),
            NatVerdict::Inside(nic) => self.hop_to_guest(nic, packet),
            NatVerdict::Proxy(nic) => self.server_segment(nic, packet),
            NatVerdict::TooBig(_) => Err(DropReason::TooBig),
        }
    }

    /// Drops a packet of port `index`, and sends the guest an ICMP error if there is one for
    /// `reason`. There is none while the uplink is starting: the guest retries, and by then the
    /// uplink may be ready.
    #[cold]
    pub(super) fn reject(&mut self, index: u8, reason: DropReason, packet: &Packet) {
        self.drop_packet(Member::Port(index), reason, packet);
        let error = match reason {
            DropReason::Prohibited | DropReason::IpOptions => [icmp::UNREACHABLE, icmp::PROHIBITED],
            DropReason::Protocol if packet.ip().byte(ipv4::PROTOCOL) != icmp::PROTOCOL => {
                [icmp::UNREACHABLE, icmp::NO_PROTOCOL]
            }
            DropReason::ClosedPort => [icmp::UNREACHABLE, icmp::NO_PORT],
            DropReason::NoRoute => [icmp::UNREACHABLE, icmp::NO_NETWORK],
            DropReason::HopLimit => [icmp::TIME_EXCEEDED, 0],
            _ => return,
        };
        let Some((_, network)) = self.plan.nic(index) else { return };
        let gateway = (Mac::HOST, network.host.ip());
        if let Some(mut error) = PacketBuilder::error(gateway, error, 0, packet) {
            self.switch.reply(index, &mut error);
        }
    }

    /// Path MTU discovery (RFC 1191 and 8201), for a packet of port `index` that exceeds the
    /// uplink's MTU. If it is bound for the uplink and may not be fragmented, drops it, sends the
    /// guest an ICMP error and returns false.
    #[cold]
    pub fn check_path_mtu(&mut self, index: u8, packet: &Packet) -> bool {
        let Some(port) = self.switch.ports.get(usize::from(index)) else { return false };
        let (mtu, gateway) = (port.path_mtu, port.network.host.address.get());
        let to = packet.destination();
        let leaves = match packet.body {
            _ if gateway.is_none() => self.switch.is_remote(port.segment, to),
            Body::Ipv4(_) => {
                to == Mac::HOST
                    && !(packet.is_echo() && Some(packet.ipv4_addresses()[1]) == gateway)
            }
            _ => false,
        };
        if !leaves || !packet.is_too_big(mtu) {
            return true;
        }
        self.drop_packet(Member::Port(index), DropReason::TooBig, packet);
        if let Some(mut error) = PacketBuilder::too_big(gateway, mtu, packet) {
            self.switch.reply(index, &mut error);
        }
        false
    }

    /// Answers a datagram that port `index` sent to DHCP servers.
    #[cold]
    pub(super) fn serve_dhcp(&mut self, index: u8, packet: &Packet) {
        match self.dhcp_answer(index, packet) {
            Ok(Some(mut answer)) => self.switch.reply(index, &mut answer),
            Ok(None) => {}
            Err(reason) => self.switch.note_drop(Member::Port(index), reason),
        }
    }

    fn dhcp_answer(&mut self, index: u8, packet: &Packet) -> dhcp::Answer {
        let request = packet.datagram().and_then(|(_, data)| Message::parse(data, BOOT_REQUEST));
        let (request, ports) = (request.ok_or(DropReason::BadDhcp)?, &*self.switch.ports);
        let mut port = ports.get(usize::from(index)).ok_or(DropReason::NoLease)?;
        // A relay agent asks on behalf of another NIC, so look that one up by its MAC.
        if request.address(field::RELAY).is_some() {
            let client = (port.segment, request.client());
            let found = ports.iter().find(|port| (port.segment, port.guard.mac) == client);
            port = found.ok_or(DropReason::NoLease)?;
        }
        let starting = nat_iface(self.ifaces, port.network).is_some_and(|it| it.is_starting());
        dhcp::answer(port, starting, packet, request)
    }
}
