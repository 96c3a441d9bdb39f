//! From the initramfs to the container's root.

use alloc::format;

use linux_raw_sys::general::{
    MS_BIND, MS_MOVE, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, O_RDONLY,
};

use super::sys::{self, File, Result, mount, say};
use crate::config::Config;

/// Where the initramfs's tools for volumes are, once the root has changed.
pub const TOOLS: &str = "/dev/tools";
const PLAIN: u32 = MS_NOSUID | MS_NODEV | MS_NOEXEC;

/// Each file system's type, place, flags and options, as container engines mount them.
const MOUNTS: [(&str, &str, u32, &str); 5] = [
    ("proc", "/proc", PLAIN, ""),
    ("sysfs", "/sys", PLAIN, ""),
    ("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"),
    ("mqueue", "/dev/mqueue", PLAIN, ""),
];
const LINKS: [(&str, &str); 4] = [
    ("/proc/self/fd", "/dev/fd"),
    ("/proc/self/fd/0", "/dev/stdin"),
    ("/proc/self/fd/1", "/dev/stdout"),
    ("/proc/self/fd/2", "/dev/stderr"),
];

/// Loads the drivers, and frees their files' RAM. One that finds no hardware may refuse to load, so
/// a failure counts only where something turns out to be missing.
pub fn load_modules() -> Result {
    for path in sys::list("/modules") {
        let _has_hardware = File::open(&path, O_RDONLY)?.load_module();
        sys::remove(&path);
    }
    Ok(())
}

/// Lays a tmpfs over the image, and makes that the root.
pub fn enter_root(config: &Config) -> Result {
    sys::set_umask(0);
    mount("devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "")?;
    let lacks = |error| format!("{error}: the kernel needs virtio-blk, EROFS and overlayfs");
    mount(&config.root, "/image", "erofs", MS_RDONLY, "").map_err(lacks)?;
    mount("tmpfs", "/changes", "tmpfs", 0, "")?;
    // The root has this folder's owner and mode, as in Docker, whatever the layers say.
    sys::make_folder("/changes/upper", 0o755);
    sys::make_folder("/changes/work", 0o755);
    let layers = "lowerdir=/image,upperdir=/changes/upper,workdir=/changes/work,redirect_dir=on";
    mount("overlay", "/merged", "overlay", 0, layers).map_err(lacks)?;
    if !config.volumes.is_empty() {
        mount("/tools", TOOLS, "", MS_BIND, "")?;
    }
    mount("/dev", "/merged/dev", "", MS_MOVE, "")?;
    sys::change_folder("/merged")?;
    mount(".", "/", "", MS_MOVE, "")?;
    sys::change_root(".")?;

    for (kind, path, flags, options) in MOUNTS {
        if let Err(error) = mount(kind, path, kind, flags, options) {
            say!("{error}");
        }
    }
    LINKS.into_iter().try_for_each(|(target, path)| sys::symlink(target, path))?;
    sys::make_folder("/tmp", 0o1777);
    sys::make_folder("/etc", 0o755);
    let _has_its_own = sys::symlink("/proc/mounts", "/etc/mtab");
    sys::set_umask(0o022);
    Ok(())
}

/// Frees the RAM of the tools.
pub fn drop_tools() {
    for path in sys::list(&format!("{TOOLS}/lib")).into_iter().chain(sys::list(TOOLS)) {
        sys::remove(&path);
    }
    let _had_volumes = sys::unmount(TOOLS);
    sys::remove(TOOLS);
}
