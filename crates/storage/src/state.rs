//! Reading the host's state from its partition, and giving it a seed. Internal to Hardtack's crates.
//!
//! The first copy is on the disk before the second is touched, and nothing is used until both are. So
//! a power cut tears one at most, and the first is the newer if it is sound.

use core::ops::Range;

use hardtack_manifest::records::Record;
use hardtack_manifest::state::Condition::{Blank, Damaged, Newer, Sound};
use hardtack_manifest::state::{COPIES, SEED, SIZE, State};
use zerocopy::{FromZeros, IntoBytes};

use crate::{BlockingDisk, Why};

/// Reads the partition at `bytes`, and repairs it. If it has no seed, it gets `random` for one. The
/// result is one of `copies`.
pub fn open<'a>(
    disk: &mut BlockingDisk,
    bytes: Range<u64>,
    random: &[u8; 32],
    copies: &'a mut [State; 2],
) -> Result<&'a State, Why> {
    if bytes.end.saturating_sub(bytes.start) < SIZE {
        return Err("it is smaller than 1 MiB: delete it");
    }
    let places = COPIES.map(|at| bytes.start.saturating_add(at));
    for (copy, at) in copies.iter_mut().zip(places) {
        // A bad sector is damage, and must not cost the other copy.
        if disk.read(at, copy.as_mut_bytes()).is_err() {
            copy.as_mut_bytes().fill(u8::MAX);
        }
    }
    let [first, second] = copies;
    let mut is_stale = [false, first.as_bytes() != second.as_bytes()];
    match [first.condition(), second.condition()] {
        [Newer, _] | [_, Newer] => {
            return Err("a later release of Hardtack wrote it: boot that one");
        }
        [Sound, _] => {}
        [_, Sound] => {
            first.as_mut_bytes().copy_from_slice(second.as_bytes());
            is_stale = [true, false];
        }
        [Blank | Damaged, Blank] => first.zero(),
        [Blank | Damaged, Damaged] => {
            return Err("neither copy can be read: check the disk, or zero it for new secrets");
        }
    }
    let mut store = |state: &State, which: [bool; 2]| {
        let mut places = places.into_iter().zip(which).filter(|&(_, is_due)| is_due);
        places.try_for_each(|(at, _)| disk.write(at, state.as_bytes()).and_then(|()| disk.flush()))
    };
    if first.condition() == Sound {
        store(first, is_stale)?;
    }
    if first.get(SEED, &[]).is_none() {
        first.add(Record { kind: SEED, key: &[], value: random }).ok_or("it is full")?;
        store(first, [true; 2])?;
    }
    Ok(first)
}
