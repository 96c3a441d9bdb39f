//! `hardtack run`: boots an image in a machine made to fit, with its serial port on this terminal.

mod network;
mod storage;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Args, ValueEnum};
use hardtack_bake::emulator::{bochs, qemu};
use hardtack_bake::{ImageFile, Needs};
use miette::{IntoDiagnostic, Result, WrapErr, bail};
use rustix::io::{FdFlags, fcntl_setfd};
use sha2::{Digest, Sha256};

use crate::system::System;
use crate::terminal::{SessionEnd, Terminal};
use crate::{HostArgs, Selection, build};

const KEYS: &str = "Ctrl-A x quits, Ctrl-] talks to Hardtack, Ctrl-C goes to the guest";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Emulator {
    /// QEMU with this machine's own CPU, which takes nested virtualization
    Kvm,
    /// QEMU with an emulated CPU that has AMD-V
    Qemu,
    /// VT-x, or AMD-V with a --cpu of AMD's; much slower, and with no NIC or disk
    Bochs,
}

#[derive(Args)]
pub struct Hardware {
    /// What to run it in [default: kvm where it can be used, else qemu]
    #[arg(long)]
    emulator: Option<Emulator>,
    /// The CPU model [default: host in KVM, max in QEMU, corei7_haswell_4770 in Bochs]
    #[arg(long, value_name = "MODEL")]
    cpu: Option<String>,
    /// How many CPUs [default: what the guests need]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    cpus: Option<u16>,
    /// Words for the loader's command line, such as no-vpid
    #[arg(long, value_name = "WORDS")]
    append: Option<String>,
    /// Let nothing leave the machine but answers on forwarded ports
    #[arg(long)]
    offline: bool,
    /// Keep the machine's disks in this folder [default: blank ones that are thrown away]
    #[arg(long, value_name = "FOLDER")]
    disks: Option<PathBuf>,
    /// More arguments for QEMU
    #[arg(last = true, value_name = "QEMU_ARGUMENTS")]
    more: Vec<String>,
    #[command(flatten)]
    system: System,
}

pub fn run(selection: &Selection, host: &HostArgs, hardware: &Hardware) -> Result<()> {
    // Report a missing emulator before the slow build.
    hardware.choose(None)?;
    if let Some(image) = selection.image()? {
        if host.source().is_some() {
            bail!(
                help = "run its appliance file, or leave out --host and --host-elf",
                "{} is already built, so its host cannot be chosen",
                image.display()
            );
        }
        return hardware.boot(image);
    }
    let folder =
        tempfile::tempdir().into_diagnostic().wrap_err("cannot make a folder in $TMPDIR")?;
    let path = folder.path().join("appliance.img");
    build(selection, host, &Default::default(), &path)?;
    let image = File::open(&path).into_diagnostic()?;
    drop(folder);
    hardware.boot(&inheritable_path(&image)?)
}

/// Clears close-on-exec on `file`, and returns a path by which the emulator can open it. If the
/// file is unlinked, nothing is left after the run.
fn inheritable_path(file: &File) -> Result<PathBuf> {
    fcntl_setfd(file, FdFlags::empty()).into_diagnostic()?;
    Ok(format!("/dev/fd/{}", file.as_raw_fd()).into())
}

impl Hardware {
    /// Finds an emulator that is installed, and that has one of the backends of `needs`.
    fn choose(&self, needs: Option<&Needs>) -> Result<Emulator> {
        let has = |backend| needs.is_none_or(|needs| needs.backends.contains(&backend));
        let kvm = self.system.nested_kvm().and_then(|backend| {
            has(backend).then_some(()).ok_or(format!("`backends` leaves out this CPU's {backend}"))
        });
        let best = if kvm.is_ok() { Emulator::Kvm } else { Emulator::Qemu };
        let emulator = self.emulator.unwrap_or(best);
        match (emulator, kvm) {
            (Emulator::Kvm, Err(why)) => {
                bail!(help = "mend that, or leave out --emulator", "KVM cannot run it: {why}")
            }
            (Emulator::Qemu, _) if !has("amd-v") => bail!(
                help = "add \"amd-v\" to `backends`, or use --emulator bochs",
                "QEMU emulates only AMD-V, which the host was built without"
            ),
            (Emulator::Bochs, _) if !self.more.is_empty() || self.disks.is_some() => {
                bail!(help = "leave them out", "--disks and arguments after -- are for QEMU")
            }
            (Emulator::Bochs, _) => bochs::check_installed()?,
            _ => drop(qemu::check_version(emulator == Emulator::Kvm)?),
        }
        Ok(emulator)
    }

