//! `[machines."ID"]`: what differs between the machines that one image serves.

use std::collections::BTreeSet;

use hardtack_init::config::VARIABLE;
use hardtack_manifest::trailer::{kind, machine_id};
use zerocopy::IntoBytes;

use super::network::address::{hexadecimal, parse_mac};
use super::network::{Addresses, Network, Section};
use super::secrets::encode;
use super::value::{Keys, Table, Value};
use super::{Guest, container, read_name};
use crate::Result;
use crate::error::{Spanned, choose_from};

const MAX_MACHINES: usize = 4096;
/// The variables that one machine may set for one guest, and the bytes in each.
const MAX_VARIABLES: usize = 100;
const MAX_VARIABLE: usize = 16 << 10;
/// As much of a serial number as the host keeps.
const MAX_SERIAL: usize = 64;

pub(super) const KEYS: Keys = Keys {
    of: "a machine",
    known: &["name", "networks", "guests"],
    synonyms: &[("hostname", "name"), ("address", "networks"), ("env", "guests")],
};
pub(super) const GUEST_KEYS: Keys =
    Keys { of: "a machine's guest", known: &["env"], synonyms: &[("environment", "env")] };

pub struct Machine {
    /// Its kind, and its bytes.
    id: Spanned<Vec<u8>>,
    name: String,
    networks: Vec<Addresses>,
    /// Guests' names, each with its SMBIOS strings.
    guests: Vec<(String, Vec<String>)>,
}

/// In SMBIOS's order of bytes (DSP0134, 7.2.1).
fn parse_uuid(text: &str) -> Option<Vec<u8>> {
    let groups: [&str; 5] = Vec::from_iter(text.split('-')).try_into().ok()?;
    let mut bytes = Vec::new();
    for (index, (group, len)) in groups.into_iter().zip([4, 2, 2, 2, 6]).enumerate() {
        let mut group = hexadecimal(group, 2 * len)?.to_le_bytes()[..len].to_vec();
        if index > 2 {
            group.reverse();
        }
        bytes.extend(group);
    }
    Some(bytes)
}

fn read_id(Spanned { value: text, span }: &Spanned<&str>) -> Result<Spanned<Vec<u8>>> {
    let text = text.trim();
    // A mistyped MAC or UUID would pass for a serial number, and match no machine.
    let is_hex = text.chars().all(|it| it.is_ascii_hexdigit() || ":-Oo".contains(it));
    let is_mistyped = text.matches(':').count() > 2 || is_hex && text.matches('-').count() > 3;
    let is_serial =
        (1..=MAX_SERIAL).contains(&text.len()) && text.bytes().all(|it| matches!(it, b' '..=b'~'));
    let (kind, bytes) = match (parse_mac(text), parse_uuid(text)) {
        (Some(mac), _) => (machine_id::MAC, mac.0.into()),
        (_, Some(uuid)) => (machine_id::UUID, uuid),
        _ if is_serial && !is_mistyped => (machine_id::SERIAL, text.to_ascii_uppercase().into()),
        _ => {
            let remedy =
                "write a MAC such as \"52:54:00:12:34:56\", an SMBIOS UUID or a serial number";
            return Err(span.error(format!("{text:?} names no machine"), remedy));
        }
    };
    Ok(Spanned { value: [vec![kind], bytes].concat(), span: span.clone() })
}

