//! Fragments through NAT and to the host. `fuzz::fragments` sends them in every order.

use std::time::Duration;

use super::frames::*;
use super::nat::{LAN, after_hop, forwarding, query};
use super::rig::*;

fn long(from: End, to: End) -> Packet {
    Packet { id: 7, ..datagram(from, to, &pattern(3000)) }
}

/// Whether a datagram to guest 0's forward arrives whole, with `between` after its first part.
fn arrives(rig: &mut Rig, backwards: bool, between: impl FnOnce(&mut Rig)) -> bool {
    let packet = long((FAR, 5), (UPLINK, 8080));
    let mut parts = split(&packet.frame(ROUTER.0, uplink_mac(0)), 1480);
    if backwards {
        parts.reverse();
    }
    rig.arrive(&parts[0]);
    let mut came = rig.received(0);
    between(rig);
    parts[1..].iter().for_each(|part| rig.arrive(part));
    came.extend(rig.received(0));
    let inside = Packet { to: (address(0), 80), id: 0, ..after_hop(&packet) };
    came.len() == 3 && same_frame(&join(came), &inside.frame(HOST, mac(0)))
}

#[test]
fn the_host_answers_long_pings_and_long_questions() {
    let mut rig = Rig::new(forwarding());
    let ping = |from, to| Packet { data: pattern(65_000), ..Packet::new(ICMP, (from, 1), (to, 0)) };
    let (inner, outer) = (ping(address(0), GATEWAY), ping(FAR, UPLINK));
    split(&inner.frame(mac(0), HOST), 1480).iter().rev().for_each(|part| rig.send(0, part));
    assert!(same_frame(&join(rig.received(0)), &inner.answer().frame(HOST, mac(0))));
    let parts = split(&outer.frame(ROUTER.0, uplink_mac(0)), 1480);
    parts.iter().for_each(|part| rig.arrive(part));
    assert!(same_frame(&join(rig.sent()), &outer.answer().frame(uplink_mac(0), ROUTER.0)));
    rig.arrive(&parts[0]);
    (0..100).for_each(|_| rig.arrive(&parts[2]));
    assert_eq!(rig.sent().len(), 50 - parts.len(), "each fragment counts towards the rate");

    let mut question = query("g1", 1);
    question.data.resize(2000, 0);
    split(&question.frame(mac(0), HOST), 1480).iter().for_each(|part| rig.send(0, part));
    assert!(only(rig.received(0)).ends_with(&address(1)) && rig.sent().is_empty());
}

#[test]
fn two_guests_datagrams_never_share_an_identifier() {
    let mut rig = Rig::new(forwarding());
    let parts = [0, 1]
        .map(|guest| split(&long((address(guest), 5), (FAR, 5)).frame(mac(guest), HOST), 1480));
    (0..6).for_each(|nth| rig.send(nth % 2, &parts[nth % 2][nth / 2]));
    let ids = Vec::from_iter(rig.sent().iter().map(|frame| word(frame, 18)));
    assert_eq!(ids, [7, 0x8007].repeat(3));
}

#[test]
fn a_flood_of_fragments_costs_only_its_own_share() {
    let mut rig = Rig::new(forwarding());
    let flood = |packet: Packet, macs: [Mac; 2], nth: usize| {
        (100..400).map(move |id| {
            split(&Packet { id, ..packet.clone() }.frame(macs[0], macs[1]), 1480).remove(nth)
        })
    };
    let from_guest = |rig: &mut Rig| {
        for part in [0, 1]
            .into_iter()
            .flat_map(|nth| flood(long((address(1), 5), (FAR, 5)), [mac(1), HOST], 1 - nth))
        {
            rig.send(1, &part);
            rig.sent();
        }
    };
    let from_outside = |rig: &mut Rig| {
        let parts =
            [0, 1].map(|nth| flood(long((LAN, 5), (UPLINK, 9)), [ROUTER.0, uplink_mac(0)], nth));
        parts.into_iter().flatten().for_each(|part| rig.arrive(&part));
    };
    assert!(arrives(&mut rig, false, from_guest) && arrives(&mut rig, true, from_guest));
    assert!(arrives(&mut rig, false, from_outside) && arrives(&mut rig, true, |_| ()));
    assert!(rig.counts(1).lost > 0 && rig.counts(0).lost == 0);
}

#[test]
fn fragments_are_forgotten_with_a_count() {
    let mut rig = Rig::new(forwarding());
    assert!(arrives(&mut rig, true, |rig| rig.wait(Duration::from_secs(14))));
    let mut rig = Rig::new(forwarding());
    assert!(!arrives(&mut rig, true, |rig| {
        assert_eq!(rig.settle(), rig.now.after(Duration::from_secs(15)));
        rig.wait(Duration::from_secs(15));
    }));
    assert!(rig.counts(2).lost == 1 && rig.log().contains("first fragment did not come"));
    assert!(!arrives(&mut rig, false, |rig| rig.restart(0)));
}

#[test]
fn fragments_do_not_get_around_the_rules() {
    let mut rig = Rig::new(forwarding());
    split(&long((address(0), 5), (LAN, 5)).frame(mac(0), HOST), 1480)
        .iter()
        .rev()
        .for_each(|part| rig.send(0, part));
    assert_eq!((only(rig.received(0))[35], rig.counts(0).refused), (13, 3));

    let segment = Packet { data: pattern(100), ..Packet::new(TCP, (address(0), 5), (FAR, 5)) };
    let frame = segment.frame(mac(0), HOST);
    rig.send(0, &split(&frame, 8)[0]);
    assert!(rig.sent().is_empty());
    rig.send(0, &split(&frame, 64)[0]);
    for (flags, len) in [(0x2001, 8), (0x2002, 8), (0x2008, 7), (0x1fff, 8)] {
        rig.send(0, &reframe(&frame, flags, &vec![SYN; len]));
    }
    assert_eq!((rig.sent().len(), rig.counts(0).refused, rig.counts(0).malformed), (1, 6, 2));
}
