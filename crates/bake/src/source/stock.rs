//! The recipes that an appliance needs without naming them.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use hardtack_manifest::checksum;

use crate::input::cache_write_error;
use crate::temp_file::TempFile;
use crate::{Result, cache_dir};

/// The containers' kernel, its modules, and the tools for volumes.
pub const CONTAINER: &str = "container.toml";
/// OVMF and SeaBIOS.
pub const FIRMWARE: &str = "firmware.toml";
/// The guest that drives a NIC for the host.
pub const LINUX_DRIVER: &str = "linux-driver.toml";
/// The guest that polls the `url` of `[update]`.
pub const UPDATER: &str = "updater.toml";

const FILES: [(&str, &str); 12] = [
    (UPDATER, include_str!("../../guests/updater.toml")),
    ("updater.sh", include_str!("../../guests/updater.sh")),
    ("updater-init.sh", include_str!("../../guests/updater-init.sh")),
    ("busybox-dhcp.sh", include_str!("../../guests/busybox-dhcp.sh")),
    (CONTAINER, include_str!("../../guests/container.toml")),
    ("container.sh", include_str!("../../guests/container.sh")),
    (FIRMWARE, include_str!("../../guests/firmware.toml")),
    ("firmware.sh", include_str!("../../guests/firmware.sh")),
    (LINUX_DRIVER, include_str!("../../guests/linux-driver.toml")),
    ("linux-driver.sh", include_str!("../../guests/linux-driver.sh")),
    ("linux-driver-init.sh", include_str!("../../guests/linux-driver-init.sh")),
    ("debian-archive.sh", include_str!("../../guests/debian-archive.sh")),
];

/// Writes them into the cache, and returns the path of `recipe`.
pub fn path(recipe: &str) -> Result<PathBuf> {
    let key = checksum(FILES.map(|(_, text)| text).concat().as_bytes());
    let folder = cache_dir().join(format!("recipes/{key:016x}"));
    for (name, text) in FILES.into_iter().filter(|(name, _)| !folder.join(name).exists()) {
        let write = || {
            fs::create_dir_all(&folder)?;
            let temp = TempFile::new(&folder)?;
            temp.file().write_all(text.as_bytes())?;
            temp.persist(&folder.join(name))
        };
        write().map_err(cache_write_error)?;
    }
    Ok(folder.join(recipe))
}
