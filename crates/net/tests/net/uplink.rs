//! The host on an uplink: its NIC, its lease, its neighbours and its log.

use std::time::Duration;

use hardtack_manifest::network::{Forward, Mode, NicSelector, Plan, Syslog, Trailer};
use smoltcp::wire::{DhcpMessageType as Kind, DhcpOption, DhcpPacket, DhcpRepr};
use zerocopy::FromZeros;

use super::frames::*;
use super::rig::*;

const SECOND: Duration = Duration::from_secs(1);

/// A plan whose uplink uses DHCP.
pub fn dhcp_plan() -> Box<Plan> {
    let mut plan = plan(Mode::Nat, 1);
    (plan.uplinks[0].address, plan.uplinks[0].gateway, plan.uplinks[0].dns) =
        FromZeros::new_zeroed();
    plan
}

/// Answers ARP and DHCP as a rented server's provider does, and returns where each request went.
pub fn serve_uplink(rig: &mut Rig, server: [u8; 4]) -> Vec<[u8; 4]> {
    const ROUTES: [DhcpOption; 1] =
        [DhcpOption { kind: 121, data: &[32, 192, 0, 2, 1, 0, 0, 0, 0, 0, 192, 0, 2, 1] }];
    let mut asked = Vec::new();
    while let Some((_, frame)) = { rig.wire(0).queued.pop_front() } {
        if word(&frame, 12) == 0x0806 {
            rig.arrive(&arp(2, ROUTER, (uplink_mac(0), UPLINK)));
            continue;
        }
        let message = DhcpPacket::new_checked(&frame[42..]).unwrap();
        let request = DhcpRepr::parse(&message).unwrap();
        let kind = if request.message_type == Kind::Discover { Kind::Offer } else { Kind::Ack };
        let reply = dhcp(kind, uplink_mac(0), |reply| {
            (reply.transaction_id, reply.your_ip) = (request.transaction_id, UPLINK.into());
            (reply.subnet_mask, reply.server_identifier) =
                (Some([255; 4].into()), Some(FAR.into()));
            (reply.lease_duration, reply.additional_options) = (Some(600), &ROUTES);
        });
        assert!(frame.len() >= 342);
        asked.push(frame[30..34].try_into().unwrap());
        rig.arrive(&datagram((server, 67), (UPLINK, 68), &reply).frame(ROUTER.0, uplink_mac(0)));
    }
    asked
}

/// Whether a packet from guest 0 gets out to the router.
pub fn reaches_router(rig: &mut Rig) -> bool {
    rig.send(0, &Packet::new(UDP, (address(0), 1), (FAR, 1)).frame(mac(0), HOST));
    rig.sent().iter().any(|frame| frame[..6] == ROUTER.0 && word(frame, 36) == 1)
}

#[test]
fn a_lease_with_its_gateway_off_the_subnet_is_taken_renewed_and_lost() {
    let mut rig = Rig::cold(dhcp_plan(), 1);
    rig.settle();
    assert_eq!(
        serve_uplink(&mut rig, [0; 4]),
        [[255; 4]],
        "a server without an address is ignored"
    );
    assert!(
        !reaches_router(&mut rig) && rig.received(0).is_empty(),
        "it is too early for an error"
    );
    rig.wait(3 * SECOND);
    assert_eq!(serve_uplink(&mut rig, FAR), [[255; 4]; 2]);
    assert!(
        rig.log().ends_with("network net: address 192.0.2.100/32, gateway 192.0.2.1, no DNS\n")
    );
    assert!(reaches_router(&mut rig));

    for _ in 0..5 {
        assert_eq!(rig.settle(), rig.now.after(300 * SECOND));
        rig.wait(300 * SECOND);
        assert_eq!(serve_uplink(&mut rig, FAR), [FAR]);
    }
    assert!(reaches_router(&mut rig) && rig.log().is_empty());
    (0..61).for_each(|_| rig.wait(10 * SECOND));
    assert!(!reaches_router(&mut rig) && rig.log().contains("the lease has ended"));
    assert_eq!(only(rig.received(0))[34..36], [3, 0]);
    rig.wait(3 * SECOND);
    serve_uplink(&mut rig, FAR);
    assert!(reaches_router(&mut rig));
}

#[test]
fn ping_is_answered_at_a_limited_rate_unless_it_is_off() {
    let ping = |from| Packet { ttl: 1, ..Packet::new(ICMP, (from, 7), (UPLINK, 0)) };
    let answers = |rig: &mut Rig, from, count| {
        (0..count).for_each(|_| rig.arrive(&ping(from).frame(mac(9), uplink_mac(0))));
        let sent = rig.sent();
        assert!(
            sent.iter()
                .all(|frame| same_frame(frame, &ping(from).answer().frame(uplink_mac(0), mac(9))))
        );
        sent.len()
    };
    let mut rig = Rig::new(plan(Mode::Nat, 1));
    assert_eq!((answers(&mut rig, FAR, 200), rig.counts(1).lost), (50, 150));
    let others = (1..=8).map(|last| answers(&mut rig, [203, 0, 113, last], 1));
    assert!(others.sum::<usize>() >= 6, "one flood leaves most sources their answers");
    rig.wait(SECOND / 10);
    assert_eq!([FAR, [224, 0, 0, 1], UPLINK].map(|from| answers(&mut rig, from, 9)), [5, 0, 0]);
    rig.send(0, &ping(address(0)).frame(mac(0), HOST));
    assert!(same_frame(&only(rig.received(0)), &ping(address(0)).answer().frame(HOST, mac(0))));

    let trailer = Trailer { no_ping: [1; _], ..Trailer::ABSENT };
    let mut silent = Rig::build(plan(Mode::Nat, 1), &trailer, &[None]).warm();
    assert_eq!((answers(&mut silent, FAR, 1), silent.counts(1).refused), (0, 1));
}

