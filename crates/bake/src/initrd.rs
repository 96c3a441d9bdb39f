//! A Linux guest's initrds, read as `unpack_to_rootfs` in Linux's `init/initramfs.c` will read
//! them: cpio archives, plain or compressed, with zeros between them.

mod cpio;

use std::io::{BufReader, Seek};
use std::ops::Range;

use crate::boot::spec::linux::INITRD_ALIGNMENT;
use crate::compression::{self, Unpacked};
use crate::content::Content;
use crate::file_kind::FileKind;
use crate::input::InputFile;
use crate::{Error, Result, Size};
pub use cpio::Listing;

const REMEDY: &str = "name a newc cpio archive, plain or compressed as Linux accepts";
/// Ends an initrd to which the `bootconfig` tool has added options. Linux cuts those off.
const BOOTCONFIG: [u8; 12] = *b"#BOOTCONFIG\n";
/// The zero bytes that end an lz4 stream. Linux reads them as an empty block, and knows no other
/// end mark.
const LZ4_END: u64 = 4;

/// Initrds, concatenated so that Linux unpacks all of them.
#[derive(Clone, Default)]
pub struct Initrd {
    pub files: Vec<InputFile>,
    pub content: Content,
    /// The paths that the guest's initramfs will hold.
    pub listing: Listing,
    /// The file that is a RAM disk image and not an archive, if any.
    pub file_system: Option<InputFile>,
    /// The zero bytes that must come before the next piece of content.
    padding: u64,
    unpacked_len: u64,
}

impl Initrd {
    /// For a kernel other than Linux, which takes each file as it is.
    pub fn modules(files: Vec<InputFile>) -> Self {
        Self { files, ..Self::default() }
    }

    /// The same content, for a guest whose own spans and origins are in `files`.
    pub fn with_files(self, files: Vec<InputFile>) -> Self {
        Self { files, ..self }
    }

    /// Adds a file, for a guest that has `memory` bytes to unpack it in.
    pub fn add(&mut self, file: &InputFile, memory: u64) -> Result<()> {
        use FileKind::{Blank, Compressed, Cpio, FileSystem};
        if !matches!(file.kind, Cpio | Compressed { linux: true, .. } | FileSystem | Blank) {
            return Err(file.wrong_kind("an initrd", REMEDY));
        }
        self.files.push(file.clone());
        if let Some(first) = &self.file_system {
            let cause = format!("is never unpacked, since {} is a file system", first.name());
            file.warn(&cause, "use one file system, or only cpio archives");
        }
        if file.kind == FileSystem {
            self.note_file_system(file);
            self.push(file, 0..file.len);
            return Ok(());
        }

        let failed = |error| Error::io("read", &file.path)(error).at(&file.span);
        let mut source = BufReader::new(file.file()?);
        // `start..end` is the part of the file that has not yet been pushed.
        let (mut start, mut end) = (0, file.len);
        let (mut has_archive, mut ends_in_lz4) = (false, false);
        while compression::skip_zeros(&mut source).map_err(failed)? {
            let at = source.stream_position().map_err(failed)?;
            ends_in_lz4 = false;
            let is_plain = source.buffer().starts_with(b"0707");
            match if is_plain {
                Cpio
            } else {
                FileKind::at(source.get_ref(), at).map_err(failed)?
            } {
                Compressed { tool, linux: true } => {
                    let inside = self.unpack(file, tool, &mut source, memory)?;
                    ends_in_lz4 = tool == "lz4 -l";
                    if !linux_unpacks(file, tool, at)? {
                        self.push(file, start..at);
                        self.push(&inside, 0..inside.len);
                        start = source.stream_position().map_err(failed)?;
                    }
                }
                _ if self.listing.read_entry(file, &mut source)? => {
                    // Linux finds a plain archive only at a multiple of four bytes.
                    if !(at - start).is_multiple_of(INITRD_ALIGNMENT) {
                        self.push(file, start..at);
                        start = at;
                    }
                }
                _ if file.read(file.len.saturating_sub(12)).ok() == Some(BOOTCONFIG) => break,
                _ => {
                    file.warn(
                        &format!(
                            "has no archive at byte {at}, and Linux unpacks nothing from there on"
                        ),
                        REMEDY,
                    );
                    // Linux would not reach the next initrd either.
                    if has_archive {
                        end = at;
                    }
                    break;
                }
            }
            has_archive = true;
        }
        self.push(file, start..end);
        self.padding = if ends_in_lz4 { LZ4_END } else { 0 };
        Ok(())
    }

    fn push(&mut self, file: &InputFile, bytes: Range<u64>) {
        if !bytes.is_empty() {
            let at = self.content.len + std::mem::take(&mut self.padding);
            self.content.put(at.next_multiple_of(INITRD_ALIGNMENT), file, bytes);
        }
    }

    fn note_file_system(&mut self, file: &InputFile) {
        if self.content.len == 0 && self.listing.is_empty() {
            self.file_system = Some(file.clone());
        } else {
            let remedy = "use one file system, or only cpio archives";
            file.warn("has a file system after an archive, where Linux does not look", remedy);
        }
    }

    /// Reads the compressed stream that is next in `source`, and returns what is inside.
    fn unpack(
        &mut self,
        file: &InputFile,
        tool: &str,
        source: &mut compression::BufferedFile,
        memory: u64,
    ) -> Result<InputFile> {
        let room = memory.saturating_sub(self.unpacked_len);
        let inside =
            compression::unpack(file, tool, room, |out| compression::decode(tool, source, out))?;
        let Unpacked::Whole(inside) = inside else {
            let cause = format!("unpacks to more than the guest's {} of RAM", Size(memory));
            return Err(file.error(&cause, "raise `memory`, or move files to a disk"));
        };
        self.unpacked_len += inside.len;
        match inside.kind {
            FileKind::Cpio => self.listing.read_all(&inside)?,
            // A Minix or padded cramfs RAM disk starts with zeros.
            FileKind::FileSystem | FileKind::Blank => self.note_file_system(file),
            FileKind::Empty if tool == "zstd" => {}
            other => {
                let cause = format!("is {other} inside {tool}, not an initrd");
                let remedy = "make a cpio archive of the files: find . | cpio -o -H newc | gzip";
                return Err(file.error(&cause, remedy));
            }
        }
        Ok(inside)
    }
}

/// Whether Linux's own decompressor accepts the stream at `at`. It accepts less than the usual tool
/// does.
fn linux_unpacks(file: &InputFile, tool: &str, at: u64) -> Result<bool> {
    const XZ_CRC32: u8 = 1;
    const GZIP_TEXT_OR_NAME: u8 = 1 << 0 | 1 << 3;
    let header: [u8; 8] = file.read(at)?;
    Ok(match tool {
        // `xz` uses CRC64 by default, and `dec_stream_header` refuses that.
        "xz" => header[7] <= XZ_CRC32,
        // Of a header's optional fields, `__gunzip` skips only the name.
        "gzip" => header[3] & !GZIP_TEXT_OR_NAME == 0,
        _ => true,
    })
}
