//! Runs Cargo for the bare-metal target, unaffected by any outer build's settings.

use std::env;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::HostBinary;
use super::features::{self, Features};
use crate::{Error, Result, cache_dir};

const TARGET: &str = "x86_64-unknown-none";
const MIN_RUST: &str = env!("CARGO_PKG_RUST_VERSION");
const PROFILE: &[&str] = &[
    "opt-level='s'",
    "lto='fat'",
    "codegen-units=1",
    "panic='abort'",
    "overflow-checks=false",
    "debug-assertions=false",
    "debug=false",
    "incremental=false",
    "strip='debuginfo'",
];

/// How one kind of binary is built.
pub struct Settings {
    /// What it adds to [`PROFILE`].
    profile: &'static [&'static str],
    flags: &'static [&'static str],
}

/// The host is optimized for size, and most of all where it only boots. That goes for `hardtack-cpu`
/// too, as what an exit needs of it is inlined elsewhere. The crates that unpack and check the
/// payload or read a guest's code are optimized for speed.
const HOST: Settings = Settings {
    profile: &[
        "package.hardtack.opt-level='z'",
        "package.hardtack-boot.opt-level='z'",
        "package.hardtack-console.opt-level='z'",
        "package.hardtack-cpu.opt-level='z'",
        "package.hardtack-iommu.opt-level='z'",
        "package.hardtack-placement.opt-level='z'",
        "package.hardtack-platform.opt-level='z'",
        "package.rand_chacha.opt-level='z'",
        "package.smoltcp.opt-level='z'",
        "package.hardtack-emulate.opt-level=3",
        "package.hardtack-manifest.opt-level=2",
        "package.lz4_flex.opt-level=3",
        "package.xxhash-rust.opt-level=3",
    ],
    flags: &[
        "-Crelocation-model=pie",
        // Calls are direct, and not through a table that the checksum runs too early to use.
        "-Crelro-level=off",
        "-Cjump-tables=no",
        "-Clink-arg=-Thardtack.ld",
        "-Clink-arg=-Tdefmt.x",
    ],
};
/// The init has no loader to relocate it.
pub const INIT: Settings =
    Settings { profile: &["strip='symbols'"], flags: &["-Crelocation-model=static"] };
/// Prefixes of the environment variables through which an outer build, or Clippy, would affect this
/// one.
const OUTER_BUILD_VARIABLES: [&str; 6] = [
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
    "CARGO_PROFILE_",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTFLAGS",
];

/// A build directory that is locked until this is dropped. Cargo's own lock is released too soon:
/// another build could replace the binary before it is read.
pub struct BuildDir {
    folder: PathBuf,
    _lock: File,
}

/// An ELF file, and the files that it was built from.
pub struct Binary {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub inputs: Vec<PathBuf>,
}

impl Binary {
    pub fn read(path: &Path, inputs: Vec<PathBuf>) -> Result<Self> {
        let bytes = fs::read(path).map_err(Error::io("read", path))?;
        Ok(Self { path: path.into(), bytes, inputs })
    }
}

/// The part that we need of one line of `--message-format=json`.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    manifest_path: PathBuf,
    executable: Option<PathBuf>,
}

impl BuildDir {
    pub fn lock(folder: &Path) -> Result<Self> {
        let lock = || {
            fs::create_dir_all(folder)?;
            let lock = File::create(folder.join("lock"))?;
            lock.lock()?;
            // The path goes into the compiler's flags, where another spelling rebuilds every crate.
            Ok(Self { folder: path::absolute(folder)?.components().collect(), _lock: lock })
        };
        lock().map_err(Error::io("write in", folder))
    }

    /// Builds a package's host, with `only` these features of `hardtack`, or else its
    /// defaults.
    pub fn build(&self, manifest: &Path, only: Option<&Features>) -> Result<HostBinary> {
        let manifest = manifest.canonicalize().map_err(Error::io("read", manifest))?;
        let choice = only.map(|only| features::arguments(&manifest, only)).unwrap_or_default();
        HostBinary::of(self.link(&manifest, &HOST, &choice)?)
    }

