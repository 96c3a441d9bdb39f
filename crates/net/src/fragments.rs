//! Tracks fragmented datagrams, so that later fragments follow the first through the host (RFC
//! 4787, REQ-14).
//!
//! Nothing is reassembled. Only the first fragment has ports, so it is routed like a whole packet,
//! and its outcome is recorded. Fragments that arrive before their first are held. Each guest NIC
//! and each uplink has its own cache for both, and a datagram for a guest is recorded in that
//! guest's. So a flood of fragments costs others nothing, except that a flood from an uplink can
//! evict other early fragments from that uplink.

use core::net::Ipv4Addr;
use core::time::Duration;

use hardtack_manifest::network::Mac;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, to_usize};

use crate::packet::Packet;
use crate::route::Hop;
use crate::spec::{Fields, ipv4};

/// The reassembly timeout of RFC 791.
const REASSEMBLY_TIMEOUT: Duration = Duration::from_secs(15);
/// The datagrams that one cache tracks.
const DATAGRAMS: usize = 64;
/// The fragments that one cache holds: enough for the longest datagram to arrive in reverse order
/// over the smallest MTU.
const HELD: usize = 128;
const HELD_BYTES: usize = 80 * 1024;

/// Identifies a datagram, by its fragments' headers before NAT.
#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    /// The cache of the guest NIC or uplink that the fragments come from.
    pub origin: u8,
    id: u16,
    protocol: u8,
    addresses: [Ipv4Addr; 2],
}

/// Where in its datagram a fragment belongs.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: usize,
    end: usize,
    is_last: bool,
}

impl Key {
    pub fn of(origin: u8, packet: &Packet) -> Self {
        let (id, protocol) = (packet.ip().word(ipv4::ID), packet.ip().byte(ipv4::PROTOCOL));
        Self { origin, id, protocol, addresses: packet.ipv4_addresses() }
    }
}

impl Span {
    /// `None` if the fragment's offset or length is invalid.
    pub fn of(packet: &Packet) -> Option<Self> {
        let flags = packet.ip().word(ipv4::FRAGMENT);
        let start = usize::from(flags & ipv4::FRAGMENT_OFFSET) << 3;
        let len = packet.transport().len();
        let (end, is_last) = (start.wrapping_add(len), flags & ipv4::MORE_FRAGMENTS == 0);
        let fits = end <= usize::from(u16::MAX).wrapping_sub(ipv4::HEADER);
        (fits && len != 0 && (is_last || len & 7 == 0)).then_some(Self { start, end, is_last })
    }
}

/// What became of a first fragment.
#[derive(Clone, Copy)]
pub enum Outcome {
    Dropped,
    /// The host answered it, and has no need of the rest.
    Answered,
    /// It went to `hop` with these headers. `echo` is set if it was a ping, turned into its reply.
    Sent {
        hop: Hop,
        macs: [Mac; 2],
        addresses: [Ipv4Addr; 2],
        id: u16,
        echo: bool,
    },
}

struct Datagram {
    key: Key,
    outcome: Outcome,
    /// How much of it has been seen, from its start and without a gap.
    seen: usize,
    expires: Instant,
}

struct HeldFragment {
    key: Key,
    start: usize,
    /// The frame's position in the ring, as a count of all bytes ever written.
    at: u64,
    len: usize,
    expires: Instant,
}

/// The fragment state of one guest NIC or uplink.
struct Cache {
    /// Both lists are ordered oldest first.
    datagrams: heapless::Vec<Datagram, DATAGRAMS>,
    held: heapless::Vec<HeldFragment, HELD>,
    /// A ring buffer of the held frames. No frame wraps around its end.
    bytes: &'static mut [u8; HELD_BYTES],
    written: u64,
    /// The datagram whose first fragment has just come.
    ready: Option<Key>,
}

pub struct Fragments {
    caches: &'static mut [Option<&'static mut Cache>],
    /// No held fragment times out before this.
    pub due: Instant,
}

fn ring_offset(at: u64) -> usize {
    to_usize(at) % HELD_BYTES
}

impl Fragments {
    /// Allocates a cache for each index below `count` that `is_needed`.
    pub fn new(
        arena: &mut Arena,
        count: usize,
        is_needed: &dyn Fn(usize) -> bool,
    ) -> Result<Self, OutOfMemory> {
        let cache = |arena: &mut Arena| {
            let (datagrams, held) = (heapless::Vec::new(), heapless::Vec::new());
            let bytes = arena.zeroed()?;
            arena.place(Cache { datagrams, held, bytes, written: 0, ready: None })
        };
        let caches = arena
            .slice(count, |arena, index| is_needed(index).then(|| cache(arena)).transpose())?;
        Ok(Self { caches, due: Instant::NEVER })
    }

