//! Parses the addresses and ports in an appliance file.

use std::net::Ipv4Addr;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Choice, Few, Ip, Mac, Server, Subnet, is_host};
use hardtack_types::{low8, low16};

use crate::Result;
use crate::config::value::Value;

/// Reads a string with `parse`. If that fails, the remedy shows `example`.
fn read<T>(value: &Value, example: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    let text = value.string()?;
    parse(text.trim()).ok_or_else(|| {
        let cause = format!("`{}` cannot be \"{text}\"", value.key.value);
        value.span.error(cause, format!("write {example}"))
    })
}

fn parse_host(text: &str) -> Option<Ipv4Addr> {
    text.parse().ok().filter(|&address| is_host(address))
}

fn parse_prefixed(text: &str) -> Option<Subnet> {
    let (address, prefix) = text.split_once('/')?;
    Some(Subnet::new(address.parse().ok()?, prefix.parse().ok().filter(|&prefix| prefix <= 32)?))
}

pub fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port != 0)
}

pub fn hexadecimal(text: &str, digits: usize) -> Option<u64> {
    let is_plain = text.len() == digits && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    u64::from_str_radix(text, 16).ok().filter(|_| is_plain)
}

pub fn parse_mac(text: &str) -> Option<Mac> {
    let bytes = text.split([':', '-']).map(|pair| hexadecimal(pair, 2).map(low8));
    Some(Mac(bytes.collect::<Option<Vec<_>>>()?.try_into().ok()?)).filter(|mac| mac.is_station())
}

pub fn parse_pci(text: &str) -> Option<[u8; 6]> {
    let (rest, function) = text.rsplit_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (segment, bus) = rest.split_once(':').unwrap_or(("0000", rest));
    let device = hexadecimal(device, 2).filter(|&device| device < 32)?;
    let function = hexadecimal(function, 1).filter(|&function| function < 8)?;
    let [high, low] = low16(hexadecimal(segment, 4)?).to_be_bytes();
    Some([high, low, low8(hexadecimal(bus, 2)?), low8(device << 3 | function), 0, 0])
}

pub fn host(value: &Value) -> Result<Ipv4Addr> {
    read(value, "one host's IPv4 address with no prefix, such as \"192.0.2.10\"", parse_host)
}

pub fn servers(value: &Value) -> Result<Few<Ip, { limit::DNS }>> {
    value.list(limit::DNS)?.iter().map(|item| host(item).map(Ip::from)).collect()
}

/// Reads an uplink's `address`, which is `None` for DHCP.
pub fn uplink(value: &Value) -> Result<Option<Subnet>> {
    let example = "\"dhcp\", or an IPv4 address and its prefix, such as \"192.0.2.10/24\"";
    read(value, example, |text| match text {
        word if word.eq_ignore_ascii_case("dhcp") => Some(None),
        _ => parse_prefixed(text).filter(|own| is_host(own.ip()) && own.prefix != 0).map(Some),
    })
}

/// Reads a subnet, or a single address as a /32.
pub fn subnet(value: &Value) -> Result<Subnet> {
    let single = |text: &str| Some(Subnet::new(text.parse().ok()?, 32));
    let example = "an IPv4 subnet, such as \"192.168.1.0/24\"";
    let subnet = read(value, example, |text| parse_prefixed(text).or_else(|| single(text)))?;
    let first = Subnet::new(subnet.ip() & subnet.mask(), subnet.prefix);
    if subnet != first {
        let cause = format!("{subnet} has bits set beyond its prefix");
        return Err(value.span.error(cause, format!("write \"{first}\"")));
    }
    Ok(subnet)
}

pub fn subnets(value: &Value) -> Result<Few<Subnet, { limit::SUBNETS }>> {
    value.list(limit::SUBNETS)?.iter().map(subnet).collect()
}

pub fn mac(value: &Value) -> Result<Mac> {
    read(
        value,
        "one station's MAC, such as \"02:12:34:56:78:9a\", with an even first byte",
        parse_mac,
    )
}

/// Reads the selector of one of the machine's NICs: its kind, and the MAC or PCI address.
pub fn nic(value: &Value) -> Result<(Choice, [u8; 6])> {
    let example =
        "\"auto\", a MAC such as \"3c:ec:ef:12:34:56\" or a PCI address such as \"03:00.1\"";
    read(value, example, |text| match text {
        word if word.eq_ignore_ascii_case("auto") => Some((Choice::Automatic, [0; 6])),
        _ => parse_mac(text)
            .map(|mac| (Choice::Mac, mac.0))
            .or(parse_pci(text).map(|key| (Choice::Pci, key))),
    })
}

/// Reads a server's address or name, and its port unless that is `usual`. The result has no uplink yet.
pub fn server(value: &Value, usual: u16) -> Result<Server> {
    let example = format!(
        "an IPv4 address or a DNS name and perhaps a UDP port, such as \"192.0.2.10:{usual}\""
    );
    read(value, &example, |text| {
        let (host, port) = text
            .split_once(':')
            .map_or((text, Some(usual)), |(host, port)| (host, parse_port(port)));
        let mut server = Server { port: port?.into(), ..Server::NONE };
        match parse_host(host) {
            Some(address) => server.address = address.octets(),
            None => {
                let name = parse_name(host)?;
                server.name.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
            }
        }
        Some(server)
    })
}

/// A host's name (RFC 1123, 2.1). What ends in a number is a mistyped address.
fn parse_name(text: &str) -> Option<&str> {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_".contains(&it);
    let is_label = |label: &str| (1..64).contains(&label.len()) && label.bytes().all(is_plain);
    let is_address = name.rsplit('.').next()?.starts_with(|it: char| it.is_ascii_digit());
    (name.split('.').all(is_label) && !is_address).then_some(name)
}
