//! Ranges of forwarded ports, and several ports that lead to one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use hardtack_manifest::network::{Forward, Mode, Trailer};
use hardtack_types::snapshot;
use zerocopy::FromZeros;

use super::frames::*;
use super::nat::{LAN, after_hop, comes_in, out, source_port};
use super::rig::*;

/// Each of `ranges` leads to guest 0, for TCP and for UDP.
fn forwarding(ranges: &[[RangeInclusive<u16>; 2]]) -> Rig {
    let (mut plan, mut trailer) = (plan(Mode::Nat, 2), Trailer::ABSENT);
    let all = [TCP, UDP].into_iter().flat_map(|protocol| ranges.iter().map(move |r| (protocol, r)));
    let forwards = all.zip(&mut trailer.more_ports).map(|((protocol, ranges), more)| {
        *more = ranges.each_ref().map(|range| (range.end() - range.start()).into());
        let [port, guest_port] = ranges.each_ref().map(|range| (*range.start()).into());
        Forward { protocol, port, guest_port, ..FromZeros::new_zeroed() }
    });
    plan.forwards = forwards.collect();
    Rig::build(plan, &trailer, &[None]).warm()
}

/// Sends `call`, and returns it as guest 0 got it.
#[track_caller]
fn inside(rig: &mut Rig, call: &Packet) -> Packet {
    let frame = only(comes_in(rig, 0, call));
    let (from, to) = ((call.from.0, source_port(&frame)), (address(0), word(&frame, 36)));
    let inside = Packet { from, to, ..after_hop(call) };
    assert!(same_frame(&frame, &inside.frame(HOST, mac(0))));
    inside
}

#[track_caller]
fn assert_answered(rig: &mut Rig, call: &Packet, inside: &Packet) {
    rig.send(0, &inside.answer().frame(mac(0), HOST));
    assert!(same_frame(
        &only(rig.sent()),
        &after_hop(&call.answer()).frame(uplink_mac(0), ROUTER.0)
    ));
}

#[test]
fn each_port_of_a_range_leads_to_its_own() {
    let mut rig = forwarding(&[[10_000..=60_000, 15_535..=65_535]]);
    for (protocol, port) in [(TCP, 10_000), (UDP, 33_333), (UDP, 60_000)] {
        let call = Packet::new(protocol, (FAR, 5), (UPLINK, port));
        let inside = inside(&mut rig, &call);
        assert_eq!((inside.from.1, inside.to.1), (5, port + 5535));
        assert_answered(&mut rig, &call, &inside);
    }
    for port in [9999, 60_001] {
        assert!(comes_in(&mut rig, 0, &Packet::new(TCP, (FAR, 5), (UPLINK, port))).is_empty());
    }
    for port in 100..1000 {
        let left = out(&mut rig, 1, &Packet::new(UDP, (address(1), port), (FAR, 5)));
        assert!(!(10_000..=60_000).contains(&left.from.1));
    }
}

#[test]
fn other_guests_get_out_though_every_port_is_forwarded() {
    let mut rig = forwarding(&[[1..=65_535, 1..=65_535]]);
    let left = out(&mut rig, 1, &Packet::new(TCP, (address(1), 5), (FAR, 5)));
    assert_eq!(comes_in(&mut rig, 1, &left.answer()).len(), 1);
    assert_eq!(inside(&mut rig, &Packet::new(TCP, (FAR, 6), left.from)).to.1, left.from.1);
}

#[test]
fn each_call_to_a_shared_port_is_answered_from_the_port_that_it_came_to() {
    let mut rig = forwarding(&[[80..=80, 80..=80], [8080..=8080, 80..=80], [9000..=9009, 80..=80]]);
    for (protocol, peer) in [(TCP, FAR), (UDP, FAR), (TCP, LAN), (UDP, LAN)] {
        let calls = [(1, 8080), (2, 80), (3, 9004), (1, 80), (1, 9009), (2, 8080)]
            .map(|(from, to)| Packet::new(protocol, (peer, from), (UPLINK, to)));
        let seen = calls.each_ref().map(|call| inside(&mut rig, call));
        let ports = seen.each_ref().map(|inside| inside.from.1);
        assert_eq!((&ports[..3], BTreeSet::from(ports).len()), (&[1, 2, 3][..], 6));
        // They outlast a handover too.
        let record = &mut vec![0; 4096];
        let len = snapshot::save(record, &mut |it| rig.fabric.visit_guest(0, it)).unwrap();
        rig.restart(0);
        assert!(snapshot::restore(&record[..len], &mut |it| rig.fabric.visit_guest(0, it)));
        for (call, seen) in calls.iter().zip(&seen) {
            assert_answered(&mut rig, call, seen);
            assert_eq!((&inside(&mut rig, call), seen.to.1), (seen, 80));
            let error = only(comes_in(&mut rig, 0, &call.answer().error(FAR, 3, 3)));
            assert_eq!([62, 64].map(|at| word(&error, at)), [80, seen.from.1]);
        }
    }
    assert_eq!(out(&mut rig, 0, &Packet::new(UDP, (address(0), 80), (FAR, 77))).from.1, 80);
}