    /// Builds a package's one binary. `choice` has the arguments that choose its features.
    pub fn link(&self, manifest: &Path, settings: &Settings, choice: &[String]) -> Result<Binary> {
        let manifest = manifest.canonicalize().map_err(Error::io("read", manifest))?;
        let package = manifest.with_file_name("");
        let profile = PROFILE.iter().chain(settings.profile);
        let profile = profile.map(|setting| format!("--config=profile.release.{setting}"));
        let choice = Vec::from_iter(profile.chain(choice.iter().cloned()));
        let (_, mut flags) = find_toolchain(&package)?;
        flags.extend(settings.flags.iter().map(ToString::to_string));
        flags.push(remap(&self.folder, "/build"));

        // The first build on a machine creates the registry folder that it should have remapped, so
        // it is repeated.
        let registries = remap_registries();
        let mut artifacts = self.cargo(&manifest, &choice, &[&flags[..], &registries].concat())?;
        if remap_registries() != registries {
            artifacts = self.cargo(&manifest, &choice, &[flags, remap_registries()].concat())?;
        }

        let binaries: Vec<_> = artifacts.iter().flat_map(|artifact| &artifact.executable).collect();
        let [elf] = binaries[..] else {
            let cause = format!("{} builds {} binaries", manifest.display(), binaries.len());
            return Err(Error::new(cause, "name the Cargo.toml of a package with exactly one"));
        };
        let local = artifacts.iter().filter(|artifact| artifact.package_id.starts_with("path+"));
        let mut inputs = sources(&elf.with_extension("d"))?;
        inputs.extend(local.map(|artifact| artifact.manifest_path.clone()));
        let around =
            package.ancestors().flat_map(|up| ["Cargo.toml", "Cargo.lock"].map(|f| up.join(f)));
        inputs.extend(around.filter(|file| file.is_file()));
        Binary::read(elf, inputs)
    }

    fn cargo(&self, manifest: &Path, choice: &[String], flags: &[String]) -> Result<Vec<Artifact>> {
        let mut cargo = tool("CARGO", "cargo", &manifest.with_file_name(""));
        cargo.args(["build", "--release", "--target", TARGET]).args(choice);
        // On a terminal, Cargo shows its progress.
        cargo.args((!io::stderr().is_terminal()).then_some("--quiet"));
        cargo.arg("--message-format=json-render-diagnostics").arg("--manifest-path").arg(manifest);
        for (name, _) in env::vars_os() {
            if OUTER_BUILD_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
            {
                cargo.env_remove(name);
            }
        }
        for variable in ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env(variable, self.folder.join("target"));
        }
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("DEFMT_LOG", "info");
        let messages = output(&mut cargo)?;
        Ok(messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }
}

/// The part that we need of `cargo metadata`.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
}

/// Makes Cargo fetch a package's dependency `name`, and finds the `Cargo.lock` that came with it.
pub fn lock_file_of(name: &str, manifest: &Path) -> Result<Option<PathBuf>> {
    let mut cargo = tool("CARGO", "cargo", &manifest.with_file_name(""));
    cargo.args(["metadata", "--quiet", "--format-version=1", "--filter-platform", TARGET]);
    let metadata = serde_json::from_str::<Metadata>(&output(&mut cargo)?);
    let mut packages = metadata.into_iter().flat_map(|metadata| metadata.packages);
    Ok(packages.find(|package| package.name == name).and_then(|package| {
        let mut above = package.manifest_path.ancestors().map(|up| up.with_file_name("Cargo.lock"));
        above.find(|file| file.is_file())
    }))
}

/// Checks that this machine can build a host, and returns its release of Rust.
pub fn toolchain() -> Result<String> {
    output(tool("CARGO", "cargo", ".".as_ref()).arg("--version"))?;
    find_toolchain(".".as_ref()).map(|(release, _)| release)
}

