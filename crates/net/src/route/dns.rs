//! Routes guests' DNS queries to the host's own server or to the uplink's.

use core::net::{Ipv4Addr, SocketAddrV4};

use hardtack_manifest::network::{Mac, Network};
use hardtack_types::{Instant, low8, low32};

use super::gateway::nat_iface;
use super::{Routed, Router};
use crate::builder::PacketBuilder;
use crate::gateway::dns::{self, Query, Zone};
use crate::gateway::proxy::{Client, Connection};
use crate::gateway::tcp::Segment;
use crate::packet::Packet;
use crate::report::DropReason;
use crate::spec::{Fields, port, udp};
use crate::switch::{Member, Switch, TxClass};

fn zone(switch: &Switch, index: u8, no_upstream: bool) -> Option<Zone<'_>> {
    let client = switch.ports.get(usize::from(index))?;
    Some(Zone { ports: switch.ports, client, now: switch.now, no_upstream })
}

fn segment<'a>(packet: &'a Packet) -> Result<Segment<'a>, DropReason> {
    if packet.is_ipv4_fragment() {
        return Err(DropReason::BadFragment);
    }
    if !packet.has_valid_checksum() {
        return Err(DropReason::BadChecksum);
    }
    Ok(Segment::parse(packet.transport()))
}

impl Router {
    /// Whether `network` has no DNS server to ask, and none to wait for.
    fn no_upstream(&mut self, network: &Network) -> bool {
        nat_iface(self.ifaces, network).is_none_or(|iface| {
            !iface.is_starting() && iface.lease.as_ref().is_none_or(|lease| lease.dns.is_empty())
        })
    }

    /// The server to send a query or a SYN to.
    fn resolver(&mut self, network: &Network) -> Option<Ipv4Addr> {
        nat_iface(self.ifaces, network)?.lease.as_mut()?.resolver(self.switch.now)
    }

    /// Handles a UDP query from port `index`, or its first fragment.
    pub(super) fn receive_query(&mut self, index: u8, packet: &mut Packet) -> Routed {
        let (_, network) = self.plan.nic(index).ok_or(DropReason::NoRoute)?;
        let message =
            packet.datagram().map_or(packet.transport().tail(udp::HEADER), |(_, data)| data);
        let (query, no_upstream) = (Query::parse(message), self.no_upstream(network));
        if query.is_none() && (no_upstream || !dns::is_request(message)) {
            return Err(DropReason::BadDns);
        }
        let zone = zone(&self.switch, index, no_upstream).ok_or(DropReason::NoRoute)?;
        let Some(answer) = query.and_then(|query| query.answer(&zone)) else {
            let server = self.resolver(network).ok_or(DropReason::Starting)?;
            return self.nat_outbound(index, network, Some(server), packet);
        };
        let ([source, own], [client_port, _]) = (packet.ipv4_addresses(), packet.ports());
        let (from, to) = ((Mac::HOST, own), (packet.source(), source));
        let mut frame = PacketBuilder::udp(from, to, [port::DNS, client_port], &answer);
        self.switch.reply(index, &mut frame);
        Ok(None)
    }

    /// Calls `work` with the router and, borrowed separately, the connections of port `index`.
    fn with_connections(
        &mut self,
        index: u8,
        work: &mut dyn FnMut(&mut Self, &mut [Connection]) -> Routed,
    ) -> Routed {
        let slot = usize::from(index);
        let all = core::mem::take(self.connections.get_mut(slot).ok_or(DropReason::NoConnection)?);
        let routed = work(self, all);
        *self.connections.get_mut(slot).ok_or(DropReason::NoConnection)? = all;
        routed
    }

    /// Handles a TCP segment from the guest on port `index`.
    pub(super) fn client_segment(&mut self, index: u8, packet: &Packet) -> Routed {
        let (segment, now) = (segment(packet)?, self.switch.now);
        let ([source, _], [client_port, _]) = (packet.ipv4_addresses(), packet.ports());
        let client = (packet.source(), SocketAddrV4::new(source, client_port));
        self.with_connections(index, &mut |router, all| {
            let connection = match all.iter().position(|known| known.client == Some(client)) {
                Some(known) => all.get_mut(known),
                None if segment.is_syn() => Connection::find_slot(all, now),
                None => {
                    if let Some(reset) = segment.reset_reply() {
                        router.send_to_client(index, client, &reset);
                    }
                    return Err(DropReason::NoConnection);
                }
            };
            let connection = connection.ok_or(DropReason::DnsBusy)?;
            if connection.client != Some(client)
                || segment.is_syn() && !connection.guest.is_answering(&segment)
            {
                if connection.client == Some(client) {
                    connection.guest.clear();
                }
                router.end_connection(index, connection);
                connection.client = Some(client);
                connection.guest.open(low32(router.random.number()), Some(&segment));
            }
            connection.last_seen = now;
            connection.guest.receive(&segment);
            router.serve_connection(index, connection);
            Ok(None)
        })
    }

