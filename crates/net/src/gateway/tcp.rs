//! One end of a TCP connection (RFC 9293), with just enough for DNS.
//!
//! It uses no options, so segments have at most 536 bytes and fit every link. It accepts data only
//! in order, and retransmits all unacknowledged data each second. Guests control its input, so it
//! must never panic, which a general-purpose TCP stack does not promise.

use core::time::Duration;

use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, low16, low32};

use crate::spec::{Fields, tcp};

/// The default maximum segment size (RFC 9293, 3.7.1).
const MSS: usize = 536;
const RETRANSMIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A queue of bytes.
#[derive(Default)]
pub struct Buffer {
    bytes: &'static mut [u8],
    len: usize,
}

impl Buffer {
    fn new(arena: &mut Arena, size: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { bytes: arena.collect((0..size).map(|_| 0))?, len: 0 })
    }

    pub fn data(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }

    pub fn room(&self) -> usize {
        self.bytes.len().wrapping_sub(self.len)
    }

    /// Adds what there is room for, and returns how much that is.
    pub fn push(&mut self, data: &[u8]) -> usize {
        let free = self.bytes.tail_mut(self.len);
        let taken = free.iter_mut().zip(data).map(|(to, from)| *to = *from).count();
        self.len = self.len.wrapping_add(taken);
        taken
    }

    /// Removes up to `count` bytes from the front.
    pub fn pop(&mut self, count: usize) {
        let count = count.min(self.len);
        self.bytes.copy_within(count..self.len, 0);
        self.len = self.len.wrapping_sub(count);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Segment<'a> {
    pub sequence: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub data: &'a [u8],
}

impl<'a> Segment<'a> {
    /// Parses `bytes`, which start with the TCP header.
    pub fn parse(bytes: &'a [u8]) -> Self {
        let [sequence, ack] =
            [tcp::SEQUENCE, tcp::ACKNOWLEDGEMENT].map(|at| u32::from_be_bytes(bytes.field(at)));
        let (flags, window) = (bytes.byte(tcp::FLAGS), bytes.word(tcp::WINDOW));
        Self { sequence, ack, flags, window, data: bytes.tail(tcp::header_len(bytes)) }
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn is_syn(&self) -> bool {
        self.flags & (tcp::SYN | tcp::ACK | tcp::RST) == tcp::SYN
    }

    /// The reset to send if the segment belongs to no connection (RFC 9293, 3.10.7.1).
    pub fn reset_reply(&self) -> Option<Segment<'static>> {
        let flags = [tcp::SYN, tcp::FIN].into_iter().filter(|&flag| self.has(flag)).count();
        let ack = seq_add(self.sequence, self.data.len().wrapping_add(flags));
        let (sequence, flags) =
            if self.has(tcp::ACK) { (self.ack, tcp::RST) } else { (0, tcp::RST | tcp::ACK) };
        (!self.has(tcp::RST)).then_some(Segment { sequence, ack, flags, ..Segment::default() })
    }
}

fn seq_add(sequence: u32, by: usize) -> u32 {
    sequence.wrapping_add(low32(by as u64))
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Unused,
    /// Its SYN is not yet acknowledged.
    Opening,
    Open,
    /// It sends a FIN after its data.
    Closing,
    /// The FIN is acknowledged. It still receives.
    Closed,
    /// The peer has reset it.
    Reset,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// SND.UNA: the oldest unacknowledged sequence number.
    snd_una: u32,
    /// How far beyond `snd_una` it has sent since the last retransmit timeout, and at most.
    sent: usize,
    most_sent: usize,
    /// The peer's receive window, and the window last advertised to the peer.
    window: usize,
    advertised: usize,
    /// RCV.NXT: the peer's next sequence number, once its SYN has arrived.
    rcv_nxt: Option<u32>,
    fin_received: bool,
    ack_pending: bool,
    timeout: Option<Instant>,
}

#[derive(Default)]
pub struct Endpoint {
    pub input: Buffer,
    /// Bytes stay here until they are acknowledged.
    pub output: Buffer,
    state: State,
}

impl Endpoint {
    /// Allocates receive and send buffers of these sizes.
    pub fn new(arena: &mut Arena, [input, output]: [usize; 2]) -> Result<Self, OutOfMemory> {
        let (input, output) = (Buffer::new(arena, input)?, Buffer::new(arena, output)?);
        Ok(Self { input, output, state: State::default() })
    }

    /// Forgets its connection.
    pub fn clear(&mut self) {
        (self.input.len, self.output.len, self.state) = (0, 0, State::default());
    }

    /// Opens a connection with the initial sequence number `isn`: passively if there is a `syn`
    /// to answer, and otherwise actively.
    pub fn open(&mut self, isn: u32, syn: Option<&Segment>) {
        self.clear();
        (self.state.phase, self.state.snd_una) = (Phase::Opening, isn);
        self.state.rcv_nxt = syn.map(|syn| seq_add(syn.sequence, 1));
    }

    /// Sends a FIN after its output, once it is open.
    pub fn close(&mut self) {
        if self.state.phase == Phase::Open {
            self.state.phase = Phase::Closing;
        }
    }

    pub fn phase(&self) -> Phase {
        self.state.phase
    }

    /// Whether the peer's FIN has come.
    pub fn fin_received(&self) -> bool {
        self.state.fin_received
    }