    fn cache(&mut self, index: u8) -> Option<&mut Cache> {
        self.caches.get_mut(usize::from(index))?.as_deref_mut()
    }

    /// Forgets the datagrams of a NIC whose guest has restarted, and returns how many fragments
    /// that drops.
    pub fn forget(&mut self, index: u8) -> usize {
        self.cache(index).map_or(0, |cache| {
            cache.datagrams.clear();
            cache.held.drain(..).count()
        })
    }

    fn find(&mut self, key: Key) -> Option<(&mut Cache, usize)> {
        self.caches.iter_mut().flatten().find_map(|cache| {
            let index = cache.datagrams.iter().position(|datagram| datagram.key == key)?;
            Some((&mut **cache, index))
        })
    }

    /// Records the `outcome` of a first fragment in the cache `owner`, evicting its oldest entry if
    /// it is full.
    pub fn record(&mut self, key: Key, span: Span, outcome: Outcome, owner: u8, now: Instant) {
        if let Some((cache, index)) = self.find(key) {
            cache.datagrams.remove(index);
        }
        if let Some(Cache { datagrams, .. }) = self.cache(owner) {
            if datagrams.is_full() {
                datagrams.remove(0);
            }
            let expires = now.after(REASSEMBLY_TIMEOUT);
            let _has_room = datagrams.push(Datagram { key, outcome, seen: span.end, expires });
        }
        if let Some(cache) = self.cache(key.origin) {
            cache.ready = Some(key);
        }
    }

    /// The outcome of the datagram's first fragment, if that has arrived. A datagram that has
    /// passed in order is forgotten at once, as its identifier may soon be another's.
    pub fn outcome(&mut self, key: Key, span: Span, now: Instant) -> Option<Outcome> {
        let (cache, index) = self.find(key)?;
        let Datagram { outcome, seen, expires, .. } = cache.datagrams.get_mut(index)?;
        let (outcome, follows) = ((now < *expires).then_some(*outcome), span.start <= *seen);
        if follows {
            *seen = span.end.max(*seen);
        }
        if outcome.is_none() || follows && span.is_last {
            cache.datagrams.remove(index);
        }
        outcome
    }

    /// Holds a fragment that came before its first, and returns how many older ones that drops.
    pub fn hold(&mut self, key: Key, span: Span, frame: &[u8], now: Instant) -> usize {
        let expires = now.after(REASSEMBLY_TIMEOUT);
        self.due = self.due.min(expires);
        let Some(cache) = self.cache(key.origin) else { return 1 };
        let (len, room) = (frame.len(), HELD_BYTES.wrapping_sub(ring_offset(cache.written)));
        let at = cache.written.wrapping_add(if len <= room { 0 } else { room as u64 });
        let Some(into) = cache.bytes.tail_mut(ring_offset(at)).get_mut(..len) else { return 1 };
        into.copy_from_slice(frame);
        cache.written = at.wrapping_add(len as u64);
        let is_overwritten =
            |held: &HeldFragment| cache.written.wrapping_sub(held.at) > HELD_BYTES as u64;
        let lost = cache.held.partition_point(is_overwritten).max(cache.held.is_full().into());
        cache.held.drain(..lost);
        let _has_room = cache.held.push(HeldFragment { key, start: span.start, at, len, expires });
        lost
    }

    /// Copies to `into` the earliest held fragment that can now follow its first.
    pub fn release<'a>(&mut self, origin: u8, into: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let key = self.cache(origin)?.ready.take()?;
        // Once the datagram is complete, duplicates would only be held again.
        self.find(key)?;
        let cache = self.cache(origin)?;
        let waiting = cache.held.iter().enumerate().filter(|(_, held)| held.key == key);
        let (index, _) = waiting.min_by_key(|(_, held)| held.start)?;
        let HeldFragment { at, len, .. } = cache.held.remove(index);
        let into = into.get_mut(..len)?;
        into.copy_from_slice(cache.bytes.tail(ring_offset(at)).get(..len)?);
        cache.ready = Some(key);
        Some(into)
    }

    /// Drops the held fragments that have timed out, and calls `dropped` with the cache index of
    /// each.
    pub fn expire(&mut self, now: Instant, dropped: &mut dyn FnMut(u8)) {
        self.due = Instant::NEVER;
        for (index, cache) in (0..=u8::MAX).zip(self.caches.iter_mut()) {
            let Some(Cache { held, .. }) = cache else { continue };
            held.drain(..held.partition_point(|held| held.expires <= now))
                .for_each(|_| dropped(index));
            self.due = held.first().map_or(self.due, |held| held.expires.min(self.due));
        }
    }
}
