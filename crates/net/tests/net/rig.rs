//! A fabric with mock guests and NICs.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hardtack_manifest::network::{self as plan, Ip, Mode, Plan, Subnet, Trailer};
use hardtack_mmu::{Arena, FramePool};
use hardtack_net::{
    Adapter, Fabric, GuestNic, Log, Nic, NicCounters, NicStatus, Offload, Offloads, Parts,
    QueueLevel, Sink, Tap,
};
use hardtack_sync::{NetChannel, NetEndpoint};
use hardtack_types::Instant;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::frames::{self, Mac};

pub const NO_OFFLOAD: [u8; 12] = [0; 12];
/// Virtio feature sets: version 1 alone, with checksum offload, and with TSO too.
pub const PLAIN: u64 = 1 << 32;
pub const CSUM: u64 = PLAIN | 1 << 1;
pub const TSO: u64 = CSUM | 1 << 7 | 1 << 8;

pub const GATEWAY: [u8; 4] = [10, 174, 0, 1];
pub const UPLINK: [u8; 4] = [192, 0, 2, 100];
pub const ROUTER: (Mac, [u8; 4]) = ([0x52, 0x55, 0, 0, 0, 1], [192, 0, 2, 1]);
pub const RESOLVER: [u8; 4] = [169, 254, 0, 53];
pub const FAR: [u8; 4] = [198, 51, 100, 7];

/// An uplink that selects this PCI address gets a NIC there, which the guest `DRIVER` runs.
pub const DRIVEN_NIC: [u8; 6] = [0, 0, 3, 0, 0, 0];
pub const DRIVER: u8 = 40;

pub fn uplink_mac(index: usize) -> Mac {
    [0x52, 0x54, 0, 0, 0, index as u8]
}

pub fn mac(guest: usize) -> Mac {
    [2, 0, 0, 0, 1, guest as u8]
}

pub fn address(guest: usize) -> [u8; 4] {
    [10, 174, 0, 10 + guest as u8]
}

pub fn ip(address: [u8; 4]) -> Ip {
    std::net::Ipv4Addr::from(address).into()
}

pub fn subnet(address: [u8; 4], prefix: u8) -> Subnet {
    Subnet::new(address.into(), prefix)
}

/// One network with so many guests, named `g0`, `g1` and so on. With NAT, its uplink is static.
pub fn plan(mode: Mode, guests: usize) -> Box<Plan> {
    let mut plan = Box::new(Plan::new_zeroed());
    let mut network = plan::Network {
        name: "net".bytes().collect(),
        mode,
        mtu: 1500.into(),
        ..FromZeros::new_zeroed()
    };
    let mut uplink = plan::Uplink { name: network.name, ..FromZeros::new_zeroed() };
    if mode != Mode::Bridge {
        (network.host, network.dhcp, network.router) = (subnet(GATEWAY, 24), true, ip(GATEWAY));
        network.dns = [ip(GATEWAY)].into_iter().collect();
        (uplink.has_host, uplink.address, uplink.gateway) =
            (true, subnet(UPLINK, 24), ip(ROUTER.1));
        uplink.dns = [RESOLVER, FAR].map(ip).into_iter().collect();
    }
    plan.networks = [network].into_iter().collect();
    plan.uplinks = (mode != Mode::Isolated).then_some(uplink).into_iter().collect();
    let nic = |guest: usize| plan::Nic {
        guest: guest as u8,
        name: format!("g{guest}").bytes().collect(),
        mac: plan::Mac(mac(guest)),
        address: ip(address(guest)),
        ..FromZeros::new_zeroed()
    };
    plan.nics = (0..guests).map(nic).collect();
    plan
}

/// One of the machine's NICs, whose queue holds 255 frames until the test takes them.
#[derive(Default)]
pub struct NicModel {
    pub is_unplugged: bool,
    pub has_offloads: bool,
    pub cannot_peek: bool,
    pub promiscuous: Option<bool>,
    pub arrived: VecDeque<([u8; 12], Vec<u8>)>,
    pub queued: VecDeque<([u8; 12], Vec<u8>)>,
    pushed: u64,
}

/// The driver of a mock NIC, and the MTU that it reports.
struct MockNic(Arc<Mutex<NicModel>>, Option<u16>);

impl Sink for MockNic {
    fn mtu(&self) -> Option<u16> {
        self.1
    }

    fn offloads(&self) -> Option<Offloads> {
        let all = Offloads::all() - Offloads::VERIFIED;
        Some(if self.0.lock().unwrap().has_offloads { all } else { Offloads::empty() })
    }

