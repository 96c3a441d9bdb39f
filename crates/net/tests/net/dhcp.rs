//! The DHCP client and server, under the messages that real servers and clients send.

use std::time::Duration;

use hardtack_manifest::network::{Ip, Mode};
use smoltcp::wire::DhcpPacket;

use super::frames::*;
use super::rig::*;
use super::uplink::{dhcp_plan, reaches_router};

const DISCOVER: [u8; 3] = [53, 1, 1];
const OFFER: [u8; 3] = [53, 1, 2];
const REQUEST: [u8; 3] = [53, 1, 3];
const DHCP_ACK: [u8; 3] = [53, 1, 5];
const NAK: [u8; 3] = [53, 1, 6];
const MASK: [u8; 6] = [1, 4, 255, 255, 255, 128];
const GATEWAY_OPTION: [u8; 6] = [3, 4, 192, 0, 2, 1];
const DNS: [u8; 6] = [6, 4, 198, 51, 100, 7];
const SERVER: [u8; 6] = [54, 4, 198, 51, 100, 7];
const TEN_MINUTES: [u8; 6] = [51, 4, 0, 0, 2, 88];
const SECOND: Duration = Duration::from_secs(1);

/// A message with no end option and no padding.
fn message(operation: u8, client: Mac, options: &[&[u8]]) -> Vec<u8> {
    let fixed = [&[operation, 1, 6, 0, 1, 2, 3, 4][..], &[0; 20], &client, &[0; 202]];
    [fixed.concat(), vec![99, 130, 83, 99], options.concat()].concat()
}

fn with(mut message: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    message[at..][..bytes.len()].copy_from_slice(bytes);
    message
}

/// All parts of option `code` in the message of `frame`.
pub fn option(frame: &[u8], code: u8) -> Vec<u8> {
    let message = DhcpPacket::new_checked(&frame[42..]).unwrap();
    message.options().filter(|option| option.kind == code).flat_map(|o| o.data.to_vec()).collect()
}

fn reply(options: &[&[u8]]) -> Vec<u8> {
    with(message(2, uplink_mac(0), options), 16, &UPLINK)
}

/// The client's last message.
fn asked(rig: &mut Rig) -> Option<Vec<u8>> {
    rig.sent().into_iter().rfind(|frame| word(frame, 12) == 0x0800)
}

/// Sends `reply` to `request` by way of a relay, which is also the router.
fn relay(rig: &mut Rig, request: &[u8], reply: Vec<u8>) {
    let reply = with(reply, 4, &request[46..50]);
    rig.arrive(&datagram((ROUTER.1, 67), ([255; 4], 68), &reply).frame(ROUTER.0, BROADCAST));
}

/// A rig that was given `offer` and `ack`, and the line that it printed last.
fn lease(offer: Vec<u8>, ack: Vec<u8>) -> (Rig, String) {
    let mut rig = Rig::cold(dhcp_plan(), 1);
    rig.settle();
    for reply in [offer, ack] {
        let request = asked(&mut rig).unwrap();
        relay(&mut rig, &request, reply);
    }
    let line = rig.log().lines().last().unwrap().replace("network net: ", "");
    (rig.warm(), line)
}

/// With these `more` options in its lease.
pub fn leased(more: &[u8]) -> (Rig, String) {
    let all = |kind| reply(&[kind, &MASK, &GATEWAY_OPTION, &DNS, &SERVER, more]);
    lease(all(&OFFER), all(&DHCP_ACK))
}

#[test]
fn the_client_takes_a_lease_however_it_is_written() {
    const USUAL: &str = "address 192.0.2.100/25, gateway 192.0.2.1, DNS 198.51.100.7";
    let all = [MASK, GATEWAY_OPTION, DNS].concat();
    let overloaded = |kind: &[u8]| {
        let message = reply(&[&[52, 1, 3], &SERVER, &[6, 1, 198, 255]]);
        let message = with(message, 108, &[kind, &MASK, &[6, 2, 51, 100, 255]].concat());
        with(message, 44, &[&[6, 1, 7][..], &GATEWAY_OPTION].concat())
    };
    let long = [&[43, 255][..], &[7; 255]].concat().repeat(4);
    type Writer<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;
    let writers: [Writer; 8] = [
        &|kind| reply(&[kind, &all]),
        &|kind| reply(&[&[0; 3], &all, &[0], kind, &[255], &[1, 4, 255, 0, 0, 0], &[0; 200]]),
        &|kind| reply(&[kind, &all, &[12, 9, b'x']]),
        &|kind| reply(&[kind, &long, &all, &all, &[61, 7, 0, 1, 2, 3, 4, 5, 6]]),
        &|kind| reply(&[kind, &MASK, &[3, 8, 0, 0, 0, 0, 192, 0, 2, 1], &DNS, &[26, 2, 0, 64]]),
        &|kind| with(reply(&[kind, &all]), 108, &[1, 4, 255, 0, 0, 0]),
        &|kind| {
            reply(&[kind, &MASK, &DNS, &[3, 4, 9, 9, 9, 9], &[249, 2, 0, 192, 249, 3, 0, 2, 1]])
        },
        &overloaded,
    ];
    for (nth, write) in writers.into_iter().enumerate() {
        let bare = |kind: &[u8]| reply(&[kind]);
        for (offer, ack) in [(write, write), (write, &bare), (&bare, write)] {
            let (mut rig, line) = lease(offer(&OFFER), ack(&DHCP_ACK));
            assert_eq!((&*line, reaches_router(&mut rig)), (USUAL, true), "writer {nth}");
        }
    }
    let (_, line) = lease(reply(&[&OFFER]), reply(&[&DHCP_ACK]));
    assert_eq!(line, "address 192.0.2.100/24, no gateway, no DNS");
}

