//! Checksum and TCP segmentation offloads (GSO). A frame keeps its offloads for as long as it can:
//! the work is done in software here only for a receiver that does not support them.

use bitflags::bitflags;
use hardtack_types::{low16, low32};
use smoltcp::wire::checksum;
use virtio_spec::net::{F as Features, HdrF, HdrGso};
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::packet::{Body, Packet, pseudo_header, set_ipv4_checksum};
use crate::spec::{Fields, ethernet, icmp, ipv4, ipv6, tcp, udp};

/// The longest headers that a GSO packet may have.
pub const MAX_HEADERS: usize = 256;

/// Queues one frame, given as its headers and the rest. Returns false if there is no room.
pub type Push<'a> = &'a mut dyn FnMut(Offload, &[u8], &[u8]) -> bool;

/// What goes before each frame: virtio-net's header (virtio 1.2, 5.1.6).
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Offload {
    pub(crate) flags: u8,
    pub(crate) gso_type: u8,
    pub(crate) hdr_len: U16,
    pub(crate) gso_size: U16,
    /// Where checksumming starts, and the offset from there of the checksum field. That field holds
    /// the pseudo-header's sum.
    pub(crate) csum_start: U16,
    pub(crate) csum_offset: U16,
    /// How many of a virtio NIC's buffers the frame fills.
    pub buffers: U16,
}
static_assertions::assert_eq_size!(Offload, virtio_spec::net::Hdr);

impl Offload {
    pub(crate) const PARTIAL: u8 = HdrF::NEEDS_CSUM.bits();
    pub(crate) const VERIFIED: u8 = HdrF::DATA_VALID.bits();
    pub(crate) const GSO_NONE: u8 = HdrGso::None as u8;
    pub(crate) const GSO_TCPV4: u8 = HdrGso::Tcpv4 as u8;
    pub(crate) const GSO_TCPV6: u8 = HdrGso::Tcpv6 as u8;

    /// For a frame with no work left, whose TCP or UDP checksum a NIC may have `verified`.
    pub fn finished(verified: bool) -> Self {
        Self { flags: if verified { Self::VERIFIED } else { 0 }, ..Self::default() }
    }

    pub(crate) fn partial(start: usize, offset: usize) -> Self {
        let [csum_start, csum_offset] = [start, offset].map(|at| low16(at as u64).into());
        Self { flags: Self::PARTIAL, csum_start, csum_offset, ..Self::default() }
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.flags & Self::PARTIAL != 0
    }

    pub(crate) fn is_gso(&self) -> bool {
        self.gso_type != Self::GSO_NONE
    }

    /// Adjusts the offsets after a VLAN tag has been added or removed.
    pub(crate) fn shift(&mut self, by: i16) {
        if self.is_partial() {
            self.csum_start.set(self.csum_start.get().saturating_add_signed(by));
        }
        if self.is_gso() {
            self.hdr_len.set(self.hdr_len.get().saturating_add_signed(by));
        }
    }
}

bitflags! {
    /// The offloads that a receiver supports.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Offloads: u8 {
        /// It accepts partial checksums.
        const CHECKSUM = 1 << 0;
        /// It accepts unsegmented TCP over IPv4 (TSO4).
        const TCP4 = 1 << 1;
        /// It accepts unsegmented TCP over IPv6 (TSO6).
        const TCP6 = 1 << 2;
        /// It understands the flag that says that a checksum has been verified.
        const VERIFIED = 1 << 3;
    }
}

impl Offloads {
    /// The offloads of a guest whose driver has negotiated `features`.
    pub(crate) fn of_driver(features: u64) -> Self {
        let features = Features::from_bits_retain(u128::from(features).into());
        let mut offloads = Self::CHECKSUM | Self::VERIFIED;
        offloads.set(Self::TCP4, features.contains(Features::GUEST_TSO4));
        offloads.set(Self::TCP6, features.contains(Features::GUEST_TSO6));
        if features.contains(Features::GUEST_CSUM) { offloads } else { Self::empty() }
    }
}

/// [`checksum::data`] for long runs. Words of any size give the same sum (RFC 1071, 2).
pub fn sum(bytes: &[u8]) -> u16 {
    let (words, _) = bytes.as_chunks();
    let (blocks, _) = words.as_chunks::<4>();
    let mut total = 0_u128;
    for &[a, b, c, d] in blocks {
        let add = |total: u128, word| total.wrapping_add(u64::from_ne_bytes(word).into());
        total = add(add(add(add(total, a), b), c), d);
    }
    let rest = bytes.get(size_of_val(blocks)..).unwrap_or_default();
    checksum::combine(&[checksum::data(&total.to_ne_bytes()), checksum::data(rest)])
}

/// The checksum field for `sum`. It is never zero, which means "no checksum" in UDP and is the same
/// as all ones elsewhere.
pub fn final_checksum(sum: u16) -> u16 {
    if sum == u16::MAX { sum } else { !sum }
}

