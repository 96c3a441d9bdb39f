//! What a [`Lan`] answers, and what it remembers.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;

use smoltcp::socket::udp::UdpMetadata;
use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, IpEndpoint, Ipv4Cidr};

use crate::lan::{Lan, ROUTER, Settings};
use crate::support::noise;

/// UDP ports: the one that the LAN sends from, DNS, DHCP and syslog.
pub const PORTS: [u16; 4] = [4000, 53, 67, 514];

#[derive(Default)]
pub struct Record {
    /// The MAC of each frame.
    pub sources: BTreeSet<[u8; 6]>,
    /// The DHCP clients, in the order of their addresses.
    pub leases: Vec<[u8; 6]>,
    pub renewals: usize,
    /// The address of each HTTP client, and the body of each PUT.
    pub clients: Vec<String>,
    pub uploads: Vec<Vec<u8>>,
    pub syslog: Vec<String>,
}

pub fn answer(
    port: u16,
    bytes: &[u8],
    from: UdpMetadata,
    settings: Settings,
    record: &mut Record,
) -> Option<(Vec<u8>, UdpMetadata)> {
    let text = String::from_utf8_lossy(bytes);
    match port {
        53 => return Some((dns(bytes, settings.server), from)),
        67 => {
            return Some((
                dhcp(bytes, settings, record)?,
                IpEndpoint::new(Ipv4Addr::BROADCAST.into(), 68).into(),
            ));
        }
        514 => record.syslog.push(text.into()),
        _ => {}
    }
    None
}

fn dhcp(bytes: &[u8], settings: Settings, record: &mut Record) -> Option<Vec<u8>> {
    let packet = DhcpPacket::new_checked(bytes).unwrap();
    let request = DhcpRepr::parse(&packet).unwrap();
    let client = request.client_hardware_address.0;
    if !record.leases.contains(&client) {
        record.leases.push(client);
    }
    let index = u8::try_from(record.leases.iter().position(|&mac| mac == client)?).unwrap();
    record.renewals += usize::from(!request.client_ip.is_unspecified());
    let reply = DhcpRepr {
        message_type: match request.message_type {
            DhcpMessageType::Discover => DhcpMessageType::Offer,
            DhcpMessageType::Request => DhcpMessageType::Ack,
            _ => return None,
        },
        your_ip: Ipv4Addr::new(192, 0, 2, 100 + index),
        router: Some(ROUTER),
        subnet_mask: Some(Ipv4Cidr::new(ROUTER, settings.prefix).netmask()),
        server_identifier: Some(ROUTER),
        dns_servers: Some([ROUTER].into_iter().collect()),
        lease_duration: Some(settings.lease_seconds),
        requested_ip: None,
        parameter_request_list: None,
        max_size: None,
        ..request
    };
    let mut bytes = vec![0; 300];
    reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
    Some(bytes)
}

fn dns(query: &[u8], server: Ipv4Addr) -> Vec<u8> {
    let end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
    let question = &query[12..end];
    let exists = question.starts_with(b"\x05files\x07example\0");
    let has_address = exists && question.ends_with(&[0, 1, 0, 1]);
    let header = [0x81, if exists { 0x80 } else { 0x83 }, 0, 1, 0, has_address.into(), 0, 0, 0, 0];
    let record = [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4][..], &server.octets()].concat();
    [&query[..2], &header, question, if has_address { &record } else { &[] }].concat()
}

/// `GET /N` gives that much [`noise`], and `PUT /N` takes that many bytes.
pub fn http(stream: UnixStream, lan: &Lan) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let words = Vec::from_iter(head.first().map_or("", String::as_str).split(' '));
    let [method, path, ..] = words[..] else { return Ok(()) };
    let mut body = noise(path[1..].parse().unwrap());
    if method == "PUT" {
        reader.read_exact(&mut body)?;
        lan.note(|record| record.uploads.push(std::mem::take(&mut body)));
    }
    write!(&stream, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", body.len())?;
    (&stream).write_all(&body)
}
