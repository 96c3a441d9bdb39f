//! NAT's connection tracking.
//!
//! A guest's socket has one *mapping*, a random outside port, whoever it talks to (RFC 4787,
//! REQ-1). Each peer that it has sent to is a *flow*, and only those may answer. Every guest has
//! the same quota of flows, so no guest can cost another a flow or a port.

mod saved;
#[cfg(test)]
mod tests;

use core::net::{Ipv4Addr, SocketAddrV4};

use hardtack_manifest::checksum;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, Random, low8, low16, low32};
use zerocopy::IntoBytes;

pub use self::saved::Own;
use super::pool::{FIRST_PORT, PortPool};
use super::table::{Index, Table};
use crate::spec::{icmp, tcp};

/// The most flows that one guest may have. It is less if there are many guests.
const QUOTA: u16 = 8192;
/// The most flows in all: few enough that a free port is always found quickly.
const TOTAL: u16 = 49_152;
/// No mapping has a port below [`FIRST_PORT`], so lower numbers are free for other keys: a
/// forward's clients use the forward's index, and each [`SharedFlow`] uses a number from this
/// one on.
const FIRST_CONNECTION_KEY: u16 = FIRST_PORT / 2;

/// A client whose source port must be changed gets one from the dynamic range (RFC 6335).
const FIRST_ALIAS: u16 = 0xc000;

/// Flows of one kind have the same timeout, so their LRU order is also their order of expiry.
#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Udp,
    Icmp,
    Transitory,
    Established,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Udp, Self::Icmp, Self::Transitory, Self::Established];

    /// The idle timeout (RFC 4787, REQ-5; RFC 5508, REQ-2; RFC 5382, REQ-5).
    fn seconds(self) -> u32 {
        match self {
            Self::Udp => 5 * 60,
            Self::Icmp => 60,
            Self::Transitory => 4 * 60,
            Self::Established => (2 * 60 + 4) * 60,
        }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Default, PartialEq)]
    struct State: u8 {
        const ANSWERED = 1 << 0;
        const FIN_OUT = 1 << 1;
        const FIN_IN = 1 << 2;
        const RESET = 1 << 3;
        /// Relayed DNS: the guest thinks that it is talking to its gateway.
        const RELAYED = 1 << 4;
    }
}

impl State {
    fn note_outbound(&mut self, info: PacketInfo) {
        if info.is_syn() {
            *self = Self::empty();
        }
        // A reset from outside may be forged, so the guest's next packet overrides it.
        self.set(Self::RESET, info.flags & tcp::RST != 0);
        self.set(Self::FIN_OUT, self.contains(Self::FIN_OUT) || info.flags & tcp::FIN != 0);
    }

    fn note_inbound(&mut self, info: PacketInfo) {
        *self |= Self::ANSWERED;
        self.set(Self::RESET, self.contains(Self::RESET) || info.flags & tcp::RST != 0);
        self.set(Self::FIN_IN, self.contains(Self::FIN_IN) || info.flags & tcp::FIN != 0);
    }
}

/// The outside ports of a connection to a guest port that several uplink ports are forwarded to.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SharedFlow {
    pub port: u16,
    pub peer_port: u16,
}

/// A flow, keyed by the outside port and the peer.
#[derive(Clone, Copy, Default)]
struct Flow {
    /// Zero for a forward's client or a [`SharedFlow`].
    mapping: Index,
    older: Index,
    newer: Index,
    /// When it expires, in seconds. Stored as bytes, which keeps a table entry at 24 bytes.
    expires: [u8; 4],
    guest: u8,
    kind: Kind,
    state: State,
}

/// An outside port and how many flows use it, keyed by a [`Socket`].
#[derive(Default)]
struct Mapping {
    port: u16,
    flows: u16,
}

/// An LRU list of flows.
#[derive(Clone, Copy, Default)]
struct LruList {
    oldest: Index,
    newest: Index,
    len: u16,
}

/// A guest's end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    pub nic: u8,
    pub protocol: u8,
    pub address: SocketAddrV4,
}

fn key(high: u16, address: SocketAddrV4) -> u64 {
    u64::from(high) << 48 | u64::from(address.ip().to_bits()) << 16 | u64::from(address.port())
}

