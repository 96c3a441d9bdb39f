//! The network device (5.1). It moves frames and their headers between its queues and a
//! [`NetBackend`], and leaves their validation to the network service. That also steers each flow to
//! one of the receive queues.

mod control;
/// What the transport does not hold.
impl<W: NetBackend> Snapshot for Net<W> {
    fn visit(&mut self, archive: &mut Archive) {
        archive.expect(self.config.mac);
        let pairs = archive.pass(self.active_pairs);
        if archive.is_restoring() && archive.require((1..=self.negotiated_pairs).contains(&pairs)) {
            self.active_pairs = pairs;
            self.backend.set_pairs(pairs);
        }
    }
}

#[cfg(test)]
mod tests;

use core::time::Duration;

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{GuestRam, Instant, low8, low32};
use virtio_spec::net::{F as NetFeatures, Hdr};
use zerocopy::IntoBytes;

use super::spec::NetConfig;
use super::{AdaptivePolling, Chain, Device, Fault, Features, Id, MAX_MULTIQUEUE, Pass};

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

    /// How many receive queues it can steer frames to. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn max_pairs(&self) -> u8 {
        1
    }

    /// Has frames steered to the first `pairs` receive queues only. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn set_pairs(&mut self, _pairs: u8) {}

    /// Has [`peek`](Self::peek) and [`pop`](Self::pop) work on the records for this receive queue.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    fn select(&mut self, _pair: u8) {}
}

/// The state of receive interrupt moderation.
#[derive(Clone, Copy, Default, PartialEq)]
enum Moderation {
    #[default]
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

/// The state of a receive queue and of its transmit queue.
#[derive(Default)]
struct Pair {
    /// The frame for which the backend had no room.
    unsent: Option<Chain>,
    /// That of the transmit queue.
    polling: AdaptivePolling,
    moderation: Moderation,
    /// The work of receiving since the last interrupt.
    received: usize,
}

/// virtio-net. It has one pair of queues, unless its backend can steer frames to several.
pub struct Net<W> {
    backend: W,
    config: NetConfig,
    /// The driver negotiated mergeable receive buffers.
    merges: bool,
    pairs: [Pair; MAX_MULTIQUEUE as usize],
    /// How many pairs the driver negotiated. The control queue follows them (5.1.2).
    negotiated_pairs: u8,
    /// How many of them it has since asked to receive on.
    active_pairs: u8,
}

impl<W: NetBackend> Net<W> {
    /// The queue that frames arrive in.
    pub const RECEIVE: u16 = 0;
    /// The queue that they leave by.
    pub const TRANSMIT: u16 = 1;

    /// A NIC with this address, for packets of up to `mtu` bytes.
    pub fn new(backend: W, mac: [u8; 6], mtu: u16) -> Self {
        let pairs = Some(backend.max_pairs().min(MAX_MULTIQUEUE)).filter(|&pairs| pairs > 1);
        let max_virtqueue_pairs = pairs.map_or(0, u16::from).into();
        let config = NetConfig { mac, status: 0.into(), max_virtqueue_pairs, mtu: mtu.into() };
        let pairs = Default::default();
        Self { backend, config, merges: false, pairs, negotiated_pairs: 1, active_pairs: 1 }
    }

    /// The channel to the network service.
    pub fn backend_mut(&mut self) -> &mut W {
        &mut self.backend
    }

    /// The queues to [wake](super::VirtioPci::wake), after a notification from the backend or at
    /// the [`deadline`](Self::deadline).
    pub fn waiting(&mut self, now: Instant) -> impl Iterator<Item = u16> + use<W> {
        let queues = 0..u16::from(self.negotiated_pairs) << 1;
        let waiting = queues.clone().filter(|&queue| self.is_waiting(queue, now));
        let mask = waiting.fold(0u32, |mask, queue| mask | 1 << queue);
        queues.filter(move |queue| mask & 1 << queue != 0)
    }

    /// When to call [`waiting`](Self::waiting) again. Call this after the device was served.
    pub fn deadline(&mut self, now: Instant) -> Instant {
        let deadlines = (0..self.negotiated_pairs).map(|pair| self.deadline_of(pair, now));
        deadlines.fold(Instant::NEVER, Instant::min)
    }

    fn transmit(&mut self, index: u8, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let Some(Pair { unsent, polling, .. }) = self.pairs.get_mut(usize::from(index)) else {
            return Ok(());
        };
        let is_steered = self.negotiated_pairs > 1;
        polling.begin_pass();
        pass.batch = polling.batch();
        while let Some(mut chain) = unsent.take().map_or_else(|| pass.pop(), |c| Ok(Some(c)))? {
            // One that is too long goes as an empty record, to be counted with the malformed.
            let len = Some(chain.readable()).filter(|&len| len <= W::RECORD).unwrap_or(0);
            let fill = |record: &mut [u8]| {
                chain.read(pass.ram, record)?;
                // The count of buffers, which a sender does not use, tells the switch the pair.
                if let Some(count) = record.get_mut(BEFORE_COUNT..HEADER).filter(|_| is_steered) {
                    count.copy_from_slice(&[index, 0]);
                }
                Ok(())
            };
            if !self.backend.send(len, fill)? {
                *unsent = Some(chain);
                break;
            }
            // TCP makes its frames longer while they wait, so their number is no measure of work.
            let cost = len.saturating_add(FRAME_COST);
            polling.count_request(low32(cost as u64));
            pass.budget.spend(cost);
            pass.complete(chain)?;
        }
        Ok(())
    }

