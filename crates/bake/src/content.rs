//! Describes a payload section as ranges of input files, and streams it into compressed chunks.

use std::fs::File;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{iter, thread};

use hardtack_manifest::CHUNK;
use hardtack_manifest::write::Chunk;
use hardtack_types::to_usize;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::input::InputFile;
use crate::{Error, Result};

/// The chunks that one thread packs at a time. This bounds the memory in use.
const BATCH: usize = 32;
const THREADS: usize = 16;

/// `len` bytes, which are zeros outside the pieces.
#[derive(Clone, Default, PartialEq)]
pub struct Content {
    pub len: u64,
    pieces: Vec<Piece>,
}

/// The bytes of `input` from `offset` on, at the range `within` of the content.
#[derive(Clone, PartialEq)]
struct Piece {
    within: Range<u64>,
    input: InputFile,
    offset: u64,
}

impl Content {
    /// Puts the range `bytes` of `input` at the offset `at`.
    pub fn put(&mut self, at: u64, input: &InputFile, bytes: Range<u64>) {
        let within = at..at + (bytes.end - bytes.start);
        self.len = self.len.max(within.end);
        if !within.is_empty() {
            self.pieces.push(Piece { within, input: input.clone(), offset: bytes.start });
        }
    }

    /// Appends a whole file at the next multiple of `alignment`, and returns its range.
    pub fn append(&mut self, input: &InputFile, alignment: u64) -> Range<u64> {
        let at = self.len.next_multiple_of(alignment);
        self.put(at, input, 0..input.len);
        at..self.len
    }

    pub fn open(&self) -> Result<Reader<'_>> {
        let files = self.pieces.iter().map(|piece| Ok((piece, piece.open()?)));
        files.collect::<Result<_>>().map(Reader)
    }
}

impl Piece {
    fn open(&self) -> Result<File> {
        let (InputFile { path, len, .. }, file) = (&self.input, self.input.file()?);
        // If the file has shrunk, its missing tail would read as a hole.
        if file.metadata().map_err(Error::io("read", path))?.len() != *len {
            let cause = format!("{} changed during the build", path.display());
            return Err(Error::new(cause, "build again once nothing writes to it"));
        }
        Ok(file)
    }
}

/// A [`Content`] with its files open.
pub struct Reader<'a>(Vec<(&'a Piece, File)>);

impl Reader<'_> {
    /// The chunks that are not all zeros, in order. Holes in the files are never read.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Chunk>> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(THREADS);
        let mut indices = iter::successors(self.next_chunk(0), |last| self.next_chunk(last + 1));
        let rounds = iter::from_fn(move || {
            let round: Vec<_> = indices.by_ref().take(threads * BATCH).collect();
            (!round.is_empty()).then(|| self.pack_in_parallel(&round))
        });
        rounds.flatten()
    }

    fn pack_in_parallel(&self, indices: &[u64]) -> Vec<Result<Chunk>> {
        let pack = |batch: &[u64]| -> Vec<_> {
            batch.iter().filter_map(|&index| self.pack(index).transpose()).collect()
        };
        thread::scope(|scope| {
            let workers: Vec<_> = indices.chunks(BATCH).map(|b| scope.spawn(|| pack(b))).collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("packing panicked"))
                .collect()
        })
    }

    fn pack(&self, index: u64) -> Result<Option<Chunk>> {
        let (mut chunk, base) = ([0; CHUNK], index * CHUNK as u64);
        for (Piece { within, offset, input }, file) in &self.0 {
            let (start, end) = (within.start.max(base), within.end.min(base + CHUNK as u64));
            if start < end {
                let into = &mut chunk[to_usize(start - base)..to_usize(end - base)];
                let read = file.read_exact_at(into, offset + (start - within.start));
                read.map_err(Error::io("read", &input.path))?;
            }
        }
        Ok(Chunk::pack(index, &chunk))
    }

    /// The first chunk from `index` on that may hold data.
    fn next_chunk(&self, index: u64) -> Option<u64> {
        let next_data = |(Piece { within, offset, .. }, file): &(&Piece, File)| {
            let from = within.start.max(index * CHUNK as u64);
            let in_file = offset + (from - within.start);
            let hole = match seek(file, SeekFrom::Data(in_file)) {
                Ok(data) => data - in_file,
                Err(Errno::NXIO) => return None,
                // The file system has no SEEK_DATA, so its holes are read like data.
                Err(_) => 0,
            };
            Some(from + hole).filter(|data| within.contains(data))
        };
        Some(self.0.iter().filter_map(next_data).min()? / CHUNK as u64)
    }
}
