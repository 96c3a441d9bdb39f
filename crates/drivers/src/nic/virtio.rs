//! virtio-net (virtio 1.2, 5.1), with TCP segmentation offload in both directions where the device
//! has it.

use hardtack_manifest::network::Mac;
use hardtack_mmu::{Arena, Dma};
use hardtack_net::{Level, Offload, Offloads, Sink};
use hardtack_types::{low16, low32};
use virtio_spec::net::{F, S};
use zerocopy::IntoBytes;

use super::{BUF_LEN, Hardware, Probed};
use crate::platform::Function;
use crate::virtio::{Buffer, Queue, Transport};
use crate::{Bus, Error};

const RECEIVE: u16 = 0;
const TRANSMIT: u16 = 1;
const HEADER: usize = size_of::<Offload>();
/// In the configuration, after the MAC.
const STATUS: usize = 6;
const MTU: usize = 10;
/// The longest packet that one buffer is promised to hold.
const ETHERNET_MTU: u16 = 1500;
/// A legacy device with this feature takes a header and its frame in one descriptor (2.7.4.3).
const ANY_LAYOUT: F = F::from_bits_retain(virtio_spec::le128::from_ne(1 << 27));
/// The shortest queue in which one sender's share holds the longest TSO segment.
const MIN_TSO_QUEUE: u16 = 64;

/// How the header goes before each frame (5.1.6.1 and 5.1.6.6).
#[derive(Clone, Copy, Debug, PartialEq)]
struct Framing {
    /// A legacy device's header lacks the count of buffers, unless it merges them.
    header: usize,
    /// The header has a descriptor to itself.
    is_split: bool,
}

impl Framing {
    const MODERN: Self = Self { header: HEADER, is_split: false };

    /// The framing for receiving, and that for sending.
    fn of(features: F) -> [Self; 2] {
        let merges = features.contains(F::MRG_RXBUF);
        let header = if merges || features.contains(F::VERSION_1) { HEADER } else { HEADER - 2 };
        let is_split = !features.intersects(F::VERSION_1 | ANY_LAYOUT);
        [Self { header, is_split: is_split && !merges }, Self { header, is_split }]
    }

    /// The descriptors that it takes to send a frame of `len` bytes.
    fn descriptors(self, len: usize) -> usize {
        len.saturating_add(if self.is_split { BUF_LEN } else { self.header }).div_ceil(BUF_LEN)
    }
}

/// A virtqueue, with a buffer for each descriptor.
struct BufferedQueue {
    framing: Framing,
    queue: Queue,
    buffers: Dma,
    /// How many buffers the frame has that was last peeked at.
    peeked: u16,
}

fn buffer_at(descriptor: u16) -> usize {
    usize::from(descriptor).wrapping_mul(BUF_LEN)
}

impl BufferedQueue {
    fn new(queue: Queue, arena: &mut Arena) -> Result<Self, Error> {
        let buffers = Dma::new(arena, buffer_at(Queue::SIZE))?;
        Ok(Self { framing: Framing::MODERN, queue, buffers, peeked: 0 })
    }

    /// Offers the device every buffer that it does not have.
    fn refill(&mut self) {
        let Self { framing: Framing { header, is_split }, queue, buffers, .. } = self;
        // Both descriptors of a split chain lie in the buffer of the first.
        let mut head = None;
        let mut buffer = |number| {
            let (at, len) = match head.take() {
                Some(head) => (buffer_at(head) | *header, BUF_LEN.wrapping_sub(*header)),
                None if *is_split => (buffer_at(*head.insert(number)), *header),
                None => (buffer_at(number), BUF_LEN),
            };
            Buffer { at: buffers.address(at), len: low32(len as u64), is_writable: true }
        };
        while queue.add(if *is_split { 2 } else { 1 }, &mut buffer).is_some() {}
    }

