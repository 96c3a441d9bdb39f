//! The keys that sign images: Ed25519, in the PEM files that OpenSSL also reads and writes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_compact::{KeyPair, PublicKey};
use hardtack_manifest::seal::Key;
use hardtack_types::KIB;

use crate::{Error, Result};

/// Far more than any key's file has.
const MAX_LEN: u64 = 16 * KIB;
const MAKE_ONE: &str = "`hardtack keygen FILE` makes a private key, and FILE.pub its public one";

/// Writes a new private key to `path`, and returns the path of its public key. It replaces no file.
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub fn generate_key(path: &Path) -> Result<PathBuf> {
    let (pair, public) = (KeyPair::generate(), path.with_added_extension("pub"));
    if let Some(taken) = [path, &public].into_iter().find(|it| it.symlink_metadata().is_ok()) {
        let cause = format!("{} exists, and machines may depend on it", taken.display());
        return Err(Error::new(cause, "choose another name"));
    }
    let create = |path: &Path, mode, text: String| {
        let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .inspect_err(|_| _ = fs::remove_file(path))
    };
    create(path, 0o600, pair.sk.to_pem()).map_err(Error::io("write", path))?;
    let written = create(&public, 0o666, pair.pk.to_pem())
        .inspect_err(|_: &io::Error| _ = fs::remove_file(path));
    written.map_err(Error::io("write", &public))?;
    Ok(public)
}

/// The line that a public key's file has, unless `key` is none. Internal to Hardtack's crates.
#[doc(hidden)]
pub fn spell_key(key: &Key) -> Option<String> {
    (*key != Key::default()).then(|| BASE64_STANDARD.encode(PublicKey::new(*key).to_der()))
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_LEN).read_to_end(&mut bytes));
    read.map_err(Error::io("read", path))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

pub(crate) fn read_private(path: &Path) -> Result<KeyPair> {
    let text = read_text(path)?;
    KeyPair::from_pem(&text).map_err(|_| match PublicKey::from_pem(&text) {
        Ok(_) => {
            Error::new(format!("{} is a public key", path.display()), "name the file without .pub")
        }
        Err(_) => Error::new(
            format!("{} is no unencrypted Ed25519 private key in PKCS#8", path.display()),
            MAKE_ONE,
        ),
    })
}

pub(crate) fn read_public(path: &Path) -> Result<Key> {
    let text = read_text(path)?;
    if text.contains("PRIVATE KEY") {
        return Err(Error::new(
            format!("{} is a private key", path.display()),
            "name its .pub file",
        ));
    } else if text.matches("BEGIN PUBLIC KEY").count() > 1 {
        return Err(Error::new(
            format!("{} has several keys", path.display()),
            "list a file for each",
        ));
    }
    let key = PublicKey::from_pem(&text).and_then(|key| key.validate().map(|()| *key));
    key.map_err(|_| {
        Error::new(format!("{} is no Ed25519 public key in PEM", path.display()), MAKE_ONE)
    })
}
