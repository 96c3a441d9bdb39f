//! The state that a host keeps on a partition of its own. It is a stored format. Internal to Hardtack's
//! crates.

use hardtack_types::{KIB, MIB};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::records::{self, Record, Records};
use crate::{CHUNK, Target, checksum};

/// The partition's label, its size, and where in it the two copies of the [`State`] are.
pub const LABEL: &str = "hardtack-state";
/// See [`LABEL`].
pub const SIZE: u64 = MIB;
/// See [`LABEL`].
pub const COPIES: [u64; 2] = [0, 512 * KIB];
/// Stands for the partition where a guest's index and a disk's are expected.
pub const PLACE: [u8; 2] = [u8::MAX, 0];
/// The most bytes in a secret that the operator chooses.
pub const MAX_SECRET: usize = 4096;
/// The characters in a secret that the machine generates.
pub const GENERATED_LEN: usize = 32;

/// A record of 32 random bytes, with no key.
pub const SEED: u8 = 1;
/// A record of a secret that the operator has chosen, under its name.
pub const SECRET: u8 = 2;

const MAGIC: [u8; 16] = *b"hardtack state\n\0";
const VERSION: u64 = 1;

/// The partition.
pub fn target() -> Option<Target> {
    Target::new(false, LABEL)
}

/// One copy.
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct State {
    magic: [u8; 16],
    version: U64,
    /// Of `records`.
    checksum: U64,
    records: [u8; CHUNK - 32],
}

/// What a copy turns out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// All zeros.
    Blank,
    /// Whole.
    Sound,
    /// Of a version that this release cannot read.
    Newer,
    /// Torn, damaged, or something else.
    Damaged,
}

impl State {
    /// Examines a copy that has been read.
    pub fn condition(&self) -> Condition {
        match self.magic == MAGIC && self.checksum == checksum(&self.records) {
            true if self.version == VERSION => Condition::Sound,
            true => Condition::Newer,
            false if self.as_bytes().iter().all(|&byte| byte == 0) => Condition::Blank,
            false => Condition::Damaged,
        }
    }

    /// The value of a record.
    pub fn get(&self, kind: u8, key: &[u8]) -> Option<&[u8]> {
        Records(&self.records).find(|it| (it.kind, it.key) == (kind, key)).map(|it| it.value)
    }

    /// Adds a record to a blank or sound copy, if there is room. The copy is then sound.
    pub fn add(&mut self, record: Record) -> Option<()> {
        records::append(&mut self.records, record)?;
        (self.magic, self.version) = (MAGIC, VERSION.into());
        self.checksum = checksum(&self.records).into();
        Some(())
    }
}
