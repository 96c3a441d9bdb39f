//! `hardtack doctor`: whether this machine can build images, try them, and itself run one.

mod devices;
mod machine;
mod passthrough;

use clap::Args;
use hardtack_bake::emulator::{bochs, qemu};
use hardtack_bake::{Origin, cache_dir, toolchain};
use miette::{Result, bail};

use crate::system::{System, program};
use crate::{Selection, check, print};

/// Optional programs: each one's name, what needs it, and its Debian package.
const PROGRAMS: [(&str, &str, &str); 10] = [
    ("qemu-img", "disks that are not raw", "qemu-utils"),
    ("curl", "recipes that download", "curl"),
    ("gpgv", "containers and the guest busybox", "gpgv"),
    ("ar", "containers and the guest busybox", "binutils"),
    ("xz", "containers and the guest busybox", "xz-utils"),
    ("depmod", "containers and the guest busybox", "kmod"),
    ("cpio", "containers and the guests busybox and alpine", "cpio"),
    ("mmdebstrap", "the guest debian", "mmdebstrap"),
    ("xorriso", "the guest alpine", "xorriso"),
    ("openssl", "the guest alpine", "openssl"),
];

#[derive(Args)]
pub struct Options {
    /// An appliance file or image to compare this machine with
    file: Option<std::path::PathBuf>,
    /// Check only whether this machine could itself run an image, and fail if not
    #[arg(long)]
    kexec: bool,
    #[command(flatten)]
    system: System,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Good,
    /// An optional feature is missing, or the check is inconclusive.
    Note,
    Bad,
}

/// The results of the checks for one purpose.
#[derive(Default)]
struct Findings(Vec<(Verdict, String)>);

impl Findings {
    fn good(&mut self, text: impl Into<String>) {
        self.0.push((Verdict::Good, text.into()));
    }

    fn note(&mut self, text: impl Into<String>) {
        self.0.push((Verdict::Note, text.into()));
    }

    fn bad(&mut self, text: impl Into<String>) {
        self.0.push((Verdict::Bad, text.into()));
    }

    /// Adds a passed check, or a failed one with the verdict `otherwise`.
    fn add(&mut self, found: Result<String, String>, otherwise: Verdict) {
        self.0.push(found.map_or_else(|why| (otherwise, why), |text| (Verdict::Good, text)));
    }

    /// Prints the results, and returns whether this machine can serve the `purpose`.
    fn print(&self, purpose: &str) -> Result<bool> {
        let can = self.0.iter().all(|(verdict, _)| *verdict != Verdict::Bad);
        let lines = String::from_iter(self.0.iter().map(|(verdict, text)| match verdict {
            Verdict::Good => format!("  ok    {text}\n"),
            Verdict::Note => format!("  note  {text}\n"),
            Verdict::Bad => format!("  NO    {text}\n"),
        }));
        print(&format!("This machine {} {purpose}:\n{lines}", if can { "can" } else { "cannot" }))?;
        Ok(can)
    }
}

pub fn run(Options { file, kexec, system }: Options) -> Result<()> {
    let name = file.as_ref().map_or("an image".into(), |file| file.display().to_string());
    let selection = file.map(|file| Selection { file: Some(file), guests: Vec::new() });
    let needs = selection.as_ref().map(check::examine).transpose()?.map(|(needs, _)| needs);
    // `&` and not `&&`, so that both reports are printed.
    let has_tools = kexec
        || check_build_tools().print("build images")?
            & check_emulators(&system).print("try them")?;
    let runs = machine::examine(&system, needs.as_ref()).print(&format!("kexec into {name}"))?;
    if !has_tools || kexec && !runs {
        bail!(help = "the lines that start with NO say what to do", "this machine is not ready");
    }
    Ok(())
}

fn explain(error: hardtack_bake::Error) -> String {
    format!("{error}: {}", error.remedy())
}

fn check_build_tools() -> Findings {
    let mut findings = Findings::default();
    let rust = toolchain().map(|release| format!("Rust {release}, with the bare-metal target"));
    findings.add(rust.map_err(explain), Verdict::Bad);
    let linker = program("cc").map(|_| "cc, which links Cargo's build scripts".into());
    findings.add(linker.ok_or("there is no cc: on Debian, install gcc".into()), Verdict::Bad);
    let sources = Origin::own().map(|origin| format!("hosts come from {origin}"));
    findings.add(sources.map_err(explain), Verdict::Bad);

    let folder = cache_dir();
    let cache = cache_dir().display().to_string();
    match std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder)) {
        Ok(_) => findings.good(format!("the cache is {cache}")),
        Err(why) => findings.bad(format!("cannot write in {cache}: {why}: set HARDTACK_CACHE")),
    }
    for (name, purpose, package) in PROGRAMS {
        match program(name) {
            Some(_) => findings.good(format!("{name}, for {purpose}")),
            None => {
                findings.note(format!("no {name}, for {purpose}: on Debian, install {package}"))
            }
        }
    }
    findings
}

fn check_emulators(system: &System) -> Findings {
    let mut findings = Findings::default();
    let kvm = system.nested_kvm();
    let qemu = qemu::check_version(kvm.is_ok()).map(|version| format!("QEMU {version}"));
    findings.add(qemu.map_err(explain), Verdict::Bad);
    let kvm = kvm.map(|backend| format!("KVM, with nested {backend}"));
    findings.add(kvm.map_err(|why| format!("the CPU will be emulated: {why}")), Verdict::Note);
    let bochs = bochs::check_installed().map(|()| "Bochs, which emulates VT-x".into());
    findings.add(bochs.map_err(explain), Verdict::Note);
    findings
}
