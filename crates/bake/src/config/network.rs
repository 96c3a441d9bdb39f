//! The keys that describe networks, each checked alone. [`plan`] checks them against each other.

pub(super) mod address;
mod allocate;
mod driver;
mod forward;
mod per_machine;
mod plan;
mod servers;
mod warnings;

use std::net::Ipv4Addr;

use hardtack_manifest::limit;
use hardtack_manifest::network::{Choice, Few, Ip, Mac, Mode, Subnet};
use hardtack_manifest::trailer::Selector;

pub use self::driver::{Driver, DriverGuest};
use self::forward::PortSpec;
pub use self::per_machine::Addresses;
pub use self::plan::{Section, plan};
pub use self::servers::Servers;
use super::read_name;
use super::value::{Keys, Table, Value};
use crate::Result;
use crate::error::{SourceSpan, Spanned};

/// The network of `net = true`, which need not be declared.
const DEFAULT: &str = "default";
const ETHERNET_MTU: usize = 1500;
const JUMBO_MTU: usize = 9000;
/// IPv6's minimum MTU.
const MIN_MTU: usize = 1280;

pub(super) const NETWORK_KEYS: Keys = Keys {
    of: "a network",
    known: &[
        "uplink",
        "nic",
        "vlan",
        "address",
        "gateway",
        "dns",
        "allow",
        "subnet",
        "dhcp",
        "mtu",
        "ping",
        "driver",
        "driver_modules",
        "driver_firmware",
        "driver_cmdline",
        "driver_memory",
        "pci_isolation",
    ],
    synonyms: &[
        ("cidr", "subnet"),
        ("firmware", "driver_firmware"),
        ("icmp", "ping"),
        ("interface", "nic"),
        ("ip", "address"),
        ("mode", "uplink"),
        ("modules", "driver_modules"),
        ("nameservers", "dns"),
        ("router", "gateway"),
        ("type", "uplink"),
    ],
};
pub(super) const NIC_KEYS: Keys = Keys {
    of: "an item of `net`",
    known: &["network", "mac", "address", "router"],
    synonyms: &[("ip", "address"), ("name", "network")],
};
pub(super) const FORWARD_KEYS: Keys = Keys {
    of: "an item of `forward`",
    known: &["port", "from", "network"],
    synonyms: &[("allow", "from"), ("source", "from")],
};
pub(super) const MACHINE_KEYS: Keys = Keys {
    of: "a machine's network",
    known: &["address", "gateway", "dns"],
    synonyms: &[("ip", "address"), ("nameservers", "dns"), ("router", "gateway")],
};
pub(super) const SERVER_KEYS: Keys = Keys {
    of: "a server",
    known: &["server", "network", "format"],
    synonyms: &[("address", "server"), ("host", "server")],
};

pub struct Network {
    name: Spanned<String>,
    mode: Mode,
    nic: (Choice, [u8; 6]),
    driver: Option<Driver>,
    vlan: u16,
    /// The `address` key, if given: the uplink's static address, or `None` for DHCP.
    address: Option<Spanned<Option<Subnet>>>,
    gateway: Option<Ipv4Addr>,
    dns: Option<Spanned<Few<Ip, { limit::DNS }>>>,
    allow: Option<Spanned<Few<Subnet, { limit::SUBNETS }>>>,
    subnet: Option<Spanned<Subnet>>,
    dhcp: bool,
    mtu: u16,
    ping: Option<Spanned<bool>>,
    /// The keys that were given and that matter only to guests.
    guest_only_keys: Vec<Spanned<&'static str>>,
}

pub struct Nic {
    network: Spanned<String>,
    mac: Option<Spanned<Mac>>,
    address: Option<Spanned<Ipv4Addr>>,
    router: bool,
}

pub struct Forward {
    span: SourceSpan,
    ports: PortSpec,
    from: Few<Subnet, { limit::SUBNETS }>,
    network: Option<Spanned<String>>,
}

/// Reads the value under `key`, with its span.
fn spanned<T>(
    table: &Table,
    key: &str,
    read: fn(&Value) -> Result<T>,
) -> Result<Option<Spanned<T>>> {
    table.read(key, |value| Ok(value.spanned(read(value)?)))
}

fn name(value: &Value) -> Result<String> {
    value.string().map(String::from)
}

pub fn read_networks(value: &Value) -> Result<Vec<Network>> {
    let tables = value.table("[networks.NAME] for each network")?.0;
    if let Some(extra) = tables.get(limit::NETWORKS - 1) {
        let cause = format!(
            "there are {} networks, and the limit is {}",
            tables.len(),
            limit::NETWORKS - 1
        );
        return Err(extra.key.span.error(cause, "remove some"));
    }
    let read = |value: &Value| {
        read_name("network", &value.key)?;
        let name = Spanned { value: value.key.value.into(), span: value.key.span.clone() };
        Network::read(name, value.table("[networks.NAME] above a network's keys")?)
    };
    tables.iter().map(read).collect()
}

