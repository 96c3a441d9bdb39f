//! A sparse run of bytes, packed in chunks that can be read in any order.

use core::ops::Range;

use hardtack_types::to_usize;
use xxhash_rust::xxh64::xxh64;
use zerocopy::FromBytes;

use crate::spec::{Checksummed, ChunkRecord, SectionHeader};
use crate::{Error, Part};

/// Bytes in a chunk. Chunk `n` holds a section's bytes from `n * CHUNK`.
pub const CHUNK: usize = 64 * 1024;

const DAMAGED: Error = Error::Damaged(Part::Section);

/// What a section has at a chunk's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Bytes, not all of them zero.
    Present,
    /// Zeros, which are not stored.
    Hole,
}

/// A kernel, an initrd, a disk or a table. It needs no byte outside its own
/// [`Extent`](crate::Extent).
#[derive(Clone, Copy)]
pub struct Section<'a> {
    bytes: &'a [u8],
    len: u64,
    table: &'a [ChunkRecord],
}

impl<'a> Section<'a> {
    /// Opens the section that `bytes` starts with, in constant time.
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        let (stored, _) =
            Checksummed::<SectionHeader>::ref_from_prefix(bytes).map_err(|_| DAMAGED)?;
        let header = stored.open().ok_or(DAMAGED)?;
        let table = bytes.get(to_usize(header.table_offset.get())..).ok_or(DAMAGED)?;
        let (table, _) =
            FromBytes::ref_from_prefix_with_elems(table, to_usize(header.chunks.get()))
                .map_err(|_| DAMAGED)?;
        Ok(Self { bytes, len: header.len.get(), table })
    }

    /// Its unpacked length, holes included.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The indices of the chunks that are not holes, in rising order.
    pub fn present(&self) -> impl ExactSizeIterator<Item = u64> + use<'a> {
        self.table.iter().map(|record| record.index.get().into())
    }

    /// The section's bytes that chunk `index` holds: [`CHUNK`] of them, but for the last chunk.
    pub fn span(&self, index: u64) -> Range<u64> {
        let start = index.saturating_mul(CHUNK as u64).min(self.len);
        start..start.saturating_add(CHUNK as u64).min(self.len)
    }

    /// Checks and unpacks chunk `index`. A hole, which any index past the end is, leaves `into` as
    /// it was. The last chunk is filled up with zeros.
    pub fn read_chunk(&self, index: u64, into: &mut [u8; CHUNK]) -> Result<Content, Error> {
        let found = self.table.binary_search_by_key(&index, |record| record.index.get().into());
        match found.ok().and_then(|position| self.table.get(position)) {
            Some(record) => self.decode(record, into).map(|()| Content::Present).ok_or(DAMAGED),
            None => Ok(Content::Hole),
        }
    }

    /// Gives `write` the offset and bytes of all but the holes, unpacking them in `scratch`.
    pub fn unpack<E: From<Error>>(
        &self,
        scratch: &mut [u8; CHUNK],
        mut write: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.table.iter().try_for_each(|record| {
            self.decode(record, scratch).ok_or(DAMAGED)?;
            let span = self.span(record.index.get().into());
            let len = to_usize(span.end.saturating_sub(span.start));
            write(span.start, scratch.get(..len).ok_or(DAMAGED)?)
        })
    }

    fn decode(&self, record: &ChunkRecord, into: &mut [u8; CHUNK]) -> Option<()> {
        let stored = self.bytes.get(to_usize(record.offset.get())..)?;
        decode(record, stored.get(..to_usize(record.stored_len.get().into()))?, into)
    }
}

/// Checks and unpacks the `stored` bytes of a chunk.
pub(crate) fn decode(record: &ChunkRecord, stored: &[u8], into: &mut [u8; CHUNK]) -> Option<()> {
    if xxh64(stored, record.index.get().into()) != record.checksum.get() {
        return None;
    }
    if stored.len() == CHUNK {
        into.copy_from_slice(stored);
        return Some(());
    }
    (lz4_flex::block::decompress_into(stored, into).ok()? == CHUNK).then_some(())
}
