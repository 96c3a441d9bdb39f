//! The Ethernet switch: moves frames between the members of a segment, which are guests' ports,
//! perhaps a physical NIC, and the host.
//!
//! Segments are numbered: first the uplinks, then the networks that are not bridged.

mod fair_queue;
pub mod gro;
mod port;
mod source_guard;
mod steering;
mod uplink_nic;

use core::fmt;
use core::net::Ipv6Addr;
use core::time::Duration;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Mac, Mode, Plan};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, low8};
use zerocopy::FromZeros;

use self::fair_queue::QueueUsage;
pub use self::fair_queue::TokenBucket;
pub use self::port::{Port, PortTx};
use self::port::{PortQueue, PortQueues};
use self::source_guard::{SnoopedLease, SourceGuard, Violation};
use self::uplink_nic::UplinkNic;
pub use self::uplink_nic::UplinkNics;
use crate::builder::PacketBuilder;
use crate::packet::Packet;
use crate::report::{DropReason, DropSite, Logger, Stats, increment};
use crate::spec::{Fields, ethernet};
use crate::{Adapter, Offload, Sink};

/// How soon a physical NIC's full queue is retried. There are no transmit-completion interrupts.
const TX_RETRY_INTERVAL: Duration = Duration::from_micros(100);

/// Whose share of a queue a frame is charged to. The host's replies to a guest are charged to the
/// guest.
#[derive(Clone, Copy, PartialEq)]
pub struct TxClass(u8);

impl TxClass {
    pub const HOST: Self = Self(0);
    pub const EXTERNAL: Self = Self(1);
    /// A class of its own, so that a broadcast storm on the LAN leaves room for a guest's unicast.
    pub const EXTERNAL_BROADCAST: Self = Self(2);

    pub fn guest(index: u8) -> Self {
        Self(index.saturating_add(3))
    }

    fn index(self) -> usize {
        self.0.into()
    }
}

/// A member of a segment, other than the host.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Port(u8),
    /// An uplink's NIC.
    Uplink(u8),
}

/// An entry of the forwarding database: where a MAC that is not a guest's own was last seen. The
/// table is direct-mapped, and frames for an evicted MAC are flooded.
#[derive(Clone, Copy)]
struct FdbEntry {
    mac: Mac,
    segment: u8,
    member: Member,
}

/// A member's transmit queue, and one traffic class's use of it.
struct Queue<'a> {
    sink: &'a mut dyn Sink,
    usage: &'a mut QueueUsage,
    /// The VLAN to tag frames with, or zero.
    vlan: u16,
    mtu: u16,
}

pub struct Switch {
    pub ports: &'static mut [Port],
    /// The physical NICs.
    pub nics: UplinkNics,
    pub now: Instant,
    pub plan: &'static Plan,
    pub log: Logger,
    /// Each uplink's MTU.
    mtus: [u16; limit::NETWORKS],
    /// A bit for each segment that has a router.
    routed: u32,
    /// The forwarding database. Only segments with a router use it.
    fdb: &'static mut [Option<FdbEntry>],
}

impl Switch {
    pub fn new(
        arena: &mut Arena,
        plan: &'static Plan,
        port_tx: &mut dyn Iterator<Item = PortTx>,
        adapters: &mut dyn ExactSizeIterator<Item = Adapter>,
        log: Logger,
    ) -> Result<Self, OutOfMemory> {
        let TxClass(last) =
            TxClass::guest(plan.nics.iter().map(|nic| nic.guest).max().unwrap_or(0));
        let usages = |arena: &mut Arena| arena.collect((0..=last).map(|_| QueueUsage::default()));
        let nics = arena.try_map(adapters, |arena, adapter| {
            usages(arena).map(|usages| UplinkNic::new(adapter, usages))
        })?;
        let machine = nics.first().map_or(Mac::new_zeroed(), |nic| nic.adapter.mac);
        let guest_nics = (0..low8(plan.nics.len() as u64)).map_while(|index| plan.nic(index));
        let ports = arena.try_map(guest_nics.zip(port_tx), |arena, ((nic, network), tx)| {
            let own = low8(plan.uplinks.len() as u64).saturating_add(nic.network);
            let is_bridged = network.mode == Mode::Bridge;
            Ok::<_, OutOfMemory>(Port {
                nic,
                network,
                segment: if is_bridged { network.uplink } else { own },
                guard: SourceGuard::new(nic.mac_on(machine), nic.address.get()),
                queues: PortQueues::new(PortQueue::new(arena, tx, (0..=last).len())?),
                broadcasts: TokenBucket::default(),
                path_mtu: network.mtu.get(),
                receive_mtu: if is_bridged { u16::MAX } else { network.mtu.get() },
                stats: Stats::new(),
            })
        })?;
        let routers = ports.iter().filter(|port| port.nic.router);
        let routed = routers.fold(0, |all, port| all | 1u32.unbounded_shl(port.segment.into()));
        let fdb = arena.slice(if routed == 0 { 0 } else { 1024 }, |_, _| Ok(None))?;
        let nics = UplinkNics::new(nics, plan, log);
        let (now, mtus) = (Instant::ZERO, [0; _]);
        let mut switch = Self { ports, nics, now, plan, log, mtus, routed, fdb };
        for uplink in 0..low8(plan.uplinks.len() as u64) {
            switch.set_mtu(uplink, u16::MAX);
        }
        Ok(switch)
    }

