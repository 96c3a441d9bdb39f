//! Resolves and opens the paths in an appliance file.

use std::env;
use std::path::{Path, PathBuf};

use super::recipe;
use crate::boot::Vmlinux;
use crate::config;
use crate::config::firmware::Firmware;
use crate::config::provision::Data;
use crate::disk::RawDiskCache;
use crate::error::{SourceSpan, Spanned};
use crate::firmware::rom::Rom;
use crate::initrd::Initrd;
use crate::input::InputFile;
use crate::provision::archive::Archive;
use crate::source::Recipe;
use crate::{Error, Result, host};

const PRODUCT_PREFIX: &str = "source:";

/// Resolves a path as `typed` in the `appliance` file. A leading `~` is the home folder, unless a
/// folder beside the file has that name.
pub fn resolve(appliance: &Path, typed: &str) -> PathBuf {
    let base = appliance.with_file_name("");
    match (Path::new(typed).strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) if !base.join("~").exists() => home.join(rest),
        _ => base.join(typed),
    }
}

/// Opens a path that is relative to the `appliance` file.
pub fn open_beside(
    appliance: &Path,
    Spanned { value, span }: &Spanned<String>,
) -> Result<InputFile> {
    let hint = format!("paths are relative to {}, or start with / or ~/", appliance.display());
    let input = InputFile::open(resolve(appliance, value), span, &hint)?;
    Ok(if Path::new(value).is_absolute() { input } else { input.with_origin(value.clone()) })
}

/// Unpacked disks, kernels and initrds, and the containers' init, so that each is made once however
/// many guests need it.
#[derive(Default)]
pub struct Cache {
    disks: RawDiskCache,
    kernels: Vec<(InputFile, Option<Vmlinux>)>,
    /// Each initrd, with the size of the RAM that it was found to fit in.
    initrds: Vec<(u64, Initrd)>,
    init: Option<Vec<u8>>,
}

/// Opens one guest's files.
pub struct Files<'a> {
    pub appliance: &'a Path,
    pub recipe: Option<Recipe>,
    /// The recipe of the stock firmware, once the guest has asked for that.
    pub firmware: Option<Recipe>,
    /// Every path opened so far, for `Appliance::inputs`.
    pub opened: &'a mut Vec<PathBuf>,
    pub cache: &'a mut Cache,
}

impl<'a> Files<'a> {
    pub fn new(
        appliance: &'a Path,
        recipe: Option<Recipe>,
        opened: &'a mut Vec<PathBuf>,
        cache: &'a mut Cache,
    ) -> Self {
        Self { appliance, recipe, firmware: None, opened, cache }
    }

    pub fn open(&mut self, path: &Spanned<String>) -> Result<InputFile> {
        let input = match path.value.strip_prefix(PRODUCT_PREFIX) {
            None => open_beside(self.appliance, path)?,
            Some(name) => {
                let products = self.products().ok_or_else(|| no_source(path))?;
                let hint = format!("name one of the files in {}", products.display());
                InputFile::open(products.join(name), &path.span, &hint)?
                    .with_origin(path.value.clone())
            }
        };
        self.opened.push(input.path.clone());
        Ok(input)
    }

    pub fn data(&mut self, data: &Data) -> Result<InputFile> {
        match data {
            Data::Path(path) => self.open(path),
            Data::Text(text) => {
                InputFile::from_bytes("this text".into(), &text.span, text.value.as_bytes())
            }
        }
    }

    pub fn firmware(&mut self, firmware: &Firmware, guest: &str) -> Result<Rom> {
        Rom::open(match firmware {
            Firmware::Stock(Spanned { value: name, span }) => {
                let recipe = self.firmware.insert(recipe::stock_firmware(span)?);
                self.opened.extend(recipe.inputs());
                let products = recipe.products().ok_or_else(|| {
                    let cause = format!("{guest} needs firmware, which has not been fetched");
                    span.error(cause, recipe::fetch_remedy(self.appliance, &[guest]))
                })?;
                InputFile::open(products.join(name), span, "remove its folder, and fetch again")
            }
            Firmware::File(path) => self.open(path).map_err(|error| {
                let remedy = format!("write \"uefi\", \"bios\" or a path: {}", error.remedy());
                error.with_remedy(remedy)
            }),
        }?)
    }

