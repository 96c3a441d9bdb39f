//! NAT and its firewall: lets guests share an uplink's address, and decides whom they may reach.
//!
//! A forwarded port is rewritten statelessly in both directions, so its connections use no flows.
//! Only where several ports lead to one does each connection take one of the guest's flows.

mod flows;
mod pool;
pub mod rewrite;
mod table;

use core::net::{Ipv4Addr, SocketAddrV4};

use hardtack_manifest::limit;
use hardtack_manifest::network::{
    Forward, Mode, Network, Nic, PRIVATE, Plan, Ports, Trailer, is_host,
};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::snapshot::Archive;
use hardtack_types::{Instant, Random, low16};

use self::flows::{Flows, Own, PacketInfo, Socket};
use self::rewrite::{FlowTuple, Side, decrement_ttl, rewrite, set_ip_header};
use crate::interface::Lease;
use crate::packet::{Packet, header_len};
use crate::report::DropReason;
use crate::spec::{Fields, icmp, ipv4, port, tcp};

/// Where a packet goes next.
pub enum NatVerdict {
    Outside,
    /// To this guest NIC.
    Inside(u8),
    /// To the host's DNS proxy, which sent the query on behalf of this guest NIC.
    Proxy(u8),
    /// Nowhere: the packet exceeds this MTU of its guest's network. It has not been translated.
    TooBig(u16),
}

/// A port-forwarding rule.
struct Rule {
    index: u8,
    forward: &'static Forward,
    ports: Ports,
    uplink: u8,
    /// Several uplink ports lead to one of its guest ports, so connections must be tracked.
    is_shared: bool,
}

pub struct Nat {
    plan: &'static Plan,
    rules: &'static [Rule],
    flows: Flows,
    /// The guest that polls for updates, whose server may well be local.
    updater: Option<u8>,
}

/// Whether guests on `network` may send to `peer`. Private and on-link addresses are closed, except
/// for the host's own, its DNS servers and those in `allow`.
fn is_allowed(network: &Network, lease: &Lease, peer: SocketAddrV4, protocol: u8) -> bool {
    let address = *peer.ip();
    let is_local = lease.address.contains(address)
        || lease.gateway == Some(address)
        || PRIVATE.iter().any(|subnet| subnet.contains(address));
    !is_local
        || address == lease.address.ip()
        || peer.port() == port::DNS
            && protocol != icmp::PROTOCOL
            && lease.dns.contains(&address.into())
        || network.allow.iter().any(|subnet| subnet.contains(address))
}

/// The key for a forward's client. A guest may reply to a closed address only if that is a known
/// client. All TCP connections from one host share a key, since the guest may open none to it.
fn client_key(peer: SocketAddrV4, protocol: u8) -> SocketAddrV4 {
    SocketAddrV4::new(*peer.ip(), if protocol == tcp::PROTOCOL { 0 } else { peer.port() })
}

fn is_behind(plan: &Plan, nic: u8, uplink: u8) -> bool {
    plan.nic(nic).is_some_and(|(_, network)| network.uplink == uplink)
}

fn accepts(forward: &Forward, address: Ipv4Addr) -> bool {
    forward.from.is_empty() || forward.from.iter().any(|subnet| subnet.contains(address))
}

fn packet_info(tuple: &FlowTuple, now: Instant) -> PacketInfo {
    PacketInfo { protocol: tuple.protocol, flags: tuple.tcp_flags, is_error: tuple.is_error, now }
}

