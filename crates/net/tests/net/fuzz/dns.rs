//! DNS over TCP: whatever is lost, repeated or reordered, each question is answered once, by whom
//! it should be. Another guest's nonsense changes nothing.

use std::time::Duration;

use hardtack_harness::{Input, check};
use hardtack_manifest::network::{Mode, Plan};

use super::super::dns::{FIN, Peer, framed, messages};
use super::super::frames::*;
use super::super::nat::query;
use super::super::rig::*;

/// With one DNS server, since the host would give up on one that seems silent. Guest 2 is on a
/// network with no uplink, so all that the server gets is guest 0's.
fn resolving() -> Box<Plan> {
    let mut both = plan(Mode::Nat, 3);
    both.networks = [both.networks[0], plan(Mode::Isolated, 0).networks[0]].into_iter().collect();
    (both.uplinks[0].dns, both.nics[2].network) = ([ip(FAR)].into_iter().collect(), 1);
    both
}

/// What the server makes of a query, whose identifier is the length to add.
fn response(query: &[u8]) -> Vec<u8> {
    [query, &pattern(word(query, 0).into())].concat()
}

fn lossy(input: &mut Input, mut frames: Vec<Vec<u8>>, faults: &mut u8) -> Vec<Vec<u8>> {
    if *faults > 0 && !frames.is_empty() && input.once_in(3) {
        *faults -= 1;
        let at = input.below(frames.len());
        match input.below(3) {
            0 => frames.reverse(),
            1 => frames.push(frames[at].clone()),
            _ => drop(frames.remove(at)),
        }
    }
    frames
}

pub(crate) fn harness(input: &mut Input) {
    Rig::shared(resolving, |rig| {
        let first = |input: &mut Input| input.pick(&[0, u32::MAX - 40, 1 << 31]);
        let (mut client, mut server) = (Peer::client(0, 5, first(input)), None::<Peer>);
        let mut noisy_client = Peer::client(2, 5, first(input));
        let (mut own, mut foreign) = (0, Vec::new());
        for _ in 0..=input.below(6) {
            let name = input.pick(&["g1", "a.example", "G1.hardtack.internal", "b.example"]);
            let mut message = query(name, 1).data;
            put(&mut message, 0, input.pick(&[0, 100, 1900, 9000]));
            message.resize(message.len() + input.pick(&[0, 0, 400, 3000]), 0);
            client.output.extend(framed(&message));
            if name.ends_with("example") { foreign.push(message) } else { own += 1 }
        }
        let (closes_early, size) = (input.flag(), input.pick(&[1400, 536, 70]));
        let mut faults = 12;
        for round in 0.. {
            assert!(round < 2000, "the connection is stuck");
            client.closes |= closes_early || messages(&client.input).len() == own + foreign.len();
            let window = if faults > 0 { input.pick(&[9000, 9000, 9000, 100, 0]) } else { 9000 };
            lossy(input, client.transmit(size, window), &mut faults)
                .iter()
                .for_each(|f| rig.send(0, f));
            if let Some(server) = &mut server {
                let answers = messages(&server.input).into_iter().map(response);
                server.output = answers.flat_map(|answer| framed(&answer)).collect();
                server.closes = server.ended != 0;
                lossy(input, server.transmit(size, window), &mut faults)
                    .iter()
                    .for_each(|f| rig.arrive(f));
            }
            let (received, sent) = (rig.received(0), rig.sent());
            let heard =
                [client.input.len(), server.as_ref().map_or(0, |server| server.input.len())];
            lossy(input, received, &mut faults).iter().for_each(|frame| client.receive(frame));
            let is_clients = |frame: &&Vec<u8>| word(frame, 12) == 0x0800;
            for frame in lossy(input, sent, &mut faults).iter().filter(is_clients) {
                server.get_or_insert_with(|| Peer::server(frame, u32::MAX - 999)).receive(frame);
            }
            if client.ended != 0 {
                break;
            }
            if heard == [client.input.len(), server.as_ref().map_or(0, |server| server.input.len())]
            {
                rig.wait(Duration::from_millis(500));
            }
            if input.once_in(4) {
                disturb(input, rig, &mut noisy_client);
            }
        }
        input.reach("a loss", faults < 12);
        assert_eq!(client.ended & FIN, FIN);
        let (ours, theirs): (Vec<_>, Vec<_>) =
            messages(&client.input).into_iter().partition(|message| message[2] == 0x85);
        assert!(ours.len() == own && ours.iter().all(|message| message.ends_with(&address(1))));
        assert!(theirs.into_iter().eq(foreign.iter().map(|query| response(query))));
        assert!(server.is_none_or(|server| messages(&server.input) == foreign));
    });
}

/// Any segment from guest 2.
fn disturb(input: &mut Input, rig: &mut Rig, noisy_client: &mut Peer) {
    let flags = input.mostly(&[0, 0, 0, 1, 2, 4]) as u8;
    let mut data = framed(&query("g2", input.u8()).data).repeat(input.pick(&[0, 1, 60]));
    input.mangle(&mut data);
    let at = input.mostly(&[0, 1, 1, 23, 1321]) as usize;
    let mut frame = noisy_client.segment(at, flags, &data, input.u16());
    if input.once_in(4) {
        let mut header = frame[42..54].to_vec();
        input.mangle(&mut header);
        frame = with_tcp_header(&frame, &header);
    }
    rig.send(2, &frame);
    rig.received(2)
        .iter()
        .filter(|frame| frame[47] == SYN | ACK)
        .for_each(|frame| noisy_client.learn_isn(frame));
}

#[test]
fn each_question_over_tcp_is_answered_once() {
    check(harness, 150, &["a loss"]);
}
