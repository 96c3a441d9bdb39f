//! Whatever a DNS or a time server answers, the host rests afterwards, and believes only an answer to
//! its own question.

use std::time::Duration;

use hardtack_harness::{Input, check};
use hardtack_manifest::network::Mode;
use hardtack_net::client::{Peer, TimeClient};

use super::super::clients::{NAMED, TIME, address_for, answer, time_for};
use super::super::frames::word;
use super::super::rig::*;

pub(crate) fn harness(input: &mut Input) {
    Rig::shared(
        || plan(Mode::Nat, 1),
        |rig| {
            let (mut peer, mut time) = (Peer::metrics(&NAMED).unwrap(), TimeClient::new(&TIME));
            let mut had_true = [false; 2];
            for _ in 0..4 {
                let mut poll = |rig: &mut Rig| {
                    let rests = (0..4).any(|_| {
                        peer.resolve(&mut rig.fabric).min(time.poll(&mut rig.fabric)) > rig.now
                    });
                    assert!(rests);
                    rig.settle();
                };
                poll(rig);
                for question in rig.sent().into_iter().filter(|frame| word(frame, 12) == 0x0800) {
                    let is_time = word(&question, 36) == 123;
                    let right = if is_time { time_for(&question) } else { address_for(&question) };
                    let mut given = right.clone();
                    input.mangle(&mut given);
                    given.truncate(input.mostly(&[99]).try_into().unwrap_or(0));
                    let nonce = if is_time { 24..32 } else { 0..2 };
                    had_true[usize::from(is_time)] |= given.get(nonce.clone()) == right.get(nonce);
                    rig.arrive(&answer(&question, &given));
                    poll(rig);
                }
                rig.wait(Duration::from_secs(input.below(20)));
            }
            let believed = [peer.own_name(&rig.fabric).is_some(), time.answered.is_some()];
            assert!(
                believed
                    .into_iter()
                    .zip(had_true)
                    .all(|(believed, was_true)| !believed || was_true)
            );
            let _any = time.discipline.origin(rig.now);
            input.reach("both believed", believed == [true; 2]);
            rig.log();
        },
    );
}

#[test]
fn no_answer_misleads_a_client() {
    check(harness, 500, &["both believed"]);
}
