//! The network device (5.1). It moves frames and their headers between its queues and a
//! [`NetBackend`], and leaves their validation to the network service.

#[cfg(test)]
mod tests;

use core::time::Duration;

use hardtack_types::{GuestRam, Instant};
use virtio_spec::net::{F as NetFeatures, Hdr};
use zerocopy::IntoBytes;

use super::spec::NetConfig;
use super::{Chain, Device, Fault, Features, Id, Pass};

const HEADER: usize = size_of::<Hdr>();
/// The header's last field counts a frame's buffers.
const BEFORE_COUNT: usize = HEADER - 2;
/// The budget charged for a frame, besides its bytes.
const FRAME_COST: usize = 256;
/// Interrupt moderation: after an interrupt for a stream of frames, the next frames wait this long
/// and share one.
const MODERATION_DELAY: Duration = Duration::from_micros(100);
/// The work above which received frames count as a stream: more than two small frames, or one
/// large. A lone request is never delayed.
const STREAM_THRESHOLD: usize = 1024;

/// The device's end of the channel to the network service. A record is a virtio-net header (5.1.6)
/// and a frame.
pub trait NetBackend {
    /// The longest record.
    const RECORD: usize;

    /// Has `fill` write a record of `len` bytes. Returns whether there was room.
    fn send(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault>;

    /// The oldest record that has arrived.
    fn peek(&mut self) -> Option<&[u8]>;

    /// Drops the record that [`peek`](Self::peek) gives.
    fn pop(&mut self);

    /// Counts the oldest record as a receive overrun: it is about to be dropped, as the driver's
    /// buffers can never hold it. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn note_overrun(&mut self) {}

    /// Drops the records that have arrived, and sets the negotiated `features`. From now on only
    /// frames that they allow should arrive. With no features, none should.
    fn expect(&mut self, features: Features);
}

/// The state of receive interrupt moderation.
#[derive(Clone, Copy, PartialEq)]
enum Moderation {
    None,
    /// The delay starts at the next call that is given the time.
    Starting,
    Until(Instant),
}

/// The result of trying to deliver one frame.
enum Outcome {
    Delivered,
    /// The driver's buffers can never hold it.
    TooLong,
    NoBuffers,
}

/// virtio-net, with one pair of queues.
pub struct Net<W> {
    backend: W,
    config: NetConfig,
    /// The driver negotiated mergeable receive buffers.
    merges: bool,
    /// The frame for which the backend had no room.
    unsent: Option<Chain>,
    moderation: Moderation,
    /// The work of receiving since the last interrupt.
    received: usize,
}

impl<W: NetBackend> Net<W> {
    /// The queue that frames arrive in.
    pub const RECEIVE: u16 = 0;
    /// The queue that they leave by.
    pub const TRANSMIT: u16 = 1;

    /// A NIC with this address, for packets of up to `mtu` bytes.
    pub fn new(backend: W, mac: [u8; 6], mtu: u16) -> Self {
        let config = NetConfig { mac, unused: [0; 4], mtu: mtu.into() };
        Self {
            backend,
            config,
            merges: false,
            unsent: None,
            moderation: Moderation::None,
            received: 0,
        }
    }

    /// The channel to the network service.
    pub fn backend_mut(&mut self) -> &mut W {
        &mut self.backend
    }

    /// The queues to [wake](super::VirtioPci::wake), after a notification from the backend or at
    /// the [`deadline`](Self::deadline).
    pub fn waiting(&mut self, now: Instant) -> impl Iterator<Item = u16> + use<W> {
        if self.deadline(now) <= now {
            self.moderation = Moderation::None;
        }
        let arrived = self.moderation == Moderation::None && self.backend.peek().is_some();
        let unsent = self.unsent.as_ref().map(|_| Self::TRANSMIT);
        arrived.then_some(Self::RECEIVE).into_iter().chain(unsent)
    }

    /// When to call [`waiting`](Self::waiting) again. Call this after the device was served.
    pub fn deadline(&mut self, now: Instant) -> Instant {
        if self.moderation == Moderation::Starting {
            self.moderation = Moderation::Until(now.after(MODERATION_DELAY));
        }
        if let Moderation::Until(end) = self.moderation { end } else { Instant::NEVER }
    }

