use std::collections::BTreeMap;
use std::vec;
use std::vec::Vec;

use hardtack_mmu::FramePool;
use proptest::prelude::*;

use super::*;
use crate::spec::udp;

fn flows(quota: u16) -> Flows {
    let pool = FramePool::over(vec![0xaa; 1 << 17].leak());
    Flows::with_quota(&mut Arena::new(&pool), 2, 2, quota, Random::new([1; 32])).unwrap()
}

/// A packet that arrives at `second`.
fn info(protocol: u8, flags: u8, second: u64) -> PacketInfo {
    PacketInfo {
        protocol,
        flags,
        is_error: false,
        now: Instant::from_nanos(second * 1_000_000_000),
    }
}

fn socket(guest: u8, protocol: u8, port: u16) -> Socket {
    Socket { nic: guest, protocol, address: SocketAddrV4::new([10, 0, 0, 2].into(), port) }
}

fn peer(port: u16) -> SocketAddrV4 {
    SocketAddrV4::new([192, 0, 2, 1].into(), port)
}

/// How long a flow lives after these packets, of which `true` marks those that go out.
fn lifetime(protocol: u8, packets: &[(bool, u8)]) -> u64 {
    let (mut flows, mut port) = (flows(4), 0);
    for &(goes_out, flags) in packets {
        let info = info(protocol, flags, 0);
        if goes_out {
            port = flows.outbound(0, socket(0, protocol, 5), peer(9), false, info).unwrap();
        } else {
            flows.inbound(port, peer(9), info, |_| true).unwrap();
        }
    }
    // An error finds a flow without prolonging it.
    let probe = |second| PacketInfo { is_error: true, ..info(protocol, 0, second) };
    (0..).find(|&second| flows.inbound(port, peer(9), probe(second), |_| true).is_none()).unwrap()
        - 1
}

#[test]
fn flows_live_as_long_as_the_rfcs_ask() {
    use tcp::{ACK, FIN, RST, SYN};
    assert_eq!([udp::PROTOCOL, icmp::PROTOCOL].map(|kind| lifetime(kind, &[(true, 0)])), [300, 60]);
    let open = [(true, SYN), (false, SYN | ACK), (true, ACK)];
    let after = |more: &[(bool, u8)]| lifetime(tcp::PROTOCOL, &[&open, more].concat());
    assert_eq!((lifetime(tcp::PROTOCOL, &open[..1]), after(&[])), (240, 7440));
    assert_eq!(
        [after(&[(true, FIN)]), after(&[(true, FIN), (false, FIN), (true, ACK)])],
        [7440, 240]
    );
    assert_eq!([after(&[(false, RST)]), after(&[(false, RST), (true, ACK)])], [240, 7440]);
    assert_eq!(after(&[&[(true, FIN), (false, FIN)], &open[..]].concat()), 7440);
}

#[test]
fn a_burst_of_short_connections_spares_a_quiet_long_one() {
    let mut flows = flows(8);
    let mut connect =
        |port| flows.outbound(0, socket(0, 6, port), peer(22), false, info(6, tcp::SYN, 0));
    let quiet = connect(1).unwrap();
    flows.inbound(quiet, peer(22), info(6, tcp::SYN | tcp::ACK, 0), |_| true).unwrap();
    for port in 2..100 {
        flows.outbound(0, socket(0, 6, port), peer(80), false, info(6, tcp::SYN, 1)).unwrap();
    }
    assert!(flows.inbound(quiet, peer(22), info(6, tcp::ACK, 2), |_| true).is_some());
}

#[derive(Clone, Debug)]
enum Step {
    Out(u8, u16, u16),
    In(u8, u16, u16),
    Wait(u64),
    Restart(u8),
}

fn step() -> impl Strategy<Value = Step> {
    let flow = || (0..2u8, 0..5u16, 0..4u16);
    prop_oneof![
        12 => flow().prop_map(|(guest, port, peer)| Step::Out(guest, port, peer)),
        8 => flow().prop_map(|(guest, port, peer)| Step::In(guest, port, peer)),
        3 => (0..200u64).prop_map(Step::Wait),
        1 => (0..2u8).prop_map(Step::Restart),
    ]
}

proptest! {
    /// The model is a list for each guest, of its flows in the order of their last use.
    #[test]
    fn each_guest_has_its_own_latest_flows(steps in prop::collection::vec(step(), 0..200)) {
        const QUOTA: u16 = 6;
        let (mut flows, mut now, mut ports) = (flows(QUOTA), 0, BTreeMap::new());
        let mut model: [Vec<(u16, u16, u64)>; 2] = Default::default();
        for step in steps {
            model.iter_mut().for_each(|list| list.retain(|flow| now <= flow.2 + 300));
            let info = info(udp::PROTOCOL, 0, now);
            match step {
                Step::Wait(seconds) => now += seconds,
                Step::Restart(guest) => {
                    flows.forget(guest);
                    model[usize::from(guest)].clear();
                }
                Step::Out(guest, port, to) => {
                    let outside = flows.outbound(guest, socket(guest, 17, port), peer(to), false, info).unwrap();
                    let list = &mut model[usize::from(guest)];
                    let is_known = list.iter().any(|flow| (flow.0, flow.1) == (port, to));
                    if !is_known && list.len() == QUOTA.into() {
                        list.remove(0);
                    }
                    if list.iter().any(|flow| flow.0 == port) {
                        prop_assert_eq!(ports[&(guest, port)], outside, "one port for all peers");
                    }
                    list.retain(|flow| (flow.0, flow.1) != (port, to));
                    list.push((port, to, now));
                    ports.retain(|_, &mut other| other != outside);
                    ports.insert((guest, port), outside);
                    prop_assert!(outside >= FIRST_PORT);
                }
                Step::In(guest, port, from) => {
                    let Some(&outside) = ports.get(&(guest, port)) else { continue };
                    let list = &mut model[usize::from(guest)];
                    let place = list.iter().position(|flow| (flow.0, flow.1) == (port, from));
                    let expected = place.map(|_| (socket(guest, 17, port), false));
                    prop_assert_eq!(flows.inbound(outside, peer(from), info, |_| true), expected);
                    if let Some(place) = place {
                        list.remove(place);
                        list.push((port, from, now));
                    }
                }
            }
        }
        (0..2).for_each(|guest| flows.forget(guest));
        let taken = (0..=u16::MAX).filter(|&port| flows.pool.is_mapped(port)).count();
        prop_assert_eq!(taken, 0, "no port leaks");
    }
}
