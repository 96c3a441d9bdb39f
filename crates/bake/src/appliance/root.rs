//! Checks that a Linux guest whose options come from a boot loader will find its root file system.

use crate::discover::{BootFiles, Volumes};
use crate::file_kind::FileKind;
use crate::initrd::Initrd;
use crate::{Result, cmdline, config};

const ADD_ROOT: &str = "add the root to `cmdline`, such as root=/dev/vda1";

/// Adds the `root=` that systemd would have discovered under UEFI. Fails if the guest cannot find a
/// root, and warns if it may not.
pub fn ensure_root(
    guest: &mut config::Guest,
    found: &BootFiles,
    initrd: &Initrd,
    disks: &[Option<Volumes>],
) -> Result<()> {
    if found.entry.is_none() && !found.is_unified {
        return Ok(());
    }
    let listing = &initrd.listing;
    let disks = Vec::from_iter(disks.iter().flatten());
    let (kernel, line) = (&found.kernel, &guest.cmdline.value);
    let has_root = cmdline::names_root(line)
        || listing.is_final_root()
        || listing.names_root()
        || initrd.file_system.is_some();
    // A live system's initrd searches for its medium.
    let is_live = disks.iter().any(|disk| disk.disk.kind == FileKind::Iso);
    // tuned's variables are empty until a profile is chosen.
    let missing = found.missing_variables.iter().filter(|name| !name.starts_with("tuned_"));
    let missing = Vec::from_iter(missing.map(|name| format!("${name}"))).join(", ");
    if !missing.is_empty() {
        let cause = format!("has {missing} among its options, which nothing on the disk sets");
        if !has_root && !is_live {
            return Err(kernel.error(&format!("{cause}, and no root="), ADD_ROOT));
        }
        kernel.warn(&cause, "if the guest needs more options, add them to `cmdline`");
    }
    if has_root || disks.is_empty() {
        return Ok(());
    }

    // The Discoverable Partitions Specification needs a variable that only a UEFI loader sets.
    let is_systemd = listing.has("etc/initrd-release");
    let typed = disks.iter().find_map(|disk| disk.root_uuid.as_ref());
    if let Some(uuid) = typed.filter(|_| found.is_unified || is_systemd) {
        guest.cmdline.value = cmdline::join(&format!("root=PARTUUID={uuid}"), line);
    } else if found.is_unified
        && (is_systemd || !listing.has("init") || listing.has("scripts/local"))
    {
        let cause = "has no root= among its options, and no partition has the type of a root";
        return Err(kernel.error(cause, ADD_ROOT));
    } else if !is_live {
        kernel.warn("has no root= among its options, so it may find no root", ADD_ROOT);
    }
    Ok(())
}