#[test]
fn classless_routes_choose_the_next_hop() {
    let routes =
        [&[121, 17][..], &[24, 203, 0, 113, 0, 0, 0, 0], &[32, 203, 0, 113, 9, 100, 64, 0, 1]];
    let (mut rig, _) = leased(&routes.concat());
    for (to, hop) in [([203, 0, 113, 8], [203, 0, 113, 8]), ([203, 0, 113, 9], [100, 64, 0, 1])] {
        rig.send(0, &Packet::new(UDP, (address(0), 1), (to, 1)).frame(mac(0), HOST));
        assert_eq!(only(rig.sent())[38..], hop);
        rig.arrive(&arp(2, (mac(7), hop), (uplink_mac(0), UPLINK)));
        assert_eq!(only(rig.sent())[..6], mac(7));
    }
    assert!(reaches_router(&mut rig));
}

#[test]
fn a_lease_is_renewed_at_its_server_and_keeps_what_the_renewal_omits() {
    let (mut rig, _) = leased(&[&TEN_MINUTES[..], &[58, 4, 0, 0, 0, 100]].concat());
    assert_eq!(rig.settle(), rig.now.after(100 * SECOND));
    rig.wait(100 * SECOND);
    let request = asked(&mut rig).unwrap();
    assert_eq!((&request[..6], &request[30..34]), (&ROUTER.0[..], &FAR[..]), "not to the relay");
    relay(&mut rig, &request, message(2, uplink_mac(0), &[&DHCP_ACK]));
    assert_eq!((rig.log(), reaches_router(&mut rig)), (String::new(), true));

    rig.wait(525 * SECOND);
    let request = asked(&mut rig).unwrap();
    assert_eq!(request[30..34], [255; 4]);
    relay(&mut rig, &request, reply(&[&DHCP_ACK, &[3, 4, 192, 0, 2, 2]]));
    assert!(rig.log().contains("gateway 192.0.2.2"));
}

#[test]
fn an_infinite_lease_lasts_until_another_lan_refuses_it() {
    let (mut rig, _) = leased(&[51, 4, 255, 255, 255, 255]);
    rig.wait(Duration::from_hours(200 * 365 * 24));
    assert!(rig.sent().is_empty() && reaches_router(&mut rig));
    for is_unplugged in [true, false] {
        rig.wire(0).is_unplugged = is_unplugged;
        rig.settle();
    }
    let request = asked(&mut rig).unwrap();
    relay(&mut rig, &request, message(2, uplink_mac(0), &[&NAK]));
    assert_eq!(option(&asked(&mut rig).unwrap(), 53), [1]);
    assert!(rig.log().contains("the lease has ended"));
}

#[test]
fn a_slow_server_is_heard_and_a_fickle_one_causes_no_flood() {
    let mut rig = Rig::cold(dhcp_plan(), 1);
    rig.settle();
    let first = asked(&mut rig).unwrap();
    (0..10).for_each(|_| rig.wait(SECOND));
    assert_eq!(word(&asked(&mut rig).unwrap(), 50), 9, "the seconds since it began");
    relay(&mut rig, &first, reply(&[&OFFER, &SERVER]));
    let request = asked(&mut rig).unwrap();
    assert_eq!([50, 54].map(|code| option(&request, code)), [UPLINK, FAR]);
    relay(&mut rig, &request, message(2, uplink_mac(0), &[&NAK, &SERVER]));
    assert_eq!((asked(&mut rig), rig.settle()), (None, rig.now.after(3 * SECOND)));
}

