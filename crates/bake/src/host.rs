//! The host binary: where it comes from, and its flat form.

mod cargo;
pub(crate) mod features;
pub(crate) mod headers;
mod log_table;
mod origin;
mod project;

use std::path::{Path, PathBuf};

use hardtack_manifest::checksum;
use hardtack_types::{MIB, PAGE_SIZE, to_usize};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol};

use self::cargo::Binary;
pub use self::cargo::toolchain;
use self::features::Features;
pub use self::origin::Origin;
pub(crate) use self::project::build_init;
use crate::boot::spec::linux;
use crate::{Appliance, Baked, Error, Result, cache_dir};

/// Far more than any host needs, so that a wrong linker script fails and does not fill RAM.
const MAX_LEN: u64 = 256 * MIB;

/// Where the host comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HostSource {
    /// The `hardtack` crate's own, built from a project that is generated in the cache.
    #[default]
    Stock,
    /// The one binary of the package with this `Cargo.toml`, or in this folder.
    Package(PathBuf),
    /// An ELF file that is already built.
    Elf(PathBuf),
}

impl HostSource {
    /// Builds the host with every backend, driver and device, unless it is up to date. Builds that
    /// run at once wait for each other.
    pub fn build(&self) -> Result<HostBinary> {
        self.build_with(None)
    }

    /// As [`build`](Self::build), but leaves out what `appliance` does not use. A package allows
    /// that by having `hardtack/default` among its default features, and not in its dependency.
    pub fn build_for(&self, appliance: &Appliance) -> Result<HostBinary> {
        self.build_with(Some(&appliance.features))
    }

    fn build_with(&self, features: Option<&Features>) -> Result<HostBinary> {
        match self {
            Self::Stock => project::build(&project::STOCK, features),
            Self::Package(path) => HostBinary::of_package(path, &build_dir_for(path)?, features),
            Self::Elf(elf) => HostBinary::of(Binary::read(elf, vec![elf.clone()])?),
        }
    }
}

/// Builds the self-test, the image that qualifies a machine, and writes it to `output`.
pub fn bake_selftest(output: &Path) -> Result<Baked> {
    let host = project::build(&project::SELFTEST, None)?;
    Appliance::empty().bake_reporting(&host, output, &mut |_| {})
}

/// The folder in the cache for building the sources at `origin`. The hosts of one workspace share
/// it, and so compile their dependencies once.
fn build_dir_for(origin: &Path) -> Result<PathBuf> {
    let origin = origin.canonicalize().map_err(Error::io("read", origin))?;
    let workspace = origin.ancestors().find(|folder| folder.join("Cargo.lock").is_file());
    let workspace = workspace.or(origin.parent()).unwrap_or(&origin);
    let key = checksum(workspace.as_os_str().as_encoded_bytes());
    Ok(cache_dir().join(format!("host/{key:016x}")))
}

/// A host, flattened: a bzImage that ends where the payload will start.
pub struct HostBinary {
    elf: Vec<u8>,
    bytes: Vec<u8>,
    checksum: u64,
    log_table: Vec<u8>,
    inputs: Vec<PathBuf>,
}

impl HostBinary {
    /// The files that it was built from.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    /// The ELF file that it came from, with the symbols that a debugger needs.
    pub fn elf(&self) -> &[u8] {
        &self.elf
    }

    pub(crate) fn of_package(path: &Path, folder: &Path, only: Option<&Features>) -> Result<Self> {
        let manifest = if path.is_dir() { &path.join("Cargo.toml") } else { path };
        cargo::BuildDir::lock(folder)?.build(manifest, only)
    }

