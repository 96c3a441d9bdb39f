//! Which image is good, which is on trial, and which have failed. It is a stored format.

use hardtack_manifest::checksum;
use hardtack_manifest::seal::{Digest, Seal};
use hardtack_manifest::slots::MARGIN;
use hardtack_manifest::state::Condition;
use hardtack_types::KIB;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// How often an image on trial is booted.
pub const TRIAL_BOOTS: u8 = 3;
/// Where in the partition the copies with an even and with an odd sequence number are.
pub(super) const COPIES: [u64; 2] = [0, 64 * KIB];
/// Where the zeros start, which go on to the first slot.
pub(super) const ZEROS: u64 = MARGIN / 2;

const MAGIC: [u8; 16] = *b"hardtack slots\n\0";
const VERSION: u64 = 1;
const LEN: usize = 12 * 1024;
const REJECTED: usize = 64;
const LINKS: usize = 16;
/// The bytes up to the end of the checksum, which is of the rest.
const HEAD: usize = 32;

/// An image, or none if it is zeros.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    /// Its seal.
    pub seal: Seal,
    /// The slot that it is in, from 1, or zero while only the loader has it.
    pub slot: u8,
}

/// Why a trial has ended badly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The image has had its boots.
    OutOfBoots = 1,
    /// It could not be loaded, and may be sent again.
    NotLoaded = 2,
}

/// What an image is to the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The last to pass a trial, or the machine's first.
    Good,
    /// It is on this boot of its trial, from 1.
    OnTrial(u8),
    /// It has failed a trial.
    Rejected,
    /// None of those.
    Other,
}

/// One copy.
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct BootRecord {
    magic: [u8; 16],
    version: U64,
    checksum: U64,
    sequence: U64,
    slot_len: U64,
    /// The last good image.
    pub good: Entry,
    /// The image on trial.
    pub trial: Entry,
    boots: u8,
    /// The image that the loader last started.
    pub loader: Seal,
    /// An image whose [`Failure`] has yet to be reported.
    failed: Seal,
    failure: u8,
    /// The latest first.
    rejected: [Digest; REJECTED],
    /// Seals by which the loader's image comes to trust more keys, each signed by one before.
    links: [Seal; LINKS],
    reserved: [u8; LEN - 52 - (4 + LINKS) * size_of::<Seal>() - REJECTED * size_of::<Digest>()],
}
static_assertions::const_assert_eq!(size_of::<BootRecord>(), LEN);

impl BootRecord {
    fn sum(&self) -> u64 {
        checksum(self.as_bytes().get(HEAD..).unwrap_or_default())
    }

    pub(super) fn condition(&self) -> Condition {
        match self.magic == MAGIC && self.checksum == self.sum() {
            true if self.version == VERSION => Condition::Sound,
            true => Condition::Newer,
            false if self.as_bytes().iter().all(|&byte| byte == 0) => Condition::Blank,
            false => Condition::Damaged,
        }
    }

    pub(super) fn is_after(&self, other: &Self) -> bool {
        self.sequence > other.sequence
    }

    /// Makes it a machine's first record.
    pub(super) fn start(&mut self, slot_len: u64, loader: &Seal) {
        self.zero();
        (self.magic, self.version, self.slot_len) = (MAGIC, VERSION.into(), slot_len.into());
        self.see_loader(loader);
    }

    /// Makes it the next copy, and returns where that goes.
    pub(super) fn advance(&mut self) -> u64 {
        self.sequence = self.sequence.get().wrapping_add(1).into();
        self.checksum = self.sum().into();
        let [even, odd] = COPIES;
        if self.sequence.get().is_multiple_of(2) { even } else { odd }
    }

    /// That copy may be torn, so the next must go to the same place.
    pub(super) fn retreat(&mut self) {
        self.sequence = self.sequence.get().wrapping_sub(1).into();
    }

    /// The bytes that a slot holds.
    pub fn slot_len(&self) -> u64 {
        self.slot_len.get()
    }

    /// Where in the partition a slot starts.
    pub(super) fn slot_start(&self, slot: u8) -> u64 {
        if slot == 1 { MARGIN } else { self.slot_len().saturating_add(2 * MARGIN) }
    }

