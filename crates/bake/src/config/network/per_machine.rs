//! The addresses that one machine has on a network's uplink.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Few, Ip, Mode, Subnet, Uplink};
use zerocopy::FromZeros;

use super::plan::Section;
use super::{DEFAULT, MACHINE_KEYS, Network, address, warnings};
use crate::Result;
use crate::config::value::Value;
use crate::error::{Spanned, choose_from};

/// What is `None` stays as the network has it.
pub struct Addresses {
    network: Spanned<String>,
    /// The inner `None` is DHCP.
    address: Option<Option<Subnet>>,
    gateway: Option<Ipv4Addr>,
    dns: Option<Few<Ip, { limit::DNS }>>,
}

impl Addresses {
    /// Reads the table of one of the declared `networks`, or of the default one.
    pub fn read(value: &Value, networks: &[Network]) -> Result<Self> {
        let Spanned { value: name, span } = &value.key;
        match networks.iter().find(|network| network.name.value == *name) {
            Some(network) if network.mode == Mode::Isolated => {
                return Err(span.error(format!("network {name} has no uplink"), "remove this"));
            }
            None if *name != DEFAULT => {
                let names =
                    Vec::from_iter(networks.iter().map(|it| &*it.name.value).chain([DEFAULT]));
                return Err(
                    span.error(format!("there is no network `{name}`"), choose_from(name, &names))
                );
            }
            _ => {}
        }
        let table =
            value.table("networks.NAME.address = \"192.0.2.17/24\"")?.with_keys(&MACHINE_KEYS)?;
        Ok(Self {
            network: Spanned { value: name.to_string(), span: span.clone() },
            address: table.read("address", address::uplink)?,
            gateway: table.read("gateway", address::host)?,
            dns: table.read("dns", address::servers)?,
        })
    }

    /// The uplinks of `section` that `all` of a machine's addresses change, by their indices.
    pub fn apply(all: &[Self], section: &Section) -> Result<BTreeMap<u8, Uplink>> {
        let mut changed = BTreeMap::new();
        for Self { network: Spanned { value: name, span }, address, gateway, dns } in all {
            let Some(network) = section.networks.iter().find(|it| *it.name == *name.as_bytes())
            else {
                continue;
            };
            let mut uplink = section.uplinks[usize::from(network.uplink)];
            if let Some(address) = address {
                (uplink.address, uplink.has_host) =
                    (address.unwrap_or_else(Subnet::new_zeroed), true);
            }
            uplink.gateway = gateway.map_or(uplink.gateway, Ip::from);
            uplink.dns = dns.unwrap_or(uplink.dns);
            if gateway.is_some() && uplink.address.address == Ip::NONE {
                return Err(span.error(
                    "`gateway` goes with a static `address`",
                    "add one, or remove `gateway`",
                ));
            } else if changed.insert(network.uplink, uplink).is_some() {
                let cause = format!(
                    "{name} is on one NIC and VLAN with another of this machine's networks"
                );
                return Err(span.error(cause, "give the addresses for one of them only"));
            }
            for server in section.servers().filter(|server| server.uplink == network.uplink) {
                match server.name() {
                    Some(name) if uplink.address.address != Ip::NONE && uplink.dns.is_empty() => {
                        let cause = format!(
                            "{name} cannot be looked up from a static `address` with no `dns`"
                        );
                        return Err(span.error(cause, "add `dns` here, or to the network"));
                    }
                    Some(_) => {}
                    None => warnings::check_route(&uplink, server.address.into(), span),
                }
            }
        }
        Ok(changed)
    }
}