    /// Checks that the host has the `wanted` device features, and at least one wanted backend.
    /// Drivers are not checked, since which are needed depends on the machine. A lease's time server is
    /// done without, unless the appliance `awaits_date`.
    pub(crate) fn check(&self, wanted: &Features, awaits_date: bool) -> Result<()> {
        let Some(built) = features::of_host(&self.bytes) else { return Ok(()) };
        let mut missing = wanted.iter().filter(|feature| !built.contains(feature));
        let has_backend = ["svm", "vmx"].iter().any(|f| wanted.contains(f) && built.contains(f));
        let is_required = |feature: &&&str| match **feature {
            "network" | "storage" | "baked-disks" | "firmware" | "iommu" | "passthrough" => true,
            "linux-driver" | "direct-interrupts" | "partitioning" | "secrets" => true,
            "machines" | "metrics" | "resolver" | "updates" => true,
            "ntp" => awaits_date,
            "svm" | "vmx" => !has_backend,
            _ => false,
        };
        let Some(feature) = missing.find(is_required) else { return Ok(()) };
        Err(Error::new(
            format!("the appliance needs `{feature}`, and its host was built without"),
            format!("turn on the feature `{feature}` of the host's dependency on hardtack"),
        ))
    }

    /// A placeholder for a dry run, where only the payload matters.
    pub(crate) fn empty() -> Self {
        Self { elf: vec![], bytes: vec![], checksum: 0, log_table: vec![], inputs: vec![] }
    }

    fn of(Binary { path, bytes, inputs }: Binary) -> Result<Self> {
        Self::flatten(&bytes, inputs).map_err(|why| {
            Error::new(
                format!("{} is not a Hardtack host: {why}", path.display()),
                "use an unstripped binary that calls `hardtack::main!`, linked with hardtack.ld",
            )
        })
    }

    fn flatten(elf: &[u8], inputs: Vec<PathBuf>) -> Result<Self, String> {
        let elf = ElfFile64::<Endianness>::parse(elf).map_err(|_| "it is no 64-bit ELF file")?;
        let address = |name| match elf.symbol_by_name(name) {
            Some(symbol) => Ok(symbol.address()),
            None => Err(format!("it has no symbol {name}")),
        };
        let start = address("hardtack_image_start")?;
        let offset = |name| match address(name)?.checked_sub(start) {
            Some(offset) if offset <= MAX_LEN => Ok(offset),
            _ => Err(format!("{name} lies outside the image")),
        };
        let len = offset("hardtack_payload")?;
        if !len.is_multiple_of(PAGE_SIZE) {
            return Err("hardtack_payload is not on a page boundary".into());
        }

        let mut bytes = vec![0; to_usize(len)];
        for segment in elf.segments() {
            let data = segment.data().map_err(|error| error.to_string())?;
            let size = segment.size().max(data.len() as u64);
            if segment.address().saturating_add(size).saturating_sub(start) > len {
                return Err("a segment reaches past hardtack_payload".into());
            }
            // The linker may map the ELF headers, which come before the image.
            let data = data.get(to_usize(start.saturating_sub(segment.address()))..).unwrap_or(&[]);
            let at = to_usize(segment.address().saturating_sub(start));
            bytes[at..][..data.len()].copy_from_slice(data);
        }

        let header = headers::setup(&mut bytes).filter(|header| header.header == linux::MAGIC);
        let setup_len = header.ok_or("it does not start with a bzImage header")?.setup_len();
        let sealed = offset("hardtack_sealed_start")?..offset("hardtack_sealed_end")?;
        let sealed = bytes
            .get(to_usize(sealed.start)..to_usize(sealed.end))
            .filter(|_| sealed.start >= setup_len)
            .ok_or("its sealed bytes do not lie between the setup code and the payload")?;
        let checksum = checksum(sealed);
        let log_table = log_table::extract(&elf)?;
        Ok(Self { elf: elf.data().into(), bytes, checksum, log_table, inputs })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn checksum(&self) -> u64 {
        self.checksum
    }

    pub(crate) fn log_table(&self) -> &[u8] {
        &self.log_table
    }

    /// The largest payload that the boot headers can describe.
    pub(crate) fn max_payload_len(&self) -> u64 {
        headers::MAX_LEN - self.bytes.len() as u64
    }
}
