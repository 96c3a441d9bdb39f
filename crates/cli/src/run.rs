//! `hardtack run`: becomes QEMU, with the machine's serial port on this terminal.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use hardtack_bake::qemu::{self, Machine};
use hardtack_bake::{HostSource, Image};
use miette::{IntoDiagnostic, Result, WrapErr, bail, miette};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::{Selection, build};

pub fn run(selection: &Selection, host: &HostSource) -> Result<()> {
    qemu::check_version()?;
    let file = selection.file()?;
    if Image::is_at(file) {
        if !selection.guests.is_empty() || *host != HostSource::Stock {
            bail!(
                help = "run its appliance file, or leave out --guests, --host and --host-elf",
                "{} is already built, so its guests and host cannot be chosen",
                file.display()
            );
        }
        return boot(&Machine::for_image(file)?);
    }

    // QEMU inherits the image as an open file with no name, so nothing outlasts it.
    let folder =
        tempfile::tempdir().into_diagnostic().wrap_err("cannot make a folder in $TMPDIR")?;
    let path = folder.path().join("appliance.img");
    build(selection, host, &path)?;
    let (machine, image) = (Machine::for_image(&path)?, File::open(&path).into_diagnostic()?);
    fcntl_setfd(&image, FdFlags::empty()).into_diagnostic()?;
    drop(folder);
    boot(&Machine { image: format!("/dev/fd/{}", image.as_raw_fd()).into(), ..machine })
}

fn boot(machine: &Machine) -> Result<()> {
    eprintln!("starting QEMU: Ctrl-A x quits, Ctrl-] talks to Hardtack, Ctrl-C goes to the guest");
    let error = machine.command().args(["-serial", "mon:stdio"]).exec();
    Err(miette!("cannot run QEMU: {error}"))
}