    /// Makes the MTU of `uplink` the least of `leased`, its NIC's and its bridge's, and returns it.
    pub fn set_mtu(&mut self, uplink: u8, leased: u16) -> u16 {
        let networks = self.plan.networks.iter();
        let bridges =
            networks.filter(|network| (network.mode, network.uplink) == (Mode::Bridge, uplink));
        let mtu = bridges
            .fold(self.nics.mtu(uplink).min(leased), |mtu, bridge| mtu.min(bridge.mtu.get()));
        if let Some(slot) = self.mtus.get_mut(usize::from(uplink)) {
            *slot = mtu;
        }
        for Port { network, path_mtu, .. } in self.ports.iter_mut() {
            if network.mode != Mode::Isolated && network.uplink == uplink {
                *path_mtu = mtu.min(network.mtu.get());
            }
        }
        mtu
    }

    /// Counts a dropped frame from `member`, and logs it if the rate limit allows.
    #[cold]
    pub fn note_drop(&mut self, member: Member, reason: DropReason) {
        self.note_drop_with(member, reason, format_args!(""));
    }

    /// Like [`Self::note_drop`], with `detail` after the reason.
    #[cold]
    pub fn note_drop_with(&mut self, member: Member, reason: DropReason, detail: fmt::Arguments) {
        let Self { log, now, .. } = *self;
        match member {
            Member::Port(index) => {
                let Some(Port { nic, network, stats, .. }) = self.port(index) else { return };
                let site = DropSite { nic: &nic.name, network: Some(&network.name) };
                stats.note_drop(reason, detail, site, log, now);
            }
            Member::Uplink(uplink) => {
                let Some(nic) = self.nics.of(uplink) else { return };
                nic.note_drop(reason, detail, log, now);
            }
        }
    }

    /// Why an [`enqueue`](Self::enqueue) to `to` has failed.
    #[cold]
    pub fn enqueue_error(&mut self, to: Member) -> DropReason {
        let is_up =
            self.queue(to, TxClass::HOST).is_some_and(|queue| queue.sink.offloads().is_some());
        if is_up { DropReason::QueueFull } else { DropReason::LinkDown }
    }

