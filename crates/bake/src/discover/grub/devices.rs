//! GRUB's names for volumes, and the files that its paths lead to.

use std::ptr;

use super::super::volume::{Volume, Volumes};
use super::variables::{Variables, unknown_cause};

#[derive(Clone, Copy)]
pub struct Devices<'a> {
    pub volumes: &'a Volumes,
    /// The volume that GRUB is installed on.
    pub home: &'a Volume,
}

impl<'a> Devices<'a> {
    /// GRUB's device name for `volume`. One that is not a partition gets an arbitrary `cd` number.
    pub fn name(self, volume: &Volume) -> String {
        let index = self.volumes.readable.iter().position(|other| ptr::eq(other, volume));
        volume.number.map_or_else(|| format!("cd{}", index.unwrap_or(0)), |n| format!("hd0,{n}"))
    }

    /// The name of the volume that has this UUID, label or file.
    pub fn search(self, key: &str) -> Option<String> {
        let has = |volume: &&Volume| {
            volume.uuid.eq_ignore_ascii_case(key)
                || volume.label == key
                || key.starts_with('/') && volume.has(key)
        };
        self.volumes.readable.iter().find(has).map(|volume| self.name(volume))
    }

    /// The volume that a path such as `(hd0,gpt2)/vmlinuz` is on, if that is known, and the rest.
    pub fn split<'p>(self, variables: &Variables, path: &'p str) -> (Option<&'a Volume>, &'p str) {
        let end = path.rfind(")/").filter(|_| path.starts_with('('));
        let (name, path) = end.map_or((variables.get("root"), path), |end| path.split_at(end + 1));
        let name = name.trim_matches(['(', ')']).replace("gpt", "").replace("msdos", "");
        (self.volumes.readable.iter().find(|volume| self.name(volume) == name), path)
    }

    /// Finds the file at `path`. If its volume is unknown, every volume is searched.
    pub fn find(self, variables: &Variables, path: &str) -> Option<(&'a Volume, String)> {
        let (known, path) = self.split(variables, path);
        let first = known.unwrap_or(self.home);
        let tries = if known.is_some() { 1 } else { usize::MAX };
        if let Some(volume) = self.volumes.starting_at(first).take(tries).find(|v| v.has(path)) {
            return Some((volume, path.into()));
        }
        // Red Hat's `grubenv` is a link to where the ESP is mounted.
        let target = first.link(path)?;
        let holder = |tail| self.volumes.readable.iter().find(|volume| volume.has(tail));
        let mut tails = target.match_indices('/').map(|(at, _)| &target[at..]);
        tails.find_map(|tail| Some((holder(tail)?, tail.into())))
    }

    /// Whether the file exists, or `None` if it may be on a volume that cannot be read.
    pub fn exists(self, variables: &Variables, path: &str) -> Option<bool> {
        let (known, file) = self.split(variables, path);
        let is_found = self.find(variables, path).is_some();
        let sees_all = known.is_some() || self.volumes.unreadable.is_empty();
        (is_found || sees_all && unknown_cause(file).is_none()).then_some(is_found)
    }
}
