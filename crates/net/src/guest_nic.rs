//! A NIC that a driver guest runs, and bridges to its virtio NIC.
//!
//! The guest is trusted as far as the LAN is: it may send any frame, and the fabric validates each
//! as it does a NIC's.

use core::time::Duration;

use hardtack_manifest::network::Mac;
use hardtack_sync::{NetChannel, NetEndpoint, Receiver};
use hardtack_types::Instant;
use zerocopy::FromBytes;

use crate::fabric::MIN_GSO_SIZE;
use crate::spec::{Fields, ethernet};
use crate::switch::PortTx;
use crate::{Nic, NicStatus, Offload, Offloads, QueueLevel, Sink, receive_by_peeking};

/// The most frames that one record may become: as many as at a switch port. The guest coalesces what
/// the LAN sends (GRO), so a short record may have a GSO size that a port refuses.
const MAX_SEGMENTS: usize = NetChannel::RECORD / MIN_GSO_SIZE as usize;
/// A guest rings no doorbell when its driver comes or goes.
const LINK_POLL: Duration = Duration::from_millis(500);

/// The switch's end of a driver guest's channel. It has a link while the guest's virtio NIC has a
/// driver. Internal to Hardtack's crates.
pub struct GuestNic {
    guest: u8,
    tx: PortTx,
    receiver: Receiver,
}

impl GuestNic {
    /// The NIC of the guest with this index.
    pub fn new(guest: u8, NetEndpoint { sender, receiver, state }: NetEndpoint) -> Self {
        Self { guest, tx: PortTx { sender, state }, receiver }
    }
}

impl Sink for GuestNic {
    fn offloads(&self) -> Option<Offloads> {
        self.tx.offloads()
    }

    fn level(&mut self) -> QueueLevel {
        self.tx.level()
    }

    fn cost(&self, len: usize) -> u64 {
        self.tx.cost(len)
    }

    fn push(&mut self, offload: &Offload, parts: &[&[u8]], len: usize) -> bool {
        self.tx.push(offload, parts, len)
    }
}

impl Nic for GuestNic {
    /// A bridge is always promiscuous.
    fn open(&mut self, _: bool) {}

    /// The guest's stop ends the DMA.
    fn close(&mut self) {}

    fn poll(&mut self, now: Instant) -> NicStatus {
        NicStatus { link: self.tx.offloads().is_some(), due: now.after(LINK_POLL), trouble: None }
    }

    fn receive(&mut self, offload: &mut Offload, into: &mut [u8]) -> Option<usize> {
        receive_by_peeking(self, offload, into)
    }

    fn peek(&mut self, offload: &mut Offload, from: usize, into: &mut [u8]) -> Option<usize> {
        let frame = split_record(self.receiver.peek()?, offload).unwrap_or_default();
        let len = into.len().min(frame.tail(from).len());
        into.get_mut(..len)?.copy_from_slice(frame.tail(from).get(..len)?);
        Some(frame.len())
    }

    fn discard(&mut self) {
        self.receiver.pop();
    }

    fn flush(&mut self) {}

    fn guest_to_wake(&mut self) -> Option<(u8, u64)> {
        let vcpus = self.tx.sender.notify(1) | self.receiver.notify();
        (vcpus != 0).then_some((self.guest, vcpus))
    }
}

/// Splits `record` into its header and its frame, and returns the frame. Refuses GSO that
/// would cost the switch more than a port's can.
fn split_record<'a>(record: &'a [u8], offload: &mut Offload) -> Option<&'a [u8]> {
    let (header, frame) = Offload::read_from_prefix(record).ok()?;
    if header.is_gso()
        && (frame.len().checked_div(header.gso_size.get().into())? > MAX_SEGMENTS
            || Mac(frame.field(ethernet::DESTINATION)).is_group())
    {
        return None;
    }
    *offload = header;
    Some(frame)
}
