//! The host as a client of DNS, syslog and time servers.

use std::time::Duration;

use hardtack_manifest::network::{Mode, Server, Syslog};
use hardtack_net::client::{Discipline, Peer, TimeClient};
use hardtack_types::Instant;

use super::frames::*;
use super::rig::*;

const SECOND: Duration = Duration::from_secs(1);
/// In 2040, when NTP's seconds have wrapped.
pub const DATE: Duration = Duration::from_secs(2_220_000_000);

pub const NAMED: Server = {
    let mut server = Server { port: zerocopy::U16::new(514), ..Server::NONE };
    (server.name[0], server.name[1], server.name[2]) = (b'a', b'.', b'b');
    server
};
pub const TIME: Server = Server { port: zerocopy::U16::new(123), address: FAR, ..Server::NONE };

/// The frame by which the server that got `question` answers with `data`.
pub fn answer(question: &[u8], data: &[u8]) -> Vec<u8> {
    let server = (question[30..34].try_into().unwrap(), word(question, 36));
    datagram(server, (UPLINK, word(question, 34)), data).frame(ROUTER.0, uplink_mac(0))
}

/// An alias, and then `FAR` for 100 s.
pub fn address_for(question: &[u8]) -> Vec<u8> {
    let header = [0x81, 0x80, 0, 1, 0, 2, 0, 0, 0, 0];
    let alias = [0xc0, 12, 0, 5, 0, 1, 0, 0, 9, 0, 0, 3, 1, b'c', 0];
    let address = [1, b'c', 0, 0, 1, 0, 1, 0, 0, 0, 100, 0, 4];
    [&question[42..44], &header, &question[54..], &alias, &address, &FAR].concat()
}

pub fn time_for(question: &[u8]) -> Vec<u8> {
    let stamp = ((DATE.as_secs() + 2_208_988_800) << 32).to_be_bytes();
    [&[0x24, 2][..], &[0; 22], &question[82..90], &stamp, &stamp].concat()
}

#[test]
fn lines_wait_for_their_servers_address_and_have_their_severities() {
    let mut plan = plan(Mode::Nat, 1);
    plan.syslog = Syslog { uplink: 0, server: ip(FAR), port: 514.into() };
    let (mut rig, mut server) = (Rig::new(plan), Peer::syslog(&NAMED).unwrap());
    rig.fabric.set_host_name("till".bytes().collect());
    let mut step = |rig: &mut Rig| {
        server.resolve(&mut rig.fabric);
        rig.settle();
        rig.sent()
    };
    let question = only(step(&mut rig));
    assert_eq!(
        (&question[30..34], &question[54..]),
        (&RESOLVER[..], &b"\x01a\x01b\0\0\x01\0\x01"[..])
    );
    let mut moved = address_for(&question);
    *moved.last_mut().unwrap() = 8;
    rig.arrive(&answer(&question, &moved));
    step(&mut rig);
    assert!(rig.taps[0].bytes.push(b"\x03bad\ngood\n") && rig.taps[1].bytes.push(b"\x02mine\n"));
    let sent = step(&mut rig);
    let lines = Vec::from_iter(sent.iter().map(|it| (it[33], str::from_utf8(&it[42..]).unwrap())));
    let wanted = [
        "<27>1 - till hardtack - - - bad",
        "<29>1 - till hardtack - - - good",
        "<14>1 - till g0 - - - mine",
    ];
    assert_eq!(lines, wanted.map(|line| (8, line)));

    // The port has closed, and the name is asked again once its time is up.
    rig.arrive(&answer(&question, &address_for(&question)));
    assert_eq!(rig.counts(1).refused, 1);
    rig.wait(99 * SECOND);
    assert!(step(&mut rig).is_empty());
    rig.wait(SECOND);
    assert!(step(&mut rig).iter().any(|frame| frame.ends_with(&question[54..])));
}

#[test]
fn only_the_servers_answer_to_the_last_question_sets_the_date() {
    let (mut rig, mut client) = (Rig::new(plan(Mode::Nat, 1)), TimeClient::new(&TIME));
    client.poll(&mut rig.fabric);
    rig.settle();
    let question = only(rig.sent());
    // Another nonce, a client's mode, an unset clock, and no stratum.
    for (at, value) in [(31, !question[89]), (0, 0x23), (0, 0xe4), (1, 16)] {
        let mut wrong = time_for(&question);
        wrong[at] = value;
        rig.arrive(&answer(&question, &wrong));
        client.poll(&mut rig.fabric);
    }
    assert_eq!(client.discipline.origin(rig.now), None);

    rig.wait(2 * SECOND);
    client.poll(&mut rig.fabric);
    rig.settle();
    let question = only(rig.sent());
    rig.arrive(&answer(&question, &time_for(&question)));
    client.poll(&mut rig.fabric);
    assert_eq!(
        client.discipline.origin(rig.now).map(Duration::from_nanos),
        Some(DATE - 2 * SECOND)
    );
    assert!(rig.log().contains("the date is set by 198.51.100.7"));
}

#[test]
fn the_date_follows_a_clock_that_is_off_through_delays_lies_and_a_silent_day() {
    let mut discipline = Discipline::default();
    let truth = |at: Instant| DATE + at.since(Instant::ZERO).mul_f64(1.000_3);
    let error = |discipline: &Discipline, at: Instant| {
        let date = Duration::from_nanos(discipline.origin(at).unwrap() + at.as_nanos());
        date.abs_diff(truth(at))
    };
    let mut now = Instant::ZERO;
    for round in 0..50_000 {
        now = now.after(64 * SECOND);
        let lie = if round % 101 == 100 { 3600 * SECOND } else { Duration::ZERO };
        let back = Duration::from_millis(if round % 7 == 6 { 80 } else { 1 });
        let got = now.after(Duration::from_millis(1));
        assert_eq!(discipline.sample([now, got.after(back)], [truth(got) + lie; 2]), round == 0);
        assert!(round < 50 || error(&discipline, got.after(back)) < Duration::from_micros(100));
    }
    assert!(error(&discipline, now.after(86_400 * SECOND)) < Duration::from_millis(5));

    let jump = |discipline: &mut Discipline, at: Instant| {
        discipline.sample([at; 2], [truth(at) + 9 * SECOND; 2])
    };
    assert_eq!([1, 2].map(|it| jump(&mut discipline, now.after(it * 64 * SECOND))), [false, true]);
}
