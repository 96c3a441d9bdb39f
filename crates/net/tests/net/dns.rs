//! The names that the host answers for, and both ends of DNS over TCP. `fuzz::dns` covers lost
//! segments.

use std::time::Duration;

use hardtack_manifest::network::Mode;

use super::frames::*;
use super::nat::query;
use super::rig::*;

pub const FIN: u8 = 1;
pub const RST: u8 = 4;

/// The host's answer to `question`, or `None` if that went to the server.
fn answer(rig: &mut Rig, question: &Packet) -> Option<Vec<u8>> {
    rig.send(0, &question.frame(mac(0), HOST));
    let (sent, mut received) = (rig.sent(), rig.received(0));
    assert_eq!(sent.len() + received.len(), 1);
    received.pop().map(|frame| frame[42..].into())
}

#[test]
fn names_are_answered_both_ways_and_only_on_the_askers_network() {
    let mut both = plan(Mode::Nat, 3);
    both.networks = [both.networks[0]; 2].into_iter().collect();
    both.nics[2].network = 1;
    let mut rig = Rig::new(both);
    let name = &b"\x02g1\x08hardtack\x08internal\0"[..];
    // The response code, and the data of the answer if there is one.
    for (asked, kind, expected) in [
        ("11.0.174.10.in-addr.arpa", 12, Some((0, name))),
        ("11.0.174.10.IN-ADDR.Arpa", 255, Some((0, name))),
        ("11.0.174.10.in-addr.arpa", 1, Some((0, &[]))),
        ("12.0.174.10.in-addr.arpa", 12, Some((3, &[]))),
        ("11.1.174.10.in-addr.arpa", 12, None),
        ("g1.hardtack.internal", 255, Some((0, &address(1)))),
        ("g1.hardtack.internal", 28, Some((0, &[]))),
        ("g2.hardtack.internal", 1, Some((3, &[]))),
        ("x.g1.hardtack.internal", 1, Some((3, &[]))),
        ("Hardtack.Internal", 6, Some((0, &[]))),
        ("g1.xhardtack.internal", 1, None),
    ] {
        let question = query(asked, kind);
        let (got, len) = (answer(&mut rig, &question), question.data.len());
        let got = got.as_ref().map(|message| {
            assert_eq!(
                (&message[12..len], word(message, 6)),
                (&question.data[12..], (message.len() > len).into())
            );
            (message[3] & 15, message.get(len + 12..).unwrap_or_default())
        });
        assert_eq!(got, expected, "{asked} {kind}");
    }
    let mut update = query("g1", 6);
    update.data[2] = 5 << 3;
    assert_eq!(answer(&mut rig, &update), None);
}

#[test]
fn edns_is_answered_in_kind() {
    let mut rig = Rig::new(plan(Mode::Nat, 2));
    for (version, answers, code) in [(0, 1, 0), (1, 0, 1)] {
        let mut question = query("g1", 1);
        question.data[11] = 1;
        question.data.extend([0, 0, 41, 16, 0, 0, version, 0x80, 0, 0, 4, 0, 10, 0, 0]);
        let message = answer(&mut rig, &question).unwrap();
        assert_eq!([6, 10].map(|at| word(&message, at)), [answers, 1]);
        assert!(message.ends_with(&[0, 0, 41, 4, 208, code, 0, 0, 0, 0, 0]));
    }
}

/// One end of a TCP connection, which retransmits all unacknowledged data whenever it is polled.
pub struct Peer {
    macs: [Mac; 2],
    ends: [End; 2],
    /// Its SYN's sequence number, and the other's.
    first: u32,
    others_first: Option<u32>,
    /// How many of its sequence numbers are acknowledged.
    acked: usize,
    pub output: Vec<u8>,
    pub input: Vec<u8>,
    pub closes: bool,
    /// The other's FIN or RST.
    pub ended: u8,
}

impl Peer {
    fn new(macs: [Mac; 2], ends: [End; 2], first: u32) -> Self {
        let (others_first, acked, output, input, closes, ended) = Default::default();
        Self { macs, ends, first, others_first, acked, output, input, closes, ended }
    }

    pub fn client(guest: usize, port: u16, first: u32) -> Self {
        Self::new([mac(guest), HOST], [(address(guest), port), (GATEWAY, 53)], first)
    }

    /// The server that `syn` is for.
    pub fn server(syn: &[u8], first: u32) -> Self {
        let ends = [(syn[30..34].try_into().unwrap(), 53), (UPLINK, word(syn, 34))];
        Self::new([ROUTER.0, uplink_mac(0)], ends, first)
    }

    pub fn segment(&self, at: usize, flags: u8, data: &[u8], window: u16) -> Vec<u8> {
        let received = 1 + self.input.len() + usize::from(self.ended & FIN);
        let ack = self.others_first.map_or(0, |first| first.wrapping_add(received as u32));
        let flags = flags | self.others_first.map_or(0, |_| ACK);
        let (sequence, data) = (self.first.wrapping_add(at as u32), data.into());
        let packet = Packet { sequence, data, ..Packet::new(TCP, self.ends[0], self.ends[1]) };
        let header = [&ack.to_be_bytes()[..], &[0, flags], &window.to_be_bytes(), &[0; 4]];
        with_tcp_header(&packet.frame(self.macs[0], self.macs[1]), &header.concat())
    }

