//! Plans a container guest: its image becomes a read-only disk, and the way to run it becomes a
//! file for the init, in the guest's initramfs.

mod process;
mod user;

use std::fs::{File, Permissions};
use std::mem;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hardtack_init::config as init;
use hardtack_manifest::Host;
use hardtack_oci::{Extra, Image, Lock, Root, Source, Store};

use crate::appliance::{Files, product, resolve};
use crate::config::container::Container;
use crate::config::{self, Disk};
use crate::error::{SourceSpan, Spanned};
use crate::initrd::Initrd;
use crate::input::{InputFile, cache_write_error};
use crate::provision::archive::Archive;
use crate::{Error, Result, cache_dir, cmdline};

/// The kernel's options, before the guest's own.
const OPTIONS: &str = "quiet";
/// The files that the init writes, unless the guest's `files` has them.
const INIT_WRITES: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

/// A container's parts, ready to be packed.
pub struct Plan {
    /// The EROFS file system, which is the guest's last disk.
    pub root: InputFile,
    /// The archive of the init and its configuration, which is the guest's last initrd.
    pub initrd: InputFile,
    pub digest: String,
    /// Quoted as for a shell.
    pub command: String,
}

/// A written root file system, to look files up in.
struct FileSystem {
    index: Root,
    file: File,
}

/// Where the image of a `container` in the `appliance` file is.
pub fn source(appliance: &Path, container: &Container) -> Result<Source> {
    let Spanned { value, span } = &container.image;
    Source::parse(value, &|typed| resolve(appliance, typed)).map_err(blame(span))
}

/// Opens the image of a `container`. `None` is one that has not been fetched.
pub fn open(appliance: &Path, container: &Container) -> Result<Option<Image>> {
    let source = source(appliance, container)?;
    let open = |lock| Image::open(&source, &lock, &Store::new(&cache_dir()));
    Lock::read(appliance).and_then(open).map_err(blame(&container.image.span))
}

impl Plan {
    /// Takes the `files` of `guest` for the root, and gives it the stock kernel if it has none.
    pub fn new(
        guest: &mut config::Guest,
        container: &Container,
        image: &Image,
        host: &Host,
        files: &mut Files,
    ) -> Result<Self> {
        let span = &container.image.span;
        add_stock_parts(guest, container);
        files.opened.extend(image.inputs());
        let top_layer =
            files.archive(&mem::take(&mut guest.provision.files), &Initrd::default())?;
        let extras = top_layer.extras()?;
        let disks = guest.disks.as_deref().unwrap_or_default();
        let (root, file_system) = write_root(image, &extras, span)?;
        warn_of_lost_data(container, image, &extras);

        let is_own = |path: &&str| extras.iter().any(|extra| extra.path == *path);
        let process = process::plan(guest.name(), container, image.config(), &file_system)?;
        let config = init::Config {
            hostname: guest.name().into(),
            root: device(disks.len()),
            volumes: container.volumes.iter().map(|it| volume(it, &disks[it.disk])).collect(),
            nics: guest.nics.len(),
            own_files: INIT_WRITES.into_iter().filter(is_own).map(Into::into).collect(),
            stop_signal: process::stop_signal(image.config(), span)?,
            // The rest is for unmounting.
            stop_timeout: host.power_button_grace * 2 / 3,
            probe: process::probe(container, image.config(), &process, &file_system)?,
            process,
            has_host_variables: guest.provision.room != 0,
        };

        let program = InputFile::from_bytes("init".into(), span, files.init()?)?;
        program
            .file()?
            .set_permissions(Permissions::from_mode(0o755))
            .map_err(cache_write_error)?;
        let mut initrd = Archive::default();
        initrd.add_file("init", program)?;
        initrd
            .add_file(init::FILE, InputFile::from_bytes("init".into(), span, &config.encode())?)?;
        let initrd = initrd.finish(false, span)?.with_origin("the container's init".into());
        let words = config.process.command.iter().map(String::as_str);
        let command = shlex::try_join(words)
            .map_err(|_| span.error("the image's command has a zero byte", "add `command`"))?;
        Ok(Self { root, initrd, digest: image.digest().into(), command })
    }
}

fn add_stock_parts(guest: &mut config::Guest, container: &Container) {
    let stock = |name| product(name, &container.image.span);
    // The stock modules fit only the stock kernel.
    if guest.kernel.is_none() {
        guest.kernel = Some(stock("kernel"));
        guest.initrds.get_or_insert_default().insert(0, stock("modules"));
    }
    if !container.volumes.is_empty() {
        guest.initrds.get_or_insert_default().push(stock("tools"));
    }
    guest.cmdline.value = cmdline::join(OPTIONS, &guest.cmdline.value);
}

fn write_root(
    image: &Image,
    extras: &[Extra],
    span: &SourceSpan,
) -> Result<(InputFile, FileSystem)> {
    let mut index = None;
    let root = InputFile::generate("the container's root".into(), span, |temp| {
        index = Some(image.write_root(extras, temp.file()).map_err(blame(span))?);
        Ok(())
    })?;
    let file_system = FileSystem { index: index.expect("it has been written"), file: root.file()? };
    Ok((root, file_system))
}

fn volume(volume: &config::container::Volume, disk: &Disk) -> init::Volume {
    init::Volume {
        path: volume.path.clone(),
        device: device(volume.disk),
        partition: disk.target.as_ref().map(|target| target.value.to_string()).unwrap_or_default(),
        size: volume.size,
        read_only: disk.read_only,
    }
}

/// Linux's name for the guest's disk of this index.
fn device(index: usize) -> String {
    format!("/dev/vd{}", ('a'..='z').nth(index).expect("a guest has fewer disks"))
}

/// The path of the volume that holds `path`, if one does.
fn volume_of<'a>(container: &'a Container, path: &str) -> Option<&'a str> {
    let mut paths = container.volumes.iter().map(|volume| volume.path.as_str());
    paths.find(|volume| Path::new(path).starts_with(volume))
}

fn warn_of_lost_data(container: &Container, image: &Image, extras: &[Extra]) {
    let span = &container.image.span;
    for folder in &image.config().volumes {
        if volume_of(container, folder).is_none() {
            span.warn(
                format!(
                    "the image keeps data in {folder:?}, which is lost whenever the guest stops"
                ),
                format!("to keep it, add volumes = {{ {folder:?} = {{ partition = \"LABEL\" }} }}"),
            );
        }
    }
    for volume in extras.iter().filter_map(|extra| volume_of(container, &extra.path)) {
        span.warn(
            format!("`files` in {volume} reach that volume only when it is first formatted"),
            "put files that will change outside the volume",
        );
    }
}

impl FileSystem {
    /// The first `limit` bytes of a file, as text. A file that is missing is empty.
    fn text(&self, path: &str, limit: u64) -> Result<String> {
        let bytes = self.index.read(path, &self.file, limit).map_err(Error::from_oci)?;
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into())
    }
}

fn blame(span: &SourceSpan) -> impl Fn(hardtack_oci::Error) -> Error {
    |error| Error::from_oci(error).at(span)
}
