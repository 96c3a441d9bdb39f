//! The DHCP client (RFC 2131, 4.4).

use core::net::Ipv4Addr;
use core::time::Duration;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Ip, Mac, Subnet, is_host};
use hardtack_types::snapshot;
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Instant, low8, low32};

use super::lease::{Lease, Route};
use crate::dhcp::{BOOT_REQUEST, ETHERNET, Message, Writer, field, kind, option};
use crate::report::DropReason;
use crate::spec::{Fields, ethernet, ipv4};

/// Short, as a switch's port may drop everything for half a minute after its link is up.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// How many times an offer is requested before discovery starts again.
const MAX_REQUESTS: u8 = 5;
/// The least time between the requests of one renewal (RFC 2131, 4.4.5).
const RENEWAL_RETRY: Duration = Duration::from_mins(1);
/// No server can make the client renew more often than this.
const MIN_RENEWAL: Duration = Duration::from_secs(5);
/// The lease time if the server sends none.
const DEFAULT_LEASE_SECONDS: u32 = 60 * 60;
const PARAMETERS: [u8; 10] = [
    option::SUBNET_MASK,
    option::CLASSLESS_ROUTES,
    option::ROUTER,
    option::DNS,
    option::MTU,
    option::LEASE_TIME,
    option::RENEWAL_TIME,
    option::REBINDING_TIME,
    option::MICROSOFT_ROUTES,
    option::NTP,
];
/// The maximum message size that the client announces: one packet on any likely link.
const MAX_SIZE: u16 = 1280;

/// What a server has said about one address so far. Its later messages need not repeat it.
struct Offer {
    lease: Lease,
    server: Ipv4Addr,
    seconds: u32,
}

snapshot!(Offer { lease, server, seconds });

#[derive(Clone, Copy)]
enum State {
    Selecting,
    /// With the number of requests that are left.
    Requesting(u8),
    /// Also covers RENEWING and REBINDING: `rebinds` is T2, and `expires` is the lease's end.
    Bound {
        rebinds: Instant,
        expires: Instant,
    },
}

pub struct DhcpClient {
    state: State,
    offer: Option<Offer>,
    /// The unpredictable source of transaction IDs.
    seed: u64,
    /// The current transaction's ID, and when it began.
    exchange: Option<(u32, Instant)>,
    /// When it next has something to do.
    pub due: Instant,
}

/// The classful prefix length of `address`, for a server that sends no mask.
fn classful_prefix(address: Ipv4Addr) -> u8 {
    match address.octets() {
        [..128, ..] => 8,
        [128..192, ..] => 16,
        _ => 24,
    }
}

/// Takes the next of the classless routes (RFC 3442).
fn next_route(routes: &mut &[u8]) -> Option<Route> {
    let prefix = routes.split_off_first().copied().filter(|&prefix| prefix <= 32)?;
    let mut octets = [0; 4];
    let significant = routes.split_off(..prefix.div_ceil(8).into())?;
    octets.iter_mut().zip(significant).for_each(|(to, from)| *to = *from);
    let via = Ipv4Addr::from(routes.split_off(..4)?.field(0));
    Some(Route { to: Subnet::new(octets.into(), prefix), via: is_host(via).then_some(via) })
}

fn hosts(list: &[u8]) -> impl Iterator<Item = Ipv4Addr> {
    list.as_chunks().0.iter().copied().map(Ipv4Addr::from).filter(|&address| is_host(address))
}

impl Offer {
    fn new(address: Ipv4Addr, server: Ipv4Addr) -> Self {
        let lease = Lease::new(Subnet::new(address, classful_prefix(address)));
        Self { lease, server, seconds: DEFAULT_LEASE_SECONDS }
    }

