//! NAT and its rules, and the gateway's own answers.

use std::time::Duration;

use hardtack_manifest::network::{Forward, Mode, Plan, Trailer};
use smoltcp::wire::{DhcpMessageType as Kind, DhcpPacket, DhcpRepr};

use super::frames::*;
use super::rig::*;

pub const LAN: [u8; 4] = [192, 168, 1, 5];

/// Port 8080 leads to guest 0's port 80, and 2222 to its 22 for `FAR` alone.
pub fn forwarding() -> Box<Plan> {
    let mut plan = plan(Mode::Nat, 2);
    let rules =
        [(TCP, 8080, 80, None), (UDP, 8080, 80, None), (TCP, 2222, 22, Some(subnet(FAR, 32)))];
    let forward = |(protocol, port, guest_port, from): (u8, u16, u16, Option<_>)| Forward {
        nic: 0,
        protocol,
        port: port.into(),
        guest_port: guest_port.into(),
        from: from.into_iter().collect(),
    };
    plan.forwards = rules.into_iter().map(forward).collect();
    plan.networks[0].allow = [subnet([10, 9, 0, 0], 16)].into_iter().collect();
    plan
}

pub fn after_hop(packet: &Packet) -> Packet {
    Packet { ttl: packet.ttl - 1, ..packet.clone() }
}

/// The port, or the echo's identifier, that a frame is from.
pub fn source_port(frame: &[u8]) -> u16 {
    word(frame, if frame[23] == ICMP { 38 } else { 34 })
}

/// Sends a packet, and returns it as it left.
#[track_caller]
pub fn out(rig: &mut Rig, guest: usize, packet: &Packet) -> Packet {
    rig.send(guest, &packet.frame(mac(guest), HOST));
    let frame = only(rig.sent());
    let left = Packet {
        from: (UPLINK, source_port(&frame)),
        to: (frame[30..34].try_into().unwrap(), packet.to.1),
        ..after_hop(packet)
    };
    assert!(same_frame(&frame, &left.frame(uplink_mac(0), ROUTER.0)), "{frame:02x?}");
    left
}

pub fn comes_in(rig: &mut Rig, guest: usize, packet: &Packet) -> Vec<Vec<u8>> {
    rig.arrive(&packet.frame(ROUTER.0, uplink_mac(0)));
    rig.received(guest)
}

/// The ICMP type and code that guest 0 gets for a packet, or `None` if that left.
#[track_caller]
fn refusal(rig: &mut Rig, packet: &Packet) -> Option<[u8; 2]> {
    rig.send(0, &packet.frame(mac(0), HOST));
    let (sent, answers) = (rig.sent(), rig.received(0));
    assert_eq!(sent.len() + answers.len(), 1, "{packet:?}");
    let answer = answers.first()?;
    assert_eq!(*answer, packet.error(GATEWAY, answer[34], answer[35]).frame(HOST, mac(0)));
    Some([answer[34], answer[35]])
}

#[test]
fn only_the_updater_reaches_a_near_server_unasked() {
    let answers = [1, 2].map(|updater| {
        let trailer = Trailer { updater, ..Trailer::ABSENT };
        let mut rig = Rig::build(plan(Mode::Nat, 2), &trailer, &[None]).warm();
        [(TCP, LAN), (UDP, LAN), (TCP, [169, 254, 169, 254])].map(|(protocol, server)| {
            refusal(&mut rig, &Packet::new(protocol, (super::rig::address(0), 999), (server, 80)))
                .is_none()
        })
    });
    assert_eq!(answers, [[true, false, false], [false; 3]]);
}

#[test]
fn near_addresses_are_prohibited_unless_allowed() {
    let mut rig = Rig::new(forwarding());
    let mut to = |protocol, address, port| {
        refusal(&mut rig, &Packet::new(protocol, (super::rig::address(0), 999), (address, port)))
    };
    let near = [
        [169, 254, 169, 254],
        [10, 8, 255, 255],
        [172, 31, 0, 1],
        LAN,
        [100, 127, 0, 1],
        [192, 0, 2, 7],
        ROUTER.1,
    ];
    for address in near.into_iter().chain([RESOLVER, [127, 0, 0, 1], [0, 0, 0, 1], [240, 0, 0, 1]])
    {
        assert_eq!(
            [to(TCP, address, 80), to(UDP, address, 123), to(ICMP, address, 0)],
            [Some([3, 13]); 3],
            "{address:?}"
        );
    }
    assert_eq!(
        [to(UDP, RESOLVER, 53), to(TCP, RESOLVER, 53), to(UDP, LAN, 53)],
        [None, None, Some([3, 13])]
    );
    for address in [[10, 9, 3, 4], [172, 32, 0, 1], [100, 128, 0, 1], [169, 255, 0, 1], FAR] {
        assert_eq!(to(TCP, address, 80), None, "{address:?}");
    }
    assert_eq!(to(TCP, GATEWAY, 22), Some([3, 3]));
    assert_eq!(
        refusal(&mut rig, &Packet { ttl: 1, ..Packet::new(UDP, (address(0), 1), (FAR, 1)) }),
        Some([11, 0])
    );
}

