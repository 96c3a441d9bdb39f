//! A naive frame builder and parser: the reference for what the fabric does in place.

use std::net::Ipv4Addr;

use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress};

pub type Mac = [u8; 6];
/// An address and a port.
pub type End = ([u8; 4], u16);

pub const BROADCAST: Mac = [0xff; 6];
pub const HOST: Mac = [2, 0, 0, 0, 0, 1];
pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SYN: u8 = 2;
pub const ACK: u8 = 16;

/// RFC 1071.
pub fn sum(bytes: &[u8]) -> u16 {
    let words =
        bytes.chunks(2).map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0)));
    match words.sum::<u64>() {
        0 => 0,
        total => ((total - 1) % 0xffff + 1) as u16,
    }
}

pub fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

pub fn put(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

pub fn pseudo(addresses: &[u8], protocol: u8, len: usize) -> Vec<u8> {
    [addresses, &[0, protocol], &(len as u16).to_be_bytes()].concat()
}

fn seal(mut segment: Vec<u8>, at: usize, pseudo: &[u8]) -> Vec<u8> {
    let total = sum(&[pseudo, &segment].concat());
    put(&mut segment, at, if total == 0xffff && !pseudo.is_empty() { total } else { !total });
    segment
}

pub fn ethernet(from: Mac, to: Mac, kind: u16, body: &[u8]) -> Vec<u8> {
    [&to[..], &from, &kind.to_be_bytes(), body].concat()
}

pub fn arp(operation: u8, from: (Mac, [u8; 4]), to: (Mac, [u8; 4])) -> Vec<u8> {
    let target = if operation == 1 { [0; 6] } else { to.0 };
    let body = [&[0, 1, 8, 0, 6, 4, 0, operation][..], &from.0, &from.1, &target, &to.1].concat();
    ethernet(from.0, to.0, 0x0806, &body)
}

/// An IPv4 packet of TCP, UDP or ICMP.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub protocol: u8,
    pub from: End,
    pub to: End,
    pub ttl: u8,
    pub id: u16,
    /// TCP's flags, or ICMP's type.
    pub flags: u8,
    /// TCP's, or ICMP's code.
    pub sequence: u32,
    pub data: Vec<u8>,
}

impl Packet {
    pub fn new(protocol: u8, from: End, to: End) -> Self {
        let flags = if protocol == ICMP { 8 } else { SYN };
        Self { protocol, from, to, ttl: 64, id: 0, flags, sequence: 0, data: b"odd".into() }
    }

    pub fn answer(&self) -> Self {
        let flags = if self.protocol == ICMP { 0 } else { SYN | ACK };
        Self { from: self.to, to: self.from, ttl: 64, flags, ..self.clone() }
    }

    /// The ICMP error that `from` sends about this.
    pub fn error(&self, from: [u8; 4], kind: u8, code: u8) -> Self {
        let error = Self::new(ICMP, (from, 0), (self.from.0, 0));
        Self { flags: kind, sequence: code.into(), data: self.bytes(), ..error }
    }

    pub fn segment(&self, addresses: &[u8]) -> Vec<u8> {
        let ports = [self.from.1, self.to.1].map(u16::to_be_bytes).concat();
        let (header, at) = match self.protocol {
            TCP => (
                [
                    &ports[..],
                    &self.sequence.to_be_bytes(),
                    &[0, 0, 0, 9, 0x50, self.flags, 1, 0, 0, 0, 0, 0],
                ]
                .concat(),
                16,
            ),
            UDP => ([&ports[..], &(8 + self.data.len() as u16).to_be_bytes(), &[0; 2]].concat(), 6),
            _ => (
                [
                    [self.flags, self.sequence as u8],
                    [0; 2],
                    (self.from.1 | self.to.1).to_be_bytes(),
                    [0; 2],
                ]
                .concat(),
                2,
            ),
        };
        let segment = [&header[..], &self.data].concat();
        let pseudo = if self.protocol == ICMP {
            vec![]
        } else {
            pseudo(addresses, self.protocol, segment.len())
        };
        seal(segment, at, &pseudo)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let addresses = [self.from.0, self.to.0].concat();
        let segment = self.segment(&addresses);
        let words = [
            0x4500,
            20 + segment.len() as u16,
            self.id,
            0x4000,
            u16::from_be_bytes([self.ttl, self.protocol]),
            0,
        ];
        [seal([words.map(u16::to_be_bytes).concat(), addresses].concat(), 10, &[]), segment]
            .concat()
    }

    pub fn frame(&self, from: Mac, to: Mac) -> Vec<u8> {
        ethernet(from, to, 0x0800, &self.bytes())
    }