    /// Applies the options in `message`, and keeps the settings that it omits.
    fn update(&mut self, message: &Message) {
        let (lease, buffer) = (&mut self.lease, &mut [0; 1500]);
        let mask = message.address_option(option::SUBNET_MASK).map(Ipv4Addr::to_bits);
        if let Some(mask) = mask.filter(|mask| mask.leading_ones() == mask.count_ones()) {
            lease.address.prefix = low8(mask.count_ones().into());
        }
        lease.gateway = hosts(message.read(option::ROUTER, buffer)).next().or(lease.gateway);
        for code in [option::MICROSOFT_ROUTES, option::CLASSLESS_ROUTES] {
            let mut routes = message.read(code, buffer);
            if !routes.is_empty() {
                lease.set_routes(core::iter::from_fn(|| next_route(&mut routes)));
            }
        }
        let servers = message.read(option::DNS, buffer);
        if hosts(servers).next().is_some() {
            lease.dns = hosts(servers).take(limit::DNS).map(Ip::from).collect();
        }
        lease.ntp = hosts(message.read(option::NTP, buffer)).next().or(lease.ntp);
        // Some home routers send nonsense here, which other clients ignore too.
        let mtu = message.get(option::MTU).map(u16::from_be_bytes);
        if let Some(mtu) = mtu.filter(|&mtu| mtu >= ipv4::MIN_MTU) {
            lease.mtu = mtu.min(ethernet::MTU);
        }
        self.server = hosts(message.read(option::SERVER, buffer)).next().unwrap_or(self.server);
        self.seconds = message.get(option::LEASE_TIME).map_or(self.seconds, u32::from_be_bytes);
    }

    /// When to renew, when to rebind and when the lease ends, if `ack` began it `now`.
    fn times(&self, ack: &Message, now: Instant) -> [Instant; 3] {
        if self.seconds == u32::MAX {
            return [Instant::NEVER; 3];
        }
        let time =
            |code, before: u32| ack.get(code).map(u32::from_be_bytes).filter(|&time| time < before);
        let usual = self.seconds.saturating_sub(self.seconds / 8);
        let rebind = time(option::REBINDING_TIME, self.seconds).unwrap_or(usual);
        let renew = time(option::RENEWAL_TIME, rebind).unwrap_or(rebind.min(self.seconds / 2));
        let [renew, rebind, end] =
            [renew, rebind, self.seconds].map(|time| Duration::from_secs(time.into()));
        let end = end.max(MIN_RENEWAL.saturating_add(RETRY_INTERVAL));
        [renew, rebind, end].map(|time| now.after(time.max(MIN_RENEWAL)))
    }
}

impl DhcpClient {
    pub fn new(seed: u64) -> Self {
        Self { state: State::Selecting, offer: None, seed, exchange: None, due: Instant::NEVER }
    }

    pub fn lease(&self) -> Option<&Lease> {
        let offer = self.offer.as_ref().filter(|_| matches!(self.state, State::Bound { .. }));
        offer.map(|offer| &offer.lease)
    }

    /// The link has come up, perhaps to another LAN. A lease is kept while any server is asked to
    /// confirm it (RFC 2131, 3.7).
    pub fn link_up(&mut self, now: Instant) {
        match &mut self.state {
            State::Bound { rebinds, .. } => (*rebinds, self.due) = (now, now),
            _ => self.restart(now),
        }
    }

    /// Forgets any offer or lease, and starts discovery at `at`.
    fn restart(&mut self, at: Instant) {
        *self = Self { due: at, ..Self::new(self.seed) };
    }

    /// Handles a message for this client from `source`, a server or a relay agent.
    pub fn receive(
        &mut self,
        message: &Message,
        source: Ipv4Addr,
        now: Instant,
    ) -> Result<(), DropReason> {
        let transaction = u32::from_be_bytes(message.bytes.field(field::TRANSACTION));
        if self.exchange.is_none_or(|(own, _)| own != transaction) {
            return Err(DropReason::Unsolicited);
        }
        let given = message.address(field::YOUR_ADDRESS);
        if !is_host(source) || given.is_some_and(|address| !is_host(address)) {
            return Err(DropReason::BadDhcp);
        }
        let server = message.address_option(option::SERVER).filter(|&server| is_host(server));
        match (self.state, message.kind(), &mut self.offer) {
            (State::Selecting, Some(kind::OFFER), offer) => {
                offer.insert(Offer::new(given.ok_or(DropReason::BadDhcp)?, source)).update(message);
                (self.state, self.due) = (State::Requesting(MAX_REQUESTS), now);
            }
            // Ignore another server's NAK, and offers that come too late.
            (State::Requesting(_), Some(kind::NAK), Some(offer))
                if server.is_some_and(|server| server != offer.server) => {}
            (_, Some(kind::OFFER), _) => {}
            // The pause keeps a server that refuses its own offers from causing a flood.
            (State::Requesting(_), Some(kind::NAK), _) => self.restart(now.after(RETRY_INTERVAL)),
            (State::Bound { .. }, Some(kind::NAK), _) => self.restart(now),
            (_, Some(kind::ACK), Some(offer)) => {
                if let Some(other) = given.filter(|&address| address != offer.lease.address.ip()) {
                    *offer = Offer::new(other, source);
                }
                offer.update(message);
                let [renews, rebinds, expires] = offer.times(message, now);
                (self.state, self.due) = (State::Bound { rebinds, expires }, renews);
                self.exchange = None;
            }
            _ => return Err(DropReason::BadDhcp),
        }
        Ok(())
    }

