//! The decompressors. Each reads one stream, and leaves its source positioned just after it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;

use hardtack_manifest::CHUNK;
use ruzstd::decoding::StreamingDecoder;

use crate::input::{InputFile, cache_write_error};
use crate::{Error, Result};

static ZEROS: [u8; CHUNK] = [0; CHUNK];

pub type BufferedFile = BufReader<File>;

/// The result of unpacking a file.
pub enum Unpacked {
    Whole(InputFile),
    /// The output exceeds the limit.
    TooLong,
}

/// Collects the output of `decode`, which decompresses `input`, in a sparse temporary file of up to
/// `limit` bytes. `tool` names the format in errors.
pub fn unpack(
    input: &InputFile,
    tool: &str,
    limit: u64,
    decode: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Unpacked> {
    let mut is_too_long = false;
    let unpacked = InputFile::generate(input.path.clone(), &input.span, |temp| {
        let mut out = SparseWriter { file: temp.file(), len: 0, limit, failure: None };
        let mut buffered = io::BufWriter::with_capacity(CHUNK, &mut out);
        let decoded = decode(&mut buffered).and_then(|()| buffered.flush());
        drop(buffered.into_parts());
        is_too_long = out.len > limit;
        match (out.failure, decoded) {
            _ if is_too_long => Ok(()),
            (Some(failure), _) => Err(cache_write_error(failure)),
            (None, Err(error)) => Err(damaged(input, tool, &error)),
            (None, Ok(())) => temp.file().set_len(out.len).map_err(cache_write_error),
        }
    })?;
    Ok(if is_too_long { Unpacked::TooLong } else { Unpacked::Whole(unpacked) })
}

fn damaged(input: &InputFile, tool: &str, error: &io::Error) -> Error {
    let cause = match error.kind() {
        ErrorKind::UnexpectedEof => format!("is truncated, and {tool} cannot unpack it"),
        _ => format!("is damaged, and {tool} cannot unpack it: {error}"),
    };
    input.error(&cause, "copy or download it again")
}

/// Decodes the next stream in `source`, in the format that `FileKind` calls `tool`.
pub fn decode(tool: &str, source: &mut BufferedFile, out: &mut dyn Write) -> io::Result<()> {
    let decoded = match tool {
        "gzip" => io::copy(&mut flate2::bufread::GzDecoder::new(&mut *source), out).map(drop),
        "bzip2" => io::copy(&mut bzip2::bufread::BzDecoder::new(&mut *source), out).map(drop),
        "xz" => io::copy(&mut lzma_rust2::XzReader::new(&mut *source, false), out).map(drop),
        "lzma" => lzma(source, out),
        "zstd" => zstd(source, out),
        "lz4 -l" => lz4_legacy(source, out),
        "lzop" => lzop(source, out),
        _ => Err(ErrorKind::Unsupported.into()),
    };
    decoded.map_err(|error| match source.fill_buf() {
        Ok([]) if error.kind() == ErrorKind::Other => ErrorKind::UnexpectedEof.into(),
        _ => error,
    })
}

/// Advances `source` to its next nonzero byte. Returns false at the end of the file.
pub fn skip_zeros(source: &mut BufferedFile) -> io::Result<bool> {
    loop {
        let buffer = source.fill_buf()?;
        let len = buffer.len().min(CHUNK);
        if buffer[..len] != ZEROS[..len] {
            let zeros = buffer.iter().take_while(|&&byte| byte == 0).count();
            source.consume(zeros);
            return Ok(true);
        }
        if len == 0 {
            return Ok(false);
        }
        source.consume(len);
    }
}

fn invalid(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

fn bytes<const N: usize>(source: &mut BufferedFile) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).map(|()| bytes)
}

