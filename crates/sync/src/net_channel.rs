//! The memory that a guest's NIC shares with the switch. Frames cross by copy.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use crate::{Pipe, Receiver, Sender};

/// Frames on their way to one receive queue.
type ToGuest = Pipe<{ 512 * 1024 }>;

/// The channel between a guest's NIC and the switch: two pipes whose records are a virtio-net
/// header and a frame. All zeros is empty.
#[derive(FromZeros)]
pub struct NetChannel {
    state: NicState,
    /// Smaller, as the guest's own virtqueue holds its backlog.
    from_guest: Pipe<{ 256 * 1024 }>,
    to_guest: ToGuest,
}

/// What the NIC tells the switch.
#[derive(FromZeros)]
pub struct NicState {
    /// The virtio features that the guest's driver has negotiated, or zero while there is no
    /// driver.
    pub features: AtomicU64,
    /// How many times its guest has booted.
    pub boots: AtomicU32,
}

/// One end of a [`NetChannel`].
pub struct NetEndpoint {
    /// Frames to the other end.
    pub sender: Sender,
    /// Frames from the other end.
    pub receiver: Receiver,
    /// The NIC's state, which the guest's end writes.
    pub state: &'static NicState,
}

impl NetChannel {
    /// The longest record: the header, and a tagged frame with the longest IPv6 packet.
    pub const RECORD: usize = 12 + 18 + 40 + u16::MAX as usize;

    /// A record of this length from the guest's end reports a receive overrun: a frame that the
    /// driver's buffers could not hold. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub const OVERRUN: usize = 1;

    /// Splits the channel into the guest's end and the switch's.
    pub fn split(&'static mut self) -> (NetEndpoint, NetEndpoint) {
        let (guest_tx, switch_rx) = self.from_guest.split();
        let (switch_tx, guest_rx) = self.to_guest.split();
        let end = |sender, receiver| NetEndpoint { sender, receiver, state: &self.state };
        (end(guest_tx, guest_rx), end(switch_tx, switch_rx))
    }
}

/// What a [`NetChannel`] needs for each of its NIC's receive queues after the first. All zeros is
/// empty and disabled. Internal to Hardtack's crates.
#[derive(FromZeros)]
pub struct RxChannel {
    is_enabled: AtomicBool,
    to_guest: ToGuest,
}

/// One end of an [`RxChannel`]. Internal to Hardtack's crates.
pub struct RxEndpoint<E> {
    /// The guest's [`Receiver`], or the switch's [`Sender`].
    pub pipe: E,
    /// Whether the driver uses the queue. The guest's end writes this.
    pub is_enabled: &'static AtomicBool,
}

impl RxChannel {
    /// Splits the channel into the guest's end and the switch's.
    pub fn split(&'static mut self) -> (RxEndpoint<Receiver>, RxEndpoint<Sender>) {
        let ((sender, receiver), is_enabled) = (self.to_guest.split(), &self.is_enabled);
        (RxEndpoint { pipe: receiver, is_enabled }, RxEndpoint { pipe: sender, is_enabled })
    }
}
