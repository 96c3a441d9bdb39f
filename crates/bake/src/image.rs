//! The flat image: the host, then the payload.

mod definition;
pub mod read;
pub mod sealing;

pub use self::definition::Definition;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use hardtack_manifest::file::PayloadFile;
use hardtack_manifest::write::{Chunk, Writer};
use hardtack_manifest::{self as manifest, CHUNK, Extent, Payload, Segment};
use hardtack_types::{MIB, low32, to_usize};

use crate::appliance::Guest;
use crate::content::Content;
use crate::error::SourceSpan;
use crate::host::headers;
use crate::temp_file::TempFile;
use crate::{Appliance, BootInfo, Error, HostBinary, Needs, Result, Size, cache_dir};

/// The progress of packing one kernel, initrd or disk.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PackProgress<'a> {
    /// The name of the guest that it belongs to.
    pub guest: &'a str,
    /// The bytes packed so far.
    pub done: u64,
    /// The total bytes to pack.
    pub len: u64,
}

/// An image that has been written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Baked {
    /// The image's size in bytes.
    pub len: u64,
    /// The name that the host's boot banner shows.
    pub name: String,
    /// The hash that the host's boot banner shows.
    pub hash: u64,
    /// Present if it is signed or takes updates. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub seal: Option<manifest::seal::Seal>,
}

type Report<'a> = &'a mut dyn FnMut(PackProgress);

/// Writes an image to a temporary file, and renames that to `output` once it is complete.
pub(crate) fn write(
    appliance: &Appliance,
    host: &HostBinary,
    output: &Path,
    report: Report,
) -> Result<Baked> {
    let target = destination(output, appliance.inputs().iter().chain(host.inputs()))?;
    let folder = &target.with_file_name("");
    let failed = Error::io("write", output);
    let temp = TempFile::new(folder).map_err(&failed)?;

    let mut file = temp.file();
    file.write_all(host.bytes()).map_err(&failed)?;
    let payload_len = append_payload(appliance, host, file, folder, output, report)?;
    let rest_len = payload_len + tail_len(appliance, host);
    let head = headers::with_payload_len(host.bytes(), rest_len).ok_or_else(too_large)?;
    let len = head.len() as u64 + rest_len;
    file.write_all_at(&head, 0).and_then(|()| file.set_len(len)).map_err(&failed)?;
    let mut seal = None;
    if let Some(sealing) = &appliance.sealing {
        if let Some(slot_len) = sealing.slot_len.filter(|&slot_len| len > slot_len) {
            let cause =
                format!("the image has {}, and its slots only {}", Size(len), Size(slot_len));
            return Err(Error::new(cause, "raise `slot_size` in [update]"));
        }
        file.write_all_at(&sealing::tail(&head), head.len() as u64 + payload_len)
            .map_err(&failed)?;
        seal = Some(sealing.seal(file, &head, len).map_err(&failed)?);
    }
    let mut manifest = vec![0; to_usize(payload_len.min(MIB))];
    file.read_exact_at(&mut manifest, head.len() as u64).map_err(&failed)?;
    let payload = Payload::parse(&manifest).map_err(|error| failed(io::Error::other(error)))?;
    temp.persist(&target).map_err(&failed)?;
    Ok(Baked { len, name: payload.host().name.to_string(), hash: payload.hash(), seal })
}

fn tail_len(appliance: &Appliance, host: &HostBinary) -> u64 {
    appliance.sealing.as_ref().map_or(0, |_| sealing::tail(host.bytes()).len() as u64)
}

/// Packs the payload into a temporary file in the cache, and reads the machine's requirements from
/// that.
pub(crate) fn dry_run(appliance: &Appliance, report: Report) -> Result<Needs> {
    let folder = &cache_dir();
    let failed = Error::io("write in", folder);
    let file = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    let file = file.map_err(&failed)?;
    let len = append_payload(appliance, &HostBinary::empty(), &file, folder, folder, report)?;
    let payload = PayloadFile::open(file, 0).map_err(&failed)?;
    let features = Vec::from_iter(appliance.features.iter().copied());
    Ok(Needs::of(&payload, len, Some(&features)))
}

/// Appends the payload to `file`, and returns its length. The spool file goes in `folder`, and
/// errors name `output`.
fn append_payload(
    appliance: &Appliance,
    host: &HostBinary,
    file: &File,
    folder: &Path,
    output: &Path,
    report: Report,
) -> Result<u64> {
    let failed = Error::io("write", output);
    let spool = tempfile::tempfile_in(folder).map_err(&failed)?;
    let writer = Writer::new(file, spool, appliance.guests.len()).map_err(&failed)?;
    let mut packer = Packer {
        writer,
        packed: Vec::new(),
        max_payload_len: host.max_payload_len() - tail_len(appliance, host),
        output,
        report,
        guest: "",
    };
    let guests = appliance.guests.iter().map(|guest| packer.guest(guest));
    let guests = guests.collect::<Result<Vec<_>>>()?;
    let microcode = appliance.microcode.as_ref().map(|bytes| packer.writer.section_of(bytes));
    let microcode = microcode.transpose().map_err(&failed)?;
    let networks =
        appliance.networks.as_ref().map(|section| packer.writer.section_of(&section.to_bytes()));
    let networks = networks.transpose().map_err(&failed)?;
    packer.writer.trailer(&appliance.trailer, &appliance.records).map_err(&failed)?;
    let log_table = [host.log_table(), &BootInfo::trailer(appliance.boot_info())].concat();
    let log_table = packer.writer.section_of(&log_table).map_err(&failed)?;
    let settings =
        manifest::Host { checksum: host.checksum(), microcode, networks, ..appliance.host };
    packer.writer.set_needs_iommu(appliance.features.contains("iommu"));
    packer.writer.set_tail_len(low32(tail_len(appliance, host)));
    packer.writer.finish(&settings, &guests, log_table).map_err(&failed)
}

