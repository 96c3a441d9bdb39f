//! A service's `ports`, as its guest's `forward`.

use std::fmt;
use std::mem;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use hardtack_manifest::limit;
use miette::Result;

use super::field::Field;
use super::service::Guest;

const DHCP_CLIENT: u16 = 68;
const SYNTAX: &str =
    "write ports from 1 to 65535, such as \"8080:80\" or \"5000-5010:5000-5010/udp\"";

type Ports = RangeInclusive<u16>;

pub struct Forward<'a> {
    field: Field<'a>,
    outer: Ports,
    inner: Ports,
    is_udp: bool,
    /// Whether the file leaves the machine's port for Docker to choose.
    is_ephemeral: bool,
}

/// The parts of a port in either syntax. Those that were not given are empty.
struct Parts {
    address: String,
    published: String,
    target: String,
    protocol: String,
}

impl Parts {
    /// Reads the long syntax, or `[[ADDRESS:]PUBLISHED:]TARGET[/PROTOCOL]`.
    fn read(item: &Field) -> Result<Self> {
        if item.is_map() {
            let part = |key| item.text_of(key).map(Option::unwrap_or_default);
            return Ok(Self {
                address: part("host_ip")?,
                published: part("published")?,
                target: item.require("target")?.text()?,
                protocol: part("protocol")?,
            });
        }
        let text = item.text()?;
        let (ports, protocol) = text.split_once('/').unwrap_or((&text, ""));
        let mut parts = ports.rsplitn(3, ':');
        let [target, published, address] = [(); 3].map(|()| parts.next().unwrap_or("").into());
        Ok(Self { address, published, target, protocol: protocol.into() })
    }
}

pub fn read<'a>(service: &Field<'a>) -> Result<Vec<Forward<'a>>> {
    let items = service.list("ports")?.into_iter();
    items.filter_map(|item| read_port(item).transpose()).collect()
}

fn read_port(field: Field<'_>) -> Result<Option<Forward<'_>>> {
    let Parts { address, published, target, protocol } = Parts::read(&field)?;
    let range = |text: &str| {
        parse_range(text)
            .ok_or_else(|| field.error(format!("cannot have the port {text:?}"), SYNTAX))
    };
    let is_ephemeral = ["", "0"].contains(&published.as_str());
    let inner = range(&target)?;
    let outer = if is_ephemeral { inner.clone() } else { range(&published)? };
    if ![1, outer.len()].contains(&inner.len()) {
        return Err(field.error("has ranges of different lengths", SYNTAX));
    }
    let is_udp = match protocol.to_lowercase().as_str() {
        "" | "tcp" => false,
        "udp" => true,
        "sctp" => {
            field.leave_out("only TCP and UDP are forwarded");
            return Ok(None);
        }
        other => return Err(field.error(format!("has the protocol {other:?}"), "write tcp or udp")),
    };
    let forward = Forward { field: field.clone(), outer, inner, is_udp, is_ephemeral };
    if !address.is_empty() {
        let Ok(address) = address.trim_matches(['[', ']']).parse::<IpAddr>() else {
            return Err(field.error(format!("has {address:?} for its IP address"), SYNTAX));
        };
        if !address.is_unspecified() {
            field.leave_out(format!(
                "it listens only on {address}, and a forward would open it to the machine's \
                 network. Guests reach it without one. To admit chosen clients, add \
                 {{ port = \"{forward}\", from = [\"SUBNET\"] }} to `forward`"
            ));
            return Ok(None);
        }
    }
    if is_udp && forward.outer == (DHCP_CLIENT..=DHCP_CLIENT) {
        field.leave_out("UDP port 68 is the host's DHCP client's");
        return Ok(None);
    }
    Ok(Some(forward))
}

fn parse_range(text: &str) -> Option<Ports> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok()?..=last.parse().ok()?;
    (!range.is_empty() && *range.start() != 0).then_some(range)
}

/// Gives each port of the machine to one forward. The ports that the file names go first.
pub fn settle(guests: &mut [Guest]) -> Result<()> {
    let mut wanted = Vec::new();
    for (owner, guest) in guests.iter_mut().enumerate() {
        wanted.extend(mem::take(&mut guest.forwards).into_iter().map(|forward| (owner, forward)));
    }
    wanted.sort_by_key(|(_, forward)| forward.is_ephemeral);
    for (owner, forward) in wanted {
        let field = forward.field.clone();
        let taken = || {
            guests
                .iter()
                .enumerate()
                .flat_map(|(index, guest)| guest.forwards.iter().map(move |other| (index, other)))
        };
        match taken().find(|(_, other)| other.overlaps(&forward)) {
            // Files often list a port once for IPv4 and once for IPv6.
            Some((index, other)) if index == owner && other.to_string() == forward.to_string() => {}
            Some((_, other)) if forward.is_ephemeral => {
                field.leave_out(format!(
                    "it names no port of the machine, and {} has the same number",
                    other.field.path
                ));
            }
            Some((_, other)) => {
                let cause = format!("publishes a port that {} has already", other.field.path);
                return Err(field.error(cause, "choose another port"));
            }
            None if taken().count() == limit::FORWARDS => {
                let cause = format!("passes the limit of {} forwards", limit::FORWARDS);
                return Err(field.error(cause, "join some ports into ranges"));
            }
            None => {
                if forward.is_ephemeral {
                    field
                        .note(format!("became \"{forward}\", where Docker would pick a free port"));
                }
                guests[owner].forwards.push(forward);
            }
        }
        guests[owner].notes.extend(field.project.notes.take());
    }
    Ok(())
}

impl Forward<'_> {
    fn overlaps(&self, other: &Self) -> bool {
        let first = self.outer.start().max(other.outer.start());
        self.is_udp == other.is_udp && self.outer.contains(first) && other.outer.contains(first)
    }
}

impl fmt::Display for Forward<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [outer, inner] = [&self.outer, &self.inner].map(|ports| match ports.len() {
            1 => ports.start().to_string(),
            _ => format!("{}-{}", ports.start(), ports.end()),
        });
        write!(f, "{outer}:{inner}{}", if self.is_udp { "/udp" } else { "" })
    }
}
