//! Plans a guest whose disk's own loader starts it, and decides when a guest needs that.

use hardtack_manifest::{DiskRole, Firmware, limit};

use super::files::Files;
use super::guest::{self, Disk, Guest};
use crate::discover::Volumes;
use crate::error::Spanned;
use crate::firmware::rom::{MIN_UEFI_MEMORY, Rom};
use crate::initrd::Listing;
use crate::provision::guest_os::GuestOs;
use crate::{BootInfo, Error, Result, config, ssh};

/// `images` has the volumes of each of the guest's `disks`.
pub fn plan(
    mut guest: config::Guest,
    rom: &Rom,
    images: &[Option<Volumes>],
    files: &mut Files,
) -> Result<Guest> {
    if images.is_empty() && guest.pci.functions.is_empty() {
        let cause = format!("{} has no disk for its firmware to boot", guest.name());
        return Err(guest.span.error(cause, "add disks = \"IMAGE\", or a `partition`"));
    }
    warn_if_nothing_boots(&guest, rom.kind, images);
    GuestOs::Disks(images.iter().flatten().collect())
        .check_and_add_seed(&mut guest, &Listing::default());
    let keys = ssh::authorized_keys(&guest.ssh_keys, |path| files.open(path))?;
    let mut disks = guest::disks(&guest, images, None, &keys, files)?;
    let mut roles = Vec::new();
    for (disk, image) in disks.iter_mut().zip(images) {
        let is_disc = disk.target.is_none() && image.as_ref().is_some_and(Volumes::is_cd_rom);
        if is_disc {
            (disk.read_only, disk.overlay, disk.keep_changes) = (true, 0, false);
        }
        let role = if is_disc { DiskRole::CdRom } else { DiskRole::Block };
        disk.kernel = role as u64;
        roles.push(role);
    }
    disks.extend(variables(&guest, rom, disks.len())?);
    let boot = rom.plan(&guest, &roles, &guest::credentials(&guest, &keys, files)?)?;
    let info = BootInfo {
        guest: guest.name().into(),
        firmware: Some(rom.file.origin.clone()),
        seed_disk: guest.provision.user_data.is_some(),
        ..BootInfo::default()
    };
    Ok(Guest { settings: guest.settings, span: guest.span, boot, disks, info })
}

/// Plans a guest whose kernel cannot be taken from its disks, for the reason `why`. That is the
/// error, unless firmware can boot them.
pub fn fall_back(
    guest: config::Guest,
    why: Error,
    images: &[Option<Volumes>],
    files: &mut Files,
) -> Result<Guest> {
    let needs_initrd = guest.initrds.is_some() || !guest.provision.files.is_empty();
    let Some(kind) = choose(&guest, images).filter(|_| !why.is_io && !needs_initrd) else {
        return Err(why);
    };
    let (name, span) = (key_of(kind), guest.span.clone());
    let stock = config::firmware::Firmware::Stock(Spanned { value: name, span });
    let rom = files.firmware(&stock, guest.name())?;
    guest.span.warn(
        format!("{} will boot by firmware = \"{name}\", as {}", guest.name(), why.cause()),
        format!("add firmware = \"{name}\" to agree; or {}", why.remedy()),
    );
    if !guest.cmdline.value.is_empty() {
        let cause = format!(
            "{} will not get its `cmdline`: its disk's loader has the options",
            guest.name()
        );
        guest.cmdline.span.warn(cause, "put them in that loader's menu, and remove `cmdline`");
    }
    plan(guest, &rom, images, files)
}

/// The firmware for the first disk that has a loader.
fn choose(guest: &config::Guest, images: &[Option<Volumes>]) -> Option<Firmware> {
    let mut kinds = [Firmware::Uefi, Firmware::Bios];
    if guest.settings.memory < MIN_UEFI_MEMORY {
        kinds.reverse();
    }
    let of = |image: &Volumes| kinds.into_iter().find(|&kind| image.boots_by(kind));
    // What is on the machine's own disks cannot be seen. With options, a kernel was meant.
    let is_unseen = images.iter().any(Option::is_none) && guest.cmdline.value.is_empty();
    images.iter().flatten().find_map(of).or(is_unseen.then_some(Firmware::Uefi))
}

fn key_of(kind: Firmware) -> &'static str {
    if kind == Firmware::Uefi { "uefi" } else { "bios" }
}

/// This is no error, as a boot entry or UEFI's shell may yet start something.
fn warn_if_nothing_boots(guest: &config::Guest, kind: Firmware, images: &[Option<Volumes>]) {
    let any_boots_by = |kind| images.iter().flatten().any(|image| image.boots_by(kind));
    if any_boots_by(kind) || images.iter().any(Option::is_none) || images.is_empty() {
        return;
    }
    let (lacks, other) = match kind {
        Firmware::Uefi => (r"\EFI\BOOT\BOOTX64.EFI on a FAT volume", Firmware::Bios),
        Firmware::Bios => ("boot code in its first sector, or El Torito's", Firmware::Uefi),
    };
    let remedy = match any_boots_by(other) {
        true => format!("write firmware = \"{}\", for which there is a loader", key_of(other)),
        false => "use a bootable disk image, or remove `firmware` and name a `kernel`".into(),
    };
    let cause = format!("{} has nothing to boot: none of its disks has {lacks}", guest.name());
    guest.span.warn(cause, remedy);
}

/// The partition of the guest's `uefi_variables`, which follows its `others` disks in the manifest.
fn variables(guest: &config::Guest, rom: &Rom, others: usize) -> Result<Option<Disk>> {
    let Some(Spanned { value: target, span }) = &guest.uefi_variables else { return Ok(None) };
    let Some(flash) = rom.flash() else {
        let cause = format!("the firmware of {} has no store of UEFI variables", guest.name());
        let remedy = "write firmware = \"uefi\", or name OVMF's variables and code in one file";
        return Err(span.error(cause, remedy));
    };
    if others == limit::DISKS {
        let cause = format!("`uefi_variables` counts as one more disk, and the limit is {others}");
        return Err(span.error(cause, "remove one of `disks`"));
    }
    Ok(Some(Disk {
        content: Spanned { value: flash, span: span.clone() },
        read_only: false,
        overlay: 0,
        keep_changes: false,
        target: Some(*target),
        kernel: DiskRole::Variables as u64,
    }))
}
