//! Creating partitions, with the power cut at every write.

use std::cell::Cell;
use std::ops::Range;
use std::process::Command;

use crc::{CRC_32_ISO_HDLC, Crc};
use hardtack_harness::{Input, check};
use hardtack_storage::gpt::Table;
use hardtack_storage::layout::{self, Scratch, Size, Survey};
use hardtack_storage::{BlockingDisk, IO_CHUNK, Op, Why};
use hardtack_types::{MIB, to_usize};
use zerocopy::FromZeros;

use crate::rig::{Rig, State};

const ONE: Size = Size::Exactly(MIB);
static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// A disk with the power off.
#[derive(Clone, PartialEq)]
struct Platter {
    bytes: Vec<u8>,
    sector: usize,
}

impl Platter {
    fn blank(mebibytes: usize, sector: usize) -> Self {
        Self { bytes: vec![0; mebibytes << 20], sector }
    }

    /// Runs `work`, until the drive has finished `budget` commands.
    fn run<T>(
        &self,
        budget: usize,
        work: impl FnOnce(&mut BlockingDisk, &mut Scratch) -> T,
    ) -> (T, State) {
        // A rig's memory is never freed.
        thread_local!(static RIG: Cell<Option<Rig>> = const { Cell::new(None) });
        let mut rig = RIG.take().unwrap_or_else(|| Rig::new::<0>(Vec::new(), 0).0);
        *rig.state() = State::default();
        {
            let state = &mut *rig.state();
            (state.durable, state.sector, state.budget) = (self.bytes.clone(), self.sector, budget);
            // What was in the cache when the budget ran out must be there to look at.
            state.is_stuck = true;
        }
        let result = rig.with_blocking_disk(|disk| work(disk, &mut Scratch::new_zeroed()));
        let state = std::mem::take(&mut *rig.state());
        RIG.set((!state.is_given_up && state.in_flight.is_empty()).then_some(rig));
        (result, state)
    }

    /// Runs `work`, which must flush what it writes.
    fn with<T>(&mut self, work: impl FnOnce(&mut BlockingDisk, &mut Scratch) -> T) -> T {
        let (result, state) = self.run(usize::MAX, work);
        assert!(state.cached.is_empty());
        self.bytes = state.durable;
        result
    }

    fn create(&mut self, label: &str, size: Size) -> Result<Range<u64>, Why> {
        self.with(|disk, scratch| create(disk, scratch, label, size))
    }

    fn partitions(&mut self) -> Vec<(String, Option<Range<u64>>)> {
        self.with(|disk, _| {
            let mut buffer = [0; IO_CHUNK];
            let Ok(table) = Table::read(disk, &mut buffer) else { return Vec::new() };
            table.partitions().map(|it| (it.label.to_string(), it.bytes)).collect()
        })
    }

    /// Runs `script` with the disk in the file `$D`, and returns its output.
    fn sh(&mut self, script: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &self.bytes).unwrap();
        let script = format!("PATH=$PATH:/usr/sbin; {script}");
        let output = Command::new("sh").args(["-ec", &script]).env("D", file.path()).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        self.bytes = std::fs::read(&file).unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// `sgdisk` reads a file only in sectors of 512 bytes.
    fn verify(&mut self) {
        let (said, good) = match self.sector {
            512 => (self.sh("sgdisk -v $D"), "No problems found"),
            _ => (self.sh("echo v | fdisk -b 4096 $D"), "No errors detected"),
        };
        let complaints =
            ["warning", "caution", "corrupt", "mismatch", "problem:", "not on the end"];
        let is_clean = !complaints.iter().any(|word| said.to_lowercase().contains(word));
        assert!(said.contains(good) && is_clean, "{said}");
    }
}

fn create(
    disk: &mut BlockingDisk,
    scratch: &mut Scratch,
    label: &str,
    size: Size,
) -> Result<Range<u64>, Why> {
    layout::create(disk, label, size, [[7; 16], [label.as_bytes()[0]; 16]], &|| (), scratch)
}

/// What a boot does for a partition named `new`.
fn boot(disk: &mut BlockingDisk, scratch: &mut Scratch) -> Result<(), Why> {
    layout::repair(disk, scratch)?;
    let mut buffer = [0; IO_CHUNK];
    let table = Table::read(disk, &mut buffer);
    if table.is_ok_and(|table| table.partitions().any(|it| it.label == "new")) {
        return Ok(());
    }
    create(disk, scratch, "new", ONE).map(drop)
}