    fn receive(&mut self, index: u8, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let pair = self.pairs.get_mut(usize::from(index)).filter(|_| index < self.active_pairs);
        let Some(Pair { moderation: Moderation::None, received, polling, .. }) = pair else {
            return Ok(());
        };
        let mut is_first = true;
        self.backend.select(index);
        while !pass.budget.is_spent()
            && let Some(record) = self.backend.peek()
        {
            let (mark, cost) = (pass.mark(), record.len().saturating_add(FRAME_COST));
            // The driver must never see some of a frame's buffers without the rest.
            let outcome = deliver(record, self.merges, pass).inspect_err(|_| pass.rewind(mark))?;
            match outcome {
                Outcome::Delivered => *received = received.saturating_add(cost),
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
            // A download's acknowledgements are worth polling for if that speeds the download.
            polling.count_work(low32(cost as u64));
            pass.budget.spend(cost);
            self.backend.pop();
            is_first = false;
        }
        Ok(())
    }
}

/// One queue at a time, for a caller that serves only some. Internal to Hardtack's crates.
#[doc(hidden)]
impl<W: NetBackend> Net<W> {
    /// How many pairs the driver has.
    pub fn pairs(&self) -> u8 {
        self.negotiated_pairs
    }

    /// Whether [`waiting`](Self::waiting) would give `queue`.
    pub fn is_waiting(&mut self, queue: u16, now: Instant) -> bool {
        let (index, direction) = split(queue);
        let is_unmoderated = direction == Self::RECEIVE && self.end_moderation(index, now);
        if is_unmoderated && index < self.active_pairs {
            self.backend.select(index);
            return self.backend.peek().is_some();
        }
        let pair = self.pairs.get(usize::from(index));
        direction == Self::TRANSMIT && pair.is_some_and(|pair| pair.unsent.is_some())
    }

    /// The [`deadline`](Self::deadline) of one pair.
    pub fn deadline_of(&mut self, pair: u8, now: Instant) -> Instant {
        let Some(Pair { moderation, .. }) = self.pairs.get_mut(usize::from(pair)) else {
            return Instant::NEVER;
        };
        if *moderation == Moderation::Starting {
            *moderation = Moderation::Until(now.after(MODERATION_DELAY));
        }
        if let Moderation::Until(end) = *moderation { end } else { Instant::NEVER }
    }

    /// The polling state of a pair's transmit queue. It is never polled unless the caller times its
    /// passes.
    pub fn polling_of(&mut self, pair: u8) -> Option<&mut AdaptivePolling> {
        Some(&mut self.pairs.get_mut(usize::from(pair))?.polling)
    }

    /// Ends a pair's moderation if that is due. Returns whether it may receive.
    fn end_moderation(&mut self, index: u8, now: Instant) -> bool {
        let is_over = self.deadline_of(index, now) <= now;
        self.pairs.get_mut(usize::from(index)).is_some_and(|Pair { moderation, .. }| {
            if is_over {
                *moderation = Moderation::None;
            }
            *moderation == Moderation::None
        })
    }
}

/// The pair that a queue is in, and which of the two it is.
fn split(queue: u16) -> (u8, u16) {
    (low8((queue >> 1).into()), queue & 1)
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

    fn queue_count(&self) -> u16 {
        match self.config.max_virtqueue_pairs.to_ne() {
            0 => Self::QUEUES,
            pairs => pairs << 1 | 1,
        }
    }

    fn features(&self) -> Features {
        let sending = NetFeatures::CSUM | NetFeatures::HOST_TSO4 | NetFeatures::HOST_TSO6;
        let receiving = NetFeatures::GUEST_CSUM | NetFeatures::GUEST_TSO4 | NetFeatures::GUEST_TSO6;
        let mut features = NetFeatures::MAC | NetFeatures::MTU | NetFeatures::MRG_RXBUF;
        features.set(NetFeatures::CTRL_VQ | NetFeatures::MQ, self.queue_count() > Self::QUEUES);
        (features | sending | receiving).into()
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn negotiated(&mut self, features: Features) {
        self.merges = features.contains(NetFeatures::MRG_RXBUF.into());
        if features.contains((NetFeatures::CTRL_VQ | NetFeatures::MQ).into()) {
            self.negotiated_pairs = split(self.queue_count()).0;
        }
        self.backend.expect(features);
    }

    fn reset(&mut self) {
        (self.pairs, self.negotiated_pairs, self.active_pairs) = (Default::default(), 1, 1);
        self.backend.set_pairs(1);
        self.backend.expect(Features::empty());
    }

    fn serve(&mut self, queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        match split(queue) {
            (pair, Self::RECEIVE) if pair == self.negotiated_pairs => self.control(pass),
            (pair, _) if pair >= self.negotiated_pairs => Ok(()),
            (pair, Self::RECEIVE) => self.receive(pair, pass),
            (pair, _) => self.transmit(pair, pass),
        }
    }

    fn interrupted(&mut self, queue: u16) {
        let (index, direction) = split(queue);
        let Some(pair) = self.pairs.get_mut(usize::from(index)) else { return };
        if direction == Self::TRANSMIT {
            pair.polling.interrupted();
        } else if core::mem::take(&mut pair.received) > STREAM_THRESHOLD {
            pair.moderation = Moderation::Starting;
        }
    }
}
