//! The table `[update]`, and the guest that the builder adds for its `url`.

use std::time::Duration;

use hardtack_manifest::seal::KEYS as MAX_KEYS;
use hardtack_manifest::{Restart, Target, slots};
use hardtack_types::{GIB, MIB};

use super::network::{self, Nic};
use super::provision::Data;
use super::value::{Keys, Table, Value};
use super::{Guest, read_guest_keys, read_path};
use crate::Result;
use crate::error::{SourceSpan, Spanned};

pub(super) const KEYS: Keys = Keys {
    of: "[update]",
    known: &["key", "slot_size", "trial", "deadline", "url", "every", "spread", "ca", "net"],
    synonyms: &[("keys", "key"), ("interval", "every"), ("network", "net"), ("size", "slot_size")],
};

/// How long the guests of a new image must be ready, and by when.
pub const TRIAL: [Duration; 2] = [Duration::from_mins(1), Duration::from_mins(5)];
const SLOT_LEN: u64 = 2 * GIB;
const EVERY: Duration = Duration::from_mins(5);
const DAY: u64 = 24 * Value::HOUR;

const UPDATER: &str = "updater";
const MEMORY: u64 = 192 * MIB;
const CMDLINE: &str = "console=ttyS0 quiet oops=panic";
/// An image that cannot reach its server could never be replaced, so it fails its trial.
const READY: &str = "the server answers";

pub struct Update {
    /// The paths of public keys, as typed.
    pub keys: Vec<Spanned<String>>,
    pub slot_len: u64,
    /// As [`TRIAL`].
    pub trial: [Duration; 2],
    /// The guest that polls the `url`.
    updater: Option<Guest>,
}

pub fn read(value: &Value) -> Result<Update> {
    let table = value.table("[update]")?.with_keys(&KEYS)?;
    let keys = table
        .read("key", |v| v.list(MAX_KEYS)?.iter().map(read_path).collect::<Result<Vec<_>>>())?;
    let keys = keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
        value.key.span.error(
            "[update] has no `key`",
            "run `hardtack keygen release`, and add key = \"release.pub\"",
        )
    })?;
    let slot_len =
        table.read("slot_size", |v| v.size(4 * GIB))?.unwrap_or(SLOT_LEN).next_multiple_of(MIB);
    let trial = table.read("trial", |v| v.time_within(0..=DAY))?.unwrap_or(TRIAL[0]);
    let deadline = table.read("deadline", |v| v.time_within(1..=DAY))?.unwrap_or(TRIAL[1]);
    let updater = table.read("url", |url| updater(url, &table))?;
    let mut stray = ["every", "spread", "ca", "net"].into_iter().filter_map(|key| table.get(key));
    if let Some(Value { key, .. }) = stray.find(|_| updater.is_none()) {
        return Err(key.span.error(
            format!("`{}` is for polling a `url`", key.value),
            "add `url`, or remove this",
        ));
    }
    Ok(Update { keys, slot_len, trial: [trial, deadline], updater })
}

fn updater(url: &Value, table: &Table) -> Result<Guest> {
    let (text, span) = (url.string()?.trim(), &url.span);
    let is_http = |scheme: &str| ["http", "https"].iter().any(|it| scheme.eq_ignore_ascii_case(it));
    let parts = text.split_once("://").filter(|(scheme, rest)| is_http(scheme) && !rest.is_empty());
    if parts.is_none() || !text.chars().all(|c| c.is_ascii_graphic()) {
        let remedy = "write one such as \"https://example.org/shop.img\", with %20 for a space";
        return Err(span.error(format!("`url` cannot be {text:?}"), remedy));
    }
    let every = table.read("every", |v| v.time_within(1..=7 * DAY))?.unwrap_or(EVERY);
    let spread = table.read("spread", |v| v.time_within(0..=7 * DAY))?.unwrap_or_default();
    let settings = format!("{} {} {text}\n", every.as_secs(), spread.as_secs());

    let mut guest = read_guest_keys(&url.spanned(UPDATER), &Table(Vec::new()))?;
    (guest.settings.memory, guest.settings.restart) = (MEMORY, Restart::Always);
    guest.settings.supervision.ready = READY.bytes().collect();
    guest.cmdline.value = CMDLINE.into();
    guest.nics = table.read("net", network::read_nics)?.unwrap_or(vec![Nic::on_default(span)]);
    guest.provision.files = vec![("etc/update".into(), Data::Text(url.spanned(settings)))];
    guest
        .provision
        .files
        .extend(table.read("ca", read_path)?.map(|ca| ("etc/ca.pem".into(), Data::Path(ca))));
    (guest.updates, guest.is_updater) = (Some(span.clone()), true);
    Ok(guest)
}

/// Reads a guest's `updates`, and returns where that is true.
pub fn read_wish(guest: &Table) -> Result<Option<SourceSpan>> {
    Ok(guest.read("updates", |v| Ok(v.boolean()?.then(|| v.span.clone())))?.flatten())
}

/// Adds any updater after the file's `guests`, and checks those.
pub fn add_to(guests: &mut Vec<Guest>, update: Option<&mut Update>) -> Result<()> {
    let Some(update) = update else {
        let Some(span) = guests.iter().find_map(|guest| guest.updates.as_ref()) else {
            return Ok(());
        };
        return Err(
            span.error("no image could be taken, as there is no key", "add [update] with a `key`")
        );
    };
    let is_own = |(it, _): &(&Spanned<Target>, bool)| Some(it.value) == slots::target();
    if let Some((own, _)) = guests.iter().flat_map(Guest::targets).find(is_own) {
        return Err(own
            .span
            .error("this partition is the host's own", "write updates = true in its place"));
    }
    let Some(updater) = update.updater.take() else { return Ok(()) };
    if let Some(other) = guests.iter().find(|guest| guest.name() == UPDATER) {
        let cause = format!("the guest that polls the `url` is named {UPDATER}, as this one is");
        return Err(other.span.error(cause, "rename this one"));
    }
    guests.push(updater);
    Ok(())
}
