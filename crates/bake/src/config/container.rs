//! The keys of a guest that is a container.

use hardtack_init::config::MAX_TEXT;
use hardtack_manifest::limit;

use super::disk::{self, Disk};
use super::provision::read_guest_path;
use super::value::{Keys, Table, Value};
use super::{new_partition, secrets};
use crate::Result;
use crate::error::Spanned;

/// The keys that only a container has.
const OWN_KEYS: [&str; 6] = ["env", "entrypoint", "command", "user", "workdir", "volumes"];
/// The keys that a container cannot have, and what it has instead.
const FOREIGN_KEYS: [(&str, &str); 5] = [
    ("source", "`kernel` gives it another kernel"),
    ("packages", "install them in the image"),
    ("ssh_keys", "`files` can give the image's own SSH server its keys"),
    ("credentials", "use `env` or `files`"),
    ("user_data", "use `env` or `files`"),
];
/// The folders of the kernel's own file systems.
const KERNEL_FOLDERS: [&str; 3] = ["dev", "proc", "sys"];
const MAX_WORDS: usize = 4096;
/// A volume must be larger.
const SMALL_VOLUME: u64 = 16 << 20;

pub(super) const VOLUME_KEYS: Keys = Keys {
    of: "a volume",
    known: &["partition", "size", "apart_from", "read_only"],
    synonyms: &[("label", "partition"), ("ro", "read_only"), ("source", "partition")],
};
pub(super) const PROBE_KEYS: Keys = Keys {
    of: "`ready`",
    known: &["port", "healthcheck", "command"],
    synonyms: &[("exec", "command"), ("tcp", "port"), ("test", "command")],
};

/// What the appliance file says of a container. `None` leaves the choice to the image.
pub struct Container {
    pub image: Spanned<String>,
    pub env: Vec<(String, String)>,
    pub entrypoint: Option<Spanned<Vec<String>>>,
    pub command: Option<Spanned<Vec<String>>>,
    pub user: Option<Spanned<String>>,
    pub workdir: Option<String>,
    /// Sorted by path, so that a parent is mounted before its children.
    pub volumes: Vec<Volume>,
    pub probe: Option<Spanned<Probe>>,
}

pub struct Volume {
    pub path: String,
    /// Its index among the guest's disks.
    pub disk: usize,
    pub size: Option<u64>,
}

pub enum Probe {
    Port(u16),
    Healthcheck,
    Command(Vec<String>),
}

impl super::Guest {
    /// The guest's `container`, if that needs the stock recipe's kernel or tools.
    pub fn stock_container(&self) -> Option<&Container> {
        self.container.as_ref().filter(|it| self.kernel.is_none() || !it.volumes.is_empty())
    }
}

/// Reads the guest's container, if it is one, and adds its volumes to `disks`.
pub fn read(guest: &Table, disks: &mut Option<Vec<Disk>>) -> Result<Option<Container>> {
    let Some(image) = guest.read("container", read_text)? else {
        let probe = guest.get("ready").filter(|ready| ready.is_table());
        let Some(Value { key, .. }) = OWN_KEYS.iter().find_map(|key| guest.get(key)).or(probe)
        else {
            return Ok(None);
        };
        let cause = format!("this `{}` is for a container, and the guest is none", key.value);
        return Err(key.span.error(cause, "add container = \"IMAGE\", or remove the key"));
    };
    for (key, instead) in FOREIGN_KEYS {
        if let Some(value) = guest.get(key) {
            let cause = format!("a container has no use for `{key}`");
            return Err(value.key.span.error(cause, format!("remove it: {instead}")));
        }
    }

    let disks = disks.get_or_insert_default();
    let listed = guest.read("volumes", |v| v.table("{ \"/PATH\" = { partition = \"LABEL\" } }"))?;
    let mut volumes = Vec::new();
    for value in listed.iter().flat_map(|table| &table.0) {
        let volume = read_volume(value, disks)?;
        if volumes.iter().any(|other: &Volume| other.path == volume.path) {
            let cause = format!("`volumes` has {} twice", volume.path);
            return Err(value.key.span.error(cause, "keep one of them"));
        }
        volumes.push(volume);
    }
    volumes.sort_by(|one, other| one.path.cmp(&other.path));
    if disks.len() >= limit::DISKS {
        let cause = format!("with its image, the guest has more than {} disks", limit::DISKS);
        return Err(image.span.error(cause, "remove some of its `volumes` or `disks`"));
    }

    let env = |v: &Value| {
        let all = v.table("{ NAME = \"value\" }")?.0;
        all.iter().filter(|it| !secrets::is_one(it)).map(read_variable).collect()
    };
    let workdir = |v: &Value| read_guest_path(&v.spanned(v.string()?)).map(|p| format!("/{p}"));
    Ok(Some(Container {
        image,
        env: guest.read("env", env)?.unwrap_or_default(),
        entrypoint: guest.read("entrypoint", read_words)?,
        command: guest.read("command", read_words)?,
        // As in Docker, an empty one leaves the image's user, and does not mean root.
        user: guest.read("user", read_text)?.filter(|user| !user.value.is_empty()),
        workdir: guest.read("workdir", workdir)?,
        volumes,
        probe: guest.get("ready").filter(|ready| ready.is_table()).map(read_probe).transpose()?,
    }))
}

