//! Payloads are read as they were written, and no change to one goes unnoticed.

use std::io::Cursor;
use std::sync::LazyLock;
use std::time::Duration;

use hardtack_manifest::write::{Chunk, Writer};
use hardtack_manifest::*;
use hardtack_types::{GuestPhysAddr, MIB};
use proptest::prelude::*;

const PAGE: usize = 4096;
/// The header's bytes.
const HEADER: usize = 182;
/// A guest's record, and the pages that hold the header and the sample's five.
const RECORD: usize = 1836;
const MANIFEST: usize = (HEADER + 5 * RECORD).next_multiple_of(PAGE);
const TERABYTE: u64 = 1 << 40;
static HOST: LazyLock<Host> = LazyLock::new(|| Host {
    name: "shop".bytes().collect(),
    reboot_after_fatal: None,
    watchdog: Some(Duration::from_secs(7)),
    console_input: false,
    cores: Cores::Shared,
    when_all_stopped: WhenAllStopped::Halt,
    mitigations: false,
    power_button_grace: Duration::from_secs(90),
    console: Some(Uart { at: 0xfedc_9000, access: UartAccess::Memory32, baud: None }),
    microcode: None,
    networks: None,
    checksum: 0x1122_3344_5566_7788,
});

fn noise(len: usize) -> Vec<u8> {
    (0..len).map(|at| checksum(&at.to_le_bytes()).to_le_bytes()[0]).collect()
}

/// A chunk that cannot be compressed, a hole, and the start of a chunk that can.
fn kernel() -> Vec<u8> {
    [noise(CHUNK), vec![0; CHUNK], b"kernel".repeat(100)].concat()
}

fn bake(
    guests: usize,
    fill: impl FnOnce(&mut Writer<&mut Cursor<Vec<u8>>, Cursor<Vec<u8>>>) -> Vec<Guest>,
) -> (Vec<u8>, Vec<Guest>) {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, Cursor::new(Vec::new()), guests).unwrap();
    let guests = fill(&mut writer);
    let log_table = writer.section_of(b"log table").unwrap();
    let len = writer.finish(&HOST, &guests, log_table).unwrap();
    (file.get_ref()[..len.try_into().unwrap()].to_vec(), guests)
}

/// Five guests, so that the manifest takes two pages, with one kernel and a disk each.
static SAMPLE: LazyLock<(Vec<u8>, Vec<Guest>)> = LazyLock::new(|| {
    bake(5, |writer| {
        let guest = |(name, fill): (&str, u8)| {
            let kernel = writer.section_of(&kernel()).unwrap();
            let last = Chunk::pack(TERABYTE / CHUNK as u64 - 1, &[fill; CHUNK]);
            let disk = writer.section(TERABYTE, last.map(Ok)).unwrap();
            Guest {
                name: name.try_into().unwrap(),
                memory: 64 * MIB,
                cpus: 2,
                restart: Restart::Always,
                supervision: Supervision {
                    after: 1 << 63,
                    ready: (*b"login:").into(),
                    boot_deadline: Some(Duration::from_secs(8)),
                    backoff: Duration::ZERO,
                    max_restarts: Some(u16::MAX),
                    when_off: WhenOff::Reboot,
                },
                hypercalls: Hypercalls::User,
                pin: [3, 300].into(),
                segments: [Segment { at: GuestPhysAddr(MIB), section: kernel }].into(),
                disks: [Disk {
                    section: disk,
                    len: TERABYTE,
                    read_only: false,
                    overlay: MIB,
                    keep_changes: true,
                    target: hardtack_manifest::Target::new(true, "S1"),
                    kernel: 7,
                }]
                .into(),
                seed: Some((GuestPhysAddr(0x9000), 32)),
                identity_at: hardtack_manifest::IdentityAt {
                    uuid: Some(GuestPhysAddr(8)),
                    instance: None,
                },
                entry: Entry { eip: 1, eax: 2, ebx: 3, esi: 4, gdt_base: 5, gdt_limit: 6 },
            }
        };
        ["web", "db", "c", "d", "e"].into_iter().zip(1..).map(guest).collect()
    })
});

fn verify(bytes: &[u8]) -> Result<(), Error> {
    Payload::parse(bytes)?.verify()
}

fn unpack(section: Section) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; section.len().try_into().unwrap()];
    section.unpack(&mut [0; CHUNK], |at, part| {
        bytes[at.try_into().unwrap()..][..part.len()].copy_from_slice(part);
        Ok::<_, Error>(())
    })?;
    Ok(bytes)
}

#[test]
fn reads_what_was_written() {
    let (bytes, guests) = &*SAMPLE;
    assert_eq!(Payload::total_len(&bytes[..PAGE]), Ok(bytes.len() as u64));
    let followed = [&bytes[..], &noise(100)].concat();
    let payload = Payload::parse(&followed).unwrap();
    assert_eq!(payload.verify(), Ok(()));
    assert_eq!(payload.host(), *HOST);
    assert_eq!(&payload.guests().collect::<Vec<_>>(), guests);
    assert_eq!(unpack(payload.section(payload.log_table()).unwrap()).unwrap(), b"log table");

    let alone = bytes[guests[0].segments[0].section.range()].to_vec();
    let section = Section::open(&alone).unwrap();
    assert_eq!(section.present().collect::<Vec<_>>(), [0, 2]);
    assert_eq!(unpack(section), Ok(kernel()));
}