fn connection_key(nic: u8, peer: SocketAddrV4, info: PacketInfo) -> u64 {
    let is_tcp = u16::from(info.protocol == tcp::PROTOCOL);
    key(FIRST_CONNECTION_KEY | u16::from(nic) << 1 | is_tcp, peer)
}

impl Socket {
    fn key(self) -> u64 {
        key(u16::from_be_bytes([self.nic, self.protocol]), self.address)
    }

    fn of_key(key: u64) -> Self {
        let address = SocketAddrV4::new(Ipv4Addr::from_bits(low32(key >> 16)), low16(key));
        Self { nic: low8(key >> 56), protocol: low8(key >> 48), address }
    }
}

/// What connection tracking needs to know about a packet.
#[derive(Clone, Copy)]
pub struct PacketInfo {
    pub protocol: u8,
    /// The TCP flags, or zero for other protocols.
    pub flags: u8,
    /// It is an ICMP error about the flow, which neither starts, prolongs nor ends one.
    pub is_error: bool,
    pub now: Instant,
}

impl PacketInfo {
    fn seconds(self) -> u32 {
        low32(self.now.since(Instant::ZERO).as_secs())
    }

    pub fn is_syn(self) -> bool {
        self.flags & (tcp::SYN | tcp::ACK) == tcp::SYN
    }
}

pub struct Flows {
    flows: Table<Flow>,
    mappings: Table<Mapping>,
    /// Each guest's LRU lists, one for each [`Kind`].
    lists: &'static mut [[LruList; 4]],
    quota: u16,
    pub pool: PortPool,
    /// Indexed by flow. Empty unless some guest port has several forwards.
    connections: &'static mut [SharedFlow],
}

impl Flows {
    /// Sizes the tables for `users` guests behind NAT, whose indices are below `guests`.
    pub fn new(
        arena: &mut Arena,
        users: u16,
        guests: usize,
        random: Random,
    ) -> Result<Self, OutOfMemory> {
        let quota = TOTAL.checked_div(users).unwrap_or(0).min(QUOTA);
        Self::with_quota(arena, users, guests, quota, random)
    }

    fn with_quota(
        arena: &mut Arena,
        users: u16,
        guests: usize,
        quota: u16,
        mut random: Random,
    ) -> Result<Self, OutOfMemory> {
        let size = quota.saturating_mul(users);
        Ok(Self {
            flows: Table::new(arena, size, random.number())?,
            mappings: Table::new(arena, size, random.number())?,
            lists: arena.collect((0..guests).map(|_| Default::default()))?,
            quota,
            pool: PortPool::new(arena, random)?,
            connections: &mut [],
        })
    }

    /// Allocates the table of [`SharedFlow`]s.
    pub fn allocate_connections(&mut self, arena: &mut Arena) -> Result<(), OutOfMemory> {
        self.connections = arena.collect((0..=self.flows.size()).map(|_| SharedFlow::default()))?;
        Ok(())
    }

    /// The outside port for a packet from a guest's `socket` to `peer`.
    pub fn outbound(
        &mut self,
        guest: u8,
        socket: Socket,
        peer: SocketAddrV4,
        relayed: bool,
        info: PacketInfo,
    ) -> Option<u16> {
        let port = self.port_of(socket);
        let (port, index) =
            match port.and_then(|port| Some((port, self.find_live(key(port, peer), info)?))) {
                Some(found) => found,
                None if info.is_error => return None,
                None => self.open(guest, socket, peer, info)?,
            };
        self.touch(index, info, |state| {
            state.note_outbound(info);
            state.set(State::RELAYED, relayed);
        });
        Some(port)
    }

    /// The guest socket that a packet from `peer` to the outside `port` is for, if `owns` accepts
    /// its NIC, and whether the flow is relayed DNS.
    pub fn inbound(
        &mut self,
        port: u16,
        peer: SocketAddrV4,
        info: PacketInfo,
        owns: impl Fn(u8) -> bool,
    ) -> Option<(Socket, bool)> {
        let index = self.find_live(key(port, peer), info)?;
        let Flow { mapping, state, .. } = *self.flows.get(index)?;
        let socket = Socket::of_key(self.mappings.key(mapping)?);
        (socket.protocol == info.protocol && owns(socket.nic)).then_some(())?;
        self.touch(index, info, |state| state.note_inbound(info));
        Some((socket, state.contains(State::RELAYED)))
    }

