//! A switch port: the switch's end of one guest NIC's channel.

use core::sync::atomic::{AtomicBool, Ordering};

use hardtack_manifest::network::{Network, Nic};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::{NicState, RxEndpoint, Sender};
use hardtack_types::{Instant, low8};
use zerocopy::IntoBytes;

use super::fair_queue::{QueueUsage, TokenBucket};
use super::gro::HeldFrame;
use super::source_guard::SourceGuard;
use super::steering::Steering;
use crate::packet::Packet;
use crate::report::Stats;
use crate::{Offload, Offloads, QueueLevel, Sink};

pub struct Port {
    pub nic: &'static Nic,
    pub network: &'static Network,
    pub segment: u8,
    pub guard: SourceGuard,
    pub queues: PortQueues,
    /// The rate limit for broadcasts, each of which costs every guest on the network some time.
    pub broadcasts: TokenBucket<500, 500>,
    /// The MTU from the guest through its network's uplink, and the MTU towards the guest.
    pub path_mtu: u16,
    pub receive_mtu: u16,
    pub stats: Stats,
}

/// The frames for one of the guest's receive queues.
pub struct PortQueue {
    pub tx: PortTx,
    /// Each traffic class's use of `tx`.
    pub usages: &'static mut [QueueUsage],
    /// The frame that segments are being joined to. Release it before queueing another.
    pub held: Option<HeldFrame>,
}

impl PortQueue {
    pub fn new(arena: &mut Arena, tx: PortTx, classes: usize) -> Result<Self, OutOfMemory> {
        let usages = arena.collect((0..classes).map(|_| QueueUsage::default()))?;
        Ok(Self { tx, usages, held: None })
    }
}

/// All of a port's queues.
pub struct PortQueues {
    pub first: PortQueue,
    /// The others, each with whether the guest's driver uses it.
    more: &'static mut [(PortQueue, &'static AtomicBool)],
    steering: Steering,
    /// The queue of the last packet that was steered.
    selected: u8,
}

impl PortQueues {
    pub fn new(first: PortQueue) -> Self {
        Self { first, more: &mut [], steering: Steering::default(), selected: 0 }
    }

    /// Adds the queues after the first.
    pub fn extend(
        &mut self,
        arena: &mut Arena,
        ends: &mut dyn Iterator<Item = RxEndpoint<Sender>>,
    ) -> Result<(), OutOfMemory> {
        let (state, classes) = (self.first.tx.state, self.first.usages.len());
        self.more = arena.try_map(ends, |arena, RxEndpoint { pipe: sender, is_enabled }| {
            PortQueue::new(arena, PortTx { sender, state }, classes).map(|it| (it, is_enabled))
        })?;
        if !self.more.is_empty() {
            self.steering = Steering::new(arena)?;
        }
        Ok(())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut PortQueue> {
        core::iter::once(&mut self.first).chain(self.more.iter_mut().map(|(queue, _)| queue))
    }

    /// Selects the queue that is to receive `packet`.
    pub fn steer(&mut self, packet: &Packet, now: Instant) {
        let enabled = self.more.iter().take_while(|(_, is_on)| is_on.load(Ordering::Acquire));
        self.selected = match low8(enabled.count() as u64) {
            0 => 0,
            more => self.steering.receive(packet, more.saturating_add(1), now),
        };
    }

    pub fn selected(&mut self) -> &mut PortQueue {
        let other = self.more.get_mut(usize::from(self.selected).wrapping_sub(1));
        other.map_or(&mut self.first, |(queue, _)| queue)
    }

    /// Tells the steering that the guest has sent `packet` by `pair`.
    pub fn note_transmit(&mut self, packet: &Packet, pair: u8, now: Instant) {
        let Self { first, more, steering, .. } = self;
        if more.is_empty() {
            return;
        }
        steering.transmit(packet, pair, now, |queue| {
            let other = || more.get(usize::from(queue).wrapping_sub(1)).map(|(queue, _)| queue);
            let queue = if queue == 0 { Some(&*first) } else { other() };
            queue.is_none_or(|queue| queue.tx.sender.pushed() == queue.tx.sender.popped())
        });
    }
}

/// The transmit side of a switch port: frames to the guest.
pub struct PortTx {
    pub sender: Sender,
    pub state: &'static NicState,
}

impl Sink for PortTx {
    fn offloads(&self) -> Option<Offloads> {
        let features = self.state.features.load(Ordering::Acquire);
        (features != 0).then(|| Offloads::of_driver(features))
    }

    fn level(&mut self) -> QueueLevel {
        let (pushed, done) = (self.sender.pushed(), self.sender.popped());
        QueueLevel { pushed, done, capacity: self.sender.capacity() as u64 }
    }

    fn cost(&self, len: usize) -> u64 {
        Sender::cost(len.saturating_add(size_of::<Offload>())) as u64
    }

    fn push(&mut self, offload: &Offload, parts: &[&[u8]], len: usize) -> bool {
        let fill = |mut record: &mut [u8]| {
            for part in [offload.as_bytes()].iter().chain(parts) {
                record.split_off_mut(..part.len()).ok_or(())?.copy_from_slice(part);
            }
            Ok::<_, ()>(())
        };
        self.sender.send(len.saturating_add(size_of::<Offload>()), fill) == Ok(true)
    }
}
