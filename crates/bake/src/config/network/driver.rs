//! A network's `driver`, and the driver guests that it calls for.

use hardtack_manifest::limit;
use hardtack_manifest::network::Choice;
use hardtack_manifest::trailer::{Selector, SelectorKind};

use super::Network;
use crate::Result;
use crate::config::provision::Data;
use crate::config::value::{Table, Value};
use crate::config::{pci, read_cmdline, read_path};
use crate::error::{SourceSpan, Spanned};

/// The keys that set the driver guest up.
const SETTINGS: [&str; 5] =
    ["driver_modules", "driver_firmware", "driver_cmdline", "driver_memory", "pci_isolation"];
const MAX_ITEMS: usize = 64;
const AUTOMATIC: Selector = Selector { kind: SelectorKind::SpareNic, key: [0; 6] };

/// `driver = "linux"`, and the keys that go with it.
#[derive(Clone)]
pub struct Driver {
    /// That of the value of `driver`.
    pub span: SourceSpan,
    pub nic: Spanned<Selector>,
    /// Each is a module's name, and perhaps its options.
    pub modules: Vec<Spanned<String>>,
    /// Files and folders, as typed.
    firmware: Vec<Spanned<String>>,
    pub cmdline: Option<Spanned<String>>,
    pub memory: Option<Spanned<u64>>,
    pub is_unchecked: bool,
    /// The first of the [`SETTINGS`] that was given.
    setting: Option<Spanned<&'static str>>,
}

/// Returns `None` if the host drives the network's NIC.
pub fn read(network: &Table) -> Result<Option<Driver>> {
    let setting = SETTINGS.into_iter().find_map(|key| Some(network.get(key)?.spanned(key)));
    let choices = [("host", false), ("linux", true)];
    let is_linux = network.read("driver", |v| Ok(v.spanned(v.choice(&choices)?)))?;
    let Some(Spanned { value: true, span }) = is_linux else {
        let Some(Spanned { value: key, span }) = setting else { return Ok(None) };
        let remedy = format!("add driver = \"linux\", or remove `{key}`");
        return Err(span.error(format!("`{key}` is for a NIC that Linux drives"), remedy));
    };
    let list = |key, item: fn(&Value) -> Result<Spanned<String>>| {
        let items = network.read(key, |v| v.list(MAX_ITEMS)?.iter().map(item).collect());
        items.map(Option::unwrap_or_default)
    };
    let automatic = Spanned { value: AUTOMATIC, span: span.clone() };
    Ok(Some(Driver {
        span,
        nic: network.read("nic", read_nic)?.unwrap_or(automatic),
        modules: list("driver_modules", read_module)?,
        firmware: list("driver_firmware", read_path)?,
        cmdline: network.read("driver_cmdline", |v| Ok(v.spanned(read_cmdline(v)?)))?,
        memory: network.read("driver_memory", |v| Ok(v.spanned(v.size(limit::MEMORY)?)))?,
        is_unchecked: pci::read_isolation(network)?,
        setting,
    }))
}

fn read_nic(value: &Value) -> Result<Spanned<Selector>> {
    let text = value.string()?.trim();
    let automatic = text.eq_ignore_ascii_case("auto").then_some(AUTOMATIC);
    let cause = match automatic.or_else(|| pci::parse_selector(text)) {
        Some(Selector { kind: SelectorKind::Mac, .. }) => {
            "a NIC that Linux drives cannot be named by its MAC".into()
        }
        Some(selector) => return Ok(value.spanned(selector)),
        None => format!("`nic` cannot be {text:?}"),
    };
    let remedy = "write \"auto\", an address such as \"03:00.0\" or IDs such as \"10ec:8168\", \
                  which `lspci -nn` shows";
    Err(value.span.error(cause, remedy))
}

fn read_module(value: &Value) -> Result<Spanned<String>> {
    let text = value.string()?.trim();
    if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || " _-=,.".contains(c)) {
        let remedy = "write a name and any options, such as \"ixgbe allow_unsupported_sfp=1\"";
        return Err(value.span.error(format!("{text:?} is not a module"), remedy));
    }
    Ok(value.spanned(text.into()))
}

impl Driver {
    /// What the baked uplink has for its `nic`: a MAC that none of the host's NICs has. The host
    /// fills in the address of the function that the guest gets.
    pub fn placeholder() -> (Choice, [u8; 6]) {
        (Choice::Mac, [0; 6])
    }

    /// The guest's `files`.
    pub fn files(&self) -> Vec<(String, Data)> {
        let lines = self.modules.iter().map(|module| format!("{}\n", module.value));
        let modules = Spanned { value: lines.collect(), span: self.span.clone() };
        let firmware = self.firmware.iter().map(|it| (firmware_path(it), Data::Path(it.clone())));
        [("etc/modules".into(), Data::Text(modules))].into_iter().chain(firmware).collect()
    }
}

/// Where a firmware file or folder goes in the guest. Drivers ask for paths such as
/// `rtl_nic/rtl8168h-2.fw`, so what follows a folder named `firmware` is kept.
fn firmware_path(typed: &Spanned<String>) -> String {
    let parts = typed.value.split('/').filter(|part| !["", "."].contains(part));
    let parts = Vec::from_iter(parts);
    let own = parts.rsplit(|&part| part == "..").next().unwrap_or_default();
    let root = own.iter().rposition(|part| ["firmware", "linux-firmware"].contains(part));
    let kept = &own[root.map_or(own.len().saturating_sub(1), |root| root + 1)..];
    [&["lib/firmware"], kept].concat().join("/")
}

/// A guest that runs one NIC, for all the networks on it.
pub struct DriverGuest {
    pub name: Spanned<String>,
    pub driver: Driver,
}

/// The driver guests of all the file's `networks`. The first network on a NIC names and sets up its
/// guest.
pub fn guests(networks: &[Network]) -> Result<Vec<DriverGuest>> {
    let mut guests = Vec::<DriverGuest>::new();
    for Network { name, driver, .. } in networks {
        let Some(driver) = driver else { continue };
        let Selector { kind, key } = driver.nic.value;
        if kind == SelectorKind::Address
            && let Some(other) = networks.iter().find(|other| other.nic == (Choice::Pci, key))
        {
            let cause = format!("the host drives this NIC for network {}", other.name.value);
            return Err(driver.nic.span.error(cause, "give both networks the same `driver`"));
        }
        match (guests.iter().find(|it| it.driver.nic.value == driver.nic.value), &driver.setting) {
            (None, _) => {
                let mut value = format!("nic-{}", name.value);
                value.truncate(limit::NAME);
                let name = Spanned { value, span: driver.span.clone() };
                guests.push(DriverGuest { name, driver: driver.clone() });
            }
            (Some(_), None) => {}
            (Some(first), Some(Spanned { value: key, span })) => {
                let cause = format!("the guest {} drives this NIC already", first.name.value);
                return Err(span.error(cause, format!("move `{key}` to the NIC's first network")));
            }
        }
    }
    Ok(guests)
}
