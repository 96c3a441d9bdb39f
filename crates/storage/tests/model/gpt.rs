//! Any partition table with good checksums. A partition that is given out lies on the disk, and
//! meets neither another nor the table that it was read from.

use std::cell::Cell;

use crc::{CRC_32_ISO_HDLC, Crc};
use hardtack_harness::{Input, check};
use hardtack_storage::IO_CHUNK;
use hardtack_storage::gpt::Table;

use crate::rig::{Rig, SIZE};

const LAST: u64 = SIZE as u64 / 512 - 1;
static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// Writes `value` at `at`, as far as it fits.
fn put(bytes: &mut [u8], at: u64, value: &[u8]) {
    let room = bytes.get_mut(usize::try_from(at).unwrap()..).unwrap_or_default();
    room.iter_mut().zip(value).for_each(|(to, from)| *to = *from);
}

/// Writes the header at sector `own` and its list, and returns the bytes that the list takes.
fn table(input: &mut Input, disk: &mut [u8], own: u64, usual_list: u64) -> (u64, u64) {
    let list = input.mostly(&[usual_list, usual_list, 40]);
    let [count, stride] =
        [[8, 1, 128], [128, 128, 256]].map(|usual| input.mostly(&usual) & 0xffff_ffff);
    let (start, len) = (list.saturating_mul(512), count * stride);
    for index in 0..input.below(6) {
        let first = input.mostly(&[34, 2, 100, 200, 300, LAST - 40]);
        let last = first.wrapping_add(input.mostly(&[0, 39, 99, 100]));
        let entry = [
            [1, 0, input.number(), 0, first, last, 0].map(u64::to_le_bytes).concat(),
            input.bytes(8),
        ];
        put(disk, start.saturating_add(index * stride), &entry.concat());
    }
    let listed = disk
        .get(usize::try_from(start).unwrap()..)
        .and_then(|rest| rest.get(..len.try_into().ok()?));
    let sum = CRC.checksum(listed.filter(|listed| listed.len() <= IO_CHUNK).unwrap_or_default());

    let (other, size) = (input.mostly(&[LAST + 1 - own]), input.mostly(&[92]) & 0xffff_ffff);
    let usable = [input.mostly(&[34, 0]), input.mostly(&[LAST - 33, u64::MAX])];
    let words = [
        size << 32,
        0,
        own,
        other,
        usable[0],
        usable[1],
        0,
        0,
        list,
        stride << 32 | count,
        sum.into(),
    ];
    let mut header = [b"EFI PART", words.map(u64::to_le_bytes).as_flattened()].concat();
    header.resize(512, 0);
    let seal = CRC.checksum(&header[..size.min(512).try_into().unwrap()]);
    put(&mut header, 16, &seal.to_le_bytes());
    put(disk, own * 512, &header);
    (start, start.saturating_add(len))
}

pub(crate) fn harness(input: &mut Input) {
    let mut disk = vec![0; SIZE];
    let lists = [(1, 2), (LAST, LAST - 32)].map(|(own, list)| table(input, &mut disk, own, list));
    disk[450] = 0xee;
    if input.once_in(4) {
        input.mangle(&mut disk[446..604]);
    }

    // A rig's memory is never freed.
    thread_local!(static RIG: Cell<Option<Rig>> = const { Cell::new(None) });
    let mut rig = RIG.take().unwrap_or_else(|| Rig::new::<0>(Vec::new(), usize::MAX).0);
    rig.state().durable = disk;
    let mut buffer = [0; IO_CHUNK];
    if let Ok(table) = rig.with_blocking_disk(|disk| Table::read(disk, &mut buffer)) {
        let mut taken =
            vec![(0, 1024), (LAST * 512, u64::MAX), lists[usize::from(table.is_backup)]];
        for partition in table.partitions() {
            assert!(!partition.label.contains(char::is_control) && partition.uuid.len() == 36);
            let Some(bytes) = partition.bytes else { continue };
            let is_clear =
                taken.iter().all(|&(start, end)| bytes.end <= start || end <= bytes.start);
            assert!(is_clear && !bytes.is_empty(), "{bytes:?} meets one of {taken:?}");
            taken.push((bytes.start, bytes.end));
        }
        input.reach("two partitions from the backup", table.is_backup && taken.len() > 4);
    }
    assert!(rig.state().cached.is_empty(), "the disk was written");
    rig.state().finished.clear();
    RIG.set(Some(rig));
}

#[test]
fn no_table_gives_out_what_is_not_free() {
    check(harness, 500, &["two partitions from the backup"]);
}
