//! The poll loop: takes frames from each guest and each physical NIC in turn.

use core::mem::offset_of;
use core::net::Ipv4Addr;
use core::sync::atomic::Ordering;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Label, Mac, Plan, Trailer};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::{NetChannel, NetEndpoint, Receiver, RxEndpoint, Sender};
use hardtack_types::{Instant, Random, low8};

use crate::interface::ARP_TIMEOUT;
use crate::packet::Packet;
use crate::report::{DropReason, Logger, increment};
use crate::route::{HEAD, Hop, Router, Unread, starts_tcp};
use crate::spec::{Fields, ethernet};
use crate::switch::{Member, Port, PortTx, Switch, TxClass};
use crate::syslog::SyslogSender;
use crate::{Adapter, Log, NicCounters, Offload, Tap};

/// The bytes that one NIC may move in one poll, and what each frame is charged on top of its
/// length.
const POLL_BUDGET: usize = 128 * 1024;
const FRAME_COST: usize = 1024;
/// A smaller GSO size would let one send become thousands of frames. Broadcasts may not use GSO at
/// all: many frames would count as one against their rate limit.
pub(crate) const MIN_GSO_SIZE: u16 = 256;

/// What the host provides for its networks.
pub struct Parts<'a> {
    /// The networks as the builder described them.
    pub plan: &'static Plan,
    /// The switch's end of the [`NetChannel`] of each of the plan's NICs.
    pub plugs: &'a mut dyn Iterator<Item = NetEndpoint>,
    /// The machine's NICs, in PCI order.
    pub adapters: &'a mut dyn ExactSizeIterator<Item = Adapter>,
    /// The log, for messages to the operator.
    pub log: &'static Log,
    /// The console output to send to the plan's syslog server.
    pub taps: &'static [Tap],
    /// Fresh random bytes.
    pub seed: [u8; 32],
}

/// The receive side of a switch port: frames from one guest NIC.
pub(crate) struct PortRx {
    receiver: Receiver,
    /// The guest's boot count when the switch last looked.
    boots: u32,
    /// Set while the oldest frame has been routed but waits for ARP or for room in a queue.
    pending: Option<PendingFrame>,
}

#[derive(Clone, Copy)]
struct PendingFrame {
    hop: Hop,
    /// How many of its segments or fragments have been sent.
    sent: u16,
    since: Instant,
}

/// All of an appliance's networks.
pub struct Fabric {
    pub(crate) port_rx: &'static mut [PortRx],
    pub(crate) router: Router,
    syslog: &'static mut [SyslogSender],
    /// Its address, once that is known.
    pub(crate) syslog_server: Option<Ipv4Addr>,
    /// A buffer for a frame from a physical NIC, or for a fragment that was held.
    scratch: &'static mut [u8; NetChannel::RECORD],
}

impl Fabric {
    /// Builds the fabric in `arena`.
    pub fn new(arena: &mut Arena, parts: Parts) -> Result<Self, OutOfMemory> {
        Self::with_trailer(arena, parts, &Trailer::ABSENT)
    }

