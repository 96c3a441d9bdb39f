//! Deciding which bytes of a drive each guest's disk gets, and filling a blank partition.

use core::cell::Cell;
use core::ops::Range;

use hardtack_manifest::{Content, DiskRole, Guest, Payload};
use hardtack_mmu::Arena;
use hardtack_platform::internal::say_as;
use hardtack_platform::say;
use hardtack_storage::fill::{self, Image};
use hardtack_storage::{BlockingDisk, Found, Geometry, Grant, IO_CHUNK, Why, variables};
use hardtack_types::{Instant, Severity};
use hardtack_vdev::flash;

use super::drives::{Drives, WantedDisk};
use crate::plan::BootPlan;

fn refuse(guest: &Guest, wanted: &WantedDisk, why: Why) {
    say_as(
        Severity::Error,
        format_args!("{} cannot have {}: {why}", guest.name, wanted.claim.target()),
    );
}

/// Whether guest `number` can have all its disks. It says why not for each that it cannot.
pub fn has_all_disks(number: usize, guest: &Guest, all: &[WantedDisk]) -> bool {
    let mut has_all = true;
    for wanted in all.iter().filter(|wanted| wanted.guest == number) {
        let mut others = all.iter().filter(|other| !core::ptr::eq(*other, wanted));
        let clashes = others.any(|other| wanted.claim.clashes_with(&other.claim));
        let clash = clashes.then_some("it is given twice, and not `read_only` both times");
        if let Some(why) = wanted.claim.found().err().or(clash) {
            refuse(guest, wanted, why);
            has_all = false;
        }
    }
    has_all
}

/// A disk that is ready for its guest.
#[derive(Clone, Copy)]
pub struct Granted {
    pub guest: usize,
    /// Its place among the guest's disks.
    pub index: usize,
    pub drive: usize,
    pub grant: Grant,
    /// What its bounce buffer starts with: any saved UEFI variables.
    pub preload: &'static [u8],
}

/// Prepares one disk.
pub fn grant(
    wanted: &WantedDisk,
    drives: &mut Drives,
    plan: &BootPlan,
    clock: &dyn Fn() -> Instant,
    buffer: &mut [u8; IO_CHUNK],
    scratch: &mut Arena,
) -> Option<Granted> {
    let (Found { drive, disk, bytes }, guest) =
        (wanted.claim.found().ok()?, plan.guests.get(wanted.guest)?);
    let (config, start) = (guest.disks.get(wanted.index)?, bytes.start);
    let blocking = &mut drives.get_mut(drive)?.scheduler.blocking(disk, clock);
    let mut preload: &mut [u8] = &mut [];
    let size = if cfg!(feature = "firmware") && guest.role_of(config) == DiskRole::Variables {
        preload = scratch.pages(config.len.saturating_add(flash::BLOCK as u64)).ok()?;
        variables::load(blocking, bytes.clone(), preload, buffer)
            .map(|()| bytes.end.saturating_sub(start))
    } else if wanted.claim.target().is_whole() {
        Ok(disk.shape.size)
    } else {
        prepare(blocking, bytes, guest, wanted, config, &plan.payload, buffer)
    };
    let size = size.inspect_err(|why| refuse(guest, wanted, why)).ok()?;
    let read_only = disk.shape.read_only || config.read_only;
    let grant = Grant { disk, start, shape: Geometry { size, read_only, ..disk.shape } };
    Some(Granted { guest: wanted.guest, index: wanted.index, drive, grant, preload })
}

/// Fills a partition if that is due, and returns how much of it is the guest's.
fn prepare(
    disk: &mut BlockingDisk,
    bytes: Range<u64>,
    guest: &Guest,
    wanted: &WantedDisk,
    config: &hardtack_manifest::Disk,
    payload: &Payload,
    buffer: &mut [u8; IO_CHUNK],
) -> Result<u64, Why> {
    const DAMAGED: Why = "its image has been damaged in RAM: reset the machine";
    let (name, target) = (&guest.name, wanted.claim.target());
    let section = payload.section(config.section).map_err(|_| DAMAGED)?;
    let is_filled_now = Cell::new(false);
    let image = Image {
        len: config.len,
        kernel: config.kernel,
        unpack: &|index, into| {
            Ok(section.read_chunk(index, into).map_err(|_| DAMAGED)? == Content::Present)
        },
        announce: &|| {
            is_filled_now.set(true);
            say(format_args!("{name}: filling {target}"));
        },
    };
    let ready = fill::prepare(disk, bytes, (config.len != 0).then_some(&image), buffer)?;
    if config.len != 0 && !is_filled_now.get() {
        let origin =
            if ready.kernel.is_some() { "an earlier boot filled it" } else { "it has data" };
        say(format_args!(
            "{name}: {target} is not blank ({origin}), so it is used as it is, not its `image`"
        ));
    }
    // A guest with firmware has no kernel but its disk's own.
    let is_other = |kernel| kernel != config.kernel && config.kernel != 0;
    if wanted.index == 0 && ready.kernel.is_some_and(is_other) {
        say_as(
            Severity::Warning,
            format_args!(
                "{name}: {target} was filled for another kernel, and may lack this one's modules"
            ),
        );
    }
    Ok(ready.size)
}
