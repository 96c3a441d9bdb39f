use std::io::Cursor;

use hardtack_manifest::write::Writer;
use hardtack_manifest::{CHUNK, Restart, Segment};
use hardtack_types::{GuestPhysAddr, GuestRam, Instant};

use super::rig::Rig;
use crate::Poll;

const RAM: usize = 2 << 20;

/// A guest of three vCPUs, with `bytes` to load at `at` and its RAM dirty.
fn rig(at: usize, bytes: &[u8], damage: impl FnOnce(&mut [u8])) -> Rig {
    let mut file = Cursor::new(vec![]);
    let section =
        Writer::new(&mut file, Cursor::new(vec![]), 0).unwrap().section_of(bytes).unwrap();
    damage(&mut file.get_mut()[section.range()]);
    let rig = Rig::new(|parts, _| {
        parts.payload = file.into_inner().leak();
        parts.config.segments.extend([Segment { at: GuestPhysAddr(at as u64), section }]);
        (parts.config.cpus, parts.config.restart) = (3, Restart::Never);
    });
    rig.guest.memory().write(GuestPhysAddr(0), &vec![0xdd; RAM]).unwrap();
    rig
}

fn ram(rig: &Rig) -> Vec<u8> {
    let mut bytes = vec![0; RAM];
    rig.guest.memory().read(GuestPhysAddr(0), &mut bytes).unwrap();
    bytes
}

#[test]
fn the_other_vcpus_load_pieces_once_the_bsp_has_begun() {
    // Its chunks lie across the pieces' ends, and one of them is a hole.
    let (at, mut bytes) = (0x1003, Vec::from_iter((1..=199).cycle().take(RAM - 0x2000)));
    bytes[7 * CHUNK..8 * CHUNK].fill(0);
    let mut rig = rig(at, &bytes, |_| ());
    assert_eq!(rig.on(1).step(), Poll::Sleep(Instant::NEVER));
    assert!(ram(&rig) == vec![0xdd; RAM]);

    rig.on(0).step();
    assert!(rig.wakers[1].bell.is_ringing() && rig.wakers[2].bell.is_ringing());
    assert_eq!([0, 1, 2, 1].map(|vcpu| rig.on(vcpu).step()), [Poll::Again; 4]);
    assert!(!rig.wakers[0].bell.is_ringing());
    assert_eq!(rig.on(1).step(), Poll::Sleep(Instant::NEVER));
    assert!(rig.wakers[0].bell.is_ringing() && rig.log().is_empty());
    rig.on(0).step();
    assert_eq!(rig.log(), "web started\n");

    let mut expected = vec![0; RAM];
    expected[0x400..0x415]
        .copy_from_slice(b"\xf8\x03\0\0\0\0\0\0\0\0\0\0\0\0\xc0\x9f\x02\x02\0\x7f\x02");
    expected[at..][..bytes.len()].copy_from_slice(&bytes);
    assert!(ram(&rig) == expected);
}

#[test]
fn a_guest_does_not_start_with_a_damaged_chunk_or_a_segment_outside_ram() {
    let damaged = rig(RAM / 4, &[7; 100], |section| section[40] ^= 1);
    for mut rig in [damaged, rig(RAM - 99, &[7; 100], |_| ())] {
        assert_eq!(rig.settle(), Poll::Done);
        let log = rig.log();
        assert!(log.starts_with("web stopped: ") && log.contains("damaged"), "{log}");
    }
}