    /// Remembers that `peer` has used the guest's `forward`.
    pub fn track_client(&mut self, guest: u8, forward: u8, peer: SocketAddrV4, info: PacketInfo) {
        if !self.is_client(forward, peer, info) && !info.is_error {
            self.make_room(guest, info);
            let flow = Flow { guest, state: State::ANSWERED, ..Flow::default() };
            if let Some(index) = self.add(key(forward.into(), peer), flow) {
                self.touch(index, info, |_| ());
            }
        }
    }

    /// Whether `peer` has used `forward` within the flow's timeout.
    pub fn is_client(&mut self, forward: u8, peer: SocketAddrV4, info: PacketInfo) -> bool {
        let Some(index) = self.find_live(key(forward.into(), peer), info) else { return false };
        self.touch(index, info, |_| ());
        true
    }

    /// Tracks a connection from `peer` to the guest's `nic` through the uplink's `port`. Returns
    /// the source port that the guest is to see: the peer's own, unless the peer also uses that
    /// towards another `port`.
    #[inline(never)]
    pub fn track_connection(
        &mut self,
        guest: u8,
        nic: u8,
        port: u16,
        peer: SocketAddrV4,
        info: PacketInfo,
    ) -> u16 {
        let connection = SharedFlow { port, peer_port: peer.port() };
        let alias = |nth| low16(checksum([port, peer.port(), nth].as_bytes())) | FIRST_ALIAS;
        let ports = [peer.port(), alias(0), alias(1), alias(2)];
        let keys = ports.map(|port| connection_key(nic, SocketAddrV4::new(*peer.ip(), port), info));
        let found = keys.map(|key| self.find_live(key, info));
        // Prefer this connection's own entry, then the first free one, then the first.
        let rank = |found: Option<Index>| match found {
            Some(index) if self.connections.get(usize::from(index)) == Some(&connection) => 2,
            None => 1,
            Some(_) => 0,
        };
        let best = ports.into_iter().zip(keys).zip(found).rev().max_by_key(|&(_, at)| rank(at));
        let Some(((source_port, key), found)) = best else {
            return peer.port();
        };
        if info.is_error {
            return source_port;
        }
        let index = found.or_else(|| {
            self.make_room(guest, info);
            self.add(key, Flow { guest, ..Flow::default() })
        });
        if let Some(index) = index {
            if let Some(slot) = self.connections.get_mut(usize::from(index)) {
                *slot = connection;
            }
            self.touch(index, info, |state| {
                if info.is_syn() { *state = State::empty() } else { state.note_inbound(info) }
            });
        }
        source_port
    }

    /// The connection that a packet from the guest's `nic` to `peer` belongs to.
    #[inline(never)]
    pub fn find_connection(
        &mut self,
        nic: u8,
        peer: SocketAddrV4,
        info: PacketInfo,
    ) -> Option<SharedFlow> {
        let index = self.find_live(connection_key(nic, peer, info), info)?;
        self.touch(index, info, |state| state.note_outbound(info));
        self.connections.get(usize::from(index)).copied()
    }

    pub fn forget(&mut self, guest: u8) {
        for kind in Kind::ALL {
            while let Some(&mut LruList { oldest, .. }) = self.list(guest, kind)
                && self.close(oldest).is_some()
            {}
        }
    }

    fn port_of(&mut self, socket: Socket) -> Option<u16> {
        let index = self.mappings.find(socket.key())?;
        Some(self.mappings.get(index)?.port)
    }

    fn is_expired(&mut self, index: Index, info: PacketInfo) -> bool {
        self.flows.get(index).is_some_and(|flow| u32::from_ne_bytes(flow.expires) < info.seconds())
    }

    /// Finds a flow that has not expired. There is no timer: an expired flow is freed when it is
    /// next looked up, or when its entry is needed.
    fn find_live(&mut self, key: u64, info: PacketInfo) -> Option<Index> {
        let index = self.flows.find(key)?;
        if self.is_expired(index, info) { self.close(index).and(None) } else { Some(index) }
    }