#[test]
fn the_host_listens_on_nothing() {
    let mut rig = Rig::new(forwarding());
    for (protocol, port) in [(TCP, 22), (UDP, 53), (UDP, 68), (UDP, 514), (TCP, 0), (UDP, 1)] {
        assert!(
            comes_in(&mut rig, 0, &Packet::new(protocol, (FAR, 67), (UPLINK, port))).is_empty()
        );
    }
    assert_eq!((rig.sent(), rig.counts(2).refused), (vec![], 6));
}

#[test]
fn forwards_take_no_room_and_a_greedy_guest_evicts_only_itself() {
    let mut rig = Rig::new(forwarding());
    let [own, other] =
        [0, 1].map(|guest| out(&mut rig, guest, &Packet::new(UDP, (address(guest), 1), (FAR, 1))));
    for port in 1..10_000 {
        let call = Packet::new(TCP, (FAR, port), (UPLINK, 8080));
        let inside = Packet { to: (address(0), 80), ..after_hop(&call) };
        assert!(same_frame(&only(comes_in(&mut rig, 0, &call)), &inside.frame(HOST, mac(0))));
        assert_eq!(out(&mut rig, 0, &inside.answer()).from.1, 8080);
    }
    assert_eq!(comes_in(&mut rig, 0, &own.answer()).len(), 1);
    for port in 100..10_000 {
        let taken = out(&mut rig, 0, &Packet::new(UDP, (address(0), port), (FAR, 1))).from.1;
        assert!(![8080, 2222, other.from.1].contains(&taken));
    }
    assert!(comes_in(&mut rig, 0, &own.answer()).iter().all(|frame| word(frame, 36) != 1));
    assert_eq!(comes_in(&mut rig, 1, &other.answer()).len(), 1);
}

#[test]
fn a_forward_serves_its_list_and_lets_a_guest_only_answer_the_lan() {
    let mut rig = Rig::new(forwarding());
    let mut reaches =
        |from, port| comes_in(&mut rig, 0, &Packet::new(TCP, (from, 5), (UPLINK, port))).len() == 1;
    assert_eq!(
        [reaches(FAR, 2222), reaches(LAN, 2222), reaches(address(1), 8080)],
        [true, false, false]
    );
    for protocol in [TCP, UDP] {
        let answer = Packet::new(protocol, (LAN, 5), (address(0), 80)).answer();
        assert_eq!(refusal(&mut rig, &answer), Some([3, 13]));
        assert_eq!(
            comes_in(&mut rig, 0, &Packet::new(protocol, (LAN, 5), (UPLINK, 8080))).len(),
            1
        );
        assert_eq!(refusal(&mut rig, &answer), None);
        assert_eq!(
            refusal(&mut rig, &Packet::new(protocol, (address(0), 80), (LAN, 22))),
            Some([3, 13])
        );
    }
}

#[test]
fn a_forwarded_port_is_answered_by_whom_it_calls_off_its_list() {
    let mut plan = forwarding();
    let rule = Forward { nic: 1, port: 9090.into(), ..plan.forwards[0] };
    plan.forwards = plan.forwards.iter().copied().chain([rule]).collect();
    let mut rig = Rig::new(plan);
    let call = |to| Packet::new(TCP, (address(0), 22), to);
    assert_eq!(out(&mut rig, 0, &call((FAR, 5))).from.1, 2222);

    let unlisted = ([203, 0, 1, 36], 5);
    let outside = out(&mut rig, 0, &call(unlisted));
    let answer = after_hop(&call(unlisted).answer());
    assert!(same_frame(
        &only(comes_in(&mut rig, 0, &outside.answer())),
        &answer.frame(HOST, mac(0))
    ));
    assert!(comes_in(&mut rig, 0, &Packet::new(TCP, unlisted, (UPLINK, 2222))).is_empty());

    rig.send(0, &call((UPLINK, 9090)).frame(mac(0), HOST));
    let to = (UPLINK, source_port(&only(rig.received(1))));
    rig.send(1, &Packet::new(TCP, (address(1), 80), to).frame(mac(1), HOST));
    assert_eq!(word(&only(rig.received(0)), 36), 22);
}

