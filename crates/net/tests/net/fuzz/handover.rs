//! A guest's flows and the uplink's lease outlast a handover, and no record harms the fabric that reads it.

use hardtack_harness::{Input, check};
use hardtack_manifest::network::Plan;
use hardtack_types::snapshot::{self, Archive};

use super::super::dhcp::leased;
use super::super::frames::*;
use super::super::nat::{after_hop, comes_in, forwarding, out};
use super::super::rig::*;
use super::super::uplink::{dhcp_plan, reaches_router};

fn save(visit: &mut dyn FnMut(&mut Archive)) -> Vec<u8> {
    let mut room = vec![0; 1 << 14];
    let len = snapshot::save(&mut room, visit).unwrap();
    room[..len].into()
}

/// It has a rig of its own, whose clock keeps step with that of [`reordered`].
fn original() -> Box<Plan> {
    forwarding()
}

/// The guests of `forwarding` in the other order.
fn reordered() -> Box<Plan> {
    let mut plan = forwarding();
    plan.nics.reverse();
    plan.nics.iter_mut().for_each(|nic| nic.guest ^= 1);
    plan.forwards.iter_mut().for_each(|forward| forward.nic = 1);
    plan
}

pub(crate) fn harness(input: &mut Input) {
    let (flows, mut record) = Rig::shared(original, |rig| {
        let flows = Vec::from_iter((0..input.below(12)).map(|_| {
            let peer = ([203, 0, 113, input.u8()], 100 + input.below(3_u16));
            let inside =
                Packet::new(input.pick(&[TCP, UDP]), (address(0), 1000 + input.below(3_u16)), peer);
            (out(rig, 0, &inside), inside)
        }));
        (flows, save(&mut |archive| rig.fabric.visit_guest(0, archive)))
    });
    let whole = record.clone();
    input.mangle(&mut record);
    Rig::shared(reordered, |rig| {
        let is_restored =
            snapshot::restore(&record, &mut |archive| rig.fabric.visit_guest(1, archive));
        let again = save(&mut |archive| rig.fabric.visit_guest(1, archive));
        assert!(record != whole || is_restored && again == whole);
        for (outside, inside) in &flows {
            let arrived = comes_in(rig, 1, &outside.answer());
            let is_there = |frame: &Vec<u8>| {
                same_frame(frame, &after_hop(&inside.answer()).frame(HOST, mac(0)))
            };
            assert!(record != whole || arrived.iter().any(is_there));
            assert!(rig.received(0).is_empty(), "a record has opened a way to another guest");
            input.reach("an answer after a handover", record == whole);
        }
    });
}

#[test]
fn flows_go_on_under_another_index() {
    check(harness, 100, &["an answer after a handover"]);
}

#[test]
fn a_lease_is_in_use_at_once_unless_its_uplink_has_changed() {
    let mut old = leased(&[]).0;
    let whole = save(&mut |archive| old.fabric.save_uplinks(archive));
    let has_address = |plan, record: &[u8]| {
        let mut new = Rig::cold(plan, 1);
        new.fabric.restore_uplinks(record);
        new.settle();
        new.fabric.has_address(0).then_some(new)
    };
    assert!(reaches_router(&mut has_address(dhcp_plan(), &whole).unwrap().warm()));

    let mut other = dhcp_plan();
    other.uplinks[0].vlan = 5.into();
    assert!(has_address(other, &whole).is_none());
    let mut short = whole[..whole.len() - 1].to_vec();
    short[0] -= 1;
    assert!(has_address(dhcp_plan(), &short).is_none());
}
