//! Moves frames between the members of a segment: guests' ports, perhaps a wire, and the host.
//!
//! Segments are numbered: first the uplinks, then the networks that are not bridged.

mod cards;
mod guard;
mod port;
mod share;

use core::net::Ipv6Addr;
use core::time::Duration;

use hardtack_manifest::network::{Mac, Mode, Plan};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::{NicState, Sender};
use hardtack_types::{Instant, low8};
use zerocopy::FromZeros;

use self::cards::{Card, Cards};
pub use self::guard::Forgery;
use self::guard::{Grant, Guard};
use self::port::{Outlet, Port};
use self::share::Account;
use crate::draft::Draft;
use crate::packet::Packet;
use crate::report::count;
use crate::spec::{Fields, ethernet};
use crate::{Adapter, Log, Offload, Sink};

/// How soon a NIC's full queue is looked at again. It does not interrupt for what it has sent.
const RETRY: Duration = Duration::from_micros(100);

/// Whose share of a queue a frame takes. What the host sends in answer to a guest is the guest's.
#[derive(Clone, Copy, PartialEq)]
pub struct Payer(u8);

impl Payer {
    pub const HOST: Self = Self(0);
    pub const OUTSIDE: Self = Self(1);
    /// Apart from the rest, so that a storm on the LAN leaves room for what is meant for a guest.
    pub const OUTSIDE_BROADCAST: Self = Self(2);

    pub fn guest(index: u8) -> Self {
        Self(index.saturating_add(3))
    }
}

/// A member of a segment, other than the host.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Port(u8),
    /// An uplink's NIC.
    Wire(u8),
}

/// Where an address that is no guest's own was last seen. Each has one place in the table, and a
/// frame for one that has lost its place goes to all who may have it.
#[derive(Clone, Copy)]
struct Sighting {
    mac: Mac,
    segment: u8,
    behind: Member,
}

pub struct Switch {
    pub ports: &'static mut [Port],
    pub cards: Cards,
    pub now: Instant,
    plan: &'static Plan,
    /// A bit for each segment that has a router.
    routed: u32,
    sightings: &'static mut [Option<Sighting>],
}

