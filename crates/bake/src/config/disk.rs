//! An item of a guest's `disks`.

use hardtack_manifest::{Target, limit};

use super::new_partition::{self, Wish};
use super::value::{Keys, Value};
use super::{Guest, read_path};
use crate::Result;
use crate::error::Spanned;

pub(super) const KEYS: Keys = Keys {
    of: "a disk",
    known: &[
        "image",
        "read_only",
        "overlay",
        "keep_changes",
        "partition",
        "serial",
        "size",
        "apart_from",
    ],
    synonyms: &[
        ("file", "image"),
        ("label", "partition"),
        ("path", "image"),
        ("ro", "read_only"),
        ("uuid", "partition"),
    ],
};
/// Mutually exclusive keys: a key, the keys that it rules out, and why.
const EXCLUSIONS: [(&str, &[&str], &str); 3] = [
    ("read_only", &["overlay", "keep_changes"], "a read-only disk takes no changes"),
    ("partition", &["overlay", "keep_changes"], "a partition keeps its changes itself"),
    ("serial", &["overlay", "keep_changes", "partition", "image"], "a whole disk is used as it is"),
];

pub struct Disk {
    /// A disk has an `image`, a `target`, or both.
    pub image: Option<Spanned<String>>,
    pub target: Option<Spanned<Target>>,
    pub read_only: bool,
    pub overlay: Option<u64>,
    pub keep_changes: bool,
    /// Present if its partition is to be created where it is missing.
    pub wish: Option<Wish>,
}

impl Disk {
    /// A disk of `image` with the default settings.
    pub fn of(image: Spanned<String>) -> Self {
        Self {
            image: Some(image),
            target: None,
            read_only: false,
            overlay: None,
            keep_changes: false,
            wish: None,
        }
    }
}

pub fn read(value: &Value) -> Result<Disk> {
    if !value.is_table() {
        return read_path(value).map(Disk::of);
    }
    let table = value.table("{ image = \"FILE\" }")?.with_keys(&KEYS)?;
    let read_only = table.read("read_only", Value::boolean)?.unwrap_or(false);
    if table.get("image").or(table.get("partition")).or(table.get("serial")).is_none() {
        let remedy = "add image = \"FILE\", or partition = \"LABEL\"";
        return Err(value.span.error("this disk has no `image`", remedy));
    }
    let has = |key| table.get(key).is_some() && (key != "read_only" || read_only);
    for (one, others, why) in EXCLUSIONS.into_iter().filter(|(one, ..)| has(one)) {
        if let Some(Spanned { value: key, span }) =
            others.iter().find_map(|key| Some(&table.get(key)?.key))
        {
            let cause = format!("{why}, so it has no `{key}`");
            return Err(span.error(cause, format!("remove `{key}` or `{one}`")));
        }
    }
    if read_only && has("partition") && has("image") {
        let cause = "a read-only partition is never written, so it cannot be filled";
        return Err(value.span.error(cause, "remove `image` or `read_only`"));
    }
    let partition = table.read("partition", |v| read_target(v, false))?;
    let obstacle = new_partition::obstacle(partition.as_ref().map(|it| &it.value), read_only);
    Ok(Disk {
        wish: new_partition::read(&table, obstacle)?,
        image: table.read("image", read_path)?,
        target: partition.or(table.read("serial", |v| read_target(v, true))?),
        read_only,
        overlay: table.read("overlay", |v| v.size(limit::MEMORY))?,
        keep_changes: table.read("keep_changes", Value::boolean)?.unwrap_or(false),
    })
}

pub(super) fn read_target(value: &Value, is_whole: bool) -> Result<Spanned<Target>> {
    let text = value.string()?;
    let is_plain = !text.contains(char::is_control) && !text.starts_with("/dev/");
    let target = Target::new(is_whole, text).filter(|_| is_plain).ok_or_else(|| {
        let column = if is_whole { "SERIAL" } else { "PARTLABEL,PARTUUID" };
        let remedy = format!("use up to {} bytes, as `lsblk -o {column}` shows them", Target::NAME);
        value.span.error(format!("`{}` cannot be {text:?}", value.key.value), remedy)
    })?;
    Ok(value.spanned(target))
}

/// Checks that each partition or whole disk has one writer, or only readers. Two names for the same
/// partition can be detected only on the machine.
pub fn check_conflicts(guests: &[Guest]) -> Result<()> {
    let mut seen: Vec<(&Guest, Target, bool)> = Vec::new();
    for guest in guests {
        for (Spanned { value: target, span }, only_reads) in guest.targets() {
            let clash =
                seen.iter().find(|(_, t, read_only)| t == target && !(*read_only && only_reads));
            if let Some((other, ..)) = clash {
                let cause = format!("{} has {target} already", other.name());
                return Err(
                    span.error(cause, "give it to one guest, or make it `read_only` for all")
                );
            }
            seen.push((guest, *target, only_reads));
        }
    }
    Ok(())
}
