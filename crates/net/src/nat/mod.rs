//! Lets guests share an uplink's address, and decides whom they may reach.
//!
//! A forwarded port is rewritten both ways by its rule alone, so its connections take no room.

mod flows;
pub mod rewrite;
mod table;

use core::net::{Ipv4Addr, SocketAddrV4};

use hardtack_manifest::network::{Forward, Mode, Network, Plan, Subnet, is_host};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, Random, low16};

use self::flows::{Flows, Sign, Socket};
use self::rewrite::{Ends, Side, age, rewrite};
use crate::packet::{Body, Packet, header_len};
use crate::spec::{icmp, ipv4, port, tcp};
use crate::station::Lease;

const fn subnet(a: u8, b: u8, prefix: u8) -> Subnet {
    Subnet::new(Ipv4Addr::new(a, b, 0, 0), prefix)
}

/// RFC 1918, 6598 and 3927.
const PRIVATE: [Subnet; 5] = [
    subnet(10, 0, 8),
    subnet(172, 16, 12),
    subnet(192, 168, 16),
    subnet(100, 64, 10),
    subnet(169, 254, 16),
];

/// Why a packet does not pass.
#[derive(Clone, Copy)]
pub enum Refusal {
    /// Its sender gets this ICMP type and code. The packet's addresses are as they were.
    Tell([u8; 2]),
    Silent,
}

/// Where a packet goes next.
pub enum Onward {
    Outside,
    /// A guest's NIC.
    Inside(u8),
}

pub struct Nat {
    plan: &'static Plan,
    flows: Flows,
}

fn is_open(network: &Network, lease: &Lease, peer: SocketAddrV4, protocol: u8) -> bool {
    let address = *peer.ip();
    let is_near = lease.address.contains(address)
        || lease.gateway == Some(address)
        || PRIVATE.iter().any(|subnet| subnet.contains(address));
    !is_near
        || address == lease.address.ip()
        || peer.port() == port::DNS
            && protocol != icmp::PROTOCOL
            && lease.dns.contains(&address.into())
        || network.allow.iter().any(|subnet| subnet.contains(address))
}

/// What a guest must be known to have been called by, to answer an address that is not open to it.
/// All of a host's TCP connections count as one, since a guest is not let open any.
fn caller(peer: SocketAddrV4, protocol: u8) -> SocketAddrV4 {
    SocketAddrV4::new(*peer.ip(), if protocol == tcp::PROTOCOL { 0 } else { peer.port() })
}

fn is_behind(plan: &Plan, nic: u8, uplink: u8) -> bool {
    plan.nic(nic).is_some_and(|(_, network)| network.uplink == uplink)
}

fn serves(forward: &Forward, address: Ipv4Addr) -> bool {
    forward.from.is_empty() || forward.from.iter().any(|subnet| subnet.contains(address))
}

fn sign(ends: &Ends, now: Instant) -> Sign {
    Sign { protocol: ends.protocol, flags: ends.tcp_flags, is_error: ends.is_error, now }
}

impl Nat {
    pub fn new(
        arena: &mut Arena,
        plan: &'static Plan,
        random: Random,
    ) -> Result<Self, OutOfMemory> {
        let nics = (0..=u8::MAX).map_while(|index| plan.nic(index));
        let nics = nics.filter(|(_, network)| network.mode == Mode::Nat);
        let users = nics.fold(0u64, |all, (nic, _)| all | 1u64.unbounded_shl(nic.guest.into()));
        let guests = u64::BITS.wrapping_sub(users.leading_zeros()) as usize;
        let mut flows = Flows::new(arena, low16(users.count_ones().into()), guests, random)?;
        plan.forwards.iter().for_each(|forward| _ = flows.take(forward.port.get()));
        Ok(Self { plan, flows })
    }

    pub fn forget(&mut self, guest: u8) {
        self.flows.forget(guest);
    }

    /// The rule for a port of `uplink`, and its index.
    fn forward_at(&self, uplink: u8, protocol: u8, port: u16) -> Option<(u8, &'static Forward)> {
        let mut forwards = (0..=u8::MAX).zip(self.plan.forwards.iter());
        forwards.find(|(_, f)| {
            f.port == port && f.protocol == protocol && is_behind(self.plan, f.nic, uplink)
        })
    }

