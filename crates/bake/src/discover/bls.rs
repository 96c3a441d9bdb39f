//! The Boot Loader Specification's entries, and the one among them that systemd-boot starts
//! (`boot_entry_compare` and `config_select_default_entry` in systemd's `src/boot/boot.c`).

use std::cmp::Reverse;

use glob::Pattern;
use uapi_version::Version;

use super::uki::Uki;
use super::volume::{Volume, Volumes};
use super::{Entry, Location, keys_and_values};
use crate::Result;

/// A Type #1 entry: a file in `loader/entries`.
pub struct EntryFile {
    pub file_name: String,
    text: String,
}

impl EntryFile {
    pub fn all_in(volume: &Volume, folder: &str) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for file_name in volume.list(folder)? {
            if file_name.to_lowercase().ends_with(".conf") {
                let text = volume.text(&format!("{folder}/{file_name}"))?;
                all.extend(text.map(|text| Self { file_name, text }));
            }
        }
        Ok(all)
    }

    pub fn values<'a>(&'a self, key: &str) -> Vec<&'a str> {
        keys_and_values(&self.text).filter(|pair| pair.0 == key).map(|pair| pair.1).collect()
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.values(key).pop()
    }

    /// Whether it uses GRUB's variables, as Red Hat's entries do.
    pub fn has_variables(&self) -> bool {
        ["options", "initrd"].iter().flat_map(|key| self.values(key)).any(|v| v.contains('$'))
    }
}

/// One line of systemd-boot's menu.
struct MenuItem<'a> {
    /// Its file's name in lower case, without a boot counter.
    id: String,
    /// The boot counter: tries left, and tries made.
    counter: Option<(u64, u64)>,
    /// Its sort key, machine ID and version.
    order: Option<(String, String, Version)>,
    entry: Entry<'a>,
}

impl<'a> MenuItem<'a> {
    fn new(file_name: &str, order: Option<[&str; 3]>, entry: Entry<'a>) -> Self {
        let name = file_name.to_lowercase();
        let counted = || {
            let (stem, extension) = name.rsplit_once('.')?;
            let (stem, counter) = stem.rsplit_once('+')?;
            let (left, made) = counter.split_once('-').unwrap_or((counter, "0"));
            Some((format!("{stem}.{extension}"), Some((left.parse().ok()?, made.parse().ok()?))))
        };
        let (id, counter) = counted().unwrap_or_else(|| (name.clone(), None));
        let order =
            order.map(|[key, machine, version]| (key.into(), machine.into(), version.into()));
        Self { id, counter, order, entry }
    }

    /// The sort key of the menu. Lower comes first.
    fn rank(&self) -> impl Ord + use<> {
        let is_bad = matches!(self.counter, Some((0, _)));
        let order =
            self.order.clone().map(|(key, machine, version)| (key, machine, Reverse(version)));
        let counter = self.counter.map(|(left, made)| (Reverse(left), made));
        (is_bad, order.is_none(), order, Reverse(Version::from(self.id.as_str())), counter)
    }
}

/// Whether firmware would start systemd-boot: it is installed, and GRUB is not the default loader.
pub fn is_systemd_boot(volumes: &Volumes) -> bool {
    let has = |paths: [&str; 2]| {
        let folders = volumes.boot_folders();
        folders
            .flat_map(|f| paths.map(|path| (f, path)))
            .any(|((v, boot), path)| v.has(&format!("{boot}/{path}")))
    };
    has(["loader/loader.conf", "EFI/systemd"])
        && !has(["EFI/BOOT/grubx64.efi", "EFI/BOOT/grub.cfg"])
}

