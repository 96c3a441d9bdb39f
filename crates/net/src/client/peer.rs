//! A server that the appliance names, and finding its address by DNS (RFC 1035).

use core::fmt::Display;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::time::Duration;

use hardtack_manifest::network::{Server, is_host};
use hardtack_types::{Instant, Severity, low16};
use smoltcp::wire::{DnsFlags, DnsPacket, DnsQueryType, DnsQuestion, DnsRecord, DnsRecordData};

use crate::Fabric;
use crate::route::{Purpose, Router};
use crate::spec::port;

/// How soon a sender tries again if the uplink cannot say.
pub(super) const RETRY: Duration = Duration::from_millis(250);
/// A question without an answer is repeated after this, and then after twice as long each time.
const PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_mins(1)];
/// The bounds on how long an answer is believed.
const LIFETIME: [Duration; 2] = [Duration::from_secs(30), Duration::from_hours(1)];
/// After so many questions in vain, the operator is told.
const COMPLAINT_AFTER: u8 = 4;
const HEADER: usize = 12;
const METRICS_PORT: u16 = 515;

/// A server, and its last known address.
pub struct Peer {
    pub(super) server: &'static Server,
    purpose: Purpose,
    address: Option<Ipv4Addr>,
    /// The ID of the last question.
    id: u16,
    unanswered: u8,
    due: Instant,
}

impl Peer {
    /// The syslog server. [`resolve`](Self::resolve) tells the fabric its address.
    pub fn syslog(server: &'static Server) -> Option<Self> {
        Self::new(server, Purpose::SyslogServer)
    }

    /// The server for metrics.
    pub fn metrics(server: &'static Server) -> Option<Self> {
        Self::new(server, Purpose::MetricsServer)
    }

    pub(super) fn new(server: &'static Server, purpose: Purpose) -> Option<Self> {
        let address = Some(server.address.into()).filter(|&address| is_host(address));
        let due = if server.name().is_some() { Instant::ZERO } else { Instant::NEVER };
        (server.port != 0).then_some(Self { server, purpose, address, id: 0, unanswered: 0, due })
    }

    pub(super) fn address(&self) -> Option<SocketAddrV4> {
        Some(SocketAddrV4::new(self.address?, self.server.port.get()))
    }

    /// What the machine is called there, once the server can be sent to.
    pub fn own_name(&self, fabric: &Fabric) -> Option<impl Display + use<>> {
        self.address.and(fabric.router.host_name(self.server.uplink))
    }

    /// Sends a datagram that has no answer. An error says when to try again.
    pub fn send(&self, fabric: &mut Fabric, data: &[u8]) -> Result<(), Instant> {
        let (router, to) = (&mut fabric.router, self.address().ok_or(Instant::NEVER)?);
        router.send_datagram(self.server.uplink, METRICS_PORT, to, data)
    }

    /// Keeps the address of a named server fresh. While DNS fails, the old one stays.
    pub fn resolve(&mut self, fabric: &mut Fabric) -> Instant {
        let (router, id) = (&mut fabric.router, self.id);
        let now = router.switch.now;
        if let Some(found) = router.read_answer(self.purpose, |answer, _| read(answer, id)) {
            if let Some(lease) = router.lease(self.server.uplink) {
                lease.note_answer();
            }
            if let Some((address, lifetime)) = found {
                (self.address, self.unanswered) = (Some(address), 0);
                self.due = now.after(lifetime.clamp(LIFETIME[0], LIFETIME[1]));
            }
            if matches!(self.purpose, Purpose::SyslogServer) {
                fabric.syslog_server = self.address;
            }
            return now;
        }
        if now < self.due {
            return self.due;
        }
        self.due = self.ask(router).unwrap_or_else(|due| due.min(now.after(RETRY)));
        now
    }

    /// Returns when to ask again.
    #[cold]
    fn ask(&mut self, router: &mut Router) -> Result<Instant, Instant> {
        let (Server { uplink, .. }, now) = (*self.server, router.switch.now);
        let name = self.server.name().unwrap_or_default();
        if let Some(resolver) = router.lease(uplink).ok_or(Instant::NEVER)?.resolver(now) {
            self.id = low16(router.random.number());
            let to = SocketAddrV4::new(resolver, port::DNS);
            router.ask(self.purpose, uplink, to, &question(self.id, name))?;
        }
        if self.unanswered == COMPLAINT_AFTER {
            let text = format_args!("DNS gives no address for {name}: check that name, and `dns`");
            router.switch.log.line(Severity::Warning, text);
        }
        let pause = PATIENCE[0].saturating_mul(1 << self.unanswered.min(8)).min(PATIENCE[1]);
        self.unanswered = self.unanswered.saturating_add(1);
        Ok(now.after(pause))
    }
}

/// Asks, with recursion, for the IPv4 address of `name`.
fn question(id: u16, name: &str) -> heapless::Vec<u8, { HEADER + Server::MAX_NAME + 6 }> {
    let header = [id, DnsFlags::RECURSION_DESIRED.bits(), 1, 0, 0, 0].map(u16::to_be_bytes);
    let labels = name
        .split('.')
        .flat_map(|label| [label.len().try_into().unwrap_or(0)].into_iter().chain(label.bytes()));
    let mut message = heapless::Vec::new();
    let bytes = header.into_iter().flatten().chain(labels).chain([0, 0, 1, 0, 1]);
    message.extend(bytes.take(message.capacity()));
    message
}

/// If `message` answers question `id`: its first address, which ends any chain of aliases, and the
/// shortest lifetime on the way there.
fn read(message: &[u8], id: u16) -> Option<Option<(Ipv4Addr, Duration)>> {
    let packet = DnsPacket::new_checked(message).ok()?;
    (packet.transaction_id() == id && packet.flags().contains(DnsFlags::RESPONSE)).then_some(())?;
    let (mut rest, asked) = DnsQuestion::parse(packet.payload()).ok()?;
    (asked.type_ == DnsQueryType::A).then_some(())?;
    let mut seconds = u32::MAX;
    for _ in 0..packet.answer_record_count() {
        let record;
        (rest, record) = DnsRecord::parse(rest).ok()?;
        seconds = seconds.min(record.ttl);
        if let DnsRecordData::A(address) = record.data
            && is_host(address)
        {
            return Some(Some((address, Duration::from_secs(seconds.into()))));
        }
    }
    Some(None)
}
