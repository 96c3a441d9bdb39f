//! The `hardtack` command: starts an appliance, fetches its guests, builds and examines its image,
//! and runs that in a virtual machine or lays it out for a PXE server or a disk.

#![forbid(unsafe_code)]

mod check;
mod compose;
mod diff;
mod disk;
mod doctor;
mod fetch;
mod image;
mod inspect;
mod logs;
mod netboot;
mod new;
mod progress;
mod run;
mod sign;
mod system;
mod terminal;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory, Parser};
use hardtack_bake::{Appliance, Baked, HostSource, Image, Size};
use miette::{IntoDiagnostic, MietteHandlerOpts, ReportHandler, Result, WrapErr, bail, miette};

use crate::progress::Step;

/// The default appliance file, and its fallback in a checkout.
const APPLIANCE: &str = "appliance.toml";
const STOCK_APPLIANCE: &str = "images/appliance.toml";

/// Bakes Linux guests and a small hypervisor into one flat image.
#[derive(Parser)]
#[command(name = "hardtack", version)]
enum Command {
    /// Start an appliance in a new folder
    New(new::Options),
    /// Download and cache the guests that have a `source` or a `container`
    Fetch {
        #[command(flatten)]
        selection: Selection,
        /// Pin each container's tag to the image that it names now
        #[arg(long)]
        update: bool,
    },
    /// Check an appliance file or an image, and say what a machine must have
    Check(Selection),
    /// Build an appliance's image
    Build {
        #[command(flatten)]
        selection: Selection,
        /// The image to write [default: the appliance file's name, with .img]
        #[arg(short, long, value_name = "IMAGE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        host: HostArgs,
        #[command(flatten)]
        signing: sign::Options,
    },
    /// Make a key that signs images: FILE, and its public half FILE.pub
    Keygen { file: PathBuf },
    /// Boot an appliance file or an image in a virtual machine on this terminal
    Run {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        host: HostArgs,
        #[command(flatten)]
        hardware: run::Hardware,
    },
    /// Build the image that tests whether a machine can run Hardtack
    Selftest {
        /// The image to write
        #[arg(short, long, value_name = "IMAGE", default_value = "selftest.img")]
        output: PathBuf,
    },
    /// List an image's guests, sizes and hashes
    Inspect(inspect::Options),
    /// Say which guests keep running when one image replaces another
    Diff(diff::Options),
    /// Write what a PXE server needs to boot an image
    Netboot(netboot::Options),
    /// Write a disk that boots an image, by UEFI or by a BIOS
    Disk(disk::Options),
    /// Decode the trace that a fatal error printed
    Logs(logs::Options),
    /// Check the toolchain and emulators, and whether this machine could kexec into an image
    Doctor(doctor::Options),
    /// Print the JSON schema of appliance files, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// What the alias `cargo image` runs
    #[command(hide = true, disable_help_flag = true)]
    Image {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
}

#[derive(Args)]
struct Selection {
    /// The appliance file [default: appliance.toml]
    file: Option<PathBuf>,
    /// Only these guests [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    guests: Vec<String>,
}

#[derive(Args)]
struct HostArgs {
    /// Build the host from this Cargo package
    #[arg(long = "host", value_name = "FOLDER", conflicts_with = "elf")]
    package: Option<PathBuf>,
    /// Use this host, already built
    #[arg(long = "host-elf", value_name = "FILE")]
    elf: Option<PathBuf>,
    /// Leave nothing out of the host, so that all appliances share one build of it
    #[arg(long, env = "HARDTACK_FULL_HOST", value_parser = clap::builder::FalseyValueParser::new())]
    full_host: bool,
}

impl Selection {
    fn file(&self) -> Result<&Path> {
        let usual = [APPLIANCE, STOCK_APPLIANCE].map(Path::new).into_iter().find(|f| f.exists());
        self.file.as_deref().or(usual).ok_or_else(|| {
            let help = "name an appliance file, or start one with `hardtack new`";
            miette!(help = help, "there is no {APPLIANCE} here")
        })
    }

