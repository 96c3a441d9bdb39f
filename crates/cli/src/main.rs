//! The `hardtack` command: fetches an appliance's guests, builds its image, and runs it emulated
//! or lays it out for a PXE server.

#![forbid(unsafe_code)]

mod fetch;
mod image;
mod logs;
mod netboot;
mod run;
mod terminal;

use std::path::{Path, PathBuf};

use clap::{Args, Parser};
use hardtack_bake::{Appliance, HostSource, Size};
use miette::{MietteHandlerOpts, Result, miette};

/// In a checkout, the appliance that is meant when none is named.
const STOCK_APPLIANCE: &str = "images/appliance.toml";

/// Bakes Linux guests and a small hypervisor into one flat image.
#[derive(Parser)]
#[command(name = "hardtack", version)]
enum Command {
    /// Download and cache the guests that have a `source`
    Fetch(Selection),
    /// Check an appliance file and build its image
    Build {
        #[command(flatten)]
        selection: Selection,
        /// The image to write
        #[arg(short, long, value_name = "IMAGE")]
        output: PathBuf,
        #[command(flatten)]
        host: Host,
    },
    /// Boot an appliance file, or a built image, in an emulator on this terminal
    Run {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        host: Host,
        #[command(flatten)]
        hardware: run::Hardware,
    },
    /// Write what a PXE server needs to boot an image
    Netboot(netboot::Options),
    /// Decode the trace that a fatal error printed
    Logs(logs::Options),
    /// What the alias `cargo image` runs
    #[command(hide = true, disable_help_flag = true)]
    Image {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
}

#[derive(Args)]
struct Selection {
    /// The appliance file [default in a checkout: images/appliance.toml]
    file: Option<PathBuf>,
    /// Only these guests [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    guests: Vec<String>,
}

#[derive(Args)]
#[group(multiple = false)]
struct Host {
    /// Build the host from this package, in place of the stock one
    #[arg(long = "host", value_name = "PATH/Cargo.toml")]
    package: Option<PathBuf>,
    /// Use this host, already built
    #[arg(long = "host-elf", value_name = "FILE")]
    elf: Option<PathBuf>,
}

impl Selection {
    fn file(&self) -> Result<&Path> {
        let stock = Some(Path::new(STOCK_APPLIANCE)).filter(|stock| stock.exists());
        self.file.as_deref().or(stock).ok_or_else(|| {
            miette!(help = "name an appliance file", "there is no {STOCK_APPLIANCE} here")
        })
    }
}

impl From<Host> for HostSource {
    fn from(Host { package, elf }: Host) -> Self {
        package.map(Self::Package).or(elf.map(Self::Elf)).unwrap_or_default()
    }
}

fn main() -> Result<()> {
    // A path or a command in a message must survive being copied.
    miette::set_hook(Box::new(|_| Box::new(MietteHandlerOpts::new().wrap_lines(false).build())))?;
    match Command::parse() {
        Command::Fetch(selection) => fetch::run(selection.file()?, &selection.guests),
        Command::Build { selection, output, host } => {
            let size = build(&selection, &host.into(), &output)?;
            eprintln!("wrote {} ({size})", output.display());
            Ok(())
        }
        Command::Run { selection, host, hardware } => run::run(&selection, &host.into(), hardware),
        Command::Netboot(options) => netboot::run(&options),
        Command::Logs(options) => logs::run(&options),
        Command::Image { arguments } => image::run(&arguments),
    }
}

fn build(selection: &Selection, host: &HostSource, output: &Path) -> Result<Size> {
    // The file comes first, so that a mistake in it does not wait for the compiler.
    let appliance = Appliance::load(selection.file()?, &selection.guests)?;
    if !matches!(host, HostSource::Elf(_)) {
        eprintln!("building the host");
    }
    let host = host.build()?;
    eprintln!("baking {}", Vec::from_iter(appliance.guests()).join(", "));
    Ok(Size(appliance.bake(&host, output)?))
}