    /// The message that is due from `mac`, if one is, with its source and destination.
    pub fn poll(&mut self, mac: Mac, now: Instant) -> Option<([Ipv4Addr; 2], Writer)> {
        match self.state {
            _ if now < self.due => return None,
            State::Requesting(0) => self.restart(now),
            State::Bound { expires, .. } if now >= expires => self.restart(now),
            _ => {}
        }
        let (transaction, began) = *self.exchange.get_or_insert_with(|| {
            self.seed = hardtack_manifest::checksum(&self.seed.to_le_bytes());
            (low32(self.seed), now)
        });
        let mut message = Writer::new(BOOT_REQUEST, usize::MAX);
        message.bytes.set(field::HARDWARE, ETHERNET);
        message.bytes.set(field::TRANSACTION, transaction.to_be_bytes());
        // The second server of a failover pair answers only once the `secs` field has grown.
        let seconds = now.since(began).as_secs().try_into().unwrap_or(u16::MAX);
        message.bytes.set_word(field::SECONDS, seconds);
        message.bytes.set(field::CLIENT, mac.0);
        let kind = if self.offer.is_some() { kind::REQUEST } else { kind::DISCOVER };
        message.add(option::KIND, &[kind]);
        let ([hardware, _], [a, b, c, d, e, f]) = (ETHERNET, mac.0);
        message.add(option::CLIENT_ID, &[hardware, a, b, c, d, e, f]);
        message.add(option::MAX_SIZE, &MAX_SIZE.to_be_bytes());
        message.add(option::PARAMETERS, &PARAMETERS);

        let mut addresses = [Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST];
        self.due = now.after(RETRY_INTERVAL);
        match (self.state, &self.offer) {
            (State::Requesting(left), Some(Offer { lease, server, .. })) => {
                message.add(option::REQUESTED_ADDRESS, &lease.address.ip().octets());
                message.add(option::SERVER, &server.octets());
                self.state = State::Requesting(left.saturating_sub(1));
            }
            (State::Bound { rebinds, expires }, Some(Offer { lease, server, .. })) => {
                let (to, until) =
                    if now < rebinds { (*server, rebinds) } else { (Ipv4Addr::BROADCAST, expires) };
                addresses = [lease.address.ip(), to];
                message.bytes.set(field::CLIENT_ADDRESS, lease.address.ip().octets());
                // Half of the time that is left, but no more than has been spent on asking.
                let half = Duration::from_secs(until.since(now).as_secs() / 2);
                self.due = until.min(now.after(half.min(now.since(began)).max(RENEWAL_RETRY)));
            }
            _ => {}
        }
        Some((addresses, message))
    }
}

/// Only a lease is carried, which the next host asks to have confirmed once it has a link.
impl Snapshot for DhcpClient {
    fn visit(&mut self, archive: &mut Archive) {
        let bound =
            if let State::Bound { expires, .. } = self.state { Some(expires) } else { None };
        let Some(expires) = archive.pass(bound) else { return };
        let blank = Offer::new(Ipv4Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED);
        self.offer = Some(archive.pass(self.offer.take().unwrap_or(blank)));
        if archive.is_restoring() {
            self.state = State::Bound { rebinds: expires, expires };
        } else if !archive.is_sound() {
            self.restart(Instant::NEVER);
        }
    }
}
