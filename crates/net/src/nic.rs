//! The traits that the machine's NICs and other transmit queues implement for the switch.

use hardtack_manifest::network::Mac;
use hardtack_manifest::network::{NicSelector, Uplink};
use hardtack_types::Instant;

use crate::{Offload, Offloads};

/// How full a queue is, in units of its own choosing.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueLevel {
    /// The total that has ever been queued.
    pub pushed: u64,
    /// How much of that has been sent, in order, or discarded.
    pub done: u64,
    /// The most that it holds.
    pub capacity: u64,
}

/// A queue of frames on their way out of the switch.
pub trait Sink {
    /// The offloads that it supports, or `None` while it takes no frames at all.
    fn offloads(&self) -> Option<Offloads>;

    /// The link's MTU, if the hardware reports one. Otherwise Ethernet's is assumed.
    fn mtu(&self) -> Option<u16> {
        None
    }

    /// How full it is.
    fn level(&mut self) -> QueueLevel;

    /// The room that a frame of `len` bytes takes.
    fn cost(&self, len: usize) -> u64;

    /// Queues the frame that `parts` make up, which have `len` bytes, unless there is no room.
    fn push(&mut self, offload: &Offload, parts: &[&[u8]], len: usize) -> bool;
}

/// The result of polling a NIC.
#[derive(Clone, Copy, Debug)]
pub struct NicStatus {
    /// Whether it has a link.
    pub link: bool,
    /// When to poll it again, unless it interrupts first.
    pub due: Instant,
    /// What has just gone wrong with it, for the operator.
    pub trouble: Option<&'static str>,
}

/// One of the machine's NICs. It leaves VLAN tags in its frames.
pub trait Nic: Sink + Send {
    /// Starts it. If `promiscuous`, it receives frames for any address.
    fn open(&mut self, promiscuous: bool);

    /// Stops it and its DMA for good.
    fn close(&mut self);

    /// Acknowledges its interrupt, and resets it if it has hung. Before `open`, only checks the
    /// link.
    fn poll(&mut self, now: Instant) -> NicStatus;

    /// Copies the next frame to `into`, and returns its length: zero for one that came damaged.
    fn receive(&mut self, offload: &mut Offload, into: &mut [u8]) -> Option<usize>;

    /// Like [`receive`](Self::receive), but leaves the frame where it is, and copies only as much of
    /// it from byte `from` on as fits. A NIC that cannot do so has no frame to show. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    fn peek(&mut self, _offload: &mut Offload, _from: usize, _into: &mut [u8]) -> Option<usize> {
        None
    }

    /// Drops the frame that [`peek`](Self::peek) has just shown. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn discard(&mut self) {}

    /// Tells the hardware of what has been pushed and received.
    fn flush(&mut self);

    /// After a flush: the guest that drives it and the mask of its vCPUs, if those must be woken.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    fn guest_to_wake(&mut self) -> Option<(u8, u64)> {
        None
    }
}

/// A NIC's driver and its addresses.
pub struct Adapter {
    /// Its driver.
    pub nic: &'static mut dyn Nic,
    /// Its MAC, which must be [a valid unicast address](Mac::is_station).
    pub mac: Mac,
    /// Its PCI segment, and its function's number.
    pub pci: [u16; 2],
}

impl Adapter {
    /// Whether an uplink's `nic` is this one. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn is_named_by(&self, uplink: &Uplink) -> bool {
        match uplink.choice {
            NicSelector::Automatic => false,
            NicSelector::Mac => uplink.key == self.mac.0,
            NicSelector::Pci => {
                uplink.key.starts_with(self.pci.map(u16::to_be_bytes).as_flattened())
            }
        }
    }
}

/// [`Nic::receive`] for a NIC that can peek. Internal to Hardtack's crates.
pub fn receive_by_peeking(
    nic: &mut dyn Nic,
    offload: &mut Offload,
    into: &mut [u8],
) -> Option<usize> {
    let len = nic.peek(offload, 0, into)?;
    nic.discard();
    Some(if len <= into.len() { len } else { 0 })
}
