//! Baked images for tests.

use std::io::Cursor;
use std::vec::Vec;
use std::{format, vec};

use hardtack_manifest::write::{Chunk, Writer};
use hardtack_manifest::{CHUNK, Section};
use hardtack_types::to_usize;

use super::BakedDisk;

/// A packed section, and the memory for a disk over it.
pub struct Image {
    pub packed: Vec<u8>,
    pub memory: Vec<u8>,
}

impl Image {
    /// The byte that fills the memory at first, to show what is touched.
    pub const POISON: u8 = 0xdb;

    /// An image of `len` bytes that starts with `bytes`. The rest is a hole.
    pub fn new(bytes: &[u8], len: u64) -> Self {
        let chunks = (0..).zip(bytes.chunks(CHUNK)).filter_map(|(index, part)| {
            let mut chunk = [0; CHUNK];
            chunk[..part.len()].copy_from_slice(part);
            Chunk::pack(index, &chunk).map(Ok)
        });
        let mut file = Cursor::new(Vec::new());
        let mut writer = Writer::new(&mut file, Cursor::new(Vec::new()), 0).unwrap();
        let extent = writer.section(len, chunks).unwrap();
        Self { packed: file.get_ref()[extent.range()].to_vec(), memory: Vec::new() }
    }

    pub fn disk(&mut self, read_only: bool, overlay: u64) -> BakedDisk<'_> {
        self.memory = vec![Self::POISON; to_usize(BakedDisk::memory_needed(overlay))];
        let section = Section::open(&self.packed).unwrap();
        BakedDisk::new(section, read_only, overlay, &mut self.memory).unwrap()
    }
}

/// Bytes that are never zero and tell where they lie.
pub fn pattern(len: usize) -> Vec<u8> {
    let sectors = (0..len.div_ceil(512)).map(|sector| format!("sector {sector:08}\n").repeat(32));
    sectors.flat_map(|sector| sector.into_bytes()).take(len).collect()
}
