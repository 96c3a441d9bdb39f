//! The host's own datagrams to servers beyond an uplink, and the answers that it waits for. No port is
//! open but for one answer, from the server that was asked.

use core::fmt::{self, Display};
use core::net::SocketAddrV4;
use core::time::Duration;

use hardtack_manifest::network::Mac;
use hardtack_types::{Instant, low16};

use super::{Hop, Router};
use crate::builder::PacketBuilder;
use crate::interface::Lease;
use crate::packet::Packet;
use crate::switch::TxClass;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Questions leave from this port and the 255 after it, which NAT does not use.
const FIRST_PORT: u16 = 768;

/// All of an answer without EDNS (RFC 1035, 4.2.1).
pub type Answer = heapless::Vec<u8, 512>;

/// What a question is for. One of each can be open.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The syslog server's address.
    SyslogServer,
    /// The metrics server's.
    MetricsServer,
    /// The time server's.
    TimeServer,
    /// The time.
    Time,
}

impl Purpose {
    pub(super) const COUNT: usize = 4;
}

#[derive(Default)]
pub struct Exchange {
    /// The uplink, the server and the host's port.
    asked: Option<(u8, SocketAddrV4, u16)>,
    answer: Option<(Instant, Answer)>,
}

impl Exchange {
    /// Takes `packet` if it is an answer. It replaces one that has not been looked at.
    pub(super) fn accept(&mut self, uplink: u8, packet: &Packet, now: Instant) -> Option<()> {
        let (asked, ([from, to], data)) = (self.asked?, packet.datagram()?);
        let [source, _] = packet.ipv4_addresses();
        let is_it = asked == (uplink, SocketAddrV4::new(source, from), to);
        (is_it && packet.has_valid_checksum()).then_some(())?;
        self.answer = Some((now, data.try_into().ok()?));
        Some(())
    }
}

impl Router {
    /// The machine's name, or else its address on `uplink`, once it has an address there.
    pub fn host_name(&self, uplink: u8) -> Option<impl Display + use<>> {
        let iface = self.ifaces.get(usize::from(uplink))?.as_ref()?;
        let (name, address) = (iface.host_name, iface.lease.as_ref()?.address.ip());
        Some(fmt::from_fn(move |f| if name.is_empty() { address.fmt(f) } else { name.fmt(f) }))
    }

    pub fn lease(&mut self, uplink: u8) -> Option<&mut Lease> {
        self.ifaces.get_mut(usize::from(uplink))?.as_mut()?.lease.as_mut()
    }

    /// Sends `data` from the host's `port`. An error says when to try again.
    pub fn send_datagram(
        &mut self,
        uplink: u8,
        port: u16,
        to: SocketAddrV4,
        data: &[u8],
    ) -> Result<(), Instant> {
        let (now, server) = (self.switch.now, *to.ip());
        let iface = self.ifaces.get(usize::from(uplink)).and_then(Option::as_ref);
        let route = iface.and_then(|iface| {
            let lease = iface.lease.as_ref()?;
            Some(((iface.mac?, lease.address.ip()), lease.next_hop(server)?))
        });
        let (from, hop) = route.ok_or(Instant::NEVER)?;
        let mut frame = PacketBuilder::udp(from, (Mac::BROADCAST, server), [port, to.port()], data);
        let Some(mut packet) = frame.packet() else { return Ok(()) };
        let sent = self.forward(
            &mut Hop::Neighbour(uplink, hop),
            None,
            TxClass::HOST,
            &mut packet,
            &mut 0,
        );
        sent.map_err(|until| if until > now { until } else { now.after(RETRY_INTERVAL) })
    }

    /// Likewise, from a random port, which is then open to an answer.
    pub fn ask(
        &mut self,
        purpose: Purpose,
        uplink: u8,
        to: SocketAddrV4,
        data: &[u8],
    ) -> Result<(), Instant> {
        let port = FIRST_PORT | low16(self.random.number()) & 0xfc | purpose as u16;
        self.send_datagram(uplink, port, to, data)?;
        if let Some(exchange) = self.exchanges.get_mut(purpose as usize) {
            *exchange = Exchange { asked: Some((uplink, to, port)), answer: None };
        }
        Ok(())
    }

    /// Lets `read` judge an answer and its time of arrival. The port closes once it has accepted one.
    pub fn read_answer<T>(
        &mut self,
        purpose: Purpose,
        read: impl FnOnce(&[u8], Instant) -> Option<T>,
    ) -> Option<T> {
        let exchange = self.exchanges.get_mut(purpose as usize)?;
        let (arrival, answer) = exchange.answer.as_ref()?;
        let result = read(answer, *arrival);
        *exchange = Exchange { asked: exchange.asked.filter(|_| result.is_none()), answer: None };
        result
    }

    /// Whether `packet` may be an answer, by a test that is cheap enough for every packet.
    #[inline]
    pub(super) fn may_be_answer(packet: &Packet) -> bool {
        packet.ports()[1] & !0xff == FIRST_PORT
    }
}
