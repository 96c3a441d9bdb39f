//! The first thing that the loader's image does: count the boot, and enter another image if one is due.

use core::time::Duration;

use hardtack_boot::chainload::{self, FROM_SLOT};
use hardtack_cpu::ApicId;
use hardtack_manifest::seal::{CheckedImage, OwnFile, Seal};
use hardtack_manifest::{Payload, slots};
use hardtack_mmu::Arena;
use hardtack_platform::internal::{feed_watchdog, insist_on_reboot, say_as};
use hardtack_platform::{Machine, code_and_constants, fatal, say};
use hardtack_storage::update::{Entry, Slots, Standing};
use hardtack_storage::{Claim, Why};
use hardtack_types::Severity;
use hardtack_vmm::BuildError;

use crate::address_space::AddressSpaceBuilder;
use crate::plan::read_trailer;
use crate::services::block::drives::{self, WantedDisk, boot_time};

/// The chipset's watchdog allows a boot twice this, as drives can take half a minute to spin up.
const LEAST_TIMEOUT: Duration = Duration::from_secs(30);
/// No MSI reaches it, so drives that are probed for it are polled and take no vector.
const NO_CPU: ApicId = ApicId(u32::MAX);

/// The running image's file, if it is sealed.
pub fn own_file(machine: &Machine, payload: &Payload) -> Option<OwnFile<'static>> {
    let own = || OwnFile::new(code_and_constants(), machine.payload, payload.tail_len());
    (payload.tail_len() != 0).then(own)?
}

/// The claim on the partition.
pub fn wanted() -> Option<WantedDisk> {
    let ([guest, index], claim) =
        (slots::PLACE.map(usize::from), Claim::new(slots::target()?, false));
    Some(WantedDisk { guest, index, claim, least: 0 })
}

/// Whether another image has entered this one, and whether it did so for a trial.
pub fn was_entered(machine: &Machine) -> Option<bool> {
    FROM_SLOT.iter().position(|word| machine.has_option(word)).map(|index| index != 0)
}

/// Returns if this image is the one to run.
#[inline(never)]
pub fn choose_image(machine: &mut Machine, payload: &Payload) {
    let Some(own) = own_file(machine, payload) else {
        if payload.tail_len() != 0 && payload.verify().is_ok() {
            fatal(format_args!("the image is truncated, as it lacks its seal: copy it again"));
        }
        return;
    };
    let (image, seal, is_on_trial) = match was_entered(machine) {
        Some(is_on_trial) => (None, *own.seal, is_on_trial),
        None if machine.has_option("no-slots") => return,
        // A failure here recurs later in the boot, which reports it.
        None => consult_slots(machine, payload, own.seal)
            .ok()
            .flatten()
            .unwrap_or((None, *own.seal, false)),
    };
    if is_on_trial && seal.watchdog != 0 && !machine.has_option("no-watchdog") {
        machine.guard_boot(Duration::from_secs(seal.watchdog.get().into()).max(LEAST_TIMEOUT));
    }
    insist_on_reboot(is_on_trial && !machine.has_option("stay-on"));
    if let Some(image) = image {
        say(format_args!("update: entering {seal}"));
        chainload::enter(&image, is_on_trial, None);
    }
}

/// Any other image to run, the seal of the one to run, and whether that is on trial.
type Choice = (Option<CheckedImage>, Seal, bool);

fn consult_slots(
    machine: &Machine,
    payload: &Payload,
    own: &Seal,
) -> Result<Option<Choice>, BuildError> {
    let (trailer, arena) =
        (read_trailer(payload, &machine.pool)?.0, &mut Arena::new(&machine.pool));
    let Some(own_claim) = wanted().filter(|_| trailer.has_slots()) else { return Ok(None) };
    // The guests' claims show which disks they can write.
    let guests = &*arena.collect(payload.guests().take(payload.guest_count()))?;
    let others =
        guests.iter().enumerate().flat_map(|(index, guest)| drives::wanted_by(index, guest));
    let count = others.clone().count();
    let claims = arena.collect([own_claim].into_iter().chain(others.take(count)))?;
    let (io, copies) = (&mut AddressSpaceBuilder::new(machine)?, arena.zeroed()?);
    let (mut drives, ..) = drives::scan(machine, io, NO_CPU, claims, &trailer.pci, |_, _| ())?;
    machine.pool.prefer(core::iter::empty());
    let clock = &|| boot_time(machine);
    let choice = claims.first().and_then(|it| it.claim.found().ok()).and_then(|found| {
        let disk = &mut drives.get_mut(found.drive)?.scheduler.blocking(found.disk, clock);
        let mut slots = Slots::open(disk, found.bytes, copies).ok()?;
        let report = &mut |seal: &Seal, why| {
            say_as(Severity::Error, format_args!("update: {seal} cannot be entered: {why}"));
        };
        let chosen = slots.choose(own, &mut |slots, entry| load(machine, slots, entry), report);
        let (image, seal) = chosen.map_or((None, *own), |(image, seal)| (Some(image), seal));
        Some((image, seal, matches!(slots.record.standing(&seal), Standing::OnTrial(_))))
    });
    drives.iter_mut().for_each(|drive| _ = drive.scheduler.close(clock));
    Ok(choice)
}

fn load(machine: &Machine, slots: &mut Slots, entry: &Entry) -> Result<(CheckedImage, Seal), Why> {
    let file = chainload::allocate(&machine.pool, entry.seal.len.get());
    let file = file.map_err(|_| "it does not fit in RAM beside the loader's image: add RAM")?;
    slots.read(entry, file)?;
    let image = CheckedImage::new(file, &entry.seal, &feed_watchdog);
    Ok((image.ok_or("its slot is damaged: check the disk, and send it again")?, entry.seal))
}
