//! Takes frames from each guest and each NIC in turn.

use core::sync::atomic::Ordering;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Mac, Plan};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::{Cable, Plug, Receiver};
use hardtack_types::{Instant, Random, low8};

use crate::nat::Nat;
use crate::packet::Packet;
use crate::report::{count, say};
use crate::route::{Hop, Router};
use crate::spec::{Fields, ethernet};
use crate::station::{ARP_WAIT, Station};
use crate::switch::{Forgery, Member, Payer, Switch};
use crate::syslog::Source;
use crate::{Adapter, Counts, Log, Offload, Tap};

/// The work of one turn, in bytes, and what a frame costs besides its own.
const TURN: usize = 128 * 1024;
const FRAME_COST: usize = 1024;
/// Smaller pieces would let one send become thousands of frames. Any would let a broadcast pass for
/// one while it is many.
const SMALLEST_SEGMENT: u16 = 256;

/// What the host provides for its networks.
pub struct Parts<'a> {
    /// The networks as the builder described them.
    pub plan: &'static Plan,
    /// The switch's end of a cable for each of the plan's NICs.
    pub plugs: &'a mut dyn Iterator<Item = Plug>,
    /// The machine's NICs, in PCI order.
    pub adapters: &'a mut dyn ExactSizeIterator<Item = Adapter>,
    /// Where to write for the operator.
    pub log: &'static Log,
    /// What to send to the plan's syslog server.
    pub taps: &'static [Tap],
    /// Fresh random bytes.
    pub seed: [u8; 32],
}

/// The way in from one guest's NIC.
struct Inlet {
    receiver: Receiver,
    /// The guest's boot that the switch knows of.
    boot: u32,
    /// The oldest frame has been routed, and waits for its next hop.
    held: Option<Held>,
}

#[derive(Clone, Copy)]
struct Held {
    hop: Hop,
    /// How many of its pieces have gone.
    sent: u16,
    since: Instant,
}

/// All of an appliance's networks.
pub struct Fabric {
    inlets: &'static mut [Inlet],
    router: Router,
    sources: &'static mut [Source],
    /// For a frame from a NIC.
    scratch: &'static mut [u8; Cable::RECORD],
}

impl Fabric {
    /// Puts it together in `arena`.
    pub fn new(arena: &mut Arena, parts: Parts) -> Result<Self, OutOfMemory> {
        let Parts { plan, plugs, adapters, log, taps, seed } = parts;
        let mut random = Random::new(seed);
        let mut outlets = heapless::Vec::<_, { limit::ALL_NICS }>::new();
        let inlets = arena.slice(plan.nics.len(), |_, _| {
            let Plug { sender, receiver, state } = plugs.next().ok_or(OutOfMemory)?;
            outlets.push((sender, state)).map_err(|_| OutOfMemory)?;
            Ok::<_, OutOfMemory>(Inlet { receiver, boot: 0, held: None })
        })?;
        let switch = Switch::new(arena, plan, &mut outlets.into_iter(), adapters, log)?;
        let stations = arena.slice(plan.uplinks.len(), |arena, index| {
            let uplink = plan.uplinks.get(index).filter(|uplink| uplink.has_host);
            uplink
                .map(|uplink| Station::new(arena, low8(index as u64), uplink, random.number()))
                .transpose()
        })?;
        let router = Router { plan, switch, stations, nat: Nat::new(arena, plan, random)?, log };
        let sources = arena
            .slice(taps.len(), |_, index| taps.get(index).map(Source::new).ok_or(OutOfMemory))?;
        Ok(Self { inlets, router, sources, scratch: arena.zeroed()? })
    }

    /// The MAC of the plan's NIC `index`.
    pub fn mac(&self, index: usize) -> Option<Mac> {
        Some(self.router.switch.ports.get(index)?.guard.mac)
    }

    /// What became of the frames of each of the plan's NICs, and then of each of the machine's.
    pub fn counts(&self) -> impl Iterator<Item = Counts> {
        let Switch { ports, cards, .. } = &self.router.switch;
        ports.iter().map(|port| port.counts).chain(cards.all.iter().map(|card| card.counts))
    }

    /// Whether every complete line of the taps has gone to a NIC.
    pub fn is_drained(&self) -> bool {
        self.sources.iter().all(Source::is_drained)
    }

    /// Stops the machine's NICs for good.
    pub fn close(&mut self) {
        self.router.switch.cards.all.iter_mut().for_each(|card| card.adapter.nic.close());
    }

    /// Gives everything a turn, and returns when to come again: [`Instant::ZERO`] if there is more
    /// to do. A guest's ring, a NIC's interrupt or text in a tap calls for it too. `wake` is given
    /// each guest that has news on a cable.
    pub fn poll(&mut self, now: Instant, wake: &mut dyn FnMut(u8)) -> Instant {
        self.router.switch.now = now;
        let mut due = self.router.switch.cards.poll(now);
        for (index, inlet) in (0..=u8::MAX).zip(self.inlets.iter_mut()) {
            inlet.follow_boots(index, &mut self.router);
        }
        for card in 0..low8(self.router.switch.cards.all.len() as u64) {
            if self.receive(card).is_some() {
                due = Instant::ZERO;
            }
        }
        let Router { plan, switch, stations, log, .. } = &mut self.router;
        stations.iter_mut().flatten().for_each(|station| station.poll(switch, plan, log));
        for (index, inlet) in (0..=u8::MAX).zip(self.inlets.iter_mut()) {
            due = due.min(inlet.drain(index, &mut self.router));
            if let Some((nic, _)) =
                self.router.plan.nic(index).filter(|_| inlet.receiver.must_wake())
            {
                wake(nic.guest);
            }
        }
        for source in self.sources.iter_mut() {
            due = due.min(source.poll(&mut self.router));
        }
        self.router.switch.flush(wake);
        self.router.stations.iter().flatten().fold(due, |due, station| due.min(station.deadline()))
    }

