//! Packets for the host's address on an uplink: pings, and what NAT lets in.

use hardtack_manifest::network::is_host;

use super::{Hop, Routed, Router};
use crate::builder::PacketBuilder;
use crate::nat::{NatVerdict, rewrite};
use crate::packet::{Packet, header_len};
use crate::report::DropReason;
use crate::spec::ipv4;
use crate::switch::{Member, TxClass};

impl Router {
    pub(super) fn for_uplink(
        &mut self,
        uplink: u8,
        from: Member,
        class: TxClass,
        packet: &mut Packet,
    ) -> Routed {
        let ([source, destination], now) = (packet.ipv4_addresses(), self.switch.now);
        let iface = self.ifaces.get_mut(usize::from(uplink)).and_then(Option::as_mut);
        let iface = iface.ok_or(DropReason::Unsolicited)?;
        let lease = iface.lease.as_mut().filter(|lease| lease.address.ip() == destination);
        let lease = lease.ok_or(DropReason::Unsolicited)?;
        if !is_host(source) || source == destination {
            return Err(DropReason::BadSource);
        }
        if packet.is_echo() {
            if !iface.answers_ping {
                return Err(DropReason::PingOff);
            }
            if header_len(packet.ip()) != ipv4::HEADER {
                return Err(DropReason::IpOptions);
            }
            if !iface.may_echo(source, now) {
                return Err(DropReason::IcmpRate);
            }
            return echo(from, packet);
        }
        if Self::may_be_answer(packet)
            && self.exchanges.iter_mut().any(|it| it.accept(uplink, packet, now).is_some())
        {
            return Ok(None);
        }
        match self.nat.inbound(uplink, lease, packet, now)? {
            NatVerdict::Inside(nic) => self.hop_to_guest(nic, packet),
            NatVerdict::Proxy(nic) => self.server_segment(nic, packet),
            NatVerdict::TooBig(mtu) => {
                if iface.errors.take(now)
                    && let Some(mut error) = PacketBuilder::too_big(None, mtu, packet)
                {
                    self.switch.send_to(from, class, &mut error);
                }
                Err(DropReason::TooBig)
            }
            NatVerdict::Outside => Err(DropReason::Unsolicited),
        }
    }
}

/// Turns a ping into its reply, and routes that back to where it came from.
pub(super) fn echo(from: Member, packet: &mut Packet) -> Routed {
    if !packet.is_ipv4_fragment() && !packet.has_valid_checksum() {
        return Err(DropReason::BadChecksum);
    }
    rewrite::answer_echo(packet);
    Ok(Some(Hop::Member(from)))
}
