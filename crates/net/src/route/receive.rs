//! Frames from the machine's NICs. A TCP segment for a guest is routed by its headers alone, and its
//! payload is then copied straight from the NIC's buffers to the guest's queue.

use zerocopy::IntoBytes;

use super::{Hop, Router};
use crate::packet::{Packet, header_len};
use crate::report::increment;
use crate::spec::{Fields, ethernet, ipv4, ipv6, port, tcp};
use crate::switch::gro::{MAX_HEADERS, Segment};
use crate::switch::{Member, Switch, TxClass, UplinkNics};
use crate::{Offload, Sink};

/// How much of a frame is read first: all of a segment's headers.
pub const HEAD: usize = ethernet::TAG + MAX_HEADERS;

/// Whether `head` starts a frame that [`Packet::new`] can validate without reading on.
pub fn starts_tcp(head: &[u8]) -> bool {
    let frame =
        head.tail(if head.word(ethernet::TYPE) == ethernet::VLAN { ethernet::TAG } else { 0 });
    let ip = frame.tail(ethernet::HEADER);
    match frame.word(ethernet::TYPE) {
        ethernet::IPV4 => {
            header_len(ip) == ipv4::HEADER && ip.byte(ipv4::PROTOCOL) == tcp::PROTOCOL
        }
        ethernet::IPV6 => ip.byte(ipv6::NEXT) == tcp::PROTOCOL,
        _ => false,
    }
}

/// A packet that is still in its NIC. Past its frame's [`HEAD`], its buffer holds an older packet's
/// bytes, which must reach nobody.
#[derive(Clone, Copy)]
pub struct Unread {
    pub nic: u8,
    /// The length of the VLAN tag that has been removed from it.
    pub tag: usize,
}

impl Unread {
    /// Fills `into` from byte `at` of the packet on, or with zeros if the NIC no longer has so much.
    fn read(self, nics: &mut UplinkNics, at: usize, into: &mut [u8]) {
        let (nic, from) = (nics.all.get_mut(usize::from(self.nic)), at.wrapping_add(self.tag));
        let len = nic.and_then(|nic| nic.adapter.nic.peek(&mut Offload::default(), from, into));
        if len < Some(from.saturating_add(into.len())) {
            into.fill(0);
        }
    }

    fn read_rest(self, nics: &mut UplinkNics, packet: &mut Packet) {
        let at = HEAD.wrapping_sub(self.tag);
        self.read(nics, at, packet.bytes.tail_mut(at));
    }
}

impl Router {
    /// Routes and sends a packet from the NIC of `uplink`.
    pub fn receive(
        &mut self,
        uplink: u8,
        class: TxClass,
        packet: &mut Packet,
        mut unread: Option<Unread>,
    ) {
        let (from, segment) = (Member::Uplink(uplink), Segment::of(packet));
        let headers =
            segment.filter(|_| unread.is_some() && self.routes_by_headers(uplink, packet));
        if let Some(unread) = unread.take_if(|_| headers.is_none()) {
            unread.read_rest(&mut self.switch.nics, packet);
        }
        let len = headers.map_or(packet.bytes.len(), |segment| segment.payload_at);
        let bytes = packet.bytes.get_mut(..len).unwrap_or_default();
        let known = &mut Packet { offload: packet.offload, bytes, body: packet.body };
        self.switch.learn(uplink, from, known);
        let Some(mut hop) = self.route(uplink, from, class, known) else { return };

        let by_gro = match (hop, segment) {
            (Hop::Member(Member::Port(index)), Some(segment)) if class == TxClass::EXTERNAL => {
                enqueue_segment(&mut self.switch, index, packet, segment, unread)
            }
            _ => None,
        };
        let is_sent = by_gro.unwrap_or_else(|| {
            unread.inspect(|unread| unread.read_rest(&mut self.switch.nics, packet));
            self.forward(&mut hop, None, class, packet, &mut 0).is_ok()
        });
        if !is_sent {
            self.note_loss(from, hop);
        }
    }

    /// Whether routing can only drop a segment or name a port for it: it is not flooded, not for the
    /// DNS proxy, and not quoted in an error for being too big.
    fn routes_by_headers(&self, uplink: u8, packet: &Packet) -> bool {
        let (to, [source_port, _]) = (packet.destination(), packet.ports());
        if matches!(self.ifaces.get(usize::from(uplink)), Some(Some(iface)) if iface.mac == Some(to))
        {
            let mut mtus = self.plan.networks.iter().map(|network| network.mtu.get());
            return source_port != port::DNS && mtus.all(|mtu| packet.max_len() <= mtu.into());
        }
        self.switch.ports.iter().any(|port| port.guard.mac == to && port.segment == uplink)
    }
}

/// Queues a segment for port `index`, and returns whether there was room. `None` if its guest cannot
/// take it as it is.
fn enqueue_segment(
    Switch { ports, nics, now, .. }: &mut Switch,
    index: u8,
    packet: &Packet,
    segment: Segment,
    unread: Option<Unread>,
) -> Option<bool> {
    let port = ports.get_mut(usize::from(index))?;
    let offloads = port.queues.first.tx.offloads()?;
    (offloads.contains(segment.needs()) && packet.max_len() <= port.receive_mtu.into())
        .then_some(())?;
    let fill = &mut |payload: &mut [u8]| match unread {
        Some(unread) => unread.read(nics, segment.payload_at, payload),
        None => _ = packet.bytes.tail(segment.payload_at).write_to(payload),
    };
    port.queues.steer(packet, *now);
    let has_room = port.queues.selected().receive_segment(packet, segment, fill);
    if has_room {
        increment(&mut port.stats.counts.received);
    }
    Some(has_room)
}
