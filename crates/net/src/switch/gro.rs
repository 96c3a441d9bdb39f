//! Generic receive offload: joins the TCP segments that an uplink brings for a guest into frames of
//! up to 64 KiB, which cost the guest about as much as one segment each.
//!
//! A frame grows in place in the guest's queue, so joining copies nothing more. It is held only
//! until the end of the switch's poll, or until anything else comes for that queue, so no frame
//! waits for a timer or is overtaken.
//!
//! The rules are Linux's. A segment follows on in sequence, has a correct checksum, is no longer
//! than the first, and has the same headers but for its IPv4 identification, which counts up or,
//! with "don't fragment", stays the same. A shorter one, a PSH or a FIN ends the frame.

use hardtack_sync::Sender;
use hardtack_types::{low16, low32};
use smoltcp::wire::checksum;
use zerocopy::{FromBytes, IntoBytes};

use super::TxClass;
use super::port::PortQueue;
use crate::fabric::MIN_GSO_SIZE;
use crate::offload::sum;
use crate::packet::{Body, Packet, pseudo_header, set_ipv4_checksum};
use crate::spec::{Fields, ethernet, ipv4, ipv6, tcp};
use crate::{Offload, Offloads, Sink};

/// Where the TCP header starts, after IP without options or extension headers.
const AFTER_IPV4: usize = ethernet::HEADER + ipv4::HEADER;
const AFTER_IPV6: usize = ethernet::HEADER + ipv6::HEADER;
/// The longest headers of a [`Segment`].
pub const MAX_HEADERS: usize = AFTER_IPV6 + tcp::MAX_HEADER;
const MAX_FRAME: usize = ethernet::HEADER + u16::MAX as usize;
const OFFLOAD: usize = size_of::<Offload>();
/// The flags that only a frame's last segment may have.
const LAST: u8 = tcp::PSH | tcp::FIN;

/// Copies a segment's payload to where it is to go.
pub type Fill<'a> = &'a mut dyn FnMut(&mut [u8]);

/// The layout of an unfragmented TCP segment with data, and with a plain IP header.
#[derive(Clone, Copy)]
pub struct Segment {
    /// Where its TCP header and its payload start.
    tcp_at: usize,
    pub payload_at: usize,
    payload_len: usize,
}

/// The frame that a queue has begun and not committed.
#[derive(Clone, Copy)]
pub struct HeldFrame {
    first: Segment,
    len: usize,
    segments: u16,
    has_fixed_id: bool,
}

impl Segment {
    pub fn of(packet: &Packet) -> Option<Self> {
        let (Body::Ipv4(inner) | Body::Ipv6(inner)) = packet.body else { return None };
        let plain = if matches!(packet.body, Body::Ipv4(_)) { AFTER_IPV4 } else { AFTER_IPV6 };
        let payload_at = inner.at.wrapping_add(tcp::header_len(packet.transport()));
        let payload_len = packet.bytes.len().saturating_sub(payload_at);
        let is_tcp = inner.protocol == Some(tcp::PROTOCOL) && !inner.is_fragment;
        let segment = Self { tcp_at: inner.at, payload_at, payload_len };
        (is_tcp && inner.at == plain && payload_len != 0).then_some(segment)
    }

    fn is_ipv4(self) -> bool {
        self.tcp_at == AFTER_IPV4
    }

    /// What its receiver must support, to be given it by [`PortQueue::receive_segment`].
    pub fn needs(self) -> Offloads {
        Offloads::CHECKSUM | if self.is_ipv4() { Offloads::TCP4 } else { Offloads::TCP6 }
    }

    fn flags(self, headers: &[u8]) -> u8 {
        headers.tail(self.tcp_at).byte(tcp::FLAGS)
    }

    /// The sum of the pseudo-header, were the frame `len` bytes long.
    fn pseudo_header(self, headers: &[u8], len: usize) -> u16 {
        let source = if self.is_ipv4() { ipv4::SOURCE } else { ipv6::SOURCE };
        let addresses = headers.get(..self.tcp_at).unwrap_or_default().tail(ethernet::HEADER);
        pseudo_header(addresses.tail(source), tcp::PROTOCOL, len.wrapping_sub(self.tcp_at))
    }

