//! The provisioning keys of a guest: `files`, `credentials` and `user_data`.

use super::read_path;
use super::secrets::{self, Secret};
use super::value::{Keys, Table, Value};
use crate::Result;
use crate::error::{SourceSpan, Spanned};

/// SMBIOS can number 255 strings, and `ssh_keys` takes one.
const MAX_CREDENTIALS: usize = 254;
/// Linux's `NAME_MAX` and `PATH_MAX`.
const MAX_NAME: usize = 255;
pub const MAX_PATH: usize = 4000;

pub(super) const DATA_KEYS: Keys = Keys {
    of: "inline data",
    known: &["text"],
    synonyms: &[("content", "text"), ("value", "text")],
};

/// Content that is given as a file's path or as inline text.
pub enum Data {
    /// A path, as typed.
    Path(Spanned<String>),
    Text(Spanned<String>),
}

impl Data {
    pub fn span(&self) -> &SourceSpan {
        let (Self::Path(Spanned { span, .. }) | Self::Text(Spanned { span, .. })) = self;
        span
    }
}

pub struct Provision {
    /// Keyed by the path in the guest, without its leading `/`. A trailing `/` marks a folder.
    pub files: Vec<(String, Data)>,
    pub credentials: Vec<(String, Data)>,
    pub user_data: Option<Data>,
    /// Those among its `credentials` and its `env`.
    pub secrets: Vec<Secret>,
    /// The bytes that its SMBIOS tables keep for strings of the host's.
    pub room: usize,
}

pub fn read(guest: &Table) -> Result<Provision> {
    let files = |v: &Value| v.table("{ \"/PATH\" = \"FILE\" }")?.0.iter().map(read_file).collect();
    Ok(Provision {
        files: guest.read("files", files)?.unwrap_or_default(),
        credentials: guest.read("credentials", read_credentials)?.unwrap_or_default(),
        user_data: guest.read("user_data", read_data)?,
        secrets: secrets::read(guest)?,
        room: 0,
    })
}

fn read_data(value: &Value) -> Result<Data> {
    if !value.is_table() {
        return read_path(value).map(Data::Path);
    }
    let table = value.table("{ text = \"...\" }")?;
    // TOML splits a bare key at its dots.
    if let [inner] = table.0.as_slice()
        && inner.key.span.range.start == value.key.span.range.end + 1
        && inner.key.value != "text"
    {
        let cause = format!("`{}.{}` has a dot in it", value.key.value, inner.key.value);
        return Err(value.key.span.error(cause, "put the whole name in quotes"));
    }
    let text = table.with_keys(&DATA_KEYS)?.read("text", |v| Ok(v.spanned(v.string()?.into())))?;
    let empty = || value.span.error("this table has no `text`", "add text = \"...\"");
    text.map(Data::Text).ok_or_else(empty)
}

/// Checks an absolute path in the guest, and returns it with no `/` at either end.
pub fn read_guest_path(Spanned { value: path, span }: &Spanned<&str>) -> Result<String> {
    let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
    let odd = |part: &&str| [".", ".."].contains(part) || part.len() > MAX_NAME;
    if !path.starts_with('/') || path.contains(char::is_control) || parts.iter().any(odd) {
        let remedy = "write where it goes in the guest, in quotes, such as \"/etc/motd\"";
        return Err(span.error(format!("{path:?} is not a plain absolute path"), remedy));
    }
    Ok(parts.join("/"))
}

fn read_file(value: &Value) -> Result<(String, Data)> {
    let Spanned { value: path, span } = &value.key;
    let (plain, data) = (read_guest_path(&value.key)?, read_data(value)?);
    let slash = if path.ends_with('/') { "/" } else { "" };
    if !slash.is_empty() && matches!(data, Data::Text(_)) {
        let remedy = format!("add the file's name, as in \"{path}motd\"");
        return Err(span.error(format!("{path:?} is a folder, and cannot hold this text"), remedy));
    }
    Ok(((plain + slash).trim_start_matches('/').into(), data))
}

fn read_credentials(value: &Value) -> Result<Vec<(String, Data)>> {
    let table = value.table("{ NAME = \"FILE\" }")?;
    if let Some(extra) = table.0.get(MAX_CREDENTIALS) {
        let cause = format!("there are more than {MAX_CREDENTIALS} `credentials`");
        return Err(extra.key.span.error(cause, "remove some"));
    }
    let read = |value: &Value| {
        let Spanned { value: name, span } = &value.key;
        let plain = name.chars().all(|c| c.is_ascii_graphic() && !"/:=".contains(c));
        if !plain || name.trim_matches('.').is_empty() || name.len() > MAX_NAME {
            let remedy = "use printable ASCII without spaces, `/`, `:` or `=`";
            return Err(span.error(format!("a credential cannot be named {name:?}"), remedy));
        }
        (!secrets::is_one(value)).then(|| Ok((name.to_string(), read_data(value)?))).transpose()
    };
    table.0.iter().map(read).filter_map(Result::transpose).collect()
}
