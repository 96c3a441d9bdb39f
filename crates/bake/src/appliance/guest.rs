//! Plans one guest: from its keys to the contents of its RAM and disks.

use std::fs;

use hardtack_manifest as manifest;

use super::files::Files;
use super::{driver_guest, firmware, root, updates};
use crate::boot::{self, BootState, PowerOnState, Vmlinux};
use crate::config::pci;
use crate::content::Content;
use crate::discover::{self, BootFiles, Volumes};
use crate::error::{SourceSpan, Spanned};
use crate::file_kind::FileKind;
use crate::initrd::Initrd;
use crate::input::InputFile;
use crate::needs::FILL_RECORD;
use crate::provision::guest_os::GuestOs;
use crate::source::Recipe;
use crate::{BootInfo, Error, Result, cmdline, config, container, disk, provision, ssh};

/// A guest that is ready to be packed.
pub struct Guest {
    pub settings: manifest::Guest,
    pub span: SourceSpan,
    pub boot: PowerOnState,
    pub disks: Vec<Disk>,
    pub info: BootInfo,
}

pub struct Disk {
    pub content: Spanned<Content>,
    pub read_only: bool,
    pub overlay: u64,
    pub keep_changes: bool,
    pub target: Option<manifest::Target>,
    /// The checksum of the guest's kernel if the disk has a `target`. With firmware, the disk's role.
    pub kernel: u64,
}

impl Guest {
    /// `image` is that of the guest's `container`.
    pub(super) fn load(
        mut guest: config::Guest,
        image: Option<&hardtack_oci::Image>,
        host: &manifest::Host,
        files: &mut Files,
    ) -> Result<Self> {
        let container = guest.container.take().zip(image);
        let container = container
            .map(|(keys, image)| container::Plan::new(&mut guest, &keys, image, host, files))
            .transpose()?;
        driver_guest::take_products(&mut guest, files)?;
        updates::take_products(&mut guest);
        let names_disks = guest.disks.is_some();
        if guest.kernel.is_none() {
            files.default_to_products(&mut guest);
        }
        if let Some(named) = &guest.firmware {
            if let Some(kernel) = guest.kernel.as_ref().filter(|_| !names_disks) {
                let cause =
                    "this recipe makes a kernel to be booted directly, which `firmware` would skip";
                let remedy = "remove `firmware`; or if the recipe's disk has a loader, add disks = \"source:disk\"";
                return Err(kernel.span.error(cause, remedy));
            }
            let (rom, images) = (files.firmware(named, guest.name())?, images(&guest, files)?);
            return firmware::plan(guest, &rom, &images, files);
        }
        let named = guest.kernel.as_ref().map(|kernel| files.open(kernel)).transpose()?;
        let images = images(&guest, files)?;
        let is_named = named.is_some();
        let found = named.map_or_else(|| discover::kernel(&guest, &images), BootFiles::in_file);
        let (is_linux, found) = match found.and_then(|it| Ok((boot::is_linux(&it.kernel)?, it))) {
            Err(why) if !is_named => return firmware::fall_back(guest, why, &images, files),
            found => found?,
        };
        let own_options = guest.cmdline.value.clone();
        let recipe_options = files.recipe.as_ref().and_then(Recipe::cmdline).unwrap_or_default();
        let options = cmdline::join(&recipe_options, &found.options);
        guest.cmdline.value = cmdline::join(&options, &guest.cmdline.value);

        let mut initrd = initrd(&guest, &found, is_linux, files)?;
        if let Some(container) = &container {
            if !is_linux {
                let remedy = "name a Linux kernel, or remove `kernel`";
                return Err(found.kernel.error("is not Linux, which a container needs", remedy));
            }
            initrd.add(&container.initrd, guest.settings.memory)?;
        } else if is_linux {
            match root::ensure_root(&mut guest, &found, &initrd, &images) {
                Err(why) if !is_named => {
                    guest.cmdline.value = own_options;
                    return firmware::fall_back(guest, why, &images, files);
                }
                checked => checked?,
            }
            GuestOs::of(&guest, &initrd, &images).check_and_add_seed(&mut guest, &initrd.listing);
        }
        if let Some(Spanned { span, .. }) = &guest.uefi_variables {
            let cause = format!("{} has no UEFI, as its kernel is booted directly", guest.name());
            return Err(span.error(cause, "add firmware = \"uefi\", or remove `uefi_variables`"));
        }
        let keys = ssh::authorized_keys(&guest.ssh_keys, |path| files.open(path))?;
        let credentials = credentials(&guest, &keys, files)?;
        let unpacked = Vmlinux::suits(&guest).then(|| files.vmlinux(&found.kernel)).flatten();
        let boot =
            BootState::plan(&guest, &found.kernel, unpacked.as_ref(), &initrd, &credentials)?;

        let mut disks = disks(&guest, &images, Some(&found.kernel), &keys, files)?;
        disks.extend(container.as_ref().map(|container| Disk::read_only(&container.root)));
        let (image, command) = container.map(|it| (it.digest, it.command)).unzip();
        let info = BootInfo {
            guest: guest.name().into(),
            firmware: None,
            image,
            command,
            entry: found.entry,
            kernel: Some(found.kernel.origin),
            initrds: initrd.files.into_iter().map(|file| file.origin).collect(),
            seed_disk: guest.provision.user_data.is_some(),
            cmdline: boot.cmdline.clone(),
        };
        Ok(Self { settings: guest.settings, span: guest.span, boot: boot.into(), disks, info })
    }
}