    /// Whether `syn` is a retransmission of the SYN that opened the connection.
    pub fn is_answering(&self, syn: &Segment) -> bool {
        self.state.phase == Phase::Opening && self.state.rcv_nxt == Some(seq_add(syn.sequence, 1))
    }

    pub fn deadline(&self) -> Instant {
        self.state.timeout.unwrap_or(Instant::NEVER)
    }

    /// Brings the retransmit timer forward to `at`, for a segment that could not be queued.
    pub fn retry_at(&mut self, at: Instant) {
        self.state.timeout = self.state.timeout.map(|timeout| timeout.min(at));
    }

    pub fn receive(&mut self, segment: &Segment) {
        let state = &mut self.state;
        let acked = segment.ack.wrapping_sub(state.snd_una) as usize;
        let is_acceptable = segment.has(tcp::ACK) && acked <= state.most_sent;
        let rcv_nxt = match state.rcv_nxt {
            _ if matches!(state.phase, Phase::Unused | Phase::Reset) => return,
            Some(rcv_nxt) => rcv_nxt,
            None if !is_acceptable || acked == 0 => return,
            None if segment.has(tcp::RST) => segment.sequence,
            None if segment.has(tcp::SYN) => seq_add(segment.sequence, 1),
            None => return,
        };
        state.rcv_nxt = Some(rcv_nxt);
        // RFC 5961, 3.2: a reset with the wrong sequence number gets a challenge ACK, to which a
        // real peer replies with the right one.
        if segment.has(tcp::RST) {
            state.ack_pending = true;
            if segment.sequence == rcv_nxt {
                (state.phase, state.timeout) = (Phase::Reset, None);
            }
            return;
        }
        if is_acceptable {
            state.window = segment.window.into();
        }
        if is_acceptable && acked != 0 {
            (state.snd_una, state.timeout) = (segment.ack, None);
            state.sent = state.sent.saturating_sub(acked);
            state.most_sent = state.most_sent.saturating_sub(acked);
            match state.phase {
                Phase::Opening => state.phase = Phase::Open,
                phase => {
                    state.phase = if acked > self.output.len { Phase::Closed } else { phase };
                    self.output.pop(acked);
                }
            }
        }

        let start = seq_add(segment.sequence, segment.has(tcp::SYN).into());
        state.ack_pending |=
            segment.sequence != rcv_nxt || segment.has(tcp::FIN) || !segment.data.is_empty();
        let fresh = segment.data.get(rcv_nxt.wrapping_sub(start) as usize..);
        match fresh.filter(|_| !state.fin_received) {
            // Only the SYN can acknowledge anything yet.
            _ if state.phase == Phase::Opening => state.sent = 0,
            Some(fresh) => {
                let taken = self.input.push(fresh);
                state.fin_received = segment.has(tcp::FIN) && taken == fresh.len();
                state.rcv_nxt = Some(seq_add(seq_add(rcv_nxt, taken), state.fin_received.into()));
            }
            None => {}
        }
    }

    /// The next segment to send. Call it until it returns `None`.
    pub fn transmit(&mut self, now: Instant) -> Option<Segment<'_>> {
        let (state, room) = (&mut self.state, self.input.room());
        if state.timeout.take_if(|timeout| now >= *timeout).is_some() {
            // A zero window is probed with one byte.
            (state.sent, state.window) = (0, state.window.max(1));
        }
        let (from, len) = (state.sent, self.output.len);
        let end = len.min(state.window).min(from.saturating_add(MSS));
        let (flags, data) = match (state.phase, self.output.data().get(from..end)) {
            (Phase::Unused | Phase::Reset, _) => return None,
            (Phase::Opening, _) if from == 0 => (tcp::SYN, &[][..]),
            (Phase::Opening, _) => return None,
            (_, Some(data @ [_, ..])) => (tcp::PSH, data),
            (Phase::Closing, _) if from == len => (tcp::FIN, &[][..]),
            _ => (0, &[][..]),
        };
        state.sent =
            from.wrapping_add(if flags & (tcp::SYN | tcp::FIN) != 0 { 1 } else { data.len() });
        state.most_sent = state.most_sent.max(state.sent);
        if state.most_sent != 0 || len != 0 {
            state.timeout.get_or_insert(now.after(RETRANSMIT_TIMEOUT));
        }
        let has_reopened = state.advertised < MSS && room >= MSS;
        (flags != 0 || state.ack_pending || has_reopened).then_some(())?;
        (state.ack_pending, state.advertised) = (false, room);
        Some(Segment {
            sequence: seq_add(state.snd_una, from),
            ack: state.rcv_nxt.unwrap_or(0),
            flags: flags | state.rcv_nxt.map_or(0, |_| tcp::ACK),
            window: low16(room as u64),
            data,
        })
    }

    /// Forgets its connection, and returns the reset for a peer that still has it.
    pub fn abort(&mut self) -> Option<Segment<'static>> {
        let State { phase, snd_una, most_sent, rcv_nxt, fin_received, .. } = self.state;
        self.clear();
        let is_finished = phase == Phase::Reset || phase == Phase::Closed && fin_received;
        let (sequence, flags) = (seq_add(snd_una, most_sent), tcp::RST | tcp::ACK);
        let ack = rcv_nxt.filter(|_| !is_finished)?;
        Some(Segment { sequence, ack, flags, ..Segment::default() })
    }
}
