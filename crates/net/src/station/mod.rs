//! The host as a station on an uplink: its address, and the MACs of its neighbours. It answers ARP
//! and listens on nothing.

mod client;

use core::fmt;
use core::net::Ipv4Addr;
use core::time::Duration;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Few, Ip, Mac, Plan, Subnet, Uplink};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::Instant;

use self::client::Client;
use crate::Log;
use crate::draft::Draft;
use crate::packet::{Arp, Packet};
use crate::report::say;
use crate::spec::port;
use crate::switch::{Payer, Switch};

/// How long a link and a lease may take before their lack is an error.
const START: Duration = Duration::from_secs(40);
/// A neighbour in use is asked again after this. Its old MAC serves until it answers.
const STALE: Duration = Duration::from_mins(1);
const BETWEEN_REQUESTS: Duration = Duration::from_secs(1);
/// How long frames wait for the answer to a request.
pub const ARP_WAIT: Duration = Duration::from_millis(100);
/// A DNS server that has been silent for this long gives way to the next.
const DNS_WAIT: Duration = Duration::from_secs(2);

/// The uplink's settings, from the appliance file or from DHCP.
pub struct Lease {
    pub address: Subnet,
    pub gateway: Option<Ipv4Addr>,
    /// The one in use is first.
    pub dns: Few<Ip, { limit::DNS }>,
    /// When that one was first asked since it last answered.
    asked: Option<Instant>,
}

impl Lease {
    fn new(address: Subnet, gateway: Option<Ipv4Addr>, dns: Few<Ip, { limit::DNS }>) -> Self {
        Self { address, gateway, dns, asked: None }
    }

    /// The DNS server to use. A query over UDP `expects` an answer.
    pub fn resolver(&mut self, expects: bool, now: Instant) -> Option<Ipv4Addr> {
        if expects && now.since(*self.asked.get_or_insert(now)) > DNS_WAIT {
            self.dns = self.dns.iter().skip(1).chain(self.dns.first()).copied().collect();
            self.asked = Some(now);
        }
        self.dns.first()?.get()
    }

    pub fn note_answer(&mut self) {
        self.asked = None;
    }

