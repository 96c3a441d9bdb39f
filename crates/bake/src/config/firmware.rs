//! A guest's `firmware` and `uefi_variables`.

use hardtack_manifest::Target;

use super::value::{Keys, Table, Value};
use super::{disk, read_path};
use crate::Result;
use crate::error::Spanned;

/// The keys that are for a guest whose kernel the builder loads.
const FOREIGN_KEYS: [&str; 6] =
    ["kernel", "initrd", "cmdline", "unpack_kernel", "files", "container"];

pub(super) const VARIABLES_KEYS: Keys = Keys {
    of: "`uefi_variables`",
    known: &["partition"],
    synonyms: &[("label", "partition"), ("uuid", "partition")],
};

pub enum Firmware {
    /// The stock recipe's product of this name.
    Stock(Spanned<&'static str>),
    /// A path, as typed.
    File(Spanned<String>),
}

pub fn read(guest: &Table) -> Result<Option<Firmware>> {
    let Some(value) = guest.get("firmware") else { return Ok(None) };
    if let Some(Value { key, .. }) = FOREIGN_KEYS.iter().find_map(|key| guest.get(key)) {
        let cause = format!(
            "with `firmware` the disk's own loader starts the guest, so it has no `{}`",
            key.value
        );
        return Err(key.span.error(cause, format!("remove `{}` or `firmware`", key.value)));
    }
    let typed = value.string()?;
    Ok(Some(match ["uefi", "bios"].into_iter().find(|name| name.eq_ignore_ascii_case(typed)) {
        Some(name) => Firmware::Stock(value.spanned(name)),
        None => Firmware::File(read_path(value)?),
    }))
}

pub fn read_variables(value: &Value) -> Result<Spanned<Target>> {
    const FORM: &str = "{ partition = \"LABEL\" }";
    let table = value.table(FORM)?.with_keys(&VARIABLES_KEYS)?;
    let partition = table.read("partition", |label| disk::read_target(label, false))?;
    partition.ok_or_else(|| value.span.error("this names no partition", format!("write {FORM}")))
}
