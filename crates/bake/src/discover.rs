//! Finding what a disk's own boot loader would start, without mounting anything.

mod bls;
pub mod ext;
mod grub;
mod iso;
mod loader;
pub mod partitions;
mod slice;
mod syslinux;
mod tree;
mod uki;
mod volume;

use std::cmp::Reverse;

use uapi_version::Version;

use crate::boot_info::printable;
use crate::file_kind::FileKind;
use crate::input::InputFile;
use crate::{Result, cmdline, config};
use uki::Uki;
use volume::Volume;
pub use volume::Volumes;

/// Where `/boot` is: a folder of the root, or a partition of its own.
const BOOT: [&str; 2] = ["/boot", ""];

/// A kernel, with the initrds and options that come with it.
pub struct BootFiles {
    pub kernel: InputFile,
    pub initrds: Vec<InputFile>,
    pub options: String,
    /// The name of the boot menu's entry that they came from.
    pub entry: Option<String>,
    /// The variables in that entry's options that nothing sets.
    pub missing_variables: Vec<String>,
    /// Whether the kernel came from a unified kernel image (UKI).
    pub is_unified: bool,
}

impl BootFiles {
    /// Takes `file` as the kernel. A unified kernel image is split into its kernel, initrds and
    /// options.
    pub fn in_file(file: InputFile) -> Result<Self> {
        let uki = Uki::open(&file).filter(|uki| file.kind != FileKind::BzImage && uki.has_kernel());
        let mut found = Self {
            kernel: file,
            initrds: Vec::new(),
            options: String::new(),
            entry: None,
            missing_variables: Vec::new(),
            is_unified: uki.is_some(),
        };
        if let Some(uki) = uki {
            found.kernel = uki.part(".linux")?.unwrap_or(found.kernel);
            found.initrds.extend([uki.part(".ucode")?, uki.part(".initrd")?].into_iter().flatten());
            found.options = without_consoles(&uki.text(".cmdline")?);
        }
        Ok(found)
    }
}

/// Drops every `console=`: a boot loader's options name the consoles of another machine.
fn without_consoles(options: &str) -> String {
    cmdline::without(&options.replace(char::is_control, " "), "console")
}

/// Finds the kernel on the first of a guest's `disks` that has one.
pub fn kernel(guest: &config::Guest, disks: &[Option<Volumes>]) -> Result<BootFiles> {
    let mut seen = Vec::new();
    for (volumes, letter) in disks.iter().zip('a'..) {
        let Some(volumes) = volumes else { continue };
        if let Some(entry) = default_entry(volumes, letter)? {
            return entry.load(volumes);
        }
        let has_none =
            |volume: &Volume| format!("{} is {}, and has none", volume.name, volume.format);
        seen.extend(volumes.readable.iter().map(has_none));
        seen.extend([&volumes.unreadable[..], &volumes.unknown].concat());
    }
    let mut cause = format!("{} has no `kernel`", guest.name());
    if !seen.is_empty() {
        cause = format!("{cause}, and none was found on its disks: {}", seen.join("; "));
    }
    Err(guest.span.error(cause, "add kernel = \"FILE\", or a disk that has one or a boot loader"))
}

/// The entry that would boot from the disk that Linux calls `/dev/vd<letter>`.
fn default_entry(volumes: &Volumes, letter: char) -> Result<Option<Entry<'_>>> {
    let loaders = match bls::is_systemd_boot(volumes) {
        true => [
            bls::default_entry,
            grub::default_entry,
            syslinux::default_entry,
            removable_media_entry,
        ],
        false => [
            grub::default_entry,
            syslinux::default_entry,
            bls::default_entry,
            removable_media_entry,
        ],
    };
    for loader in loaders {
        if let Some(entry) = loader(volumes)? {
            return Ok(Some(entry));
        }
    }
    newest_kernel(volumes, letter)
}

/// A unified kernel image in `/EFI/BOOT`, UEFI's path for removable media. `BOOTX64.EFI` is
/// preferred.
fn removable_media_entry(volumes: &Volumes) -> Result<Option<Entry<'_>>> {
    for (volume, boot) in volumes.boot_folders() {
        let folder = format!("{boot}/EFI/BOOT");
        let mut names = volume.list(&folder)?;
        names.retain(|name| name.to_lowercase().ends_with(".efi"));
        names.sort_by_key(|name| !name.eq_ignore_ascii_case("BOOTX64.EFI"));
        for name in names {
            let file = volume.extract(&format!("{folder}/{name}"))?;
            if file.as_ref().and_then(Uki::open).is_some_and(|uki| uki.has_kernel()) {
                return Ok(Some(Entry::of(Location::new(volume, &folder, &name))));
            }
        }
    }
    Ok(None)
}

