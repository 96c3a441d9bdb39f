//! Where a frame goes: across its segment, to the host, or through NAT.

use core::net::Ipv4Addr;

use hardtack_manifest::network::{Ip, Mac, Mode, Network, Plan, is_host};
use hardtack_types::Instant;

use crate::Log;
use crate::draft::Draft;
use crate::gateway::{dhcp, dns};
use crate::nat::{Nat, Onward, Refusal, rewrite};
use crate::packet::{Body, Packet};
use crate::report::count;
use crate::spec::{Fields, icmp, port, tcp, udp};
use crate::station::Station;
use crate::switch::{Member, Payer, Switch};

/// The one place that a frame is to go next. It may have to wait to get there.
#[derive(Clone, Copy)]
pub enum Hop {
    Member(Member),
    /// A neighbour on an uplink, whose MAC is still to be found.
    Neighbour(u8, Ipv4Addr),
}

pub struct Router {
    pub plan: &'static Plan,
    pub switch: Switch,
    /// For each uplink on which the host has an address.
    pub stations: &'static mut [Option<Station>],
    pub nat: Nat,
    pub log: &'static Log,
}

impl Router {
    /// Does all that can be done with `packet` at once, and returns what is left.
    pub fn route(
        &mut self,
        segment: u8,
        from: Member,
        payer: Payer,
        packet: &mut Packet,
    ) -> Option<Hop> {
        let to = packet.destination();
        if let Some(Some(station)) = self.stations.get_mut(usize::from(segment)) {
            let is_own = station.mac == Some(to);
            match (packet.body, packet.datagram()) {
                _ if !is_own && !to.is_group() => {}
                (Body::Arp(arp), _) => station.hear_arp(arp, &mut self.switch, payer),
                (_, Some(([port::DHCP_SERVER, port::DHCP_CLIENT], _))) => {
                    station.hear_dhcp(packet, &mut self.switch, self.plan, self.log);
                }
                (Body::Ipv4(_), _) if is_own => {
                    let lease = station.lease.as_mut();
                    let nic = lease.and_then(|lease| {
                        self.nat.inbound(segment, lease, packet, self.switch.now)
                    });
                    if let (None, Some(card)) = (nic, self.switch.cards.of(segment)) {
                        count(&mut card.counts.refused);
                    }
                    return self.inward(nic?, packet);
                }
                _ => {}
            }
            if is_own {
                return None;
            }
        }
        if let Member::Port(index) = from
            && (to == Mac::HOST || to.is_group())
            && let Some((nic, network)) =
                self.plan.nic(index).filter(|(_, network)| network.host.address != Ip::NONE)
        {
            let own = network.host.ip();
            let mut answer = match (packet.body, packet.datagram()) {
                (Body::Arp(arp), _) if arp.is_request && arp.target == own => {
                    Draft::arp((Mac::HOST, own), arp.sender)
                }
                (_, Some(([_, port::DHCP_SERVER], message))) if network.dhcp => {
                    dhcp::answer(nic, network, packet, message)?
                }
                _ if to.is_group() => {
                    return self.switch.direct(segment, Some(from), payer, packet).map(Hop::Member);
                }
                (Body::Ipv4(_), _) => match self.for_gateway(index, network, packet) {
                    Ok(hop) => return hop,
                    Err(answer) => answer?,
                },
                _ => return None,
            };
            self.switch.offer(from, payer, &mut answer.packet()?, &mut 0);
            return None;
        }
        self.switch.direct(segment, Some(from), payer, packet).map(Hop::Member)
    }

    fn inward(&mut self, nic: u8, packet: &mut Packet) -> Option<Hop> {
        packet.address(Mac::HOST, self.switch.port(nic)?.guard.mac);
        Some(Hop::Member(Member::Port(nic)))
    }