impl Packet<'_> {
    /// Whether the TCP, UDP or ICMP checksum of an unfragmented IPv4 packet is correct, or is
    /// offloaded.
    pub fn has_valid_checksum(&self) -> bool {
        let (protocol, mut summed) = (self.ip().byte(ipv4::PROTOCOL), self.transport());
        if protocol == udp::PROTOCOL {
            summed = summed.get(..summed.word(udp::LENGTH).into()).unwrap_or_default();
        }
        let addresses = self.ip().field::<8>(ipv4::SOURCE);
        let pseudo = if protocol == icmp::PROTOCOL {
            0
        } else {
            pseudo_header(&addresses, protocol, summed.len())
        };
        self.offload.flags & (Offload::PARTIAL | Offload::VERIFIED) != 0
            || protocol == udp::PROTOCOL && summed.word(udp::CHECKSUM) == 0
            || checksum::combine(&[pseudo, sum(summed)]) == u16::MAX
    }

    /// Completes a partial checksum in software, unless this is a GSO packet.
    pub fn finish_checksum(&mut self) {
        if self.offload.is_partial() && !self.offload.is_gso() {
            let summed = self.bytes.tail_mut(self.offload.csum_start.get().into());
            summed.set_word(self.offload.csum_offset.get().into(), final_checksum(sum(summed)));
            *self.offload = Offload::default();
        }
    }

    /// Calls `push` with each frame that a receiver with `offloads` needs, segmenting in software
    /// if necessary. Starts at segment `next`, which it advances, and returns false at the first
    /// frame that is refused.
    pub fn emit_frames(&mut self, offloads: Offloads, next: &mut u16, push: Push) -> bool {
        let needed = match self.offload.gso_type {
            Offload::GSO_TCPV4 => Offloads::TCP4,
            Offload::GSO_TCPV6 => Offloads::TCP6,
            _ => Offloads::empty(),
        };
        if *next != 0 || !offloads.contains(needed) {
            return self.segment_tcp(offloads.contains(Offloads::CHECKSUM), next, push);
        }
        if !offloads.contains(Offloads::CHECKSUM) {
            self.finish_checksum();
        }
        let mut offload = *self.offload;
        if !offloads.contains(Offloads::VERIFIED) {
            offload.flags &= !Offload::VERIFIED;
        }
        push(offload, self.bytes, &[])
    }

    fn segment_tcp(&self, partial: bool, next: &mut u16, push: Push) -> bool {
        let (start, size) =
            (self.offload.csum_start.get().into(), self.offload.gso_size.get().max(1));
        let mut buffer = [0; MAX_HEADERS];
        let split = self.bytes.split_at_checked(self.offload.hdr_len.get().into());
        let Some((original, payload)) = split else { return true };
        let Some(headers) = buffer.get_mut(..original.len()) else { return true };
        let after =
            |at: usize, body: &[u8]| low16(original.tail(at).len().wrapping_add(body.len()) as u64);
        let chunks = payload.chunks(size.into());
        let count = chunks.len();

        for (index, body) in chunks.enumerate().skip((*next).into()) {
            headers.copy_from_slice(original);
            let ip = headers.tail_mut(ethernet::HEADER);
            if matches!(self.body, Body::Ipv4(_)) {
                ip.set_word(ipv4::LENGTH, after(ethernet::HEADER, body));
                ip.set_word(ipv4::ID, ip.word(ipv4::ID).wrapping_add(*next));
                set_ipv4_checksum(ip);
            } else {
                ip.set_word(ipv6::LENGTH, after(ethernet::HEADER + ipv6::HEADER, body));
            }

            let header = headers.tail_mut(start);
            let passed = low32(index.wrapping_mul(size.into()) as u64);
            let sequence = u32::from_be_bytes(header.field(tcp::SEQUENCE)).wrapping_add(passed);
            header.set(tcp::SEQUENCE, sequence.to_be_bytes());
            let only_first = if index == 0 { 0 } else { tcp::CWR };
            let only_last = if index.wrapping_add(1) == count { 0 } else { tcp::FIN | tcp::PSH };
            header.set(tcp::FLAGS, [header.byte(tcp::FLAGS) & !(only_first | only_last)]);

            // The pseudo-header's sum has the length in it.
            let lengths = [header.word(tcp::CHECKSUM), !after(start, payload), after(start, body)];
            header.set_word(tcp::CHECKSUM, checksum::combine(&lengths));
            let mut offload = Offload::partial(start, tcp::CHECKSUM);
            if !partial {
                header.set_word(tcp::CHECKSUM, !checksum::combine(&[sum(header), sum(body)]));
                offload = Offload::default();
            }
            if !push(offload, headers, body) {
                return false;
            }
            *next = next.wrapping_add(1);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn wide_words_give_the_same_sum(
            bytes in prop::collection::vec(prop_oneof![Just(0), Just(0xff), any::<u8>()], 0..300),
        ) {
            for bytes in [&bytes, &vec![0; bytes.len()], &vec![0xff; bytes.len()]] {
                prop_assert_eq!(sum(bytes), checksum::data(bytes));
            }
        }
    }
}
