//! The appliance file: its keys, defaults and limits. No other file is opened here.

pub mod container;
mod disk;
mod driver_guest;
pub mod firmware;
pub mod host_build;
mod interrupts;
mod machines;
mod network;
mod new_partition;
mod packages;
pub mod pci;
pub mod provision;
mod schema;
pub mod secrets;
mod supervision;
pub mod update;
mod value;

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use hardtack_manifest::layout::RAM_GRANULE;
use hardtack_manifest::network::Label;
use hardtack_manifest::{
    self as manifest, Cores, Hypercalls, Restart, WhenAllStopped, limit, slots, state,
};
use hardtack_types::MIB;
use toml::de::DeTable;

use crate::error::{SourceSpan, Spanned, choose_from};
use crate::file_kind::FileKind;
use crate::host::features::Features;
use crate::{Error, Result};
pub use disk::Disk;
pub use network::Section as NetworkSection;
pub use schema::SCHEMA;
use value::{Keys, Table, Value};

const DEFAULT_MEMORY: u64 = 512 * MIB;
const MAX_INITRDS: usize = 16;
const MAX_MICROCODES: usize = 256;
const MAX_SSH_KEYS: usize = 64;
/// A chipset's watchdog is set to twice this, and Intel's counts up to ten minutes.
const WATCHDOG_SECONDS: RangeInclusive<u64> = 2..=300;
const MAX_FILE: u64 = MIB;
const ZERO_WIDTH: [char; 2] = ['\u{200b}', '\u{feff}'];

const FILE_KEYS: Keys = Keys {
    of: "the appliance file",
    known: &["host", "networks", "guests", "machines", "update"],
    synonyms: &[("vms", "guests"), ("vm", "guests")],
};
const HOST_KEYS: Keys = Keys {
    of: "[host]",
    known: &[
        "name",
        "cores",
        "when_all_stopped",
        "reboot_after_fatal",
        "watchdog",
        "mitigations",
        "iommu",
        "console",
        "console_input",
        "microcode",
        "power_button_grace",
        "syslog",
        "metrics",
        "ntp",
        "state",
        "package",
        "backends",
        "drivers",
    ],
    synonyms: &[
        ("serial", "console"),
        ("ucode", "microcode"),
        ("grace", "power_button_grace"),
        ("statsd", "metrics"),
        ("time", "ntp"),
    ],
};
const GUEST_KEYS: Keys = Keys {
    of: "a guest",
    known: &[
        "kernel",
        "initrd",
        "cmdline",
        "unpack_kernel",
        "firmware",
        "uefi_variables",
        "pci",
        "pci_isolation",
        "memory",
        "cpus",
        "pin",
        "interrupts",
        "restart",
        "backoff",
        "max_restarts",
        "boot_deadline",
        "ready",
        "after",
        "requires",
        "when_off",
        "disks",
        "net",
        "forward",
        "ssh_keys",
        "files",
        "credentials",
        "user_data",
        "hypercalls",
        "updates",
        "source",
        "packages",
        "container",
        "env",
        "entrypoint",
        "command",
        "user",
        "workdir",
        "volumes",
    ],
    synonyms: &[
        ("append", "cmdline"),
        ("args", "cmdline"),
        ("bios", "firmware"),
        ("cloud_init", "user_data"),
        ("cmd", "command"),
        ("cores", "cpus"),
        ("depends_on", "after"),
        ("efivars", "uefi_variables"),
        ("environment", "env"),
        ("healthcheck", "ready"),
        ("hostpci", "pci"),
        ("image", "container"),
        ("initramfs", "initrd"),
        ("mem", "memory"),
        ("network", "net"),
        ("networks", "net"),
        ("nvram", "uefi_variables"),
        ("passthrough", "pci"),
        ("ports", "forward"),
        ("ram", "memory"),
        ("smp", "cpus"),
        ("ssh_authorized_keys", "ssh_keys"),
        ("working_dir", "workdir"),
    ],
};

/// A parsed appliance file, with only the chosen guests.
pub struct Config {
    pub host: manifest::Host,
    /// The microcode files and folders, as typed.
    pub microcode: Vec<Spanned<String>>,
    pub networks: Option<NetworkSection>,
    pub trailer: manifest::trailer::Trailer,
    /// The records that follow it, but for those that depend on the guests' files.
    pub records: Vec<u8>,
    /// The host's Cargo package, as typed.
    pub package: Option<Spanned<String>>,
    /// The host features that the appliance file calls for. Those that depend on other files are
    /// added later.
    pub features: Features,
    /// Those that signing adds, unless `drivers` rules them out.
    pub signing_features: Result<Features>,
    pub update: Option<update::Update>,
    pub guests: Vec<Guest>,
    /// The start of the file. Its warnings are collected through this span.
    pub start: SourceSpan,
}

