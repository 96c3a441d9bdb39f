//! qcow2, vmdk and vhdx disks, which `qemu-img` reads.

use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::input::Input;
use crate::{Error, Result};

mod spec {
    use zerocopy::{FromBytes, IntoBytes, big_endian as be};

    /// QEMU's `docs/interop/qcow2`, "Header". Version 2 ends before `incompatible_features`.
    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Qcow2 {
        _magic: [u8; 4],
        pub version: be::U32,
        pub backing_file_offset: be::U64,
        _sizes: [u8; 16],
        pub crypt_method: be::U32,
        _tables: [u8; 36],
        pub incompatible_features: be::U64,
    }
    static_assertions::const_assert_eq!(size_of::<Qcow2>(), 80);
    pub const EXTERNAL_DATA_FILE: u64 = 1 << 2;
    /// `qemu-img check` found only clusters that nothing uses.
    pub const CHECK_FOUND_LEAKS: i32 = 3;

    /// Where a vmdk header has its capacity. With none, its descriptor lists other files.
    pub const VMDK_CAPACITY: u64 = 12;

    /// An item of `qemu-img map`. A compressed run has no `offset`.
    #[derive(serde::Deserialize)]
    pub struct Run {
        pub length: u64,
        pub data: bool,
        pub offset: Option<u64>,
    }
}

/// The disk in `input` as a sparse raw file.
pub fn to_raw(input: &Input, format: &str) -> Result<Input> {
    // A relative path with a colon in it would be taken for a protocol.
    let file = path::absolute(input.location()).map_err(Error::io("read", &input.path))?;
    let disk = Disk { input, format, file };
    disk.check_header()?;
    let info: Value = disk.ask("info")?;
    if info.get("backing-filename").is_some() {
        return Err(disk.is_not_alone("a backing file"));
    }
    super::check_size(input, info["virtual-size"].as_u64().unwrap_or(0))?;

    // Conversion alone would read what a truncated file lacks as zeros.
    disk.run("check", &[], Some(spec::CHECK_FOUND_LEAKS))?;
    let map: Vec<spec::Run> = disk.ask("map")?;
    let ends = map.iter().filter(|run| run.data).filter_map(|run| Some(run.offset? + run.length));
    input.needs(ends.max().unwrap_or(0))?;

    Input::make(input.path.clone(), &input.place, |raw| {
        disk.run("convert", &["-O".as_ref(), "raw".as_ref(), raw.path().as_ref()], None).map(drop)
    })
}

pub fn flatten(input: &Input, format: &str) -> String {
    let path = input.path.display();
    format!("make one plain file of it: qemu-img convert -f {format} -O qcow2 {path} NEW.qcow2")
}

struct Disk<'a> {
    input: &'a Input,
    format: &'a str,
    file: PathBuf,
}

impl Disk<'_> {
    /// Refuses what would make `qemu-img` so much as open a file that the appliance does not name.
    fn check_header(&self) -> Result<()> {
        let input = self.input;
        if self.format == "vmdk" && input.read::<u64>(spec::VMDK_CAPACITY)? == 0 {
            return Err(self.is_not_alone("its data in other files"));
        }
        if self.format != "qcow2" {
            return Ok(());
        }
        let header: spec::Qcow2 = input.read(0)?;
        let features = if header.version >= 3 { header.incompatible_features.get() } else { 0 };
        if header.backing_file_offset != 0 {
            return Err(self.is_not_alone("a backing file"));
        }
        if features & spec::EXTERNAL_DATA_FILE != 0 {
            return Err(self.is_not_alone("an external data file"));
        }
        if header.crypt_method != 0 {
            return Err(input.error("is encrypted", "make a plain copy with qemu-img convert"));
        }
        Ok(())
    }

    fn is_not_alone(&self, company: &str) -> Error {
        self.input.error(&format!("has {company}"), flatten(self.input, self.format))
    }

    fn ask<T: DeserializeOwned>(&self, verb: &str) -> Result<T> {
        let answer = self.run(verb, &["--output=json".as_ref()], None)?;
        serde_json::from_slice(&answer).map_err(|error| {
            let cause = format!("got an answer from qemu-img {verb} that cannot be read: {error}");
            self.input.error(&cause, "use a raw image")
        })
    }

    fn run(&self, verb: &str, rest: &[&OsStr], harmless: Option<i32>) -> Result<Vec<u8>> {
        let Input { path, place, .. } = self.input;
        let mut command = Command::new("qemu-img");
        command.args([verb, "-f", self.format]).arg(&self.file).args(rest).stdin(Stdio::null());
        let output = command.output().map_err(|error| {
            let cause = format!("needs qemu-img, which cannot be run: {error}");
            self.input.error(&cause, "install it (on Debian, qemu-utils), or use a raw image")
        })?;
        if output.status.success() || harmless.is_some() && output.status.code() == harmless {
            return Ok(output.stdout);
        }
        let complaints = String::from_utf8_lossy(&output.stderr);
        let first = complaints.lines().next().unwrap_or("it gave no reason");
        Err(place.error(
            format!("qemu-img {verb} failed on {}: {first}", path.display()),
            "stop any machine that uses the disk; if it is truncated or damaged, copy it again",
        ))
    }
}