/// Reads a string that can be passed to a process. A number or a boolean is taken as typed.
fn read_text(value: &Value) -> Result<Spanned<String>> {
    let (key, text) = (value.key.value, value.scalar_as_typed()?);
    if text.contains('\0') || key.len() + text.len() >= MAX_TEXT {
        let cause = format!("`{key}` has a zero byte, or is longer than Linux's {MAX_TEXT} bytes");
        return Err(value.span.error(cause, "put such data in `files`"));
    }
    Ok(value.spanned(text.into()))
}

/// Reads a list of words, or one string that is split as a shell would split it.
fn read_words(value: &Value) -> Result<Spanned<Vec<String>>> {
    let words = if value.string().is_ok() {
        let open = || {
            let cause = format!("`{}` ends inside a quote or an escape", value.key.value);
            value.span.error(cause, "close it, or write a list of words")
        };
        let words = shlex::split(&read_text(value)?.value).ok_or_else(open)?;
        if let Some(operator) = words.iter().find(|w| ["&&", "||", "|", ";", ">"].contains(&&***w))
        {
            let cause =
                format!("no shell runs this, so `{operator}` is an argument like any other");
            value.span.warn(cause, "for a shell, write [\"sh\", \"-c\", \"...\"]");
        }
        words
    } else {
        let items = value.list(MAX_WORDS)?;
        items.iter().map(|item| Ok(read_text(item)?.value)).collect::<Result<_>>()?
    };
    Ok(value.spanned(words))
}

pub(super) fn read_variable(value: &Value) -> Result<(String, String)> {
    Ok((secrets::variable_name(value)?.into(), read_text(value)?.value))
}

fn read_volume(value: &Value, disks: &mut Vec<Disk>) -> Result<Volume> {
    const EXAMPLE: &str = "{ partition = \"LABEL\" }; a folder of this machine goes in `files`";
    let path = read_guest_path(&value.key)?;
    if path.is_empty() || KERNEL_FOLDERS.iter().any(|&top| path.split('/').next() == Some(top)) {
        let cause = format!("a volume cannot be mounted at /{path}");
        return Err(value.key.span.error(cause, "name the folder that holds the data"));
    }
    let table = value.table(EXAMPLE)?.with_keys(&VOLUME_KEYS)?;
    let missing = || value.span.error("this volume has no `partition`", format!("write {EXAMPLE}"));
    let target = table.read("partition", |v| disk::read_target(v, false))?.ok_or_else(missing)?;
    let read_only = table.read("read_only", Value::boolean)?.unwrap_or(false);
    let size = table.read("size", new_partition::read_size)?;
    if let Some(Spanned { value: Some(..=SMALL_VOLUME), span }) = &size {
        return Err(span.error("ext4 does not fit in this", "make it at least \"17M\""));
    }
    let size = size.and_then(|size| size.value);
    // Where it cannot be created, a number still limits what is formatted.
    let obstacle = new_partition::obstacle(Some(&target.value), read_only);
    let is_limit = obstacle.is_some() && size.is_some() && table.get("apart_from").is_none();
    disks.push(Disk {
        wish: if is_limit { None } else { new_partition::read(&table, obstacle)? },
        image: None,
        target: Some(target),
        read_only,
        overlay: None,
        keep_changes: false,
    });
    Ok(Volume { path: format!("/{path}"), disk: disks.len() - 1, size })
}

fn read_probe(value: &Value) -> Result<Spanned<Probe>> {
    const CHOICES: &str = "{ port = 80 }, { healthcheck = true } or { command = [\"...\"] }";
    let table = value.table(CHOICES)?.with_keys(&PROBE_KEYS)?;
    let probe = match &table.0[..] {
        [port] if port.key.value == "port" => Some(Probe::Port(port.integer(1..=65535)?)),
        [command] if command.key.value == "command" => {
            Some(read_words(command)?.value).filter(|words| !words.is_empty()).map(Probe::Command)
        }
        [healthcheck] => healthcheck.boolean()?.then_some(Probe::Healthcheck),
        _ => None,
    };
    let unclear =
        || value.span.error("`ready` needs exactly one probe", format!("write {CHOICES}"));
    probe.map(|probe| value.spanned(probe)).ok_or_else(unclear)
}