#[test]
fn holes_and_duplicates_take_no_room() {
    let (bytes, guests) = &*SAMPLE;
    assert_eq!(guests[0].segments, guests[4].segments);
    assert_eq!(guests[0].disks[0].section.len, PAGE as u64);
    assert_eq!(bytes.len(), MANIFEST + CHUNK + (1 + 5 + 1 + 1) * PAGE);

    let disk = Section::open(&bytes[guests[1].disks[0].section.range()]).unwrap();
    let (last, mut chunk) = (TERABYTE / CHUNK as u64 - 1, [0; CHUNK]);
    for hole in [0, last - 1, last + 1, last + (1 << 32), u64::MAX] {
        assert_eq!(disk.read_chunk(hole, &mut chunk), Ok(Content::Hole));
    }
    assert_eq!(disk.read_chunk(last, &mut chunk), Ok(Content::Present));
    assert_eq!(chunk, [2; CHUNK]);
}

#[test]
fn every_changed_byte_is_called_damage() {
    let mut bytes = SAMPLE.0.clone();
    // The middle of the raw chunk is left to the property below.
    for at in (0..MANIFEST + PAGE).chain(CHUNK..bytes.len()) {
        bytes[at] ^= 0x10;
        match verify(&bytes) {
            Err(Error::Missing) => assert!(at < 8),
            other => assert!(matches!(other, Err(Error::Damaged(_))), "{at}: {other:?}"),
        }
        bytes[at] ^= 0x10;
    }
}

#[test]
fn errors_name_the_guest_and_the_remedy() {
    let (mut bytes, guests) = SAMPLE.clone();
    let at = guests[1].disks[0].section.range().end - 1;
    let cut = verify(&bytes[..at]).unwrap_err().to_string();
    assert!(
        cut.contains("truncated") && cut.contains("disk 1 of guest db; copy it again"),
        "{cut}"
    );
    bytes[at] = 1;
    let changed = verify(&bytes).unwrap_err().to_string();
    assert!(changed.contains("damaged in disk 1 of guest db; copy or build it again"), "{changed}");
}

#[test]
fn another_format_is_named() {
    let header = [&b"HARDTACK\x07\0\0\0"[..], &noise(PAGE)].concat();
    assert_eq!(Payload::total_len(&header), Err(Error::Version(7)));
}

#[test]
fn the_writer_refuses_what_could_not_be_read() {
    let writer = |guests| Writer::new(Cursor::new(vec![]), Cursor::new(vec![]), guests).unwrap();
    let chunk = |index| Ok(Chunk::pack(index, &[1; CHUNK]).unwrap());
    assert!(writer(0).section(TERABYTE, [chunk(1), chunk(1)]).is_err());
    assert!(writer(0).section(CHUNK as u64, [chunk(1)]).is_err());

    let mut unmentioned = writer(0);
    let [_, log_table] = [b"a", b"b"].map(|bytes| unmentioned.section_of(bytes).unwrap());
    assert!(unmentioned.finish(&HOST, &[], log_table).is_err());

    let mut nameless = writer(1);
    let log_table = nameless.section_of(b"").unwrap();
    assert!(nameless.finish(&HOST, &[Guest::default()], log_table).is_err());
}

proptest! {
    #[test]
    fn any_overwritten_run_is_noticed(
        at in 0..SAMPLE.0.len(),
        len in 1..3 * PAGE,
        fill in prop_oneof![Just(0), any::<u8>()],
    ) {
        let mut bytes = SAMPLE.0.clone();
        bytes[at..].iter_mut().take(len).for_each(|byte| *byte = fill);
        prop_assert_eq!(verify(&bytes).is_ok(), bytes == SAMPLE.0);
    }

    #[test]
    fn a_lost_end_is_called_truncation(keep in HEADER..SAMPLE.0.len() - 16) {
        let lost = SAMPLE.0.len() - keep;
        for rest in [vec![], vec![0; lost], noise(lost)] {
            let result = verify(&[&SAMPLE.0[..keep], &rest].concat());
            prop_assert!(matches!(result, Err(Error::Truncated { .. })), "{result:?}");
        }
    }

    #[test]
    fn a_damaged_section_gives_no_wrong_chunk(
        at in prop_oneof![0..64usize, CHUNK..CHUNK + 160],
        flip in 1..=u8::MAX,
    ) {
        let mut bytes = SAMPLE.0[SAMPLE.1[0].segments[0].section.range()].to_vec();
        bytes[at] ^= flip;
        if let Ok(read) = Section::open(&bytes).and_then(unpack) {
            prop_assert_eq!(read, kernel());
        }
    }

    #[test]
    fn any_bytes_come_back(runs in prop::collection::vec((0..2 * CHUNK, 0..3u8), 0..5)) {
        let run = |(len, kind)| if kind == 2 { noise(len) } else { vec![kind; len] };
        let content: Vec<u8> = runs.into_iter().flat_map(run).collect();
        let mut file = Cursor::new(Vec::new());
        let mut writer = Writer::new(&mut file, Cursor::new(Vec::new()), 0).unwrap();
        let extent = writer.section_of(&content).unwrap();
        prop_assert_eq!(Section::open(&file.get_ref()[extent.range()]).and_then(unpack), Ok(content));
    }
}