    /// The slot that neither image is in, or else the trial's.
    pub(super) fn free_slot(&self) -> u8 {
        let taken = if self.good.slot == 0 { self.trial.slot } else { self.good.slot };
        if taken == 1 { 2 } else { 1 }
    }

    /// What the image of `seal` is.
    pub fn standing(&self, seal: &Seal) -> Standing {
        match () {
            () if self.trial.seal.is_of(seal) => Standing::OnTrial(self.boots),
            () if self.good.seal.is_of(seal) => Standing::Good,
            () if self.rejected.contains(&seal.digest) => Standing::Rejected,
            () => Standing::Other,
        }
    }

    /// Counts a boot by the `loader`'s image. Returns whether the record has changed.
    pub(super) fn count_boot(&mut self, loader: &Seal) -> bool {
        let is_new = *loader != self.loader;
        if is_new {
            self.see_loader(loader);
        }
        let has_trial = self.trial.seal.is_present();
        if has_trial && self.boots >= TRIAL_BOOTS {
            self.fail_trial(Failure::OutOfBoots);
        } else if has_trial {
            self.boots = self.boots.saturating_add(1);
        }
        is_new || has_trial
    }

    fn see_loader(&mut self, loader: &Seal) {
        let before = core::mem::replace(&mut self.loader, *loader);
        if before.is_of(loader) {
            return;
        } else if self.trial.seal.is_of(&before) {
            self.trial.zero();
        }
        let entry = Entry { seal: *loader, slot: 0 };
        match self.standing(loader) {
            // With nothing to go back to, a trial has no point.
            Standing::Other if self.good.slot == 0 => self.good = entry,
            Standing::Other => (self.trial, self.boots) = (entry, 0),
            _ => {}
        }
    }

    pub(super) fn begin_trial(&mut self, seal: &Seal, slot: u8, boots: u8) {
        (self.trial, self.boots) = (Entry { seal: *seal, slot }, boots);
    }

    pub(super) fn pass_trial(&mut self) {
        if self.trial.seal.is_of(&self.loader) {
            self.links.zero();
        }
        self.good = core::mem::replace(&mut self.trial, Entry::new_zeroed());
    }

    pub(super) fn fail_trial(&mut self, failure: Failure) {
        (self.failed, self.failure) = (self.trial.seal, failure as u8);
        self.trial.zero();
        if failure == Failure::OutOfBoots {
            self.rejected.rotate_right(1);
            self.rejected[0] = self.failed.digest;
        }
    }

    /// The last failure, once.
    pub(super) fn take_failure(&mut self) -> Option<(Seal, Failure)> {
        let mut kinds = [Failure::OutOfBoots, Failure::NotLoaded].into_iter();
        let failure = kinds.find(|&kind| kind as u8 == self.failure)?;
        self.failure = 0;
        Some((core::mem::replace(&mut self.failed, Seal::new_zeroed()), failure))
    }

    /// Whether the `loader`'s image may enter that of `seal`. If it is signed, signatures must lead from
    /// the one to the other, so that whoever can write the disk does not get past Secure Boot.
    pub(super) fn vouches_for(&self, loader: &Seal, seal: &Seal) -> bool {
        let mut trusted = heapless::Vec::<&Seal, { LINKS + 1 }>::from_iter([loader]);
        let knows = |trusted: &[&Seal], seal: &Seal| {
            (seal.signer == loader.signer || trusted.iter().any(|it| it.trusts_signer_of(seal)))
                && seal.is_genuine()
        };
        for link in &self.links {
            if link.is_present() && knows(&trusted, link) {
                trusted.extend([link]);
            }
        }
        !loader.is_signed() || knows(&trusted, seal)
    }

    /// Has the loader's image trust the keys that `seal` names. Returns whether there was room.
    pub(super) fn link(&mut self, seal: &Seal) -> bool {
        let place = self.links.iter_mut().find(|link| !link.is_present() || *link == seal);
        place.map(|link| *link = *seal).is_some()
    }
}
