//! Reading a built image.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use hardtack_manifest::file::PayloadFile;
use hardtack_manifest::handover::Roster;
use hardtack_manifest::seal::{self, Seal};
use hardtack_manifest::{self as manifest, ELSEWHERE, Payload};
use hardtack_types::{MIB, PAGE_SIZE, to_usize};

use super::{Definition, sealing};
use crate::file_kind::FileKind;
use crate::host::{features, headers};
use crate::{BootInfo, Error, Needs, Result, boot};

/// How far into a file its payload is looked for.
const MAX_HOST_LEN: u64 = 1024 * MIB;

/// A built image that is read from its file on demand, with every byte of its payload verified.
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub struct ImageFile {
    file: File,
    len: u64,
    host: Vec<u8>,
    payload: PayloadFile,
    seal: Option<Seal>,
}

impl ImageFile {
    /// Opens and verifies the image at `path`, in bounded memory whatever its size.
    pub fn open(path: &Path) -> Result<Self> {
        let (_, len) = FileKind::of(path)?;
        let file = File::open(path).map_err(Error::io("read", path))?;
        Self::check(file, len).map_err(|error| match error.kind() {
            io::ErrorKind::Other => Error::new(
                format!("{}: {error}", path.display()),
                "`hardtack build` makes an image from an appliance file",
            ),
            _ => Error::io("read", path)(error),
        })
    }

    fn check(file: File, len: u64) -> io::Result<Self> {
        let starts_payload = |&at: &u64| {
            let mut page = [0; to_usize(PAGE_SIZE)];
            let read = file.read_at(&mut page, at).unwrap_or(0);
            Payload::total_len(&page[..read]) != Err(manifest::Error::Missing)
        };
        let mut pages = (0..len.min(MAX_HOST_LEN)).step_by(to_usize(PAGE_SIZE));
        let offset = pages.find(starts_payload).unwrap_or(0);
        let payload = PayloadFile::open(file.try_clone()?, offset)?;
        payload.verify()?;
        let mut host = vec![0; to_usize(offset)];
        file.read_exact_at(&mut host, 0)?;
        headers::with_payload_len(&host, 0).ok_or_else(|| io::Error::other("it has no host"))?;
        let seal =
            (payload.manifest().tail_len() != 0).then(|| check_seal(&file, &host)).transpose()?;
        Ok(Self { file, len, host, payload, seal })
    }

    /// Its seal, if it is signed or takes updates.
    pub fn seal(&self) -> Option<&Seal> {
        self.seal.as_ref()
    }

    /// Its guests, as a handover compares them.
    pub fn definitions(&self) -> io::Result<Vec<Definition>> {
        Definition::all(&self.payload)
    }

    /// Its roster, if it has one and can take over from a host of this release.
    pub fn roster(&self) -> Option<Roster> {
        let mut page = [0; to_usize(PAGE_SIZE)];
        self.file.read_exact_at(&mut page, self.seal?.len.get().checked_sub(PAGE_SIZE)?).ok()?;
        Roster::ending(&page).cloned()
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// A reader of the whole file.
    pub fn reader(&self) -> io::Result<impl Read + '_> {
        io::Seek::rewind(&mut &self.file)?;
        Ok((&self.file).take(self.len))
    }

    /// As [`Image::payload_offset`].
    pub fn payload_offset(&self) -> usize {
        self.host.len()
    }

    /// Its manifest and sections.
    pub fn payload(&self) -> &PayloadFile {
        &self.payload
    }

    /// As [`Image::small_kernel`].
    pub fn small_kernel(&self) -> Vec<u8> {
        let mut kernel =
            headers::with_payload_len(&self.host, PAGE_SIZE).expect("it has a host's header");
        kernel.extend(ELSEWHERE);
        kernel.resize(self.host.len() + to_usize(PAGE_SIZE), 0);
        kernel
    }

    /// As [`Image::features`].
    pub fn features(&self) -> Option<Vec<&str>> {
        features::of_host(&self.host)
    }

    /// As [`Image::needs`].
    pub fn needs(&self) -> Needs {
        Needs::of(&self.payload, self.len, self.features().as_deref())
    }

    /// As [`Image::boot_info`].
    pub fn boot_info(&self) -> Vec<BootInfo> {
        let payload = &self.payload;
        let manifest = self.payload.manifest();
        let log_table = payload.small_section(manifest.log_table()).unwrap_or_default();
        let mut recorded = BootInfo::from_trailer(&log_table).unwrap_or_default().into_iter();
        let cmdline = |guest: &manifest::Guest| {
            let tables = guest.segments.first().filter(|_| guest.firmware().is_none())?;
            let bytes = payload.small_section(tables.section).ok()?;
            boot::read_cmdline(&bytes, tables.at, &guest.entry)
        };
        Vec::from_iter(manifest.guests().map(|guest| BootInfo {
            guest: guest.name.to_string(),
            cmdline: cmdline(&guest).unwrap_or_default(),
            ..recorded.next().unwrap_or_default()
        }))
    }
}

/// Reads the seal of the image that starts with `host`, and checks every byte against it.
fn check_seal(file: &File, host: &[u8]) -> io::Result<Seal> {
    let damaged = || io::Error::other("it is truncated or damaged, as it does not match its seal");
    let (len, mut last) = (seal::image_len(host).ok_or_else(damaged)?, [0; size_of::<Seal>()]);
    file.read_exact_at(&mut last, len - size_of::<Seal>() as u64).map_err(|_| damaged())?;
    let seal = *Seal::ending(&last).filter(|seal| seal.len == len).ok_or_else(damaged)?;
    let is_sound =
        sealing::digest(file, &seal)? == seal.digest && seal.is_signed() == seal.is_genuine();
    is_sound.then_some(seal).ok_or_else(damaged)
}

/// A built image in memory, every byte of its payload checked.
pub struct Image {
    pub(crate) file: ImageFile,
    bytes: Vec<u8>,
}

impl Image {
    /// Whether the file at `path` has a bzImage header, as an image does.
    pub fn is_at(path: &Path) -> bool {
        matches!(FileKind::of(path), Ok((FileKind::BzImage, _)))
    }

    /// Reads and checks the image at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let file = ImageFile::open(path)?;
        let mut bytes = vec![0; to_usize(file.len)];
        file.file.read_exact_at(&mut bytes, 0).map_err(Error::io("read", path))?;
        Ok(Self { file, bytes })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where in the file the payload starts.
    pub fn payload_offset(&self) -> usize {
        self.file.payload_offset()
    }

    /// The host alone, as a kernel that takes this image as its initrd.
    pub fn small_kernel(&self) -> Vec<u8> {
        self.file.small_kernel()
    }

    /// The payload.
    pub fn payload(&self) -> Payload<'_> {
        Payload::parse(&self.bytes[self.payload_offset()..]).expect("`read` parsed it")
    }

    /// The features of the `hardtack` crate that its host was built with, or `None` if the host
    /// does not list them.
    pub fn features(&self) -> Option<Vec<&str>> {
        self.file.features()
    }

    /// What a machine must have to run it.
    pub fn needs(&self) -> Needs {
        self.file.needs()
    }

    /// What each guest boots, and where that was found.
    pub fn boot_info(&self) -> Vec<BootInfo> {
        self.file.boot_info()
    }
}
