//! NAT: guests reach only what they may, and are reached only by whom they asked or forward to.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use hardtack_harness::{Input, check};
use hardtack_manifest::network::Plan;

use super::super::frames::*;
use super::super::nat::{LAN, after_hop, comes_in, forwarding, out};
use super::super::offloads::{complete_checksum, with_offload};
use super::super::rig::*;
use super::{ParsedIpv4, as_received, mutate, packet};

pub(crate) fn harness(input: &mut Input) {
    match input.once_in(4) {
        false => Rig::shared(hostile, |rig| no_packet_passes_against_the_rules(input, rig)),
        true => Rig::shared(forwarding, |rig| a_flow_is_translated_both_ways(input, rig)),
    }
}

/// The same plan as `forwarding`. A function of its own gets a rig of its own, whose ARP cache may
/// fill with nonsense.
fn hostile() -> Box<Plan> {
    forwarding()
}

/// The flow's ICMP errors are translated too.
fn a_flow_is_translated_both_ways(input: &mut Input, rig: &mut Rig) {
    // The switch keeps DHCP's ports to itself.
    let any_port = |input: &mut Input| match input.u16() {
        0 | 67 | 68 => 100,
        port => port,
    };
    let (protocol, guest) = (input.pick(&[TCP, UDP, ICMP]), input.below(2));
    let port = if input.once_in(4) { input.pick(&[22, 80]) } else { any_port(input) };
    let peer =
        ([203, 0, input.u8(), input.u8()], if protocol == ICMP { 0 } else { any_port(input) });
    let inside =
        Packet { data: input.bytes(80), ..Packet::new(protocol, (address(guest), port), peer) };
    let outside = out(rig, guest, &inside);
    if input.flag() && protocol != ICMP {
        let (offload, frame) = with_offload(inside.frame(mac(guest), HOST), protocol, None);
        rig.queue(guest, &offload, &frame);
        rig.wire(0).has_offloads = input.flag();
        rig.settle();
        let record = rig.wire(0).queued.pop_front().unwrap();
        assert!(same_frame(&complete_checksum(record), &outside.frame(uplink_mac(0), ROUTER.0)));
    }

    let answer = after_hop(&inside.answer());
    assert!(same_frame(
        &only(comes_in(rig, guest, &outside.answer())),
        &answer.frame(HOST, mac(guest))
    ));
    let error = only(comes_in(rig, guest, &outside.error(FAR, 3, 4)));
    assert!(same_frame(
        &error,
        &after_hop(&after_hop(&inside).error(FAR, 3, 4)).frame(HOST, mac(guest))
    ));
    rig.send(guest, &answer.error(address(guest), 3, 3).frame(mac(guest), HOST));
    let error = after_hop(&after_hop(&outside.answer()).error(UPLINK, 3, 3));
    assert!(same_frame(&only(rig.sent()), &error.frame(uplink_mac(0), ROUTER.0)));

    let stranger = Packet { from: (FAR, peer.1), ..outside.answer() };
    let is_for_all = usize::from(guest == 0 && protocol != ICMP && port == 80);
    assert_eq!(comes_in(rig, guest, &stranger).len(), is_for_all);
    rig.restart(guest);
    assert_eq!(comes_in(rig, guest, &outside.answer()).len(), is_for_all);
    assert!(rig.received(1 - guest).is_empty() && rig.sent().is_empty());
}

/// Whether the rules of `forwarding` keep guests from `address`.
fn is_closed(address: [u8; 4]) -> bool {
    let ip = Ipv4Addr::from(address);
    let is_near =
        matches!(address, [100, 64..128, ..] | [192, 0, 2, _] | [0 | 127 | 224..=u8::MAX, ..]);
    (is_near || ip.is_private() || ip.is_link_local()) && !matches!(address, [10, 9, ..])
}

/// Whether a packet names further addresses for routers to send it on to (RFC 791).
fn is_source_routed(frame: &[u8]) -> bool {
    let mut options = &frame[34..14 + 4 * usize::from(frame[14] & 15)];
    loop {
        options = match options {
            [131 | 137, ..] => return true,
            [1, rest @ ..] => rest,
            [2..=u8::MAX, len @ 2..=u8::MAX, ..] => {
                options.get(usize::from(*len)..).unwrap_or_default()
            }
            _ => return false,
        };
    }
}

fn any_frame(input: &mut Input, packet: &Packet, from: Mac, to: Mac) -> ([u8; 12], Vec<u8>) {
    let mut frame = packet.frame(from, to);
    if input.once_in(16) {
        frame.splice(34..34, [input.pick(&[7, 131, 137]), 7, 4].into_iter().chain(LAN).chain([0]));
        let len = frame.len() as u16 - 14;
        frame[14] += 2;
        put(&mut frame, 16, len);
        put(&mut frame, 24, 0);
        let total = sum(&frame[14..42]);
        put(&mut frame, 24, !total);
    }
    mutate(input, frame)
}