/// What a boot can leave of `start` if the power goes during a write or a flush.
fn cuts(start: &Platter) -> Vec<Platter> {
    let fates: [fn(usize, usize) -> bool; 5] = [
        |_, _| false,
        |_, _| true,
        |at, _| at % 2 == 0,
        |at, all| at + 1 == all,
        |at, all| at + 1 != all,
    ];
    let commands = start.run(usize::MAX, boot).1.finished;
    let mut left = Vec::new();
    for budget in (0..commands.len()).filter(|&at| commands[at].op != Op::Read) {
        let (result, state) = start.run(budget, boot);
        assert!(result.is_err());
        // A sector is written whole, or not at all.
        let per_sector = start.sector / 512;
        for survives in fates {
            let bytes =
                state.after_cut(|at| survives(at / per_sector, state.cached.len() / per_sector));
            let disk = Platter { bytes, ..*start };
            left.extend((!left.contains(&disk)).then_some(disk));
        }
    }
    left
}

/// Each cut leaves the old table or the new, and the next boot ends where an undisturbed one does.
fn survives_every_cut(start: &Platter) -> Vec<Platter> {
    let mut end = start.clone();
    end.with(boot).unwrap();
    end.verify();
    let tables = [start.clone().partitions(), end.partitions()];
    let left = cuts(start);
    for mut disk in left.clone() {
        assert!(tables.contains(&disk.partitions()));
        disk.with(boot).unwrap();
        assert_eq!(disk.partitions(), tables[1]);
        for (_, bytes) in &tables[1] {
            let bytes = bytes.clone().map(|it| to_usize(it.start)..to_usize(it.end)).unwrap();
            assert!(disk.bytes[bytes.clone()] == end.bytes[bytes]);
        }
        disk.verify();
    }
    left
}

/// With one partition, which has data.
fn in_use(sector: usize) -> Platter {
    let mut disk = Platter::blank(4, sector);
    assert_eq!(disk.create("old", ONE), Ok(MIB..2 * MIB));
    disk.bytes[1 << 20..2 << 20].fill(9);
    disk
}

#[test]
fn a_power_cut_at_any_write_leaves_the_old_table_or_the_new() {
    for sector in [512, 4096] {
        assert!(survives_every_cut(&Platter::blank(3, sector)).len() > 5);
        assert!(survives_every_cut(&in_use(sector)).len() > 5);
    }
}

#[test]
fn so_does_a_second_cut_during_the_repair() {
    for disk in cuts(&in_use(512)) {
        survives_every_cut(&disk);
    }
}

#[test]
fn a_disk_that_has_grown_is_followed() {
    let mut disk = in_use(512);
    disk.bytes.resize(6 << 20, 0);
    survives_every_cut(&disk);
    disk.with(layout::repair).unwrap();
    assert_eq!(disk.create("rest", Size::Rest(MIB)), Ok(2 * MIB..5 * MIB));
    assert!(disk.bytes[2 << 20..5 << 20].iter().all(|&byte| byte == 0));
}

#[test]
fn what_a_deleted_partition_held_is_zeroed_and_nothing_else() {
    let mut disk = Platter::blank(8, 512);
    for (label, mebibytes) in [("a", 1), ("b", 2), ("c", 1)] {
        let bytes = disk.create(label, Size::Exactly(mebibytes * MIB - 1)).unwrap();
        disk.bytes[to_usize(bytes.start)..to_usize(bytes.end)].fill(9);
    }
    disk.sh("sgdisk -d 2 $D");
    assert_eq!(disk.create("large", Size::Exactly(3 * MIB)), Err("it has no room"));
    assert_eq!(disk.create("däta", ONE), Ok(2 * MIB..3 * MIB));
    assert_eq!(disk.create("rest", Size::Rest(MIB)), Ok(5 * MIB..7 * MIB));
    let firsts = Vec::from_iter(disk.bytes[1 << 20..7 << 20].chunks(1 << 20).map(|it| it[0]));
    assert_eq!(firsts, [9, 0, 9, 9, 0, 0]);
    assert!(disk.sh("sgdisk -i 2 $D").contains("Partition name: 'däta'"));
    disk.verify();
}

