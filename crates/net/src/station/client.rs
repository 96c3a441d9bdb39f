//! smoltcp's DHCP client, on a pretend link of its own.
//!
//! smoltcp cannot reach a gateway that is off its subnet. So it is told that all addresses are on
//! its link and has its ARP answered here, and the station finds the real next hop of its messages.

use core::net::Ipv4Addr;

use hardtack_manifest::network::{Ip, Mac, Subnet, is_host};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::Instant;
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::socket::{AnySocket, dhcpv4};
use smoltcp::time;
use smoltcp::wire::{DhcpPacket, EthernetAddress, Ipv4Cidr};

use super::Lease;
use crate::Offload;
use crate::draft::Draft;
use crate::packet::{Body, Packet};
use crate::spec::{Fields, ethernet};

/// RFC 2132 and 3442.
const SUBNET_MASK: u8 = 1;
const ROUTER: u8 = 3;
const DNS: u8 = 6;
const CLASSLESS_ROUTES: u8 = 121;
/// Relays may drop a message that is shorter than BOOTP's (RFC 1542, 2.1).
const SHORTEST: usize = 300;
const MTU: usize = 1500;

/// A message to send, with its source and destination.
pub type Outgoing = ([Ipv4Addr; 2], heapless::Vec<u8, 320>);

pub struct Client {
    interface: Interface,
    sockets: SocketSet<'static>,
    /// As the last message had it. smoltcp reads neither a list of routers nor routes.
    router: Option<Ipv4Addr>,
}

/// One frame in, and one out.
#[derive(Default)]
struct Link<'a> {
    arrived: Option<&'a [u8]>,
    sent: heapless::Vec<u8, 400>,
}

struct Arrived<'a>(&'a [u8]);
struct Room<'a>(&'a mut heapless::Vec<u8, 400>);

impl phy::RxToken for Arrived<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let _fits = self.0.resize(len, 0);
        write(self.0)
    }
}

impl phy::Device for Link<'_> {
    type RxToken<'a>
        = Arrived<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Room<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: time::Instant) -> Option<(Arrived<'_>, Room<'_>)> {
        Some((Arrived(self.arrived.take()?), Room(&mut self.sent)))
    }

    fn transmit(&mut self, _: time::Instant) -> Option<Room<'_>> {
        Some(Room(&mut self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = ethernet::HEADER + MTU;
        capabilities
    }
}

fn time(now: Instant) -> time::Instant {
    time::Instant::from_micros((now.as_nanos() / 1000).cast_signed())
}

/// The default route among classless ones, which then overrules any router.
fn router(message: &[u8]) -> Option<Ipv4Addr> {
    let message = DhcpPacket::new_checked(message).ok()?;
    let option =
        |kind| message.options().find(|option| option.kind == kind).map(|option| option.data);
    let mut routes = option(CLASSLESS_ROUTES).unwrap_or_default();
    while let Some(&prefix @ 1..) = routes.first() {
        routes = routes.tail(usize::from(prefix.div_ceil(8)).wrapping_add(5));
    }
    [routes.tail(1), option(ROUTER).unwrap_or_default()]
        .into_iter()
        .find_map(|bytes| Some(Ipv4Addr::from(bytes.field(0))).filter(|&router| is_host(router)))
}

impl Client {
    pub fn new(arena: &mut Arena, seed: u64) -> Result<Self, OutOfMemory> {
        let mut config = Config::new(EthernetAddress(Mac::HOST.0).into());
        config.random_seed = seed;
        let (mut socket, mut retry) = (dhcpv4::Socket::new(), dhcpv4::RetryConfig::default());
        // A switch's port may drop all for half a minute after its link is up.
        retry.discover_timeout = time::Duration::from_secs(3);
        retry.initial_request_timeout = time::Duration::from_secs(2);
        socket.set_retry_config(retry);
        socket.set_parameter_request_list(&[SUBNET_MASK, CLASSLESS_ROUTES, ROUTER, DNS]);
        let storage: &'static mut [_] = arena.place([SocketStorage::EMPTY])?;
        let mut sockets = SocketSet::new(storage);
        sockets.add(socket);
        let interface = Interface::new(config, &mut Link::default(), time::Instant::ZERO);
        Ok(Self { interface, sockets, router: None })
    }

    fn socket(&mut self) -> Option<&mut dhcpv4::Socket<'static>> {
        self.sockets.iter_mut().find_map(|(_, socket)| AnySocket::downcast_mut(socket))
    }

    /// Asks for a lease at once, as `mac`.
    pub fn restart(&mut self, mac: Mac) {
        self.interface.set_hardware_addr(EthernetAddress(mac.0).into());
        self.socket().map(dhcpv4::Socket::reset);
    }

    fn feed(&mut self, frame: &[u8], now: Instant) {
        let mut link = Link { arrived: Some(frame), ..Link::default() };
        self.interface.poll_ingress_single(time(now), &mut link, &mut self.sockets);
    }

    /// Takes a server's message. smoltcp would renew at its source, and panics if that is zero.
    pub fn receive(&mut self, packet: &mut Packet, now: Instant) {
        packet.finish_checksum();
        let [server, _] = packet.ipv4_addresses();
        if let Some((_, message)) = packet.datagram().filter(|_| is_host(server)) {
            self.router = router(message);
            self.feed(packet.bytes, now);
        }
    }

    /// The lease, or that there is none, if that has changed. Ask after each `receive`.
    pub fn news(&mut self) -> Option<Option<Lease>> {
        let gateway = self.router;
        let lease = match self.socket()?.poll()? {
            dhcpv4::Event::Deconfigured => None,
            dhcpv4::Event::Configured(config) => {
                let address = Subnet::new(config.address.address(), config.address.prefix_len());
                let dns = config.dns_servers.iter().copied().filter(|&server| is_host(server));
                Some(Lease::new(address, gateway, dns.map(Ip::from).collect()))
            }
        };
        self.interface.update_ip_addrs(|addresses| {
            addresses.clear();
            lease
                .iter()
                .for_each(|lease| _ = addresses.push(Ipv4Cidr::new(lease.address.ip(), 0).into()));
        });
        Some(lease)
    }

    /// What it has to send now. It may have more.
    pub fn poll(&mut self, now: Instant) -> Option<Outgoing> {
        let (mut link, mut offload) = (Link::default(), Offload::default());
        self.interface.poll_egress(time(now), &mut link, &mut self.sockets);
        let packet = Packet::new(&mut offload, &mut link.sent)?;
        if let Body::Arp(arp) = packet.body {
            self.feed(Draft::arp((Mac::HOST, arp.target), arp.sender).bytes(), now);
        }
        let mut message = heapless::Vec::from_slice(packet.datagram()?.1).ok()?;
        message.resize(message.len().max(SHORTEST), 0).ok()?;
        Some((packet.ipv4_addresses(), message))
    }

    pub fn deadline(&mut self, now: Instant) -> Instant {
        let due = self.interface.poll_at(time(now), &self.sockets);
        let micros = due.map_or(u64::MAX, |due| due.total_micros().try_into().unwrap_or(0));
        Instant::from_nanos(micros.saturating_mul(1000))
    }
}
