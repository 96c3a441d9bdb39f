//! A handover's record is read back as it was written, and one that is damaged is not read at all.

use hardtack_harness::{Input, check};
use hardtack_manifest::checksum;
use hardtack_manifest::handover::{self, Clocks, Record, Roster};
use hardtack_types::snapshot::Archive;
use zerocopy::IntoBytes;

const CLOCKS: Clocks =
    Clocks { tsc_hz: 1, origin: 2, apic_hz: 3, date: std::time::Duration::from_nanos(4) };

/// A guest's fingerprint, RAM and machine.
type Guest = ([u8; 32], Vec<std::ops::Range<u64>>, Vec<u8>);

fn write(uplinks: &[u8], guests: &[Guest]) -> Vec<u8> {
    let all = &mut |archive: &mut Archive| {
        for (fingerprint, ram, machine) in guests {
            let memory: [&mut dyn Iterator<Item = _>; 2] =
                [&mut ram.iter().cloned(), &mut [].into_iter()];
            handover::save_guest(
                archive,
                *fingerprint,
                memory,
                [&mut |it| it.bytes(&mut machine.clone()), &mut |_| ()],
            );
        }
    };
    let room = &mut [0; 4096];
    handover::write(room, CLOCKS, [&mut |it| it.bytes(&mut uplinks.to_vec()), &mut |_| (), all])
        .unwrap()
        .into()
}

fn guests(record: Record) -> Vec<Guest> {
    Vec::from_iter(
        record.guests().map(|it| (*it.fingerprint, it.ram().collect(), it.machine.into())),
    )
}

pub(crate) fn harness(input: &mut Input) {
    let guest = |input: &mut Input| {
        (
            input.array(),
            Vec::from_iter((0..input.below(3)).map(|_| input.number()..input.number())),
            input.bytes(40),
        )
    };
    let (uplinks, saved) =
        (input.bytes(20), Vec::from_iter((0..input.below(4)).map(|_| guest(input))));
    let whole = write(&uplinks, &saved);
    let record = Record::read(|len| whole.get(..len)).unwrap();
    assert_eq!((record.clocks, record.uplinks, guests(record)), (CLOCKS, &uplinks[..], saved));

    let mut bytes = whole.clone();
    input.mangle(&mut bytes);
    assert_eq!(Record::read(|len| bytes.get(..len)).is_some(), bytes == whole);
    // With the right checksum, the damage reaches the frames.
    let sum = checksum(&bytes[40..]);
    bytes[32..40].copy_from_slice(&sum.to_le_bytes());
    let forged = Record::read(|len| bytes.get(..len)).map(guests);
    input.reach("a forgery that is read", bytes != whole && forged.is_some());
}

#[test]
fn records_are_read_whole_or_not_at_all() {
    check(harness, 500, &["a forgery that is read"]);
}

#[test]
fn the_layout_is_that_of_version_1() {
    let record = write(&[9], &[([7; 32], vec![5..6; 1], vec![8])]);
    let frame = |parts: &[&[u8]]| {
        [u32::try_from(parts.concat().len()).unwrap().as_bytes(), &parts.concat()].concat()
    };
    let guest = [
        frame(&[&[7; 32]]),
        frame(&[[5u64, 6].as_bytes()]),
        frame(&[]),
        frame(&[&[8]]),
        frame(&[]),
    ];
    let body = [
        frame(&[[1u64, 2, 3, 4].as_bytes()]),
        frame(&[&[9]]),
        frame(&[]),
        frame(&[&guest.concat()]),
    ]
    .concat();
    assert_eq!(
        record,
        [b"hardtack record\n", [1, body.len() as u64, checksum(&body)].as_bytes(), &body].concat()
    );
}

#[test]
fn a_roster_keeps_the_guests_that_it_has_in_any_order_unless_it_reads_other_records() {
    let [old, new] =
        [[1, 2, 0], [0, 3, 1]].map(|all| Roster::new(all.into_iter().map(|byte| [byte; 32])));
    assert_eq!([0, 1, 2].map(|index| old.is_kept_by(index, &new)), [true, false, false]);

    let mut page = [0; 4096];
    assert!(Roster::ending(&page).is_none());
    new.write_to_prefix(&mut page).unwrap();
    for (reads, is_usable) in [([1u64, 1], true), ([1, 5], true), ([2, 2], false)] {
        reads.write_to_prefix(&mut page[16..]).unwrap();
        assert_eq!(Roster::ending(&page).is_some(), is_usable);
    }
}