    fn level(&mut self) -> QueueLevel {
        let NicModel { pushed, queued, .. } = &*self.0.lock().unwrap();
        QueueLevel { pushed: *pushed, done: pushed - queued.len() as u64, capacity: 255 }
    }

    fn cost(&self, _: usize) -> u64 {
        1
    }

    fn push(&mut self, offload: &Offload, parts: &[&[u8]], len: usize) -> bool {
        let mut wire = self.0.lock().unwrap();
        assert!(
            parts.concat().len() == len
                && wire.queued.len() < 255
                && (wire.has_offloads || len <= 1518)
        );
        wire.queued.push_back((offload.as_bytes().try_into().unwrap(), parts.concat()));
        wire.pushed += 1;
        true
    }
}

impl Nic for MockNic {
    fn open(&mut self, promiscuous: bool) {
        self.0.lock().unwrap().promiscuous = Some(promiscuous);
    }

    fn close(&mut self) {}

    fn poll(&mut self, _: Instant) -> NicStatus {
        NicStatus { link: !self.0.lock().unwrap().is_unplugged, due: Instant::NEVER, trouble: None }
    }

    fn receive(&mut self, offload: &mut Offload, into: &mut [u8]) -> Option<usize> {
        let (header, frame) = self.0.lock().unwrap().arrived.pop_front()?;
        *offload = Offload::read_from_bytes(&header).unwrap();
        into[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }

    fn peek(&mut self, offload: &mut Offload, from: usize, into: &mut [u8]) -> Option<usize> {
        let model = self.0.lock().unwrap();
        let (header, frame) = model.arrived.front().filter(|_| !model.cannot_peek)?;
        *offload = Offload::read_from_bytes(header).unwrap();
        into.iter_mut().zip(frame.iter().skip(from)).for_each(|(to, &byte)| *to = byte);
        Some(frame.len())
    }

    fn discard(&mut self) {
        self.0.lock().unwrap().arrived.pop_front().unwrap();
    }

    fn flush(&mut self) {}
}

pub struct Rig {
    pub fabric: Fabric,
    /// The driver guest's comes last, if there is one.
    pub guests: Vec<NetEndpoint>,
    pub taps: &'static [Tap],
    wires: Vec<Arc<Mutex<NicModel>>>,
    log: &'static Log,
    pub now: Instant,
}

impl Rig {
    /// Not yet polled.
    pub fn cold(plan: Box<Plan>, nics: usize) -> Self {
        Self::build(plan, &Trailer::ABSENT, &vec![None; nics])
    }

    /// With a NIC for each of `mtus`.
    pub fn build(plan: Box<Plan>, trailer: &Trailer, mtus: &[Option<u16>]) -> Self {
        let pool = FramePool::over(vec![0; (plan.nics.len() * 1400 + 2000) << 10].leak());
        let (mut arena, plan) = (Arena::new(&pool), &*Box::leak(plan));
        let channels = plan.nics.iter().map(|_| arena.zeroed::<NetChannel>().unwrap().split());
        let (mut guests, plugs): (Vec<_>, Vec<_>) = channels.unzip();
        let driven = plan.uplinks.iter().any(|uplink| uplink.key == DRIVEN_NIC).then(|| {
            let (guest, switch) = arena.zeroed::<NetChannel>().unwrap().split();
            guests.push(guest);
            let nic = Box::leak(Box::new(GuestNic::new(DRIVER, switch)));
            Adapter { nic, mac: plan::Mac(uplink_mac(0)), pci: [0, 0x300] }
        });
        guests.iter().for_each(|endpoint| endpoint.state.features.store(PLAIN, Ordering::Release));
        let wires = Vec::from_iter(mtus.iter().map(|_| Arc::default()));
        let adapters = wires.iter().enumerate().map(|(index, wire)| Adapter {
            nic: Box::leak(Box::new(MockNic(Arc::clone(wire), mtus[index]))),
            mac: plan::Mac(uplink_mac(index)),
            pci: [0, index as u16],
        });
        let adapters = &mut Vec::from_iter(adapters.chain(driven)).into_iter();
        let names = ["", "g0"].into_iter().filter(|_| plan.syslog.server.get().is_some());
        let taps = &*Vec::from_iter(
            names.map(|name| Tap { name: name.bytes().collect(), bytes: arena.zeroed().unwrap() }),
        )
        .leak();
        let log = arena.zeroed().unwrap();
        let parts =
            Parts { plan, plugs: &mut plugs.into_iter(), adapters, log, taps, seed: [7; 32] };
        let fabric = Fabric::with_trailer(&mut arena, parts, trailer).unwrap();
        Self { fabric, guests, taps, wires, log, now: Instant::ZERO }
    }

