//! Content digests (OCI image specification, descriptor.md).

use std::fmt;
use std::io::{self, Read};

use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use crate::{Error, Result};

const PREFIX: &str = "sha256:";

/// `sha256:` and 64 lowercase hexadecimal digits, so it is safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// The digest of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(bytes))
    }

    pub(crate) fn of_stream(mut stream: impl Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        io::copy(&mut stream, &mut hasher)?;
        Ok(Self::finish(hasher))
    }

    pub(crate) fn from_hex(hex: &str) -> Option<Self> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        (hex.len() == 64 && hex.bytes().all(is_digit)).then(|| Self(format!("{PREFIX}{hex}")))
    }

    fn finish(hasher: Sha256) -> Self {
        Self(format!("{PREFIX}{:x}", hasher.finalize()))
    }

    /// The digest as it is written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The first twelve digits, as Docker shows them.
    pub fn short(&self) -> &str {
        &self.0[PREFIX.len()..][..12]
    }

    /// The blob's path in an OCI layout.
    pub(crate) fn blob_path(&self) -> String {
        format!("blobs/{}", self.0.replace(':', "/"))
    }

    /// Fails unless the content's `actual` digest is this one.
    pub fn verify(&self, actual: &Self) -> Result<()> {
        if self == actual {
            return Ok(());
        }
        Err(Error::damaged(format!("the content's digest is {actual}, and should be {self}")))
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.strip_prefix(PREFIX).and_then(Self::from_hex).ok_or_else(|| {
            let remedy = "write `sha256:` and 64 lowercase hexadecimal digits";
            Error::new(format!("{text:?} is not a SHA-256 digest"), remedy)
        })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Hashes what is read through it.
pub struct Hashing<R> {
    source: R,
    hasher: Sha256,
}

impl<R> Hashing<R> {
    pub fn new(source: R) -> Self {
        Self { source, hasher: Sha256::new() }
    }

    pub fn digest(self) -> Digest {
        Digest::finish(self.hasher)
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(buffer)?;
        self.hasher.update(&buffer[..len]);
        Ok(len)
    }
}