/// A guest's keys. Paths are as typed.
pub struct Guest {
    /// The manifest's settings, except those that depend on the guest's files.
    pub settings: manifest::Guest,
    pub span: SourceSpan,
    /// The spans of the `memory` and `pin` values, or of the guest's name where a key is absent.
    pub memory_span: SourceSpan,
    pub pin_span: SourceSpan,
    pub source: Option<Spanned<String>>,
    pub packages: Option<packages::Packages>,
    pub container: Option<container::Container>,
    pub firmware: Option<firmware::Firmware>,
    pub uefi_variables: Option<Spanned<manifest::Target>>,
    pub pci: pci::Pci,
    /// Where it asks for direct interrupts, if it does.
    pub direct: Option<SourceSpan>,
    /// Set if the builder has added it for a network.
    pub driver: Option<network::Driver>,
    /// Where it asks for the disk for updates, if it does.
    pub updates: Option<SourceSpan>,
    /// The builder has added it for the `url` of `[update]`.
    pub is_updater: bool,
    pub kernel: Option<Spanned<String>>,
    pub initrds: Option<Vec<Spanned<String>>>,
    pub cmdline: Spanned<String>,
    pub unpack_kernel: bool,
    pub disks: Option<Vec<Disk>>,
    /// Public keys, or paths of files that hold them, as typed.
    pub ssh_keys: Vec<Spanned<String>>,
    pub provision: provision::Provision,
    /// It has those that it `requires` too.
    after: Vec<Spanned<String>>,
    requires: Vec<Spanned<String>>,
    pub nics: Vec<network::Nic>,
    forwards: Vec<network::Forward>,
}

impl Config {
    /// Checks all of the file, and keeps the `chosen` guests, or all if none is chosen.
    pub fn read(path: &Path, chosen: &[String]) -> Result<Self> {
        let text = read_text(path)?;
        let start = SourceSpan::start(path, &text);
        let toml = DeTable::parse(&text).map_err(|error| {
            let range = error.span().unwrap_or_default();
            let cause = format!("this is not valid TOML: {}", error.message().trim_end());
            start.to(range.clone()).error(cause, syntax_remedy(&text, range.start))
        })?;
        let file = Table::new(toml.get_ref(), &start);
        let is_stray = |v: &&Value| {
            GUEST_KEYS.known.contains(&v.key.value) && !(v.key.value == "updates" && v.is_table())
        };
        if let Some(stray) = file.0.iter().find(is_stray) {
            let cause = format!("`{}` belongs to a guest", stray.key.value);
            return Err(stray.key.span.error(cause, "put it under a header such as [guests.web]"));
        }
        let file = file.with_keys(&FILE_KEYS)?;

        let (mut host, microcode) = file.read("host", read_host)?.unwrap_or_default();
        if host.name.is_empty() {
            host.name = default_name(path);
        }
        let tables = file.read("guests", |guests| guests.table("[guests.NAME] for each guest"))?;
        let guests = tables.iter().flat_map(|tables| &tables.0).map(read_guest);
        let mut guests = guests.collect::<Result<Vec<_>>>()?;
        if guests.is_empty() {
            return Err(start.error("there is no guest", "add [guests.NAME] with a `kernel` key"));
        }
        let mut update = file.read("update", update::read)?;
        update::add_to(&mut guests, update.as_mut())?;

        let names: Vec<_> = guests.iter().map(Guest::name).collect();
        if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
            let cause = format!("{} has no guest `{unknown}`", path.display());
            return Err(Error::new(cause, choose_from(unknown, &names)));
        }
        let is_chosen = |guest: &Guest| {
            chosen.is_empty() || guest.is_updater || chosen.iter().any(|name| name == guest.name())
        };
        let kept: Vec<_> = guests.iter().filter(|guest| is_chosen(guest)).collect();
        if let Some(extra) = kept.get(limit::GUESTS) {
            return Err(extra.span.error(
                format!("there are {} guests, and the limit is {}", kept.len(), limit::GUESTS),
                "remove some, or choose some with --guests",
            ));
        }
        let networks = file.read("networks", network::read_networks)?.unwrap_or_default();
        let machines = file.read("machines", |v| machines::read(v, &guests, &networks))?;
        let servers = file.read("host", network::Servers::read)?.unwrap_or_default();
        let networks = network::plan(networks, &servers, &guests, &kept, &start)?;
        supervision::resolve_order(&mut guests, is_chosen)?;
        let targets = guests.iter().flat_map(|guest| guest.disks.iter().flatten());
        let targets = targets.filter_map(|disk| Some(disk.target.as_ref()?.value));
        let partitions =
            Vec::from_iter(targets.filter(|it| !it.is_whole()).map(|it| it.name().into()));
        guests.retain(is_chosen);
        disk::check_conflicts(&guests)?;
        if host.cores == Cores::Own {
            check_pins(&guests)?;
        }
        driver_guest::append(&mut guests, networks.as_ref().map_or(&[], |it| &it.driver_guests))?;
        let host_build = file.read("host", host_build::read)?.unwrap_or_default();
        let has_state = secrets::add_to(&mut guests, host_build.state.as_ref())?;
        let mut features = host_build.features(networks.as_ref(), &guests, has_state)?;
        let signing_features = host_build.update_features();
        if update.is_some() {
            features.extend(host_build.update_features()?);
        }
        let mut records = secrets::records(&guests);
        if let Some(machines) = machines.filter(|machines| !machines.is_empty()) {
            features.insert("machines");
            records.extend(machines::records(&machines, &mut guests, networks.as_ref())?);
        }
        let (mut trailer, package) =
            (pci::trailer(&guests, networks.as_deref())?, host_build.package);
        trailer.direct_interrupts = interrupts::direct_guests(&guests, host.cores)?.into();
        let own = [
            has_state.then_some((state::PLACE, state::SIZE)),
            update.as_ref().map(|it| (slots::PLACE, slots::partition_len(it.slot_len))),
        ];
        trailer.new_partitions =
            new_partition::list(&guests, &partitions, own.into_iter().flatten())?;
        trailer.requires = supervision::requirements(&guests);
        Ok(Self {
            host,
            microcode,
            networks,
            trailer,
            records,
            package,
            features,
            signing_features,
            update,
            guests,
            start,
        })
    }
}

