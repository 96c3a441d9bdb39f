//! The switch: frames go where they should, and no guest can spoof another.

use std::time::Duration;

use hardtack_harness::{Input, check};
use hardtack_manifest::network::Plan;
use smoltcp::wire::DhcpMessageType::Discover;

use super::super::frames::*;
use super::super::offloads::gso_is_segmented_only_for_receivers_without_tso;
use super::super::rig::*;
use super::super::switch::{between, mixed};
use super::{ParsedIpv4, as_received, mutate, packet};

pub(crate) fn harness(input: &mut Input) {
    match input.below(8) {
        0..6 => Rig::shared(hostile, |rig| no_frame_leaves_forged(input, rig)),
        6 => Rig::shared(mixed, |rig| frames_go_where_a_simple_switch_would_send_them(input, rig)),
        _ => gso_is_segmented_only_for_receivers_without_tso(input),
    }
}

/// The same plan as `mixed`. A function of its own gets a rig of its own, whose forwarding database
/// may fill with nonsense.
fn hostile() -> Box<Plan> {
    mixed()
}

/// Member 4 is the wire. MAC 4 is an unknown host's, and MAC 5 is the broadcast address.
fn frames_go_where_a_simple_switch_would_send_them(input: &mut Input, rig: &mut Rig) {
    // The unknown host starts out on the wire.
    rig.arrive(&ethernet(mac(4), mac(4), 0x88b5, &[]));
    let mut seen = [None, None, None, None, Some(4)];
    for _ in 0..input.below(30) {
        let [from, claimed_mac, claimed_ip, to] = [5, 5, 5, 6].map(|limit| input.below(limit));
        let destination = if to == 5 { BROADCAST } else { mac(to) };
        let frame = match input.flag() {
            true => arp(2, (mac(claimed_mac), address(claimed_ip)), (destination, FAR)),
            false => Packet::new(UDP, (address(claimed_ip), 1), (FAR, 1))
                .frame(mac(claimed_mac), destination),
        };
        let is_trusted = from == 2 || from == 4;
        // On the bridge, guest 3's MAC is one more unknown one, which would stay learned for later
        // cases.
        if is_trusted && claimed_mac == 3 {
            continue;
        }
        if from == 4 {
            rig.arrive(&frame)
        } else {
            rig.send(from, &frame)
        }
        if is_trusted {
            seen[claimed_mac] = Some(from);
        }
        let mut expected = match to {
            _ if from == 3 || !is_trusted && (claimed_mac, claimed_ip) != (from, from) => vec![],
            0..=2 => vec![to],
            5 => vec![0, 1, 2, 4],
            _ => seen[to].map_or(vec![2, 4], |member| vec![member]),
        };
        expected.retain(|&member| member != from);
        for member in 0..5 {
            let got = if member == 4 { rig.sent() } else { rig.received(member) };
            let wanted = Vec::from_iter(expected.contains(&member).then(|| frame.clone()));
            assert_eq!(got, wanted, "member {member}");
        }
    }
}

/// Guest 0 and the wire send anything. Guest 1 goes on as if they did not.
fn no_frame_leaves_forged(input: &mut Input, rig: &mut Rig) {
    let neighbours = Packet::new(UDP, (address(1), 1), (FAR, 1)).frame6(mac(1), mac(2));
    let neighbours_address = &neighbours[22..38];
    let features = input.pick(&[PLAIN, CSUM, TSO]);
    rig.set_features(1, features);
    rig.wire(0).has_offloads = input.flag();
    rig.send(1, &neighbours);
    rig.received(2);
    while input.more() {
        let frame = any_frame(input, neighbours_address);
        let (offload, frame) = mutate(input, frame);
        let is_guests = !input.once_in(4);
        let sender = if is_guests { 0 } else { 4 };
        let before = rig.counts(sender).frames;
        match is_guests {
            true => assert!(rig.queue(0, &offload, &frame)),
            false => rig.wire(0).arrived.push_back((offload, frame)),
        }
        rig.wait(Duration::from_millis(1));
        assert_eq!(rig.counts(sender).frames, before + 1);
        assert!(rig.received(3).is_empty(), "a frame has left its network");

        let mut records = rig.records(1);
        let is_plain = |(offload, _): &([u8; 12], _)| *offload == NO_OFFLOAD;
        assert!(features != PLAIN || records.iter().all(is_plain));
        records.extend(rig.records(2).into_iter().chain(rig.wire(0).queued.drain(..)));
        rig.received(0);
        for record in records.into_iter().filter(|_| is_guests) {
            input.reach("a frame with work left", !is_plain(&record));
            assert!(record.1.len() <= 1514 || record.0[1] != 0);
            assert_is_guest_0s(&as_received(record), neighbours_address);
        }
    }
    rig.send(1, &between(1, 2));
    assert_eq!(rig.received(2), [between(1, 2)]);
}

