//! The seal that ends an image which is signed or takes updates. It is a stored format. Internal to
//! Hardtack's crates.
//!
//! ```text
//! image: host, payload, tail
//! tail:  a copy of the host's first page, a copy of its writable pages, a page with the roster and the seal
//! ```
//!
//! A loader keeps the first page and the host changes the writable ones. With the copies, a running
//! host can put its own file together again.

use core::fmt;
use core::ops::Range;

use ed25519_compact::{PublicKey, Signature};
use hardtack_types::{PAGE_SIZE, to_usize};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::limit;

/// An Ed25519 public key. Zeros are none.
pub type Key = [u8; 32];
/// What [`Hasher`] gives. It identifies an image.
pub type Digest = [u8; 32];

/// The most keys that an image can name.
pub const KEYS: usize = 4;

const MAGIC: [u8; 16] = *b"hardtack seal\n\0\0";
const VERSION: u64 = 1;
const PAGE: usize = to_usize(PAGE_SIZE);

/// Fields of an image's first page.
mod header {
    use core::ops::Range;

    /// Linux's boot protocol: its magic number, and the bytes after the first page.
    pub const MAGIC: (Range<usize>, &[u8]) = (0x202..0x206, b"HdrS");
    pub const INIT_SIZE: usize = 0x260;
    /// PE: where in the file the writable section starts.
    pub const DATA_OFFSET: usize = 0x134;
    /// PE: the two that signing for Secure Boot changes.
    pub const CHECKSUM: Range<u64> = 0x98..0x9c;
    pub const CERTIFICATES: Range<u64> = 0xe8..0xf0;
}

/// What an image says of itself.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Seal {
    magic: [u8; 16],
    version: U64,
    /// Of the image and its `keys`.
    pub digest: Digest,
    /// The image's length, which ends with the seal.
    pub len: U64,
    /// The hash that its banner shows.
    pub hash: U64,
    /// The name that its banner shows, and then zeros.
    pub name: [u8; limit::NAME],
    /// When it was signed, in milliseconds since 1970.
    pub date: U64,
    /// Nonzero if a machine that runs a later image takes it too.
    pub allows_downgrade: u8,
    /// Its lockup detector's timeout in seconds, or zero if that is off.
    pub watchdog: U16,
    /// Less than this cannot run it.
    pub needs: Capacity,
    /// Those whose images it takes.
    pub keys: [Key; KEYS],
    /// Zeros if it is not signed.
    pub signer: Key,
    /// Of all the fields before it.
    pub signature: [u8; 64],
}

/// What a machine has, or what an image needs.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Capacity {
    /// Bytes of RAM.
    pub memory: U64,
    /// Cores of one thread each, and of two. A machine has zero of the kind that it lacks.
    pub cores: [U16; 2],
    /// Nonzero for AMD-V, and for VT-x. Either will do.
    pub backends: [u8; 2],
    /// Nonzero for an IOMMU.
    pub iommu: u8,
}

impl Seal {
    /// One with no other field set.
    pub fn blank() -> Self {
        Self { magic: MAGIC, version: VERSION.into(), ..Self::new_zeroed() }
    }

    /// The seal that `bytes` end in.
    pub fn ending(bytes: &[u8]) -> Option<&Self> {
        Some(Self::ref_from_suffix(bytes).ok()?.1).filter(|seal| seal.is_present())
    }

    /// Whether it is a seal at all.
    pub fn is_present(&self) -> bool {
        self.magic == MAGIC && self.version == VERSION
    }

    /// What the signature is of.
    pub fn message(&self) -> &[u8] {
        self.as_bytes().get(..core::mem::offset_of!(Self, signature)).unwrap_or_default()
    }

    /// Whether it claims a signer.
    pub fn is_signed(&self) -> bool {
        self.signer != Key::default()
    }

    /// Whether its signer has signed it.
    pub fn is_genuine(&self) -> bool {
        let signature = Signature::new(self.signature);
        self.is_signed() && PublicKey::new(self.signer).verify(self.message(), &signature).is_ok()
    }

    /// Whether it takes the images of `other`'s signer.
    pub fn trusts_signer_of(&self, other: &Self) -> bool {
        other.is_signed() && self.keys.contains(&other.signer)
    }

    /// Whether `other` is of the same image, however that is signed.
    pub fn is_of(&self, other: &Self) -> bool {
        self.is_present() && self.digest == other.digest
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = self.name.iter().take_while(|byte| byte.is_ascii_graphic());
        name.try_for_each(|&byte| write!(f, "{}", char::from(byte)))?;
        write!(f, " ({:016x})", self.hash.get())
    }
}

fn word(first_page: &[u8], at: usize) -> Option<u64> {
    Some(U32::read_from_prefix(first_page.get(at..)?).ok()?.0.get().into())
}