    /// With one NIC, whose router has answered ARP.
    pub fn new(plan: Box<Plan>) -> Self {
        Self::cold(plan, 1).warm()
    }

    /// Lets the first NIC's router answer ARP.
    pub fn warm(mut self) -> Self {
        self.settle();
        self.arrive(&frames::arp(2, ROUTER, (uplink_mac(0), UPLINK)));
        self.sent();
        self.log();
        self
    }

    /// Runs `case` on this thread's rig for `plan`, as a rig's memory is never freed. Its guests
    /// have just restarted.
    pub fn shared<T>(plan: impl FnOnce() -> Box<Plan>, case: impl FnOnce(&mut Self) -> T) -> T {
        const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
        thread_local!(static RIGS: RefCell<BTreeMap<&'static str, Rig>> = RefCell::default());
        let name = std::any::type_name_of_val(&plan);
        let kept = RIGS.with_borrow_mut(|rigs| rigs.remove(name));
        let kept = kept.filter(|rig| rig.now.since(Instant::ZERO) < CENTURY);
        let mut rig = kept.unwrap_or_else(|| Self::new(plan()));
        (0..rig.guests.len()).for_each(|guest| rig.restart(guest));
        rig.wait(Duration::from_secs(1));
        rig.arrive(&frames::arp(2, ROUTER, (uplink_mac(0), UPLINK)));
        (0..rig.guests.len()).for_each(|guest| drop(rig.received(guest)));
        rig.sent();
        let result = case(&mut rig);
        RIGS.with_borrow_mut(|rigs| rigs.insert(name, rig));
        result
    }

    /// Polls until there is nothing to do now, and returns when there will be.
    pub fn settle(&mut self) -> Instant {
        let polls = (0..10_000).map(|_| self.fabric.poll(self.now, &mut |_| ()));
        polls.into_iter().find(|&due| due > self.now).expect("the fabric never rests")
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now.after(time);
        self.settle();
    }

    pub fn restart(&mut self, guest: usize) {
        self.guests[guest].state.boots.fetch_add(1, Ordering::Release);
    }

    pub fn set_features(&mut self, guest: usize, features: u64) {
        self.guests[guest].state.features.store(features, Ordering::Release);
    }

    /// Queues a frame from a guest. Returns whether its channel had room.
    pub fn queue(&mut self, guest: usize, offload: &[u8], frame: &[u8]) -> bool {
        let record = [offload, frame].concat();
        let fill = |into: &mut [u8]| record.write_to(into).map_err(drop);
        self.guests[guest].sender.send(record.len(), fill).unwrap()
    }

    pub fn send(&mut self, guest: usize, frame: &[u8]) {
        assert!(self.queue(guest, &NO_OFFLOAD, frame));
        self.settle();
    }

    pub fn arrive(&mut self, frame: &[u8]) {
        self.wire(0).arrived.push_back((NO_OFFLOAD, frame.into()));
        self.settle();
    }

    pub fn wire(&self, index: usize) -> MutexGuard<'_, NicModel> {
        self.wires[index].lock().unwrap()
    }

    /// Takes what a guest has been sent, with the offloads.
    pub fn records(&mut self, guest: usize) -> Vec<([u8; 12], Vec<u8>)> {
        let receiver = &mut self.guests[guest].receiver;
        let next = || {
            let record = receiver
                .peek()
                .map(|record| (record[..12].try_into().unwrap(), record[12..].to_vec()));
            receiver.pop();
            record
        };
        std::iter::from_fn(next).collect()
    }

    pub fn received(&mut self, guest: usize) -> Vec<Vec<u8>> {
        self.records(guest).into_iter().map(|(_, frame)| frame).collect()
    }

    /// Takes what the first NIC has been given.
    pub fn sent(&mut self) -> Vec<Vec<u8>> {
        self.wire(0).queued.drain(..).map(|(_, frame)| frame).collect()
    }

    pub fn counts(&self, index: usize) -> NicCounters {
        self.fabric.counts().nth(index).unwrap()
    }

    pub fn log(&self) -> String {
        std::iter::from_fn(|| self.log.pop()).map(char::from).collect()
    }
}

#[track_caller]
pub fn only(frames: Vec<Vec<u8>>) -> Vec<u8> {
    let [frame] = frames.try_into().expect("one frame");
    frame
}