    /// Copies a frame into `count` buffers, and adds them as one chain.
    fn send(&mut self, offload: &Offload, parts: &[&[u8]], count: u16) -> Option<u16> {
        let Self { framing, queue, buffers, .. } = self;
        let (mut part, mut parts) = (offload.as_bytes().get(..framing.header)?, parts.iter());
        let mut first_room = framing.is_split.then_some(framing.header);
        let fill = |number| {
            let (mut filled, room) = (0, first_room.take().unwrap_or(BUF_LEN));
            while filled < room {
                let piece =
                    part.split_off(..part.len().min(room.wrapping_sub(filled))).unwrap_or_default();
                buffers.write(buffer_at(number) | filled, piece);
                filled = filled.wrapping_add(piece.len());
                if part.is_empty() {
                    let Some(next) = parts.next() else { break };
                    part = next;
                }
            }
            let at = buffers.address(buffer_at(number));
            Buffer { at, len: low32(filled as u64), is_writable: false }
        };
        queue.add(count, fill)
    }

    /// Copies the next frame from byte `from` on out of its buffers, of which it may have several if
    /// the device `merges`. Returns its whole length, or `None` if it is damaged.
    fn peek(
        &mut self,
        merges: bool,
        offload: &mut Offload,
        from: usize,
        mut into: &mut [u8],
    ) -> Option<usize> {
        let Self { framing, queue, buffers, peeked } = self;
        *peeked = 1;
        let (first, _) = queue.peek(0)?;
        buffers.read(buffer_at(first), offload.as_mut_bytes().get_mut(..framing.header)?);
        *peeked = if merges { offload.buffers.get().clamp(1, Queue::SIZE) } else { 1 };
        (0..*peeked).try_fold(0usize, |len, ahead| {
            let (number, written) = queue.peek(ahead)?;
            let start = if ahead == 0 { framing.header } else { 0 };
            let size = (written as usize).min(BUF_LEN).checked_sub(start)?;
            let skipped = from.saturating_sub(len).min(size);
            let piece = into.split_off_mut(..size.wrapping_sub(skipped).min(into.len()))?;
            buffers.read(buffer_at(number).wrapping_add(start).wrapping_add(skipped), piece);
            len.checked_add(size)
        })
    }

    /// Frees the buffers of the frame that was peeked at.
    fn discard(&mut self) {
        (0..core::mem::take(&mut self.peeked)).for_each(|_| _ = self.queue.take());
    }
}

pub struct VirtioNet {
    transport: Transport,
    features: F,
    mtu: Option<u16>,
    receive: BufferedQueue,
    transmit: BufferedQueue,
    /// The descriptors queued for sending since boot.
    pushed: u64,
}

/// The features to accept. Without a control queue, a device filters nothing. Long frames need
/// mergeable buffers.
fn choose(offered: F, mtu: Option<u16>) -> F {
    let mut chosen = F::MAC | F::STATUS | F::MRG_RXBUF | F::CSUM | F::GUEST_CSUM | ANY_LAYOUT;
    // A driver that accepts an MTU must take packets of that length.
    chosen.set(F::MTU, mtu <= Some(ETHERNET_MTU) || offered.contains(F::MRG_RXBUF));
    chosen.set(F::HOST_TSO4 | F::HOST_TSO6, offered.contains(F::CSUM));
    chosen.set(F::GUEST_TSO4 | F::GUEST_TSO6, offered.contains(F::GUEST_CSUM | F::MRG_RXBUF));
    chosen
}

pub(super) fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
) -> Result<Probed<VirtioNet>, Error> {
    let (transport, interrupt) = Transport::new(bus, function)?;
    let receive = BufferedQueue::new(transport.queue(arena, RECEIVE)?, arena)?;
    let transmit = BufferedQueue::new(transport.queue(arena, TRANSMIT)?, arena)?;
    let mut hardware =
        VirtioNet { transport, features: F::empty(), mtu: None, receive, transmit, pushed: 0 };
    hardware.negotiate()?;
    let mac = Mac(core::array::from_fn(|at| {
        if hardware.features.contains(F::MAC) { hardware.transport.config(at) } else { 0 }
    }));
    Ok(Probed { hardware, mac, name: "virtio-net", irq_works: interrupt.is_some(), interrupt })
}