/// The default among the entries and unified kernel images of all volumes.
pub fn default_entry(volumes: &Volumes) -> Result<Option<Entry<'_>>> {
    let mut items = Vec::new();
    let mut pattern = None;
    for (volume, boot) in volumes.boot_folders() {
        let settings = volume.text(&format!("{boot}/loader/loader.conf"))?.unwrap_or_default();
        let default = keys_and_values(&settings).filter(|pair| pair.0 == "default").last();
        pattern = pattern.or(default.map(|pair| pair.1.trim_matches(['"', '\'']).to_lowercase()));
        let entry_files = EntryFile::all_in(volume, &format!("{boot}/loader/entries"))?;
        items.extend(
            entry_files.iter().filter_map(|entry_file| menu_item(entry_file, volume, boot)),
        );
        items.extend(unified_images(volume, boot)?);
    }
    items.sort_by_cached_key(MenuItem::rank);
    if is_systemd_boot(volumes) {
        // systemd-boot leaves out an entry whose kernel is missing.
        items.retain(|item| item.entry.kernel.find(volumes).is_some());
    } else {
        // The loader that reads these entries is unknown, so only avoid the rescue ones.
        items.sort_by_key(|item| super::is_rescue(&item.id));
    }

    // `@saved` is in an EFI variable, which a new machine does not have.
    let pattern = pattern.filter(|pattern| pattern != "@saved");
    let find = |pattern: &str| {
        let pattern = Pattern::new(pattern).ok()?;
        items.iter().position(|item| pattern.matches(&item.id))
    };
    // Older versions of systemd-boot have no extension in an entry's ID.
    let chosen = pattern.as_ref().map(|p| find(p).or_else(|| find(&format!("{p}.conf"))));
    if let (Some(pattern), Some(None), false) = (&pattern, chosen, items.is_empty()) {
        super::warn_missing_default(volumes, pattern, "loader.conf");
    }
    Ok(items.into_iter().nth(chosen.flatten().unwrap_or(0)).map(|item| item.entry))
}

fn menu_item<'a>(entry_file: &EntryFile, volume: &'a Volume, boot: &str) -> Option<MenuItem<'a>> {
    let is_foreign =
        entry_file.value("architecture").is_some_and(|a| !a.eq_ignore_ascii_case("x64"));
    if is_foreign || entry_file.file_name.starts_with("auto-") {
        return None;
    }
    let location = |path: &str| Location::new(volume, boot, &path.replace('\\', "/"));
    let kernel = ["linux", "uki", "efi"].iter().find_map(|key| entry_file.value(key))?;
    let options = entry_file.values("options").join(" ");
    // Linux's EFI stub loads the initrds that `initrd=` options name.
    let for_stub = options.split_whitespace().filter_map(|word| word.strip_prefix("initrd="));
    let initrds = entry_file.values("initrd").into_iter().flat_map(str::split_whitespace);
    let path = format!("{boot}/loader/entries/{}", entry_file.file_name);
    let entry = Entry {
        name: Some(Entry::name(entry_file.value("title"), &volume.locate(&path))),
        initrds: initrds.chain(for_stub).map(location).collect(),
        options: crate::cmdline::without(&options, "initrd"),
        ..Entry::of(location(kernel))
    };
    let text = |key| entry_file.value(key).unwrap_or_default();
    let order = entry_file.value("sort-key").map(|key| [key, text("machine-id"), text("version")]);
    Some(MenuItem::new(&entry_file.file_name, order, entry))
}

fn unified_images<'a>(volume: &'a Volume, boot: &str) -> Result<Vec<MenuItem<'a>>> {
    let folder = format!("{boot}/EFI/Linux");
    let mut items = Vec::new();
    for name in volume.list(&folder)?.iter().filter(|name| name.to_lowercase().ends_with(".efi")) {
        let path = format!("{folder}/{name}");
        let uki = volume.extract(&path)?.as_ref().and_then(Uki::open);
        let Some(uki) = uki.filter(Uki::has_kernel) else { continue };
        let release = uki.text(".osrel")?;
        let field = |key: &&str| {
            let value = release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            value.map(|value| value.trim().trim_matches(['"', '\'']))
        };
        let first_of = |keys: &[&str]| keys.iter().find_map(field);
        let version = first_of(&["IMAGE_VERSION", "VERSION", "VERSION_ID", "BUILD_ID"]);
        let order = first_of(&["IMAGE_ID", "ID"]).map(|key| [key, "", version.unwrap_or_default()]);
        let title = Entry::name(
            first_of(&["PRETTY_NAME", "IMAGE_ID", "NAME", "ID"]),
            &volume.locate(&path),
        );
        let entry = Entry { name: Some(title), ..Entry::of(Location::new(volume, boot, &path)) };
        items.push(MenuItem::new(name, order, entry));
    }
    Ok(items)
}
