//! The host's DHCP client under any server, and its DHCP and DNS servers under any guest.
//!
//! The fabric always becomes idle, a guest is given nothing but its own address, and whatever went
//! before, a correct server gets the uplink working.

use std::time::Duration;

use hardtack_harness::{Input, check};
use smoltcp::wire::{DhcpMessageType as Kind, DhcpPacket};

use super::super::frames::*;
use super::super::nat::query;
use super::super::rig::*;
use super::super::uplink::{dhcp_plan, reaches_router, serve_uplink};
use super::{ParsedIpv4, mutate};

pub(crate) fn harness(input: &mut Input) {
    Rig::shared(dhcp_plan, |rig| {
        let mut transaction = 0;
        replug(rig);
        while input.more() {
            for frame in rig.sent() {
                assert_eq!(frame[6..12], uplink_mac(0));
                if let Some(ip) =
                    ParsedIpv4::in_frame(&frame).filter(|ip| ip.ports() == Some([68, 67]))
                {
                    transaction =
                        DhcpPacket::new_checked(&ip.transport[8..]).unwrap().transaction_id();
                    input.reach("a renewal", ip.from != [0; 4]);
                }
            }
            match input.below(12) {
                0..6 => serve(input, rig, transaction),
                6 | 7 => rig.wait(Duration::from_secs(input.pick(&[1, 3, 20, 310, 2000]))),
                8 => rig.arrive(&arp(
                    1 + input.below(2),
                    (ROUTER.0, any_address(input)),
                    (uplink_mac(0), UPLINK),
                )),
                9 if input.once_in(4) => replug(rig),
                _ => ask(input, rig),
            }
            assert!(rig.wire(0).queued.len() <= 16, "the host floods the LAN");
        }

        rig.sent();
        replug(rig);
        serve_uplink(rig, FAR);
        assert!(reaches_router(rig), "the uplink does not recover: {}", rig.log());
        rig.wait(Duration::from_secs(601));
        assert!(rig.log().bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    });
}

fn replug(rig: &mut Rig) {
    for is_unplugged in [true, false] {
        rig.wire(0).is_unplugged = is_unplugged;
        rig.settle();
    }
}

fn any_address(input: &mut Input) -> [u8; 4] {
    let usual = [UPLINK, ROUTER.1, FAR, GATEWAY, [255, 255, 255, 0], [255; 4], [0; 4], [224; 4]];
    (input.mostly(&usual.map(|address| u32::from_be_bytes(address).into())) as u32).to_be_bytes()
}

/// Adds options before those that `message` has, which they may contradict.
fn add_options(input: &mut Input, message: &mut Vec<u8>) {
    for _ in 0..input.below(4) {
        let kind = input.mostly(&[0, 1, 3, 6, 26, 50, 51, 52, 54, 57, 58, 59, 61, 82, 121]) as u8;
        let data = match input.below(3) {
            0 => any_address(input).into(),
            1 => (input.mostly(&[0, 1, 30, 700]) as u32).to_be_bytes().into(),
            _ => input.bytes(20),
        };
        // The last two are the fields that option 52 adds.
        let at = input.pick(&[240, message.len() - 1, 44, 108]);
        let end = if at < 240 { at + 2 + data.len() } else { at };
        message.splice(at..end, [kind, data.len() as u8].into_iter().chain(data));
    }
    if input.once_in(8) {
        input.mangle(message);
    }
}

fn serve(input: &mut Input, rig: &mut Rig, transaction: u32) {
    let kind = input.pick(&[Kind::Offer, Kind::Ack, Kind::Offer, Kind::Ack, Kind::Nak]);
    let mut message = dhcp(kind, uplink_mac(0), |reply| {
        (reply.transaction_id, reply.your_ip) = (transaction, any_address(input).into());
        (reply.subnet_mask, reply.server_identifier) =
            (Some([255, 255, 255, 0].into()), Some(FAR.into()));
        (reply.router, reply.lease_duration) =
            (Some(ROUTER.1.into()), Some(input.pick(&[600, 0, 1, 60, u32::MAX])));
    });
    add_options(input, &mut message);
    let (from, to) = (any_address(input), input.pick(&[[255; 4], UPLINK]));
    rig.arrive(&datagram((from, 67), (to, 68), &message).frame(ROUTER.0, uplink_mac(0)));
}

fn ask(input: &mut Input, rig: &mut Rig) {
    let frame = if input.flag() {
        let mut message = dhcp(input.pick(&[Kind::Discover, Kind::Request]), mac(0), |request| {
            request.requested_ip = Some(input.pick(&[address(0), address(1)]).into());
        });
        add_options(input, &mut message);
        datagram(([0; 4], 68), ([255; 4], 67), &message).frame(mac(0), BROADCAST)
    } else {
        let mut query =
            query(input.pick(&["g0", "G0.hardtack.internal", "a.hardtack.internal", "a.b"]), 1);
        input.mangle(&mut query.data);
        query
            .data
            .splice(12..12, [&[63][..], &[b'x'; 63]].concat().repeat(input.pick(&[0, 0, 3, 4])));
        query.frame(mac(0), HOST)
    };
    let (offload, frame) = mutate(input, frame);
    assert!(rig.queue(0, &offload, &frame));
    rig.settle();
    rig.wait(Duration::from_millis(200));
    let answers = rig.received(0);
    assert!(answers.len() <= 1);
    for ip in answers.iter().filter_map(|frame| ParsedIpv4::in_frame(frame)) {
        if ip.ports() == Some([67, 68]) {
            let message = DhcpPacket::new_checked(&ip.transport[8..]).unwrap();
            assert!([address(0), [0; 4]].contains(&message.your_ip().octets()));
            input.reach("a guest's lease", true);
        }
        input.reach("a guest's name", ip.protocol == UDP && ip.transport.ends_with(&address(0)));
    }
}

#[test]
fn no_server_and_no_guest_keeps_dhcp_from_working() {
    check(harness, 200, &["a renewal", "a guest's lease", "a guest's name"]);
}