impl VirtioNet {
    /// Negotiates the features, after a reset.
    fn negotiate(&mut self) -> Result<(), &'static str> {
        let features = self.transport.negotiate(&mut |offered| {
            let offered = F::from(offered);
            self.mtu = offered.contains(F::MTU).then(|| self.transport.config(MTU));
            choose(offered, self.mtu).into()
        })?;
        self.features = features.into();
        [self.receive.framing, self.transmit.framing] = Framing::of(self.features);
        Ok(())
    }
}

impl Sink for VirtioNet {
    fn mtu(&self) -> Option<u16> {
        self.mtu
    }

    fn offloads(&self) -> Option<Offloads> {
        let mut offloads = Offloads::empty();
        let fits_tso = self.transmit.queue.size() >= MIN_TSO_QUEUE;
        offloads.set(Offloads::CHECKSUM, self.features.contains(F::CSUM));
        offloads.set(Offloads::TCP4, self.features.contains(F::HOST_TSO4) && fits_tso);
        offloads.set(Offloads::TCP6, self.features.contains(F::HOST_TSO6) && fits_tso);
        Some(offloads)
    }

    fn level(&mut self) -> Level {
        let queue = &mut self.transmit.queue;
        while queue.take().is_some() {}
        let queued = queue.size().saturating_sub(queue.free()).into();
        let done = self.pushed.wrapping_sub(queued);
        Level { pushed: self.pushed, done, capacity: queue.size().into() }
    }

    fn cost(&self, len: usize) -> u64 {
        self.transmit.framing.descriptors(len) as u64
    }

    fn push(&mut self, offload: &Offload, parts: &[&[u8]], len: usize) -> bool {
        let count = self.cost(len);
        let is_sent = self.transmit.send(offload, parts, low16(count)).is_some();
        if is_sent {
            self.pushed = self.pushed.wrapping_add(count);
        }
        is_sent
    }
}

impl Hardware for VirtioNet {
    fn start(&mut self, _promiscuous: bool) -> Result<(), &'static str> {
        self.transport.attach(&mut self.receive.queue, true)?;
        self.transport.attach(&mut self.transmit.queue, false)?;
        self.transport.start();
        self.flush();
        Ok(())
    }

    /// The link status can be read only once the features are negotiated.
    fn stop(&mut self) -> Result<(), &'static str> {
        self.transport.reset()?;
        self.negotiate()
    }

    fn acknowledge(&mut self) -> bool {
        false
    }

    fn has_link(&self) -> bool {
        let status = || S::from_bits_retain(self.transport.config::<u16>(STATUS).into());
        !self.features.contains(F::STATUS) || status().contains(S::LINK_UP)
    }

    fn peek(&mut self, offload: &mut Offload, from: usize, into: &mut [u8]) -> Option<usize> {
        let (ring, merges) = (&mut self.receive, self.features.contains(F::MRG_RXBUF));
        ring.queue.has_used().then(|| ring.peek(merges, offload, from, into).unwrap_or(0))
    }

    fn discard(&mut self) {
        self.receive.discard();
    }

    fn flush(&mut self) {
        self.receive.refill();
        self.transport.publish(&mut self.receive.queue);
        self.transport.publish(&mut self.transmit.queue);
    }
}

#[cfg(test)]
mod tests {
    use hardtack_mmu::FramePool;

    use super::*;

    fn ring() -> BufferedQueue {
        let pool = FramePool::over(vec![0; 1 << 20].leak());
        let arena = &mut Arena::new(&pool);
        let mut ring =
            BufferedQueue::new(Queue::new(arena, 1, Queue::SIZE).unwrap(), arena).unwrap();
        ring.queue.pretend_attached(Queue::SIZE);
        ring
    }

    /// A header that counts `buffers`, and a frame.
    fn record(len: usize, buffers: u16) -> Vec<u8> {
        let frame = (0..=250).cycle().take(len);
        [1, 1, 54, 0, 0xb4, 5, 34, 0, 16, 0]
            .into_iter()
            .chain(buffers.to_le_bytes())
            .chain(frame)
            .collect()
    }

