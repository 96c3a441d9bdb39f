//! Loads an appliance file and plans its guests: every file is found and of the right kind, and
//! everything has its address in guest RAM.

mod driver_guest;
mod files;
mod firmware;
mod guest;
mod recipe;
mod root;
mod updates;

use std::ops::Range;
use std::path::{Path, PathBuf};

use hardtack_manifest as manifest;
use hardtack_manifest::trailer::{Trailer, kind};
use hardtack_types::low32;
use zerocopy::FromZeros;

use crate::config::{self, Config};
use crate::error::Spanned;
use crate::host::features::Features;
use crate::image::sealing::Sealing;
use crate::microcode::Microcode;
use crate::source::Recipe;
use crate::{
    Baked, BootInfo, HostBinary, HostSource, Needs, PackProgress, Result, Warning, container, image,
};
use files::{Cache, open_beside};
pub(crate) use files::{Files, product, resolve};
pub(crate) use guest::Guest;
use recipe::{Fetched, check_fetched};
pub use recipe::{implied_recipes, recipes};

/// An appliance file's guests, checked and ready to bake.
pub struct Appliance {
    pub(crate) host: manifest::Host,
    pub(crate) microcode: Option<Vec<u8>>,
    pub(crate) networks: Option<config::NetworkSection>,
    pub(crate) trailer: Trailer,
    /// The records that follow it.
    pub(crate) records: Vec<u8>,
    pub(crate) guests: Vec<Guest>,
    pub(crate) features: Features,
    /// Those that signing would add.
    signing_features: Option<Result<Features>>,
    pub(crate) sealing: Option<Sealing>,
    source: HostSource,
    inputs: Vec<PathBuf>,
    warnings: Vec<Warning>,
}

impl Appliance {
    /// Reads the appliance `file` and checks the files of the named `guests`, or of all its
    /// guests if none is named.
    pub fn load(file: &Path, guests: &[String]) -> Result<Self> {
        let Config {
            host,
            microcode: paths,
            networks,
            trailer,
            mut records,
            package,
            mut features,
            signing_features,
            update,
            guests,
            start,
        } = Config::read(file, guests)?;
        let source = package.map(|path| host_package(file, &path)).transpose()?.unwrap_or_default();
        let mut microcode = Microcode::default();
        for Spanned { value, span } in &paths {
            microcode.add(&resolve(file, value), span)?;
        }
        let fetched = guests.iter().map(|guest| Fetched::open(file, guest));
        let fetched = fetched.collect::<Result<Vec<_>>>()?;
        check_fetched(file, &guests, &fetched)?;

        let mut inputs = vec![file.to_owned()];
        inputs.append(&mut microcode.inputs);
        let mut cache = Cache::default();
        let load = |(guest, fetched): (config::Guest, Fetched)| {
            let Fetched { recipe, image, .. } = fetched;
            inputs.extend(recipe.iter().flat_map(Recipe::inputs));
            let mut files = Files::new(file, recipe, &mut inputs, &mut cache);
            let (updates, has_pci) = (guest.updates.clone(), !guest.pci.functions.is_empty());
            let mut guest = Guest::load(guest, image.as_ref(), &host, &mut files)?;
            updates.map(|span| updates::add_disk(&mut guest, span, has_pci)).transpose()?;
            Ok(guest)
        };
        let guests = guests.into_iter().zip(fetched).map(load).collect::<Result<Vec<_>>>()?;
        if guests.iter().flat_map(|guest| &guest.disks).any(|disk| disk.target.is_none()) {
            features.insert("baked-disks");
        }
        if guests.iter().any(|guest| guest.info.firmware.is_some()) {
            features.insert("firmware");
        }
        for (guest, index) in guests.iter().zip(0..) {
            if let Some(Range { start, end }) = guest.boot.places.strings {
                let value = [start, end - start].map(|it| low32(it).to_le_bytes());
                records.extend(config::secrets::encode(
                    kind::STRINGS,
                    &[index],
                    value.as_flattened(),
                ));
            }
        }
        let microcode = microcode.section();
        let warnings = start.take_warnings();
        let mut appliance = Self {
            host,
            microcode,
            networks,
            trailer,
            records,
            guests,
            features,
            signing_features: Some(signing_features),
            sealing: None,
            source,
            inputs,
            warnings,
        };
        update.map(|update| appliance.take_updates(file, &update)).transpose()?;
        Ok(appliance)
    }

