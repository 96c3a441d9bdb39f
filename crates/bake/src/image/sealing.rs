//! The tail and the seal of an image that is signed or takes updates.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use ed25519_compact::KeyPair;
use hardtack_manifest::CHUNK;
use hardtack_manifest::file::PayloadFile;
use hardtack_manifest::handover::Roster;
use hardtack_manifest::seal::{self, Capacity, Digest, Hasher, Key, Seal};
use hardtack_types::{MIB, PAGE_SIZE, to_usize};
use zerocopy::IntoBytes;

use super::Definition;
use crate::{Needs, host};

/// The host's own tables and queues take more RAM than this.
const LEAST_SPARE: u64 = 2 * MIB;

#[derive(Default)]
pub struct Sealing {
    /// Those whose images the host takes.
    pub keys: Vec<Key>,
    /// The size of its slots, if it has any.
    pub slot_len: Option<u64>,
    pub signer: Option<Signer>,
}

pub struct Signer {
    pub pair: KeyPair,
    /// In milliseconds since 1970.
    pub date: u64,
    pub allows_downgrade: bool,
}

/// The tail for the file of a `host`, with no roster or seal yet.
pub fn tail(host: &[u8]) -> Vec<u8> {
    let first_page = host.get(..to_usize(PAGE_SIZE)).unwrap_or_default();
    [first_page, seal::writable_pages(host).unwrap_or_default(), &[0; to_usize(PAGE_SIZE)]].concat()
}

impl Sealing {
    /// Seals the `len` bytes of `file`, which start with `host` and end with a tail.
    pub fn seal(&self, file: &File, host: &[u8], len: u64) -> io::Result<Seal> {
        let payload = PayloadFile::open(file.try_clone()?, host.len() as u64)?;
        let (manifest, mut seal) = (payload.manifest(), Seal::blank());
        (seal.len, seal.hash) = (len.into(), manifest.hash().into());
        seal.name.iter_mut().zip(manifest.host().name.iter()).for_each(|(to, from)| *to = *from);
        seal.keys.iter_mut().zip(&self.keys).for_each(|(to, from)| *to = *from);
        let watchdog = manifest.host().watchdog.unwrap_or_default().as_secs();
        seal.watchdog = watchdog.try_into().unwrap_or(u16::MAX).into();
        seal.needs =
            least(&Needs::of(&payload, len, host::features::of_host(host).as_deref()), len);

        let roster = Roster::new(Definition::all(&payload)?.iter().map(Definition::fingerprint));
        file.write_all_at(roster.as_bytes(), len - PAGE_SIZE)?;
        seal.digest = digest(file, &seal)?;
        if let Some(Signer { pair, date, allows_downgrade }) = &self.signer {
            (seal.date, seal.allows_downgrade) = ((*date).into(), (*allows_downgrade).into());
            seal.signer = *pair.pk;
            seal.signature = *pair.sk.sign(seal.message(), None);
        }
        file.write_all_at(seal.as_bytes(), len - size_of::<Seal>() as u64).map(|()| seal)
    }
}

/// That of `file`, given the length and the keys in its `seal`.
pub fn digest(file: &File, seal: &Seal) -> io::Result<Digest> {
    let (len, mut hasher, mut chunk) = (seal.len.get(), Hasher::new(seal), vec![0; CHUNK]);
    for at in (0..len).step_by(CHUNK) {
        let part = &mut chunk[..to_usize(len - at).min(CHUNK)];
        file.read_exact_at(part, at)?;
        hasher.update(part);
    }
    Ok(hasher.digest())
}

/// What no machine can run an image of `len` bytes without. A refusal by it is never wrong, and the trial
/// catches the rest.
fn least(needs: &Needs, len: u64) -> Capacity {
    let cores =
        |threads| needs.least_cores(threads).and_then(|it| it.try_into().ok()).unwrap_or(u16::MAX);
    Capacity {
        memory: (needs.guests.iter().map(Needs::ram_of).sum::<u64>() + len + LEAST_SPARE).into(),
        cores: [1, 2].map(|threads| cores(threads).into()),
        backends: ["amd-v", "vt-x"].map(|name| needs.backends.contains(&name).into()),
        iommu: needs.iommu.into(),
    }
}