/// Returns Rust's release, and the flags that find the target's libraries and keep the toolchain's
/// path out of the host.
fn find_toolchain(package: &Path) -> Result<(String, Vec<String>)> {
    let rustc = |arguments: &[&str]| output(tool("RUSTC", "rustc", package).args(arguments));
    let version = rustc(&["-vV"])?;
    let field = |name| version.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let (release, commit) = (field("release: "), field("commit-hash: "));
    let sysroot = PathBuf::from(rustc(&["--print", "sysroot"])?.trim_end());
    let mut flags = vec![remap(&sysroot.join("lib/rustlib/src/rust"), &format!("/rustc/{commit}"))];

    let has_target = |sysroot: &Path| sysroot.join("lib/rustlib").join(TARGET).join("lib").is_dir();
    if !has_target(&sysroot) {
        let fallback = cache_dir().join(format!("sysroot/{release}-{commit:.9}"));
        let fallback = path::absolute(fallback).ok().filter(|folder| has_target(folder));
        let fallback = fallback.ok_or_else(|| {
            Error::new(
                format!("Rust {release} here has no libraries for the target {TARGET}"),
                format!(
                    "run `rustup target add {TARGET}`; without rustup, a checkout's ci/setup \
                     builds them"
                ),
            )
        })?;
        flags.push(format!("--sysroot={}", fallback.display()));
    }
    let numbers = |text: &str| Vec::from_iter(text.split('.').map_while(|n| n.parse::<u32>().ok()));
    if numbers(release) < numbers(MIN_RUST) {
        let cause = format!("the host needs Rust {MIN_RUST} or later, and this is {release}");
        return Err(Error::new(cause, "run `rustup update`"));
    }
    Ok((release.into(), flags))
}

/// Flags that remap the paths of Cargo's registries. Panic messages hold those paths, which would
/// differ by user and by mirror.
fn remap_registries() -> Vec<String> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"));
    let registries = fs::read_dir(home.join("registry/src")).into_iter().flatten().flatten();
    let mut flags: Vec<_> = registries.map(|registry| remap(&registry.path(), "/crates")).collect();
    flags.sort();
    flags.push(remap(&home.join("git/checkouts"), "/git"));
    flags
}

fn remap(from: &Path, to: &str) -> String {
    format!("--remap-path-prefix={}={to}", from.display())
}

/// The prerequisites in the Make rule that Cargo writes beside a binary.
fn sources(rule: &Path) -> Result<Vec<PathBuf>> {
    let rule = fs::read_to_string(rule).map_err(Error::io("read", rule))?.replace("\\ ", "\0");
    Ok(rule.split_whitespace().skip(1).map(|word| word.replace('\0', " ").into()).collect())
}

/// A command for `name`, or for the program in the environment `variable`. It runs in the package's
/// folder, where rustup looks for its choice of toolchain.
fn tool(variable: &str, name: &str, package: &Path) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or(name.into()));
    command.current_dir(package).stdin(Stdio::null()).stderr(Stdio::inherit());
    command
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| {
        let cause = format!("cannot run {program} to build the host: {error}");
        Error::new(
            cause,
            "install Rust, or give a built host with --host-elf if no guest is a container",
        )
    })?;
    if !output.status.success() {
        let cause = format!("the host did not build: {program} ended with {}", output.status);
        return Err(Error::new(cause, "its own messages are above"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_directory_gives_the_same_flags_however_it_is_spelled() {
        let folder = tempfile::tempdir().unwrap();
        let flag = |end| remap(&BuildDir::lock(&folder.path().join(end)).unwrap().folder, "/build");
        let plain = format!("--remap-path-prefix={}/a=/build", folder.path().display());
        assert_eq!(["a", "a/", "./a//"].map(flag), [&*plain; 3]);
    }
}
