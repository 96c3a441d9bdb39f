//! Finding what a disk's own boot loader would start, without mounting anything.

mod iso;
mod menu;
mod partitions;
mod uki;
mod volume;

use std::cmp::Reverse;

use crate::input::Input;
use crate::{Result, config};
use menu::Entry;
use volume::Volume;

/// Where `/boot` is: a folder of the root, or a partition of its own.
const BOOT: [&str; 2] = ["/boot", ""];
const GRUB: [&str; 2] = ["grub", "grub2"];
const SYSLINUX: [&str; 5] = [
    "extlinux.conf",
    "extlinux/extlinux.conf",
    "syslinux.cfg",
    "syslinux/syslinux.cfg",
    "isolinux/isolinux.cfg",
];

pub struct Found {
    pub kernel: Input,
    pub initrds: Vec<Input>,
    pub options: String,
}

/// The kernel on the first of a guest's raw `disks` that has one.
pub fn kernel(guest: &config::Guest, disks: &[Option<Input>]) -> Result<Found> {
    let mut seen = Vec::new();
    for (disk, letter) in
        disks.iter().zip('a'..).filter_map(|(disk, letter)| Some((disk.as_ref()?, letter)))
    {
        let mut volumes = Vec::new();
        for partition in partitions::of(disk)? {
            let name = match partition.number {
                None => disk.name(),
                Some(number) => format!("partition {number} of {}", disk.name()),
            };
            match Volume::open(disk, &partition) {
                Ok(volume) => {
                    seen.push(format!("{name} is {}, and has none", volume.format()));
                    volumes.push(volume);
                }
                Err(what) => seen.push(format!("{name} is {what}")),
            }
        }
        if let Some(mut found) = (Search { volumes: &volumes, letter }).run()? {
            // The disk's consoles are those of another machine.
            let words = found.options.split_whitespace();
            found.options = Vec::from_iter(words.filter(|w| !w.starts_with("console="))).join(" ");
            return Ok(found);
        }
    }
    let mut cause = format!("{} has no `kernel`", guest.name());
    if !seen.is_empty() {
        cause = format!("{cause}, and none was found on its disks: {}", seen.join("; "));
    }
    Err(guest.place.error(cause, "add kernel = \"FILE\", or a disk that has one"))
}

/// A look through the volumes of the disk that Linux calls `vd` and `letter`.
struct Search<'a> {
    volumes: &'a [Volume<'a>],
    letter: char,
}

impl Search<'_> {
    fn run(&self) -> Result<Option<Found>> {
        let ways = [Self::bls, Self::grub, Self::syslinux, Self::unified, Self::bare];
        for way in ways {
            for (volume, boot) in self.volumes.iter().flat_map(|v| BOOT.map(|boot| (v, boot))) {
                if let Some(found) = way(self, volume, boot)? {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// The Boot Loader Specification's entries.
    fn bls(&self, volume: &Volume, boot: &str) -> Result<Option<Found>> {
        let (folder, variables) = (format!("{boot}/loader/entries"), grubenv(volume, boot)?);
        for name in newest_first(volume.list(&folder), "", ".conf") {
            let text = volume.text(&format!("{folder}/{name}"))?;
            if let Some(entry) = menu::bls(&text, &variables) {
                return self.load(volume, boot, entry).map(Some);
            }
        }
        Ok(None)
    }

    fn grub(&self, volume: &Volume, boot: &str) -> Result<Option<Found>> {
        for folder in GRUB.into_iter().chain(["EFI/BOOT"]) {
            let text = volume.text(&format!("{boot}/{folder}/grub.cfg"))?;
            if let Some(entry) = menu::grub(&text, grubenv(volume, boot)?) {
                return self.load(volume, boot, entry).map(Some);
            }
        }
        Ok(None)
    }

    fn syslinux(&self, volume: &Volume, boot: &str) -> Result<Option<Found>> {
        for path in SYSLINUX.map(|name| format!("{boot}/{name}")) {
            if let Some(entry) = menu::syslinux(&volume.text(&path)?) {
                let (folder, _) = path.rsplit_once('/').unwrap_or_default();
                return self.load(volume, folder, entry).map(Some);
            }
        }
        Ok(None)
    }

    fn unified(&self, volume: &Volume, boot: &str) -> Result<Option<Found>> {
        for folder in ["Linux", "BOOT"].map(|name| format!("{boot}/EFI/{name}")) {
            for name in newest_first(volume.list(&folder), "", ".efi") {
                let file = volume.extract(&format!("{folder}/{name}"))?;
                if let Some(found) = file.as_ref().map(uki::split).transpose()?.flatten() {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// A kernel that no menu names, with the initrd of its version and the volume that has `/etc`.
    fn bare(&self, volume: &Volume, boot: &str) -> Result<Option<Found>> {
        let names = volume.list(boot);
        let Some(kernel) = newest_first(names.clone(), "vmlinuz", "").into_iter().next() else {
            return Ok(None);
        };
        let version = &kernel["vmlinuz".len()..];
        let initrds = ["initrd.img#", "initrd#", "initramfs#.img", "initramfs#"];
        let initrd = initrds.iter().map(|n| n.replace('#', version)).find(|n| names.contains(n));
        let root = self.volumes.iter().find(|volume| !volume.list("/etc").is_empty());
        let options = root.map_or(String::new(), |root| {
            let number = root.number.map_or(String::new(), |number| number.to_string());
            format!("root=/dev/vd{}{number}", self.letter)
        });
        let entry = Entry { kernel, initrds: Vec::from_iter(initrd), options };
        self.load(volume, boot, entry).map(Some)
    }

    /// A menu in `folder` of `home` may name files on any volume, and may count from `/boot`.
    fn load(&self, home: &Volume, folder: &str, entry: Entry) -> Result<Found> {
        let extract = |path: &String| {
            let relative = format!("{folder}/{}", path.trim_start_matches('/'));
            let paths = if path.starts_with('/') { vec![path, &relative] } else { vec![&relative] };
            for volume in [home].into_iter().chain(self.volumes) {
                for path in &paths {
                    if let Some(file) = volume.extract(path)? {
                        return Ok(file);
                    }
                }
            }
            let cause = format!("boots {path}, which is on none of its ext, FAT or ISO volumes");
            Err(home.disk.error(&cause, "name the guest's `kernel` and `initrd` yourself"))
        };
        Ok(Found {
            kernel: extract(&entry.kernel)?,
            initrds: entry.initrds.iter().map(extract).collect::<Result<_>>()?,
            options: entry.options,
        })
    }
}

fn grubenv(volume: &Volume, boot: &str) -> Result<menu::Variables> {
    let texts = GRUB.iter().map(|folder| volume.text(&format!("{boot}/{folder}/grubenv")));
    Ok(menu::grubenv(&texts.collect::<Result<Vec<_>>>()?.join("\n")))
}

/// The names with this start and end, by the numbers in them. Rescue kernels come last.
fn newest_first(mut names: Vec<String>, start: &str, end: &str) -> Vec<String> {
    names.retain(|name| name.starts_with(start) && name.to_lowercase().ends_with(end));
    names.sort_by_cached_key(|name| {
        let numbers = name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u64>);
        let spare = ["rescue", "fallback"].iter().any(|word| name.contains(word));
        (spare, Reverse(Vec::from_iter(numbers)), name.clone())
    });
    names
}
