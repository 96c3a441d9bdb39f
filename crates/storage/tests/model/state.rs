//! The host's state, with the power cut at every step.

use hardtack_manifest::records::Record;
use hardtack_manifest::state::{SECRET, SEED, SIZE, State};
use hardtack_storage::{Why, state};
use hardtack_types::to_usize;
use zerocopy::{FromZeros, IntoBytes};

use crate::rig::Rig;

const SECOND: usize = 512 << 10;

/// Returns the first byte of the seed, and whether the secret `own` is there.
fn boot(bytes: Vec<u8>, budget: usize, random: u8) -> (Result<(u8, bool), Why>, Rig) {
    let (mut rig, []) = Rig::new(bytes, budget);
    rig.state().is_stuck = true;
    let copies = &mut <[State; 2]>::new_zeroed();
    let opened = rig.with_blocking_disk(|disk| state::open(disk, 0..SIZE, &[random; 32], copies));
    (opened.map(|it| (it.get(SEED, &[]).unwrap()[0], it.get(SECRET, b"own").is_some())), rig)
}

fn with(record: Record) -> Vec<u8> {
    let (mut state, mut bytes) = (State::new_zeroed(), vec![0; to_usize(SIZE)]);
    state.add(record).unwrap();
    [0, SECOND].into_iter().for_each(|at| state.write_to_prefix(&mut bytes[at..]).unwrap());
    bytes
}

#[test]
fn a_power_cut_at_any_step_costs_no_secret_and_no_seed_that_was_used() {
    let chosen = with(Record { kind: SECRET, key: b"own", value: b"sesame" });
    let fates: [fn(usize) -> bool; 4] = [|_| false, |_| true, |at| at == 0, |at| at != 0];
    for (start, has_secret) in [(vec![0; to_usize(SIZE)], false), (chosen, true)] {
        for budget in 0.. {
            let (first, rig) = boot(start.clone(), budget, 1);
            for survives in fates {
                let (second, rig) = boot(rig.state().after_cut(survives), usize::MAX, 2);
                assert!(second.unwrap().1 == has_secret && (first.is_err() || second == first));
                let bytes = rig.state().after_cut(|_| false);
                assert!(bytes[..SECOND] == bytes[SECOND..]);
            }
            if first.is_ok() {
                assert!(budget > 8);
                break;
            }
        }
    }
}

#[test]
fn one_damaged_copy_is_repaired_and_two_are_left_alone() {
    let sound = with(Record { kind: SEED, key: &[], value: &[7; 32] });
    let after = |places: &[usize]| {
        let mut bytes = sound.clone();
        places.iter().for_each(|&at| bytes[at] ^= 2);
        let (result, rig) = boot(bytes.clone(), usize::MAX, 1);
        assert!(rig.state().durable == *if result.is_ok() { &sound } else { &bytes });
        result
    };
    assert_eq!([after(&[40]), after(&[SECOND + 40])], [Ok((7, false)); 2]);
    assert!(after(&[40, SECOND]).unwrap_err().contains("neither copy"));
    assert!(after(&[16, SECOND + 16]).unwrap_err().contains("later release"));
}

#[test]
fn the_stored_format_is_version_1() {
    let (_, rig) = boot(vec![0; to_usize(SIZE)], usize::MAX, 7);
    let mut records = [&[1, 0, 32, 0][..], &[7; 32]].concat();
    records.resize(65536 - 32, 0);
    let sum = hardtack_manifest::checksum(&records).to_le_bytes();
    let copy = [&b"hardtack state\n\0\x01\0\0\0\0\0\0\0"[..], &sum, &records].concat();
    assert!(
        rig.state().durable.starts_with(&copy) && rig.state().durable[SECOND..].starts_with(&copy)
    );
}
