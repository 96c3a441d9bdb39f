//! The host's interface on an uplink: its address and its ARP cache. It answers ARP and ping, and
//! listens on no port.

mod dhcp_client;
mod lease;

use core::net::Ipv4Addr;
use core::time::Duration;

use hardtack_manifest::network::{Ip, Label, Mac, Network, Uplink};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::Severity::{Error, Notice, Warning};
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Instant, Random, to_usize};

use self::dhcp_client::DhcpClient;
pub use self::lease::Lease;
use crate::builder::PacketBuilder;
use crate::dhcp::{BOOT_REPLY, Message, option};
use crate::packet::{Arp, Packet};
use crate::report::DropReason;
use crate::spec::port;
use crate::switch::{Switch, TokenBucket, TxClass};

/// How long to wait for a link and a lease before logging an error.
const START_TIMEOUT: Duration = Duration::from_secs(40);
/// An ARP entry in use is refreshed after this. Its old MAC is used until the reply comes.
const ARP_STALE: Duration = Duration::from_mins(1);
const ARP_INTERVAL: Duration = Duration::from_secs(1);
/// How long frames wait for an ARP reply.
pub const ARP_TIMEOUT: Duration = Duration::from_millis(100);
/// Sources of pings are hashed into this many rate limits, so that one flood does not starve
/// monitoring of replies.
const PING_GROUPS: usize = 8;
/// The gateway's index in the ARP cache.
const GATEWAY_ENTRY: usize = 256;

#[derive(Clone, Copy, Default)]
struct Neighbour {
    address: Option<Ipv4Addr>,
    mac: Option<Mac>,
    requested: Option<Instant>,
    last_seen: Instant,
}

pub struct HostInterface {
    /// The uplink's index, which is also its segment's.
    index: u8,
    uplink: &'static Uplink,
    /// Its NIC's MAC, once that has had a link.
    pub mac: Option<Mac>,
    pub lease: Option<Lease>,
    client: Option<DhcpClient>,
    pub answers_ping: bool,
    /// The machine's name, if it has one.
    pub host_name: Label,
    pings: [TokenBucket<20_000, 50>; PING_GROUPS],
    /// Odd and secret, so that nobody can pick a source in another's group.
    ping_multiplier: u64,
    /// The rate limit for ICMP "fragmentation needed".
    pub errors: TokenBucket<1000, 50>,
    link: bool,
    /// `Some` until it has an address or has logged that it has none. Holds the time of the first
    /// poll.
    starting: Option<Option<Instant>>,
    /// The ARP cache, indexed by an address's last byte. The gateway has an entry of its own, which
    /// nothing can evict.
    neighbours: &'static mut [Neighbour],
}

impl HostInterface {
    pub fn new(
        arena: &mut Arena,
        index: u8,
        uplink: &'static Uplink,
        answers_ping: bool,
        random: &mut Random,
    ) -> Result<Self, OutOfMemory> {
        let uses_dhcp = uplink.address.address == Ip::NONE;
        Ok(Self {
            index,
            uplink,
            mac: None,
            lease: None,
            client: uses_dhcp.then(|| DhcpClient::new(random.number())),
            answers_ping,
            host_name: Label::from_iter([]),
            pings: Default::default(),
            ping_multiplier: random.number() | 1,
            errors: TokenBucket::default(),
            link: false,
            starting: Some(None),
            neighbours: arena.collect((0..=GATEWAY_ENTRY).map(|_| Neighbour::default()))?,
        })
    }

    /// Whether it is too early to tell guests that the uplink is of no use.
    pub fn is_starting(&self) -> bool {
        self.starting.is_some()
    }

    /// Whether the rate limit allows one more packet in answer to the pings of `source`.
    pub fn may_echo(&mut self, source: Ipv4Addr, now: Instant) -> bool {
        let hash = u64::from(source.to_bits()).wrapping_mul(self.ping_multiplier);
        let group = to_usize(hash >> const { u64::BITS - PING_GROUPS.ilog2() });
        self.pings.get_mut(group).is_some_and(|group| group.take(now))
    }

