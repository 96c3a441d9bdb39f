//! Disk images: which can be baked, and how to get at their bytes.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{self, Path};
use std::process::{Command, Stdio};

use hardtack_manifest::{CHUNK, Disk, limit};
use hardtack_types::MIB;

use crate::content::Content;
use crate::draft::Draft;
use crate::input::Input;
use crate::kind::Kind;
use crate::{Error, Result, Size};

const DEFAULT_OVERLAY: u64 = 256 * MIB;

mod spec {
    use zerocopy::{FromBytes, IntoBytes, big_endian as be, little_endian as le};

    /// QEMU's `docs/interop/qcow2`, "Header". Version 2 ends before `incompatible_features`.
    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Qcow2 {
        _magic: [u8; 4],
        pub version: be::U32,
        pub backing_file_offset: be::U64,
        _backing_file_size_and_cluster_bits: [u8; 8],
        pub size: be::U64,
        pub crypt_method: be::U32,
        _tables: [u8; 36],
        pub incompatible_features: be::U64,
    }
    static_assertions::const_assert_eq!(size_of::<Qcow2>(), 80);
    pub const EXTERNAL_DATA_FILE: u64 = 1 << 2;
    /// `qemu-img check` found only clusters that nothing uses.
    pub const CHECK_FOUND_LEAKS: i32 = 3;

    /// An item of `qemu-img map`. A compressed run has no `offset`.
    #[derive(serde::Deserialize)]
    pub struct Run {
        pub length: u64,
        pub data: bool,
        pub offset: Option<u64>,
    }

    /// ECMA-119, 8.4: the primary volume descriptor.
    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct IsoVolume {
        pub kind: u8,
        _identifiers: [u8; 79],
        pub blocks: le::U32,
        _volume_set: [u8; 44],
        pub block_size: le::U16,
    }
    static_assertions::const_assert_eq!(size_of::<IsoVolume>(), 130);
    pub const ISO_VOLUME: u64 = 0x8000;
    pub const ISO_PRIMARY: u8 = 1;
}

/// The sectors of the disk in a raw, ISO or qcow2 file.
pub fn content(input: &Input) -> Result<Content> {
    const WANTED: &str = "a raw, qcow2 or ISO disk";
    let mut content = match input.kind {
        Kind::Qcow2 => qcow2(input)?,
        Kind::Iso => iso(input)?,
        Kind::FileSystem | Kind::Partitioned | Kind::Text | Kind::Blank | Kind::Unknown => {
            raw(input)
        }
        Kind::ForeignDisk(format) => return Err(input.is_not(WANTED, flatten(input, format))),
        Kind::Compressed { tool, .. } => {
            return Err(input.is_not(WANTED, format!("unpack it with {tool} first")));
        }
        Kind::BzImage | Kind::Elf | Kind::Cpio | Kind::Other(_) | Kind::Empty => {
            let remedy = "name a disk image; `truncate -s 1G FILE` makes a blank one";
            return Err(input.is_not(WANTED, remedy));
        }
    };
    if !(1..=limit::DISK_SIZE).contains(&content.len) {
        let (len, most) = (Size(content.len), Size(limit::DISK_SIZE));
        return Err(input.error(&format!("is a disk of {len}"), format!("use one of up to {most}")));
    }
    content.len = content.len.next_multiple_of(Disk::SECTOR);
    Ok(content)
}

/// The RAM that changes to a writable disk of `len` bytes may take.
pub fn overlay(len: u64, asked: Option<u64>) -> u64 {
    asked.unwrap_or(DEFAULT_OVERLAY).min(len).next_multiple_of(CHUNK as u64)
}

fn raw(input: &Input) -> Content {
    let mut content = Content::default();
    content.append(input, 1);
    content
}

fn iso(input: &Input) -> Result<Content> {
    let volume: spec::IsoVolume = input.read(spec::ISO_VOLUME)?;
    if volume.kind == spec::ISO_PRIMARY {
        input.needs(u64::from(volume.blocks.get()) * u64::from(volume.block_size.get()))?;
    }
    Ok(raw(input))
}

fn qcow2(input: &Input) -> Result<Content> {
    let header: spec::Qcow2 = input.read(0)?;
    let features = if header.version >= 3 { header.incompatible_features.get() } else { 0 };
    // Following either would bake in a file that the appliance does not name.
    if header.backing_file_offset != 0 {
        return Err(input.error("has a backing file", flatten(input, "qcow2")));
    }
    if features & spec::EXTERNAL_DATA_FILE != 0 {
        return Err(input.error("has an external data file", flatten(input, "qcow2")));
    }
    if header.crypt_method != 0 {
        return Err(input.error("is encrypted", "make a plain copy with qemu-img convert"));
    }
    // Conversion alone would read what a truncated file lacks as zeros.
    let inspect = |verb, rest: &[&OsStr], harmless| {
        qemu_img(verb, &input.path, rest, harmless).map_err(|error| error.at(&input.place))
    };
    inspect("check", &[], Some(spec::CHECK_FOUND_LEAKS))?;
    let map = serde_json::from_slice(&inspect("map", &["--output=json".as_ref()], None)?);
    let map: Vec<spec::Run> = map.map_err(|error| {
        input.error(&format!("has a map that cannot be read: {error}"), "use a raw image")
    })?;
    let ends = map.iter().filter(|run| run.data).filter_map(|run| Some(run.offset? + run.length));
    input.needs(ends.max().unwrap_or(0))?;
    Ok(Content::qcow2(input, header.size.get()))
}

fn flatten(input: &Input, format: &str) -> String {
    let path = input.path.display();
    format!("make one plain file of it: qemu-img convert -f {format} -O qcow2 {path} NEW.qcow2")
}

/// The disk in a qcow2 file as a sparse raw file, which lasts while it is open.
pub fn convert(qcow2: &Path, scratch: &Path) -> Result<File> {
    let raw = Draft::new(scratch).map_err(Error::io("write in", scratch))?;
    qemu_img("convert", qcow2, &["-O".as_ref(), "raw".as_ref(), raw.path().as_ref()], None)?;
    Ok(raw.into_file())
}

fn qemu_img(verb: &str, qcow2: &Path, rest: &[&OsStr], harmless: Option<i32>) -> Result<Vec<u8>> {
    // A relative path with a colon in it would be taken for a protocol.
    let file = path::absolute(qcow2).map_err(Error::io("read", qcow2))?;
    let mut command = Command::new("qemu-img");
    command.args([verb, "-f", "qcow2"]).arg(file).args(rest).stdin(Stdio::null());
    let output = command.output().map_err(|error| {
        let cause = format!("{} needs qemu-img, which cannot be run: {error}", qcow2.display());
        Error::new(cause, "install it (on Debian, qemu-utils), or use a raw image")
    })?;
    if output.status.success() || harmless.is_some_and(|code| output.status.code() == Some(code)) {
        return Ok(output.stdout);
    }
    let complaints = String::from_utf8_lossy(&output.stderr);
    let first = complaints.lines().next().unwrap_or("it gave no reason");
    Err(Error::new(
        format!("qemu-img {verb} failed on {}: {first}", qcow2.display()),
        "stop any machine that uses the disk; if it is truncated or damaged, copy it again",
    ))
}