    /// An IPv4 packet that port `index` sent to its gateway's MAC: its next hop, or else any answer.
    #[expect(clippy::result_large_err, reason = "there is no heap")]
    fn for_gateway(
        &mut self,
        index: u8,
        network: &Network,
        packet: &mut Packet,
    ) -> Result<Option<Hop>, Option<Draft>> {
        let Body::Ipv4(inner) = packet.body else { return Ok(None) };
        let ([source, destination], now) = (packet.ipv4_addresses(), self.switch.now);
        let (here, protocol) =
            ((Mac::HOST, network.host.ip()), inner.protocol.filter(|_| !inner.is_fragment));
        let [_, port] = packet.ports();
        let is_local = destination == here.1;
        let relays = match protocol {
            _ if !is_local => false,
            Some(icmp::PROTOCOL) if packet.transport().byte(0) == icmp::ECHO => {
                rewrite::answer_echo(packet);
                return Ok(Some(Hop::Member(Member::Port(index))));
            }
            Some(tcp::PROTOCOL | udp::PROTOCOL) if port == port::DNS => true,
            _ => {
                return Err(self.refuse(
                    index,
                    here,
                    Refusal::Tell([icmp::UNREACHABLE, icmp::NO_PORT]),
                    packet,
                ));
            }
        };

        let station = self.stations.get_mut(usize::from(network.uplink)).and_then(Option::as_mut);
        let station = station.filter(|_| network.mode == Mode::Nat);
        // Without an answer, the guest tries again, and by then the uplink may be ready.
        let is_early = station.as_ref().is_some_and(|station| station.is_starting());
        let mut lease = station.and_then(|station| station.lease.as_mut());
        if let Some(([asker, _], message)) = packet.datagram().filter(|_| relays) {
            let query = dns::Query::parse(message).ok_or(None)?;
            let segment = self.switch.ports.get(usize::from(index)).map(|port| port.segment);
            let find = |name: &[u8]| {
                let mut ports =
                    self.switch.ports.iter().filter(|port| Some(port.segment) == segment);
                ports.find(|port| port.nic.name.eq_ignore_ascii_case(name))?.guard.address(now)
            };
            let is_alone = !is_early && lease.as_ref().is_none_or(|lease| lease.dns.is_empty());
            if let Some(answer) = query.answer(find).or_else(|| is_alone.then(|| query.failure())) {
                return Err(Some(Draft::udp(
                    here,
                    (packet.source(), source),
                    [port::DNS, asker],
                    &answer,
                )));
            }
        }

        let expects = protocol == Some(udp::PROTOCOL);
        let relay =
            lease.as_mut().filter(|_| relays).and_then(|lease| lease.resolver(expects, now));
        let hop = lease.as_ref().and_then(|lease| lease.next_hop(relay.unwrap_or(destination)));
        let onward = match (lease, hop) {
            (Some(lease), Some(_)) if relays == relay.is_some() => {
                self.nat.outbound(index, lease, relay, packet, now)
            }
            _ if is_early => Err(Refusal::Silent),
            _ => Err(Refusal::Tell([icmp::UNREACHABLE, icmp::NO_NETWORK])),
        };
        match onward {
            Ok(Onward::Outside) => Ok(hop.map(|hop| Hop::Neighbour(network.uplink, hop))),
            Ok(Onward::Inside(nic)) => Ok(self.inward(nic, packet)),
            Err(refusal) => Err(self.refuse(index, here, refusal, packet)),
        }
    }

    /// Counts it, and returns the ICMP error if there is to be one (RFC 1812, 4.3.2.7).
    fn refuse(
        &mut self,
        index: u8,
        here: crate::draft::End,
        refusal: Refusal,
        packet: &Packet,
    ) -> Option<Draft> {
        count(&mut self.switch.port(index)?.counts.refused);
        let (Refusal::Tell(error), Body::Ipv4(inner)) = (refusal, packet.body) else { return None };
        let [source, destination] = packet.ipv4_addresses();
        let deserves = inner.protocol.is_some()
            && !rewrite::is_error(packet.ip())
            && is_host(source)
            && !(destination.is_multicast() || destination.is_broadcast());
        deserves.then(|| Draft::error(here, error, packet))
    }

    /// Sends `packet` to `hop`, from its piece `next` on. If it could not, returns until when it is
    /// worth waiting, which may be past. `sender` is the port that it came from.
    pub fn forward(
        &mut self,
        hop: &mut Hop,
        sender: Option<u8>,
        payer: Payer,
        packet: &mut Packet,
        next: &mut u16,
    ) -> Result<(), Instant> {
        let to = match *hop {
            Hop::Member(member) => member,
            Hop::Neighbour(uplink, address) => {
                let station = self.stations.get_mut(usize::from(uplink)).and_then(Option::as_mut);
                let (own, station) = station
                    .and_then(|station| station.mac.map(|own| (own, station)))
                    .ok_or(Instant::ZERO)?;
                let may_ask = |switch: &mut Switch| {
                    let now = switch.now;
                    sender
                        .and_then(|index| switch.port(index))
                        .is_none_or(|port| port.broadcasts.take(now))
                };
                packet.address(own, station.resolve(address, &mut self.switch, payer, may_ask)?);
                let Some(member) = self.switch.direct(uplink, None, payer, packet) else {
                    return Ok(());
                };
                *hop = Hop::Member(member);
                member
            }
        };
        if self.switch.offer(to, payer, packet, next) {
            return Ok(());
        }
        // What comes from a wire cannot wait: frames for other guests are behind it.
        let until = (payer != Payer::OUTSIDE).then(|| self.switch.patience(to, payer)).flatten();
        let until = until.ok_or(Instant::ZERO)?;
        if self.switch.offer(to, payer, packet, next) { Ok(()) } else { Err(until) }
    }
}
