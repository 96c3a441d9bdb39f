//! Who gets which frame, and who loses one.

use std::time::Duration;

use hardtack_manifest::network::{Ip, Mode};
use smoltcp::wire::DhcpMessageType::{Ack, Release};

use super::frames::*;
use super::rig::*;

pub fn between(from: usize, to: usize) -> Vec<u8> {
    Packet::new(UDP, (address(from), 1), (address(to), 1)).frame(mac(from), mac(to))
}

fn bulk(from: usize, to: Mac) -> Vec<u8> {
    datagram((address(from), 1), (FAR, 1), &[0; 1400]).frame(mac(from), to)
}

/// Guests 0 to 2 are on a bridge, and 2 is a router. Guest 3 is alone on another network.
pub fn mixed() -> Box<hardtack_manifest::network::Plan> {
    let mut both = plan(Mode::Bridge, 4);
    both.networks = [both.networks[0], plan(Mode::Isolated, 0).networks[0]].into_iter().collect();
    (both.nics[2].router, both.nics[3].network) = (true, 1);
    both
}

#[test]
fn malformed_frames_from_either_side_are_counted_and_logged_once() {
    let mut rig = Rig::new(plan(Mode::Bridge, 2));
    rig.received(1);
    let good = between(0, 1);
    let changed = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    let bad = [
        vec![],
        good[..13].into(),
        good[..40].into(),
        changed(24, 0),
        changed(39, 200),
        changed(6, 1),
    ];
    for frame in &bad {
        rig.send(0, frame);
        rig.arrive(frame);
    }
    rig.send(0, &datagram((address(0), 1), (FAR, 1), &[0; 1473]).frame(mac(0), mac(1)));
    assert_eq!(
        (rig.counts(0).malformed, rig.counts(2).malformed, rig.received(1).len()),
        (7, 6, 0)
    );
    assert_eq!(rig.log().lines().filter(|line| line.contains("malformed")).count(), 2);
}

#[test]
fn only_a_router_may_serve_dhcp_or_advertise_routes_and_nobody_tags() {
    let mut rig = Rig::new(mixed());
    let frames = |guest| {
        let own = address(guest);
        let advertisement = Packet { flags: 134, ..Packet::new(ICMP, (own, 0), (FAR, 0)) };
        [
            datagram((own, 67), (FAR, 68), &[]).frame(mac(guest), mac(1)),
            advertisement.frame6(mac(guest), mac(1)),
            ethernet(mac(guest), mac(1), 46, &[0xaa; 46]),
            ethernet(mac(guest), mac(1), 0x8100, &[0, 7, 8, 0]),
            ethernet(mac(guest), [1, 0x80, 0xc2, 0, 0, 1], 0x8808, &[0, 1, 0xff, 0xff]),
        ]
    };
    rig.received(1);
    for (guest, passed) in [(0, 0), (2, 3)] {
        frames(guest).iter().for_each(|frame| rig.send(guest, frame));
        assert_eq!((rig.received(1), rig.sent()), (frames(guest)[..passed].to_vec(), vec![]));
    }
}

#[test]
fn an_ipv6_address_is_its_first_users_until_that_restarts() {
    let mut rig = Rig::new(plan(Mode::Bridge, 2));
    let passes = |rig: &mut Rig, guest| {
        rig.send(
            guest,
            &Packet::new(UDP, ([0, 0, 0, 5], 1), (FAR, 1)).frame6(mac(guest), ROUTER.0),
        );
        rig.sent().len() == 1
    };
    assert_eq!([0, 1, 0].map(|guest| passes(&mut rig, guest)), [true, false, true]);
    rig.restart(0);
    assert!(passes(&mut rig, 1));
}

#[test]
fn a_bridged_guest_may_use_the_address_that_it_was_seen_to_lease() {
    let mut plan = plan(Mode::Bridge, 1);
    plan.nics[0].address = Ip::NONE;
    let mut rig = Rig::new(plan);
    let passes = |rig: &mut Rig| {
        rig.send(0, &bulk(0, ROUTER.0));
        rig.sent().len() == 1
    };
    assert!(
        !passes(&mut rig)
            && rig.log().contains("g0: dropped a frame on net (1 so far): it is from 10.174.0.10")
    );
    let ack =
        dhcp(Ack, mac(0), |ack| (ack.your_ip, ack.lease_duration) = (address(0).into(), Some(60)));
    rig.arrive(&datagram((ROUTER.1, 67), ([255; 4], 68), &ack).frame(ROUTER.0, BROADCAST));
    assert!(passes(&mut rig));
    rig.wait(Duration::from_secs(60));
    assert!(!passes(&mut rig));
    assert_eq!(rig.wire(0).promiscuous, Some(true));
}