impl Switch {
    pub fn new(
        arena: &mut Arena,
        plan: &'static Plan,
        outlets: &mut dyn Iterator<Item = (Sender, &'static NicState)>,
        adapters: &mut dyn ExactSizeIterator<Item = Adapter>,
        log: &'static Log,
    ) -> Result<Self, OutOfMemory> {
        let Payer(last) = Payer::guest(plan.nics.iter().map(|nic| nic.guest).max().unwrap_or(0));
        let accounts = |arena: &mut Arena| {
            arena.slice(usize::from(last).saturating_add(1), |_, _| {
                Ok::<_, OutOfMemory>(Account::default())
            })
        };
        let cards = arena.slice(adapters.len(), |arena, _| {
            Ok::<_, OutOfMemory>(Card::new(adapters.next().ok_or(OutOfMemory)?, accounts(arena)?))
        })?;
        let machine = cards.first().map_or(Mac::new_zeroed(), |card| card.adapter.mac);
        let ports = arena.slice(plan.nics.len(), |arena, index| {
            let ((nic, network), (sender, state)) =
                plan.nic(low8(index as u64)).zip(outlets.next()).ok_or(OutOfMemory)?;
            let own = low8(plan.uplinks.len() as u64).saturating_add(nic.network);
            let (broadcasts, counts, malformed, forged) = Default::default();
            Ok::<_, OutOfMemory>(Port {
                nic,
                network,
                segment: if network.mode == Mode::Bridge { network.uplink } else { own },
                guard: Guard::new(nic.mac_on(machine), nic.address.get()),
                outlet: Outlet { sender, state },
                accounts: accounts(arena)?,
                broadcasts,
                counts,
                malformed,
                forged,
            })
        })?;
        let routers = ports.iter().filter(|port| port.nic.router);
        let routed = routers.fold(0, |all, port| all | 1u32.unbounded_shl(port.segment.into()));
        let sightings = arena.slice(if routed == 0 { 0 } else { 1024 }, |_, _| Ok(None))?;
        let cards = Cards::new(cards, plan, log);
        Ok(Self { ports, cards, now: Instant::ZERO, plan, routed, sightings })
    }

    pub fn port(&mut self, index: u8) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(index))
    }

    /// Whether the guest behind port `index` may send `packet`.
    pub fn check(&mut self, index: u8, packet: &Packet) -> Result<(), Forgery> {
        let now = self.now;
        let Some(port) = self.port(index).filter(|port| !port.nic.router) else { return Ok(()) };
        let (segment, claims) = (port.segment, port.guard.check(packet, now)?);
        claims.into_iter().flatten().try_for_each(|address| self.claim(index, segment, address))
    }

    /// An IPv6 address is its first user's (RFC 6620).
    fn claim(&mut self, index: u8, segment: u8, address: Ipv6Addr) -> Result<(), Forgery> {
        let is_own = self.port(index).is_some_and(|port| port.guard.holds(address));
        if !is_own
            && self.ports.iter().any(|port| port.segment == segment && port.guard.holds(address))
        {
            return Err(Forgery::Ipv6);
        }
        self.port(index).map(|port| port.guard.claim(address)).ok_or(Forgery::Ipv6)
    }

    /// Learns from a frame of a member that is trusted: a wire, or a router.
    pub fn observe(&mut self, segment: u8, from: Member, packet: &Packet) {
        let (mac, now) = (packet.source(), self.now);
        if let Some(place) = self.sighting(segment, mac) {
            *place = Some(Sighting { mac, segment, behind: from });
        }
        // A server can be talked into leasing one guest's address to another, by its client ID.
        let is_free = |grant: &Grant| {
            let mut others = self
                .ports
                .iter()
                .filter(|port| port.segment == segment && port.guard.mac != grant.client);
            others.all(|port| port.guard.address(now) != Some(grant.address))
        };
        if let Some(grant) = Grant::in_packet(packet).filter(is_free) {
            let ports = self.ports.iter_mut().filter(|port| port.segment == segment);
            ports
                .filter(|port| port.guard.mac == grant.client)
                .for_each(|port| port.guard.note(&grant, now));
        }
    }

    fn sighting(&mut self, segment: u8, Mac(mac): Mac) -> Option<&mut Option<Sighting>> {
        let hash = mac
            .iter()
            .fold(usize::from(segment), |hash, &byte| hash.wrapping_mul(31) ^ usize::from(byte));
        let has_router = self.routed.unbounded_shr(segment.into()) & 1 != 0;
        self.sightings.get_mut(hash.checked_rem(self.sightings.len()).filter(|_| has_router)?)
    }

    fn wire(&self, segment: u8) -> Option<Member> {
        (usize::from(segment) < self.plan.uplinks.len()).then_some(Member::Wire(segment))
    }

    /// Returns the one member that `packet` is for. If there may be several, sends it to them.
    pub fn direct(
        &mut self,
        segment: u8,
        from: Option<Member>,
        payer: Payer,
        packet: &mut Packet,
    ) -> Option<Member> {
        let to = packet.destination();
        let mut ports = (0..).zip(&*self.ports);
        let owner = ports.find(|(_, port)| port.guard.mac == to && port.segment == segment);
        let found = match (owner.map(|(index, _)| index), to.is_group()) {
            (Some(index), _) => Some(Member::Port(index)),
            (_, true) => None,
            _ => match self.sighting(segment, to).copied() {
                Some(seen) => seen
                    .filter(|seen| (seen.mac, seen.segment) == (to, segment))
                    .map(|seen| seen.behind),
                None => return self.wire(segment).filter(|&wire| Some(wire) != from),
            },
        };
        if found.is_none() {
            self.flood(segment, from, payer, packet);
        }
        found.filter(|&member| Some(member) != from)
    }

    /// A frame for one station goes only where an unknown one can be: the wire, and routers.
    fn flood(&mut self, segment: u8, from: Option<Member>, payer: Payer, packet: &mut Packet) {
        let to = packet.destination();
        if matches!(to.0.split_last(), Some((..16, start)) if start == ethernet::LINK_ONLY) {
            return;
        }
        for index in 0..low8(self.ports.len() as u64) {
            let wanted = self
                .port(index)
                .is_some_and(|port| port.segment == segment && (to.is_group() || port.nic.router));
            if wanted && from != Some(Member::Port(index)) {
                self.offer(Member::Port(index), payer, packet, &mut 0);
            }
        }
        if let Some(wire) = self.wire(segment).filter(|&wire| Some(wire) != from) {
            self.offer(wire, payer, packet, &mut 0);
        }
    }

    /// Sends a frame of the host's own on `segment`, or loses it.
    pub fn emit(&mut self, segment: u8, payer: Payer, draft: &mut Draft) -> bool {
        let Some(mut packet) = draft.packet() else { return true };
        let to = self.direct(segment, None, payer, &mut packet);
        to.is_none_or(|to| self.offer(to, payer, &mut packet, &mut 0))
    }

    /// A member's queue, a payer's account there, and the VLAN to tag frames with.
    fn queue(
        &mut self,
        to: Member,
        Payer(payer): Payer,
    ) -> Option<(&mut dyn Sink, &mut Account, u16)> {
        let (sink, accounts, vlan): (&mut dyn Sink, _, _) = match to {
            Member::Port(index) => {
                self.port(index).map(|port| (&mut port.outlet as _, &mut port.accounts, 0))?
            }
            Member::Wire(uplink) => {
                let vlan = self.plan.uplinks.get(usize::from(uplink))?.vlan.get();
                let card = self.cards.of(uplink).filter(|card| card.is_open && card.link)?;
                (card.adapter.nic, &mut card.accounts, vlan)
            }
        };
        Some((sink, accounts.get_mut(usize::from(payer))?, vlan))
    }

    /// Queues the pieces of `packet` from number `next` on, and returns whether all went.
    pub fn offer(&mut self, to: Member, payer: Payer, packet: &mut Packet, next: &mut u16) -> bool {
        let Some((sink, account, vlan)) = self.queue(to, payer) else { return false };
        let Some(offloads) = sink.offloads() else { return false };
        let tag = [ethernet::VLAN, vlan].map(u16::to_be_bytes);
        let mut queued = 0u64;
        let all = packet.pieces(offloads, next, &mut |mut offload: Offload, headers, body| {
            let (addresses, rest) =
                (headers.field::<{ ethernet::TYPE }>(0), headers.tail(ethernet::TYPE));
            let parts: &[&[u8]] = if vlan == 0 {
                &[headers, body]
            } else {
                offload.shift(ethernet::TAG_SHIFT);
                &[&addresses, tag.as_flattened(), rest, body]
            };
            let len = parts.iter().map(|part| part.len()).sum();
            let cost = sink.cost(len);
            let taken = account.admits(sink.level(), cost) && sink.push(&offload, parts, len);
            if taken {
                account.charge(sink.level(), cost);
                count(&mut queued);
            }
            taken
        });
        if let Member::Port(index) = to
            && let Some(Port { counts, .. }) = self.port(index)
        {
            counts.received = counts.received.wrapping_add(queued);
        }
        all
    }

    /// After a refused [`offer`](Self::offer): when to try again, if at all. A guest that makes room
    /// wakes the switch sooner, but for room made before this call.
    pub fn patience(&mut self, to: Member, payer: Payer) -> Option<Instant> {
        let now = self.now;
        let (sink, account, _) = self.queue(to, payer)?;
        let until = sink.offloads().and_then(|_| account.patience(sink.level(), now))?;
        match to {
            Member::Port(index) => {
                self.port(index).map(|port| port.outlet.sender.listen()).and(Some(until))
            }
            Member::Wire(_) => Some(until.min(now.after(RETRY))),
        }
    }

    /// Lets the receivers know of what has been queued.
    pub fn flush(&mut self, wake: &mut dyn FnMut(u8)) {
        for port in self.ports.iter_mut() {
            if port.outlet.sender.must_wake() {
                wake(port.nic.guest);
            }
        }
        self.cards
            .all
            .iter_mut()
            .filter(|card| card.is_open)
            .for_each(|card| card.adapter.nic.flush());
    }
}