fn read_guest(value: &Value, guests: &[Guest]) -> Result<(String, Vec<String>)> {
    let Spanned { value: name, span } = &value.key;
    let Some(guest) = guests.iter().find(|guest| guest.name() == *name) else {
        let names = Vec::from_iter(guests.iter().map(Guest::name));
        return Err(span.error(format!("there is no guest `{name}`"), choose_from(name, &names)));
    };
    if guest.container.is_none() {
        return Err(
            span.error(format!("{name} is no container, so it has no `env`"), "remove this")
        );
    }
    let table = value.table("guests.NAME.env.VARIABLE = \"value\"")?.with_keys(&GUEST_KEYS)?;
    let env = table.read("env", |v| v.table("{ NAME = \"value\" }"))?.unwrap_or(Table(Vec::new()));
    let string = |(index, variable): (usize, &Value)| {
        let (name, text) = container::read_variable(variable)?;
        if index == MAX_VARIABLES || name.len() + text.len() > MAX_VARIABLE {
            let cause =
                format!("a machine can give a guest {MAX_VARIABLES} variables, of 16K each");
            return Err(variable.span.error(cause, "remove this one, or shorten it"));
        }
        Ok(format!("{VARIABLE}{name}={text}"))
    };
    Ok((name.to_string(), env.0.iter().enumerate().map(string).collect::<Result<_>>()?))
}

/// Reads `machines`, which may name any of the file's `guests` and `networks`.
pub fn read(value: &Value, guests: &[Guest], networks: &[Network]) -> Result<Vec<Machine>> {
    let all = value.table("[machines.\"ID\"] for each machine")?.0;
    if let Some(extra) = all.get(MAX_MACHINES) {
        let cause = format!("there are {} machines, and the limit is {MAX_MACHINES}", all.len());
        return Err(extra.key.span.error(cause, "give some another image"));
    }
    let mut seen = BTreeSet::new();
    let read = |value: &Value| {
        let id = read_id(&value.key)?;
        if !seen.insert(id.value.clone()) {
            return Err(id.span.error("this machine is listed twice", "merge the two"));
        }
        let table = value.table("[machines.\"ID\"] above a machine's keys")?.with_keys(&KEYS)?;
        let name = table.read("name", |v| read_name("machine", &v.spanned(v.string()?)))?;
        let each = |key| {
            Ok::<_, crate::Error>(
                table.read(key, |v| v.table("NAME.KEY = ..."))?.map_or(Vec::new(), |it| it.0),
            )
        };
        Ok(Machine {
            id,
            name: name.unwrap_or_default().to_string(),
            networks: each("networks")?
                .iter()
                .map(|it| Addresses::read(it, networks))
                .collect::<Result<_>>()?,
            guests: each("guests")?
                .iter()
                .map(|it| read_guest(it, guests))
                .collect::<Result<_>>()?,
        })
    };
    all.iter().map(read).collect()
}

/// The trailer's records for the `machines`. Each of the chosen `guests` gets room for its variables.
pub fn records(
    machines: &[Machine],
    guests: &mut [Guest],
    networks: Option<&Section>,
) -> Result<Vec<u8>> {
    let (mut records, mut rooms) = (Vec::new(), vec![0; guests.len()]);
    for Machine { id, name, networks: addresses, guests: variables } in machines {
        if id.value[0] == machine_id::MAC && networks.is_none_or(|it| it.uplinks.is_empty()) {
            let cause = "with no uplink the host drives no NIC, and so knows no MAC";
            id.span.warn(cause, "name the machine by its UUID or its serial number");
        }
        records.extend(encode(kind::MACHINE, &id.value, name.as_bytes()));
        for (index, uplink) in
            networks.map(|it| Addresses::apply(addresses, it)).transpose()?.into_iter().flatten()
        {
            records.extend(encode(kind::UPLINK, &[index], uplink.as_bytes()));
        }
        for ((guest, room), index) in guests.iter().zip(&mut rooms).zip(0..) {
            let own =
                variables.iter().filter(|(name, _)| name == guest.name()).flat_map(|(_, all)| all);
            records
                .extend(own.clone().flat_map(|it| encode(kind::STRING, &[index], it.as_bytes())));
            *room = own.map(|string| string.len() + 1).sum::<usize>().max(*room);
        }
    }
    guests.iter_mut().zip(rooms).for_each(|(guest, room)| guest.provision.room += room);
    Ok(records)
}