impl Guest {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// What it has of the machine's storage, and whether it only reads that.
    fn targets(&self) -> impl Iterator<Item = (&Spanned<manifest::Target>, bool)> {
        let disks = self.disks.iter().flatten();
        let disks = disks.filter_map(|disk| Some((disk.target.as_ref()?, disk.read_only)));
        disks.chain(self.uefi_variables.iter().map(|target| (target, false)))
    }
}

fn read_text(path: &Path) -> Result<String> {
    let (kind, len) = FileKind::of(path)?;
    if !matches!(kind, FileKind::Text | FileKind::Empty | FileKind::Unknown) {
        let cause = format!("{} is {kind}, not an appliance file", path.display());
        return Err(Error::new(cause, "name a TOML file, saved as UTF-8"));
    }
    if len > MAX_FILE {
        let (len, most) = (crate::Size(len), crate::Size(MAX_FILE));
        let cause =
            format!("{} has {len}, and an appliance file's limit is {most}", path.display());
        return Err(Error::new(cause, "move long texts into files of their own, and name those"));
    }
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    // TOML keeps line endings in a string, and a guest's shell script would not run with CRLF.
    str::from_utf8(bytes).map(|text| text.replace("\r\n", "\n")).map_err(|error| {
        let at = error.valid_up_to();
        let span = SourceSpan::start(path, &String::from_utf8_lossy(bytes)).to(at..at);
        span.error("this text is not UTF-8", "save the file as UTF-8")
    })
}