    fn open(
        &mut self,
        guest: u8,
        socket: Socket,
        peer: SocketAddrV4,
        info: PacketInfo,
    ) -> Option<(u16, Index)> {
        self.make_room(guest, info);
        let mapping = match self.mappings.find(socket.key()) {
            Some(index) => index,
            None => {
                let port = self.pool.take()?;
                self.mappings.insert(socket.key(), Mapping { port, flows: 0 })?
            }
        };
        let Mapping { port, flows } = self.mappings.get(mapping)?;
        *flows = flows.wrapping_add(1);
        let port = *port;
        Some((port, self.add(key(port, peer), Flow { mapping, guest, ..Flow::default() })?))
    }

    /// At its quota, a guest loses an expired flow, or else the least recently used of the kind
    /// that it has most of. So a burst of short connections spares a quiet long-lived one.
    fn make_room(&mut self, guest: u8, info: PacketInfo) -> Option<()> {
        let lists = *self.lists.get(usize::from(guest))?;
        let used = lists.iter().fold(0, |sum: u16, list| sum.saturating_add(list.len));
        (used >= self.quota).then_some(())?;
        let victim =
            lists.into_iter().max_by_key(|list| (self.is_expired(list.oldest, info), list.len))?;
        self.close(victim.oldest)
    }

    fn add(&mut self, key: u64, flow: Flow) -> Option<Index> {
        let index = self.flows.insert(key, flow)?;
        self.link(index);
        Some(index)
    }

    fn touch(&mut self, index: Index, info: PacketInfo, change: impl FnOnce(&mut State)) {
        let Some(flow) = self.flows.get(index).filter(|_| !info.is_error) else { return };
        change(&mut flow.state);
        let is_open = flow.state & (State::ANSWERED | State::RESET) == State::ANSWERED
            && !flow.state.contains(State::FIN_IN | State::FIN_OUT);
        let kind = match info.protocol {
            tcp::PROTOCOL if is_open => Kind::Established,
            tcp::PROTOCOL => Kind::Transitory,
            icmp::PROTOCOL => Kind::Icmp,
            _ => Kind::Udp,
        };
        flow.expires = info.seconds().saturating_add(kind.seconds()).to_ne_bytes();
        if flow.kind != kind || flow.newer != 0 {
            self.unlink(index);
            if let Some(flow) = self.flows.get(index) {
                flow.kind = kind;
            }
            self.link(index);
        }
    }

    fn close(&mut self, index: Index) -> Option<()> {
        self.unlink(index)?;
        let mapping = self.flows.remove(index)?.mapping;
        let Some(Mapping { port, flows }) = self.mappings.get(mapping) else { return Some(()) };
        *flows = flows.wrapping_sub(1);
        if *flows == 0 {
            self.pool.free(*port);
            self.mappings.remove(mapping);
        }
        Some(())
    }

    fn list(&mut self, guest: u8, kind: Kind) -> Option<&mut LruList> {
        self.lists.get_mut(usize::from(guest))?.get_mut(kind as usize)
    }

    fn link(&mut self, index: Index) -> Option<()> {
        let Flow { guest, kind, .. } = *self.flows.get(index)?;
        let list = self.list(guest, kind)?;
        let older = core::mem::replace(&mut list.newest, index);
        list.len = list.len.wrapping_add(1);
        match self.flows.get(older) {
            Some(flow) => flow.newer = index,
            None => self.list(guest, kind)?.oldest = index,
        }
        self.flows.get(index).map(|flow| (flow.older, flow.newer) = (older, 0))
    }

    fn unlink(&mut self, index: Index) -> Option<()> {
        let Flow { guest, kind, older, newer, .. } = *self.flows.get(index)?;
        match self.flows.get(older) {
            Some(flow) => flow.newer = newer,
            None => self.list(guest, kind)?.oldest = newer,
        }
        match self.flows.get(newer) {
            Some(flow) => flow.older = older,
            None => self.list(guest, kind)?.newest = older,
        }
        self.list(guest, kind).map(|list| list.len = list.len.wrapping_sub(1))
    }
}
