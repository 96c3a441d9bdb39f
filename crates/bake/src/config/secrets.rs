//! Secrets that are in no image: `{ generate = "NAME" }` and `{ secret = "NAME" }`.

use hardtack_init::config::VARIABLE;
use hardtack_manifest::records::Record;
use hardtack_manifest::state::{self, GENERATED_LEN, MAX_SECRET};
use hardtack_manifest::trailer::kind;
use hardtack_manifest::trailer::secret::{GENERATED, IN_BASE64, OPTIONAL};

use super::value::{Keys, Table, Value};
use super::{Guest, read_name};
use crate::Result;
use crate::error::Spanned;
use crate::provision::CREDENTIAL;

/// SMBIOS can number 255 strings. The rest are for a machine's `env`.
const MAX_SECRETS: usize = 100;
/// The credential from which a stock guest makes its SSH host key.
const HOST_KEY: &str = "hardtack.ssh_host_key";

pub(super) const KEYS: Keys = Keys {
    of: "a secret",
    known: &["generate", "secret"],
    synonyms: &[("generated", "generate"), ("random", "generate")],
};

pub struct Secret {
    name: Spanned<String>,
    flags: u8,
    /// What comes before it in its SMBIOS string.
    start: String,
}

/// A record of the trailer's.
pub fn encode(kind: u8, key: &[u8], value: &[u8]) -> Vec<u8> {
    Record { kind, key, value }.bytes().expect("the limits on keys keep it short").collect()
}

/// Whether the value of a credential or a variable names a secret.
pub fn is_one(value: &Value) -> bool {
    value.table("").is_ok_and(|table| KEYS.known.iter().any(|key| table.get(key).is_some()))
}

/// The key of `value`, if a variable can have that name.
pub fn variable_name<'a>(value: &Value<'a>) -> Result<&'a str> {
    let Spanned { value: name, span } = &value.key;
    if name.is_empty() || name.contains(['=', '\0']) {
        let cause = format!("a variable cannot be named {name:?}");
        return Err(span.error(cause, "write NAME = \"value\""));
    }
    Ok(name)
}

/// Reads the secrets among a guest's `credentials` and `env`.
pub fn read(guest: &Table) -> Result<Vec<Secret>> {
    let mut all = Vec::new();
    for (key, start, flags) in [("credentials", CREDENTIAL, IN_BASE64), ("env", VARIABLE, 0)] {
        let table = guest.get(key).and_then(|value| value.table("").ok());
        for value in table.iter().flat_map(|table| &table.0).filter(|value| is_one(value)) {
            let table = value.table("")?.with_keys(&KEYS)?;
            let [only] = &table.0[..] else {
                return Err(value.span.error("this has both `generate` and `secret`", "keep one"));
            };
            let variable = variable_name(value)?;
            if all.len() == MAX_SECRETS || variable.len() > usize::from(u8::MAX) {
                let cause =
                    format!("a guest can have {MAX_SECRETS} secrets, under names of 255 bytes");
                return Err(value.key.span.error(cause, "remove this one, or shorten its name"));
            }
            let name = read_name("secret", &only.spanned(only.string()?))?;
            let flags = flags | if only.key.value == "generate" { GENERATED } else { 0 };
            let (name, start) = (only.spanned(name.to_string()), format!("{start}{variable}="));
            all.push(Secret { name, flags, start });
        }
    }
    Ok(all)
}

/// Returns whether the host keeps state, given the key `state`. If so, guests get their SSH host keys
/// from it, and room for their secrets.
pub fn add_to(guests: &mut [Guest], state: Option<&Spanned<bool>>) -> Result<bool> {
    let first = guests.iter().flat_map(|guest| &guest.provision.secrets).next();
    if let (Some(Secret { name, .. }), Some(Spanned { value: false, .. })) = (first, state) {
        return Err(name
            .span
            .error("a secret needs the machine's state", "remove `state = false`"));
    } else if first.is_none() && state.is_none_or(|state| !state.value) {
        return Ok(false);
    }
    for guest in guests {
        if let Some((own, _)) = guest.targets().find(|(it, _)| Some(it.value) == state::target()) {
            return Err(own.span.error("this partition is the host's own", "choose another label"));
        }
        if !guest.ssh_keys.is_empty() {
            // No name that a user can write has a slash.
            let name = Spanned { value: format!("ssh/{}", guest.name()), span: guest.span.clone() };
            let (flags, start) =
                (GENERATED | IN_BASE64 | OPTIONAL, format!("{CREDENTIAL}{HOST_KEY}="));
            guest.provision.secrets.push(Secret { name, flags, start });
        }
        // One chosen secret may also stand in for a generated one.
        let secrets = &guest.provision.secrets;
        let longest =
            |it: &Secret| if it.flags & GENERATED == 0 { MAX_SECRET } else { GENERATED_LEN };
        let lens = secrets.iter().map(|it| it.start.len() + longest(it).div_ceil(3) * 4 + 1);
        guest.provision.room =
            lens.chain(secrets.first().map(|_| MAX_SECRET.div_ceil(3) * 4)).sum();
    }
    Ok(true)
}

/// The trailer's records for the secrets of all the `guests`.
pub fn records(guests: &[Guest]) -> Vec<u8> {
    let of_guest = |(guest, index): (&Guest, u8)| {
        Vec::from_iter(guest.provision.secrets.iter().flat_map(|Secret { name, flags, start }| {
            encode(
                kind::SECRET,
                &[&[index, *flags], name.value.as_bytes()].concat(),
                start.as_bytes(),
            )
        }))
    };
    guests.iter().zip(0..).flat_map(of_guest).collect()
}
