//! A driver guest that sends anything, and comes and goes.

use hardtack_harness::{Input, check};
use hardtack_manifest::network::{Mode, Plan};
use hardtack_sync::NetChannel;

use super::super::frames::*;
use super::super::guest_nic::{COUNTERS, ENDPOINT, driven};
use super::super::rig::*;
use super::{mutate, packet};

fn bridge() -> Box<Plan> {
    driven(Mode::Bridge)
}

/// Each record is taken and counted, and becomes a bounded number of frames with no work left.
pub(crate) fn harness(input: &mut Input) {
    Rig::shared(bridge, |rig| {
        while input.more() {
            rig.set_features(ENDPOINT, input.pick(&[0, PLAIN, TSO]));
            let to = input.pick(&[mac(0), mac(0), BROADCAST]);
            let frame = packet(input, &[FAR], &[address(0)]).frame(ROUTER.0, to);
            let (offload, mut frame) = mutate(input, frame);
            let mut offload = &offload[..];
            match input.below(16) {
                1 => (offload, frame) = (&offload[..input.below(12)], Vec::new()),
                2 => frame.resize(NetChannel::RECORD - 16 + input.below(32), 0),
                _ => {}
            }
            let before = rig.counts(COUNTERS);
            assert!(rig.queue(ENDPOINT, offload, &frame));
            rig.settle();
            let (after, records) = (rig.counts(COUNTERS), rig.records(0));
            assert_eq!(after.frames, before.frames + 1);
            assert!(records.len() <= 257 && records.iter().all(|record| record.0 == NO_OFFLOAD));
            assert!(after.malformed == before.malformed || records.is_empty());
            input.reach("a refused record", after.malformed != before.malformed);
            input.reach("a delivered record", !records.is_empty());
        }
        rig.set_features(ENDPOINT, PLAIN);
        let frame = Packet::new(UDP, (FAR, 1), (address(0), 1)).frame(ROUTER.0, mac(0));
        rig.send(ENDPOINT, &frame);
        assert_eq!(rig.received(0), [frame]);
    });
}

#[test]
fn no_record_of_a_driver_guest_stalls_the_switch() {
    check(harness, 400, &["a refused record", "a delivered record"]);
}
