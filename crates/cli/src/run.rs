//! `hardtack run`: boots an image in an emulator, with the machine's serial port on this terminal.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use hardtack_bake::{HostSource, Image, bochs, qemu};
use miette::{IntoDiagnostic, Result, WrapErr, bail, miette};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::terminal::{self, End};
use crate::{Selection, build};

const KEYS: &str = "Ctrl-A x quits, Ctrl-] talks to Hardtack, Ctrl-C goes to the guest";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Emulator {
    /// AMD-V
    Qemu,
    /// VT-x, or AMD-V with a --cpu of AMD's; much slower
    Bochs,
}

#[derive(Args)]
pub struct Hardware {
    /// What to run it in
    #[arg(long, default_value = "qemu")]
    emulator: Emulator,
    /// The emulator's CPU model [default: max in QEMU, corei7_haswell_4770 in Bochs]
    #[arg(long, value_name = "MODEL")]
    cpu: Option<String>,
    /// How many CPUs [default: what the guests need]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    cpus: Option<u16>,
    /// Words for the loader's command line, such as no-vpid
    #[arg(long, value_name = "WORDS")]
    append: Option<String>,
}

pub fn run(selection: &Selection, host: &HostSource, hardware: Hardware) -> Result<()> {
    if hardware.emulator == Emulator::Qemu {
        qemu::check_version()?;
    }
    let file = selection.file()?;
    if Image::is_at(file) {
        if !selection.guests.is_empty() || *host != HostSource::Stock {
            bail!(
                help = "run its appliance file, or leave out --guests, --host and --host-elf",
                "{} is already built, so its guests and host cannot be chosen",
                file.display()
            );
        }
        return hardware.boot(file);
    }

    // The emulator gets the image as an open file with no name, so nothing outlasts it.
    let folder =
        tempfile::tempdir().into_diagnostic().wrap_err("cannot make a folder in $TMPDIR")?;
    let path = folder.path().join("appliance.img");
    build(selection, host, &path)?;
    let image = File::open(&path).into_diagnostic()?;
    fcntl_setfd(&image, FdFlags::empty()).into_diagnostic()?;
    drop(folder);
    hardware.boot(&PathBuf::from(format!("/dev/fd/{}", image.as_raw_fd())))
}

impl Hardware {
    fn boot(self, image: &Path) -> Result<()> {
        match self.emulator {
            Emulator::Qemu => self.become_qemu(image),
            Emulator::Bochs => self.run_bochs(image),
        }
    }

    fn become_qemu(self, image: &Path) -> Result<()> {
        let mut machine = qemu::Machine::for_image(image)?;
        if let Some(cpus) = self.cpus.map(usize::from) {
            // With fewer, a guest may land on CPU 0.
            machine.single_thread |= cpus < machine.cpus;
            machine.cpus = cpus;
        }
        let mut command = machine.command();
        command.args(self.cpu.iter().flat_map(|cpu| ["-cpu", cpu]));
        command.args(self.append.iter().flat_map(|words| ["-append", words]));
        eprintln!("starting QEMU: {KEYS}");
        Err(miette!("cannot run QEMU: {}", command.args(["-serial", "mon:stdio"]).exec()))
    }

    fn run_bochs(self, image: &Path) -> Result<()> {
        let fitting = bochs::Machine::for_image(image)?;
        let machine = bochs::Machine {
            command_line: format!("{} {}", fitting.command_line, self.append.unwrap_or_default()),
            cpu: self.cpu.unwrap_or(fitting.cpu),
            cpus: self.cpus.map_or(fitting.cpus, usize::from),
            paced: io::stdin().is_terminal(),
            ..fitting
        };
        let (mut bochs, serial) = machine.start()?;
        eprintln!("starting Bochs: {KEYS}");
        match terminal::relay(serial).into_diagnostic().wrap_err("cannot use the terminal")? {
            End::Quit => Ok(()),
            End::Hangup => Ok(bochs.wait()?),
        }
    }
}
