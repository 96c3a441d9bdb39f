//! The QEMU machine that an image runs on.

use std::path::{Path, PathBuf};
use std::process::Command;

use hardtack_manifest::{Cores, Guest, WhenAllStopped};
use hardtack_types::MIB;

use crate::{Error, Image, Result};

const PROGRAM: &str = "qemu-system-x86_64";
/// Older ones let a guest with paging off bypass the nested page table.
const OLDEST: (u32, u32) = (9, 2);
/// For the firmware, the host, and what aligning to large pages wastes.
const SPARE_MEMORY: u64 = 256 * MIB;

/// An emulated AMD-V machine with no network and no display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The image to boot.
    pub image: PathBuf,
    /// Its CPUs.
    pub cpus: usize,
    /// Its bytes of RAM.
    pub memory: u64,
    /// Whether one thread emulates all CPUs. With a thread each, QEMU lets any CPU's `XRSTOR`
    /// corrupt the SVM state of CPU 0, so then no guest may run there.
    pub single_thread: bool,
    /// Whether a reset boots the image again. Otherwise it ends QEMU.
    pub reboots: bool,
}

impl Machine {
    /// Checks the image at `path` and sizes a machine for it.
    pub fn for_image(path: &Path) -> Result<Self> {
        Ok(Self::fitting(&Image::read(path)?, path))
    }

    pub(crate) fn fitting(image: &Image, path: &Path) -> Self {
        let (host, guests) = (image.payload().host(), Vec::from_iter(image.payload().guests()));
        let vcpus = guests.iter().map(|guest| usize::from(guest.cpus));
        let pins = || guests.iter().flat_map(|guest| &guest.pin).map(|&cpu| usize::from(cpu));
        let unpinned = match host.cores {
            Cores::Own => vcpus.sum::<usize>() + 1,
            Cores::Shared => vcpus.max().unwrap_or(1),
        };
        let ram = |guest: &Guest| guest.memory + guest.disks.iter().map(|d| d.overlay).sum::<u64>();
        let needed = guests.iter().map(ram).sum::<u64>() + image.bytes().len() as u64;
        Self {
            image: path.into(),
            cpus: pins().map(|cpu| cpu + 1).fold(unpinned, usize::max),
            // Page tables and overlay indices grow with what they describe.
            memory: (needed + needed / 32 + SPARE_MEMORY).next_multiple_of(2 * MIB),
            single_thread: host.cores == Cores::Shared || pins().any(|cpu| cpu == 0),
            reboots: host.when_all_stopped == WhenAllStopped::Reboot,
        }
    }

    /// The command that boots it. The console is the first `-serial`, which the caller adds.
    pub fn command(&self) -> Command {
        let mut qemu = Command::new(PROGRAM);
        qemu.args(["-accel", if self.single_thread { "tcg,thread=single" } else { "tcg" }]);
        qemu.args(["-cpu", "max", "-smp", &self.cpus.to_string()]);
        qemu.args(["-m", &format!("{}M", self.memory.div_ceil(MIB))]);
        qemu.args(["-nic", "none", "-display", "none"]);
        qemu.args((!self.reboots).then_some("-no-reboot"));
        qemu.arg("-kernel").arg(&self.image);
        qemu
    }
}

/// Checks that a QEMU is installed whose AMD-V can be relied on.
pub fn check_version() -> Result<()> {
    let (major, minor) = OLDEST;
    let remedy = format!(
        "install QEMU {major}.{minor} or later: on Debian 13, qemu-system-x86; on Debian 12, the \
         same from bookworm-backports"
    );
    let output = Command::new(PROGRAM).arg("--version").output();
    let output = output.map_err(|e| Error::new(format!("cannot run {PROGRAM}: {e}"), &remedy))?;
    let cause = match version(&String::from_utf8_lossy(&output.stdout)) {
        Some(found) if found >= OLDEST => return Ok(()),
        Some((major, minor)) => format!("QEMU {major}.{minor} does not emulate AMD-V well enough"),
        None => format!("`{PROGRAM} --version` names no version"),
    };
    Err(Error::new(cause, remedy))
}

fn version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once("version ")?.1.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