    /// Handles a TCP segment from the uplink's server, which NAT has translated for port `index`.
    #[inline(never)]
    pub(super) fn server_segment(&mut self, index: u8, packet: &Packet) -> Routed {
        let segment = segment(packet)?;
        let ([_, destination], [_, client_port]) = (packet.ipv4_addresses(), packet.ports());
        let is_client = |(_, client)| client == SocketAddrV4::new(destination, client_port);
        self.with_connections(index, &mut |router, all| {
            let connection = all.iter_mut().find(|known| known.client.is_some_and(is_client));
            let connection = connection.ok_or(DropReason::NoConnection)?;
            connection.last_seen = router.switch.now;
            connection.server.receive(&segment);
            router.serve_connection(index, connection);
            Ok(None)
        })
    }

    /// Runs the timers of every connection.
    #[cold]
    pub(super) fn serve_connections(&mut self) {
        self.connections_due = Instant::NEVER;
        for index in 0..low8(self.connections.len() as u64) {
            let _cannot_fail = self.with_connections(index, &mut |router, all| {
                all.iter_mut().for_each(|connection| router.serve_connection(index, connection));
                Ok(None)
            });
        }
    }

    fn serve_connection(&mut self, index: u8, connection: &mut Connection) {
        let Some(client) = connection.client else { return };
        let Some((_, network)) = self.plan.nic(index) else { return };
        let now = self.switch.now;
        let no_upstream = self.no_upstream(network);
        if let Some(zone) = zone(&self.switch, index, no_upstream) {
            connection.advance(&zone, &mut || low32(self.random.number()));
        }
        while let Some(segment) = connection.guest.transmit(now) {
            self.send_to_client(index, client, &segment);
        }
        while let Some(segment) = connection.server.transmit(now) {
            if segment.is_syn() {
                connection.resolver = self.resolver(network);
            }
            let server = connection.resolver;
            if let Some(until) = self.send_to_server(index, client, server, &segment) {
                connection.server.retry_at(until);
            }
        }
        if connection.is_finished(now) {
            self.end_connection(index, connection);
        }
        self.connections_due = self.connections_due.min(connection.deadline());
    }

    /// Frees `connection`, and resets whichever side has not ended.
    fn end_connection(&mut self, index: u8, connection: &mut Connection) {
        let Some(client) = connection.client else { return };
        if let Some(reset) = connection.guest.abort() {
            self.send_to_client(index, client, &reset);
        }
        if let Some(reset) = connection.server.abort() {
            self.send_to_server(index, client, connection.resolver, &reset);
        }
        connection.clear();
    }

    fn send_to_client(&mut self, index: u8, (mac, client): Client, segment: &Segment) {
        let Some((_, network)) = self.plan.nic(index) else { return };
        let (from, to) = ((Mac::HOST, network.host.ip()), (mac, *client.ip()));
        let mut frame = PacketBuilder::tcp(from, to, [port::DNS, client.port()], segment);
        self.switch.reply(index, &mut frame);
    }

    /// Sends `segment` from the client's address, so that it uses the guest's own NAT flows and
    /// share of the queue. If it must wait, as for ARP, returns when to retry.
    fn send_to_server(
        &mut self,
        index: u8,
        (mac, client): Client,
        server: Option<Ipv4Addr>,
        segment: &Segment,
    ) -> Option<Instant> {
        let (nic, network) = self.plan.nic(index)?;
        let (from, to) = ((mac, *client.ip()), (Mac::HOST, network.host.ip()));
        let mut frame = PacketBuilder::tcp(from, to, [client.port(), port::DNS], segment);
        let mut packet = frame.packet()?;
        let routed = match server {
            Some(_) => self.nat_outbound(index, network, server, &mut packet),
            None => Err(DropReason::Starting),
        };
        let mut hop = routed.unwrap_or_else(|reason| {
            self.switch.note_drop(Member::Port(index), reason);
            None
        })?;
        let class = TxClass::guest(nic.guest);
        let until = self.forward(&mut hop, Some(index), class, &mut packet, &mut 0).err()?;
        if until <= self.switch.now {
            self.note_loss(Member::Port(index), hop);
        }
        Some(until).filter(|&until| until > self.switch.now)
    }
}