/// The likeliest fix for a syntax error at the byte offset `at`.
fn syntax_remedy(text: &str, at: usize) -> String {
    let start = text.bytes().take(at).rposition(|byte| byte == b'\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let invisible = |c: char| c.is_control() || c.is_whitespace() || ZERO_WIDTH.contains(&c);
    match line.chars().find(|&c| invisible(c) && c != ' ' && c != '\t') {
        Some('\r') => "end lines with LF or CRLF".into(),
        Some(odd) => format!("remove the invisible character U+{:04X}", u32::from(odd)),
        None if line.starts_with("```") => "remove this line, which is Markdown's".into(),
        None if line.contains('\\') => {
            "write `/` between folders, and `\\\\` for a backslash".into()
        }
        None => {
            "write each key once, as key = \"value\" with straight quotes, under a header such \
                 as [guests.web]"
                .into()
        }
    }
}

fn read_host(value: &Value) -> Result<(manifest::Host, Vec<Spanned<String>>)> {
    use WhenAllStopped::{Halt, PowerOff, Reboot};
    let table = value.table("[host]")?.with_keys(&HOST_KEYS)?;
    let cores = [("own", Cores::Own), ("shared", Cores::Shared)];
    let ends = [("poweroff", PowerOff), ("reboot", Reboot), ("halt", Halt)];
    let switch = [("on", true), ("off", false)];
    let default = manifest::Host::default();
    let grace = table.read("power_button_grace", Value::time)?;
    let paths = |value: &Value| value.list(MAX_MICROCODES)?.iter().map(read_path).collect();
    let name = table.read("name", |v| read_name("machine's image", &v.spanned(v.string()?)))?;
    let pause = table.read("reboot_after_fatal", |v| v.time_or("never", 0..=Value::HOUR))?;
    let watchdog = table.read("watchdog", |v| v.time_or("off", WATCHDOG_SECONDS))?;
    let host = manifest::Host {
        name: name.unwrap_or_default().bytes().collect(),
        reboot_after_fatal: pause.unwrap_or(default.reboot_after_fatal),
        watchdog: watchdog.unwrap_or(default.watchdog),
        console_input: table.read("console_input", Value::boolean)?.unwrap_or(true),
        cores: table.read("cores", |v| v.choice(&cores))?.unwrap_or_default(),
        when_all_stopped: table.read("when_all_stopped", |v| v.choice(&ends))?.unwrap_or_default(),
        mitigations: table.read("mitigations", |v| v.choice(&switch))?.unwrap_or(true),
        power_button_grace: grace.unwrap_or(default.power_button_grace),
        console: table.read("console", read_console)?.flatten(),
        ..default
    };
    Ok((host, table.read("microcode", paths)?.unwrap_or_default()))
}

/// The image's name if `[host]` has none: the appliance file's stem.
fn default_name(file: &Path) -> Label {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    stem.chars()
        .map(|c| u8::try_from(c).ok().filter(u8::is_ascii_graphic).unwrap_or(b'_'))
        .collect()
}

fn read_console(value: &Value) -> Result<Option<manifest::Uart>> {
    let text = value.string()?;
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    text.parse().map(Some).map_err(|remedy: manifest::UartError| {
        value.span.error(format!("`console` cannot be \"{text}\""), remedy.to_string())
    })
}

fn read_guest(value: &Value) -> Result<Guest> {
    let table = value.table("[guests.NAME] above a guest's keys")?.with_keys(&GUEST_KEYS)?;
    read_guest_keys(&value.key, &table)
}

fn read_guest_keys(name: &Spanned<&str>, table: &Table) -> Result<Guest> {
    use Restart::{Always, Never, OnFailure};
    let span = name.span.clone();
    let span_of = |key| table.get(key).map_or(&span, |value| &value.span).clone();
    let restarts = [("on-failure", OnFailure), ("always", Always), ("never", Never)];
    let callers =
        [("off", Hypercalls::Off), ("kernel", Hypercalls::Kernel), ("user", Hypercalls::User)];

    let memory = table.read("memory", |v| v.size(limit::MEMORY))?.unwrap_or(DEFAULT_MEMORY);
    let cpus = table.read("cpus", |v| v.integer(1..=limit::CPUS))?.unwrap_or(1);
    let restart = table.read("restart", |v| v.choice(&restarts))?.unwrap_or_default();
    let settings = manifest::Guest {
        name: read_name("guest", name)?,
        memory: memory.next_multiple_of(RAM_GRANULE),
        cpus,
        pin: table.read("pin", |v| read_pin(v, cpus))?.into_iter().flatten().collect(),
        restart,
        supervision: supervision::read(table, restart)?,
        hypercalls: table.read("hypercalls", |v| v.choice(&callers))?.unwrap_or_default(),
        ..manifest::Guest::default()
    };
    let read_string = |item: &Value| Ok(item.spanned(item.string()?.into()));
    let read_strings = |v: &Value| v.list(MAX_SSH_KEYS)?.iter().map(read_string).collect();
    let cmdline = table.read("cmdline", read_cmdline)?.unwrap_or_default();
    let mut disks =
        table.read("disks", |v| v.list(limit::DISKS)?.iter().map(disk::read).collect())?;
    let container = container::read(table, &mut disks)?;
    let default_nics =
        || Vec::from_iter(container.as_ref().map(|it| network::Nic::on_default(&it.image.span)));
    let nics = table.read("net", network::read_nics)?.unwrap_or_else(default_nics);
    let after = table.read("after", supervision::read_after)?.unwrap_or_default();
    let requires = table.read("requires", supervision::read_after)?.unwrap_or_default();
    Ok(Guest {
        settings,
        memory_span: span_of("memory"),
        pin_span: span_of("pin"),
        source: table.read("source", read_path)?,
        packages: table.read("packages", packages::read)?.filter(|names| !names.value.is_empty()),
        container,
        firmware: firmware::read(table)?,
        uefi_variables: table.read("uefi_variables", firmware::read_variables)?,
        pci: pci::read(table)?,
        direct: interrupts::read(table)?,
        driver: None,
        updates: update::read_wish(table)?,
        is_updater: false,
        kernel: table.read("kernel", read_path)?,
        initrds: table.read("initrd", |v| v.list(MAX_INITRDS)?.iter().map(read_path).collect())?,
        cmdline: Spanned { value: cmdline, span: span_of("cmdline") },
        unpack_kernel: table.read("unpack_kernel", Value::boolean)?.unwrap_or(true),
        disks,
        ssh_keys: table.read("ssh_keys", read_strings)?.unwrap_or_default(),
        provision: provision::read(table)?,
        after: [after, requires.clone()].concat(),
        requires,
        nics,
        forwards: table.read("forward", network::read_forwards)?.unwrap_or_default(),
        span,
    })
}

fn read_name(kind: &str, Spanned { value: name, span }: &Spanned<&str>) -> Result<manifest::Name> {
    let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    manifest::Name::try_from(*name).ok().filter(|_| plain).ok_or_else(|| {
        let remedy = format!(
            "use up to {} ASCII letters, digits, `-`, `_` and `.`, the first a letter or digit",
            limit::NAME
        );
        span.error(format!("a {kind} cannot be named {name:?}"), remedy)
    })
}

fn read_path(value: &Value) -> Result<Spanned<String>> {
    let path = value.string()?;
    if path.is_empty() || path.contains(char::is_control) {
        let remedy = "name a file, with `/` between folders";
        return Err(value.span.error(format!("{path:?} is not a path"), remedy));
    }
    Ok(value.spanned(path.into()))
}

/// Reads `cmdline`, joining the lines of a multi-line string.
fn read_cmdline(value: &Value) -> Result<String> {
    let lines = value.string()?.lines().map(str::trim).filter(|line| !line.is_empty());
    let line = lines.collect::<Vec<_>>().join(" ").replace('\t', " ");
    match line.chars().find(|&c| c.is_control() || c.is_whitespace() && c != ' ') {
        None => Ok(line),
        Some(odd) => Err(value.span.error(
            format!("`cmdline` holds the invisible character U+{:04X}", u32::from(odd)),
            "remove it, or type a plain space in its place",
        )),
    }
}

fn read_pin(value: &Value, cpus: u8) -> Result<Vec<u16>> {
    const REMEDY: &str = "list a different host CPU for each of the guest's `cpus`";
    let mut pin = Vec::new();
    for item in value.list(limit::CPUS)? {
        let cpu = item.integer(0..=u16::MAX.into())?;
        if pin.contains(&cpu) {
            return Err(item.span.error(format!("`pin` lists CPU {cpu} twice"), REMEDY));
        }
        pin.push(cpu);
    }
    if pin.len() != usize::from(cpus) {
        let cause = format!("`cpus` is {cpus}, but `pin` lists {}", pin.len());
        return Err(value.span.error(cause, REMEDY));
    }
    Ok(pin)
}

fn check_pins(guests: &[Guest]) -> Result<()> {
    for (index, guest) in guests.iter().enumerate() {
        for other in &guests[..index] {
            if let Some(cpu) = guest.settings.pin.iter().find(|c| other.settings.pin.contains(c)) {
                return Err(guest.pin_span.error(
                    format!("{} and {} are both pinned to CPU {cpu}", other.name(), guest.name()),
                    "pin one elsewhere, or set cores = \"shared\" in [host]",
                ));
            }
        }
    }
    Ok(())
}
