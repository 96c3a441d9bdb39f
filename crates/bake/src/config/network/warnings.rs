//! Warnings about network keys that are valid but have no effect.

use std::net::Ipv4Addr;

use hardtack_manifest::network::{Ip, Mode, PRIVATE, Subnet, Uplink};

use super::Network;
use super::allocate::overlap;
use crate::error::{SourceSpan, Spanned};

/// Warns of an unused network or `dns`. `has_guests` counts every guest in the file, chosen or not.
pub fn check_network(network: &Network, has_guests: bool, has_server: bool) {
    let Spanned { value: name, span } = &network.name;
    if !has_guests {
        let cause = format!("no guest is on network {name}");
        let remedy = |what: &str| format!("add net = \"{name}\" to a guest, or remove {what}");
        if !has_server {
            return span.warn(format!("{cause}, so it is left out"), remedy("the network"));
        }
        for Spanned { value: key, span } in &network.guest_only_keys {
            span.warn(format!("{cause}, so `{key}` has no effect"), remedy("the key"));
        }
        return;
    }
    let Some(Spanned { value: servers, span }) = &network.dns else { return };
    if servers.is_empty() {
        span.warn("an empty `dns` changes nothing", "list a server, or remove `dns`");
    } else if network.mode == Mode::Isolated && !network.dhcp {
        let cause = "with no uplink `dns` is only what DHCP tells guests, and `dhcp` is off";
        span.warn(cause, "remove `dns`, or `dhcp = false`");
    }
}

/// Warns if `allow` names a guest network. `all` is each network in the file, with its subnet.
pub fn check_allow<'a>(
    network: &Network,
    all: impl Iterator<Item = (&'a Network, Option<Subnet>)>,
) {
    let Some(Spanned { value: allowed, span }) = &network.allow else { return };
    for (other, subnet) in all {
        let Some(subnet) = subnet else { continue };
        let is_within = |item: &&Subnet| item.prefix >= subnet.prefix && subnet.contains(item.ip());
        if let Some(item) = allowed.iter().find(is_within) {
            let name = &other.name.value;
            let cause = format!("{item} is on network {name}, and `allow` opens only the uplink");
            span.warn(cause, "put guests that are to meet on one network, or use `forward`");
        }
    }
}

/// Warns of keys of `network` that have no effect on its `uplink`.
pub fn check_uplink(network: &Network, uplink: &Uplink) {
    if let Some(ping) = network.ping.as_ref().filter(|_| !uplink.has_host) {
        let cause = "`ping` has no effect, as the host has no address on this bridge";
        ping.span.warn(cause, "add an `address`, or remove `ping`");
    }
    // With DHCP, any subnet may turn out to be the uplink's own.
    if let Some(allow) = network.allow.as_ref().filter(|_| uplink.address.address != Ip::NONE) {
        let gateway = uplink.gateway.get().map(|gateway| Subnet::new(gateway, 32));
        let near = PRIVATE.into_iter().chain([uplink.address]).chain(gateway);
        for item in allow.value.iter().filter(|&&item| !near.clone().any(|n| overlap(item, n))) {
            let cause =
                format!("guests may reach {item} anyway: `allow` only opens near addresses");
            allow.span.warn(cause, "remove it; to close others, route through a firewall guest");
        }
    }
    if let Some(Spanned { value: servers, span }) = &network.dns {
        let servers = servers.iter().filter_map(|server| server.get());
        servers.for_each(|server| check_route(uplink, server, span));
    }
}

/// Warns if the host has no route to `server` through `uplink`.
pub fn check_route(uplink: &Uplink, server: Ipv4Addr, span: &SourceSpan) {
    let Uplink { address, gateway, .. } = *uplink;
    if address.address != Ip::NONE && gateway == Ip::NONE && !address.contains(server) {
        let cause = format!("{server} cannot be reached from {address} with no `gateway`");
        span.warn(cause, "add a `gateway` beside the network's `address`");
    }
}
