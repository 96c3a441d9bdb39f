//! Where a frame goes: across its segment, to the host, or through NAT.

mod dns;
mod fragment;
mod gateway;
mod own;
mod receive;
mod uplink;

use core::fmt;
use core::net::Ipv4Addr;

use hardtack_manifest::network::{Ip, Mac, Plan, Trailer};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, Random};

use self::own::Exchange;
pub use self::own::Purpose;
pub use self::receive::{HEAD, Unread, starts_tcp};
use crate::builder::PacketBuilder;
use crate::fragments::Fragments;
use crate::gateway::proxy::{CONNECTIONS, Connection};
use crate::interface::HostInterface;
use crate::nat::Nat;
use crate::packet::{Body, Packet};
use crate::report::DropReason;
use crate::spec::port;
use crate::switch::{Member, Port, Switch, TxClass};

/// A frame's next hop. The frame may have to wait for ARP or for room in a queue.
#[derive(Clone, Copy)]
pub enum Hop {
    Member(Member),
    /// A neighbour on an uplink, whose MAC is still to be found.
    Neighbour(u8, Ipv4Addr),
}

/// The result of routing an IPv4 packet that was sent to the host's MAC: a next hop, `None` if the
/// host has consumed the packet, or the reason to drop it.
type Routed = Result<Option<Hop>, DropReason>;

/// Where a packet comes to the host.
#[derive(Clone, Copy)]
enum Ingress {
    /// At the gateway of this port's network.
    Gateway(u8),
    /// On this uplink, from its physical NIC or a bridged guest.
    Uplink(u8, Member),
}

pub struct Router {
    pub plan: &'static Plan,
    pub switch: Switch,
    /// Indexed by uplink. `None` where the host has no address.
    pub ifaces: &'static mut [Option<HostInterface>],
    pub nat: Nat,
    /// Has a cache for each port, and then for each uplink.
    fragments: Fragments,
    /// Each port's DNS-over-TCP connections, and the earliest of their timers.
    connections: &'static mut [&'static mut [Connection]],
    connections_due: Instant,
    pub random: Random,
    /// What the host has asked of servers, by [`Purpose`].
    exchanges: &'static mut [Exchange],
}

impl Router {
    pub fn new(
        arena: &mut Arena,
        plan: &'static Plan,
        trailer: &Trailer,
        switch: Switch,
        mut random: Random,
    ) -> Result<Self, OutOfMemory> {
        let uplinks = (0..=u8::MAX).zip(plan.uplinks.iter());
        let ifaces = arena.try_map(uplinks, |arena, (index, uplink)| {
            let ping = trailer.answers_ping(index);
            let new = || HostInterface::new(arena, index, uplink, ping, &mut random);
            uplink.has_host.then(new).transpose()
        })?;
        let has_gateway = |index| {
            switch.ports.get(index).is_some_and(|port: &Port| port.network.host.address != Ip::NONE)
        };
        let needs_cache = |cache: usize| match cache.checked_sub(plan.nics.len()) {
            Some(uplink) => ifaces.get(uplink).is_some_and(Option::is_some),
            None => has_gateway(cache),
        };
        let fragments =
            Fragments::new(arena, plan.nics.len().saturating_add(ifaces.len()), &needs_cache)?;
        let connections = arena.slice(plan.nics.len(), |arena, index| {
            let count = if has_gateway(index) { CONNECTIONS } else { 0 };
            arena.slice(count, |arena, _| Connection::new(arena))
        })?;
        let nat = Nat::new(arena, plan, trailer, Random::new(random.bytes()))?;
        let connections_due = Instant::NEVER;
        let exchanges = arena.collect((0..Purpose::COUNT).map(|_| Exchange::default()))?;
        Ok(Self {
            plan,
            switch,
            ifaces,
            nat,
            fragments,
            connections,
            connections_due,
            random,
            exchanges,
        })
    }

    /// Forgets the state of port `index`, whose guest has restarted.
    #[cold]
    pub fn reset_port(&mut self, index: u8) {
        let Some(port) = self.switch.port(index) else { return };
        port.guard.reset();
        self.nat.forget(port.nic.guest);
        for _ in 0..self.fragments.forget(index) {
            self.switch.note_drop(Member::Port(index), DropReason::OrphanFragment);
        }
        if let Some(connections) = self.connections.get_mut(usize::from(index)) {
            connections.iter_mut().for_each(Connection::clear);
        }
    }

    /// Runs the timers that have expired, and returns the next deadline.
    pub fn poll(&mut self) -> Instant {
        if self.switch.now >= self.fragments.due {
            self.expire_fragments();
        }
        if self.switch.now >= self.connections_due {
            self.serve_connections();
        }
        self.fragments.due.min(self.connections_due)
    }

