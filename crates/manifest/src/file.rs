//! Reading a payload from a file, in constant memory. This runs at build time and never in the
//! image. It is internal to Hardtack's builder and command.

#![expect(
    clippy::indexing_slicing,
    clippy::expect_used,
    reason = "slices are cut to their buffers, and the manifest is parsed when it is opened"
)]

use core::ops::Range;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::vec;
use std::vec::Vec;

use hardtack_types::to_usize;
use xxhash_rust::xxh64::Xxh64;
use zerocopy::{FromBytes, IntoBytes};

use crate::payload::{diagnose_by_end, is_end};
use crate::spec::{self, Checksummed, ChunkRecord, SectionHeader};
use crate::{CHUNK, Error, Extent, Part, Payload, limit, section};

/// A payload in a file, whose manifest is valid. An error about its content wraps an [`Error`].
pub struct PayloadFile {
    file: File,
    /// Where the payload starts in `file`.
    base: u64,
    len: u64,
    manifest: Vec<u8>,
}

impl PayloadFile {
    /// Reads the manifest of the payload at the offset `base`.
    pub fn open(file: File, base: u64) -> io::Result<Self> {
        let max_len = spec::manifest_len(limit::GUESTS).unwrap_or_default() as u64;
        let mut manifest =
            vec![0; to_usize(file.metadata()?.len().saturating_sub(base).min(max_len))];
        file.read_exact_at(&mut manifest, base)?;
        let len = Payload::total_len(&manifest).map_err(io::Error::other)?;
        let payload = Self { file, base, len, manifest };
        match Payload::parse(&payload.manifest) {
            Ok(_) => Ok(payload),
            Err(_) => Err(payload.diagnose(Part::Manifest)),
        }
    }

    /// The parsed manifest. Read sections through `self`: the returned value does not hold them.
    pub fn manifest(&self) -> Payload<'_> {
        Payload::parse(&self.manifest).expect("`open` parsed it")
    }

    /// As [`Payload::verify`].
    pub fn verify(&self) -> io::Result<()> {
        let mut failure = None;
        let end = self.manifest().check_sections(&mut |range| {
            let ends_early = |error: &io::Error| error.kind() == ErrorKind::UnexpectedEof;
            self.checksum(range)
                .map_err(|error| failure = Some(error).filter(|e| !ends_early(e)))
                .ok()
        });
        let end = end.map_err(|part| failure.unwrap_or_else(|| self.diagnose(part)))?;
        let is_last = end.checked_add(spec::PAGE) == Some(to_usize(self.len));
        if is_last && is_end(&self.last_page()) { Ok(()) } else { Err(self.diagnose(Part::End)) }
    }

    /// A section's unpacked length, holes included.
    pub fn section_len(&self, extent: Extent) -> io::Result<u64> {
        Ok(self.header(extent)?.len.get())
    }

    /// As [`Section::unpack`](crate::Section::unpack): the offset and bytes of all but the holes.
    pub fn unpack(&self, extent: Extent, mut write: impl FnMut(u64, &[u8])) -> io::Result<()> {
        let header = self.header(extent)?;
        let (mut stored, mut chunk) = ([0; CHUNK], [0; CHUNK]);
        let offsets = (header.table_offset.get()..extent.len).step_by(size_of::<ChunkRecord>());
        for offset in offsets.take(to_usize(header.chunks.get())) {
            let record: ChunkRecord = self.record(extent, offset)?;
            let stored = stored.get_mut(..to_usize(record.stored_len.get().into()));
            let stored = stored.ok_or_else(damaged)?;
            self.read_at(extent.offset.saturating_add(record.offset.get()), stored)?;
            section::decode(&record, stored, &mut chunk).ok_or_else(damaged)?;
            let start = u64::from(record.index.get()).saturating_mul(CHUNK as u64);
            let left = header.len.get().checked_sub(start).ok_or_else(damaged)?;
            write(start, &chunk[..to_usize(left).min(CHUNK)]);
        }
        Ok(())
    }

    /// Unpacks a whole section into memory. This is for tables, not for a kernel or a disk.
    pub fn small_section(&self, extent: Extent) -> io::Result<Vec<u8>> {
        const MAX_LEN: u64 = 64 << 20;
        let len = Some(self.section_len(extent)?).filter(|&len| len <= MAX_LEN);
        let mut bytes = vec![0; to_usize(len.ok_or_else(damaged)?)];
        self.unpack(extent, |at, part| bytes[to_usize(at)..][..part.len()].copy_from_slice(part))?;
        Ok(bytes)
    }

    fn header(&self, extent: Extent) -> io::Result<SectionHeader> {
        let stored: Checksummed<SectionHeader> = self.record(extent, 0)?;
        stored.open().ok_or_else(damaged)?;
        Ok(stored.body)
    }

    fn record<T: FromBytes + IntoBytes>(&self, extent: Extent, offset: u64) -> io::Result<T> {
        let mut record = T::new_zeroed();
        self.read_at(extent.offset.saturating_add(offset), record.as_mut_bytes())?;
        Ok(record)
    }

    fn checksum(&self, range: Range<usize>) -> io::Result<u64> {
        let (mut sum, mut buffer) = (Xxh64::new(0), [0; CHUNK]);
        for at in range.clone().step_by(CHUNK) {
            let part = &mut buffer[..range.end.saturating_sub(at).min(CHUNK)];
            self.read_at(at as u64, part)?;
            sum.update(part);
        }
        Ok(sum.digest())
    }

    /// The payload's last page, or zeros if the file is truncated.
    fn last_page(&self) -> [u8; spec::PAGE] {
        let mut page = [0; spec::PAGE];
        let read = self.read_at(self.len.saturating_sub(spec::PAGE as u64), &mut page);
        read.map_or([0; spec::PAGE], |()| page)
    }

    fn diagnose(&self, part: Part) -> io::Error {
        io::Error::other(diagnose_by_end(&self.last_page(), self.len, part))
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(into.len() as u64) > self.len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.file.read_exact_at(into, self.base.saturating_add(offset))
    }
}

fn damaged() -> io::Error {
    io::Error::other(Error::Damaged(Part::Section))
}
