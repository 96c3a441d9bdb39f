//! The host's own partition.

use hardtack_manifest::state::{self, State};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_platform::gather_entropy;
use hardtack_platform::internal::say_as;
use hardtack_storage::Claim;
use hardtack_types::{Instant, Severity};

use super::drives::{Drives, WantedDisk};

/// The claim on it.
pub fn wanted() -> Option<WantedDisk> {
    let [guest, index] = state::PLACE.map(usize::from);
    Some(WantedDisk {
        guest,
        index,
        claim: Claim::new(state::target()?, false),
        least: state::SIZE,
    })
}

/// Reads it into `scratch`, which no address space but the boot map has, or says why not.
pub fn open(
    wanted: &[WantedDisk],
    drives: &mut Drives,
    clock: &dyn Fn() -> Instant,
    scratch: &mut Arena,
) -> Result<Option<&'static State>, OutOfMemory> {
    let own = wanted.iter().find(|it| [it.guest, it.index] == state::PLACE.map(usize::from));
    let (Some(WantedDisk { claim, .. }), copies) = (own, scratch.zeroed()?) else {
        return Ok(None);
    };
    let opened = claim.found().and_then(|found| {
        let drive = drives.get_mut(found.drive).ok_or("the machine has none such")?;
        let disk = &mut drive.scheduler.blocking(found.disk, clock);
        hardtack_storage::state::open(disk, found.bytes, &gather_entropy(), copies)
    });
    let report = |why: &_| {
        say_as(Severity::Error, format_args!("the host cannot have {}: {why}", claim.target()));
    };
    Ok(opened.inspect_err(report).ok())
}
