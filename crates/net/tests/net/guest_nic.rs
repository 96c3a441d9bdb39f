//! An uplink whose NIC a driver guest runs.

use std::time::Duration;

use hardtack_manifest::network::{Mode, NicSelector, Plan};

use super::frames::*;
use super::offloads::with_offload;
use super::rig::*;

/// The driver guest's place among the rig's guests, and its NIC's among the counters.
pub const ENDPOINT: usize = 1;
pub const COUNTERS: usize = 2;

/// One guest, on a network whose NIC the driver guest has.
pub fn driven(mode: Mode) -> Box<Plan> {
    let mut plan = plan(mode, 1);
    (plan.uplinks[0].choice, plan.uplinks[0].key) = (NicSelector::Pci, DRIVEN_NIC);
    plan
}

#[test]
fn a_flow_outlasts_the_driver_guests_restart() {
    let mut rig = Rig::new(driven(Mode::Nat));
    rig.send(ENDPOINT, &arp(2, ROUTER, (uplink_mac(0), UPLINK)));
    rig.received(ENDPOINT);
    let request = Packet::new(UDP, (address(0), 4000), (FAR, 7));
    let outward = request.frame(mac(0), hardtack_manifest::network::Mac::HOST.0);
    rig.send(0, &outward);
    let sent = only(rig.received(ENDPOINT));
    assert_eq!((&sent[6..12], &sent[26..30]), (&uplink_mac(0)[..], &UPLINK[..]));

    rig.set_features(ENDPOINT, 0);
    rig.restart(ENDPOINT);
    rig.send(0, &outward);
    assert!(rig.received(ENDPOINT).is_empty());
    assert!(rig.log().contains("NIC 03:00.0: link is down"));
    assert!(rig.settle() <= rig.now.after(Duration::from_secs(1)), "the link is not watched");

    rig.set_features(ENDPOINT, PLAIN);
    let reply = Packet::new(UDP, (FAR, 7), (UPLINK, word(&sent, 34)));
    rig.send(ENDPOINT, &reply.frame(ROUTER.0, uplink_mac(0)));
    assert!(rig.log().contains("NIC 03:00.0: link is up"));
    assert_eq!(only(rig.received(0))[30..38], [&address(0)[..], &[0, 7, 0x0f, 0xa0]].concat());
}

#[test]
fn the_driver_guest_is_woken_for_a_frame() {
    let mut rig = Rig::new(driven(Mode::Bridge));
    let frame = Packet::new(UDP, (address(0), 1), (FAR, 1)).frame(mac(0), ROUTER.0);
    assert!(rig.queue(0, &NO_OFFLOAD, &frame));
    let mut woken = Vec::new();
    rig.fabric.poll(rig.now, &mut |guest| woken.push(guest));
    assert!(woken.contains(&DRIVER), "{woken:?}");
    assert_eq!(rig.received(ENDPOINT), [frame]);
}

#[test]
fn small_segments_may_be_coalesced_but_not_by_the_thousand() {
    let mut rig = Rig::new(driven(Mode::Bridge));
    for (len, size, to, frames) in [
        (1000, 100, mac(0), 10),
        (60_000, 1000, mac(0), 60),
        (1000, 2, mac(0), 0),
        (1000, 0, mac(0), 0),
        (1000, 500, BROADCAST, 0),
    ] {
        let packet = Packet { data: pattern(len), ..Packet::new(TCP, (FAR, 1), (address(0), 1)) };
        let (offload, frame) = with_offload(packet.frame(ROUTER.0, to), TCP, Some(size));
        let before = rig.counts(COUNTERS).malformed;
        assert!(rig.queue(ENDPOINT, &offload, &frame));
        rig.settle();
        assert_eq!(rig.received(0).len(), frames, "{len} bytes by {size}");
        assert_eq!(rig.counts(COUNTERS).malformed - before, u64::from(frames == 0));
    }
}