    /// Handles link changes, DHCP timers and the start-up timeout.
    pub fn poll(&mut self, switch: &mut Switch) {
        let (now, name) = (switch.now, self.uplink.name);
        let mac = switch.nics.of(self.index).filter(|nic| nic.link).map(|nic| nic.adapter.mac);
        if let (false, Some(mac)) = (core::mem::replace(&mut self.link, mac.is_some()), mac) {
            self.mac = Some(mac);
            self.announce(switch);
            if let Some(client) = &mut self.client {
                client.link_up(now);
            } else if self.lease.is_none() {
                let mut lease = Lease::new(self.uplink.address);
                lease.gateway = self.uplink.gateway.get();
                self.set_lease(Some(lease), switch);
            }
        }
        if now >= self.client_due() {
            self.run_client(switch);
        }

        let Some(began) = &mut self.starting else { return };
        let limit = began.get_or_insert(now).after(START_TIMEOUT);
        if !switch.nics.may_serve(self.index) {
            self.starting = None;
        } else if now >= limit {
            self.starting = None;
            let problem = match self.link {
                true => "no DHCP server has answered: start one, or set `address`",
                false => "its NIC has no link: check the cable, and `nic`",
            };
            switch.log.line(Error, format_args!("network {name}: {problem}"));
        }
    }

    pub fn deadline(&self) -> Instant {
        self.client_due()
            .min(self.starting.flatten().map_or(Instant::NEVER, |began| began.after(START_TIMEOUT)))
    }

    fn client_due(&self) -> Instant {
        self.client.as_ref().map_or(Instant::NEVER, |client| client.due)
    }

    #[cold]
    fn run_client(&mut self, switch: &mut Switch) {
        let (Some(client), Some(mac)) = (&mut self.client, self.mac) else { return };
        let (outgoing, lease) = (client.poll(mac, switch.now), client.lease().cloned());
        self.set_lease(lease, switch);
        if let Some(([from, to], mut message)) = outgoing.filter(|_| self.link) {
            message.add(option::HOST_NAME, &self.host_name);
            // A renewal is broadcast if the server's MAC is not known yet.
            let lease = self.lease.as_ref().filter(|_| !to.is_broadcast());
            let hop = lease.and_then(|lease| lease.next_hop(to));
            let known = hop.and_then(|hop| self.resolve(hop, switch, TxClass::HOST, |_| true).ok());
            let to = known.map_or((Mac::BROADCAST, Ipv4Addr::BROADCAST), |mac| (mac, to));
            let ports = [port::DHCP_CLIENT, port::DHCP_SERVER];
            let mut frame = PacketBuilder::udp((mac, from), to, ports, message.finish());
            switch.send_on(self.index, TxClass::HOST, &mut frame);
        }
    }

    /// Uses `lease` from now on, if that is any change.
    fn set_lease(&mut self, mut lease: Option<Lease>, switch: &mut Switch) {
        let (name, log) = (self.uplink.name, switch.log);
        let mtu = switch.set_mtu(self.index, lease.as_ref().map_or(u16::MAX, |lease| lease.mtu));
        if let Some(lease) = &mut lease {
            lease.mtu = mtu;
            if !self.uplink.dns.is_empty() {
                lease.dns = self.uplink.dns;
            }
            if self.lease.as_ref().is_some_and(|old| old.has_settings_of(lease)) {
                return;
            }
            self.starting = None;
            log.line(Notice, format_args!("network {name}: {lease}"));
            for Network { name, host, .. } in switch.plan.networks.iter() {
                if host.address != Ip::NONE && host.contains(lease.address.ip()) {
                    let problem = "its `subnet` holds that address: choose another";
                    log.line(Error, format_args!("network {name}: {problem}"));
                }
            }
        } else if self.lease.is_some() {
            log.line(
                Warning,
                format_args!("network {name}: the lease has ended; asking for another"),
            );
        }
        self.lease = lease;
        self.neighbours.fill(Neighbour::default());
        self.announce(switch);
    }

    /// Sends a gratuitous ARP (RFC 5227, 2.3), and resolves the gateway before it is needed.
    fn announce(&mut self, switch: &mut Switch) {
        let (Some(lease), Some(mac)) = (&self.lease, self.mac) else { return };
        let address = lease.address.ip();
        for target in [Some(address), lease.gateway].into_iter().flatten() {
            let mut request = PacketBuilder::arp((mac, address), (Mac::BROADCAST, target));
            switch.send_on(self.index, TxClass::HOST, &mut request);
        }
    }