    pub fn raw_disk(&mut self, image: &Spanned<String>) -> Result<InputFile> {
        let input = self.open(image)?;
        self.cache.disks.raw(input)
    }

    /// The kernel inside a bzImage, if it can be unpacked.
    pub fn vmlinux(&mut self, kernel: &InputFile) -> Option<Vmlinux> {
        if let Some((_, known)) = self.cache.kernels.iter().find(|(known, _)| known == kernel) {
            return known.clone();
        }
        // A full or read-only cache does not stop a build that can do without it.
        let unpacked = Vmlinux::unpack(kernel).unwrap_or_else(|error| {
            kernel.warn(&format!("stays packed, and so boots slower: {error}"), error.remedy());
            None
        });
        self.cache.kernels.push((kernel.clone(), unpacked.clone()));
        unpacked
    }

    /// `files` as Linux will unpack them, in a guest that has `memory` bytes.
    pub fn linux_initrd(&mut self, files: Vec<InputFile>, memory: u64) -> Result<Initrd> {
        let mut known = self.cache.initrds.iter();
        if let Some((_, initrd)) = known.find(|(m, known)| *m <= memory && known.files == files) {
            return Ok(initrd.clone().with_files(files));
        }
        let mut initrd = Initrd::default();
        files.iter().try_for_each(|file| initrd.add(file, memory))?;
        self.cache.initrds.push((memory, initrd.clone()));
        Ok(initrd)
    }

    /// Builds the cpio archive of a guest's `files`. A file whose path ends in `/` goes into that
    /// folder under its own name. A path that is named replaces a file that a folder brings.
    pub fn archive(&mut self, files: &[(String, Data)], initrd: &Initrd) -> Result<Archive> {
        let mut archive = Archive::default();
        let named = Vec::from_iter(files.iter().map(|(path, _)| path.as_str()));
        for (path, data) in files {
            if let Data::Path(Spanned { value, span }) = data
                && let folder = resolve(self.appliance, value)
                && folder.is_dir()
            {
                archive.add_folder(
                    path.trim_end_matches('/'),
                    &folder,
                    &named,
                    span,
                    self.opened,
                )?;
                continue;
            }
            let file = self.data(data)?;
            if initrd.listing.has_folder(path) {
                let cause =
                    format!("/{path} is a folder in the initrd, and a file is to replace it");
                file.span.warn(cause, format!("to put the file into it, write \"/{path}/\""));
            }
            let is_folder = path.is_empty() || path.ends_with('/');
            archive.add_file(
                &if is_folder { format!("{path}{}", file.name()) } else { path.clone() },
                file,
            )?;
        }
        Ok(archive)
    }

    /// The containers' init, as an ELF file.
    pub fn init(&mut self) -> Result<&[u8]> {
        if self.cache.init.is_none() {
            let mut built = host::build_init()?;
            self.opened.append(&mut built.inputs);
            self.cache.init = Some(built.bytes);
        }
        Ok(self.cache.init.as_deref().unwrap_or_default())
    }

    /// A guest with a `source` and no `kernel` takes what the recipe made.
    pub fn default_to_products(&self, guest: &mut config::Guest) {
        let if_made = |name| {
            let made = self.products()?.join(name).exists();
            let span = &guest.source.as_ref()?.span;
            made.then(|| product(name, span))
        };
        let [kernel, initrd, image] = ["kernel", "initrd", "disk"].map(if_made);
        let disk = image.map(config::Disk::of);
        guest.kernel = kernel;
        guest.initrds = guest.initrds.take().or(initrd.map(|initrd| vec![initrd]));
        guest.disks.get_or_insert(Vec::from_iter(disk));
    }

    fn products(&self) -> Option<PathBuf> {
        self.recipe.as_ref()?.products()
    }
}

/// The path by which an appliance file would name a recipe's product.
pub fn product(name: &str, span: &SourceSpan) -> Spanned<String> {
    Spanned { value: format!("{PRODUCT_PREFIX}{name}"), span: span.clone() }
}

fn no_source(Spanned { value, span }: &Spanned<String>) -> Error {
    let cause = format!("\"{value}\" names a recipe's product, but the guest has no `source`");
    span.error(cause, "add source = \"RECIPE.toml\", or name a file")
}
