//! The Bochs machine that an image runs on. Bochs is slow, but emulates VT-x as well as AMD-V.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use hardtack_types::{GIB, MIB};
use tempfile::TempDir;

use super::qemu;
use crate::{Error, ImageFile, Result, Size};

/// The CPU model with the most VT-x features, among those that Linux runs on.
const DEFAULT_CPU: &str = "corei7_haswell_4770";
/// A host option that avoids a Bochs bug. When the host has an interrupt pending, Bochs delivers a
/// pending virtual interrupt even though the guest has interrupts disabled. Linux then deadlocks.
const WORKAROUND: &str = "no-virtual-interrupts";
const MAX_CPUS: usize = 8;
const MAX_MEMORY: u64 = 2 * GIB;
const LOADER: [&str; 2] =
    ["/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"];
const INSTALL_REMEDY: &str = "on Debian, install bochs bochs-term bochsbios vgabios isolinux \
                       syslinux-common xorriso";
/// What Bochs logs at a power-off. Its exit status is 1 whatever the cause.
const POWER_OFF: &str = "soft power off";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// An emulated machine with no network and no display, which boots an image from a CD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The image to boot.
    pub image: PathBuf,
    /// An initrd to load with the image.
    pub initrd: Option<PathBuf>,
    /// The loader's command line.
    pub command_line: String,
    /// One of the models that `bochs --help cpu` lists.
    pub cpu: String,
    /// The number of CPUs.
    pub cpus: usize,
    /// The size of RAM in bytes.
    pub memory: u64,
    /// Whether the emulated clock is kept from running ahead of real time while the machine idles.
    pub paced: bool,
}

/// A running Bochs. Dropping this kills the process.
pub struct Running {
    bochs: Child,
    folder: TempDir,
}

impl Machine {
    /// Checks the image at `path` and sizes a machine for it.
    pub fn for_image(path: &Path) -> Result<Self> {
        let read = ImageFile::open(path)?;
        let qemu::Machine { image, cpus, memory, .. } =
            qemu::Machine::fitting_image_file(&read, path);
        // The self-test has no guest in its payload. It must test every feature, so it runs without
        // the workaround.
        let command_line =
            if read.payload().manifest().guest_count() == 0 { "" } else { WORKAROUND };
        Ok(Self { command_line: command_line.into(), cpus, ..Self::new(image, memory) })
    }

    /// A machine with one CPU, for anything that boots as Linux does.
    pub fn new(image: PathBuf, memory: u64) -> Self {
        let command_line = String::new();
        let cpu = DEFAULT_CPU.into();
        Self { image, initrd: None, command_line, cpu, cpus: 1, memory, paced: false }
    }