    fn neighbour(&mut self, address: Ipv4Addr) -> Option<&mut Neighbour> {
        let lease = self.lease.as_ref().filter(|lease| lease.is_neighbour(address))?;
        let [.., last] = address.octets();
        let index = if lease.gateway == Some(address) { GATEWAY_ENTRY } else { last.into() };
        let entry = self.neighbours.get_mut(index)?;
        if entry.address != Some(address) {
            *entry = Neighbour { address: Some(address), ..Neighbour::default() };
        }
        Some(entry)
    }

    /// The MAC of the neighbour `hop`, or else the deadline for its ARP reply. If a request is due
    /// and `may_ask` allows it, sends one, charged to `class`.
    pub fn resolve(
        &mut self,
        hop: Ipv4Addr,
        switch: &mut Switch,
        class: TxClass,
        may_ask: impl FnOnce(&mut Switch) -> bool,
    ) -> Result<Mac, Instant> {
        let (now, index) = (switch.now, self.index);
        let own = self.mac.zip(self.lease.as_ref().map(|lease| lease.address.ip()));
        let (own, neighbour) = own.zip(self.neighbour(hop)).ok_or(Instant::ZERO)?;
        let is_stale = neighbour.mac.is_none() || now.since(neighbour.last_seen) > ARP_STALE;
        if is_stale
            && neighbour.requested.is_none_or(|at| now.since(at) >= ARP_INTERVAL)
            && may_ask(switch)
        {
            neighbour.requested = Some(now);
            switch.send_on(index, class, &mut PacketBuilder::arp(own, (Mac::BROADCAST, hop)));
        }
        neighbour.mac.ok_or(neighbour.requested.map_or(Instant::ZERO, |at| at.after(ARP_TIMEOUT)))
    }

    /// Handles ARP (RFC 826): learns from packets for the host's address, and refreshes entries
    /// that it already has.
    pub fn receive_arp(
        &mut self,
        arp: Arp,
        switch: &mut Switch,
        class: TxClass,
    ) -> Result<(), DropReason> {
        let (Some(lease), Some(mac)) = (&self.lease, self.mac) else { return Ok(()) };
        let (own, (sender_mac, sender)) = (lease.address.ip(), arp.sender);
        if !sender_mac.is_station() {
            return Err(DropReason::Malformed);
        }
        if sender == own {
            return if sender_mac == mac { Ok(()) } else { Err(DropReason::Conflict) };
        }
        let known =
            arp.target == own || self.neighbours.iter().any(|known| known.address == Some(sender));
        if known && let Some(neighbour) = self.neighbour(sender) {
            (neighbour.mac, neighbour.last_seen) = (Some(sender_mac), switch.now);
        }
        if arp.is_request && arp.target == own {
            switch.send_on(self.index, class, &mut PacketBuilder::arp((mac, own), arp.sender));
        }
        Ok(())
    }

    /// Handles a datagram for the DHCP client port. A broadcast may be for another client.
    #[cold]
    pub fn receive_dhcp(&mut self, packet: &Packet, switch: &mut Switch) -> Result<(), DropReason> {
        let message = packet.datagram().and_then(|(_, data)| Message::parse(data, BOOT_REPLY));
        let own = message.filter(|message| Some(message.client()) == self.mac);
        let Some((message, client)) = own.zip(self.client.as_mut()) else {
            let is_group = packet.destination().is_group();
            return if is_group { Ok(()) } else { Err(DropReason::Unsolicited) };
        };
        if !packet.has_valid_checksum() {
            return Err(DropReason::BadChecksum);
        }
        let [source, _] = packet.ipv4_addresses();
        client.receive(&message, source, switch.now)?;
        self.run_client(switch);
        Ok(())
    }
}

/// The ARP cache fills again by itself.
impl Snapshot for HostInterface {
    fn visit(&mut self, archive: &mut Archive) {
        self.client.iter_mut().for_each(|client| client.visit(archive));
    }
}