/// The fallback without a menu: the newest kernel, the initrd of its version, and as root the
/// volume that has `/etc`.
fn newest_kernel(volumes: &Volumes, letter: char) -> Result<Option<Entry<'_>>> {
    for (volume, boot) in volumes.boot_folders() {
        let names = volume.list(boot)?;
        let versions = names.iter().filter_map(|name| name.strip_prefix("vmlinuz"));
        let rank = |v: &&str| {
            (is_rescue(v), !v.contains(|c: char| c.is_ascii_digit()), Reverse(Version::from(*v)))
        };
        let Some(version) = versions.min_by_key(rank) else { continue };
        let initrds = ["initrd.img#", "initrd#", "initramfs#.img", "initramfs#"];
        let initrd = initrds.iter().map(|n| n.replace('#', version)).find(|n| names.contains(n));
        let root = volumes.readable.iter().find(|volume| volume.has("/etc/"));
        let options = root.map_or(String::new(), |root| {
            let number = root.number.map_or(String::new(), |number| number.to_string());
            format!("root=/dev/vd{letter}{number}")
        });
        let location = |name: &str| Location::new(volume, boot, name);
        let initrds = Vec::from_iter(initrd.as_deref().map(location));
        let name = Some("none, as no menu was found: this is the newest kernel".into());
        return Ok(Some(Entry {
            name,
            initrds,
            options,
            ..Entry::of(location(&format!("vmlinuz{version}")))
        }));
    }
    Ok(None)
}

/// Whether `name` is that of a rescue, fallback or old kernel or entry.
fn is_rescue(name: &str) -> bool {
    ["rescue", "fallback", ".old"].iter().any(|word| name.contains(word))
}

/// Each line's first word, and the rest.
fn keys_and_values(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().map(str::trim).map(|line| {
        let (key, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        (key, value.trim())
    })
}

/// Warns that the `default` of a `menu` names no entry.
fn warn_missing_default(volumes: &Volumes, default: &str, menu: &str) {
    let cause = format!("has no entry {default:?}, the default of {menu}, so the first is taken");
    volumes.disk.warn(&cause, "check the entry below, and mend the menu if it is the wrong one");
}

/// A file that a menu in `folder` of `volume` names.
struct Location<'a> {
    volume: &'a Volume,
    folder: String,
    path: String,
}

impl<'a> Location<'a> {
    fn new(volume: &'a Volume, folder: &str, path: &str) -> Self {
        Self { volume, folder: folder.into(), path: path.into() }
    }

    /// Finds the file. It may be on another volume, and its path may be relative to the root or to
    /// the menu's folder.
    fn find<'v>(&self, volumes: &'v Volumes) -> Option<(&'v Volume, String)>
    where
        'a: 'v,
    {
        let mut paths = [self.path.clone(), format!("{}/{}", self.folder, self.path)];
        paths.rotate_left(usize::from(!self.path.starts_with('/')));
        let candidates =
            volumes.starting_at(self.volume).flat_map(|v| paths.clone().map(|path| (v, path)));
        candidates.into_iter().find(|(volume, path)| volume.has(path))
    }
}

/// A boot menu's entry: what a boot loader would load.
struct Entry<'a> {
    name: Option<String>,
    kernel: Location<'a>,
    initrds: Vec<Location<'a>>,
    options: String,
    missing_variables: Vec<String>,
}

impl<'a> Entry<'a> {
    fn of(kernel: Location<'a>) -> Self {
        Self {
            name: None,
            kernel,
            initrds: Vec::new(),
            options: String::new(),
            missing_variables: Vec::new(),
        }
    }

    fn name(title: Option<&str>, menu: &str) -> String {
        title.map_or_else(|| menu.into(), |title| format!("\"{}\" of {menu}", printable(title)))
    }

    fn load(self, volumes: &Volumes) -> Result<BootFiles> {
        let extract = |location: &Location| {
            let found = location.find(volumes);
            if let Some((volume, _)) = found.as_ref().filter(|(volume, _)| volume.needs_recovery) {
                let cause = format!(
                    "{} was not unmounted, and the builder, like a boot loader, does not replay its journal",
                    volume.name
                );
                volumes
                    .disk
                    .span
                    .warn(cause, "if its kernel or menu changed just before, run e2fsck on it");
            }
            let file = found.map(|(volume, path)| volume.extract(&path)).transpose()?.flatten();
            let path = &location.path;
            file.ok_or_else(|| {
                volumes.boot_error(&format!(
                    "boots {path}, which is on none of its ext, FAT or ISO volumes"
                ))
            })
        };
        let mut found = BootFiles::in_file(extract(&self.kernel)?)?;
        found.initrds.extend(self.initrds.iter().map(extract).collect::<Result<Vec<_>>>()?);
        // An entry's options replace those in a unified kernel image.
        if !self.options.trim().is_empty() {
            found.options = without_consoles(&self.options);
        }
        if let Some((volume, path)) = self.kernel.find(volumes).filter(|_| found.is_unified) {
            found.options = cmdline::join(&found.options, &options_of_addons(volume, &path)?);
        }
        Ok(BootFiles { entry: self.name, missing_variables: self.missing_variables, ..found })
    }
}

/// What `systemd-stub` adds to the options of the unified kernel image at `path`.
fn options_of_addons(volume: &Volume, path: &str) -> Result<String> {
    let mut options = String::new();
    for folder in ["/loader/addons".into(), format!("{path}.extra.d")] {
        for name in volume.list(&folder)?.iter().filter(|name| name.ends_with(".addon.efi")) {
            if let Some(addon) =
                volume.extract(&format!("{folder}/{name}"))?.as_ref().and_then(Uki::open)
            {
                options = cmdline::join(&options, &without_consoles(&addon.text(".cmdline")?));
            }
        }
    }
    Ok(options)
}