impl Nat {
    pub fn new(
        arena: &mut Arena,
        plan: &'static Plan,
        trailer: &Trailer,
        random: Random,
    ) -> Result<Self, OutOfMemory> {
        let nics = (0..=u8::MAX).map_while(|index| plan.nic(index));
        let nics = nics.filter(|(_, network)| network.mode == Mode::Nat);
        let users = nics.fold(0u64, |all, (nic, _)| all | 1u64.unbounded_shl(nic.guest.into()));
        let guests = u64::BITS.wrapping_sub(users.leading_zeros()) as usize;
        let mut flows = Flows::new(arena, low16(users.count_ones().into()), guests, random)?;
        let forwards = (0..=u8::MAX).zip(trailer.forwards(plan));
        let rules = &*arena.collect(forwards.map(|(index, (forward, ports))| {
            let overlaps = |(other, Ports { inner, .. }): &(&Forward, Ports)| {
                (other.nic, other.protocol) == (forward.nic, forward.protocol)
                    && inner.start().max(ports.inner.start()) <= inner.end().min(ports.inner.end())
            };
            let is_shared = trailer.forwards(plan).filter(overlaps).count() > 1
                || ports.outer.len() > ports.inner.len();
            let uplink = plan.nic(forward.nic).map_or(u8::MAX, |(_, network)| network.uplink);
            Rule { index, forward, ports, uplink, is_shared }
        }))?;
        for port in rules.iter().flat_map(|rule| rule.ports.outer.clone()) {
            flows.pool.reserve(port);
        }
        if rules.iter().any(|rule| rule.is_shared) {
            flows.allocate_connections(arena)?;
        }
        Ok(Self { plan, rules, flows, updater: trailer.updater.checked_sub(1) })
    }

    pub fn forget(&mut self, guest: u8) {
        self.flows.forget(guest);
    }

    /// Saves or restores the flows of a `guest` that has these `nics`.
    pub fn visit(&mut self, guest: u8, nics: &[u8], archive: &mut Archive) {
        let own = self.rules.iter().filter(|rule| nics.contains(&rule.forward.nic));
        let forwards: heapless::Vec<u8, { limit::FORWARDS }> = own.map(|rule| rule.index).collect();
        self.flows.visit(&Own { guest, nics, forwards: &forwards }, archive);
    }