    fn has_valid_checksum(self, offload: &Offload, headers: &[u8], payload: &[u8]) -> bool {
        let pseudo = || self.pseudo_header(headers, self.payload_at.wrapping_add(self.payload_len));
        offload.flags & (Offload::PARTIAL | Offload::VERIFIED) != 0
            || checksum::combine(&[pseudo(), sum(headers.tail(self.tcp_at)), sum(payload)])
                == u16::MAX
    }
}

impl HeldFrame {
    /// This frame, which starts with the bytes `held`, with one more segment, if that belongs in it.
    fn joined(self, held: &[u8], next: Segment, headers: &[u8]) -> Option<Self> {
        let Self { first, len, segments, .. } = self;
        let mut buffer = [0; MAX_HEADERS];
        let expected = buffer.get_mut(..first.payload_at)?;
        expected.copy_from_slice(held.get(..first.payload_at)?);

        let (ip, next_ip) = (expected.tail_mut(ethernet::HEADER), headers.tail(ethernet::HEADER));
        let may_fix_id = segments == 1 && ip.word(ipv4::FRAGMENT) & ipv4::DONT_FRAGMENT != 0;
        let has_fixed_id =
            self.has_fixed_id || may_fix_id && ip.word(ipv4::ID) == next_ip.word(ipv4::ID);
        if first.is_ipv4() {
            let step = if has_fixed_id { 0 } else { segments };
            ip.set_word(ipv4::ID, ip.word(ipv4::ID).wrapping_add(step));
            ip.set_word(ipv4::LENGTH, next_ip.word(ipv4::LENGTH));
            ip.set_word(ipv4::CHECKSUM, next_ip.word(ipv4::CHECKSUM));
        } else {
            ip.set_word(ipv6::LENGTH, next_ip.word(ipv6::LENGTH));
        }

        let (header, next_header) = (expected.tail_mut(first.tcp_at), headers.tail(first.tcp_at));
        let passed = low32(len.wrapping_sub(first.payload_at) as u64);
        let sequence = u32::from_be_bytes(header.field(tcp::SEQUENCE)).wrapping_add(passed);
        header.set(tcp::SEQUENCE, sequence.to_be_bytes());
        header.set(tcp::FLAGS, [header.byte(tcp::FLAGS) | next_header.byte(tcp::FLAGS) & LAST]);
        header.set_word(tcp::CHECKSUM, next_header.word(tcp::CHECKSUM));

        let (len, segments) = (len.wrapping_add(next.payload_len), segments.wrapping_add(1));
        let fits = next.payload_len <= first.payload_len && len <= MAX_FRAME;
        (fits && *expected == *headers).then_some(Self { first, len, segments, has_fixed_id })
    }

    /// Makes the headers of the first segment those of the whole `frame`, and returns its offload.
    fn finish(self, frame: &mut [u8]) -> Offload {
        let Self { first, len, .. } = self;
        let pseudo = first.pseudo_header(frame, len);
        frame.tail_mut(first.tcp_at).set_word(tcp::CHECKSUM, pseudo);
        let ip = frame.tail_mut(ethernet::HEADER);
        let gso_type = if first.is_ipv4() {
            ip.set_word(ipv4::LENGTH, low16(ip.len() as u64));
            set_ipv4_checksum(ip);
            Offload::GSO_TCPV4
        } else {
            ip.set_word(ipv6::LENGTH, low16(ip.tail(ipv6::HEADER).len() as u64));
            Offload::GSO_TCPV6
        };
        let [hdr_len, gso_size] =
            [first.payload_at, first.payload_len].map(|n| low16(n as u64).into());
        Offload { gso_type, hdr_len, gso_size, ..Offload::partial(first.tcp_at, tcp::CHECKSUM) }
    }
}