    pub fn next_hop(&self, to: Ipv4Addr) -> Option<Ipv4Addr> {
        if self.address.contains(to) { Some(to) } else { self.gateway }
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "address {}", self.address)?;
        for (what, address) in
            [("gateway", self.gateway), ("DNS", self.dns.first().and_then(|ip| ip.get()))]
        {
            match address {
                Some(address) => write!(f, ", {what} {address}")?,
                None => write!(f, ", no {what}")?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct Neighbour {
    address: Option<Ipv4Addr>,
    mac: Option<Mac>,
    asked: Option<Instant>,
    heard: Instant,
}

pub struct Station {
    /// The uplink's index, which is also its segment's.
    index: u8,
    uplink: &'static Uplink,
    /// Its NIC's, once that has had a link.
    pub mac: Option<Mac>,
    pub lease: Option<Lease>,
    client: Option<Client>,
    client_due: Instant,
    link: bool,
    /// Until it has an address or has said that it has none: when it began.
    starting: Option<Option<Instant>>,
    /// By the last byte of the address, and then the gateway, which nothing can push out.
    neighbours: &'static mut [Neighbour],
}

impl Station {
    pub fn new(
        arena: &mut Arena,
        index: u8,
        uplink: &'static Uplink,
        seed: u64,
    ) -> Result<Self, OutOfMemory> {
        let asks = uplink.address.address == Ip::NONE;
        Ok(Self {
            index,
            uplink,
            mac: None,
            lease: None,
            client: asks.then(|| Client::new(arena, seed)).transpose()?,
            client_due: Instant::NEVER,
            link: false,
            starting: Some(None),
            neighbours: arena.slice(257, |_, _| Ok::<_, OutOfMemory>(Neighbour::default()))?,
        })
    }

    /// Whether it is too early to tell guests that the uplink is of no use.
    pub fn is_starting(&self) -> bool {
        self.starting.is_some()
    }

    /// Follows the link and the lease.
    pub fn poll(&mut self, switch: &mut Switch, plan: &Plan, log: &Log) {
        let (now, name) = (switch.now, self.uplink.name);
        let mac = switch.cards.of(self.index).filter(|card| card.link).map(|card| card.adapter.mac);
        if let (false, Some(mac)) = (core::mem::replace(&mut self.link, mac.is_some()), mac) {
            self.mac = Some(mac);
            match (&self.lease, &mut self.client) {
                (Some(_), _) => self.announce(switch),
                (None, Some(client)) => client.restart(mac),
                (None, None) => {
                    let Uplink { address, gateway, dns, .. } = *self.uplink;
                    self.adopt(Some(Lease::new(address, gateway.get(), dns)), switch, plan, log);
                }
            }
            self.client_due = now;
        }
        if now >= self.client_due {
            self.run_client(switch, plan, log);
        }

        let Some(began) = &mut self.starting else { return };
        let limit = began.get_or_insert(now).after(START);
        if !switch.cards.may_serve(self.index) {
            self.starting = None;
        } else if now >= limit {
            self.starting = None;
            let lack = match self.link {
                true => "no DHCP server has answered: start one, or set `address`",
                false => "its NIC has no link: check the cable, and `nic`",
            };
            say(log, format_args!("network {name}: {lack}"));
        }
    }

    pub fn deadline(&self) -> Instant {
        self.client_due
            .min(self.starting.flatten().map_or(Instant::NEVER, |began| began.after(START)))
    }

    fn run_client(&mut self, switch: &mut Switch, plan: &Plan, log: &Log) {
        self.client_due = Instant::NEVER;
        self.take_news(switch, plan, log);
        let (Some(client), Some(mac)) = (&mut self.client, self.mac) else { return };
        let outgoing = client.poll(switch.now);
        self.client_due = client.deadline(switch.now);
        if let Some(([from, to], message)) = outgoing {
            // A renewal for a server whose MAC is not known goes to everyone, which reaches it too.
            let hop = self
                .lease
                .as_ref()
                .filter(|_| !to.is_broadcast())
                .and_then(|lease| lease.next_hop(to));
            let known = hop.and_then(|hop| self.resolve(hop, switch, Payer::HOST, |_| true).ok());
            let to = known.map_or((Mac::BROADCAST, Ipv4Addr::BROADCAST), |mac| (mac, to));
            let ports = [port::DHCP_CLIENT, port::DHCP_SERVER];
            switch.emit(self.index, Payer::HOST, &mut Draft::udp((mac, from), to, ports, &message));
        }
        self.take_news(switch, plan, log);
    }

    fn take_news(&mut self, switch: &mut Switch, plan: &Plan, log: &Log) {
        if let Some(lease) = self.client.as_mut().and_then(Client::news) {
            self.adopt(lease, switch, plan, log);
        }
    }

    fn adopt(&mut self, mut lease: Option<Lease>, switch: &mut Switch, plan: &Plan, log: &Log) {
        let name = self.uplink.name;
        if let Some(lease) = &mut lease {
            if !self.uplink.dns.is_empty() {
                lease.dns = self.uplink.dns;
            }
            self.starting = None;
            say(log, format_args!("network {name}: {lease}"));
            for network in plan.networks.iter().filter(|network| network.host.address != Ip::NONE) {
                if network.host.contains(lease.address.ip()) {
                    say(
                        log,
                        format_args!(
                            "network {}: its `subnet` holds that address: choose another",
                            network.name
                        ),
                    );
                }
            }
        } else if self.lease.is_some() {
            say(log, format_args!("network {name}: the lease has ended; asking for another"));
        }
        self.lease = lease;
        self.neighbours.fill(Neighbour::default());
        self.announce(switch);
    }

    /// Tells the LAN where its address is (RFC 5227, 2.3), and finds the gateway before it is needed.
    fn announce(&mut self, switch: &mut Switch) {
        let (Some(lease), Some(mac)) = (&self.lease, self.mac) else { return };
        let address = lease.address.ip();
        for target in [Some(address), lease.gateway].into_iter().flatten() {
            switch.emit(
                self.index,
                Payer::HOST,
                &mut Draft::arp((mac, address), (Mac::BROADCAST, target)),
            );
        }
    }

    fn neighbour(&mut self, address: Ipv4Addr) -> Option<&mut Neighbour> {
        let lease = self.lease.as_ref().filter(|lease| lease.next_hop(address) == Some(address))?;
        let [.., last] = address.octets();
        let place = self.neighbours.get_mut(if lease.gateway == Some(address) {
            256
        } else {
            last.into()
        })?;
        if place.address != Some(address) {
            *place = Neighbour { address: Some(address), ..Neighbour::default() };
        }
        Some(place)
    }

    /// The MAC of the neighbour `hop`, or else until when it is worth waiting for. If it is time to
    /// ask, and `may_ask`, `payer` does.
    pub fn resolve(
        &mut self,
        hop: Ipv4Addr,
        switch: &mut Switch,
        payer: Payer,
        may_ask: impl FnOnce(&mut Switch) -> bool,
    ) -> Result<Mac, Instant> {
        let (now, index) = (switch.now, self.index);
        let own = self.mac.zip(self.lease.as_ref().map(|lease| lease.address.ip()));
        let (own, neighbour) = own.zip(self.neighbour(hop)).ok_or(Instant::ZERO)?;
        let in_doubt = neighbour.mac.is_none() || now.since(neighbour.heard) > STALE;
        if in_doubt
            && neighbour.asked.is_none_or(|asked| now.since(asked) >= BETWEEN_REQUESTS)
            && may_ask(switch)
        {
            neighbour.asked = Some(now);
            switch.emit(index, payer, &mut Draft::arp(own, (Mac::BROADCAST, hop)));
        }
        neighbour.mac.ok_or(neighbour.asked.map_or(Instant::ZERO, |asked| asked.after(ARP_WAIT)))
    }

    /// RFC 826: learns from what is addressed to it, and from any news of a neighbour that it has.
    pub fn hear_arp(&mut self, arp: Arp, switch: &mut Switch, payer: Payer) {
        let (Some(lease), Some(mac)) = (&self.lease, self.mac) else { return };
        let (own, (sender_mac, sender)) = (lease.address.ip(), arp.sender);
        if !sender_mac.is_station() || sender == own {
            return;
        }
        let known =
            arp.target == own || self.neighbours.iter().any(|known| known.address == Some(sender));
        if let Some(neighbour) = known.then(|| self.neighbour(sender)).flatten() {
            (neighbour.mac, neighbour.heard) = (Some(sender_mac), switch.now);
        }
        if arp.is_request && arp.target == own {
            switch.emit(self.index, payer, &mut Draft::arp((mac, own), arp.sender));
        }
    }

    /// Takes a DHCP server's message.
    pub fn hear_dhcp(&mut self, packet: &mut Packet, switch: &mut Switch, plan: &Plan, log: &Log) {
        if let Some(client) = self.client.as_mut().filter(|_| self.mac.is_some()) {
            client.receive(packet, switch.now);
            self.run_client(switch, plan, log);
        }
    }
}