    /// An appliance with no guests, for a host that is run attended: it halts after a fatal error.
    pub(crate) fn empty() -> Self {
        Self {
            host: manifest::Host {
                name: "built-in".bytes().collect(),
                reboot_after_fatal: None,
                ..manifest::Host::default()
            },
            microcode: None,
            networks: None,
            trailer: Trailer::new_zeroed(),
            records: Vec::new(),
            guests: Vec::new(),
            features: Features::new(),
            signing_features: None,
            sealing: None,
            source: HostSource::Stock,
            inputs: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Writes the flat image to `output` and returns its length. The same inputs give the same
    /// bytes. After an error, `output` is as it was.
    pub fn bake(&self, host: &HostBinary, output: &Path) -> Result<u64> {
        self.bake_reporting(host, output, &mut |_| {}).map(|baked| baked.len)
    }

    /// As [`bake`](Self::bake), and passes its progress to `report`.
    pub fn bake_reporting(
        &self,
        host: &HostBinary,
        output: &Path,
        report: &mut dyn FnMut(PackProgress),
    ) -> Result<Baked> {
        host.check(&self.features, self.networks.as_ref().is_some_and(|it| it.awaits_date()))?;
        image::write(self, host, output, report)
    }

    /// Packs the guests without building a host or writing an image, and returns what a machine
    /// must have to run them.
    pub fn dry_run(&self, report: &mut dyn FnMut(PackProgress)) -> Result<Needs> {
        image::dry_run(self, report)
    }

    /// The host that the file names, or the stock one.
    pub fn host(&self) -> &HostSource {
        &self.source
    }

    /// The files and folders that the guests were read from.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    /// The warnings about the appliance file. They do not stop a build.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// What each guest boots, and where that was found.
    pub fn boot_info(&self) -> impl Iterator<Item = &BootInfo> {
        self.guests.iter().map(|guest| &guest.info)
    }

    /// The guests' names, in the file's order.
    pub fn guests(&self) -> impl Iterator<Item = &str> {
        self.guests.iter().map(|guest| guest.settings.name.as_str())
    }
}

/// The name and recipe of each guest that has a `source`, among the named `guests` of an appliance
/// `file`, or among all its guests if none is named.
pub fn sources(file: &Path, guests: &[String]) -> Result<Vec<(String, PathBuf)>> {
    let mut sources = Vec::new();
    for guest in Config::read(file, guests)?.guests {
        if let Some(source) = &guest.source {
            sources.push((guest.name().into(), open_beside(file, source)?.path));
        }
    }
    Ok(sources)
}

/// Internal to Hardtack's crates.
///
/// As [`sources`], for the name and image of each guest that has a `container`.
#[doc(hidden)]
pub fn containers(file: &Path, guests: &[String]) -> Result<Vec<(String, hardtack_oci::Source)>> {
    let mut containers = Vec::new();
    for guest in Config::read(file, guests)?.guests {
        if let Some(keys) = &guest.container {
            containers.push((guest.name().into(), container::source(file, keys)?));
        }
    }
    Ok(containers)
}

fn host_package(appliance: &Path, Spanned { value, span }: &Spanned<String>) -> Result<HostSource> {
    let path = resolve(appliance, value);
    if path.join("Cargo.toml").is_file() || path.ends_with("Cargo.toml") && path.is_file() {
        return Ok(HostSource::Package(path));
    }
    let remedy = format!("name a folder with a Cargo.toml, relative to {}", appliance.display());
    Err(span.error(format!("there is no Cargo package at {}", path.display()), remedy))
}