/// The offload and the frame, of `len` bytes, in the record that `sender` has begun.
fn reserved(sender: &mut Sender, len: usize) -> Option<(&mut Offload, &mut [u8])> {
    Offload::mut_from_prefix(sender.reserved(len.wrapping_add(OFFLOAD))?).ok()
}

impl PortQueue {
    /// Queues a segment from an uplink, whose `packet` need hold only its headers. Returns whether
    /// there was room.
    pub fn receive_segment(&mut self, packet: &Packet, segment: Segment, fill: Fill) -> bool {
        let headers = packet.bytes.get(..segment.payload_at).unwrap_or_default();
        let may_continue = self.join(packet.offload, headers, segment, fill).or_else(|| {
            self.release();
            self.begin(packet.offload, headers, segment, fill)
        });
        if may_continue == Some(false) {
            self.release();
        }
        may_continue.is_some()
    }

    /// Whether the uplinks' share of the queue has room for a frame of `len` bytes.
    fn admits(&mut self, len: usize) -> Option<()> {
        let usage = self.usages.get_mut(TxClass::EXTERNAL.index())?;
        usage.admits(self.tx.level(), self.tx.cost(len)).then_some(())
    }

    /// Holds a new frame. Like [`join`](Self::join), returns whether a segment may follow.
    fn begin(
        &mut self,
        offload: &Offload,
        headers: &[u8],
        first: Segment,
        fill: Fill,
    ) -> Option<bool> {
        let len = first.payload_at.wrapping_add(first.payload_len);
        self.admits(len)?;
        self.tx.sender.reserve(len.wrapping_add(OFFLOAD))?;
        let (held, frame) = reserved(&mut self.tx.sender, len)?;
        let payload =
            headers.write_to_prefix(frame).ok().map(|()| frame.tail_mut(headers.len()))?;
        fill(payload);
        // A router sends the frame on as it is, and the switch refuses GSO with smaller segments.
        let may_continue = !offload.is_gso()
            && first.flags(headers) & !tcp::ECE == tcp::ACK
            && first.payload_len >= MIN_GSO_SIZE.into()
            && first.has_valid_checksum(offload, headers, payload);
        *held =
            if may_continue && !offload.is_partial() { Offload::finished(true) } else { *offload };
        self.held = Some(HeldFrame { first, len, segments: 1, has_fixed_id: false });
        Some(may_continue)
    }

    /// Adds a segment to the frame that is held, if it belongs there.
    fn join(
        &mut self,
        offload: &Offload,
        headers: &[u8],
        next: Segment,
        fill: Fill,
    ) -> Option<bool> {
        let held = self.held.filter(|_| !offload.is_gso())?;
        let joined = held.joined(reserved(&mut self.tx.sender, held.len)?.1, next, headers)?;
        self.admits(joined.len)?;
        let (_, frame) = reserved(&mut self.tx.sender, joined.len)?;
        let payload = frame.tail_mut(held.len);
        fill(payload);
        next.has_valid_checksum(offload, headers, payload).then_some(())?;
        frame.tail_mut(next.tcp_at).set(tcp::FLAGS, [next.flags(headers)]);
        self.held = Some(joined);
        Some(next.payload_len == held.first.payload_len && next.flags(headers) & LAST == 0)
    }

    /// Commits the frame that is held, if there is one, unless the driver that it was for has gone.
    pub fn release(&mut self) -> Option<()> {
        let held = self.held.take()?;
        self.tx.offloads().filter(|offloads| offloads.contains(held.first.needs()))?;
        if held.segments > 1 {
            let (offload, frame) = reserved(&mut self.tx.sender, held.len)?;
            *offload = held.finish(frame);
        }
        self.tx.sender.commit(held.len.wrapping_add(OFFLOAD)).then_some(())?;
        let usage = self.usages.get_mut(TxClass::EXTERNAL.index())?;
        usage.charge(self.tx.level(), self.tx.cost(held.len));
        Some(())
    }
}