    /// One NIC's turn. Returns `None` if it ran out of frames first.
    fn receive(&mut self, index: u8) -> Option<()> {
        let (router, mut budget) = (&mut self.router, TURN);
        while budget != 0 {
            let card =
                router.switch.cards.all.get_mut(usize::from(index)).filter(|card| card.is_open)?;
            let mut offload = Offload::default();
            let len = card.adapter.nic.receive(&mut offload, self.scratch)?;
            budget = budget.saturating_sub(len.saturating_add(FRAME_COST));
            count(&mut card.counts.frames);

            let (vlan, frame) =
                untag(&mut offload, self.scratch.get_mut(..len).unwrap_or_default());
            let Some(mut packet) = Packet::new(&mut offload, frame) else {
                count(&mut card.counts.malformed);
                if card.malformed.is_due(router.switch.now) {
                    say(
                        router.log,
                        format_args!(
                            "{card}: dropped a malformed frame ({} so far)",
                            card.counts.malformed
                        ),
                    );
                }
                continue;
            };
            let Some(uplink) =
                router.switch.cards.uplink_on(index, vlan).filter(|_| !is_tagged(packet.bytes))
            else {
                continue;
            };
            let from = Member::Wire(uplink);
            let payer = if packet.destination().is_group() {
                Payer::OUTSIDE_BROADCAST
            } else {
                Payer::OUTSIDE
            };
            router.switch.observe(uplink, from, &packet);
            if let Some(mut hop) = router.route(uplink, from, payer, &mut packet)
                && router.forward(&mut hop, None, payer, &mut packet, &mut 0).is_err()
            {
                count(&mut router.switch.cards.of(uplink)?.counts.lost);
            }
        }
        Some(())
    }
}

fn is_tagged(frame: &[u8]) -> bool {
    ethernet::TAGS.contains(&frame.word(ethernet::TYPE))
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

impl Inlet {
    /// A guest that has restarted starts afresh.
    fn follow_boots(&mut self, index: u8, router: &mut Router) {
        let Some(port) = router.switch.port(index) else { return };
        let boot = port.outlet.state.boots.load(Ordering::Acquire);
        if core::mem::replace(&mut self.boot, boot) != boot {
            port.guard.reset();
            router.nat.forget(port.nic.guest);
        }
    }

    /// One guest NIC's turn. Returns when it wants the next, unless the guest rings first.
    fn drain(&mut self, index: u8, router: &mut Router) -> Instant {
        let Some((nic, _)) = router.plan.nic(index) else { return Instant::NEVER };
        let (payer, now, mut budget) = (Payer::guest(nic.guest), router.switch.now, TURN);
        while budget != 0 {
            let Some(record) = self.receiver.peek() else { return Instant::NEVER };
            budget = budget.saturating_sub(record.len().saturating_add(FRAME_COST));
            let mut packet = Packet::of_record(record);
            let held = self.held.take().or_else(|| {
                let hop = enter(index, payer, packet.as_mut(), router)?;
                Some(Held { hop, sent: 0, since: now })
            });
            if let Some((mut held, mut packet)) = held.zip(packet)
                && let Err(mut until) =
                    router.forward(&mut held.hop, Some(index), payer, &mut packet, &mut held.sent)
            {
                if matches!(held.hop, Hop::Neighbour(..)) {
                    until = until.min(held.since.after(ARP_WAIT));
                }
                if until > now {
                    self.held = Some(held);
                    return until;
                }
                router.switch.port(index).into_iter().for_each(|port| count(&mut port.counts.lost));
            }
            self.receiver.pop();
        }
        Instant::ZERO
    }
}

/// Judges a guest's frame, which is `None` if it is malformed, and routes it.
fn enter(index: u8, payer: Payer, packet: Option<&mut Packet>, router: &mut Router) -> Option<Hop> {
    let now = router.switch.now;
    let port = router.switch.port(index)?;
    let (name, network, segment, is_router) =
        (&port.nic.name, port.network, port.segment, port.nic.router);
    count(&mut port.counts.frames);
    let Some(packet) = packet.filter(|packet| {
        let is_fine = packet.offload.cut == Offload::WHOLE
            || packet.offload.segment >= SMALLEST_SEGMENT && !packet.destination().is_group();
        is_fine && packet.longest() <= network.mtu.get().into()
    }) else {
        count(&mut port.counts.malformed);
        if port.malformed.is_due(now) {
            let (network, total) = (&network.name, port.counts.malformed);
            say(
                router.log,
                format_args!(
                    "{name}: dropped a malformed or oversized frame on {network} ({total} so far)"
                ),
            );
        }
        return None;
    };
    packet.offload.flags &= !Offload::VERIFIED;

    let verdict = if is_tagged(packet.bytes) {
        Err(Forgery::Tagged)
    } else {
        router.switch.check(index, packet)
    };
    let port = router.switch.port(index)?;
    if let Err(forgery) = verdict {
        count(&mut port.counts.forged);
        if port.forged.is_due(now) {
            let (network, total) = (&network.name, port.counts.forged);
            say(
                router.log,
                format_args!("{name}: dropped a frame on {network} ({total} so far): {forgery}"),
            );
        }
        return None;
    }
    if packet.destination().is_group() && !port.broadcasts.take(now) {
        count(&mut port.counts.lost);
        return None;
    }
    if is_router {
        router.switch.observe(segment, Member::Port(index), packet);
    }
    router.route(segment, Member::Port(index), payer, packet)
}
