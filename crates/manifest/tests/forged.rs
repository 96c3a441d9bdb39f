//! Payloads that are changed and then given good checksums again, so that the fields behind those
//! are reached. What is accepted stays within the limits and within its own bytes.

use std::io::Cursor;
use std::ops::Range;
use std::sync::LazyLock;

use hardtack_harness::{Input, check};
use hardtack_manifest::write::Writer;
use hardtack_manifest::*;
use hardtack_types::{GuestPhysAddr, MIB};

/// A checksum's place, and the bytes that it covers.
type Checksum = (usize, Range<usize>);

struct Sample {
    bytes: Vec<u8>,
    /// The stretches that are worth changing.
    parts: Vec<Range<usize>>,
    /// The innermost first.
    checksums: Vec<Checksum>,
}

/// Finds, by its value, the checksum of the bytes from `start` to one of `ends`.
fn find_checksum(bytes: &[u8], start: usize, mut ends: impl Iterator<Item = usize>) -> Checksum {
    let sum_of = |end| {
        let sum = checksum(&bytes[start..end]).to_le_bytes();
        Some((bytes.windows(8).position(|found| found == sum)?, start..end))
    };
    ends.find_map(sum_of).expect("a checksum covers them")
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, Cursor::new(Vec::new()), 1).unwrap();
    let section = writer.section_of(&b"a kernel, a disk and a table. ".repeat(9)).unwrap();
    let guest = Guest {
        name: "web".try_into().unwrap(),
        memory: 64 * MIB,
        cpus: 2,
        segments: [Segment { at: GuestPhysAddr(MIB), section }].into(),
        disks: [Disk {
            section,
            len: 512,
            read_only: false,
            overlay: MIB,
            keep_changes: false,
            target: Target::new(true, "S1"),
            kernel: 7,
        }]
        .into(),
        ..Guest::default()
    };
    writer.finish(&Host::default(), &[guest], section).unwrap();

    let (bytes, Range { start, end }) = (file.into_inner(), section.range());
    let sum_of = |start, most| find_checksum(&bytes, start, start + 8..start + most);
    let (header, section_header) = (sum_of(0, 512), sum_of(start, 64));
    let chunk = sum_of(section_header.0 + 8, 512);
    let manifest = find_checksum(&bytes, header.0 + 8, [start].into_iter());
    // Each mention of the section has its checksum.
    let sum = checksum(&bytes[start..end]).to_le_bytes();
    let mentions = (0..start).filter(|&at| bytes[at..].starts_with(&sum));
    let mut parts = vec![8..header.0, header.0..header.0 + 256, 0..start, start..chunk.0];
    parts.extend(mentions.clone().map(|at| at - 32..at + 64));
    let mut checksums = vec![chunk, section_header];
    checksums.extend(mentions.map(|at| (at, start..end)).chain([manifest, header]));
    Sample { bytes, parts, checksums }
});

pub(crate) fn harness(input: &mut Input) {
    let mut bytes = SAMPLE.bytes.clone();
    for _ in 0..=input.below(3) {
        let part = input.pick(&SAMPLE.parts);
        input.mangle(&mut bytes[part]);
    }
    for (at, covered) in SAMPLE.checksums.clone() {
        let sum = checksum(&bytes[covered]).to_le_bytes();
        bytes[at..][..8].copy_from_slice(&sum);
    }
    if input.once_in(16) {
        bytes.truncate(input.below(bytes.len()));
    }
    let payload = match Payload::parse(&bytes).and_then(|it| it.verify().map(|()| it)) {
        Ok(payload) => payload,
        Err(error) => return assert!(bytes != SAMPLE.bytes && !error.to_string().is_empty()),
    };
    input.reach("a forgery that is accepted", bytes != SAMPLE.bytes);
    _ = payload.host().console.map(|uart| uart.to_string());
    for guest in payload.guests() {
        assert!(
            (1..=limit::CPUS).contains(&usize::from(guest.cpus)) && guest.memory <= limit::MEMORY
        );
        for disk in &guest.disks {
            assert!(disk.len.max(disk.overlay) <= limit::DISK_SIZE);
            _ = disk.target.map(|target| target.name().len());
        }
        for extent in guest.sections() {
            let Ok(section) = Section::open(&bytes[extent.range()]) else { continue };
            let unpacked = section.unpack(&mut [0; CHUNK], |at, part| {
                assert!(at + part.len() as u64 <= section.len());
                Ok::<_, Error>(())
            });
            input.reach("a chunk that does not unpack", unpacked.is_err());
            _ = section.read_chunk(input.mostly(&[0]), &mut [0; CHUNK]);
        }
    }
}

#[test]
fn a_forged_payload_stays_within_the_limits() {
    check(harness, 2000, &["a forgery that is accepted", "a chunk that does not unpack"]);
}
