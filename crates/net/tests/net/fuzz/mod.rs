//! The fabric under guests and a LAN that send anything. Frames are checked as their receiver ends
//! up with them, after it has completed their offloads.

pub mod clients;
pub mod dhcp;
pub mod dns;
pub mod fragments;
pub mod gro;
pub mod guest_nic;
pub mod handover;
pub mod nat;
pub mod switch;

use hardtack_harness::Input;

use super::frames::*;
use super::offloads::{complete_checksum, header, with_offload};
use super::rig::NO_OFFLOAD;

type Record = ([u8; 12], Vec<u8>);

/// TCP, UDP or ICMP between two of these addresses.
fn packet(input: &mut Input, from: &[[u8; 4]], to: &[[u8; 4]]) -> Packet {
    let protocol = input.pick(&[TCP, UDP, ICMP]);
    let mut end =
        |among| (input.pick(among), input.mostly(&[8080, 8080, 80, 53, 67, 68, 2222]) as u16);
    let usual = Packet::new(protocol, end(from), end(to));
    let flags = input.mostly(&[usual.flags.into(), usual.flags.into(), ACK.into(), 0, 134, 136]);
    let data = if input.once_in(8) { vec![7; input.below(5000)] } else { input.bytes(24) };
    Packet { flags: flags as u8, ttl: input.mostly(&[64]) as u8, data, ..usual }
}

/// `frame` with random offloads and perhaps a few mutations. The IPv4 checksum is usually repaired.
fn mutate(input: &mut Input, frame: Vec<u8>) -> Record {
    let start = if word(&frame, 12) == 0x0800 { 34 } else { 54 };
    let (mut offload, mut frame) = match input.below(6) {
        3 if frame.len() >= start + 20 => with_offload(frame, input.pick(&[TCP, UDP]), None),
        4 if frame.len() >= start + 20 => with_offload(frame, TCP, Some(input.below(1500))),
        5 => (header(1, 0, [0, 0, start + input.pick(&[0, 4, 8]), input.below(40)]), frame),
        _ => (NO_OFFLOAD, frame),
    };
    if input.once_in(4) {
        let headers = frame.len().min(96);
        input.mangle(&mut frame[..headers]);
        input.mangle(&mut offload);
        let end = 14 + 4 * usize::from(frame.get(14).unwrap_or(&0) & 15);
        if word(&frame, 12) == 0x0800 && (34..=frame.len()).contains(&end) && !input.once_in(8) {
            put(&mut frame, 24, 0);
            let total = sum(&frame[14..end]);
            put(&mut frame, 24, !total);
        }
    }
    if input.once_in(32) {
        frame.truncate(input.below(100));
    }
    (offload, frame)
}

/// The frame with its checksum completed. A GSO frame keeps its headers as they are.
fn as_received(record: Record) -> Vec<u8> {
    if record.0[1] == 0 { complete_checksum(record) } else { record.1 }
}

/// What matters here of an IPv4 packet.
#[derive(Debug)]
struct ParsedIpv4 {
    protocol: u8,
    from: [u8; 4],
    to: [u8; 4],
    /// Empty in a fragment other than the first.
    transport: Vec<u8>,
}

impl ParsedIpv4 {
    fn in_frame(frame: &[u8]) -> Option<Self> {
        (word(frame, 12) == 0x0800).then(|| {
            let (header, rest) = frame[14..].split_at(4 * usize::from(frame[14] & 15));
            // Under a fuzzer, smoltcp takes every checksum for right.
            assert!(
                cfg!(fuzzing) || sum(header) == 0xffff,
                "a wrong IPv4 checksum in {frame:02x?}"
            );
            let [from, to] = [12, 16].map(|at| header[at..][..4].try_into().unwrap());
            let transport = if word(header, 6) & 0x1fff == 0 { rest.into() } else { vec![] };
            Self { protocol: header[9], from, to, transport }
        })
    }

    fn ports(&self) -> Option<[u16; 2]> {
        let has_ports = [TCP, UDP].contains(&self.protocol) && self.transport.len() >= 4;
        has_ports.then(|| [0, 2].map(|at| word(&self.transport, at)))
    }
}