    /// The same over IPv6, with the last bytes of its addresses.
    pub fn frame6(&self, from: Mac, to: Mac) -> Vec<u8> {
        let addresses =
            [&[0xfe, 0x80][..], &[0; 10], &self.from.0, &[0xfe, 0x80], &[0; 10], &self.to.0]
                .concat();
        let (segment, next) =
            (self.segment(&addresses), if self.protocol == ICMP { 58 } else { self.protocol });
        let header =
            [&[0x60, 0, 0, 0][..], &(segment.len() as u16).to_be_bytes(), &[next, self.ttl]]
                .concat();
        ethernet(from, to, 0x86dd, &[header, addresses, segment].concat())
    }
}

/// Whether two frames differ at most in which of its two zeros an Internet checksum uses.
pub fn same_frame(one: &[u8], other: &[u8]) -> bool {
    let same = |(a, b): (&[u8], &[u8])| {
        a == b || [a, b].concat() == [0, 0, 255, 255] || [b, a].concat() == [0, 0, 255, 255]
    };
    one.len() == other.len() && one.chunks(2).zip(other.chunks(2)).all(same)
}

/// A DHCP message about the client `mac`.
pub fn dhcp(
    kind: DhcpMessageType,
    mac: Mac,
    change: impl FnOnce(&mut DhcpRepr<'static>),
) -> Vec<u8> {
    let none = Ipv4Addr::UNSPECIFIED;
    let mut repr = DhcpRepr {
        message_type: kind,
        transaction_id: 7,
        secs: 0,
        client_hardware_address: EthernetAddress(mac),
        client_ip: none,
        your_ip: none,
        server_ip: none,
        router: None,
        subnet_mask: None,
        relay_agent_ip: none,
        broadcast: false,
        requested_ip: None,
        client_identifier: None,
        server_identifier: None,
        parameter_request_list: None,
        dns_servers: None,
        max_size: None,
        lease_duration: None,
        renew_duration: None,
        rebind_duration: None,
        additional_options: &[],
    };
    change(&mut repr);
    let mut bytes = vec![0; repr.buffer_len()];
    repr.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
    bytes
}

pub fn datagram(from: End, to: End, data: &[u8]) -> Packet {
    Packet { data: data.into(), ..Packet::new(UDP, from, to) }
}

/// `frame` with another fragment field and payload.
pub fn reframe(frame: &[u8], flags: u16, payload: &[u8]) -> Vec<u8> {
    let mut header = frame[14..34].to_vec();
    put(&mut header, 2, 20 + payload.len() as u16);
    put(&mut header, 6, flags);
    put(&mut header, 10, 0);
    [&frame[..14], &seal(header, 10, &[]), payload].concat()
}

/// The fragments of `frame`, with `size` bytes each. None has "don't fragment".
pub fn split(frame: &[u8], size: usize) -> Vec<Vec<u8>> {
    let last = (frame.len() - 35) / size;
    let fragment =
        |(nth, body)| reframe(frame, u16::from(nth < last) << 13 | (nth * size / 8) as u16, body);
    frame[34..].chunks(size).enumerate().map(fragment).collect()
}

/// The one frame that `fragments` make up, with the identifier 0 and "don't fragment" as a
/// [`Packet`] has them.
#[track_caller]
pub fn join(mut fragments: Vec<Vec<u8>>) -> Vec<u8> {
    fragments.sort_by_key(|frame| word(frame, 20) & 0x1fff);
    fragments.dedup();
    let (mut first, mut payload) = (fragments.first().expect("a fragment").clone(), Vec::new());
    for (nth, frame) in (1..).zip(&fragments) {
        let flags = u16::from(nth < fragments.len()) << 13 | (payload.len() / 8) as u16;
        assert!(same_frame(frame, &reframe(&first, flags, &frame[34..])), "fragment {nth}");
        payload.extend(&frame[34..]);
    }
    put(&mut first, 18, 0);
    reframe(&first, 0x4000, &payload)
}

/// A byte pattern that shows when data is moved or reordered.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 31 + at / 251) as u8).collect()
}

/// `frame` of TCP over IPv4, with `header` from its acknowledgement on.
pub fn with_tcp_header(frame: &[u8], header: &[u8]) -> Vec<u8> {
    let mut segment = [&frame[34..42], header, &frame[54..]].concat();
    segment[12] = ((header.len() + 8) as u8) << 2;
    put(&mut segment, 16, 0);
    let pseudo = pseudo(&frame[26..34], TCP, segment.len());
    reframe(frame, 0x4000, &seal(segment, 16, &pseudo))
}
