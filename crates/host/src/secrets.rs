//! The secrets that a machine's state gives.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hardtack_manifest::state::{self, GENERATED_LEN, State};
use hardtack_manifest::trailer::secret;
use hmac_sha256::HKDF;

const SALT: &str = "hardtack secret 1";
/// RFC 4648's base32, in lower case. No shell, URL or configuration file needs it quoted.
const ALPHABET: [u8; 32] = *b"abcdefghijklmnopqrstuvwxyz234567";

const NO_ROOM: &str = "the guest's secrets are too long together: shorten one";

/// A stored format in effect: databases have been given these as passwords.
fn generate(seed: &[u8], name: &[u8]) -> [u8; GENERATED_LEN] {
    let mut bytes = [0; GENERATED_LEN];
    HKDF::expand(&mut bytes, HKDF::extract(SALT, seed), name);
    bytes.map(|byte| ALPHABET.get(usize::from(byte & 31)).copied().unwrap_or(b'a'))
}

/// Writes the secret `name` as its `flags` ask, and returns its length.
pub(crate) fn write(
    state: Option<&State>,
    name: &[u8],
    flags: u8,
    into: &mut [u8],
) -> Result<usize, &'static str> {
    let state = state.ok_or("the machine's state is not available")?;
    let seed = state.get(state::SEED, &[]).filter(|_| flags & secret::GENERATED != 0);
    let generated = seed.map(|seed| generate(seed, name));
    let value = state.get(state::SECRET, name).or(generated.as_ref().map(|it| &it[..]));
    let value = value.ok_or("this machine has none such: give it with `hardtack disk --secret`")?;
    if flags & secret::IN_BASE64 != 0 {
        return STANDARD.encode_slice(value, into).map_err(|_| NO_ROOM);
    } else if value.contains(&0) {
        return Err("it has a zero byte, which a variable cannot");
    }
    into.get_mut(..value.len()).ok_or(NO_ROOM)?.copy_from_slice(value);
    Ok(value.len())
}

#[cfg(test)]
mod tests {
    use hardtack_manifest::records::Record;
    use zerocopy::FromZeros;

    use super::secret::{GENERATED, IN_BASE64};
    use super::*;

    fn read(state: &State, name: &str, flags: u8) -> Result<String, &'static str> {
        let mut text = [0; 64];
        let len = write(Some(state), name.as_bytes(), flags, &mut text)?;
        Ok(String::from_utf8(text[..len].into()).unwrap())
    }

    #[test]
    fn a_secret_is_the_operators_or_else_what_the_seed_has_always_given() {
        let mut state = State::new_zeroed();
        state.add(Record { kind: state::SEED, key: &[], value: &[7; 32] }).unwrap();
        state.add(Record { kind: state::SECRET, key: b"own", value: b"a\0b" }).unwrap();
        // As Python's hmac module computes it.
        assert_eq!(read(&state, "db", GENERATED).unwrap(), "rk465kgloxhiiuwcuyii4pmcnbfkxkjd");
        assert_ne!(read(&state, "dc", GENERATED), read(&state, "db", GENERATED));
        assert_eq!(read(&state, "own", GENERATED | IN_BASE64).unwrap(), "YQBi");
        assert!(read(&state, "own", 0).unwrap_err().contains("zero byte"));
        assert!(read(&state, "db", 0).unwrap_err().contains("--secret"));
    }
}
