//! No packet exceeds the MTU of the link that it goes out on.

use hardtack_manifest::network::{Mode, Trailer};

use super::dhcp::leased;
use super::frames::*;
use super::nat::{after_hop, forwarding, out, source_port};
use super::offloads::{complete_checksum, with_offload};
use super::rig::*;

/// NAT on an uplink whose MTU is 1400: by its lease, by its NIC, and by the bridge that shares it.
fn narrow() -> [Rig; 3] {
    let (by_lease, line) = leased(&[26, 2, 5, 120]);
    assert!(line.ends_with(", MTU 1400"), "{line}");
    let by_nic = Rig::build(plan(Mode::Nat, 1), &Trailer::ABSENT, &[Some(1400)]).warm();
    let (mut both, mut bridge) = (plan(Mode::Nat, 1), plan(Mode::Bridge, 0).networks[0]);
    bridge.mtu = 1400.into();
    both.networks = [both.networks[0], bridge].into_iter().collect();
    [by_lease, by_nic, Rig::new(both)]
}

fn of_len(len: usize, from: End, to: End) -> Packet {
    datagram(from, to, &pattern(len - 28))
}

/// Checks that `frame` is "fragmentation needed" from `from`, and returns its MTU and its quote.
#[track_caller]
fn too_big(frame: &[u8], from: [u8; 4]) -> (u16, &[u8]) {
    assert_eq!(
        (&frame[26..30], &frame[34..36], sum(&frame[34..])),
        (&from[..], &[3, 4][..], 0xffff)
    );
    (word(frame, 40), &frame[42..])
}

#[test]
fn a_long_packet_is_fragmented_or_its_sender_is_told() {
    for mut rig in narrow() {
        assert_eq!(rig.fabric.mtu(0), Some(1400));
        let left = out(&mut rig, 0, &of_len(1400, (address(0), 5), (FAR, 5)));
        let long = of_len(1401, (address(0), 5), (FAR, 5));
        rig.send(0, &long.frame(mac(0), HOST));
        assert_eq!(too_big(&only(rig.received(0)), GATEWAY), (1400, &long.bytes()[..548]));
        assert_eq!((rig.sent().len(), rig.counts(0).refused), (0, 1));

        let (offload, frame) =
            with_offload(only(split(&long.frame(mac(0), HOST), 2000)), UDP, None);
        rig.queue(0, &offload, &frame);
        rig.settle();
        let sent = rig.sent();
        assert_eq!(Vec::from_iter(sent.iter().map(|frame| frame.len() - 14)), [1396, 25]);
        assert!(same_frame(
            &join(sent),
            &Packet { data: long.data, ..left }.frame(uplink_mac(0), ROUTER.0)
        ));
    }
}

#[test]
fn gso_segments_are_shrunk_to_fit() {
    for (mut rig, has_offloads) in narrow().into_iter().zip([false, true, false]) {
        rig.wire(0).has_offloads = has_offloads;
        let packet = Packet::new(TCP, (address(0), 5), (FAR, 5));
        let packet = Packet { flags: ACK, data: pattern(20_000), ..packet };
        let (offload, frame) = with_offload(packet.frame(mac(0), HOST), TCP, Some(1460));
        rig.queue(0, &offload, &frame);
        rig.settle();
        let records = Vec::from_iter(rig.wire(0).queued.drain(..));
        let size = |(offload, frame): &([u8; 12], Vec<u8>)| match has_offloads {
            true => usize::from(word(offload, 4).swap_bytes()),
            false => frame.len() - 54,
        };
        assert_eq!(records.iter().map(size).max(), Some(1360));
        assert!(records.iter().flat_map(|(_, frame)| &frame[54..]).eq(&packet.data));
    }
}

#[test]
fn the_mss_is_clamped_both_ways() {
    let syn = |packet: &Packet, [from, to]: [Mac; 2], before: &[u8], mss: u16| {
        let frame = packet.frame(from, to);
        let options = [before, &[2, 4], &mss.to_be_bytes(), &[0; 4][before.len()..]].concat();
        with_tcp_header(&frame, &[&frame[42..54], &options].concat())
    };
    for mut rig in narrow() {
        let inside = Packet::new(TCP, (address(0), 5), (FAR, 5));
        let outside = out(&mut rig, 0, &inside);
        for (before, mss, clamped) in [
            (&[][..], 1460, 1360),
            (&[1], 65_535, 1360),
            (&[3, 3, 7], 1361, 1360),
            (&[4, 2], 900, 900),
        ] {
            let frame = syn(&inside, [mac(0), HOST], before, mss);
            for (offload, frame) in [(NO_OFFLOAD, frame.clone()), with_offload(frame, TCP, None)] {
                rig.queue(0, &offload, &frame);
                rig.settle();
                let left = complete_checksum(rig.wire(0).queued.pop_front().unwrap());
                assert!(same_frame(
                    &left,
                    &syn(&outside, [uplink_mac(0), ROUTER.0], before, clamped)
                ));
            }
            rig.arrive(&syn(&outside.answer(), [ROUTER.0, uplink_mac(0)], before, mss));
            let answer = syn(&after_hop(&inside.answer()), [HOST, mac(0)], before, clamped);
            assert!(same_frame(&only(rig.received(0)), &answer));
        }
    }
}

#[test]
fn a_networks_own_mtu_holds_for_what_comes_in() {
    let mut plan = forwarding();
    plan.networks[0].mtu = 1280.into();
    let (mut rig, long) = (Rig::new(plan), of_len(1500, (FAR, 5), (UPLINK, 8080)));
    rig.arrive(&long.frame(ROUTER.0, uplink_mac(0)));
    assert_eq!(too_big(&only(rig.sent()), UPLINK), (1280, &after_hop(&long).bytes()[..548]));
    rig.arrive(&only(split(&long.frame(ROUTER.0, uplink_mac(0)), 2000)));
    let came = rig.received(0);
    assert_eq!((came[0].len(), source_port(&came[0])), (14 + 1276, 5));
    assert!(same_frame(
        &join(came),
        &Packet { to: (address(0), 80), ..after_hop(&long) }.frame(HOST, mac(0))
    ));
}

#[test]
fn a_bridge_keeps_to_its_nics_mtu_on_the_wire_alone() {
    let mut rig = Rig::build(plan(Mode::Bridge, 2), &Trailer::ABSENT, &[Some(1400)]).warm();
    let long = of_len(1450, (address(0), 5), (FAR, 5));
    rig.received(0);
    rig.received(1);
    rig.send(0, &long.frame(mac(0), mac(1)));
    assert_eq!(rig.received(1), [long.frame(mac(0), mac(1))]);
    rig.send(0, &long.frame(mac(0), ROUTER.0));
    assert_eq!(too_big(&only(rig.received(0)), FAR).0, 1400);

    let frame = long.frame6(mac(0), ROUTER.0);
    rig.send(0, &frame);
    let error = only(rig.received(0));
    assert_eq!((error.len(), error[54], word(&error, 60)), (14 + 1280, 2, 1400));
    assert_eq!((&error[38..54], &error[62..]), (&frame[22..38], &frame[14..][..1232]));
    assert_eq!(sum(&[&pseudo(&error[22..54], 58, 1240), &error[54..]].concat()), 0xffff);

    rig.send(0, &only(split(&long.frame(mac(0), ROUTER.0), 2000)));
    let sent = rig.sent();
    assert_eq!((sent.len(), join(sent)), (2, long.frame(mac(0), ROUTER.0)));
}
