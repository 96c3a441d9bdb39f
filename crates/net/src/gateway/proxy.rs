//! A proxy for DNS over TCP (RFC 7766). A query comes only after the handshake, so the host
//! terminates each connection itself. It answers queries for its own names, and passes the rest
//! over a second connection to the uplink's server. Messages of any length stream through.

use core::net::{Ipv4Addr, SocketAddrV4};
use core::time::Duration;

use hardtack_manifest::network::Mac;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, low16};

use super::dns::{self, Query, Zone};
use super::tcp::{Buffer, Endpoint, Phase};
use crate::spec::Fields;

/// The most connections that one guest NIC may have.
pub const CONNECTIONS: usize = 12;
/// A connection ends after this long without a segment.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A new connection may evict one that has been idle for this long.
const MIN_IDLE_TO_EVICT: Duration = Duration::from_secs(2);
/// Each message has its length as a prefix.
const PREFIX: usize = size_of::<u16>();
/// How much of a query is needed to parse its question.
const MAX_QUESTION: usize = 300;
/// The sizes of the receive and send buffers, towards the guest and towards the server.
const GUEST_BUFFERS: [usize; 2] = [1024, 2048];
const SERVER_BUFFERS: [usize; 2] = [2048, 512];

/// The MAC and the socket of the guest that a connection is from.
pub type Client = (Mac, SocketAddrV4);

#[derive(Default)]
pub struct Connection {
    /// The guest's addresses, while the connection is in use.
    pub client: Option<Client>,
    pub guest: Endpoint,
    pub server: Endpoint,
    /// The server that was last sent a SYN.
    pub resolver: Option<Ipv4Addr>,
    pub last_seen: Instant,
    /// The bytes left of the current query.
    query_left: usize,
    /// The host has answered the current query, so the rest of it is discarded.
    is_answered: bool,
    /// The bytes left of the server's current answer.
    answer_left: usize,
    /// Queries sent to the server whose answers have not begun.
    unanswered: u16,
}

/// Moves up to `left` bytes, or discards them if there is no `to`, and subtracts them from `left`.
/// Returns whether there were any.
fn transfer(from: &mut Buffer, to: Option<&mut Buffer>, left: &mut usize) -> bool {
    let data = from.data().get(..*left).unwrap_or(from.data());
    let moved = to.map_or(data.len(), |to| to.push(data));
    from.pop(moved);
    *left = left.wrapping_sub(moved);
    moved != 0
}

/// The length of the message that `data` starts with, with its prefix.
fn message_len(data: &[u8]) -> Option<usize> {
    (data.len() >= PREFIX).then(|| usize::from(data.word(0)).wrapping_add(PREFIX))
}

impl Connection {
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let guest = Endpoint::new(arena, GUEST_BUFFERS)?;
        let server = Endpoint::new(arena, SERVER_BUFFERS)?;
        Ok(Self { guest, server, ..Self::default() })
    }

    pub fn clear(&mut self) {
        self.guest.clear();
        self.server.clear();
        self.client = None;
        (self.query_left, self.is_answered) = (0, false);
        (self.answer_left, self.unanswered) = (0, 0);
    }

    /// The slot for a new connection: a free one, or else the longest idle if it may be evicted.
    pub fn find_slot(all: &mut [Self], now: Instant) -> Option<&mut Self> {
        let slot = all.iter_mut().min_by_key(|slot| slot.client.map(|_| slot.last_seen))?;
        (slot.client.is_none() || now.since(slot.last_seen) >= MIN_IDLE_TO_EVICT).then_some(slot)
    }

    pub fn deadline(&self) -> Instant {
        let retransmit = self.guest.deadline().min(self.server.deadline());
        self.client.map_or(Instant::NEVER, |_| retransmit.min(self.last_seen.after(IDLE_TIMEOUT)))
    }

    /// Whether it has ended on both sides, has failed, or has been idle for too long.
    pub fn is_finished(&self, now: Instant) -> bool {
        let is_done = |end: &Endpoint| match end.phase() {
            Phase::Unused | Phase::Reset => true,
            phase => phase == Phase::Closed && end.fin_received(),
        };
        self.guest.phase() == Phase::Reset
            || is_done(&self.guest) && is_done(&self.server)
            || now >= self.last_seen.after(IDLE_TIMEOUT)
    }

    /// Moves as much data as it can. If there is a server, it opens a connection to that when it
    /// needs one, and gets the initial sequence number from `isn`.
    pub fn advance(&mut self, zone: &Zone, isn: &mut dyn FnMut() -> u32) {
        while matches!(self.guest.phase(), Phase::Open)
            && (self.relay_answer() || self.relay_query() || self.take_query(zone, isn).is_some())
        {
        }
        let is_served =
            self.guest.fin_received() && self.guest.input.data().is_empty() && self.unanswered == 0;
        let server_closed = self.server.fin_received() || self.server.phase() == Phase::Reset;
        if is_served && self.answer_left == 0
            || server_closed && self.server.input.data().is_empty()
        {
            self.guest.close();
            self.server.close();
        }
    }

    fn relay_answer(&mut self) -> bool {
        if let (0, Some(len)) = (self.answer_left, message_len(self.server.input.data())) {
            (self.answer_left, self.unanswered) = (len, self.unanswered.saturating_sub(1));
        }
        transfer(&mut self.server.input, Some(&mut self.guest.output), &mut self.answer_left)
    }

    fn relay_query(&mut self) -> bool {
        let to = (!self.is_answered).then_some(&mut self.server.output);
        transfer(&mut self.guest.input, to, &mut self.query_left)
    }

    /// Decides who answers the next query, once enough of it is here.
    fn take_query(&mut self, zone: &Zone, isn: &mut dyn FnMut() -> u32) -> Option<()> {
        let data = self.guest.input.data();
        let len = message_len(data).filter(|_| self.query_left == 0)?;
        let query = Query::parse(data.get(PREFIX..len.min(MAX_QUESTION))?);
        let answer = query.and_then(|query| query.answer(zone));
        if let Some(answer) = &answer {
            // The host's answer must not land in the middle of one from the server.
            (self.answer_left == 0 && self.guest.output.room() >= PREFIX + dns::MAX_ANSWER)
                .then_some(())?;
            self.guest.output.push(&low16(answer.len() as u64).to_be_bytes());
            self.guest.output.push(answer);
        } else if !zone.no_upstream {
            self.unanswered = self.unanswered.saturating_add(1);
            if self.server.phase() == Phase::Unused {
                self.server.open(isn(), None);
            }
        }
        (self.query_left, self.is_answered) = (len, answer.is_some() || zone.no_upstream);
        Some(())
    }
}
