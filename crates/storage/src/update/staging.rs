//! Copying an image to spare RAM while it is checked, so that a handover need not read it again.

use core::ops::Range;

use hardtack_manifest::handover::Roster;
use hardtack_manifest::seal::{CheckedImage, Hasher, Seal};
use hardtack_types::to_usize;

/// The most runs of spare RAM that are used.
pub const SPARE_RUNS: usize = 8;

/// RAM that nothing else uses.
#[derive(Default)]
pub struct Staging {
    /// An image goes at the end of the last that has room. So it alternates between two places from one
    /// handover to the next, and leaves the rest of RAM in one piece.
    pub runs: heapless::Vec<&'static mut [u8], SPARE_RUNS>,
    /// The bytes that the record needs.
    pub record_len: usize,
    /// The run that the image is copied to, and its place there.
    place: Option<(usize, Range<usize>)>,
    /// Of the last image that has been accepted.
    pub outcome: Option<Result<Staged, Unstaged>>,
}

/// An image that is ready to take over.
pub struct Staged {
    /// It is at an address where it can run.
    pub image: CheckedImage,
    /// Its guests.
    pub roster: &'static Roster,
    /// Room for the record.
    pub record: &'static mut [u8],
}

/// Why an image cannot take over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unstaged {
    /// No run has room for it.
    NoRoom,
    /// It does not read this host's records.
    Incompatible,
}

impl Staging {
    pub(super) fn begin(&mut self, len: u64) {
        self.place = self.runs.iter().enumerate().rev().find_map(|(index, run)| {
            let start =
                CheckedImage::last_place(run, to_usize(len)).filter(|&at| at >= self.record_len)?;
            Some((index, start..start.checked_add(to_usize(len))?))
        });
    }

    fn image(&mut self) -> Option<&mut [u8]> {
        let (run, bytes) = self.place.clone()?;
        self.runs.get_mut(run)?.get_mut(bytes)
    }

    pub(super) fn write(&mut self, at: u64, bytes: &[u8]) {
        let to =
            self.image().and_then(|image| image.get_mut(to_usize(at)..)?.get_mut(..bytes.len()));
        to.into_iter().for_each(|to| to.copy_from_slice(bytes));
    }

    /// Whether the image that has been written can take over.
    pub(super) fn check(&mut self) -> Result<(), Unstaged> {
        Roster::ending(self.image().ok_or(Unstaged::NoRoom)?)
            .map(drop)
            .ok_or(Unstaged::Incompatible)
    }

    /// The image is accepted, and `hasher` has taken all that was written.
    pub(super) fn finish(&mut self, hasher: &Hasher, seal: &Seal) {
        let checked = self.check();
        let mut take = || {
            let (run, bytes) = self.place.take()?;
            let run = core::mem::take(self.runs.get_mut(run)?).get_mut(..bytes.end)?;
            let (before, image) = run.split_at_mut_checked(bytes.start)?;
            let record = before.get_mut(bytes.start.checked_sub(self.record_len)?..)?;
            let image = CheckedImage::hashed_by(hasher, image, seal)?;
            Some(Staged { roster: Roster::ending(image.bytes())?, image, record })
        };
        self.outcome = Some(checked.and_then(|()| take().ok_or(Unstaged::NoRoom)));
    }
}