    /// Like [`Self::new`], with the settings that follow the plan in the payload. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    pub fn with_trailer(
        arena: &mut Arena,
        parts: Parts,
        trailer: &Trailer,
    ) -> Result<Self, OutOfMemory> {
        let Parts { plan, plugs, adapters, log, taps, seed } = parts;
        let mut port_tx = heapless::Vec::<_, { limit::ALL_NICS }>::new();
        let port_rx = arena.collect(plugs.take(plan.nics.len()).map(|endpoint| {
            // A plan has at most `ALL_NICS`.
            let _fits = port_tx.push(PortTx { sender: endpoint.sender, state: endpoint.state });
            PortRx { receiver: endpoint.receiver, boots: 0, pending: None }
        }))?;
        let log = Logger { ring: log, marks_severity: trailer.marks_severity != 0 };
        let switch = Switch::new(arena, plan, &mut port_tx.into_iter(), adapters, log)?;
        let router = Router::new(arena, plan, trailer, switch, Random::new(seed))?;
        let syslog = arena.collect(taps.iter().map(SyslogSender::new))?;
        Ok(Self {
            port_rx,
            router,
            syslog,
            syslog_server: plan.syslog.server.get(),
            scratch: arena.zeroed()?,
        })
    }

    /// Gives the plan's NIC `index` its receive queues after the first. Internal to Hardtack's
    /// crates.
    #[doc(hidden)]
    pub fn add_rx_queues(
        &mut self,
        arena: &mut Arena,
        index: u8,
        ends: &mut dyn Iterator<Item = RxEndpoint<Sender>>,
    ) -> Result<(), OutOfMemory> {
        self.router.switch.port(index).map_or(Ok(()), |port| port.queues.extend(arena, ends))
    }

    /// The MAC of the plan's NIC `index`.
    pub fn mac(&self, index: usize) -> Option<Mac> {
        Some(self.router.switch.ports.get(index)?.guard.mac)
    }

    /// The MTU for the plan's NIC `index`, as far as it is known yet.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn mtu(&self, index: usize) -> Option<u16> {
        Some(self.router.switch.ports.get(index)?.path_mtu)
    }

    /// Whether the host has an address on the plan's `uplink`. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn has_address(&self, uplink: usize) -> bool {
        matches!(self.router.ifaces.get(uplink), Some(Some(iface)) if iface.lease.is_some())
    }

    /// Whether the host may yet get its first address on some uplink. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn is_starting(&self) -> bool {
        self.router.ifaces.iter().flatten().any(|iface| iface.is_starting())
    }

    /// Has the host give this name to its servers. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn set_host_name(&mut self, name: Label) {
        self.router.ifaces.iter_mut().flatten().for_each(|iface| iface.host_name = name);
    }

    /// The counters of each guest NIC in the plan, and then of each physical NIC.
    pub fn counts(&self) -> impl Iterator<Item = NicCounters> {
        let Switch { ports, nics, .. } = &self.router.switch;
        let stats = ports.iter().map(|port| &port.stats);
        stats.chain(nics.all.iter().map(|nic| &nic.stats)).map(|stats| stats.counts)
    }

    /// Whether every complete line of the taps has gone to a NIC.
    pub fn is_drained(&self) -> bool {
        self.syslog.iter().all(SyslogSender::is_drained)
    }

    /// Stops the machine's NICs for good.
    pub fn close(&mut self) {
        self.router.switch.nics.all.iter_mut().for_each(|nic| nic.adapter.nic.close());
    }

    /// Polls every NIC and timer, and returns when to poll again: [`Instant::ZERO`] if there is
    /// more to do. A guest's doorbell, a NIC's interrupt or text in a tap also needs a poll. Calls
    /// `wake` for each guest whose channel has new frames or new room.
    pub fn poll(&mut self, now: Instant, wake: &mut dyn FnMut(u8)) -> Instant {
        self.poll_vcpus(now, &mut |guest, _| wake(guest))
    }

    /// Like [`Self::poll`], and gives `wake` the mask of that guest's vCPUs to wake. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    pub fn poll_vcpus(&mut self, now: Instant, wake: &mut dyn FnMut(u8, u64)) -> Instant {
        self.router.switch.now = now;
        let mut due = self.router.switch.nics.poll(now);
        for (index, rx) in (0..=u8::MAX).zip(self.port_rx.iter_mut()) {
            rx.check_restart(index, &mut self.router);
        }
        for nic in 0..low8(self.router.switch.nics.all.len() as u64) {
            if self.receive(nic).is_some() {
                due = Instant::ZERO;
            }
        }
        for iface in self.router.ifaces.iter_mut().flatten() {
            iface.poll(&mut self.router.switch);
        }
        for (index, rx) in (0..=u8::MAX).zip(self.port_rx.iter_mut()) {
            due = due.min(rx.drain(index, &mut self.router, self.scratch));
            if let vcpus @ 1.. = rx.receiver.notify()
                && let Some((nic, _)) = self.router.plan.nic(index)
            {
                wake(nic.guest, vcpus);
            }
        }
        for source in self.syslog.iter_mut() {
            due = due.min(source.poll(&mut self.router, self.syslog_server));
        }
        due = due.min(self.router.poll());
        self.router.switch.flush(wake);
        self.router.ifaces.iter().flatten().fold(due, |due, iface| due.min(iface.deadline()))
    }

    /// Receives from one physical NIC, up to the poll budget. Returns `None` if it ran out of
    /// frames first.
    fn receive(&mut self, index: u8) -> Option<()> {
        let mut budget = POLL_BUDGET;
        while budget != 0 {
            let nic = self
                .router
                .switch
                .nics
                .all
                .get_mut(usize::from(index))
                .filter(|nic| nic.is_open)?;
            let (mut offload, head) = (Offload::default(), self.scratch.first_chunk_mut::<HEAD>()?);
            let peeked = nic.adapter.nic.peek(&mut offload, 0, head);
            let unread =
                peeked.filter(|len| (HEAD..=NetChannel::RECORD).contains(len) && starts_tcp(head));
            let len = match unread {
                Some(len) => len,
                None => nic.adapter.nic.receive(&mut offload, self.scratch)?,
            };
            budget = budget.saturating_sub(len.saturating_add(FRAME_COST));
            self.accept(index, &mut offload, len, unread.is_some());
            if unread.is_some() {
                self.router.switch.nics.all.get_mut(usize::from(index))?.adapter.nic.discard();
            }
        }
        Some(())
    }

    /// Validates and routes a frame of `len` bytes from NIC `index`. It is in the scratch buffer, or
    /// if it `is_unread` its [`HEAD`] is.
    fn accept(
        &mut self,
        index: u8,
        offload: &mut Offload,
        len: usize,
        is_unread: bool,
    ) -> Option<()> {
        let Switch { nics, log, now, .. } = &mut self.router.switch;
        let (vlan, frame) = untag(offload, self.scratch.get_mut(..len).unwrap_or_default());
        let unread = is_unread.then_some(Unread { nic: index, tag: len.wrapping_sub(frame.len()) });
        let (uplink, nic) = (nics.uplink_on(index, vlan), nics.all.get_mut(usize::from(index))?);
        increment(&mut nic.stats.counts.frames);
        let Some(mut packet) = Packet::new(offload, frame) else {
            nic.note_drop(DropReason::Malformed, format_args!(""), *log, *now);
            return None;
        };
        let Some(uplink) = uplink.filter(|_| !packet.is_tagged()) else {
            nic.note_drop(DropReason::OtherVlan, format_args!(" ({vlan})"), *log, *now);
            return None;
        };
        let is_group = packet.destination().is_group();
        let class = if is_group { TxClass::EXTERNAL_BROADCAST } else { TxClass::EXTERNAL };
        self.router.receive(uplink, class, &mut packet, unread);
        if packet.is_ipv4_fragment() {
            self.router.release_fragments(uplink, Member::Uplink(uplink), class, self.scratch);
        }
        Some(())
    }
}