#[test]
fn the_operator_hears_what_an_uplink_lacks() {
    for (is_unplugged, lack) in
        [(true, "its NIC has no link"), (false, "no DHCP server has answered")]
    {
        let mut rig = Rig::cold(dhcp_plan(), 1);
        rig.wire(0).is_unplugged = is_unplugged;
        (0..50).for_each(|_| rig.wait(SECOND));
        assert_eq!(rig.log().matches(lack).count(), 1);
    }
    let mut plan = dhcp_plan();
    (plan.uplinks[0].choice, plan.uplinks[0].key) = (NicSelector::Mac, uplink_mac(5));
    assert!(Rig::cold(plan, 1).log().contains("network net has no uplink"));
}

#[test]
fn the_automatic_choice_is_the_first_nic_to_have_a_link_in_time_and_stays() {
    for (first_comes_after, chosen) in [(3, 0), (5, 1)] {
        let mut rig = Rig::cold(plan(Mode::Nat, 1), 3);
        for second in 0..10 {
            rig.wire(0).is_unplugged = second < first_comes_after;
            rig.wait(SECOND);
        }
        rig.wire(chosen).is_unplugged = true;
        rig.wait(10 * SECOND);
        assert_eq!(
            [0, 1, 2].map(|index| rig.wire(index).promiscuous),
            [0, 1, 2].map(|index| (index == chosen).then_some(false))
        );
    }
}

#[test]
fn a_frame_waits_for_arp_but_not_for_long() {
    let mut plan = plan(Mode::Nat, 1);
    plan.networks[0].allow = [subnet(UPLINK, 24)].into_iter().collect();
    let mut rig = Rig::new(plan);
    let to = |last| Packet::new(UDP, (address(0), 1), ([192, 0, 2, last], 1)).frame(mac(0), HOST);
    rig.send(0, &to(5));
    assert_eq!(rig.sent(), [arp(1, (uplink_mac(0), UPLINK), (BROADCAST, [192, 0, 2, 5]))]);
    rig.arrive(&arp(2, (mac(5), [192, 0, 2, 5]), (uplink_mac(0), UPLINK)));
    assert_eq!(only(rig.sent())[..6], mac(5));

    (0..10).for_each(|_| rig.send(0, &to(6)));
    assert!(!reaches_router(&mut rig));
    rig.wait(SECOND / 10);
    assert_eq!((rig.sent().len(), rig.counts(0).lost), (1, 10));
}

#[test]
fn a_bridged_guest_reaches_a_forward_on_its_own_uplink() {
    let mut both = plan(Mode::Nat, 2);
    both.networks = [both.networks[0], plan(Mode::Bridge, 0).networks[0]].into_iter().collect();
    let bridged = [192, 0, 2, 9];
    (both.nics[1].network, both.nics[1].address) = (1, ip(bridged));
    both.forwards = [Forward {
        protocol: TCP,
        port: 80.into(),
        guest_port: 80.into(),
        ..FromZeros::new_zeroed()
    }]
    .into_iter()
    .collect();
    let mut rig = Rig::new(both);
    rig.received(1);
    rig.send(1, &arp(1, (mac(1), bridged), (BROADCAST, UPLINK)));
    assert_eq!(rig.received(1), [arp(2, (uplink_mac(0), UPLINK), (mac(1), bridged))]);
    rig.sent();
    rig.send(1, &Packet::new(TCP, (bridged, 5), (UPLINK, 80)).frame(mac(1), uplink_mac(0)));
    rig.send(0, &Packet::new(TCP, (bridged, 5), (address(0), 80)).answer().frame(mac(0), HOST));
    assert_eq!([rig.received(0).len(), rig.received(1).len(), rig.sent().len()], [1, 1, 0]);
}

#[test]
fn log_lines_wait_for_the_uplink_and_go_as_plain_text() {
    let mut plan = plan(Mode::Nat, 1);
    plan.syslog = Syslog { uplink: 0, server: ip(FAR), port: 1514.into() };
    let mut rig = Rig::cold(plan, 1);
    assert!(rig.taps[0].bytes.push(b"g0 started\n"));
    assert!(rig.taps[1].bytes.push(b"10%\r[\x1b[0;32m OK \x1b[0m] up\x1b]0;title\x07\r\n\r\n"));
    assert!(rig.taps[1].bytes.push(&[b'x'; 1000]));
    rig.wait(5 * SECOND);
    rig.sent();
    assert!(!rig.fabric.is_drained());
    rig.arrive(&arp(2, ROUTER, (uplink_mac(0), UPLINK)));
    let lines = [
        "<29>1 - 192.0.2.100 hardtack - - - g0 started".into(),
        "<14>1 - 192.0.2.100 g0 - - - [ OK ] up".into(),
        format!("<14>1 - 192.0.2.100 g0 - - - {}", "x".repeat(960)),
    ];
    let frames = lines.map(|line: String| {
        datagram((UPLINK, 514), (FAR, 1514), line.as_bytes()).frame(uplink_mac(0), ROUTER.0)
    });
    assert_eq!((rig.sent(), rig.fabric.is_drained()), (frames.into(), true));
}