    #[test]
    fn a_frame_of_any_length_goes_as_one_chain() {
        for len in [60, BUF_LEN - HEADER, BUF_LEN - HEADER + 1, 2 * BUF_LEN - HEADER, 65_549] {
            let (mut ring, record, mut offload) = (ring(), record(len, 0), Offload::default());
            offload.as_mut_bytes().copy_from_slice(&record[..HEADER]);
            let parts = [&record[HEADER..24], &[], &record[24..]];
            let head = ring.send(&offload, &parts, low16(record.len().div_ceil(BUF_LEN) as u64));
            let read = |(number, len): (u16, usize)| {
                let mut bytes = vec![0; len];
                ring.buffers.read(buffer_at(number), &mut bytes);
                bytes
            };
            assert!(ring.queue.chain(head.unwrap()).into_iter().flat_map(read).eq(record), "{len}");
        }
    }

    #[test]
    fn a_legacy_header_is_short_unless_buffers_merge_and_apart_unless_any_layout_will_do() {
        let framings = |features| Framing::of(features).map(|one| (one.header, one.is_split));
        assert_eq!(framings(F::VERSION_1), [(12, false); 2]);
        assert_eq!(framings(F::empty()), [(10, true); 2]);
        assert_eq!(framings(ANY_LAYOUT), [(10, false); 2]);
        assert_eq!(framings(F::MRG_RXBUF), [(12, false), (12, true)]);

        for (len, expected) in [(60, &[10, 60][..]), (2048, &[10, 2048]), (2049, &[10, 2048, 1])] {
            let mut ring = BufferedQueue { framing: Framing::of(F::empty())[1], ..ring() };
            let count = low16(ring.framing.descriptors(len) as u64);
            let head = ring.send(&Offload::default(), &[&[7; 14], &vec![7; len - 14]], count);
            let lengths = ring.queue.chain(head.unwrap()).into_iter().map(|(_, len)| len);
            assert_eq!(Vec::from_iter(lengths), expected);
        }

        let mut ring = BufferedQueue { framing: Framing::of(F::empty())[0], ..ring() };
        ring.refill();
        assert_eq!(ring.queue.chain(2), [(2, 10), (3, BUF_LEN - 10)]);
        ring.buffers.write(buffer_at(2) + 10, b"frame");
        ring.queue.complete(2, 15);
        let mut frame = [0; 5];
        assert_eq!(ring.peek(false, &mut Offload::default(), 0, &mut frame), Some(5));
        assert_eq!(&frame, b"frame");
    }

    #[test]
    fn an_mtu_is_accepted_only_if_such_packets_can_be_received() {
        let accepts = |offered, mtu| choose(offered, Some(mtu)).contains(F::MTU);
        assert!(accepts(F::MTU, 1460) && accepts(F::MTU | F::MRG_RXBUF, 8896));
        assert!(!accepts(F::MTU, 8896));
    }

    #[test]
    fn merged_buffers_are_one_frame_and_one_that_is_not_all_there_is_none() {
        let (mut ring, mut offload, mut frame) = (ring(), Offload::default(), vec![0; 66_000]);
        ring.refill();
        let mut numbers = (0..Queue::SIZE).rev();
        for (len, claimed, expected) in
            [(65_549, 33, 65_549), (70_000, 35, 70_000), (60, 1, 60), (3000, 3, 0)]
        {
            let record = record(len, claimed);
            for (piece, number) in record.chunks(BUF_LEN).zip(&mut numbers) {
                ring.buffers.write(buffer_at(number), piece);
                ring.queue.complete(number.into(), low32(piece.len() as u64));
            }
            for from in [0, 54, BUF_LEN - HEADER, 5000] {
                assert_eq!(ring.peek(true, &mut offload, from, &mut frame).unwrap_or(0), expected);
                let wanted = record[HEADER..][..expected].iter().skip(from);
                assert!(wanted.zip(&frame).all(|(wanted, got)| wanted == got), "{len} from {from}");
                assert_eq!(offload.as_bytes(), &record[..HEADER]);
            }
            ring.discard();
            assert!(!ring.queue.has_used());
        }
    }
}
