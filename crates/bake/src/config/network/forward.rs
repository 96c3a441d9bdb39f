//! Port forwards: parsing them, and finding the NIC that each leads to.

use std::ops::RangeInclusive;

use hardtack_manifest::limit;
use hardtack_manifest::network::{self as baked, Mode, Plan, Ports, Trailer};
use hardtack_types::low8;

use super::address::parse_port;
use super::allocate::{AttachedNic, find};
use super::{Forward, Network};
use crate::Result;
use crate::config::Guest;
use crate::config::value::Value;

const TCP: u8 = 6;
const UDP: u8 = 17;
const DHCP_CLIENT: u16 = 68;

/// The parsed `port` of a forward.
pub struct PortSpec {
    protocol: u8,
    ports: Ports,
}

fn parse_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(parse_port(first)?..=parse_port(last)?).filter(|range| !range.is_empty())
}

impl PortSpec {
    /// Reads "tcp:8080:80", or Docker's "8080:80/tcp". Either may have ranges. The protocol
    /// defaults to TCP, and the guest's port to the machine's.
    pub fn read(value: &Value) -> Result<Self> {
        const PORTS: &str = "write the machine's port and the guest's, from 1 to 65535, such as \
                             \"8080:80\", \"53:53/udp\", \"8000-8010\" or \"tcp:8080:80\"";
        let typed = match value.integer::<u16>(1..=u16::MAX.into()) {
            Ok(port) => port.to_string(),
            Err(_) => value.string()?.into(),
        };
        let refuse = |remedy: &str| {
            value.span.error(format!("`{}` cannot be \"{typed}\"", value.key.value), remedy)
        };
        let text = typed.trim().to_ascii_lowercase();
        let before = text.split_once(':').filter(|(word, _)| word.chars().all(char::is_alphabetic));
        let after = text.rsplit_once('/').map(|(ports, word)| (word, ports));
        let (protocol, ports) = match before.or(after).unwrap_or(("tcp", &text)) {
            ("tcp", ports) => (TCP, ports),
            ("udp", ports) => (UDP, ports),
            _ => return Err(refuse("write tcp or udp, as in \"53:53/udp\" or \"tcp:8080:80\"")),
        };
        let ports = ports.strip_prefix("0.0.0.0:").unwrap_or(ports);
        if ports.contains(['.', '[']) {
            return Err(refuse(
                "leave out the address, which is always the uplink's; `from` limits who may connect",
            ));
        }
        let (outer, inner) = ports.split_once(':').unwrap_or((ports, ports));
        let ranges = parse_range(outer).zip(parse_range(inner));
        let (outer, inner) = ranges.ok_or_else(|| refuse(PORTS))?;
        if ![1, outer.len()].contains(&inner.len()) {
            return Err(refuse("give the guest as many ports as the machine, or one for all"));
        }
        Ok(Self { protocol, ports: Ports { outer, inner } })
    }
}

/// The index of the NIC that `forward` of `guest` leads to.
fn target(
    forward: &Forward,
    guest: &Guest,
    networks: &[Network],
    members: &[AttachedNic],
) -> Result<usize> {
    let (name, named) =
        (guest.name(), forward.network.as_ref().map(|name| find(name, networks)).transpose()?);
    let fits = |member: &AttachedNic| {
        let is_behind_nat = networks[member.network].mode == Mode::Nat;
        member.guest.name() == name
            && is_behind_nat
            && named.is_none_or(|named| named == member.network)
    };
    let Some(index) = members.iter().position(fits) else {
        let cause = format!(
            "{name} has no NIC on {} network with NAT to forward to",
            if named.is_some() { "that" } else { "a" }
        );
        return Err(forward
            .span
            .error(cause, "add net = true; a guest on a bridge needs no `forward`"));
    };
    let no_address = || {
        forward.span.error(
            format!("{name} has no known address to forward to"),
            "give its NIC an `address`",
        )
    };
    members[index].address.map(|_| index).ok_or_else(no_address)
}

/// Adds the forwards of `guests` to a plan that has their NICs.
pub fn bake(
    plan: &mut Plan,
    trailer: &mut Trailer,
    networks: &[Network],
    members: &[AttachedNic],
    guests: &[&Guest],
) -> Result<()> {
    let uplink = |nic| plan.nic(nic).map(|(_, network)| network.uplink);
    let mut done = Vec::<(baked::Forward, &Ports)>::new();
    for (guest, forward) in
        guests.iter().flat_map(|guest| guest.forwards.iter().map(move |forward| (guest, forward)))
    {
        let Forward { ref span, ports: PortSpec { protocol, ref ports }, from, .. } = *forward;
        let nic = low8(target(forward, guest, networks, members)? as u64);
        let kind = if protocol == TCP { "TCP" } else { "UDP" };
        for (other, taken) in &done {
            let port = ports.outer.start().max(taken.outer.start());
            if (other.protocol, uplink(other.nic)) == (protocol, uplink(nic))
                && ports.outer.contains(port)
                && taken.outer.contains(port)
            {
                let owner = members[usize::from(other.nic)].guest.name();
                let cause = format!("{kind} port {port} is forwarded to {owner} already");
                return Err(span.error(cause, "choose another port"));
            }
        }
        if protocol == UDP && ports.outer.contains(&DHCP_CLIENT) {
            let cause = "UDP port 68 is the host's DHCP client's";
            if ports.outer.len() == 1 {
                return Err(span.error(cause, "choose another port"));
            }
            span.warn(format!("{cause}, so this range passes it over"), "split the range there");
        }
        let Some(more_ports) = trailer.more_ports.get_mut(done.len()) else {
            let cause = format!("the limit of {} forwards is passed", limit::FORWARDS);
            return Err(span.error(cause, "join some into ranges, or use a bridge"));
        };
        let ranges = [&ports.outer, &ports.inner];
        *more_ports = ranges.map(|range| (range.end() - range.start()).into());
        let [port, guest_port] = ranges.map(|range| (*range.start()).into());
        done.push((baked::Forward { nic, protocol, port, guest_port, from }, ports));
    }
    plan.forwards = done.into_iter().map(|(forward, _)| forward).collect();
    Ok(())
}
