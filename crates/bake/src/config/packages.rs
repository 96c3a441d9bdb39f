//! A guest's `packages`: names for its recipe to install.

use std::collections::BTreeSet;

use super::value::Value;
use crate::Result;
use crate::error::Spanned;

const MAX_PACKAGES: usize = 256;
const MAX_NAME: usize = 128;

/// A set, so that neither order nor repetition changes the products' cache key.
pub type Packages = Spanned<BTreeSet<String>>;

pub fn read(value: &Value) -> Result<Packages> {
    Ok(value.spanned(value.list(MAX_PACKAGES)?.iter().map(read_name).collect::<Result<_>>()?))
}

/// Lets nothing through that a shell, apt or apk would take for more than a name. apt removes a
/// package whose name is followed by `-`.
fn read_name(value: &Value) -> Result<String> {
    let name = value.string()?;
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
        && !name.ends_with('-')
        && name.len() <= MAX_NAME;
    is_plain.then(|| name.into()).ok_or_else(|| {
        let remedy = "write each name by itself and with no version, as in [\"curl\", \"jq\"]";
        value.span.error(format!("{name:?} is not a package's name"), remedy)
    })
}
