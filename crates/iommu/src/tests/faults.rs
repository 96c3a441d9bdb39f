//! What is logged of faults, second by second.

use std::time::Duration;

use hardtack_types::Instant;

use super::confinement::each_rig;
use super::machine::Rig;
use crate::builder::{device, id};

fn poll(rig: &mut Rig, second: u64) -> Option<String> {
    let report = rig.iommu.poll_faults(Instant::ZERO.after(Duration::from_secs(second)));
    // The codes differ by vendor.
    report.map(|report| {
        let text = report.to_string();
        let (start, rest) = text.split_once(", code 0x").unwrap();
        start.to_owned() + rest.trim_start_matches(|c: char| c.is_ascii_hexdigit())
    })
}

#[test]
fn a_fault_names_its_device_and_address_and_repeats_are_counted() {
    each_rig(&[device("00:04.0")], |mut rig| {
        assert_eq!(poll(&mut rig, 0), None);
        rig.writes(0, "00:04.0", 0x12_3456_7000);
        assert_eq!(
            poll(&mut rig, 1).unwrap(),
            "blocked a write to 0x1234567000 by 00:04.0 (fault 1)"
        );
        rig.signals(0, "07:00.2", (0xfee0_0000, 0x77));
        assert_eq!(poll(&mut rig, 2).unwrap(), "blocked an interrupt by 07:00.2 (fault 1)");
        for second in [3, 5, 10] {
            rig.units[0].borrow_mut().dma(id("00:04.0"), second << 12, false);
            assert_eq!(poll(&mut rig, second), None);
        }
        assert_eq!(poll(&mut rig, 11).unwrap(), "blocked a read of 0xa000 by 00:04.0 (fault 4)");
        assert_eq!(poll(&mut rig, 99), None);
    });
}

#[test]
fn a_storm_is_muted_for_a_while_and_disturbs_no_other_device() {
    each_rig(&["00:04.0", "00:05.0", "00:06.0"].map(device), |mut rig| {
        rig.allow("00:04.0", 0..1).unwrap();
        rig.allow("00:05.0", 0x1000..0x1001).unwrap();
        let mut log = Vec::new();
        for second in 0..72 {
            // It fills whatever room there is before the third device gets a turn.
            let storm = if (10..60).contains(&second) { 1 } else { 600 };
            assert!(!(0..storm).any(|_| rig.writes(0, "00:04.0", 0x1000)));
            assert!(rig.writes(0, "00:04.0", 0) && rig.writes(0, "00:05.0", 0x1000));
            assert!(second != 7 || !rig.writes(0, "00:06.0", 0));
            let line = poll(&mut rig, second);
            log.extend(
                line.map(|it| (second, it.contains("00:04.0"), it.ends_with("muted for 60 s"))),
            );
        }
        let storms = [(0, true, false), (4, true, true), (65, true, false), (69, true, true)];
        assert_eq!(log, [&storms[..2], &[(7, false, false)], &storms[2..]].concat());
    });
}

#[test]
fn any_number_of_requesters_get_their_turn() {
    each_rig(&[], |mut rig| {
        for bus in 1..100 {
            let requester = format!("{bus:02x}:00.0");
            rig.writes(0, &requester, 0);
            assert!(poll(&mut rig, bus).unwrap().contains(&requester));
        }
    });
}