    /// The file, if it is an image.
    fn image(&self) -> Result<Option<&Path>> {
        let image = Some(self.file()?).filter(|file| Image::is_at(file));
        if let Some(image) = image.filter(|_| !self.guests.is_empty()) {
            bail!(
                help = "name its appliance file, or leave out --guests",
                "{} is already built, so its guests cannot be chosen",
                image.display()
            );
        }
        Ok(image)
    }

    fn load(&self) -> Result<Appliance> {
        let step = Step::begin("reading", self.file()?.display());
        let appliance = Appliance::load(self.file()?, &self.guests)?;
        drop(step);
        for warning in appliance.warnings() {
            eprint!("Warning: {}", fmt::from_fn(|f| report_handler().debug(warning, f)));
        }
        Ok(appliance)
    }
}

impl HostArgs {
    fn source(&self) -> Option<HostSource> {
        self.package.clone().map(HostSource::Package).or(self.elf.clone().map(HostSource::Elf))
    }
}

/// Renders errors and warnings. It wraps no line, so that a path or a command can be copied whole.
fn report_handler() -> impl ReportHandler {
    MietteHandlerOpts::new().wrap_lines(false).build()
}

fn main() -> Result<()> {
    miette::set_hook(Box::new(|_| Box::new(report_handler())))?;
    match Command::parse() {
        Command::New(options) => new::run(&options),
        Command::Fetch { selection, update } => {
            fetch::run(selection.file()?, &selection.guests, update)
        }
        Command::Check(selection) => check::run(&selection),
        Command::Build { selection, output, host, signing } => {
            let output = output.unwrap_or(selection.file()?.with_extension("img"));
            let baked = build(&selection, &host, &signing, &output)?;
            print_written(&output, &baked);
            baked.seal.inspect(sign::warn);
            Ok(())
        }
        Command::Keygen { file } => sign::keygen(&file),
        Command::Selftest { output } => {
            eprintln!("building the self-test");
            print_written(&output, &hardtack_bake::bake_selftest(&output)?);
            Ok(())
        }
        Command::Run { selection, host, hardware } => run::run(&selection, &host, &hardware),
        Command::Inspect(options) => inspect::run(&options),
        Command::Diff(options) => diff::run(&options),
        Command::Netboot(options) => netboot::run(&options),
        Command::Disk(options) => disk::run(&options),
        Command::Logs(options) => logs::run(&options),
        Command::Doctor(options) => doctor::run(options),
        Command::Schema => print(hardtack_bake::SCHEMA),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "hardtack", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Image { arguments } => image::run(&arguments),
    }
}

fn build(
    selection: &Selection,
    host: &HostArgs,
    signing: &sign::Options,
    output: &Path,
) -> Result<Baked> {
    // Load the file first, so that a mistake in it is reported before the slow host build.
    let mut appliance = selection.load()?;
    signing.apply(&mut appliance)?;
    eprint!("{}", check::describe_boots(appliance.boot_info()));
    let source = host.source().unwrap_or_else(|| appliance.host().clone());
    if !matches!(source, HostSource::Elf(_)) {
        eprintln!("building the host");
    }
    let binary = if host.full_host { source.build() } else { source.build_for(&appliance) }?;
    let step = Step::begin("baking", Vec::from_iter(appliance.guests()).join(", "));
    Ok(appliance.bake_reporting(&binary, output, &mut |progress| step.report(progress))?)
}

fn print_written(output: &Path, Baked { len, name, hash, .. }: &Baked) {
    eprintln!("wrote {} ({}): {name}, hash {hash:016x}", output.display(), Size(*len));
}

/// Writes to standard output. A closed pipe, as after `| head`, is not an error.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.into_diagnostic().wrap_err("cannot write to standard output"),
    }
}
