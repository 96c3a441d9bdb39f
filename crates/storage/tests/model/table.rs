//! Partition tables, sound and not, and who gets what of them.

use std::ops::Range;

use crc::{CRC_32_ISO_HDLC, Crc};
use hardtack_manifest::Target;
use hardtack_storage::gpt::{Partition, Table};
use hardtack_storage::{Claim, Disk, IO_CHUNK, Why};

use crate::rig::{DISK, Rig, SIZE};

const LAST: usize = SIZE / 512 - 1;

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}

/// A disk with these first and last sectors. `spoil` has each header before it is sealed.
fn disk(partitions: &[(u64, u64)], spoil: impl Fn(&mut [u8])) -> Vec<u8> {
    let crc = |bytes: &[u8]| Crc::<u32>::new(&CRC_32_ISO_HDLC).checksum(bytes).to_le_bytes();
    let (mut bytes, mut entries) = (vec![0; SIZE], vec![0; 128 * 128]);
    bytes[450] = 0xee;
    for (entry, (first, last)) in entries.chunks_mut(128).zip(partitions) {
        entry[0] = 1;
        put(entry, 32, &[first.to_le_bytes(), last.to_le_bytes()].concat());
    }
    for (own, other, list) in [(1, LAST, 2), (LAST, 1, LAST - 32)] {
        put(&mut bytes, list * 512, &entries);
        let header = &mut bytes[own * 512..][..92];
        put(header, 0, b"EFI PART\0\0\x01\0\x5c");
        for (at, value) in [(24, own), (32, other), (40, 34), (48, LAST - 33), (72, list)] {
            put(header, at, &value.to_le_bytes());
        }
        put(header, 80, &[[128, 0, 0, 0], [128, 0, 0, 0], crc(&entries)].concat());
        spoil(header);
        let seal = crc(&header[..usize::from(header[12]).min(92)]);
        put(header, 16, &seal);
    }
    bytes
}

type Sectors = Vec<Option<Range<u64>>>;

/// Whether the backup was used, and each partition's sectors.
fn read(bytes: Vec<u8>) -> Result<(bool, Sectors), Why> {
    let ((mut rig, []), mut buffer) = (Rig::new(bytes, usize::MAX), [0; IO_CHUNK]);
    let table = rig.with_blocking_disk(|disk| Table::read(disk, &mut buffer))?;
    assert!(rig.state().cached.is_empty());
    let sectors = |bytes: Range<u64>| bytes.start / 512..bytes.end / 512;
    Ok((table.is_backup, table.partitions().map(|found| found.bytes.map(sectors)).collect()))
}

#[test]
fn the_backup_stands_in_for_a_damaged_header_or_list() {
    let damaged = |places: &[usize]| {
        let mut bytes = disk(&[(34, 99)], |_| ());
        places.iter().for_each(|&at| bytes[at] ^= 1);
        read(bytes)
    };
    assert_eq!(damaged(&[LAST * 512]), Ok((false, vec![Some(34..100)])));
    for at in [512 + 40, 1024 + 32] {
        assert_eq!(damaged(&[at]), Ok((true, vec![Some(34..100)])));
        assert_eq!(damaged(&[at, LAST * 512 + 48]), Err("both copies of its GPT are damaged"));
    }
    assert_eq!(damaged(&[450]), Err("it has no GPT"));
}

#[test]
fn a_partition_that_meets_another_or_a_table_is_nobodys() {
    let last = LAST as u64 - 33;
    let anywhere = |header: &mut [u8]| put(header, 40, &[[0; 8], [0xff; 8]].concat());
    for (partitions, expected) in [
        (&[(34, 50), (51, last)][..], vec![Some(34..51), Some(51..last + 1)]),
        (&[(33, 50), (51, last + 1)], vec![None; 2]),
        (&[(34, 51), (51, 60), (70, 69)], vec![None; 3]),
        (&[(40, u64::MAX)], vec![None]),
    ] {
        let mut bytes = disk(partitions, anywhere);
        assert_eq!(read(bytes.clone()), Ok((false, expected.clone())));
        bytes[512] = 0;
        assert_eq!(read(bytes), Ok((true, expected)));
    }
}

#[test]
fn a_header_with_absurd_numbers_is_damaged() {
    for (at, value) in [(12, 0), (12, u32::MAX), (76, u32::MAX), (80, u32::MAX), (84, 0), (84, !0)]
    {
        assert!(read(disk(&[(34, 99)], |header| put(header, at, &value.to_le_bytes()))).is_err());
    }
}

/// `seen` has the number of each disk that has the label, and whether a guest has all of it.
fn claim(read_only: bool, seen: &[(u32, bool)]) -> Claim {
    let mut claim = Claim::new(Target::new(false, "data").unwrap(), read_only);
    let label = "data".try_into().unwrap();
    let partition = Partition { label, uuid: Default::default(), bytes: Some(0..512) };
    for &(number, is_guest_owned) in seen {
        claim.see_partition(0, Disk { number, ..DISK }, &partition, is_guest_owned);
    }
    claim
}

#[test]
fn a_label_that_is_there_twice_is_ambiguous_unless_a_guest_wrote_one() {
    let found = |seen| claim(false, seen).found().map(|found| found.disk.number);
    assert!(found(&[(1, false), (2, false), (3, false)]).unwrap_err().contains("more than one"));
    assert_eq!(found(&[(1, true), (2, true), (3, false), (4, true)]), Ok(3));
}

#[test]
fn only_readers_share_a_partition() {
    let on = |read_only, number| claim(read_only, &[(number, false)]);
    let others = [on(false, 1), on(true, 1), on(false, 2)];
    assert_eq!(others.map(|other| on(true, 1).clashes_with(&other)), [true, false, false]);
}