fn block(source: &mut BufferedFile, len: u32) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    let read = source.take(len.into()).read_to_end(&mut block)?;
    if read == len as usize { Ok(block) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn lzma(source: &mut BufferedFile, out: &mut dyn Write) -> io::Result<()> {
    let mut reader = lzma_rust2::LzmaReader::new_mem_limit(source, u32::MAX, None)?;
    io::copy(&mut reader, out)?;
    let (source, unread) = reader.into_parts();
    source.seek_relative(-i64::try_from(unread.len()).map_err(invalid)?)
}

/// One frame (RFC 8878, 3.1). A skippable one holds no data.
fn zstd(source: &mut BufferedFile, out: &mut dyn Write) -> io::Result<()> {
    if let [0x50..=0x5f, 0x2a, 0x4d, 0x18] = bytes(source)? {
        let len = u32::from_le_bytes(bytes(source)?);
        return source.seek_relative(len.into());
    }
    source.seek_relative(-4)?;
    // The largest window that `zstd --long` uses.
    let reader = StreamingDecoder::new_with_max_window_size(source, 1 << 31);
    let mut reader = reader.map_err(io::Error::other)?;
    io::copy(&mut reader, out)?;
    let frame = reader.into_frame_decoder();
    match frame.get_checksum_from_data() {
        Some(sum) if Some(sum) != frame.get_calculated_checksum() => Err(invalid("wrong checksum")),
        _ => Ok(()),
    }
}

/// LZ4's legacy frame, which has no end mark. Linux's `unlz4` stops at a length of zero.
fn lz4_legacy(source: &mut BufferedFile, out: &mut dyn Write) -> io::Result<()> {
    const MAGIC: u32 = 0x184c_2102;
    const BLOCK: usize = 8 << 20;
    let mut unpacked = vec![0; BLOCK];
    loop {
        let len = match bytes(source) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
            len => u32::from_le_bytes(len?),
        };
        match len {
            0 => return Ok(()),
            MAGIC => {}
            _ if len as usize > 2 * BLOCK => return Err(invalid("a block is too long")),
            _ => {
                let len = lz4_flex::block::decompress_into(&block(source, len)?, &mut unpacked);
                out.write_all(&unpacked[..len.map_err(invalid)?])?;
            }
        }
    }
}

/// Decodes lzop's container as Linux's `unlzo` does, which expects one checksum in each block.
fn lzop(source: &mut BufferedFile, out: &mut dyn Write) -> io::Result<()> {
    const HAS_FILTER: u32 = 0x800;
    const BLOCK: u32 = 256 << 10;
    let number = |source: &mut BufferedFile| bytes(source).map(u32::from_be_bytes);
    let [.., major, minor] = bytes::<11>(source)?;
    let is_recent = i64::from(u16::from_be_bytes([major, minor]) >= 0x0940);
    source.seek_relative(5 + is_recent)?; // Two more versions, the method and the level.
    let has_filter = i64::from(number(source)? & HAS_FILTER != 0);
    source.seek_relative(4 * has_filter + 8 + 4 * is_recent)?; // The filter, mode and time.
    let [name_len] = bytes(source)?;
    source.seek_relative(i64::from(name_len) + 4)?; // The name and the header's checksum.
    loop {
        let len = number(source)?;
        if len == 0 {
            return Ok(());
        }
        let stored_len = number(source)?;
        let _checksum = number(source)?;
        if len > BLOCK || stored_len > len {
            return Err(invalid("a block is too long"));
        }
        let mut unpacked = block(source, stored_len)?;
        if stored_len < len {
            let stored = std::mem::replace(&mut unpacked, vec![0; len as usize]);
            lzokay::decompress::decompress(&stored, &mut unpacked).map_err(invalid)?;
        }
        out.write_all(&unpacked)?;
    }
}

/// Writes a sparse file, with a hole for each chunk of zeros. Fails past `limit`.
struct SparseWriter<'a> {
    file: &'a File,
    len: u64,
    limit: u64,
    /// A write error. It is kept apart from the decoder's errors, which are the input's fault.
    failure: Option<io::Error>,
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        let at = self.len;
        self.len += chunk.len() as u64;
        if self.len <= self.limit && *chunk != ZEROS[..chunk.len()] {
            self.failure = self.file.write_all_at(chunk, at).err();
        }
        let is_ok = self.len <= self.limit && self.failure.is_none();
        if is_ok { Ok(chunk.len()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