/// A frame's VLAN, or zero, and the frame without its tag.
fn untag<'a>(offload: &mut Offload, frame: &'a mut [u8]) -> (u16, &'a mut [u8]) {
    if frame.word(ethernet::TYPE) != ethernet::VLAN {
        return (0, frame);
    }
    let vlan = frame.word(ethernet::HEADER) & ethernet::VLAN_ID;
    frame.set(ethernet::TAG, frame.field::<{ ethernet::TYPE }>(0));
    offload.shift(-ethernet::TAG_SHIFT);
    (vlan, frame.tail_mut(ethernet::TAG))
}

impl PortRx {
    /// Resets the port's state if its guest has restarted.
    pub fn check_restart(&mut self, index: u8, router: &mut Router) {
        let Some(port) = router.switch.port(index) else { return };
        let boots = port.queues.first.tx.state.boots.load(Ordering::Acquire);
        if core::mem::replace(&mut self.boots, boots) != boots {
            router.reset_port(index);
        }
    }

    /// Forwards the guest's frames, up to the poll budget. Returns when to poll again, unless the
    /// guest rings its doorbell first.
    fn drain(&mut self, index: u8, router: &mut Router, scratch: &mut [u8]) -> Instant {
        let Some((nic, _)) = router.plan.nic(index) else { return Instant::NEVER };
        let (class, now) = (TxClass::guest(nic.guest), router.switch.now);
        let mut budget = POLL_BUDGET;
        while budget != 0 {
            let Some(record) = self.receiver.peek() else { return Instant::NEVER };
            budget = budget.saturating_sub(record.len().saturating_add(FRAME_COST));
            let pair = record.byte(offset_of!(Offload, buffers));
            let (len, mut packet) = (record.len(), Packet::of_record(record));
            let is_fragment = packet.as_ref().is_some_and(Packet::is_ipv4_fragment);
            let pending = self.pending.take().or_else(|| {
                let hop = match &mut packet {
                    Some(packet) => admit(index, pair, class, packet, router),
                    None => drop_invalid(index, len, &mut router.switch),
                };
                Some(PendingFrame { hop: hop?, sent: 0, since: now })
            });
            if let Some((PendingFrame { mut hop, mut sent, since }, mut packet)) =
                pending.zip(packet)
                && let Err(mut until) =
                    router.forward(&mut hop, Some(index), class, &mut packet, &mut sent)
            {
                if matches!(hop, Hop::Neighbour(..)) {
                    until = until.min(since.after(ARP_TIMEOUT));
                }
                if until > now {
                    self.pending = Some(PendingFrame { hop, sent, since });
                    return until;
                }
                router.note_loss(Member::Port(index), hop);
            }
            if is_fragment && let Some(segment) = router.switch.port(index).map(|port| port.segment)
            {
                router.release_fragments(segment, Member::Port(index), class, scratch);
            }
            self.receiver.pop();
        }
        Instant::ZERO
    }
}