    /// Up to four segments of `size` bytes, or else an acknowledgement.
    pub fn transmit(&self, size: usize, window: u16) -> Vec<Vec<u8>> {
        let Some(rest) = self.acked.checked_sub(1).and_then(|at| self.output.get(at..)) else {
            return vec![self.segment(
                self.acked,
                if self.acked == 0 { SYN } else { 0 },
                &[],
                window,
            )];
        };
        let chunks = rest
            .chunks(size)
            .chain(rest.is_empty().then_some(rest))
            .zip((self.acked..).step_by(size));
        let segment = |(data, at): (&[u8], usize)| {
            let is_last = self.closes && at + data.len() > self.output.len();
            self.segment(at, if is_last { FIN } else { 0 }, data, window)
        };
        chunks.take(4).map(segment).collect()
    }

    /// Learns the other's first sequence number from its `syn`, and checks nothing.
    pub fn learn_isn(&mut self, syn: &[u8]) {
        self.others_first = Some(u32::from_be_bytes(syn[38..42].try_into().unwrap()));
    }

    pub fn receive(&mut self, frame: &[u8]) {
        assert_eq!([word(frame, 36), word(frame, 34)], self.ends.map(|end| end.1));
        assert_eq!(
            sum(&[&pseudo(&frame[26..34], TCP, frame.len() - 34), &frame[34..]].concat()),
            0xffff
        );
        let [sequence, ack] =
            [38, 42].map(|at| u32::from_be_bytes(frame[at..][..4].try_into().unwrap()));
        let (flags, data) = (frame[47], &frame[54..]);
        self.ended |= flags & RST;
        if flags & (ACK | RST) == ACK {
            self.acked = self.acked.max(ack.wrapping_sub(self.first) as usize);
            assert!(self.acked <= 1 + self.output.len() + usize::from(self.closes));
        }
        if flags & SYN != 0 {
            self.learn_isn(frame);
        } else if let Some(first) = self.others_first
            && let Some(old) =
                (self.input.len() + 1).checked_sub(sequence.wrapping_sub(first) as usize)
            && let Some(fresh) = data.get(old..)
        {
            self.input.extend(fresh);
            self.ended |= flags & FIN;
        }
    }
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}

/// The whole messages in `stream`.
pub fn messages(mut stream: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| {
        let len = word(stream.split_off(..2)?, 0);
        stream.split_off(..usize::from(len))
    })
    .collect()
}

/// Exchanges segments between guest 0's `client` and the host until both are done.
fn exchange_all(rig: &mut Rig, client: &mut Peer) {
    for _ in 0..4 {
        client.transmit(1400, 9000).iter().for_each(|frame| rig.send(0, frame));
        let own = |frame: &Vec<u8>| word(frame, 36) == client.ends[0].1;
        let frames = Vec::from_iter(rig.received(0).into_iter().filter(own));
        frames.iter().for_each(|frame| client.receive(frame));
    }
}

fn asks(rig: &mut Rig, port: u16, name: &str) -> Peer {
    let mut client = Peer { output: framed(&query(name, 1).data), ..Peer::client(0, port, 7) };
    exchange_all(rig, &mut client);
    client
}

#[test]
fn a_name_is_answered_over_tcp_with_no_uplink() {
    let mut rig = Rig::cold(plan(Mode::Isolated, 2), 0);
    assert!(asks(&mut rig, 5, "g1").input.ends_with(&address(1)));
    assert_eq!(messages(&asks(&mut rig, 6, "a.example").input)[0][3] & 15, 2);
    rig.wait(Duration::from_secs(30));
    assert_eq!(Vec::from_iter(rig.received(0).iter().map(|frame| frame[47] & RST)), [RST; 2]);
    assert_eq!(rig.settle(), hardtack_types::Instant::NEVER);
}

#[test]
fn a_silent_server_gives_way_and_one_that_refuses_ends_the_connection() {
    let mut rig = Rig::new(plan(Mode::Nat, 1));
    let mut client = asks(&mut rig, 5, "a.example");
    (0..3).for_each(|_| rig.wait(Duration::from_secs(1)));
    let syns = rig.sent();
    assert!(syns.iter().map(|syn| &syn[30..34]).eq([RESOLVER, RESOLVER, RESOLVER, FAR].iter()));
    let mut server = Peer::server(&syns[3], 0);
    server.receive(&syns[3]);
    rig.arrive(&server.segment(0, RST, &[], 0));
    exchange_all(&mut rig, &mut client);
    assert_eq!((client.ended, client.input.len()), (FIN, 0));
}

#[test]
fn a_guest_that_hoards_connections_holds_up_only_itself_and_not_for_long() {
    let mut rig = Rig::new(plan(Mode::Nat, 2));
    let served = (100..200).filter(|&port| !asks(&mut rig, port, "g1").input.is_empty()).count();
    assert!(served == 12 && rig.log().contains("too many DNS connections"));
    rig.send(1, &Peer::client(1, 5, 7).transmit(1, 1)[0]);
    assert_eq!(only(rig.received(1))[47], SYN | ACK);
    rig.wait(Duration::from_secs(2));
    assert!(asks(&mut rig, 5, "g1").input.ends_with(&address(1)));
}