    /// Starts Bochs, and returns it with a connection to its serial port.
    pub fn start(&self) -> Result<(Running, TcpStream)> {
        self.check()?;
        let folder =
            tempfile::tempdir().map_err(Error::io("make a folder in", &env::temp_dir()))?;
        self.make_cd(folder.path())?;
        let failed = |error| {
            Error::new(format!("cannot reach Bochs's serial port: {error}"), "bring loopback up")
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let settings = self.settings(listener.local_addr().map_err(failed)?.port());
        let spawn = || {
            fs::write(folder.path().join("settings"), settings)?;
            // Debian's build starts in its debugger.
            fs::write(folder.path().join("commands"), "continue\nquit\n")?;
            let log = File::create(folder.path().join("log"))?;
            // setpriv execs Bochs with a parent-death signal, so Bochs never outlives this process.
            let mut bochs = Command::new("setpriv");
            bochs.args(["--pdeathsig", "KILL", "bochs", "-q", "-f", "settings", "-rc", "commands"]);
            bochs.current_dir(&folder).env("TERM", "dumb").stdin(Stdio::null());
            bochs.stdout(log.try_clone()?).stderr(log).spawn()
        };
        let bochs =
            spawn().map_err(|e| Error::new(format!("cannot run Bochs: {e}"), INSTALL_REMEDY))?;
        let mut running = Running { bochs, folder };
        loop {
            match listener.accept() {
                Ok((serial, _)) => return Ok((running, serial)),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(failed(error)),
                Err(_) if matches!(running.bochs.try_wait(), Ok(None)) => {
                    thread::sleep(POLL_INTERVAL)
                }
                Err(_) => {
                    let remedy = format!("name a CPU of `bochs --help cpu`; {INSTALL_REMEDY}");
                    return Err(Error::new(
                        format!("Bochs did not start:\n{}", running.log_tail()),
                        remedy,
                    ));
                }
            }
        }
    }

    fn check(&self) -> Result<()> {
        let Self { cpus, memory, .. } = *self;
        if !(1..=MAX_CPUS).contains(&cpus) {
            let cause = format!("Bochs has 1 to {MAX_CPUS} CPUs, and this machine has {cpus}");
            return Err(Error::new(cause, "run fewer guests, share cores, or use QEMU"));
        }
        if memory > MAX_MEMORY {
            let (most, needed) = (Size(MAX_MEMORY), Size(memory));
            let cause = format!("Bochs has at most {most} of RAM, and this image needs {needed}");
            return Err(Error::new(cause, "run fewer or smaller guests, or use QEMU"));
        }
        Ok(())
    }

    fn make_cd(&self, folder: &Path) -> Result<()> {
        let root = folder.join("cd");
        let menu = folder.join("cd/isolinux.cfg");
        let initrd = if self.initrd.is_some() { "initrd /initrd\n" } else { "" };
        let words = &self.command_line;
        let entry = format!("default image\nlabel image\nlinux /image\n{initrd}append {words}\n");
        fs::create_dir(&root)
            .and_then(|()| fs::write(&menu, entry))
            .map_err(Error::io("write", &menu))?;
        for file in LOADER.map(Path::new) {
            fs::copy(file, root.join(file.file_name().unwrap_or_default())).map_err(|error| {
                Error::new(format!("cannot copy {}: {error}", file.display()), INSTALL_REMEDY)
            })?;
        }
        let initrd = self.initrd.iter().map(|file| (file, "initrd"));
        for (file, name) in initrd.chain([(&self.image, "image")]) {
            fs::copy(file, root.join(name)).map_err(Error::io("copy", file))?;
        }
        let mut xorriso = Command::new("xorriso");
        xorriso.args(["-as", "mkisofs", "-quiet", "-o", "cd.iso", "-b", "isolinux.bin"]);
        xorriso.args(["-no-emul-boot", "-boot-load-size", "4", "-boot-info-table", "cd"]);
        let output = xorriso.current_dir(folder).output();
        let output =
            output.map_err(|e| Error::new(format!("cannot run xorriso: {e}"), INSTALL_REMEDY))?;
        if !output.status.success() {
            let cause = format!("xorriso failed:\n{}", String::from_utf8_lossy(&output.stderr));
            return Err(Error::new(cause, "make room in $TMPDIR"));
        }
        fs::remove_dir_all(&root).map_err(Error::io("remove", &root))
    }

    fn settings(&self, port: u16) -> String {
        let (Self { cpu, cpus, .. }, megabytes) = (self, self.memory.div_ceil(MIB));
        let sync = if self.paced { "slowdown" } else { "none" };
        format!(
            "display_library: term
memory: guest={megabytes}, host={megabytes}
cpu: model={cpu}, count={cpus}, ips=200000000, reset_on_triple_fault=0
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=socket-client, dev=127.0.0.1:{port}
clock: sync={sync}, time0=utc
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
error: action=ignore
info: action=ignore
"
        )
    }
}

/// Checks that Bochs is installed, with the programs and files that make its boot CD.
pub fn check_installed() -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let has = |program: &&str| env::split_paths(&path).any(|dir| dir.join(program).is_file());
    let program = ["bochs", "xorriso"].into_iter().find(|program| !has(program));
    match program.or(LOADER.into_iter().find(|file| !Path::new(file).exists())) {
        Some(missing) => Err(Error::new(format!("Bochs needs {missing}"), INSTALL_REMEDY)),
        None => Ok(()),
    }
}

impl Running {
    /// Waits for Bochs to end, which is an error unless the machine turned itself off.
    pub fn wait(&mut self) -> Result<()> {
        let words = self.bochs.wait().map_or_else(|error| error.to_string(), |_| self.log_tail());
        if words.contains(POWER_OFF) {
            return Ok(());
        }
        Err(Error::new(format!("Bochs ended:\n{words}"), "compare with a run in QEMU"))
    }

    /// Kills Bochs and reaps it.
    pub fn stop(&mut self) {
        let _already_ended = self.bochs.kill();
        let _ = self.bochs.wait();
    }

    fn log_tail(&self) -> String {
        let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines = Vec::from_iter(log.lines());
        lines[lines.len().saturating_sub(24)..].join("\n")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}
