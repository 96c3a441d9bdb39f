//! A chained hash table of fixed size, whose entries never move.

use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::to_usize;

/// An entry's number. Zero is no entry.
pub type Index = u16;

#[derive(Default)]
struct Entry<V> {
    key: u64,
    /// The next entry in its bucket or on the free list.
    next: Index,
    value: V,
}

pub struct Table<V: 'static> {
    entries: &'static mut [Entry<V>],
    buckets: &'static mut [Index],
    free: Index,
    /// Odd and secret, so that nobody can pick keys that share a bucket.
    multiplier: u64,
}

impl<V: Default> Table<V> {
    pub fn new(arena: &mut Arena, size: Index, secret: u64) -> Result<Self, OutOfMemory> {
        // Every entry starts on the free list, linked to the one before it.
        let entries = arena.collect((0..size).map(|next| Entry { next, ..Entry::default() }))?;
        let buckets = arena.collect((0..size).map(|_| 0))?;
        Ok(Self { entries, buckets, free: size, multiplier: secret | 1 })
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    fn entry(&mut self, index: Index) -> Option<&mut Entry<V>> {
        self.entries.get_mut(usize::from(index).wrapping_sub(1))
    }

    fn bucket(&mut self, key: u64) -> Option<&mut Index> {
        let hash = key.wrapping_mul(self.multiplier) >> 32;
        self.buckets.get_mut(to_usize(hash.wrapping_mul(self.buckets.len() as u64) >> 32))
    }

    pub fn get(&mut self, index: Index) -> Option<&mut V> {
        self.entry(index).map(|entry| &mut entry.value)
    }

    pub fn key(&mut self, index: Index) -> Option<u64> {
        self.entry(index).map(|entry| entry.key)
    }

    pub fn find(&mut self, key: u64) -> Option<Index> {
        let mut index = *self.bucket(key)?;
        while self.key(index)? != key {
            index = self.entry(index)?.next;
        }
        Some(index)
    }

    /// Inserts a key that is not in the table yet. Returns `None` if the table is full.
    pub fn insert(&mut self, key: u64, value: V) -> Option<Index> {
        let (index, next) = (self.free, *self.bucket(key)?);
        self.free = core::mem::replace(self.entry(index)?, Entry { key, next, value }).next;
        *self.bucket(key)? = index;
        Some(index)
    }

    pub fn remove(&mut self, index: Index) -> Option<V> {
        let freed = Entry { next: self.free, ..Entry::default() };
        let Entry { key, next, value } = core::mem::replace(self.entry(index)?, freed);
        self.free = index;
        let mut before = *self.bucket(key)?;
        if before == index {
            *self.bucket(key)? = next;
            return Some(value);
        }
        while self.entry(before)?.next != index {
            before = self.entry(before)?.next;
        }
        self.entry(before)?.next = next;
        Some(value)
    }
}
