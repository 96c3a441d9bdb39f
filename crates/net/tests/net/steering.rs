//! Which of a guest's receive queues each flow goes to.

use std::sync::atomic::Ordering;
use std::time::Duration;

use hardtack_manifest::network::Mode;
use hardtack_mmu::{Arena, FramePool};
use hardtack_sync::{Receiver, RxChannel, RxEndpoint};

use super::frames::*;
use super::rig::*;

/// Guest 0 has four queues, and guest 1 is its peer.
struct Multiqueue {
    rig: Rig,
    more: Vec<RxEndpoint<Receiver>>,
}

impl Multiqueue {
    fn new(pairs: usize) -> Self {
        let mut rig = Rig::new(plan(Mode::Bridge, 2));
        let pool = FramePool::over(vec![0; 3 << 20].leak());
        let arena = &mut Arena::new(&pool);
        let (more, ends): (Vec<_>, Vec<_>) =
            (1..4).map(|_| arena.zeroed::<RxChannel>().unwrap().split()).unzip();
        rig.fabric.add_rx_queues(arena, 0, &mut ends.into_iter()).unwrap();
        let this = Self { rig, more };
        this.set_pairs(pairs);
        this
    }

    fn set_pairs(&self, pairs: usize) {
        for (pair, end) in (1..).zip(&self.more) {
            end.is_enabled.store(pair < pairs, Ordering::Release);
        }
    }

    fn transmit(&mut self, port: u16, pair: u8) {
        let mut header = NO_OFFLOAD;
        header[10] = pair;
        let frame = Packet::new(TCP, (address(0), port), (address(1), 80)).frame(mac(0), mac(1));
        assert!(self.rig.queue(0, &header, &frame));
        self.rig.settle();
    }

    fn queue_answer(&mut self, port: u16) {
        let packet = Packet::new(TCP, (address(1), 80), (address(0), port));
        assert!(self.rig.queue(1, &NO_OFFLOAD, &packet.frame(mac(1), mac(0))));
    }

    /// Has the peer send to `port`, empties the queues, and returns the one that had frames.
    fn receive(&mut self, port: u16) -> usize {
        self.queue_answer(port);
        self.rig.settle();
        let more = self.more.iter_mut().map(|end| &mut end.pipe);
        let pipes = [&mut self.rig.guests[0].receiver].into_iter().chain(more);
        let counts = pipes.map(|pipe| (0..).take_while(|_| pipe.pop()).count());
        let used = Vec::from_iter(counts.enumerate().filter(|&(_, count)| count != 0));
        assert_eq!(used.len(), 1, "{used:?}");
        used[0].0
    }
}

#[test]
fn flows_spread_over_the_queues_in_use_and_each_stays_on_its_own() {
    let mut nic = Multiqueue::new(1);
    for pairs in [1, 4, 2] {
        nic.set_pairs(pairs);
        let [first, again] =
            [(); 2].map(|()| Vec::from_iter((1..=64).map(|port| nic.receive(port))));
        assert_eq!(first, again);
        for queue in 0..4 {
            let flows = first.iter().filter(|&&it| it == queue).count();
            assert!(if queue < pairs { flows >= 32 / pairs } else { flows == 0 }, "{first:?}");
        }
    }
}

#[test]
fn a_flow_follows_its_sender_only_once_it_has_paused_and_its_queue_has_drained() {
    let (mut nic, pause) = (Multiqueue::new(4), Duration::from_millis(100));
    nic.transmit(5000, 3);
    assert_eq!(nic.receive(5000), 3);
    nic.transmit(5000, 1);
    assert_eq!(nic.receive(5000), 3);

    nic.queue_answer(5000);
    nic.rig.settle();
    nic.rig.wait(pause);
    nic.transmit(5000, 1);
    assert_eq!(nic.receive(5000), 3);

    nic.rig.wait(pause);
    nic.transmit(5000, 1);
    assert_eq!(nic.receive(5000), 1);

    nic.rig.wait(pause);
    nic.transmit(5000, 200);
    assert!(nic.receive(5000) < 4);
}

#[test]
fn a_frame_wakes_the_vcpu_that_listens_to_its_queue() {
    let mut nic = Multiqueue::new(4);
    nic.transmit(5000, 2);
    nic.more[1].pipe.set_listener(0, 5);
    nic.queue_answer(5000);
    let mut woken = Vec::new();
    nic.rig.fabric.poll_vcpus(nic.rig.now, &mut |guest, vcpus| woken.push((guest, vcpus)));
    woken.retain(|&(guest, _)| guest == 0);
    assert_eq!(woken, [(0, 1 << 5)]);
}