/// The file to replace: `output`, or what it links to. Never an input, and never a device.
pub(crate) fn destination<'a>(
    output: &Path,
    mut inputs: impl Iterator<Item = &'a PathBuf>,
) -> Result<PathBuf> {
    let refuse = |cause: String| Err(Error::new(cause, "choose another output file"));
    let Ok(existing) = fs::metadata(output) else {
        let target = path::absolute(output).map_err(Error::io("write", output))?;
        let folder = target.with_file_name("");
        return match folder.is_dir() {
            true => Ok(target),
            false => refuse(format!("there is no folder {}", folder.display())),
        };
    };
    let identity = |file: &fs::Metadata| (file.dev(), file.ino());
    if !existing.is_file() {
        return refuse(format!("the output {} is not a regular file", output.display()));
    }
    if inputs.any(|input| input.metadata().is_ok_and(|m| identity(&m) == identity(&existing))) {
        return refuse(format!("the output {} is one of the inputs", output.display()));
    }
    output.canonicalize().map_err(Error::io("write", output))
}

fn too_large() -> Error {
    Error::new(
        format!("the image would pass the limit of {}", Size(u32::MAX.into())),
        "bake fewer or smaller disks; zeroing a disk's free space leaves it out",
    )
}

struct Packer<'a> {
    writer: Writer<&'a File, File>,
    /// Saves packing the same files again for each guest that has them.
    packed: Vec<(&'a Content, Extent)>,
    /// The largest payload that the host's headers can describe.
    max_payload_len: u64,
    output: &'a Path,
    report: Report<'a>,
    /// The name of the guest that is being packed.
    guest: &'a str,
}

impl<'a> Packer<'a> {
    fn guest(&mut self, guest: &'a Guest) -> Result<manifest::Guest> {
        let Guest { settings, span, boot, disks, .. } = guest;
        self.guest = &settings.name;
        let section = self.writer.section_of(&boot.tables.1);
        let section = section.map_err(Error::io("write", self.output))?;
        let mut segments = vec![Segment { at: boot.tables.0, section }];
        for (at, content) in &boot.segments {
            segments.push(Segment { at: *at, section: self.pack(content, span)? });
        }
        let disks = disks.iter().map(|disk| {
            Ok(manifest::Disk {
                section: self.pack(&disk.content.value, &disk.content.span)?,
                len: disk.content.value.len,
                read_only: disk.read_only,
                overlay: disk.overlay,
                keep_changes: disk.keep_changes,
                target: disk.target,
                kernel: disk.kernel,
            })
        });
        Ok(manifest::Guest {
            segments: segments.into_iter().collect(),
            disks: disks.collect::<Result<_>>()?,
            seed: boot.seed,
            identity_at: boot.places.identity,
            entry: boot.entry,
            ..settings.clone()
        })
    }

    fn pack(&mut self, content: &'a Content, span: &SourceSpan) -> Result<Extent> {
        if let Some(&(_, extent)) = self.packed.iter().find(|(packed, _)| *packed == content) {
            return Ok(extent);
        }
        let extent = self.store(content).map_err(|error| error.at(span))?;
        self.packed.push((content, extent));
        Ok(extent)
    }

    fn store(&mut self, content: &Content) -> Result<Extent> {
        let reader = content.open()?;
        // Stop early, and not after filling the file system with a disk that can never fit.
        let mut left = self.max_payload_len;
        let mut count = |chunk: Chunk| {
            let done = chunk.index() * CHUNK as u64;
            (self.report)(PackProgress { guest: self.guest, done, len: content.len });
            left = left.checked_sub(chunk.stored_len()).ok_or_else(too_large)?;
            Ok(chunk)
        };
        let chunks = reader.chunks().map(|chunk| chunk.and_then(&mut count));
        let extent = self.writer.section(content.len, chunks.map(|c| c.map_err(io::Error::other)));
        let to_error =
            |error: io::Error| error.downcast().unwrap_or_else(Error::io("write", self.output));
        let extent = extent.map_err(to_error)?;
        if extent.offset + extent.len > self.max_payload_len {
            return Err(too_large());
        }
        Ok(extent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::InputFile;

    #[test]
    fn the_disk_that_passes_the_limit_is_blamed() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, span) =
            (folder.path(), SourceSpan::start("my.toml".as_ref(), "\n\n").to(1..1));
        let [one, other, large] =
            [(1, 5000), (2, 5000), (3, 9000)].map(|(seed, words): (u64, u64)| {
                let path = folder.join(seed.to_string());
                let word =
                    |at: u64| manifest::checksum(&(seed << 32 | at).to_le_bytes()).to_le_bytes();
                fs::write(&path, Vec::from_iter((0..words).flat_map(word))).unwrap();
                crate::disk::content(&InputFile::open(path, &span, "").unwrap())
            });
        let file = tempfile::tempfile().unwrap();
        let writer = Writer::new(&file, tempfile::tempfile().unwrap(), 0).unwrap();
        let (packed, report) = (Vec::new(), &mut |_: PackProgress| {});
        let mut packer =
            Packer { writer, packed, max_payload_len: 70_000, output: folder, report, guest: "" };
        packer.pack(&one, &span).unwrap();
        for content in [&large, &other] {
            let error = packer.pack(content, &span).unwrap_err();
            assert_eq!(error.to_string(), "my.toml:2: the image would pass the limit of 4G");
        }
    }
}
