//! The servers that the host sends to: `syslog`, `metrics` and `ntp`.

use std::net::Ipv4Addr;

use hardtack_manifest::network::{self as baked, Ip, Mode, Plan, Trailer};

use super::allocate::find;
use super::{Network, SERVER_KEYS, address, name, spanned, warnings};
use crate::Result;
use crate::config::value::Value;
use crate::error::Spanned;

pub(super) struct Server {
    key: &'static str,
    server: Spanned<baked::Server>,
    network: Option<Spanned<String>>,
    is_influx: bool,
}

/// What `ntp` says, unless it names a server.
#[derive(Default)]
enum Time {
    #[default]
    AnyLease,
    /// Guests wait for it.
    Lease(Spanned<()>),
    Off,
}

#[derive(Default)]
pub struct Servers {
    pub(super) all: Vec<Server>,
    time: Time,
}

impl Server {
    /// Reads a table, or just its `server`.
    fn read(key: &'static str, port: u16, value: &Value) -> Result<Self> {
        let read = |value: &Value| Ok(value.spanned(address::server(value, port)?));
        if !value.is_table() {
            return Ok(Self { key, server: read(value)?, network: None, is_influx: false });
        }
        let table = value.table("{ server = \"ADDRESS\" }")?.with_keys(&SERVER_KEYS)?;
        let no_server =
            || value.span.error(format!("`{key}` has no `server`"), "add server = \"ADDRESS\"");
        let server = table.read("server", read)?.ok_or_else(no_server)?;
        if let Some(format) = table.get("format").filter(|_| key != "metrics") {
            return Err(format.key.span.error("only `metrics` has a `format`", "remove it"));
        }
        let is_influx =
            table.read("format", |v| v.choice(&[("statsd", false), ("influx", true)]))?;
        let network = spanned(&table, "network", name)?;
        Ok(Self { key, server, network, is_influx: is_influx == Some(true) })
    }

    /// The index of the network that leads to it.
    pub fn network(&self, networks: &[Network]) -> Result<usize> {
        let first = networks.iter().position(|network| network.mode != Mode::Isolated);
        let index = self.network.as_ref().map(|name| find(name, networks)).transpose()?.or(first);
        index.filter(|&index| networks[index].mode != Mode::Isolated).ok_or_else(|| {
            let span = self.network.as_ref().map_or(&self.server.span, |name| &name.span);
            span.error(
                format!("`{}` needs a network with an uplink", self.key),
                "name one whose `uplink` is \"nat\" or \"bridge\"",
            )
        })
    }

    fn bake(&self, uplink: u8, plan: &mut Plan, trailer: &mut Trailer) -> Result<()> {
        let (Spanned { value, span }, address) =
            (&self.server, Ipv4Addr::from(self.server.value.address));
        let (server, lan) =
            (baked::Server { uplink, ..*value }, &mut plan.uplinks[usize::from(uplink)]);
        lan.has_host = true;
        if let Some(name) = server.name() {
            if lan.address.address != Ip::NONE && lan.dns.is_empty() {
                let cause =
                    format!("{name} cannot be looked up from a static `address` with no `dns`");
                return Err(span.error(cause, "add `dns` to the network, or write an address here"));
            }
        } else if plan
            .networks
            .iter()
            .any(|it| it.host.address != Ip::NONE && it.host.contains(address))
        {
            let remedy = "name a server beyond the uplink, or a bridged guest";
            return Err(span.error(format!("{address} is in a subnet of the guests'"), remedy));
        } else {
            warnings::check_route(lan, address, span);
        }
        match self.key {
            "syslog" => {
                plan.syslog = baked::Syslog { uplink, server: address.into(), port: server.port };
                trailer.syslog = server.name().map_or(baked::Server::NONE, |_| server);
            }
            "metrics" => {
                (trailer.metrics, trailer.metrics_are_influx) = (server, self.is_influx.into())
            }
            _ => (trailer.ntp, trailer.awaits_date) = (server, 1),
        }
        Ok(())
    }
}

impl Servers {
    /// Reads those of `[host]`.
    pub fn read(host: &Value) -> Result<Self> {
        let (table, mut this) = (host.table("[host]")?, Self::default());
        for (key, port) in [("syslog", 514), ("metrics", 8125), ("ntp", 123)] {
            let Some(value) = table.get(key) else { continue };
            let is_word = |word| {
                key == "ntp" && value.string().is_ok_and(|it| it.trim().eq_ignore_ascii_case(word))
            };
            if is_word("off") {
                this.time = Time::Off;
            } else if is_word("dhcp") {
                this.time = Time::Lease(value.spanned(()));
            } else {
                this.all.push(Server::read(key, port, value)?);
            }
        }
        Ok(this)
    }

    /// Adds them to the plan. `uplinks` has that of each.
    pub(super) fn bake(
        &self,
        uplinks: &[u8],
        plan: &mut Plan,
        trailer: &mut Trailer,
    ) -> Result<()> {
        self.all
            .iter()
            .zip(uplinks)
            .try_for_each(|(it, &uplink)| it.bake(uplink, plan, trailer))?;
        match &self.time {
            Time::AnyLease => {}
            Time::Off => trailer.no_ntp = 1,
            Time::Lease(_) if has_lease(plan) => trailer.awaits_date = 1,
            Time::Lease(Spanned { span, .. }) => {
                return Err(
                    span.error("the host takes no lease on any network", "name a time server")
                );
            }
        }
        Ok(())
    }
}

/// Whether the host asks DHCP on some uplink.
pub fn has_lease(plan: &Plan) -> bool {
    plan.uplinks.iter().any(|uplink| uplink.has_host && uplink.address.address == Ip::NONE)
}