    /// Translates a packet from a guest's `nic`. One for its gateway's DNS goes to `relay`.
    pub fn outbound(
        &mut self,
        nic: u8,
        lease: &mut Lease,
        relay: Option<Ipv4Addr>,
        packet: &mut Packet,
        now: Instant,
    ) -> Result<Onward, Refusal> {
        let (guest, network) =
            self.plan.nic(nic).map(|(nic, network)| (nic.guest, network)).ok_or(Refusal::Silent)?;
        let unknown = match packet.body {
            Body::Ipv4(inner) if !inner.is_fragment && inner.protocol != Some(icmp::PROTOCOL) => {
                Refusal::Tell([icmp::UNREACHABLE, icmp::NO_PROTOCOL])
            }
            _ => Refusal::Silent,
        };
        let ends = Ends::of(packet).ok_or(unknown)?;
        let (Ends { protocol, source, .. }, sign) = (&ends, sign(&ends, now));
        let peer = relay.map_or(ends.destination, |server| SocketAddrV4::new(server, port::DNS));

        let own = self.plan.nic(nic).and_then(|(nic, _)| nic.address.get()) == Some(*source.ip());
        let forward = (0..=u8::MAX).zip(self.plan.forwards.iter()).find(|(_, forward)| {
            (forward.nic, forward.protocol, forward.guest_port.get())
                == (nic, *protocol, source.port())
        });
        // Whoever is off a forward's list could not answer to its port, and so gets a flow. A guest
        // at one of the uplink's other ports has come through the list already.
        let can_answer = |forward| {
            let callee = || self.forward_at(network.uplink, *protocol, peer.port());
            let address = |(_, callee): (_, &Forward)| self.plan.nic(callee.nic)?.0.address.get();
            serves(forward, *peer.ip())
                || *peer.ip() == lease.address.ip()
                    && callee().and_then(address).is_none_or(|address| serves(forward, address))
        };
        let forward = forward.filter(|&(_, forward)| own && relay.is_none() && can_answer(forward));
        let mut answers = |(index, _)| {
            !sign.opens() && self.flows.is_caller(index, caller(peer, *protocol), sign)
        };
        // A source route among its options would lead past the address that is judged here.
        if !is_host(*peer.ip())
            || header_len(packet.ip()) != ipv4::HEADER
            || !(is_open(network, lease, peer, *protocol) || forward.is_some_and(&mut answers))
        {
            return Err(Refusal::Tell([icmp::UNREACHABLE, icmp::PROHIBITED]));
        }
        if !age(packet) {
            return Err(Refusal::Tell([icmp::TIME_EXCEEDED, 0]));
        }

        let socket = Socket { nic, protocol: *protocol, address: *source };
        let port = match forward {
            Some((_, forward)) => forward.port.get(),
            None => self
                .flows
                .outbound(guest, socket, peer, relay.is_some(), sign)
                .ok_or(Refusal::Silent)?,
        };
        rewrite(packet, Side::Source, SocketAddrV4::new(lease.address.ip(), port));
        if relay.is_some() {
            rewrite(packet, Side::Destination, peer);
        }
        if *peer.ip() != lease.address.ip() {
            return Ok(Onward::Outside);
        }
        // RFC 4787, REQ-9.
        let nic = self.translate(network.uplink, lease, Some(*source.ip()), packet, now);
        nic.map(Onward::Inside).ok_or(Refusal::Silent)
    }

    /// Translates a packet that came to the address of `uplink`, and returns the guest's NIC.
    pub fn inbound(
        &mut self,
        uplink: u8,
        lease: &mut Lease,
        packet: &mut Packet,
        now: Instant,
    ) -> Option<u8> {
        let [source, destination] = packet.ipv4_addresses();
        let sound = is_host(source) && source != destination && destination == lease.address.ip();
        (sound && age(packet)).then(|| self.translate(uplink, lease, None, packet, now))?
    }

    /// `neighbour` is the address of the guest that it came from, if one.
    fn translate(
        &mut self,
        uplink: u8,
        lease: &mut Lease,
        neighbour: Option<Ipv4Addr>,
        packet: &mut Packet,
        now: Instant,
    ) -> Option<u8> {
        let ends = Ends::of(packet)?;
        let (plan, sign, peer, port) =
            (self.plan, sign(&ends, now), ends.source, ends.destination.port());
        let Some((index, forward)) = self.forward_at(uplink, ends.protocol, port) else {
            let owns = |nic| is_behind(plan, nic, uplink);
            let (socket, relayed) = self.flows.inbound(port, peer, sign, owns)?;
            if relayed {
                let gateway = plan.nic(socket.nic)?.1.host.ip();
                rewrite(packet, Side::Source, SocketAddrV4::new(gateway, port::DNS));
                if !ends.is_error {
                    lease.note_answer();
                }
            }
            rewrite(packet, Side::Destination, socket.address);
            return Some(socket.nic);
        };
        let (nic, network) = plan.nic(forward.nic)?;
        let allowed = serves(forward, *peer.ip()) || neighbour.is_some_and(|n| serves(forward, n));
        // Nobody outside may pose as one of the guest's neighbours.
        (allowed && !network.host.contains(*peer.ip())).then_some(())?;
        if !is_open(network, lease, peer, ends.protocol) {
            self.flows.note_caller(nic.guest, index, caller(peer, ends.protocol), sign);
        }
        rewrite(
            packet,
            Side::Destination,
            SocketAddrV4::new(nic.address.get()?, forward.guest_port.get()),
        );
        Some(forward.nic)
    }
}
