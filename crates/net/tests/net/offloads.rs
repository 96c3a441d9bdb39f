//! Completing a frame's offloads gives the frames that a sender without offloads would send.

use hardtack_harness::Input;
use hardtack_manifest::network::Mode;

use super::frames::*;
use super::rig::*;

const FIN_PSH: u8 = 0x09;
const CWR: u8 = 0x80;

pub fn header(flags: u8, gso_type: u8, fields: [usize; 4]) -> [u8; 12] {
    let fields = fields.map(|field| (field as u16).to_le_bytes()).concat();
    [&[flags, gso_type][..], &fields, &[0; 2]].concat().try_into().unwrap()
}

/// Makes `frame` what a driver hands over, with only the pseudo-header summed.
pub fn with_offload(
    mut frame: Vec<u8>,
    protocol: u8,
    segment: Option<usize>,
) -> ([u8; 12], Vec<u8>) {
    let (addresses, start, gso_type) =
        if word(&frame, 12) == 0x0800 { (26, 34, 1) } else { (22, 54, 4) };
    let offset = if protocol == TCP { 16 } else { 6 };
    let partial = sum(&pseudo(&frame[addresses..start], protocol, frame.len() - start));
    put(&mut frame, start + offset, partial);
    (header(1, segment.map_or(0, |_| gso_type), [0, segment.unwrap_or(0), start, offset]), frame)
}

/// Completes a partial checksum, as a NIC does.
pub fn complete_checksum((offload, mut frame): ([u8; 12], Vec<u8>)) -> Vec<u8> {
    let [start, offset] = [6, 8].map(|at| usize::from(word(&offload, at).swap_bytes()));
    if offload[0] & 1 != 0 {
        let total = sum(&frame[start..]);
        put(&mut frame, start + offset, !total);
    }
    frame
}

fn segments(packet: &Packet, size: usize) -> Vec<Packet> {
    let last = (packet.data.len() - 1) / size;
    let piece = |(index, data): (usize, &[u8])| Packet {
        id: packet.id.wrapping_add(index as u16),
        sequence: packet.sequence.wrapping_add((index * size) as u32),
        flags: packet.flags
            & !if index == 0 { 0 } else { CWR }
            & !if index == last { 0 } else { FIN_PSH },
        data: data.into(),
        ..packet.clone()
    };
    packet.data.chunks(size).enumerate().map(piece).collect()
}

fn tagged(frame: &[u8]) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, 7], &frame[12..]].concat()
}

fn bridge() -> Box<hardtack_manifest::network::Plan> {
    let mut plan = plan(Mode::Bridge, 2);
    plan.uplinks[0].vlan = 7.into();
    plan
}

