//! qcow2, vmdk and vhdx disks, which `qemu-img` reads.

use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::input::InputFile;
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
    /// The exit status of `qemu-img check` when it finds only leaked clusters.
    pub const CHECK_FOUND_LEAKS: i32 = 3;

    /// The offset of the capacity in a vmdk header. If that is zero, the descriptor lists other
    /// files.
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
pub fn to_raw(input: &InputFile, format: &str) -> Result<InputFile> {
    // A relative path with a colon in it would be taken for a protocol.
    let file = path::absolute(input.real_path()).map_err(Error::io("read", &input.path))?;
    let disk = QemuImg { input, format, file };
    disk.check_header()?;
    let info: Value = disk.query("info")?;
    if info.get("backing-filename").is_some() {
        return Err(disk.external_file_error("a backing file"));
    }
    super::check_size(input, info["virtual-size"].as_u64().unwrap_or(0))?;

    // `qemu-img convert` alone would read the missing part of a truncated file as zeros.
    disk.run("check", &[], Some(spec::CHECK_FOUND_LEAKS))?;
    let map: Vec<spec::Run> = disk.query("map")?;
    let ends = map.iter().filter(|run| run.data).filter_map(|run| Some(run.offset? + run.length));
    input.require_len(ends.max().unwrap_or(0))?;

    InputFile::generate(input.path.clone(), &input.span, |raw| {
        disk.run("convert", &["-O".as_ref(), "raw".as_ref(), raw.path().as_ref()], None).map(drop)
    })
}

pub fn convert_remedy(input: &InputFile, format: &str) -> String {
    let path = input.path.display();
    format!("make one plain file of it: qemu-img convert -f {format} -O qcow2 {path} NEW.qcow2")
}

/// Runs `qemu-img` on one disk.
struct QemuImg<'a> {
    input: &'a InputFile,
    format: &'a str,
    file: PathBuf,
}

impl QemuImg<'_> {
    /// Refuses any disk that would make `qemu-img` open a file that the appliance does not name.
    fn check_header(&self) -> Result<()> {
        let input = self.input;
        if self.format == "vmdk" && input.read::<u64>(spec::VMDK_CAPACITY)? == 0 {
            return Err(self.external_file_error("its data in other files"));
        }
        if self.format != "qcow2" {
            return Ok(());
        }
        let header: spec::Qcow2 = input.read(0)?;
        let features = if header.version >= 3 { header.incompatible_features.get() } else { 0 };
        if header.backing_file_offset != 0 {
            return Err(self.external_file_error("a backing file"));
        }
        if features & spec::EXTERNAL_DATA_FILE != 0 {
            return Err(self.external_file_error("an external data file"));
        }
        if header.crypt_method != 0 {
            return Err(input.error("is encrypted", "make a plain copy with qemu-img convert"));
        }
        Ok(())
    }

    fn external_file_error(&self, what: &str) -> Error {
        self.input.error(&format!("has {what}"), convert_remedy(self.input, self.format))
    }

    fn query<T: DeserializeOwned>(&self, verb: &str) -> Result<T> {
        let answer = self.run(verb, &["--output=json".as_ref()], None)?;
        serde_json::from_slice(&answer).map_err(|error| {
            let cause = format!("got an answer from qemu-img {verb} that cannot be read: {error}");
            self.input.error(&cause, "use a raw image")
        })
    }

    /// Runs a subcommand, and returns its output. The exit status `harmless` counts as success.
    fn run(&self, verb: &str, rest: &[&OsStr], harmless: Option<i32>) -> Result<Vec<u8>> {
        let InputFile { path, span, .. } = self.input;
        let mut command = Command::new("qemu-img");
        command.args([verb, "-f", self.format]).arg(&self.file).args(rest).stdin(Stdio::null());
        let output = command.output().map_err(|error| {
            let cause = format!("needs qemu-img, which cannot be run: {error}");
            self.input.error(&cause, "install it (on Debian, qemu-utils), or use a raw image")
        })?;
        if output.status.success() || harmless.is_some() && output.status.code() == harmless {
            return Ok(output.stdout);
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let first = stderr.lines().next().unwrap_or("it gave no reason");
        Err(span.error(
            format!("qemu-img {verb} failed on {}: {first}", path.display()),
            "stop any machine that uses the disk; if it is truncated or damaged, copy it again",
        ))
    }
}