/// The length of the image that starts with `first_page`, without any signature for Secure Boot.
pub fn image_len(first_page: &[u8]) -> Option<u64> {
    let (place, magic) = header::MAGIC;
    let len = word(first_page, header::INIT_SIZE)?.checked_add(PAGE_SIZE)?;
    (first_page.get(place)? == magic && len.is_multiple_of(PAGE_SIZE)).then_some(len)
}

/// The whole pages of a `host`'s file that it changes as it runs, up to the last that is not zeros.
pub fn writable_pages(host: &[u8]) -> Option<&[u8]> {
    let rest = host.get(to_usize(word(host, header::DATA_OFFSET)?)..)?;
    let used = rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last.saturating_add(1));
    rest.get(..used.next_multiple_of(PAGE))
}

/// Computes a [`Digest`]: the SHA-256 of the keys and then the file, less the seal and what signing for
/// Secure Boot changes.
pub struct Hasher {
    hash: hmac_sha256::Hash,
    at: u64,
    /// In rising order.
    skipped: [Range<u64>; 3],
}

impl Hasher {
    /// For the image with the `len` and `keys` of `seal`.
    pub fn new(seal: &Seal) -> Self {
        let mut hash = hmac_sha256::Hash::new();
        hash.update(seal.keys.as_flattened());
        let own = seal.len.get().saturating_sub(size_of::<Seal>() as u64)..u64::MAX;
        Self { hash, at: 0, skipped: [header::CHECKSUM, header::CERTIFICATES, own] }
    }

    /// Takes the file's next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        let index = |at: u64| to_usize(at.saturating_sub(self.at)).min(bytes.len());
        let mut start = 0;
        for gap in &self.skipped {
            self.hash.update(bytes.get(start..index(gap.start)).unwrap_or_default());
            start = index(gap.end);
        }
        self.at = self.at.saturating_add(bytes.len() as u64);
    }

    /// The digest of all that it has taken.
    pub fn digest(&self) -> Digest {
        self.hash.finalize()
    }
}

/// The file of the running image.
pub struct OwnFile<'a> {
    /// Its seal.
    pub seal: &'a Seal,
    /// Each has its offset, and zeros lie between them.
    parts: [(u64, &'a [u8]); 4],
}

impl<'a> OwnFile<'a> {
    /// `code` is the host from its second page on, and `rest` the payload and the last `tail_len` bytes.
    pub fn new(code: &'a [u8], rest: &'a [u8], tail_len: u64) -> Option<Self> {
        let tail = rest.get(rest.len().checked_sub(to_usize(tail_len))?..)?;
        let (first_page, copies) =
            tail.get(..tail.len().checked_sub(PAGE)?)?.split_at_checked(PAGE)?;
        let (seal, data_at) = (Seal::ending(tail)?, word(first_page, header::DATA_OFFSET)?);
        let code = code.get(..to_usize(data_at).checked_sub(PAGE)?)?;
        let rest_at = seal.len.get().checked_sub(rest.len() as u64)?;
        Some(Self {
            seal,
            parts: [(0, first_page), (PAGE_SIZE, code), (data_at, copies), (rest_at, rest)],
        })
    }

    /// Copies the bytes at `offset`.
    pub fn read_at(&self, offset: u64, into: &mut [u8]) {
        into.fill(0);
        for (start, part) in self.parts {
            let from = part.get(to_usize(offset.saturating_sub(start))..).unwrap_or_default();
            let to = into.get_mut(to_usize(start.saturating_sub(offset))..).unwrap_or_default();
            to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
        }
    }
}

/// An image in RAM that matches its seal.
pub struct CheckedImage(&'static [u8]);

impl CheckedImage {
    /// An image runs with its second page at a multiple of this.
    pub const ALIGNMENT: u64 = 64 * 1024;

    /// The last index in `room` at which an image of `len` bytes can run.
    pub fn last_place(room: &[u8], len: usize) -> Option<usize> {
        let last = room.len().checked_sub(len)?;
        let second_page = room.as_ptr().addr().wrapping_add(last).wrapping_add(PAGE);
        last.checked_sub(to_usize(second_page as u64 % Self::ALIGNMENT))
    }

    /// Checks `file` against the `expected` seal, and calls `tick` now and then.
    pub fn new(file: &'static [u8], expected: &Seal, tick: &dyn Fn()) -> Option<Self> {
        let mut hasher = Hasher::new(expected);
        for chunk in file.chunks(crate::CHUNK) {
            tick();
            hasher.update(chunk);
        }
        Self::hashed_by(&hasher, file, expected)
    }

    /// Likewise, for a `file` whose every byte `hasher` has taken.
    pub fn hashed_by(hasher: &Hasher, file: &'static [u8], expected: &Seal) -> Option<Self> {
        let is_whole = file.len() as u64 == expected.len.get() && Seal::ending(file)? == expected;
        (is_whole && hasher.digest() == expected.digest).then_some(Self(file))
    }

    /// Its file.
    pub fn bytes(&self) -> &'static [u8] {
        self.0
    }
}