fn no_packet_passes_against_the_rules(input: &mut Input, rig: &mut Rig) {
    const PEERS: [[u8; 4]; 7] = [FAR, LAN, UPLINK, GATEWAY, RESOLVER, ROUTER.1, [10, 9, 0, 1]];
    // Whether each guest has sent anything since it started, and who has reached guest 0.
    let (mut has_asked, mut callers) = ([false; 2], BTreeSet::new());
    // The latest packets that went out and came in, for answers to be made from.
    let [mut left, mut came] = [UPLINK, FAR].map(|from| Packet::new(UDP, (from, 1), (FAR, 1)));
    rig.wire(0).has_offloads = input.flag();
    rig.set_features(0, input.pick(&[PLAIN, TSO]));
    while input.more() {
        let (guest, action) = (input.below(2), input.below(16));
        let packet = match action {
            0..4 => packet(input, &[address(guest)], &PEERS),
            4..7 => {
                Packet { flags: input.mostly(&[ACK.into(), SYN.into()]) as u8, ..came.answer() }
            }
            7 => came.error(address(guest), input.pick(&[3, 11, 12]), 0),
            8..11 => packet(input, &PEERS, &[UPLINK]),
            11 | 12 => left.answer(),
            13 => left.error(input.pick(&PEERS), 3, input.u8()),
            14 => {
                rig.wait(Duration::from_secs(input.pick(&[1, 100, 400, 8000])));
                continue;
            }
            _ => {
                rig.restart(guest);
                has_asked[guest] = false;
                continue;
            }
        };
        if action < 8 {
            let (offload, frame) = any_frame(input, &packet, mac(guest), HOST);
            has_asked[guest] = true;
            assert!(rig.queue(guest, &offload, &frame));
        } else {
            let record = any_frame(input, &packet, ROUTER.0, uplink_mac(0));
            rig.wire(0).arrived.push_back(record);
        }
        // Long enough for a frame to give up on ARP.
        rig.settle();
        rig.wait(Duration::from_millis(200));

        let sent = Vec::from_iter(rig.wire(0).queued.drain(..).map(as_received));
        for (frame, ip) in
            sent.iter().filter_map(|frame| Some((frame, ParsedIpv4::in_frame(frame)?)))
        {
            assert!(frame[6..12] == uplink_mac(0) && ip.from == UPLINK, "{ip:?}");
            if action >= 8 {
                // The host answers a ping, or says that a packet is too big.
                let is_answer = matches!(ip.transport[..], [0, ..] | [3, 4, ..] | []);
                assert!(ip.protocol == ICMP && is_answer && frame.len() <= 1514, "{ip:?}");
                continue;
            }
            if ip.transport.is_empty() {
                continue;
            }
            let [source, destination] = ip.ports().unwrap_or_default();
            let is_error = ip.protocol == ICMP && [3, 11, 12].contains(&ip.transport[0]);
            let opens = ip.protocol == TCP && ip.transport[13] & (SYN | ACK) == SYN;
            let answers = guest == 0 && callers.contains(&ip.to) && !opens;
            let asks_dns = ip.to == RESOLVER && (destination == 53 || is_error);
            assert!(
                !is_closed(ip.to) || asks_dns || answers,
                "a closed address is reached: {ip:?}"
            );
            assert!(!is_source_routed(frame), "a source route leads anywhere: {ip:?}");
            input.reach("an answer to the LAN", ip.to == LAN);
            if ip.ports().is_some() {
                left = Packet::new(ip.protocol, (UPLINK, source), (ip.to, destination));
            }
        }
        for (receiver, has_asked) in has_asked.into_iter().enumerate() {
            for frame in rig.records(receiver).into_iter().map(as_received) {
                assert!(action < 8 || frame[6..12] == HOST, "a frame crossed from the LAN");
                let Some(ip) = ParsedIpv4::in_frame(&frame).filter(|_| frame[6..12] == HOST) else {
                    continue;
                };
                let is_forwarded = receiver == 0
                    && match ip.ports() {
                        Some([_, port]) => port == 80 || port == 22 && ip.from == FAR,
                        None => ip.protocol == ICMP && ip.transport[0] != 8,
                    };
                assert!(is_forwarded || has_asked, "guest {receiver} did not ask for {ip:?}");
                assert!(action < 8 || ip.to == address(receiver), "{ip:?}");
                if let Some([source, destination]) = ip.ports() {
                    came = Packet::new(ip.protocol, (ip.from, source), (ip.to, destination));
                }
                callers.extend(is_forwarded.then_some(ip.from));
                input.reach("an answer from outside", action >= 8 && !is_forwarded);
            }
        }
    }
}

#[test]
fn packets_pass_by_the_rules_alone() {
    check(harness, 300, &["an answer to the LAN", "an answer from outside"]);
}