/// From a guest to a guest, from a guest to the wire, or from the wire, which has a VLAN.
pub fn gso_is_segmented_only_for_receivers_without_tso(input: &mut Input) {
    let lens = [input.below(4000), input.below(65_000), 65_494];
    let (len, size) = (1 + input.pick(&lens), 256 + input.below(1184));
    let (id, sequence, flags, is_ipv6) = (input.u16(), input.u32(), input.u8(), input.flag());
    let (features, way) = (input.pick(&[PLAIN, CSUM, TSO]), input.below(3_usize));
    let data = pattern(len);
    let packet =
        Packet { id, sequence, flags, data, ..Packet::new(TCP, (address(0), 1), (FAR, 2)) };
    let (from, to) = [(mac(0), mac(1)), (mac(0), ROUTER.0), (ROUTER.0, mac(1))][way];
    let frame =
        |packet: &Packet| if is_ipv6 { packet.frame6(from, to) } else { packet.frame(from, to) };
    let (mut offload, long) = with_offload(frame(&packet), TCP, Some(size));

    let records = Rig::shared(bridge, |rig| {
        rig.set_features(1, features);
        rig.wire(0).has_offloads = features == TSO;
        if way == 2 {
            // As a NIC that coalesces segments (LRO) delivers them.
            offload = header(2, offload[1], [0, size, 0, 0]);
            rig.wire(0).arrived.push_back((offload, tagged(&frame(&packet))));
        } else {
            rig.queue(0, &offload, &long);
        }
        let mut records = Vec::new();
        for _ in 0..3 {
            rig.settle();
            records.extend(rig.records(1));
            records.extend(rig.wire(0).queued.drain(..));
        }
        records
    });

    let on_wire = |frame: Vec<u8>| if way == 1 { tagged(&frame) } else { frame };
    let start = if is_ipv6 { 54 } else { 34 } + if way == 1 { 4 } else { 0 };
    if features == TSO && len > size {
        let whole = (header(1, offload[1], [start + 20, size, start, 16]), on_wire(long));
        assert!(records == [whole]);
    } else {
        let expected = Vec::from_iter(segments(&packet, size).iter().map(frame).map(on_wire));
        input.reach("a cut segment", expected.len() > 1);
        let partial = features == TSO || features == CSUM && way != 1;
        let offload = if partial { header(1, 0, [0, 0, start, 16]) } else { NO_OFFLOAD };
        assert!(
            records.len() == expected.len() && records.iter().all(|record| record.0 == offload)
        );
        assert!(
            records
                .into_iter()
                .map(complete_checksum)
                .zip(expected)
                .all(|(got, wanted)| same_frame(&got, &wanted))
        );
    }
}

#[test]
fn offloads_that_would_change_headers_or_multiply_frames_are_malformed() {
    let mut rig = Rig::new(plan(Mode::Isolated, 2));
    let packet =
        Packet { data: vec![1; 3000], ..Packet::new(TCP, (address(0), 1), (address(1), 2)) };
    let (long, short) =
        (packet.frame(mac(0), mac(1)), Packet { data: vec![], ..packet }.frame(mac(0), mac(1)));
    let ping = Packet::new(ICMP, (address(0), 0), (address(1), 0));
    let advertisement = Packet { flags: 136, data: vec![1; 16], ..ping }.frame6(mac(0), mac(1));
    let cases = [
        (header(1, 0, [0, 0, 0, 6]), &short),
        (header(1, 0, [0, 0, 14, 12]), &short),
        (header(1, 0, [0, 0, 34, 0]), &short),
        (header(1, 0, [0, 0, 40, 13]), &short),
        // Over TCP's flags, and over the address that a neighbour advertisement is for.
        (header(1, 0, [0, 0, 38, 8]), &short),
        (header(1, 0, [0, 0, 54, 22]), &advertisement),
        (header(1, 1, [0, 255, 34, 16]), &long),
        (header(1, 1, [0, 1461, 34, 16]), &long),
        (header(1, 4, [0, 1000, 34, 16]), &long),
        (header(1, 3, [0, 1000, 34, 16]), &long),
        (header(0, 1, [0, 1000, 34, 16]), &long),
        (header(1, 1, [0, 1000, 34, 16]), &[&BROADCAST, &long[6..]].concat()),
    ];
    for (count, (offload, frame)) in (1..).zip(cases) {
        rig.queue(0, &offload, frame);
        rig.settle();
        assert_eq!((rig.counts(0).malformed, rig.received(1).len()), (count, 0));
    }
}

#[test]
fn only_a_nic_can_vouch_for_a_checksum() {
    let (mut rig, verified) = (Rig::new(plan(Mode::Bridge, 2)), header(2, 0, [0; 4]));
    let frame = Packet::new(UDP, (address(0), 1), (address(1), 2)).frame(mac(0), mac(1));
    for (features, flags) in [(CSUM, [2, 0]), (PLAIN, [0, 0])] {
        rig.set_features(1, features);
        rig.wire(0).arrived.push_back((verified, frame.clone()));
        rig.queue(0, &verified, &frame);
        rig.settle();
        assert_eq!(Vec::from_iter(rig.records(1).iter().map(|(offload, _)| offload[0])), flags);
    }
}