fn ask(rig: &mut Rig, from: End, message: &[u8]) -> Option<Vec<u8>> {
    rig.send(0, &datagram(from, ([255; 4], 67), message).frame(mac(0), BROADCAST));
    rig.received(0).pop()
}

#[test]
fn the_server_gives_any_client_its_lease() {
    let mut rig = Rig::new(plan(Mode::Nat, 1));
    let wanted = [&[50, 4][..], &address(0)].concat();
    let ids = [vec![0, 1, 2, 3, 4, 5, 6], vec![255; 19], vec![1], pattern(180), vec![]];
    for id in ids {
        let parts = id.chunks(100).map(|part| [&[61, part.len() as u8], part].concat());
        let parts = parts.collect::<Vec<_>>().concat();
        for (request, kind) in [
            (message(1, mac(0), &[&DISCOVER, &parts]), vec![2]),
            (message(1, mac(0), &[&parts, &[0; 900], &REQUEST, &wanted, &[255]]), vec![5]),
            (with(message(1, mac(0), &[&[52, 1, 1], &parts, &REQUEST]), 108, &wanted), vec![5]),
            (with(message(1, mac(0), &[&REQUEST, &parts]), 12, &address(0)), vec![5]),
            (with(message(1, mac(0), &[&DISCOVER, &parts]), 1, &[6]), vec![2]),
            (message(1, mac(0), &[&parts]), vec![]),
        ] {
            let answer = ask(&mut rig, ([0; 4], 68), &request).unwrap();
            assert_eq!((option(&answer, 53), option(&answer, 61)), (kind, id.clone()));
            assert_eq!((&answer[43..50], &answer[58..62]), (&request[1..8], &address(0)[..]));
            assert!((342..=590).contains(&answer.len()));
        }
    }
    let short = &message(1, mac(0), &[&DISCOVER])[..200];
    assert_eq!((ask(&mut rig, ([0; 4], 68), short), rig.counts(0).malformed), (None, 1));
}

#[test]
fn the_server_informs_and_answers_relays() {
    let mut plan = plan(Mode::Nat, 2);
    plan.nics[0].router = true;
    let mut rig = Rig::new(plan);
    let inform = with(message(1, mac(0), &[&[53, 1, 8]]), 12, &address(0));
    let answer = ask(&mut rig, (address(0), 68), &inform).unwrap();
    assert_eq!([53, 3, 51].map(|code| option(&answer, code)), [vec![5], GATEWAY.into(), vec![]]);
    assert_eq!((&answer[30..34], &answer[58..62]), (&address(0)[..], &[0; 4][..]));

    let relayed =
        |client| with(message(1, client, &[&DISCOVER, &[82, 3, 1, 1, 9]]), 24, &address(0));
    let answer = ask(&mut rig, (address(0), 67), &relayed(mac(1))).unwrap();
    assert_eq!((word(&answer, 36), option(&answer, 82)), (67, vec![1, 1, 9]));
    assert_eq!([30, 58].map(|at| &answer[at..at + 4]), [address(0), address(1)]);
    assert_eq!(
        (ask(&mut rig, (address(0), 67), &relayed(mac(5))), rig.counts(0).refused),
        (None, 1)
    );
}

#[test]
fn a_guest_is_told_the_uplinks_mtu_or_to_ask_again_soon() {
    let told = |rig: &mut Rig| {
        let answer = ask(rig, ([0; 4], 68), &message(1, mac(0), &[&DISCOVER])).unwrap();
        (word(&option(&answer, 26), 0), option(&answer, 58))
    };
    assert_eq!(told(&mut Rig::cold(dhcp_plan(), 1)), (1500, vec![0, 0, 0, 60]));
    assert_eq!(told(&mut leased(&[26, 2, 5, 180]).0), (1460, vec![]));
    assert_eq!(told(&mut leased(&[26, 2, 35, 40]).0), (1500, vec![]));
}

#[test]
fn a_bridged_guests_lease_is_seen_however_it_is_written() {
    let mut plan = plan(Mode::Bridge, 1);
    plan.nics[0].address = Ip::NONE;
    let mut rig = Rig::new(plan);
    let ack = message(2, mac(0), &[&[61, 7, 0, 1, 2, 3, 4, 5, 6], &[52, 1, 2]]);
    let ack = with(with(ack, 44, &DHCP_ACK), 16, &address(0));
    rig.arrive(&datagram((ROUTER.1, 67), ([255; 4], 68), &ack).frame(ROUTER.0, BROADCAST));
    rig.send(0, &Packet::new(UDP, (address(0), 1), (FAR, 1)).frame(mac(0), ROUTER.0));
    assert_eq!(rig.sent().len(), 1);
}