    fn transmit(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        while let Some(mut chain) =
            self.unsent.take().map_or_else(|| pass.pop(), |c| Ok(Some(c)))?
        {
            // One that is too long goes as an empty record, to be counted with the malformed.
            let len = Some(chain.readable()).filter(|&len| len <= W::RECORD).unwrap_or(0);
            if !self.backend.send(len, |record| chain.read(pass.ram, record))? {
                self.unsent = Some(chain);
                break;
            }
            pass.budget.spend(len.saturating_add(FRAME_COST));
            pass.complete(chain)?;
        }
        Ok(())
    }

    fn receive(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let mut is_first = true;
        while self.moderation == Moderation::None
            && !pass.budget.is_spent()
            && let Some(record) = self.backend.peek()
        {
            let (mark, cost) = (pass.mark(), record.len().saturating_add(FRAME_COST));
            // The driver must never see some of a frame's buffers without the rest.
            let outcome = deliver(record, self.merges, pass).inspect_err(|_| pass.rewind(mark))?;
            match outcome {
                Outcome::Delivered => self.received = self.received.saturating_add(cost),
                Outcome::TooLong => {
                    pass.rewind(mark);
                    self.backend.note_overrun();
                }
                Outcome::NoBuffers => {
                    pass.rewind(mark);
                    // What does not fit in a whole slice never will.
                    if !(is_first && pass.budget.is_spent()) {
                        break;
                    }
                    self.backend.note_overrun();
                }
            }
            pass.budget.spend(cost);
            self.backend.pop();
            is_first = false;
        }
        Ok(())
    }
}

/// Copies a record into receive buffers. The first is written last, once their number is known.
fn deliver(record: &[u8], merges: bool, pass: &mut Pass<impl GuestRam>) -> Result<Outcome, Fault> {
    let Some(mut first) = pass.pop()? else { return Ok(Outcome::NoBuffers) };
    let (head, mut rest) = record.split_at_checked(first.writable()).unwrap_or((record, &[]));
    let (header, start) = head.split_at_checked(HEADER).ok_or(Fault::TooShort)?;
    let (place, mut count) = (pass.reserve_used(), 1u16);
    while !rest.is_empty() {
        if !merges || count == pass.queue_size() {
            return Ok(Outcome::TooLong);
        }
        let Some(mut chain) = pass.pop()? else { return Ok(Outcome::NoBuffers) };
        let part = rest.split_off(..chain.writable().min(rest.len())).unwrap_or_default();
        chain.write(pass.ram, part)?;
        pass.complete(chain)?;
        count = count.saturating_add(1);
    }
    for part in [header.get(..BEFORE_COUNT).unwrap_or_default(), &count.to_le_bytes(), start] {
        first.write(pass.ram, part)?;
    }
    pass.complete_at(place, first).map(|()| Outcome::Delivered)
}

impl<W: NetBackend> Device for Net<W> {
    const ID: Id = Id::Net;
    const QUEUES: u16 = 2;

    fn features(&self) -> Features {
        let sending = NetFeatures::CSUM | NetFeatures::HOST_TSO4 | NetFeatures::HOST_TSO6;
        let receiving = NetFeatures::GUEST_CSUM | NetFeatures::GUEST_TSO4 | NetFeatures::GUEST_TSO6;
        (NetFeatures::MAC | NetFeatures::MTU | NetFeatures::MRG_RXBUF | sending | receiving).into()
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn negotiated(&mut self, features: Features) {
        self.merges = features.contains(NetFeatures::MRG_RXBUF.into());
        self.backend.expect(features);
    }

    fn reset(&mut self) {
        self.unsent = None;
        (self.moderation, self.received) = (Moderation::None, 0);
        self.backend.expect(Features::empty());
    }

    fn serve(&mut self, queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        if queue == Self::RECEIVE { self.receive(pass) } else { self.transmit(pass) }
    }

    fn interrupted(&mut self, queue: u16) {
        if queue == Self::RECEIVE && core::mem::take(&mut self.received) > STREAM_THRESHOLD {
            self.moderation = Moderation::Starting;
        }
    }
}