/// Counts a guest's record of `len` bytes that holds no valid frame.
#[cold]
fn drop_invalid(index: u8, len: usize, switch: &mut Switch) -> Option<Hop> {
    let reason = if len == NetChannel::OVERRUN {
        DropReason::Overrun
    } else {
        increment(&mut switch.port(index)?.stats.counts.frames);
        DropReason::Malformed
    };
    switch.note_drop(Member::Port(index), reason);
    None
}

/// Checks a guest's frame against the MTU, the source guard and the rate limits, and routes it.
/// `pair` is the pair of queues that it left by.
fn admit(
    index: u8,
    pair: u8,
    class: TxClass,
    packet: &mut Packet,
    router: &mut Router,
) -> Option<Hop> {
    let (from, now) = (Member::Port(index), router.switch.now);
    let port = router.switch.port(index)?;
    let Port { nic, network, segment, path_mtu, .. } = *port;
    increment(&mut port.stats.counts.frames);
    if packet.offload.is_gso()
        && (packet.offload.gso_size < MIN_GSO_SIZE || packet.destination().is_group())
    {
        router.switch.note_drop(from, DropReason::Malformed);
        return None;
    }
    let is_long = packet.max_len() > path_mtu.into();
    if is_long && packet.max_len() > network.mtu.get().into() {
        router.switch.note_drop(from, DropReason::Oversized);
        return None;
    }
    packet.offload.flags &= !Offload::VERIFIED;

    if let Err(violation) = router.switch.check(index, packet) {
        router.switch.note_drop_with(from, DropReason::Forged, format_args!("{violation}"));
        return None;
    }
    if packet.destination().is_group() && !router.switch.port(index)?.broadcasts.take(now) {
        router.switch.note_drop(from, DropReason::BroadcastRate);
        return None;
    }
    if is_long && !router.check_path_mtu(index, packet) {
        return None;
    }
    router.switch.port(index)?.queues.note_transmit(packet, pair, now);
    if nic.router {
        router.switch.learn(segment, from, packet);
    }
    router.route(segment, from, class, packet)
}
