//! Every drop is counted and logged.

use std::time::Duration;

use hardtack_manifest::network::Mode;
use hardtack_net::NicCounters;

use super::frames::*;
use super::nat::{LAN, forwarding};
use super::rig::*;
use super::uplink::dhcp_plan;

/// Checks that three of `frame` from NIC `from` are counted, and get one line that says `why`.
#[track_caller]
fn assert_dropped(rig: &mut Rig, from: usize, frame: &[u8], why: &str) {
    let total =
        |NicCounters { malformed, forged, refused, lost, .. }| malformed + forged + refused + lost;
    let before = total(rig.counts(from));
    for _ in 0..3 {
        if from < rig.guests.len() {
            rig.send(from, frame)
        } else {
            rig.arrive(frame)
        }
        rig.wait(Duration::from_millis(200));
    }
    let log = rig.log();
    assert_eq!((total(rig.counts(from)) - before, log.lines().count()), (3, 1), "{why}: {log}");
    assert!(log.contains("(1 so far)") && log.contains(why), "{why}: {log}");
}

#[test]
fn each_drop_from_a_guest_is_counted_and_logged() {
    let mut plan = forwarding();
    plan.networks[0].allow = [subnet(UPLINK, 24)].into_iter().collect();
    let mut rig = Rig::new(plan);
    rig.set_features(1, 0);
    let to = |address, port| Packet::new(UDP, (super::rig::address(0), 5), (address, port));
    let routed = |packet: Packet| packet.frame(mac(0), HOST);
    for (frame, why) in [
        (routed(to(LAN, 5)), "`allow` does not list (from 10.174.0.10 to 192.168.1.5)"),
        (routed(Packet { ttl: 1, ..to(FAR, 5) }), "time to live"),
        (routed(to(GATEWAY, 5)), "serves only"),
        (routed(to(GATEWAY, 53)), "no DNS query"),
        (routed(to(UPLINK, 5)), "no flow or forward"),
        (routed(to([192, 0, 2, 9], 5)), "does not answer ARP (192.0.2.9)"),
        (to(FAR, 5).frame6(mac(0), HOST), "over IPv4"),
        (to(FAR, 5).frame(mac(0), mac(7)), "no other NIC"),
        (to(FAR, 5).frame(mac(0), mac(1)), "no driver"),
        (to(FAR, 5).frame(mac(0), [1, 0x80, 0xc2, 0, 0, 14]), "LLDP"),
        (routed(Packet { data: pattern(1500), ..to(FAR, 5) }), "`mtu`"),
    ] {
        assert_dropped(&mut rig, 0, &frame, why);
    }
    assert_dropped(&mut Rig::new(dhcp_plan()), 0, &routed(to(FAR, 5)), "no address yet");
    let mut alone = Rig::cold(super::rig::plan(Mode::Isolated, 1), 0);
    assert_dropped(&mut alone, 0, &routed(to(FAR, 5)), "no uplink");

    rig.wait(Duration::from_mins(10));
    rig.send(0, &routed(to(LAN, 5)));
    assert!(rig.log().starts_with("g0: dropped a packet on net (4 so far): "));
}

#[test]
fn each_drop_from_the_wire_is_counted_and_logged() {
    let mut rig = Rig::new(forwarding());
    let call = |from, port| Packet::new(TCP, (from, 5), (UPLINK, port));
    let routed = |packet: Packet| packet.frame(ROUTER.0, uplink_mac(0));
    let mut ping = routed(Packet::new(ICMP, (FAR, 1), (UPLINK, 0)));
    ping[36] ^= 1;
    for (frame, why) in [
        (routed(call(FAR, 22)), "NIC 00:00.0: dropped a packet (1 so far): no flow or forward"),
        (routed(call(LAN, 2222)), "`from`"),
        (routed(call(address(1), 8080)), "its source"),
        (routed(Packet { ttl: 1, ..call(FAR, 8080) }), "time to live"),
        (ping, "checksum"),
        (call(FAR, 8080).frame(ROUTER.0, mac(7)), "no other NIC"),
        (ethernet(ROUTER.0, uplink_mac(0), 0x8100, &[0, 7, 0x88, 0xb5]), "VLAN (7)"),
        (arp(2, (mac(7), UPLINK), (BROADCAST, UPLINK)), "claims the host's address"),
    ] {
        assert_dropped(&mut rig, 2, &frame, why);
    }
}

#[test]
fn a_frame_that_overruns_a_guests_buffers_is_counted_and_logged() {
    let mut rig = Rig::new(plan(Mode::Nat, 1));
    rig.queue(0, &[0; hardtack_sync::NetChannel::OVERRUN], &[]);
    rig.settle();
    assert_eq!(rig.counts(0), NicCounters { lost: 1, ..NicCounters::default() });
    assert!(rig.log().contains("buffers are too small"));
}
