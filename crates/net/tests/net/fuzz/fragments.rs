//! Fragments: a datagram passes whole in any order, whatever other fragments come between, and no
//! fragment reaches a guest that its datagram is not for.

use std::time::Duration;

use hardtack_harness::{Input, check};
use hardtack_manifest::network::Plan;

use super::super::frames::*;
use super::super::nat::{LAN, after_hop, forwarding, query, source_port};
use super::super::rig::*;
use super::{mutate, packet};

/// With a narrower network, so that fragments from outside are split again.
fn narrow() -> Box<Plan> {
    let mut plan = forwarding();
    plan.networks[0].mtu = 1400.into();
    plan
}

pub(crate) fn harness(input: &mut Input) {
    Rig::shared(narrow, |rig| {
        rig.wait(Duration::from_secs(16));
        let lens = [input.below(4000), input.below(4000), input.below(60_000)];
        let data = pattern(1500 + input.pick(&lens));
        let (protocol, way) = (input.pick(&[UDP, ICMP, TCP]), input.below(4));
        let peer = (FAR, if protocol == ICMP { 0 } else { 5 });
        let mut inside = match way {
            0 => query("a.example", 1),
            1 if protocol != ICMP => Packet::new(protocol, (address(0), 80), peer),
            _ => Packet::new(protocol, (address(0), 999), peer),
        };
        inside.data.extend(data);

        let left = exchange(input, rig, &inside, true);
        let to = (left[30..34].try_into().unwrap(), inside.to.1);
        let outside = Packet { from: (UPLINK, source_port(&left)), to, ..after_hop(&inside) };
        assert!(same_frame(&left, &outside.frame(uplink_mac(0), ROUTER.0)));
        let came = exchange(input, rig, &outside.answer(), false);
        assert!(same_frame(&came, &after_hop(&inside.answer()).frame(HOST, mac(0))));
    });
}

/// Sends `packet` from guest 0 or from outside, and returns what the other makes of it.
fn exchange(input: &mut Input, rig: &mut Rig, packet: &Packet, goes_out: bool) -> Vec<u8> {
    let (from, to, most) =
        if goes_out { (mac(0), HOST, 172) } else { (ROUTER.0, uplink_mac(0), 185) };
    let least = (packet.data.len() / 800).max(3) + 1;
    let size = 8 * (least + input.below(most - least + 1));
    let mut parts = split(&Packet { id: input.u16(), ..packet.clone() }.frame(from, to), size);
    if input.flag() {
        parts.reverse();
    }
    for _ in 0..input.below(6) {
        let [a, b] = [(); 2].map(|()| input.below(parts.len()));
        parts.swap(a, b);
        if input.once_in(4) {
            parts.insert(a, parts[b].clone());
        }
    }
    input.reach("a fragment before its first", word(&parts[0], 20) & 0x1fff != 0);

    let mut passed = Vec::new();
    let mut noise = 5;
    for part in parts {
        if goes_out {
            rig.send(0, &part)
        } else {
            rig.arrive(&part)
        }
        let (sent, received) = (rig.sent(), rig.received(0));
        assert!(rig.received(1).is_empty() && received.iter().all(|frame| frame.len() <= 1414));
        assert!(if goes_out { &received } else { &sent }.is_empty());
        passed.extend(sent.into_iter().chain(received));
        if noise > 0 && input.once_in(4) {
            noise -= 1;
            disturb(input, rig);
        }
    }
    join(passed)
}

/// Any fragment from guest 1, or from a stranger outside.
fn disturb(input: &mut Input, rig: &mut Rig) {
    let is_guests = input.flag();
    let mut frame = match is_guests {
        true => packet(input, &[address(1)], &[FAR, LAN, GATEWAY, UPLINK]).frame(mac(1), HOST),
        false => packet(input, &[LAN], &[UPLINK]).frame(ROUTER.0, uplink_mac(0)),
    };
    put(&mut frame, 18, input.below(3));
    let flags = input.mostly(&[0x2000, 0x2000, 0x2001, 0x2003, 3, 6, 0x1fff]) as u16;
    let mut payload = frame[34..].to_vec();
    payload.resize(input.pick(&[24, 24, 8, 5, 1376]), 0);
    let (offload, frame) = mutate(input, reframe(&frame, flags, &payload));
    match is_guests {
        true => assert!(rig.queue(1, &offload, &frame)),
        false => rig.wire(0).arrived.push_back((offload, frame)),
    }
    rig.settle();
    rig.wait(Duration::from_millis(200));
    for frame in rig.sent().iter().filter(|frame| word(frame, 12) == 0x0800) {
        assert!(frame[26..30] == UPLINK && (!is_guests || frame[30..34] != LAN), "{frame:02x?}");
    }
    let strays = [0, 1].map(|guest| rig.received(guest));
    assert!(is_guests || strays[1].is_empty(), "guest 1 has asked for nothing from there");
}

#[test]
fn datagrams_pass_in_any_order() {
    check(harness, 150, &["a fragment before its first"]);
}
