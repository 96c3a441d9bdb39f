//! A DHCP client (RFC 2131), as a state machine. It broadcasts all that it sends, and so renews a
//! lease by rebinding it.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::time::Duration;

use smoltcp::wire::DhcpMessageType::{Ack, Discover, Nak, Offer, Request};
use smoltcp::wire::{DhcpOption, DhcpPacket, DhcpRepr, EthernetAddress};

const HOST_NAME: u8 = 12;
const DOMAIN_NAME: u8 = 15;
const MTU: u8 = 26;
/// The mask, router and DNS servers, and those two.
const WANTED: [u8; 5] = [1, 3, 6, DOMAIN_NAME, MTU];
/// Some servers ignore a message that is shorter than BOOTP's.
const SHORTEST: usize = 300;
/// Retransmissions back off from the first to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(32)];
/// Requests for an offer, before it is given up.
const REQUESTS: u32 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub address: Ipv4Addr,
    pub mask: Ipv4Addr,
    pub router: Option<Ipv4Addr>,
    pub dns: Vec<Ipv4Addr>,
    pub domain: Option<String>,
    pub mtu: Option<u16>,
}

pub struct Client {
    mac: EthernetAddress,
    name: String,
    transaction: u32,
    /// The address that is being requested, and the server that offered it.
    offer: Option<(Ipv4Addr, Ipv4Addr)>,
    /// The lease, and when it expires.
    bound: Option<(Lease, Duration)>,
    attempts: u32,
    /// When [`Self::poll`] has something to send.
    pub due: Duration,
}

impl Client {
    pub fn new(mac: [u8; 6], name: &str, transaction: u32) -> Self {
        let (mac, name) = (EthernetAddress(mac), name.into());
        Self { mac, name, transaction, offer: None, bound: None, attempts: 0, due: Duration::ZERO }
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.bound.as_ref().map(|(lease, _)| lease)
    }

    /// The message to broadcast, if one is due.
    pub fn poll(&mut self, now: Duration) -> Option<Vec<u8>> {
        if now < self.due {
            return None;
        }
        self.bound.take_if(|(_, expiry)| now >= *expiry);
        self.offer.take_if(|_| self.attempts >= REQUESTS);
        self.due = now + (RETRY[0] * (1 << self.attempts.min(8))).min(RETRY[1]);
        self.attempts = self.attempts.saturating_add(1);

        let own = self.lease().map(|lease| lease.address);
        let message = DhcpRepr {
            message_type: if own.is_some() || self.offer.is_some() { Request } else { Discover },
            transaction_id: self.transaction,
            secs: 0,
            client_hardware_address: self.mac,
            client_ip: own.unwrap_or(Ipv4Addr::UNSPECIFIED),
            your_ip: Ipv4Addr::UNSPECIFIED,
            server_ip: Ipv4Addr::UNSPECIFIED,
            router: None,
            subnet_mask: None,
            relay_agent_ip: Ipv4Addr::UNSPECIFIED,
            broadcast: own.is_none(),
            requested_ip: self.offer.map(|(address, _)| address),
            client_identifier: Some(self.mac),
            server_identifier: self.offer.map(|(_, server)| server),
            parameter_request_list: Some(&WANTED),
            dns_servers: None,
            max_size: None,
            lease_duration: None,
            renew_duration: None,
            rebind_duration: None,
            additional_options: &[DhcpOption { kind: HOST_NAME, data: self.name.as_bytes() }],
        };
        let mut bytes = vec![0; message.buffer_len().max(SHORTEST)];
        message.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).ok()?;
        Some(bytes)
    }

    /// Takes a datagram. What is not a sound reply to this client is ignored.
    pub fn receive(&mut self, bytes: &[u8], now: Duration) -> Option<()> {
        let packet = DhcpPacket::new_checked(bytes).ok()?;
        let reply = DhcpRepr::parse(&packet).ok()?;
        let is_ours =
            (reply.transaction_id, reply.client_hardware_address) == (self.transaction, self.mac);
        let is_requesting = self.offer.is_some() || self.bound.is_some() && self.attempts != 0;
        let address = reply.your_ip;
        let is_host =
            !(address.is_unspecified() || address.is_broadcast() || address.is_multicast());
        let option = |kind| packet.options().find(|option| option.kind == kind).map(|o| o.data);
        (self.offer, self.due) = match reply.message_type {
            Offer if is_ours && is_host && !is_requesting && self.bound.is_none() => {
                (Some((address, reply.server_identifier?)), now)
            }
            Ack if is_ours && is_host && is_requesting => {
                let lease = Lease {
                    address,
                    mask: reply.subnet_mask.unwrap_or(Ipv4Addr::BROADCAST),
                    router: reply.router,
                    dns: reply.dns_servers.iter().flatten().copied().collect(),
                    domain: option(DOMAIN_NAME).and_then(domain),
                    mtu: option(MTU).and_then(|mtu| mtu.try_into().ok()).map(u16::from_be_bytes),
                };
                let time = Duration::from_secs(reply.lease_duration.unwrap_or(3600).max(20).into());
                self.bound = Some((lease, now + time));
                (None, now + time / 2)
            }
            Nak if is_ours && is_requesting => {
                self.bound = None;
                (None, now + RETRY[0])
            }
            _ => return None,
        };
        self.attempts = 0;
        Some(())
    }
}

/// Only what can be nothing but a domain goes into `resolv.conf`.
fn domain(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?.trim_end_matches('\0');
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    (is_plain && !text.is_empty()).then(|| text.into())
}

#[cfg(any(test, fuzzing))]
pub mod fuzz {
    //! The client against a server whose replies may be lost or mangled.

    use hardtack_harness::Input;

    use super::*;

    const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);

    fn reply(request: &[u8]) -> Vec<u8> {
        let packet = DhcpPacket::new_checked(request).unwrap();
        let request = DhcpRepr::parse(&packet).unwrap();
        let reply = DhcpRepr {
            message_type: if request.message_type == Discover { Offer } else { Ack },
            your_ip: ADDRESS,
            server_identifier: Some(Ipv4Addr::new(192, 0, 2, 1)),
            lease_duration: Some(100),
            additional_options: &[DhcpOption { kind: DOMAIN_NAME, data: b"example.org" }],
            ..request
        };
        let mut bytes = vec![0; reply.buffer_len()];
        reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
        bytes
    }

    /// A lease holds only text that is safe to write, and a sound server always gets one through.
    pub fn harness(input: &mut Input) {
        let (mut client, mut now) = (Client::new([2; 6], "web", input.u32()), Duration::ZERO);
        while input.more() {
            now = now.max(client.due);
            let mut reply = reply(&client.poll(now).unwrap());
            assert!(client.due > now && client.poll(now).is_none());
            if input.flag() {
                input.mangle(&mut reply);
                client.receive(&reply, now);
            }
            let domain = client.lease().and_then(|lease| lease.domain.as_deref());
            assert!(domain.is_none_or(|text| text.bytes().all(|byte| byte.is_ascii_graphic())));
            input.reach("a lease", domain == Some("example.org"));
        }
        for _ in 0..3 {
            now = now.max(client.due);
            let request = client.poll(now).unwrap();
            client.receive(&reply(&request), now);
        }
        assert_eq!(client.lease().map(|lease| lease.address), Some(ADDRESS));
        assert_eq!(client.due, now + Duration::from_secs(50), "it renews at half time");
    }

    #[test]
    fn any_server_is_survived() {
        hardtack_harness::check(harness, 500, &["a lease"]);
    }
}