    pub fn port(&mut self, index: u8) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(index))
    }

    /// Whether the guest behind port `index` may send `packet`.
    pub fn check(&mut self, index: u8, packet: &Packet) -> Result<(), Violation> {
        if packet.is_tagged() {
            return Err(Violation::Tagged);
        }
        let now = self.now;
        let Some(port) = self.port(index).filter(|port| !port.nic.router) else { return Ok(()) };
        let (segment, claims) = (port.segment, port.guard.check(packet, now)?);
        claims.into_iter().flatten().try_for_each(|address| self.claim(index, segment, address))
    }

    /// An IPv6 address belongs to the first guest that uses it (RFC 6620).
    fn claim(&mut self, index: u8, segment: u8, address: Ipv6Addr) -> Result<(), Violation> {
        let is_own = self.port(index).is_some_and(|port| port.guard.holds(address));
        if !is_own
            && self.ports.iter().any(|port| port.segment == segment && port.guard.holds(address))
        {
            return Err(Violation::Ipv6);
        }
        self.port(index).map(|port| port.guard.claim(address)).ok_or(Violation::Ipv6)
    }

    /// MAC learning and DHCP snooping, from a frame of a trusted member: an uplink or a router.
    pub fn learn(&mut self, segment: u8, from: Member, packet: &Packet) {
        let (mac, now) = (packet.source(), self.now);
        if let Some(slot) = self.fdb_slot(segment, mac) {
            *slot = Some(FdbEntry { mac, segment, member: from });
        }
        let Some(lease) = SnoopedLease::in_packet(packet) else { return };
        let is_client = |port: &Port| port.guard.mac == lease.client;
        // A server can be talked into leasing one guest's address to another, by its client ID.
        let mut others = self.ports.iter().filter(|p| p.segment == segment && !is_client(p));
        if others.all(|port| port.guard.address(now) != Some(lease.address)) {
            for port in self.ports.iter_mut().filter(|p| p.segment == segment && is_client(p)) {
                port.guard.set_lease(&lease, now);
            }
        }
    }

    fn fdb_slot(&mut self, segment: u8, Mac(mac): Mac) -> Option<&mut Option<FdbEntry>> {
        let hash = mac
            .iter()
            .fold(usize::from(segment), |hash, &byte| hash.wrapping_mul(31) ^ usize::from(byte));
        let has_router = self.routed.unbounded_shr(segment.into()) & 1 != 0;
        self.fdb.get_mut(hash.checked_rem(self.fdb.len()).filter(|_| has_router)?)
    }

    fn uplink_member(&self, segment: u8) -> Option<Member> {
        (usize::from(segment) < self.plan.uplinks.len()).then_some(Member::Uplink(segment))
    }

    /// Whether `to` is a unicast MAC that is reached through the uplink of `segment`, and not
    /// through a guest.
    pub fn is_remote(&mut self, segment: u8, to: Mac) -> bool {
        let is_guests =
            self.ports.iter().any(|port| port.guard.mac == to && port.segment == segment);
        let entry = self.fdb_slot(segment, to).and_then(|slot| *slot);
        let entry = entry.filter(|entry| (entry.mac, entry.segment) == (to, segment));
        let is_on_uplink = entry.is_none_or(|entry| entry.member == Member::Uplink(segment));
        !to.is_group() && !is_guests && is_on_uplink
    }

    /// Returns the one member that `packet` is for. If there may be several, floods it instead.
    pub fn find_or_flood(
        &mut self,
        segment: u8,
        from: Option<Member>,
        class: TxClass,
        packet: &mut Packet,
    ) -> Option<Member> {
        let to = packet.destination();
        let mut ports = (0..).zip(&*self.ports);
        let owner = ports.find(|(_, port)| port.guard.mac == to && port.segment == segment);
        let found = match (owner.map(|(index, _)| index), to.is_group()) {
            (Some(index), _) => Some(Member::Port(index)),
            (_, true) => None,
            _ => match self.fdb_slot(segment, to).copied() {
                Some(entry) => entry
                    .filter(|entry| (entry.mac, entry.segment) == (to, segment))
                    .map(|entry| entry.member),
                None => self.uplink_member(segment),
            },
        };
        match found {
            Some(member) if found == from => self.note_drop(member, DropReason::UnknownUnicast),
            Some(_) => return found,
            None => {
                if let Err(reason) = self.flood(segment, from, class, packet) {
                    self.note_drop(from.unwrap_or(Member::Uplink(segment)), reason);
                }
            }
        }
        None
    }

    /// Unknown unicast goes only where an unknown MAC can be: to the uplink and to routers. It
    /// counts as dropped if none of those takes it. A broadcast with no receivers does not.
    #[inline(never)]
    fn flood(
        &mut self,
        segment: u8,
        from: Option<Member>,
        class: TxClass,
        packet: &mut Packet,
    ) -> Result<(), DropReason> {
        let to = packet.destination();
        if matches!(to.0.split_last(), Some((..16, start)) if start == ethernet::LINK_LOCAL) {
            return Err(DropReason::LinkLocal);
        }
        let mut was_sent = false;
        let mut failure = (!to.is_group()).then_some(DropReason::UnknownUnicast);
        let ports = (0..low8(self.ports.len() as u64)).map(Member::Port);
        for member in ports.chain(self.uplink_member(segment)) {
            let wanted = match member {
                Member::Port(index) => self.port(index).is_some_and(|port| {
                    port.segment == segment
                        && (to.is_group() || port.nic.router)
                        && port.queues.first.tx.offloads().is_some()
                }),
                Member::Uplink(_) => true,
            };
            if !wanted || from == Some(member) {
                continue;
            }
            if self.enqueue(member, class, packet, &mut 0) {
                was_sent = true;
            } else {
                failure = Some(self.enqueue_error(member));
                self.note_drop(member, DropReason::BroadcastLost);
            }
        }
        failure.filter(|_| !was_sent).map_or(Ok(()), Err)
    }

    /// Sends a frame of the host's own on the segment of `uplink`. It is dropped if there is no
    /// room.
    pub fn send_on(&mut self, uplink: u8, class: TxClass, frame: &mut PacketBuilder) {
        if let Some(mut packet) = frame.packet()
            && let Some(to) = self.find_or_flood(uplink, None, class, &mut packet)
        {
            self.send_to(to, class, frame);
        }
    }

    /// Sends a frame of the host's own to `to`, or counts it as lost there.
    pub fn send_to(&mut self, to: Member, class: TxClass, frame: &mut PacketBuilder) {
        if !frame.packet().is_some_and(|mut packet| self.enqueue(to, class, &mut packet, &mut 0)) {
            self.note_drop(to, DropReason::HostFrameLost);
        }
    }

    /// Sends a frame of the host's own to the guest on port `index`, and charges it to that guest.
    pub fn reply(&mut self, index: u8, frame: &mut PacketBuilder) {
        let Some((nic, _)) = self.plan.nic(index) else { return };
        self.send_to(Member::Port(index), TxClass::guest(nic.guest), frame);
    }

    /// The queue of `to`. For a port, that is the one that the last packet was steered to.
    fn queue(&mut self, to: Member, class: TxClass) -> Option<Queue<'_>> {
        let (sink, usages, vlan, mtu): (&mut dyn Sink, _, _, _) = match to {
            Member::Port(index) => {
                let Port { queues, receive_mtu, .. } = self.port(index)?;
                let PortQueue { tx, usages, .. } = queues.selected();
                (tx, usages, 0, *receive_mtu)
            }
            Member::Uplink(uplink) => {
                let vlan = self.plan.uplinks.get(usize::from(uplink))?.vlan.get();
                let mtu = *self.mtus.get(usize::from(uplink))?;
                let nic = self.nics.of(uplink).filter(|nic| nic.is_open && nic.link)?;
                (nic.adapter.nic, &mut nic.usages, vlan, mtu)
            }
        };
        Some(Queue { sink, usage: usages.get_mut(class.index())?, vlan, mtu })
    }

    /// Queues the segments of `packet` from number `next` on, and returns whether all fitted.
    pub fn enqueue(
        &mut self,
        to: Member,
        class: TxClass,
        packet: &mut Packet,
        next: &mut u16,
    ) -> bool {
        if let Member::Port(index) = to
            && let Some(port) = self.ports.get_mut(usize::from(index))
        {
            port.queues.steer(packet, self.now);
            port.queues.selected().release();
        }
        let Some(Queue { sink, usage, vlan, mtu }) = self.queue(to, class) else { return false };
        let Some(offloads) = sink.offloads() else { return false };
        let tag = [ethernet::VLAN, vlan].map(u16::to_be_bytes);
        let mut queued = 0u64;
        let push = &mut |mut offload: Offload, headers: &[u8], body: &[u8]| {
            let (addresses, rest) =
                (headers.field::<{ ethernet::TYPE }>(0), headers.tail(ethernet::TYPE));
            let parts: &[&[u8]] = if vlan == 0 {
                &[headers, body]
            } else {
                offload.shift(ethernet::TAG_SHIFT);
                &[&addresses, tag.as_flattened(), rest, body]
            };
            let len = parts.iter().map(|part| part.len()).sum();
            let cost = sink.cost(len);
            let taken = usage.admits(sink.level(), cost) && sink.push(&offload, parts, len);
            if taken {
                usage.charge(sink.level(), cost);
                increment(&mut queued);
            }
            taken
        };
        let all = match packet.bytes.len() <= usize::from(mtu).wrapping_add(ethernet::HEADER) {
            true => packet.emit_frames(offloads, next, push),
            false => packet.emit_within_mtu(mtu, offloads, next, push).unwrap_or(false),
        };
        if let Member::Port(index) = to
            && let Some(Port { stats: Stats { counts, .. }, .. }) = self.port(index)
        {
            counts.received = counts.received.wrapping_add(queued);
        }
        all
    }

    /// Backpressure, after a failed [`enqueue`](Self::enqueue): when to retry, or `None` to drop
    /// the frame. A guest that makes room after this call wakes the switch sooner, but not one that
    /// made room before it.
    pub fn retry_deadline(&mut self, to: Member, class: TxClass) -> Option<Instant> {
        let now = self.now;
        let Queue { sink, usage, .. } = self.queue(to, class)?;
        let until = sink.offloads().and_then(|_| usage.retry_deadline(sink.level(), now))?;
        match to {
            Member::Port(index) => {
                self.port(index)?.queues.selected().tx.sender.listen();
                Some(until)
            }
            Member::Uplink(_) => Some(until.min(now.after(TX_RETRY_INTERVAL))),
        }
    }

    /// Notifies the guests and the physical NICs of the frames that have been queued.
    pub fn flush(&mut self, wake: &mut dyn FnMut(u8, u64)) {
        for port in self.ports.iter_mut() {
            let vcpus = port.queues.iter_mut().fold(0, |all, queue| {
                queue.release();
                all | queue.tx.sender.notify(1)
            });
            if vcpus != 0 {
                wake(port.nic.guest, vcpus);
            }
        }
        for nic in self.nics.all.iter_mut().filter(|nic| nic.is_open) {
            nic.adapter.nic.flush();
            if let Some((guest, vcpus)) = nic.adapter.nic.guest_to_wake() {
                wake(guest, vcpus);
            }
        }
    }
}
