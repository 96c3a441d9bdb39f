//! A switch port: the switch's end of one guest NIC's channel.

use core::sync::atomic::Ordering;

use hardtack_manifest::network::{Network, Nic};
use hardtack_sync::{NicState, Sender};
use zerocopy::IntoBytes;

use super::fair_queue::{QueueUsage, TokenBucket};
use super::source_guard::SourceGuard;
use crate::report::Stats;
use crate::{Offload, Offloads, QueueLevel, Sink};

pub struct Port {
    pub nic: &'static Nic,
    pub network: &'static Network,
    pub segment: u8,
    pub guard: SourceGuard,
    pub tx: PortTx,
    /// Each traffic class's use of `tx`.
    pub usages: &'static mut [QueueUsage],
    /// The rate limit for broadcasts, each of which costs every guest on the network some time.
    pub broadcasts: TokenBucket<500, 500>,
    /// The MTU from the guest through its network's uplink, and the MTU towards the guest.
    pub path_mtu: u16,
    pub receive_mtu: u16,
    pub stats: Stats,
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
