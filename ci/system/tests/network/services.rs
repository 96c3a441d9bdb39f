//! The services of a [`Lan`], and its record of what it has received.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;

use smoltcp::socket::udp::UdpMetadata;
use smoltcp::wire::{DhcpMessageType, DhcpOption, DhcpPacket, DhcpRepr, IpEndpoint, Ipv4Cidr};

use crate::lan::{Lan, ROUTER, Settings};
use crate::support::noise;

/// UDP ports: the one that the LAN sends from, DNS, DHCP and syslog.
pub const UDP_PORTS: [u16; 4] = [4000, 53, 67, 514];
/// TCP ports, each with what serves a connection.
pub const TCP_SERVICES: [(u16, Service); 2] = [(80, http), (53, dns_over_tcp)];
/// `many.example` has the addresses from 203.0.113.1 to this, in an answer of 3 KB.
pub const MANY_ADDRESSES: u8 = 200;

type Service = fn(UnixStream, &Lan) -> io::Result<()>;

#[derive(Default)]
pub struct Record {
    /// The MAC of each frame.
    pub sources: BTreeSet<[u8; 6]>,
    /// The DHCP clients, in the order of their addresses.
    pub leases: Vec<[u8; 6]>,
    pub renewals: usize,
    /// The address of each TCP client, and the body of each PUT.
    pub clients: Vec<String>,
    pub uploads: Vec<Vec<u8>>,
    pub syslog: Vec<String>,
    /// The length of the data of each answer to a ping.
    pub echoes: Vec<usize>,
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
    let mtu = settings.mtu.map(u16::to_be_bytes);
    let is_asked = |option: &DhcpOption| {
        request.parameter_request_list.is_some_and(|list| list.contains(&option.kind))
    };
    let options = mtu.as_ref().map(|data| DhcpOption { kind: 26, data }).filter(is_asked);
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
        additional_options: options.as_slice(),
        ..request
    };
    let mut bytes = vec![0; 300];
    reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
    Some(bytes)
}

fn dns(query: &[u8], server: Ipv4Addr) -> Vec<u8> {
    let end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
    let question = &query[12..end];
    let (code, mut addresses) = match &question[..question.len() - 4] {
        b"\x05files\x07example\0" => (0, vec![server.octets()]),
        b"\x04many\x07example\0" => {
            (0, (1..=MANY_ADDRESSES).map(|last| [203, 0, 113, last]).collect())
        }
        _ => (3, vec![]),
    };
    addresses.retain(|_| question.ends_with(&[0, 1, 0, 1]));
    let header = [0x81, 0x80 | code, 0, 1, 0, addresses.len().try_into().unwrap(), 0, 0, 0, 0];
    let record = |address| [[0xc0, 12, 0, 1], [0, 1, 0, 0], [0, 60, 0, 4], address].concat();
    [&query[..2], &header, question, &Vec::from_iter(addresses.into_iter().flat_map(record))]
        .concat()
}

fn dns_over_tcp(mut stream: UnixStream, _: &Lan) -> io::Result<()> {
    loop {
        let mut len = [0; 2];
        stream.read_exact(&mut len)?;
        let mut query = vec![0; u16::from_be_bytes(len).into()];
        stream.read_exact(&mut query)?;
        let answer = dns(&query, Settings::default().server);
        stream.write_all(&u16::try_from(answer.len()).unwrap().to_be_bytes())?;
        stream.write_all(&answer)?;
    }
}

/// `GET /N` gives that much [`noise`], and `PUT /N` takes that many bytes.
fn http(stream: UnixStream, lan: &Lan) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let words = Vec::from_iter(head.first().map_or("", String::as_str).split(' '));
    let [method, path, ..] = words[..] else { return Ok(()) };
    let mut body = noise(path[1..].parse().unwrap());
    if method == "PUT" {
        reader.read_exact(&mut body)?;
        lan.with_record(|record| record.uploads.push(std::mem::take(&mut body)));
    }
    write!(&stream, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", body.len())?;
    (&stream).write_all(&body)
}
