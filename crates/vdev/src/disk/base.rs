//! A baked image, read through a cache of unpacked chunks.

use hardtack_manifest::{CHUNK, Content, Section};
use hardtack_types::to_usize;

use super::{BLOCK, Block, Error};
use crate::budget::Budget;

/// Enough for a few sequential readers and the metadata that they keep going back to.
const CACHED_CHUNKS: usize = 6;
const BLOCKS_PER_CHUNK: u64 = (CHUNK / BLOCK) as u64;

/// A buffer of the cache, and the chunk that it holds.
struct CacheLine<'a> {
    chunk: Option<u64>,
    bytes: &'a mut [u8; CHUNK],
}

pub struct Base<'a> {
    section: Section<'a>,
    /// The most recently used comes first.
    lines: [CacheLine<'a>; CACHED_CHUNKS],
}

impl<'a> Base<'a> {
    pub const MEMORY: usize = CACHED_CHUNKS * CHUNK;

    /// `None` unless `memory` has [`MEMORY`](Self::MEMORY) bytes.
    pub fn new(section: Section<'a>, memory: &'a mut [u8]) -> Option<Self> {
        let buffers = memory.as_chunks_mut().0.first_chunk_mut()?;
        Some(Self {
            section,
            lines: buffers.each_mut().map(|bytes| CacheLine { chunk: None, bytes }),
        })
    }

    /// A block of the image. Blocks past its end read as zeros.
    pub fn block(&mut self, block: u64, budget: &mut Budget) -> Result<&Block, Error> {
        let chunk = block / BLOCKS_PER_CHUNK;
        if let Some(position) = self.lines.iter().position(|line| line.chunk == Some(chunk)) {
            self.promote(position);
        } else if self.unpack(chunk, budget)? == Content::Hole {
            return Ok(&[0; BLOCK]);
        }
        let [newest, ..] = &self.lines;
        newest.bytes.as_chunks().0.get(to_usize(block % BLOCKS_PER_CHUNK)).ok_or(Error::OutOfRange)
    }

    /// Unpacks a chunk into the first line, evicting the last. A hole evicts nothing.
    fn unpack(&mut self, chunk: u64, budget: &mut Budget) -> Result<Content, Error> {
        let [.., oldest] = &mut self.lines;
        let content = self.section.read_chunk(chunk, oldest.bytes).map_err(|_| Error::Damaged);
        if content != Ok(Content::Hole) {
            budget.spend(CHUNK);
            oldest.chunk = content.is_ok().then_some(chunk);
            self.promote(CACHED_CHUNKS - 1);
        }
        content
    }

    /// Makes the line at `position` the most recently used.
    fn promote(&mut self, position: usize) {
        (0..position).rev().for_each(|newer| self.lines.swap(newer, newer.saturating_add(1)));
    }
}