    fn boot(&self, path: &Path) -> Result<()> {
        let image = ImageFile::open(path)?;
        let machine = qemu::Machine::fitting_image_file(&image, path);
        let needs = image.needs();
        let uuid = machine_uuid(&image.payload().manifest().host().name);
        match self.choose(Some(&needs))? {
            Emulator::Bochs => self.run_bochs(path, &needs, &uuid),
            other => self.run_qemu(
                qemu::Machine { kvm: other == Emulator::Kvm, ..machine },
                &needs,
                &uuid,
            ),
        }
    }

    fn run_qemu(&self, mut machine: qemu::Machine, needs: &Needs, uuid: &str) -> Result<()> {
        if let Some(cpus) = self.cpus.map(usize::from) {
            // With fewer, a guest may land on CPU 0.
            machine.single_thread |= cpus < machine.cpus;
            machine.cpus = cpus;
        }
        // setpriv execs QEMU with a parent-death signal, so QEMU never outlives this process.
        let plain = machine.command();
        let mut qemu = Command::new("setpriv");
        qemu.args(["--pdeathsig", "TERM"]).arg(plain.get_program()).args(plain.get_args());
        qemu.args(self.cpu.iter().flat_map(|cpu| ["-cpu", cpu]));
        qemu.args(self.append.iter().flat_map(|words| ["-append", words]));
        if needs.iommu {
            // It must come before the other devices. KVM's own IO-APIC cannot remap interrupts.
            qemu.args([
                "-machine",
                "q35,kernel-irqchip=split",
                "-device",
                "intel-iommu,intremap=on",
            ]);
            for model in ["virtio-net-pci", "virtio-blk-pci", "virtio-scsi-pci"] {
                for property in ["disable-legacy", "iommu_platform"] {
                    qemu.args(["-global", &format!("{model}.{property}=on")]);
                }
            }
        }
        qemu.args(network::arguments(needs, self.offline));
        let _disks = storage::attach(&mut qemu, needs, self.disks.as_deref())?;
        qemu.args(["-uuid", uuid, "-serial", "mon:stdio"]).args(&self.more);

        let how = if machine.kvm { "KVM" } else { "an emulated CPU" };
        eprintln!("starting QEMU with {how}: {KEYS}");
        let ended = Terminal::save().run_attached(&mut qemu);
        match ended.into_diagnostic().wrap_err("cannot run QEMU through util-linux's setpriv")? {
            status if status.success() => Ok(()),
            status => bail!(help = "its own messages are above", "QEMU ended with {status}"),
        }
    }

    fn run_bochs(&self, image: &Path, needs: &Needs, uuid: &str) -> Result<()> {
        let fitting = bochs::Machine::for_image(image)?;
        let words = self.append.as_deref().unwrap_or_default();
        // Bochs has no IOMMU.
        let iommu = if needs.iommu { " no-iommu" } else { "" };
        let machine = bochs::Machine {
            command_line: format!("{} {words}{iommu} uuid={uuid}", fitting.command_line),
            cpu: self.cpu.clone().unwrap_or(fitting.cpu),
            cpus: self.cpus.map_or(fitting.cpus, usize::from),
            paced: io::stdin().is_terminal(),
            ..fitting
        };
        let (mut bochs, serial) = machine.start()?;
        eprintln!("starting Bochs: {KEYS}");
        let end = Terminal::save().relay(serial);
        match end.into_diagnostic().wrap_err("cannot use the terminal")? {
            SessionEnd::Quit => Ok(()),
            SessionEnd::Hangup => Ok(bochs.wait()?),
        }
    }
}

/// A UUID of version 8 (RFC 9562) for the emulated machine, the same for each image of one `name`.
fn machine_uuid(name: &[u8]) -> String {
    let hex = format!("{:x}", Sha256::digest(name));
    format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}
