//! Makes packets fit a link's MTU: smaller TCP segments, IPv4 fragmentation and MSS clamping.

use hardtack_types::low16;

use crate::nat::rewrite::{adjust, replace};
use crate::offload::Push;
use crate::packet::{Body, Packet, set_ipv4_checksum};
use crate::spec::{Fields, ethernet, ipv4, tcp};
use crate::{Offload, Offloads};

impl Packet<'_> {
    /// Whether the packet exceeds `mtu` and may not be fragmented, so that its sender must be told.
    /// A GSO packet can be segmented smaller instead.
    pub fn is_too_big(&self, mtu: u16) -> bool {
        self.ip().len() > mtu.into() && !self.offload.is_gso() && !self.may_fragment()
    }

    fn may_fragment(&self) -> bool {
        let flags = self.ip().word(ipv4::FRAGMENT);
        matches!(self.body, Body::Ipv4(_)) && flags & ipv4::DONT_FRAGMENT == 0
    }

    /// Like [`emit_frames`](Self::emit_frames), for a packet that may exceed `mtu`. IPv4 is
    /// fragmented even with "don't fragment" set: a sender that could be told has been told by now.
    /// Returns `None` if the packet cannot be made to fit.
    #[inline(never)]
    pub fn emit_within_mtu(
        &mut self,
        mtu: u16,
        offloads: Offloads,
        next: &mut u16,
        push: Push,
    ) -> Option<bool> {
        if self.max_len() <= mtu.into() {
            return Some(self.emit_frames(offloads, next, push));
        }
        if !self.offload.is_gso() {
            return self.fragment_ipv4(mtu, next, push);
        }
        // The GSO size cannot change once segments have been sent, as `next` counts by it.
        let headers = usize::from(self.offload.hdr_len.get()).checked_sub(ethernet::HEADER)?;
        let segment = usize::from(mtu).checked_sub(headers).filter(|_| *next == 0)?;
        self.offload.gso_size.set(low16(segment as u64));
        Some(self.emit_frames(offloads, next, push))
    }

    /// IPv4 fragmentation (RFC 791, 3.2). The packet may itself be a fragment.
    fn fragment_ipv4(&mut self, mtu: u16, next: &mut u16, push: Push) -> Option<bool> {
        let Body::Ipv4(inner) = self.body else { return None };
        self.finish_checksum();
        let (original, payload) = self.bytes.split_at_checked(inner.at)?;
        let mut buffer = [0; ethernet::HEADER + ipv4::MAX_HEADER];
        let headers = buffer.get_mut(..original.len())?;
        headers.copy_from_slice(original);
        let header = inner.at.wrapping_sub(ethernet::HEADER);
        let flags = self.ip().word(ipv4::FRAGMENT);
        let size = usize::from(mtu).checked_sub(header).filter(|&size| size >= 8)? & !7;
        let start = usize::from(flags & ipv4::FRAGMENT_OFFSET) << 3;
        u16::try_from(start.wrapping_add(payload.len())).ok()?;

        let chunks = payload.chunks(size);
        let count = chunks.len();
        for (index, body) in chunks.enumerate().skip((*next).into()) {
            let offset = low16(start.wrapping_add(index.wrapping_mul(size)) as u64) >> 3;
            let more = if index.wrapping_add(1) == count { flags } else { u16::MAX }
                & ipv4::MORE_FRAGMENTS;
            let ip = headers.tail_mut(ethernet::HEADER);
            ip.set_word(ipv4::LENGTH, low16(header.wrapping_add(body.len()) as u64));
            ip.set_word(ipv4::FRAGMENT, more | offset);
            set_ipv4_checksum(ip);
            if !push(Offload::default(), headers, body) {
                return Some(false);
            }
            *next = next.wrapping_add(1);
        }
        Some(true)
    }

    /// Lowers the maximum segment size that a SYN over IPv4 announces, so that segments fit `mtu`.
    #[cold]
    pub fn clamp_mss(&mut self, mtu: u16) {
        let Body::Ipv4(inner) = self.body else { return };
        let max_mss = mtu.saturating_sub(low16((ipv4::HEADER + tcp::HEADER) as u64));
        let header = self.bytes.tail_mut(inner.at);
        let (mut at, end) = (tcp::HEADER, tcp::header_len(header).min(header.len()));
        loop {
            let len = match header.get(at..end) {
                Some([tcp::NO_OPERATION, ..]) => 1,
                Some(&[tcp::MSS, 4, hi, lo, ..]) if u16::from_be_bytes([hi, lo]) > max_mss => break,
                Some(&[1..=u8::MAX, len @ 2..=u8::MAX, ..]) => len,
                _ => return,
            };
            at = at.wrapping_add(len.into());
        }
        let added = replace(header, at.wrapping_add(2), max_mss.to_be_bytes());
        if !self.offload.is_partial() {
            // At an odd offset the bytes fall into the other halves of the sum's words.
            adjust(header, tcp::CHECKSUM, if at & 1 == 0 { added } else { added.swap_bytes() });
        }
    }
}
