//! Joining the TCP segments that come from an uplink.

use hardtack_manifest::network::Mode;

use super::frames::*;
use super::offloads::header;
use super::rig::*;

pub const PSH: u8 = 0x08;
const MSS: usize = 1000;

/// The segments of a stream to guest 0, each with data of its own.
pub fn stream(count: usize, mss: usize) -> Vec<Packet> {
    let segment = |index: usize| Packet {
        flags: ACK,
        id: 0xfffe_u16.wrapping_add(index as u16),
        sequence: 0xffff_fc00_u32.wrapping_add((index * mss) as u32),
        data: (index..index + mss).map(|byte| byte as u8).collect(),
        ..Packet::new(TCP, (FAR, 80), (address(0), 5000))
    };
    (0..count).map(segment).collect()
}

/// Has `frames` arrive at once, and takes what guest 0 gets.
pub fn burst(rig: &mut Rig, frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<([u8; 12], Vec<u8>)> {
    rig.wire(0).arrived.extend(frames.into_iter().map(|frame| (NO_OFFLOAD, frame)));
    rig.settle();
    rig.records(0)
}

fn rig(mode: Mode, features: u64) -> Rig {
    let mut rig = Rig::new(plan(mode, 1));
    rig.set_features(0, features);
    rig
}

fn bridged(packet: &Packet) -> Vec<u8> {
    packet.frame(ROUTER.0, mac(0))
}

/// How many of the segments' bytes each frame has that the guest gets.
fn lengths(rig: &mut Rig, segments: &[Packet]) -> Vec<usize> {
    burst(rig, segments.iter().map(bridged)).iter().map(|(_, frame)| frame.len() - 54).collect()
}

/// The TSO frame that a sender would have made `segments` of.
fn joined(segments: &[Packet], frame_of: impl Fn(&Packet) -> Vec<u8>) -> ([u8; 12], Vec<u8>) {
    let data = segments.iter().flat_map(|segment| segment.data.clone()).collect();
    let whole = Packet { data, flags: segments.last().unwrap().flags, ..segments[0].clone() };
    let (offload, frame) = super::offloads::with_offload(frame_of(&whole), TCP, Some(MSS));
    let start = usize::from(offload[6]);
    (header(1, offload[1], [start + 20, MSS, start, 16]), frame)
}

#[test]
fn a_burst_becomes_the_frame_that_it_was_cut_from() {
    let (rig, mut segments) = (&mut rig(Mode::Bridge, TSO), stream(5, MSS));
    segments[4].data.truncate(333);
    segments[4].flags |= PSH;
    for cannot_peek in [false, true] {
        rig.wire(0).cannot_peek = cannot_peek;
        for frame_of in [bridged, |packet: &Packet| packet.frame6(ROUTER.0, mac(0))] {
            assert_eq!(burst(rig, segments.iter().map(frame_of)), [joined(&segments, frame_of)]);
        }
    }
    assert_eq!(rig.counts(0).received, 20);
}

#[test]
fn segments_are_joined_after_nat() {
    let rig = &mut rig(Mode::Nat, TSO);
    rig.send(0, &Packet::new(TCP, (address(0), 5000), (FAR, 80)).frame(mac(0), HOST));
    let to = (UPLINK, word(&only(rig.sent()), 34));
    let segments = stream(3, MSS);
    let outside = |packet: &Packet| Packet { to, ..packet.clone() }.frame(ROUTER.0, uplink_mac(0));
    let inside = |packet: &Packet| Packet { ttl: 63, ..packet.clone() }.frame(HOST, mac(0));
    assert_eq!(burst(rig, segments.iter().map(outside)), [joined(&segments, inside)]);
}

#[test]
fn a_guest_without_tso_gets_each_segment_as_it_came() {
    let frames = Vec::from_iter(stream(3, MSS).iter().map(bridged));
    for features in [PLAIN, CSUM] {
        let records = burst(&mut rig(Mode::Bridge, features), frames.clone());
        assert!(records.into_iter().eq(frames.iter().map(|frame| (NO_OFFLOAD, frame.clone()))));
    }
}

#[test]
fn what_linux_would_not_join_is_not_joined() {
    type Change = fn(&mut Packet);
    let rig = &mut rig(Mode::Bridge, TSO);
    let apart: [Change; 9] = [
        |it| it.sequence += 1,
        |it| it.id += 5,
        |it| it.ttl -= 1,
        |it| it.from.1 += 1,
        |it| it.flags |= SYN,
        |it| it.flags |= 0x04,
        |it| it.flags |= 0x20,
        |it| it.flags |= 0x40,
        |it| it.flags |= 0x80,
    ];
    let others: [(Change, &[usize]); 5] = [
        (|it| it.flags |= PSH, &[3000, 1000]),
        (|it| it.flags |= 0x01, &[3000, 1000]),
        (|it| it.data.truncate(999), &[2999, 1000]),
        (|it| it.data.push(0), &[2000, 1001, 1000]),
        (|it| it.data.clear(), &[2000, 0, 1000]),
    ];
    for (change, expected) in
        apart.map(|it| (it, &[2000, 1000, 1000][..])).into_iter().chain(others)
    {
        let mut segments = stream(4, MSS);
        change(&mut segments[2]);
        assert_eq!(
            lengths(rig, &segments),
            expected,
            "{:?}",
            Packet { data: vec![], ..segments[2].clone() }
        );
    }
    assert_eq!(lengths(rig, &stream(2, 255)), [255, 255]);
    assert_eq!(lengths(rig, &stream(46, 1460)), [44 * 1460, 2 * 1460]);

    let mut fixed = stream(4, MSS);
    fixed.iter_mut().zip([7, 7, 7, 10]).for_each(|(segment, id)| segment.id = id);
    assert_eq!(lengths(rig, &fixed), [3000, 1000]);
}

#[test]
fn a_segment_with_a_wrong_checksum_stays_alone_and_unverified() {
    let rig = &mut rig(Mode::Bridge, TSO);
    let mut frames = Vec::from_iter(stream(3, MSS).iter().map(bridged));
    frames[1][500] ^= 1;
    let verified = header(2, 0, [0; 4]);
    let expected = [verified, NO_OFFLOAD, verified].into_iter().zip(frames.clone());
    assert!(burst(rig, frames).into_iter().eq(expected));
}
