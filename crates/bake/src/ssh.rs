//! A guest's `ssh_keys`, as the lines of an `authorized_keys` file.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::error::{SourceSpan, Spanned};
use crate::input::InputFile;
use crate::{Error, Result, Size};

/// The credential from which systemd takes root's keys.
pub const CREDENTIAL: &str = "ssh.authorized_keys.root";
/// The most bytes of keys. In base64 they still leave room in the guest's SMBIOS tables.
const LIMIT: u64 = 32 * 1024;

/// Whether `line` has a key's type and then a key, which starts with that type (RFC 4253, 6.6).
fn is_key(line: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    words.windows(2).any(|pair| {
        let blob = BASE64_STANDARD.decode(pair[1]).unwrap_or_default();
        let mut fields = Vec::new();
        let mut rest = blob.as_slice();
        while let Some((len, tail)) = rest.split_first_chunk()
            && let Some((field, tail)) = tail.split_at_checked(u32::from_be_bytes(*len) as usize)
        {
            fields.push(field);
            rest = tail;
        }
        // A certificate has fields of other kinds, and is not for this file anyway.
        rest.is_empty() && fields.len() > 1 && fields[0] == pair[0].as_bytes()
    })
}

fn too_long(span: &SourceSpan) -> Error {
    span.error(format!("`ssh_keys` is over the limit of {}", Size(LIMIT)), "list fewer keys")
}

/// Each entry is a public key, or the path of a file of them, which `open` finds.
pub fn authorized_keys(
    entries: &[Spanned<String>],
    mut open: impl FnMut(&Spanned<String>) -> Result<InputFile>,
) -> Result<String> {
    let mut keys = String::new();
    for entry @ Spanned { value, span } in entries {
        let text = if value.contains(" AAAA") || value.contains('\n') {
            value.clone()
        } else {
            let input = open(entry)?;
            if input.len > LIMIT {
                return Err(too_long(span));
            }
            let bytes = fs::read(&input.path)
                .map_err(|error| Error::io("read", &input.path)(error).at(span))?;
            String::from_utf8_lossy(&bytes).replace('\u{feff}', "")
        };
        if text.contains("PRIVATE KEY") {
            let cause = "this is a private key, and whoever has an image can read it";
            return Err(span.error(cause, "give the public key, whose file ends in .pub"));
        }
        let lines = Vec::from_iter(
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')),
        );
        if lines.is_empty() || !lines.iter().all(|line| is_key(line)) {
            let remedy = "give the whole line of a .pub file, such as \"ssh-ed25519 AAAA... me\", or that file's path";
            return Err(span.error("this is not an SSH public key", remedy));
        }
        keys.extend(lines.into_iter().flat_map(|line| [line, "\n"]));
        if keys.len() as u64 > LIMIT {
            return Err(too_long(span));
        }
    }
    Ok(keys)
}