impl Network {
    fn read(name: Spanned<String>, table: Table) -> Result<Self> {
        let table = table.with_keys(&NETWORK_KEYS)?;
        let modes = [("nat", Mode::Nat), ("bridge", Mode::Bridge), ("none", Mode::Isolated)];
        let mode = table.read("uplink", |v| v.choice(&modes))?.unwrap_or(Mode::Nat);
        let (useless, why): (&[_], _) = match mode {
            Mode::Nat => (&[], ""),
            Mode::Bridge => (
                &["subnet", "dhcp", "dns", "allow"],
                "a bridge, whose guests are on the LAN itself",
            ),
            Mode::Isolated => (
                &["nic", "vlan", "address", "gateway", "allow", "ping", "driver"],
                "a network with no uplink",
            ),
        };
        if let Some(Value { key, .. }) = useless.iter().find_map(|key| table.get(key)) {
            let cause = format!("`{}` means nothing for {why}", key.value);
            return Err(key
                .span
                .error(cause, format!("remove `{}`, or change `uplink`", key.value)));
        }

        let address = spanned(&table, "address", address::uplink)?;
        let is_static = address.as_ref().is_some_and(|address| address.value.is_some());
        if let Some(Value { key, .. }) = table.get("gateway").filter(|_| !is_static) {
            let remedy = "add an `address` such as \"192.0.2.10/24\", or remove `gateway`";
            return Err(key.span.error("`gateway` goes with a static `address`", remedy));
        }
        let max_mtu = if mode == Mode::Isolated { JUMBO_MTU } else { ETHERNET_MTU };
        let driver = driver::read(&table)?;
        let nic = match driver {
            Some(_) => Driver::placeholder(),
            None => table.read("nic", address::nic)?.unwrap_or((Choice::Automatic, [0; 6])),
        };
        Ok(Self {
            name,
            mode,
            nic,
            driver,
            vlan: table.read("vlan", |v| v.integer(1..=4094))?.unwrap_or(0),
            address,
            gateway: table.read("gateway", address::host)?,
            dns: spanned(&table, "dns", address::servers)?,
            allow: spanned(&table, "allow", address::subnets)?,
            subnet: spanned(&table, "subnet", address::subnet)?,
            dhcp: table.read("dhcp", Value::boolean)?.unwrap_or(mode != Mode::Bridge),
            mtu: table.read("mtu", |v| v.integer(MIN_MTU..=max_mtu))?.unwrap_or(1500),
            ping: spanned(&table, "ping", |value| value.boolean())?,
            guest_only_keys: ["dns", "allow", "subnet", "dhcp"]
                .into_iter()
                .filter_map(|key| Some(table.get(key)?.spanned(key)))
                .collect(),
        })
    }

    /// The function that a guest drives for it, if one does.
    fn driven_nic(&self) -> Option<Selector> {
        self.driver.as_ref().map(|driver| driver.nic.value)
    }
}

impl Nic {
    fn on(network: Spanned<String>) -> Self {
        Self { network, mac: None, address: None, router: false }
    }

    /// The NIC of `net = true`.
    pub fn on_default(span: &SourceSpan) -> Self {
        Self::on(Spanned { value: DEFAULT.into(), span: span.clone() })
    }
}

/// Reads `net`: a boolean, or a list of NICs, each a table or just its network's name.
pub fn read_nics(value: &Value) -> Result<Vec<Nic>> {
    if let Ok(wanted) = value.boolean() {
        return Ok(Vec::from_iter(wanted.then(|| Nic::on_default(&value.span))));
    }
    let read = |item: &Value| {
        if !item.is_table() {
            return Ok(Nic::on(item.spanned(name(item)?)));
        }
        let table = item.table("{ network = \"NAME\" }")?.with_keys(&NIC_KEYS)?;
        Ok(Nic {
            network: spanned(&table, "network", name)?.unwrap_or(item.spanned(DEFAULT.into())),
            mac: spanned(&table, "mac", address::mac)?,
            address: spanned(&table, "address", address::host)?,
            router: table.read("router", Value::boolean)?.unwrap_or(false),
        })
    };
    value.list(limit::NICS)?.iter().map(read).collect()
}

/// Reads `forward`. Each item is a table, or just its `port`.
pub fn read_forwards(value: &Value) -> Result<Vec<Forward>> {
    let read = |item: &Value| {
        let table = match item.is_table() {
            true => item.table("{ port = \"tcp:8080:80\" }")?.with_keys(&FORWARD_KEYS)?,
            false => Table(Vec::new()),
        };
        let no_port =
            || item.span.error("this forward has no `port`", "add port = \"tcp:8080:80\"");
        let ports = if item.is_table() { table.get("port").ok_or_else(no_port)? } else { item };
        let ports = PortSpec::read(ports)?;
        let from = spanned(&table, "from", address::subnets)?;
        if let Some(empty) = from.as_ref().filter(|from| from.value.is_empty()) {
            return Err(empty
                .span
                .error("`from` lists nobody", "list a subnet, or remove `from` to let anyone in"));
        }
        let from = from.map_or_else(|| [].into_iter().collect(), |from| from.value);
        let network = spanned(&table, "network", name)?;
        Ok(Forward { span: item.span.clone(), ports, from, network })
    };
    value.list(limit::FORWARDS)?.iter().map(read).collect()
}