/// The volumes of each of the guest's `disks` that has an image.
fn images(guest: &config::Guest, files: &mut Files) -> Result<Vec<Option<Volumes>>> {
    guest.disks.iter().flatten().map(|disk| volumes(disk, files)).collect()
}

/// The guest's `disks`, and then its cloud-init seed if it has one.
pub(super) fn disks(
    guest: &config::Guest,
    images: &[Option<Volumes>],
    kernel: Option<&InputFile>,
    ssh_keys: &str,
    files: &mut Files,
) -> Result<Vec<Disk>> {
    let listed = guest.disks.iter().flatten();
    let kernel = match kernel.filter(|_| listed.clone().any(|disk| disk.target.is_some())) {
        Some(kernel) => {
            let bytes = fs::read(kernel.real_path()).map_err(Error::io("read", &kernel.path))?;
            manifest::checksum(&bytes)
        }
        None => 0,
    };
    let new = |(disk, image): (_, &Option<_>)| Disk::new(disk, image.as_ref(), guest, kernel);
    let mut disks = Vec::from_iter(listed.zip(images).map(new));
    if let Some(data) = &guest.provision.user_data {
        let seed = provision::seed_disk(guest.name(), &files.data(data)?, ssh_keys)?;
        disks.push(Disk::seed(seed, disks.len())?);
    }
    if let Some(extra) = disks.get(pci::MAX_DISKS).filter(|_| !guest.pci.functions.is_empty()) {
        let cause =
            format!("a guest with `pci` can have {} disks, with cloud-init's", pci::MAX_DISKS);
        return Err(extra.content.span.error(cause, "remove some of `disks`"));
    }
    Ok(disks)
}

/// Opens the image of `disk`, if it has one, checks that it is not truncated, and finds its
/// volumes.
fn volumes(disk: &config::Disk, files: &mut Files) -> Result<Option<Volumes>> {
    let Some(image) = &disk.image else { return Ok(None) };
    let raw = files.raw_disk(image)?;
    disk::length::check(&raw, disk.target.is_some())?;
    let least = (disk::content(&raw).len + FILL_RECORD).next_multiple_of(1 << 20);
    if let Some(Spanned { value: Some(size), span }) = disk.wish.as_ref().map(|wish| &wish.size)
        && size.next_multiple_of(1 << 20) < least
    {
        let cause = format!("{} and the record of its fill need more than that", image.value);
        return Err(span.error(cause, format!("make it at least \"{}M\"", least >> 20)));
    }
    Volumes::of(&raw).map(Some)
}

/// The initrds that the guest names, or else those that came with its kernel, and then its `files`.
fn initrd(
    guest: &config::Guest,
    found: &BootFiles,
    is_linux: bool,
    files: &mut Files,
) -> Result<Initrd> {
    let inputs = match &guest.initrds {
        Some(named) => named.iter().map(|initrd| files.open(initrd)).collect::<Result<_>>()?,
        None => found.initrds.clone(),
    };
    let memory = guest.settings.memory;
    let mut initrd =
        if is_linux { files.linux_initrd(inputs, memory)? } else { Initrd::modules(inputs) };
    let Some((_, first)) = guest.provision.files.first() else { return Ok(initrd) };

    let plain = initrd.files.iter().find(|file| file.kind == FileKind::FileSystem);
    if let Some(file) = initrd.file_system.as_ref().or(plain) {
        let cause = format!("{} is a file system, so `files` cannot be laid over it", file.name());
        return Err(first.span().error(cause, "use a cpio archive as the initrd"));
    }
    let for_root = initrd.listing.has_folder(provision::archive::HOOK_FOLDER);
    let archive = files.archive(&guest.provision.files, &initrd)?.finish(for_root, first.span())?;
    initrd.add(&archive.with_origin("the guest's `files`".into()), memory)?;
    Ok(initrd)
}

pub(super) fn credentials(
    guest: &config::Guest,
    keys: &str,
    files: &mut Files,
) -> Result<Vec<String>> {
    let named = guest.provision.credentials.iter();
    let named = named.map(|(name, data)| Ok((name.as_str(), files.data(data)?)));
    let room = Spanned { value: guest.provision.room, span: guest.span.clone() };
    provision::credentials(keys, &named.collect::<Result<Vec<_>>>()?, room)
}

impl Disk {
    /// `kernel` is the checksum of the guest's kernel.
    fn new(
        disk: &config::Disk,
        image: Option<&Volumes>,
        guest: &config::Guest,
        kernel: u64,
    ) -> Self {
        let config::Disk { read_only, keep_changes, .. } = *disk;
        let raw = image.map(|image| &image.disk);
        let content = Spanned {
            value: raw.map(disk::content).unwrap_or_default(),
            span: raw.map_or(&guest.span, |raw| &raw.span).clone(),
        };
        let target = disk.target.as_ref().map(|target| target.value);
        let (overlay, kernel) = match target {
            Some(_) => (0, kernel),
            None if read_only => (0, 0),
            None => (disk::overlay(content.value.len, disk.overlay), 0),
        };
        Self { content, read_only, overlay, keep_changes, target, kernel }
    }

    /// The cloud-init seed disk. `others` is the number of disks that the guest has already.
    fn seed(seed: InputFile, others: usize) -> Result<Self> {
        if others == manifest::limit::DISKS {
            let cause = format!("`user_data` is one more disk, and the limit is {others}");
            return Err(seed.span.error(cause, "remove one of `disks`"));
        }
        Ok(Self::read_only(&seed))
    }

    fn read_only(raw: &InputFile) -> Self {
        let content = Spanned { value: disk::content(raw), span: raw.span.clone() };
        Self { content, read_only: true, overlay: 0, keep_changes: false, target: None, kernel: 0 }
    }
}
