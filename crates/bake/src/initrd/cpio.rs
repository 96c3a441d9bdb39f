//! Lists the paths in newc archives (Linux's
//! `Documentation/driver-api/early-userspace/buffer-format.rst`).

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek};

use crate::compression::{self, BufferedFile};
use crate::input::InputFile;
use crate::{Error, Result};

mod spec {
    pub const MAGICS: [&[u8]; 2] = [b"070701", b"070702"];
    /// The magic number, and thirteen fields of eight hexadecimal digits.
    pub const HEADER: u64 = 6 + 13 * 8;
    pub const MODE: usize = 1;
    pub const FILE_SIZE: usize = 6;
    pub const NAME_SIZE: usize = 11;
    pub const ALIGNMENT: u64 = 4;
    pub const S_IFMT: u64 = 0o17_0000;
    pub const S_IFDIR: u64 = 0o4_0000;
    pub const PATH_MAX: u64 = 4096;
}

const MAX_SCRIPT_LEN: u64 = 1 << 20;
/// The programs by which an `/init` script leaves the initramfs.
const ROOT_SWITCHERS: [&str; 3] = ["switch_root", "run-init", "pivot_root"];

/// The paths in an initramfs, without their first `/`.
#[derive(Clone, Default)]
pub struct Listing {
    is_folder: BTreeMap<String, bool>,
    init_switches_root: bool,
}

impl Listing {
    pub fn is_empty(&self) -> bool {
        self.is_folder.is_empty()
    }

    pub fn has(&self, path: &str) -> bool {
        self.is_folder.contains_key(path)
    }

    pub fn has_folder(&self, path: &str) -> bool {
        self.is_folder.get(path) == Some(&true)
    }

    /// Whether the guest stays in the initramfs: it has an `/init`, and no sign of another root.
    pub fn is_final_root(&self) -> bool {
        // systemd knows by this file that it runs in an initrd.
        self.has("init") && !self.init_switches_root && !self.has("etc/initrd-release")
    }

    /// Whether it configures the root itself, as a host-only initramfs from dracut or
    /// initramfs-tools does.
    pub fn names_root(&self) -> bool {
        let folders = ["etc/cmdline.d/", "conf/conf.d/"];
        let mut names = self.is_folder.keys().flat_map(|p| folders.map(|f| p.strip_prefix(f)));
        names.any(|name| name.is_some_and(|name| name.contains("root")))
    }

    /// Lists the output of a compressed stream: cpio archives with zeros between them.
    pub fn read_all(&mut self, inside: &InputFile) -> Result<()> {
        let failed = |error| Error::io("read", &inside.path)(error).at(&inside.span);
        let mut source = BufReader::new(inside.file()?);
        while compression::skip_zeros(&mut source).map_err(failed)? {
            if !self.read_entry(inside, &mut source)? {
                let cause = "holds something else than cpio archives, and Linux unpacks nothing from there on";
                inside.warn(cause, "make it again, with cpio -o -H newc");
                break;
            }
        }
        Ok(())
    }

    /// Reads the next entry from `source`, which reads `file`. Returns false if no cpio header is
    /// next.
    pub fn read_entry(&mut self, file: &InputFile, source: &mut BufferedFile) -> Result<bool> {
        let failed = |error| Error::io("read", &file.path)(error).at(&file.span);
        let start = source.stream_position().map_err(failed)?;
        let header = take(source, spec::HEADER).map_err(failed)?;
        let digits = spec::MAGICS.iter().find_map(|magic| header.strip_prefix(*magic));
        let Some(digits) = digits.filter(|digits| digits.iter().all(u8::is_ascii_hexdigit)) else {
            return Ok(false);
        };
        let field = |index: usize| {
            let digits = str::from_utf8(digits.chunks(8).nth(index)?).ok()?;
            u64::from_str_radix(digits, 16).ok()
        };
        let [mode, len, name_len] =
            [spec::MODE, spec::FILE_SIZE, spec::NAME_SIZE].map(|index| field(index).unwrap_or(0));
        let body = (spec::HEADER + name_len).next_multiple_of(spec::ALIGNMENT);
        if start + (spec::HEADER + name_len).max(if len == 0 { 0 } else { body + len }) > file.len {
            let cause = "is truncated: its cpio archive ends in the middle of a file";
            return Err(file.error(cause, "copy or make it again"));
        }

        let name = take(source, (body - spec::HEADER).min(spec::PATH_MAX)).map_err(failed)?;
        let mut read = spec::HEADER + name.len() as u64;
        let name = String::from_utf8_lossy(&name);
        let name = name.split('\0').next().unwrap_or_default().split('/');
        let path = Vec::from_iter(name.filter(|part| !["", "."].contains(part))).join("/");
        if path == "init" {
            let text = take(source, len.min(MAX_SCRIPT_LEN)).map_err(failed)?;
            read += text.len() as u64;
            let text = String::from_utf8_lossy(&text);
            self.init_switches_root =
                text.starts_with("#!") && ROOT_SWITCHERS.iter().any(|name| text.contains(name));
        }
        if path != "TRAILER!!!" {
            self.is_folder.insert(path, mode & spec::S_IFMT == spec::S_IFDIR);
        }
        let rest = (body + len).next_multiple_of(spec::ALIGNMENT) - read;
        source.seek_relative(rest.cast_signed()).map_err(failed)?;
        Ok(true)
    }
}

/// The next `len` bytes, or as many as there are.
fn take(source: &mut BufferedFile, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(len).read_to_end(&mut bytes).map(|_| bytes)
}
