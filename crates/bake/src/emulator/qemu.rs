//! The QEMU machine that an image runs on.

use std::path::{Path, PathBuf};
use std::process::Command;

use hardtack_manifest::{Cores, WhenAllStopped};
use hardtack_types::MIB;

use crate::{Error, Image, ImageFile, Result};

const PROGRAM: &str = "qemu-system-x86_64";
/// Older versions let a guest with paging off bypass the nested page table.
const MIN_VERSION: (u32, u32) = (9, 2);

/// A machine with no network and no display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The image to boot.
    pub image: PathBuf,
    /// The number of CPUs.
    pub cpus: usize,
    /// The size of RAM in bytes.
    pub memory: u64,
    /// Whether it uses this machine's CPU through KVM, and not an emulated one with AMD-V.
    pub kvm: bool,
    /// Whether one thread emulates all CPUs. With a thread each, QEMU lets any CPU's `XRSTOR`
    /// corrupt the SVM state of CPU 0, so then no guest may run there.
    pub single_thread: bool,
    /// Whether a reset boots the image again. Otherwise it ends QEMU.
    pub reboots: bool,
}

impl Machine {
    /// Checks the image at `path` and sizes a machine for it.
    pub fn for_image(path: &Path) -> Result<Self> {
        Ok(Self::fitting_image_file(&ImageFile::open(path)?, path))
    }

    /// Sizes an emulated machine for `image`, which is at `path`.
    pub fn fitting(image: &Image, path: &Path) -> Self {
        Self::fitting_image_file(&image.file, path)
    }

    /// As [`Self::fitting`]. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn fitting_image_file(image: &ImageFile, path: &Path) -> Self {
        let manifest = image.payload().manifest();
        let host = manifest.host();
        let guests = Vec::from_iter(manifest.guests());
        let vcpus = guests.iter().map(|guest| usize::from(guest.cpus));
        let pins = || guests.iter().flat_map(|guest| &guest.pin).map(|&cpu| usize::from(cpu));
        let unpinned = match host.cores {
            Cores::Own => vcpus.sum::<usize>() + 1,
            Cores::Shared => vcpus.max().unwrap_or(1),
        };
        Self {
            image: path.into(),
            cpus: pins().map(|cpu| cpu + 1).fold(unpinned, usize::max),
            memory: image.needs().memory,
            kvm: false,
            single_thread: host.cores == Cores::Shared || pins().any(|cpu| cpu == 0),
            reboots: host.when_all_stopped == WhenAllStopped::Reboot,
        }
    }

    /// The command that boots it. The console is the first `-serial`, which the caller adds.
    pub fn command(&self) -> Command {
        let mut qemu = Command::new(PROGRAM);
        let (accelerator, cpu) = match self {
            // QEMU hides an invariant TSC from a machine that might migrate.
            Self { kvm: true, .. } => ("kvm", "host,migratable=off"),
            Self { single_thread: true, .. } => ("tcg,thread=single", "max"),
            _ => ("tcg", "max"),
        };
        qemu.args(["-accel", accelerator, "-cpu", cpu, "-smp", &self.cpus.to_string()]);
        qemu.args(["-m", &format!("{}M", self.memory.div_ceil(MIB))]);
        qemu.args(["-nic", "none", "-display", "none"]);
        qemu.args((!self.reboots).then_some("-no-reboot"));
        qemu.arg("-kernel").arg(&self.image);
        qemu
    }
}

/// Checks that a QEMU is installed whose AMD-V emulation is reliable, and returns its version. With
/// `kvm`, any version will do.
pub fn check_version(kvm: bool) -> Result<String> {
    let (major, minor) = MIN_VERSION;
    let remedy = format!(
        "install QEMU {major}.{minor} or later: on Debian 13, qemu-system-x86; on Debian 12, the \
         same from bookworm-backports"
    );
    let output = Command::new(PROGRAM).arg("--version").output();
    let output = output.map_err(|e| Error::new(format!("cannot run {PROGRAM}: {e}"), &remedy))?;
    let cause = match version(&String::from_utf8_lossy(&output.stdout)) {
        Some(found) if kvm || found >= MIN_VERSION => {
            return Ok(format!("{}.{}", found.0, found.1));
        }
        Some((major, minor)) => format!("QEMU {major}.{minor} does not emulate AMD-V well enough"),
        None => format!("`{PROGRAM} --version` names no version"),
    };
    Err(Error::new(cause, remedy))
}

fn version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once("version ")?.1.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
