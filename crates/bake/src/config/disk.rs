//! An item of a guest's `disks`.

use hardtack_manifest::limit;

use super::read_path;
use super::value::{Keys, Value};
use crate::Result;
use crate::error::Placed;

const KEYS: Keys = Keys {
    of: "a disk",
    known: &["image", "read_only", "overlay", "keep_changes"],
    synonyms: &[("file", "image"), ("path", "image"), ("ro", "read_only")],
    unsupported: &[("partition", "drivers for the machine's own disks")],
};
/// The keys about changes that are held in RAM.
const OVERLAY_KEYS: [&str; 2] = ["overlay", "keep_changes"];

pub struct Disk {
    pub image: Placed<String>,
    pub read_only: bool,
    pub overlay: Option<u64>,
    pub keep_changes: bool,
}

impl Disk {
    /// One with the default settings.
    pub fn of(image: Placed<String>) -> Self {
        Self { image, read_only: false, overlay: None, keep_changes: false }
    }
}

pub fn read(value: &Value) -> Result<Disk> {
    if !value.is_table() {
        return read_path(value).map(Disk::of);
    }
    let table = value.table("{ image = \"FILE\" }")?.with_keys(&KEYS)?;
    let no_image = || value.place.error("this disk has no `image`", "add image = \"FILE\"");
    let read_only = table.read("read_only", Value::boolean)?.unwrap_or(false);
    let about_overlay = OVERLAY_KEYS.iter().find_map(|key| Some(&table.get(key)?.key));
    if let Some(Placed { value: key, place }) = about_overlay.filter(|_| read_only) {
        let cause = format!("a read-only disk takes no changes, so it has no `{key}`");
        return Err(place.error(cause, format!("remove `{key}` or `read_only`")));
    }
    Ok(Disk {
        image: table.read("image", read_path)?.ok_or_else(no_image)?,
        read_only,
        overlay: table.read("overlay", |v| v.size(limit::MEMORY))?,
        keep_changes: table.read("keep_changes", Value::boolean)?.unwrap_or(false),
    })
}
