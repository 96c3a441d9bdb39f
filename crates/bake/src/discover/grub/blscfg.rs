//! The entries that Red Hat's `blscfg` command adds to GRUB's menu.

use std::cmp::Reverse;

use rpm_version::Nevra;

use super::super::bls::EntryFile;
use super::super::volume::Volume;
use super::reader::MenuItem;
use crate::Result;

/// The entries in `folder`, the newest first.
pub fn entries(volume: &Volume, folder: &str) -> Result<Vec<MenuItem>> {
    let item = |entry_file: &EntryFile| {
        let (id, _) = entry_file.file_name.rsplit_once('.')?;
        let kernel = entry_file.value("linux")?;
        let options = Some(entry_file.values("options").join(" ")).filter(|all| !all.is_empty());
        let options = options.as_deref().unwrap_or("$default_kernelopts");
        let initrds = entry_file.values("initrd").join(" ");
        Some(MenuItem {
            title: entry_file.value("title").unwrap_or(kernel).into(),
            id: id.into(),
            source: volume.locate(&format!("{folder}/{}", entry_file.file_name)),
            body: vec![format!("linux {kernel} {options}"), format!("initrd {initrds}")],
            depends_on: None,
        })
    };
    let mut items = Vec::from_iter(EntryFile::all_in(volume, folder)?.iter().filter_map(item));
    items.sort_by_cached_key(|item| Reverse(package(&item.id)));
    Ok(items)
}

/// The sort key of an entry's ID, which is compared as the name, version and release of an RPM
/// package.
fn package(id: &str) -> Nevra<'static> {
    let mut parts = Vec::from_iter(id.rsplitn(3, '-'));
    parts.reverse();
    let part = |index: usize| parts.get(index).copied().unwrap_or_default().to_owned();
    Nevra::new(part(0), String::new(), part(1), part(2), String::new())
}