    /// Handles `packet` if it is for the host, or floods it. Otherwise returns its next hop.
    pub fn route(
        &mut self,
        segment: u8,
        from: Member,
        class: TxClass,
        packet: &mut Packet,
    ) -> Option<Hop> {
        let to = packet.destination();
        if let Some(Some(iface)) = self.ifaces.get_mut(usize::from(segment)) {
            let is_own = iface.mac == Some(to);
            let result = match packet.body {
                _ if !is_own && !to.is_group() => Ok(()),
                Body::Arp(arp) => iface.receive_arp(arp, &mut self.switch, class),
                _ if packet.is_datagram_for(port::DHCP_CLIENT) => {
                    iface.receive_dhcp(packet, &mut self.switch)
                }
                _ if !is_own => Ok(()),
                Body::Ipv4(_) => {
                    return self.for_host(Ingress::Uplink(segment, from), class, packet);
                }
                _ => Err(DropReason::Unsolicited),
            };
            if let Err(reason) = result {
                self.drop_packet(from, reason, packet);
                return None;
            }
            if is_own {
                return None;
            }
        }
        if let Member::Port(index) = from
            && (to == Mac::HOST || to.is_group())
            && let Some((_, network)) =
                self.plan.nic(index).filter(|(_, network)| network.host.address != Ip::NONE)
        {
            let own = network.host.ip();
            match packet.body {
                Body::Arp(arp) if arp.is_request && arp.target == own => {
                    let mut reply = PacketBuilder::arp((Mac::HOST, own), arp.sender);
                    self.switch.send_to(from, class, &mut reply);
                }
                _ if packet.is_datagram_for(port::DHCP_SERVER) && network.dhcp => {
                    self.serve_dhcp(index, packet);
                }
                _ if to.is_group() => {
                    let member = self.switch.find_or_flood(segment, Some(from), class, packet);
                    return member.map(Hop::Member);
                }
                Body::Ipv4(_) => return self.for_host(Ingress::Gateway(index), class, packet),
                Body::Arp(_) => self.switch.note_drop(from, DropReason::Unsolicited),
                _ => self.switch.note_drop(from, DropReason::Protocol),
            }
            return None;
        }
        self.switch.find_or_flood(segment, Some(from), class, packet).map(Hop::Member)
    }

    /// Routes an IPv4 packet that was sent to the host's MAC.
    #[inline(always)]
    fn for_host(&mut self, ingress: Ingress, class: TxClass, packet: &mut Packet) -> Option<Hop> {
        let routed = match packet.is_ipv4_fragment() {
            true => self.route_fragment(ingress, class, packet),
            false => self.route_datagram(ingress, class, packet),
        };
        routed.unwrap_or_else(|reason| {
            match ingress {
                Ingress::Gateway(index) => self.reject(index, reason, packet),
                Ingress::Uplink(_, from) => self.drop_packet(from, reason, packet),
            }
            None
        })
    }

    /// Routes an unfragmented packet, or a first fragment.
    #[inline(always)]
    fn route_datagram(&mut self, ingress: Ingress, class: TxClass, packet: &mut Packet) -> Routed {
        match ingress {
            Ingress::Gateway(index) => self.for_gateway(index, packet),
            Ingress::Uplink(uplink, from) => self.for_uplink(uplink, from, class, packet),
        }
    }

    /// Addresses a packet that NAT has translated to the guest's `nic`.
    fn hop_to_guest(&mut self, nic: u8, packet: &mut Packet) -> Routed {
        packet.set_macs(Mac::HOST, self.switch.port(nic).ok_or(DropReason::NoRoute)?.guard.mac);
        Ok(Some(Hop::Member(Member::Port(nic))))
    }

    /// Counts a dropped packet, and logs it with its addresses if the rate limit allows.
    #[cold]
    fn drop_packet(&mut self, from: Member, reason: DropReason, packet: &Packet) {
        let [source, destination] = packet.ipv4_addresses();
        let addresses = fmt::from_fn(|f| match packet.body {
            Body::Ipv4(_) => write!(f, " (from {source} to {destination})"),
            _ => write!(f, " (from {})", packet.source()),
        });
        self.switch.note_drop_with(from, reason, format_args!("{addresses}"));
    }

    /// Counts a packet from `from` that could not be sent to `hop`.
    #[cold]
    pub fn note_loss(&mut self, from: Member, hop: Hop) {
        match hop {
            Hop::Neighbour(_, address) => {
                self.switch.note_drop_with(from, DropReason::NoArp, format_args!(" ({address})"));
            }
            Hop::Member(to) => {
                let reason = self.switch.enqueue_error(to);
                self.switch.note_drop(from, reason);
            }
        }
    }

    /// Routes and sends a packet that cannot wait.
    #[inline]
    pub fn route_and_send(
        &mut self,
        segment: u8,
        from: Member,
        class: TxClass,
        packet: &mut Packet,
    ) {
        if let Some(mut hop) = self.route(segment, from, class, packet)
            && self.forward(&mut hop, None, class, packet, &mut 0).is_err()
        {
            self.note_loss(from, hop);
        }
    }

    /// Sends `packet` to `hop`, from its segment `next` on. On failure, returns how long the caller
    /// may keep retrying, as a deadline that may have passed. `sender` is the port that it came
    /// from.
    pub fn forward(
        &mut self,
        hop: &mut Hop,
        sender: Option<u8>,
        class: TxClass,
        packet: &mut Packet,
        next: &mut u16,
    ) -> Result<(), Instant> {
        let to = match *hop {
            Hop::Member(member) => member,
            Hop::Neighbour(uplink, address) => {
                let iface = self.ifaces.get_mut(usize::from(uplink)).and_then(Option::as_mut);
                let iface = iface.ok_or(Instant::ZERO)?;
                let own = iface.mac.ok_or(Instant::ZERO)?;
                let may_ask = |switch: &mut Switch| {
                    let now = switch.now;
                    let port = sender.and_then(|index| switch.port(index));
                    port.is_none_or(|port| port.broadcasts.take(now))
                };
                packet.set_macs(own, iface.resolve(address, &mut self.switch, class, may_ask)?);
                let Some(member) = self.switch.find_or_flood(uplink, None, class, packet) else {
                    return Ok(());
                };
                *hop = Hop::Member(member);
                member
            }
        };
        if self.switch.enqueue(to, class, packet, next) {
            return Ok(());
        }
        // A frame from a physical NIC cannot wait: frames for other guests are behind it.
        if class == TxClass::EXTERNAL {
            return Err(Instant::ZERO);
        }
        let until = self.switch.retry_deadline(to, class).ok_or(Instant::ZERO)?;
        if self.switch.enqueue(to, class, packet, next) { Ok(()) } else { Err(until) }
    }
}