#[test]
fn a_bridged_guest_can_neither_end_nor_take_anothers_lease() {
    let mut plan = plan(Mode::Bridge, 2);
    plan.nics[0].address = Ip::NONE;
    let mut rig = Rig::new(plan);
    for (client, passed) in [(mac(0), 1), (mac(1), 0), (uplink_mac(0), 0)] {
        let release = datagram(([0; 4], 68), ([255; 4], 67), &dhcp(Release, client, |_| ()));
        rig.send(0, &release.frame(mac(0), BROADCAST));
        assert_eq!(rig.sent().len(), passed);
    }

    let ack = dhcp(Ack, mac(0), |ack| ack.your_ip = address(1).into());
    rig.arrive(&datagram((ROUTER.1, 67), ([255; 4], 68), &ack).frame(ROUTER.0, BROADCAST));
    rig.send(0, &Packet::new(UDP, (address(1), 1), (FAR, 1)).frame(mac(0), ROUTER.0));
    assert_eq!((rig.sent().len(), rig.counts(0).forged), (0, 3));
}

#[test]
fn a_flood_costs_only_the_flooders_frames() {
    for to in [mac(3), ROUTER.0, BROADCAST] {
        let (mut rig, mut arrived) = (Rig::new(plan(Mode::Bridge, 4)), Vec::new());
        rig.received(3);
        // Guests 0 and 1 send far more than is taken, and guest 2 a frame now and then.
        for _ in 0..300 {
            for guest in [0, 1] {
                (0..100).take_while(|_| rig.queue(guest, &NO_OFFLOAD, &bulk(guest, to))).count();
            }
            rig.queue(2, &NO_OFFLOAD, &bulk(2, to));
            rig.wait(Duration::from_millis(10));
            for _ in 0..12 {
                let receiver = &mut rig.guests[3].receiver;
                arrived.extend(receiver.peek().map(|record| record[23]));
                receiver.pop();
                let taken = rig.wire(0).queued.pop_front();
                arrived.extend(taken.filter(|_| to == ROUTER.0).map(|(_, frame)| frame[11]));
            }
        }
        arrived.extend(
            if to == ROUTER.0 { rig.sent() } else { rig.received(3) }.iter().map(|frame| frame[11]),
        );
        let [first, second, modest] =
            [0, 1, 2].map(|guest| arrived.iter().filter(|&&from| from == guest).count());
        assert!(
            modest == 300 && first.min(second) * 2 > first.max(second),
            "{first} {second} {modest}"
        );
        assert!(rig.counts(0).lost > 0 && rig.counts(2).lost == 0);
    }
}

#[test]
fn a_sender_waits_for_a_receiver_that_keeps_up_and_not_for_one_that_does_not() {
    let (mut rig, mut received) = (Rig::new(plan(Mode::Isolated, 3)), 0);
    let fill = |rig: &mut Rig| {
        let mut count = 0;
        while rig.queue(0, &NO_OFFLOAD, &bulk(0, mac(1))) {
            rig.settle();
            count += 1;
        }
        count
    };
    let mut sent = 0;
    for _ in 0..10 {
        sent += fill(&mut rig);
        rig.wait(Duration::from_millis(15));
        received += rig.received(1).len();
        assert!(rig.guests[1].receiver.must_wake());
        rig.settle();
    }
    assert_eq!((received + rig.received(1).len(), rig.counts(0).lost), (sent, 0));

    fill(&mut rig);
    for _ in 0..3 {
        rig.guests[1].receiver.pop();
        rig.wait(Duration::from_millis(8));
    }
    rig.send(0, &between(0, 2));
    assert_eq!(rig.received(2), [between(0, 2)]);
}

#[test]
fn broadcasts_are_rate_limited() {
    let mut rig = Rig::new(plan(Mode::Isolated, 2));
    let burst = |rig: &mut Rig| {
        (0..600).for_each(|_| rig.send(0, &arp(1, (mac(0), address(0)), (BROADCAST, address(1)))));
        rig.received(1).len()
    };
    assert_eq!(burst(&mut rig), 500);
    rig.wait(Duration::from_millis(100));
    assert_eq!(burst(&mut rig), 200);
}
