//! Sends each later fragment of a datagram where its first went. [`crate::fragments`] has the
//! state.

use hardtack_types::low8;

use super::{Hop, Ingress, Routed, Router};
use crate::Offload;
use crate::fragments::{Key, Outcome, Span};
use crate::nat::rewrite::{decrement_ttl, is_error, reset_ttl, set_ip_header};
use crate::packet::{Packet, header_len};
use crate::report::DropReason;
use crate::spec::{Fields, ipv4, tcp};
use crate::switch::{Member, TxClass};

impl Router {
    /// The index of the fragment cache for what comes in on `segment` from `from`.
    fn origin(&self, segment: u8, from: Member) -> u8 {
        match from {
            Member::Port(index) if usize::from(segment) >= self.ifaces.len() => index,
            _ => self.uplink_cache(segment),
        }
    }

    fn uplink_cache(&self, uplink: u8) -> u8 {
        low8(self.plan.nics.len() as u64).saturating_add(uplink)
    }

    #[cold]
    pub(super) fn route_fragment(
        &mut self,
        ingress: Ingress,
        class: TxClass,
        packet: &mut Packet,
    ) -> Routed {
        let (origin, from) = match ingress {
            Ingress::Gateway(index) => (index, Member::Port(index)),
            Ingress::Uplink(uplink, from) => (self.uplink_cache(uplink), from),
        };
        let (key, now) = (Key::of(origin, packet), self.switch.now);
        let span = Span::of(packet).ok_or(DropReason::Malformed)?;
        // The firewall checks TCP's flags, so no later fragment may hold or overwrite them (RFC
        // 1858).
        let splits_header = packet.ip().byte(ipv4::PROTOCOL) == tcp::PROTOCOL
            && if span.start == 0 { packet.transport().len() } else { span.start } < tcp::HEADER;
        packet.finish_checksum();
        if span.start == 0 {
            let was_echo = packet.is_echo();
            let routed = match splits_header || is_error(packet.ip()) {
                true => Err(DropReason::BadFragment),
                false => self.route_datagram(ingress, class, packet),
            };
            let outcome = match routed {
                Ok(Some(hop)) => Outcome::Sent {
                    hop,
                    macs: [packet.source(), packet.destination()],
                    addresses: packet.ipv4_addresses(),
                    id: packet.ip().word(ipv4::ID),
                    echo: was_echo && !packet.is_echo(),
                },
                Ok(None) => Outcome::Answered,
                Err(_) => Outcome::Dropped,
            };
            let owner = match (ingress, outcome) {
                (
                    Ingress::Uplink(..),
                    Outcome::Sent { hop: Hop::Member(Member::Port(nic)), echo: false, .. },
                ) => nic,
                _ => origin,
            };
            self.fragments.record(key, span, outcome, owner, now);
            return routed;
        }
        if splits_header {
            return Err(DropReason::BadFragment);
        }
        match self.fragments.outcome(key, span, now) {
            None => {
                for _ in 0..self.fragments.hold(key, span, packet.bytes, now) {
                    self.switch.note_drop(from, DropReason::OrphanFragment);
                }
                Ok(None)
            }
            Some(Outcome::Dropped) => Err(DropReason::BadFragment),
            Some(Outcome::Answered) => Ok(None),
            Some(Outcome::Sent { hop, macs: [source, destination], addresses, id, echo }) => {
                self.check_later(ingress, echo, packet)?;
                set_ip_header(packet, addresses, id);
                packet.set_macs(source, destination);
                Ok(Some(hop))
            }
        }
    }

    /// The checks that a later fragment needs although its first has passed: IP options, TTL and
    /// the ping rate limit.
    fn check_later(
        &mut self,
        ingress: Ingress,
        echo: bool,
        packet: &mut Packet,
    ) -> Result<(), DropReason> {
        let has_options = header_len(packet.ip()) != ipv4::HEADER;
        match (ingress, echo) {
            (Ingress::Gateway(_), false) | (Ingress::Uplink(..), true) if has_options => {
                return Err(DropReason::IpOptions);
            }
            (_, false) => return decrement_ttl(packet).then_some(()).ok_or(DropReason::HopLimit),
            (Ingress::Uplink(uplink, _), true) => {
                let ([source, _], now) = (packet.ipv4_addresses(), self.switch.now);
                let iface = self.ifaces.get_mut(usize::from(uplink)).and_then(Option::as_mut);
                if !iface.is_some_and(|iface| iface.may_echo(source, now)) {
                    return Err(DropReason::IcmpRate);
                }
            }
            (Ingress::Gateway(_), true) => {}
        }
        reset_ttl(packet);
        Ok(())
    }

    /// Sends the fragments that were held for a first fragment from `from`, once that has been
    /// sent.
    #[cold]
    pub fn release_fragments(
        &mut self,
        segment: u8,
        from: Member,
        class: TxClass,
        scratch: &mut [u8],
    ) {
        let origin = self.origin(segment, from);
        while let Some(frame) = self.fragments.release(origin, scratch) {
            if let Some(mut packet) = Packet::new(&mut Offload::default(), frame) {
                self.route_and_send(segment, from, class, &mut packet);
            }
        }
    }

    #[cold]
    pub(super) fn expire_fragments(&mut self) {
        let first_uplink = self.uplink_cache(0);
        self.fragments.expire(self.switch.now, &mut |cache| {
            let from = cache.checked_sub(first_uplink).map_or(Member::Port(cache), Member::Uplink);
            self.switch.note_drop(from, DropReason::OrphanFragment);
        });
    }
}
