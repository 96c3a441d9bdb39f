//! Streams of segments from the LAN, with anything done to them.

use hardtack_harness::{Input, check};
use hardtack_manifest::network::{Mode, Plan};

use super::super::frames::*;
use super::super::gro::{PSH, burst, stream};
use super::super::rig::*;

fn bridge() -> Box<Plan> {
    plan(Mode::Bridge, 2)
}

fn frames(input: &mut Input) -> Vec<Vec<u8>> {
    let (is_ipv6, to) =
        (input.once_in(4), input.pick(&[mac(0), mac(0), mac(0), mac(1), BROADCAST]));
    let segments = stream(input.pick(&[2, 3, 8, 50]), input.pick(&[256, 257, 1440, 100]));
    let frame = |mut segment: Packet| {
        match input.below(48) {
            1 => segment.flags = input.pick(&[ACK | PSH, ACK | 0x01, ACK | 0x80, SYN]),
            2 => segment.data.resize(input.below(1440), 9),
            3 => segment.sequence = segment.sequence.wrapping_add(1),
            4 => segment.protocol = UDP,
            _ => {}
        }
        let mut frame =
            if is_ipv6 { segment.frame6(ROUTER.0, to) } else { segment.frame(ROUTER.0, to) };
        if input.once_in(32) {
            let len = frame.len().min(input.pick(&[80, 1500]));
            input.mangle(&mut frame[12..len]);
        }
        frame
    };
    segments.into_iter().map(frame).collect()
}

/// Cuts a record up again, as a NIC with TSO would.
fn segments((offload, frame): ([u8; 12], Vec<u8>)) -> Vec<Vec<u8>> {
    let [headers, mss, start] = [2, 4, 6].map(|at| usize::from(word(&offload, at).swap_bytes()));
    if offload[1] == 0 {
        return vec![frame];
    }
    let count = (frame.len() - headers).div_ceil(mss);
    let segment = |(index, data): (usize, &[u8])| {
        let mut segment = [&frame[..headers], data].concat();
        let len = segment.len();
        let addresses = if start == 34 {
            put(&mut segment, 16, (len - 14) as u16);
            put(&mut segment, 18, word(&frame, 18).wrapping_add(index as u16));
            put(&mut segment, 24, 0);
            let total = sum(&segment[14..34]);
            put(&mut segment, 24, !total);
            26
        } else {
            put(&mut segment, 18, (len - 54) as u16);
            22
        };
        let first = u32::from_be_bytes(frame[start + 4..][..4].try_into().unwrap());
        let sequence = first.wrapping_add((index * mss) as u32);
        segment[start + 4..][..4].copy_from_slice(&sequence.to_be_bytes());
        segment[start + 13] &= if index + 1 == count { 0xff } else { !(PSH | 0x01) };
        put(&mut segment, start + 16, 0);
        let pseudo = pseudo(&segment[addresses..start], TCP, len - start);
        let total = sum(&[&pseudo, &segment[start..]].concat());
        put(&mut segment, start + 16, if total == 0xffff { total } else { !total });
        segment
    };
    frame[headers..].chunks(mss).enumerate().map(segment).collect()
}

/// Joining loses nothing: cut up again, the frames are those that a guest without TSO gets from a NIC
/// that is read a whole frame at a time. So no byte of an older frame shows either.
pub(crate) fn harness(input: &mut Input) {
    Rig::shared(bridge, |rig| {
        while input.more() {
            let (mut first, second) = (frames(input), frames(input));
            let at = input.below(first.len() + 1);
            first.splice(at..at, second);
            let mut receive = |features, cannot_peek| {
                rig.set_features(0, features);
                rig.wire(0).cannot_peek = cannot_peek;
                let records = burst(rig, first.clone());
                rig.records(1);
                records
            };
            let plain = Vec::from_iter(receive(PLAIN, true).into_iter().map(|(_, frame)| frame));
            let records = receive(input.pick(&[TSO, TSO, CSUM]), input.once_in(4));
            input.reach("a joined frame", records.len() < plain.len());
            input.reach("a full frame", records.iter().any(|(_, frame)| frame.len() > 64_000));
            let again = Vec::from_iter(records.into_iter().flat_map(segments));
            let comparable = |frames: Vec<Vec<u8>>| frames.into_iter().map(without_aliases);
            assert!(comparable(again).eq(comparable(plain)));
        }
    });
}

/// The frame without what joining may change: an identification that "don't fragment" makes
/// meaningless, and which of its two forms a checksum of zero has.
fn without_aliases(mut frame: Vec<u8>) -> Vec<u8> {
    let is_ipv4 = word(&frame, 12) == 0x0800;
    if is_ipv4 && word(&frame, 20) & 0x4000 != 0 {
        [18, 24].into_iter().for_each(|at| put(&mut frame, at, 0));
    }
    for at in if is_ipv4 { [24, 50] } else { [70; 2] } {
        if frame.len() >= at + 2 && word(&frame, at) == 0xffff {
            put(&mut frame, at, 0);
        }
    }
    frame
}

#[test]
fn joined_frames_are_the_segments_that_came() {
    check(harness, 60, &["a joined frame", "a full frame"]);
}