#[test]
fn a_disk_with_anything_else_on_it_is_never_written() {
    for (script, found) in [
        ("mke2fs -qF $D", "it has an ext file system"),
        ("mformat -i $D ::", "it has an MBR, or a FAT file system"),
        ("echo ,1M | sfdisk -q $D", "it has an MBR, or a FAT file system"),
        ("sgdisk -o $D", "it has a partition table that Hardtack did not make"),
        ("sgdisk -o $D; head -c 512 /dev/zero 1<>$D", "it has the remains of a GPT"),
        ("printf x | dd of=$D bs=1 seek=2500000 conv=notrunc", "it has data"),
        ("printf x | dd of=$D bs=1 seek=4194303 conv=notrunc", "it has data"),
    ] {
        let mut disk = Platter::blank(4, 512);
        disk.sh(script);
        assert_eq!(disk.with(layout::survey), Ok(Survey::Foreign(found)));
        let (result, state) = disk.run(usize::MAX, boot);
        assert_eq!(result, Err(found));
        assert!(state.finished.iter().all(|command| command.op == Op::Read));
    }
}

#[test]
fn the_choice_of_a_disk() {
    let [blank, own] = [Survey::Blank, Survey::Own].map(|kind| move |room| kind(room * MIB));
    let disks = [Survey::Foreign(""), blank(8), own(2), own(4), blank(8)];
    let choice = |size: Size| size.choose(disks.into_iter().enumerate());
    let exact = [2, 3, 5, 9].map(|mebibytes| choice(Size::Exactly(mebibytes * MIB)));
    assert_eq!(exact, [Some(2), Some(3), Some(1), None]);
    assert_eq!([MIB, 9 * MIB].map(|least| choice(Size::Rest(least))), [Some(1), None]);
}

/// Changes one copy of the table, and mostly mends its checksums.
fn forge(input: &mut Input, bytes: &mut [u8], header: usize, list: usize) {
    for _ in 0..input.below(3) {
        // The header's places and shape, and the bounds of three entries.
        let fields = [24, 32, 40, 48, 72, 80].map(|at| header + at);
        let bounds = [0, 32, 40, 128, 160, 168, 256, 288, 296].map(|at| list + at);
        let fields = [&fields[..], &bounds].concat();
        let at = fields[to_usize(input.below(fields.len() as u64))];
        let value = input.mostly(&[0, 1, 34, 2047, 2048, 4095, 4096, 6143, 8158, 8191, 12287]);
        bytes[at..][..8].copy_from_slice(&value.to_le_bytes());
    }
    if !input.once_in(8) {
        let sum = CRC.checksum(&bytes[list..][..128 * 128]);
        bytes[header + 88..][..4].copy_from_slice(&sum.to_le_bytes());
        bytes[header + 16..][..4].fill(0);
        let sum = CRC.checksum(&bytes[header..][..92]);
        bytes[header + 16..][..4].copy_from_slice(&sum.to_le_bytes());
    }
}

/// Whatever has become of a table of Hardtack's, a boot loses no partition and no byte of one.
pub(crate) fn harness(input: &mut Input) {
    thread_local!(static START: Platter = in_use(512));
    let mut disk = START.with(Platter::clone);
    let last = disk.bytes.len() - 512;
    forge(input, &mut disk.bytes, 512, 1024);
    forge(input, &mut disk.bytes, last, last - 32 * 512);
    disk.bytes.resize(to_usize(input.mostly(&[4, 4, 6, 3]).clamp(1, 6)) << 20, 0);
    let (before, table) = (disk.bytes.clone(), disk.partitions());
    let result = disk.with(boot);
    let after = disk.partitions();
    for (label, bytes) in table {
        let Some(bytes) = bytes else { continue };
        let range = to_usize(bytes.start)..to_usize(bytes.end);
        assert!(disk.bytes[range.clone()] == before[range]);
        assert!(after.contains(&(label, Some(bytes))), "{after:?}");
    }
    assert_eq!(result.is_ok(), after.iter().any(|it| it.0 == "new" && it.1.is_some()));
    input.reach("created", result.is_ok());
    input.reach("refused", result.is_err() && disk.bytes == before);
}

#[test]
fn no_table_costs_a_partition() {
    check(harness, 300, &["created", "refused"]);
}