    /// The rule for a port of `uplink`.
    fn rule_at(&self, uplink: u8, protocol: u8, port: u16) -> Option<&'static Rule> {
        self.rules.iter().find(|rule| {
            rule.ports.outer.contains(&port)
                && rule.forward.protocol == protocol
                && rule.uplink == uplink
        })
    }

    /// The rule, if any, that covers a packet from `socket` to `peer`, with the uplink's port and
    /// the peer's real address.
    fn rule_from(
        &mut self,
        Socket { nic, protocol, address }: Socket,
        peer: SocketAddrV4,
        lease: &Lease,
        info: PacketInfo,
    ) -> Option<(&'static Rule, u16, SocketAddrV4)> {
        let mut rules = self.rules.iter().filter(|Rule { forward, ports, .. }| {
            ports.inner.contains(&address.port())
                && (forward.nic, forward.protocol) == (nic, protocol)
        });
        let first = rules.next()?;
        (self.plan.nic(nic)?.0.address.get() == Some(*address.ip())).then_some(())?;
        if first.is_shared
            && let Some(connection) = self.flows.find_connection(nic, peer, info)
            && let Some(rule) = self.rule_at(first.uplink, protocol, connection.port)
            && rule.ports.to_inner(connection.port) == address.port()
        {
            let real_peer = SocketAddrV4::new(*peer.ip(), connection.peer_port);
            return Some((rule, connection.port, real_peer));
        }
        // A peer that the forward's `from` leaves out could not reply to the forwarded port, so it
        // gets an ordinary flow. A guest behind another of the uplink's ports has passed `from`
        // already.
        let can_answer = |Rule { forward, uplink, .. }: &Rule| {
            let peer_rule = || self.rule_at(*uplink, protocol, peer.port());
            let address = |peer_rule: &Rule| self.plan.nic(peer_rule.forward.nic)?.0.address.get();
            accepts(forward, *peer.ip())
                || *peer.ip() == lease.address.ip()
                    && peer_rule().and_then(address).is_none_or(|address| accepts(forward, address))
        };
        let rule = if can_answer(first) { first } else { rules.find(|rule| can_answer(rule))? };
        Some((rule, rule.ports.to_outer(address.port()), peer))
    }

    /// Gives a fragmented packet an IP ID from the range of its `nic`. Two guests' fragments then
    /// cannot be reassembled together, although they come from one address.
    #[cold]
    fn assign_ip_id(&self, nic: u8, uplink: u8, packet: &mut Packet) {
        let all = (0..=u8::MAX).map_while(|index| Some((index, self.plan.nic(index)?.1)));
        let sharers =
            all.filter(|(_, network)| (network.mode, network.uplink) == (Mode::Nat, uplink));
        let rank = sharers.clone().take_while(|&(index, _)| index != nic).count();
        let ids = (1_usize << u16::BITS).checked_div(sharers.count()).unwrap_or(0);
        let within = usize::from(packet.ip().word(ipv4::ID)).checked_rem(ids).unwrap_or(0);
        let id = low16(rank.wrapping_mul(ids).wrapping_add(within) as u64);
        set_ip_header(packet, packet.ipv4_addresses(), id);
    }

    /// Translates a packet from a guest's `nic`. DNS for its gateway goes to the server `relay`. If
    /// the packet is refused for a reason that has an ICMP error, its addresses are unchanged.
    pub fn outbound(
        &mut self,
        nic: u8,
        lease: &mut Lease,
        relay: Option<Ipv4Addr>,
        packet: &mut Packet,
        now: Instant,
    ) -> Result<NatVerdict, DropReason> {
        let (&Nic { guest, .. }, network) = self.plan.nic(nic).ok_or(DropReason::NoRoute)?;
        let tuple = FlowTuple::of(packet).ok_or(DropReason::Protocol)?;
        let (protocol, info) = (tuple.protocol, packet_info(&tuple, now));
        let socket = Socket { nic, protocol, address: tuple.source };
        let (rule, peer) = match relay {
            Some(server) => (None, SocketAddrV4::new(server, port::DNS)),
            None => match self.rule_from(socket, tuple.destination, lease, info) {
                Some((rule, port, peer)) => (Some((rule, port)), peer),
                None => (None, tuple.destination),
            },
        };
        let answers = |(rule, _): (&Rule, _)| {
            !info.is_syn() && self.flows.is_client(rule.index, client_key(peer, protocol), info)
        };
        let polls = || {
            self.updater == Some(guest) && protocol == tcp::PROTOCOL && !peer.ip().is_link_local()
        };
        if !is_host(*peer.ip())
            || !(is_allowed(network, lease, peer, protocol) || rule.is_some_and(answers) || polls())
        {
            return Err(DropReason::Prohibited);
        }
        // A source-route option would lead past the address that was checked.
        if header_len(packet.ip()) != ipv4::HEADER {
            return Err(DropReason::IpOptions);
        }
        if !decrement_ttl(packet) {
            return Err(DropReason::HopLimit);
        }

        let port = match rule {
            Some((_, port)) => Some(port),
            None => self.flows.outbound(guest, socket, peer, relay.is_some(), info),
        };
        let port = port.ok_or(DropReason::Unsolicited)?;
        rewrite(packet, Side::Source, SocketAddrV4::new(lease.address.ip(), port));
        if peer != tuple.destination {
            rewrite(packet, Side::Destination, peer);
        }
        if tuple.tcp_flags & tcp::SYN != 0 {
            packet.clamp_mss(lease.mtu.min(network.mtu.get()));
        }
        if packet.is_ipv4_fragment()
            || packet.ip().len() > lease.mtu.into() && !packet.offload.is_gso()
        {
            self.assign_ip_id(nic, network.uplink, packet);
        }
        if *peer.ip() != lease.address.ip() {
            return Ok(NatVerdict::Outside);
        }
        // Hairpinning (RFC 4787, REQ-9).
        self.translate(network.uplink, lease, Some(*tuple.source.ip()), packet, now)
    }

    /// Translates a packet that was sent to the host's address on `uplink`.
    pub fn inbound(
        &mut self,
        uplink: u8,
        lease: &mut Lease,
        packet: &mut Packet,
        now: Instant,
    ) -> Result<NatVerdict, DropReason> {
        if !decrement_ttl(packet) {
            return Err(DropReason::HopLimit);
        }
        self.translate(uplink, lease, None, packet, now)
    }

    /// Translates an inbound packet. For a hairpinned one, `hairpin` is the address of the
    /// guest that sent it.
    fn translate(
        &mut self,
        uplink: u8,
        lease: &mut Lease,
        hairpin: Option<Ipv4Addr>,
        packet: &mut Packet,
        now: Instant,
    ) -> Result<NatVerdict, DropReason> {
        let tuple = FlowTuple::of(packet).ok_or(DropReason::Unsolicited)?;
        let (peer, port) = (tuple.source, tuple.destination.port());
        let info = packet_info(&tuple, now);
        // Flows come first: a mapping takes a forwarded port only if the forwarded ranges leave no
        // other.
        let owns = |nic| is_behind(self.plan, nic, uplink);
        let is_mapped = self.flows.pool.is_mapped(port);
        let flow = if is_mapped { self.flows.inbound(port, peer, info, owns) } else { None };
        let (Socket { nic, address, .. }, source, relayed) = match flow {
            Some((socket, relayed)) => (socket, peer, relayed),
            None => {
                let (socket, source) = self.match_forward(uplink, lease, hairpin, &tuple, info)?;
                (socket, source, false)
            }
        };
        let (_, network) = self.plan.nic(nic).ok_or(DropReason::Unsolicited)?;
        if packet.is_too_big(network.mtu.get()) && hairpin.is_none() {
            return Ok(NatVerdict::TooBig(network.mtu.get()));
        }
        rewrite(packet, Side::Destination, address);
        if tuple.tcp_flags & tcp::SYN != 0 {
            packet.clamp_mss(lease.mtu.min(network.mtu.get()));
        }
        if relayed {
            rewrite(packet, Side::Source, SocketAddrV4::new(network.host.ip(), port::DNS));
            if !tuple.is_error {
                lease.note_answer();
                if tuple.protocol == tcp::PROTOCOL {
                    return Ok(NatVerdict::Proxy(nic));
                }
            }
        } else if source != peer {
            rewrite(packet, Side::Source, source);
        }
        Ok(NatVerdict::Inside(nic))
    }

    /// The guest socket that a forward leads a packet to, and the source that the guest is to see.
    fn match_forward(
        &mut self,
        uplink: u8,
        lease: &Lease,
        hairpin: Option<Ipv4Addr>,
        tuple: &FlowTuple,
        info: PacketInfo,
    ) -> Result<(Socket, SocketAddrV4), DropReason> {
        let (protocol, mut peer, port) = (tuple.protocol, tuple.source, tuple.destination.port());
        let rule = self.rule_at(uplink, protocol, port).ok_or(DropReason::Unsolicited)?;
        let forward = rule.forward;
        let (nic, network) = self.plan.nic(forward.nic).ok_or(DropReason::Unsolicited)?;
        if !accepts(forward, *peer.ip()) && !hairpin.is_some_and(|own| accepts(forward, own)) {
            return Err(DropReason::NotListed);
        }
        // Nobody outside may spoof an address on the guest's own subnet.
        if network.host.contains(*peer.ip()) {
            return Err(DropReason::BadSource);
        }
        if !is_allowed(network, lease, peer, protocol) {
            self.flows.track_client(nic.guest, rule.index, client_key(peer, protocol), info);
        }
        if rule.is_shared {
            peer.set_port(self.flows.track_connection(nic.guest, forward.nic, port, peer, info));
        }
        let ip = nic.address.get().ok_or(DropReason::Unsolicited)?;
        let address = SocketAddrV4::new(ip, rule.ports.to_inner(port));
        Ok((Socket { nic: forward.nic, protocol, address }, peer))
    }
}