fn any_frame(input: &mut Input, neighbours_address: &[u8]) -> Vec<u8> {
    let from = input.pick(&[mac(0), mac(0), mac(0), mac(1), ROUTER.0]);
    let to = input.pick(&[mac(1), mac(2), mac(3), ROUTER.0, BROADCAST]);
    let mut packet = packet(input, &[address(0), address(0), address(1), [0; 4]], &[FAR]);
    match input.below(8) {
        0..2 => packet.frame(from, to),
        2 => datagram(packet.from, (FAR, 67), &dhcp(Discover, from, |_| ())).frame(mac(0), to),
        3..6 => {
            if input.flag() {
                // The body of a neighbour advertisement, for an address like the neighbour's.
                packet.data = [neighbours_address, &input.array::<2>()].concat();
                packet.data[15] ^= input.u8();
            }
            let mut frame = packet.frame6(from, to);
            for _ in 0..input.pick(&[0, 0, 0, 1, 2]) {
                let kind = input.pick(&[0, 43, 44, 51, 60]);
                let next = std::mem::replace(&mut frame[20], kind);
                frame.splice(54..54, [next, 0, 0, input.below(16), 0, 0, 0, 0]);
                let len = frame.len() as u16 - 54;
                put(&mut frame, 18, len);
            }
            frame
        }
        6 => arp(1 + input.below(2), (from, packet.from.0), (to, FAR)),
        _ => ethernet(from, to, input.mostly(&[0x88b5, 0x8100, 46]) as u16, &packet.bytes()),
    }
}

fn assert_is_guest_0s(frame: &[u8], neighbours_address: &[u8]) {
    let is_own = |source: &[u8]| source == address(0) || source == [0; 4];
    let is_honest = match word(frame, 12) {
        0x0806 => frame[22..28] == mac(0) && is_own(&frame[28..32]),
        0x0800 => ParsedIpv4::in_frame(frame).is_some_and(|ip| match (ip.protocol, ip.ports()) {
            (UDP, Some([67, _] | [_, 68])) => false,
            (UDP, Some([_, 67])) => is_own(&ip.from) && ip.transport.get(36..42) == Some(&mac(0)),
            _ => ip.from == address(0),
        }),
        0x86dd => {
            let (mut next, mut rest) = (frame[20], &frame[54..]);
            // Hosts ignore neighbour discovery in fragments (RFC 6980).
            while let 0 | 43 | 51 | 60 = next {
                let units = usize::from(rest[1]);
                let len = if next == 51 { 4 * (units + 2) } else { 8 * (units + 1) };
                (next, rest) = (rest[0], &rest[len..]);
            }
            let poses = match (next, rest) {
                (58, [134 | 137, ..]) | (UDP, [2, 0x23, ..]) => true,
                (58, [136, ..]) => rest.get(8..24) == Some(neighbours_address),
                _ => false,
            };
            !poses && frame[22..38] != *neighbours_address
        }
        kind => kind >= 0x600 && ![0x8100, 0x88a8, 0x9100].contains(&kind),
    };
    assert!(is_honest && frame[6..12] == mac(0), "a forgery passed: {frame:02x?}");
}

#[test]
fn no_frame_is_misdelivered_or_forged() {
    check(harness, 600, &["a frame with work left", "a cut segment"]);
}
