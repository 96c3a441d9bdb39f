//! The entry that GRUB starts when nobody presses a key (its `grub-core/normal/menu.c`).
//!
//! No script is run. One pass over `grub.cfg` and the files that it includes notes assignments and
//! menu entries, and decides tests of strings and files. What any other command, a function or a
//! loop would decide is *unknown*, and so is all that depends on that. If the choice of entry, its
//! kernel or its options are unknown, the disk is refused.

mod blscfg;
mod condition;
mod devices;
mod reader;
mod syntax;
mod variables;

use std::mem;

use super::bls::EntryFile;
use super::volume::{Volume, Volumes};
use super::{BOOT, Entry, Location};
use crate::Result;
use reader::{MenuItem, Reader};
use variables::unknown_cause;

const FOLDERS: [&str; 2] = ["grub", "grub2"];
/// What Red Hat's `grub.cfg` comes down to, for a disk that has its entries but not that file.
const BLS_ONLY: &str = "load_env; set default=\"$saved_entry\"; blscfg";
const MAX_SUBMENUS: usize = 16;

/// The default entry of the first `grub.cfg` that has entries. Those on the ESP come first, as
/// firmware starts them.
pub fn default_entry(volumes: &Volumes) -> Result<Option<Entry<'_>>> {
    let mut install_dirs = Vec::new();
    for (volume, boot) in volumes.boot_folders() {
        install_dirs.extend(FOLDERS.map(|name| (volume, format!("{boot}/{name}"))));
        let vendors = volume.list(&format!("{boot}/EFI"))?;
        install_dirs.extend(vendors.iter().map(|vendor| (volume, format!("{boot}/EFI/{vendor}"))));
    }
    install_dirs.sort_by_key(|(volume, folder)| !(volume.is_fat() && folder.starts_with("/EFI")));
    for (volume, folder) in &install_dirs {
        let path = format!("{folder}/grub.cfg");
        let Some(text) = volume.text(&path)? else { continue };
        let reader = Reader::new(volumes, volume, folder, volume.locate(&path));
        if let Some(entry) = follow(reader, &text)? {
            return Ok(Some(entry));
        }
    }
    // With no grub.cfg, BLS entries are still GRUB's if the disk has a grubenv, or if they use
    // variables.
    let with_variables = install_dirs.iter().find(|(volume, folder)| {
        let path = format!("{folder}/grubenv");
        volume.has(&path) || volume.link(&path).is_some()
    });
    for (volume, boot) in volumes.boot_folders() {
        let entry_files = EntryFile::all_in(volume, &format!("{boot}/loader/entries"))?;
        if entry_files
            .iter()
            .any(|entry_file| with_variables.is_some() || entry_file.has_variables())
        {
            let (home, folder): (&Volume, &str) =
                with_variables.map_or((volume, boot), |(home, folder)| (home, folder));
            return follow(Reader::new(volumes, home, folder, home.locate(folder)), BLS_ONLY);
        }
    }
    Ok(None)
}

/// Reads a script, and then the default entry of its menu and of each submenu.
fn follow<'a>(mut reader: Reader<'a>, script: &str) -> Result<Option<Entry<'a>>> {
    reader.read_text(script)?;
    let mut titles = Vec::new();
    while !reader.menu.is_empty() && (reader.linux.is_empty() || !reader.has_ended) {
        if titles.len() == MAX_SUBMENUS {
            return Err(reader.undecidable("which entry", "submenus that never end"));
        }
        let item = take_default(&mut reader)?;
        reader.enter(&item)?;
        titles.push(item.title);
    }
    let title = Some(titles.join(">")).filter(|_| !titles.is_empty());
    let name = Entry::name(title.as_deref(), &reader.source);
    let Some((kernel, options)) = reader.linux.split_first() else {
        if title.is_none() {
            return Ok(None);
        }
        let cause = format!("starts {name}, which has no `linux` command");
        return Err(reader.devices.volumes.boot_error(&cause));
    };
    let location = |path: &String| {
        let (volume, path) = reader.devices.split(&reader.variables, path);
        match unknown_cause(path) {
            Some(cause) => Err(reader.undecidable("which files", cause)),
            None => Ok(Location::new(volume.unwrap_or(reader.devices.home), BOOT[0], path)),
        }
    };
    if let Some(cause) = options.iter().find_map(|option| unknown_cause(option)) {
        return Err(reader.undecidable("with which options", cause));
    }
    // Linux takes an option with a space in it in quotes.
    let quote = |word: &String| match word.contains(' ') && !word.contains('"') {
        true => format!("\"{word}\""),
        false => word.clone(),
    };
    Ok(Some(Entry {
        name: Some(name),
        kernel: location(kernel)?,
        initrds: reader.initrds.iter().map(location).collect::<Result<_>>()?,
        options: Vec::from_iter(options.iter().map(quote)).join(" "),
        missing_variables: reader.missing.clone(),
    }))
}

/// Empties the reader's menu, and returns its default item. In `default`, a `>` descends into a
/// submenu, and `>>` is a literal `>`.
fn take_default(reader: &mut Reader) -> Result<MenuItem> {
    let mut menu = mem::take(&mut reader.menu);
    let default = reader.variables.get("default");
    if let Some(cause) = unknown_cause(default) {
        return Err(reader.undecidable("which entry", cause));
    }
    let escaped = default.replace(">>", "\0");
    let (first, rest) = escaped.split_once('>').unwrap_or((&escaped, ""));
    let (first, rest) = (first.replace('\0', ">"), rest.replace('\0', ">>"));
    let number = first.trim().parse::<usize>().ok();
    let is_named = |item: &MenuItem| !first.is_empty() && (item.id == first || item.title == first);
    let found = number.or_else(|| menu.iter().position(is_named)).filter(|&at| at < menu.len());
    // A conditional entry changes the numbers of those after it.
    let deciding = match found {
        Some(index) if number.is_none() => &menu[index..=index],
        _ => &menu[..=found.unwrap_or(0)],
    };
    if let Some(cause) = deciding.iter().find_map(|item| item.depends_on.as_ref()) {
        return Err(reader.undecidable("which entry", cause));
    }
    if found.is_none() && !first.is_empty() {
        super::warn_missing_default(reader.devices.volumes, &first, &reader.source);
    }
    reader.variables.set("default", if found.is_some() { &rest } else { "" });
    Ok(menu.swap_remove(found.unwrap_or(0)))
}