#[test]
fn a_forward_is_reached_from_another_guest() {
    let mut rig = Rig::new(forwarding());
    let call = Packet::new(TCP, (address(1), 5), (UPLINK, 8080));
    rig.send(1, &call.frame(mac(1), HOST));
    let frame = only(rig.received(0));
    let inside =
        Packet { from: (UPLINK, source_port(&frame)), to: (address(0), 80), ..after_hop(&call) };
    assert!(same_frame(&frame, &inside.frame(HOST, mac(0))));
    rig.send(0, &inside.answer().frame(mac(0), HOST));
    assert!(
        same_frame(&only(rig.received(1)), &after_hop(&call.answer()).frame(HOST, mac(1)))
            && rig.sent().is_empty()
    );
}

pub fn query(name: &str, kind: u8) -> Packet {
    let labels =
        name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    let message =
        [b"id\x01\0\0\x01\0\0\0\0\0\0", &labels.collect::<Vec<_>>()[..], &[0, 0, kind, 0, 1]]
            .concat();
    datagram((address(0), 999), (GATEWAY, 53), &message)
}

#[test]
fn guests_names_are_answered_and_others_go_to_a_server_that_answers() {
    let mut rig = Rig::new(forwarding());
    for (name, kind, code, found) in [
        ("g1", 1, 0, true),
        ("G1.Hardtack.internal", 1, 0, true),
        ("g1", 28, 0, false),
        ("g7.hardtack.internal", 1, 3, false),
    ] {
        rig.send(0, &query(name, kind).frame(mac(0), HOST));
        let answer = only(rig.received(0));
        assert_eq!(
            (&answer[42..46], word(&answer, 48), answer.ends_with(&address(1))),
            (&[b'i', b'd', 0x85, 0x80 | code][..], found.into(), found)
        );
    }
    let question = query("g1.example", 1);
    let asked = out(&mut rig, 0, &question);
    assert!(same_frame(
        &only(comes_in(&mut rig, 0, &asked.answer())),
        &after_hop(&question.answer()).frame(HOST, mac(0))
    ));
    let servers = [(); 3].map(|()| {
        rig.wait(Duration::from_secs(3));
        out(&mut rig, 0, &question).to.0
    });
    assert_eq!(servers, [RESOLVER, FAR, RESOLVER]);

    let mut alone = Rig::new(plan(Mode::Isolated, 1));
    alone.send(0, &question.frame(mac(0), HOST));
    assert_eq!(only(alone.received(0))[45], 0x82);
    assert_eq!(refusal(&mut alone, &Packet::new(TCP, (address(0), 1), (FAR, 1))), Some([3, 0]));
}

#[test]
fn dhcp_gives_each_guest_its_address_unless_it_is_off() {
    let ask = |rig: &mut Rig, kind, wanted: [u8; 4]| {
        let message = dhcp(kind, mac(1), |request| request.requested_ip = Some(wanted.into()));
        rig.send(1, &datagram(([0; 4], 68), ([255; 4], 67), &message).frame(mac(1), BROADCAST));
        rig.received(1).pop()
    };
    let mut rig = Rig::new(plan(Mode::Nat, 2));
    for (kind, wanted, answer) in [
        (Kind::Discover, FAR, Kind::Offer),
        (Kind::Request, FAR, Kind::Nak),
        (Kind::Request, address(1), Kind::Ack),
    ] {
        let frame = ask(&mut rig, kind, wanted).unwrap();
        let message = DhcpPacket::new_checked(&frame[42..]).unwrap();
        let reply = DhcpRepr::parse(&message).unwrap();
        assert_eq!(reply.message_type, answer);
        if answer != Kind::Nak {
            let name = message.options().find(|option| option.kind == 12).unwrap().data;
            assert_eq!(
                (reply.your_ip.octets(), reply.router, name),
                (address(1), Some(GATEWAY.into()), &b"g1"[..])
            );
            assert_eq!(reply.dns_servers.unwrap(), [std::net::Ipv4Addr::from(GATEWAY)]);
        }
    }
    assert!(rig.received(0).is_empty() && rig.sent().is_empty());

    let mut silent = plan(Mode::Nat, 2);
    silent.networks[0].dhcp = false;
    let mut rig = Rig::new(silent);
    assert_eq!((ask(&mut rig, Kind::Discover, FAR), rig.received(0).len()), (None, 1));
}
