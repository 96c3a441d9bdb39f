//! The 256-bit registers: IRR, ISR and TMR.

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Vector, low8, low32};

/// A set of vectors.
#[derive(Clone, Debug, Default)]
pub(super) struct VectorSet([u64; 4]);

impl VectorSet {
    #[inline]
    pub fn contains(&self, Vector(vector): Vector) -> bool {
        self.0.get(usize::from(vector / 64)).is_some_and(|word| word >> (vector % 64) & 1 != 0)
    }

    #[inline]
    pub fn set(&mut self, Vector(vector): Vector, present: bool) {
        if let Some(word) = self.0.get_mut(usize::from(vector / 64)) {
            *word = *word & !(1 << (vector % 64)) | u64::from(present) << (vector % 64);
        }
    }

    /// What the guest reads in one of a set's eight registers.
    pub fn register(&self, register: u8) -> u32 {
        let word = self.0.get(usize::from(register / 2 % 4)).copied().unwrap_or(0);
        low32(if register.is_multiple_of(2) { word } else { word >> 32 })
    }

    #[inline]
    fn highest(&self) -> Vector {
        let (first, word) = match self.0 {
            [word, 0, 0, 0] => (0, word),
            [_, word, 0, 0] => (64, word),
            [_, _, word, 0] => (128, word),
            [.., word] => (192, word),
        };
        Vector(first | low8(word.checked_ilog2().unwrap_or(0).into()))
    }
}

/// A set of legal vectors that caches its highest, so that asking what is pending scans nothing.
#[derive(Clone, Debug, Default)]
pub(super) struct PrioritySet {
    vectors: VectorSet,
    len: u8,
    highest: Vector,
}

impl PrioritySet {
    /// The highest vector. For an empty set it is vector 0, which is below every priority.
    #[inline]
    pub fn highest(&self) -> Vector {
        self.highest
    }

    #[inline]
    pub fn len(&self) -> u8 {
        self.len
    }

    #[inline]
    pub fn vectors(&self) -> &VectorSet {
        &self.vectors
    }

    #[inline]
    pub fn insert(&mut self, vector: Vector) {
        self.len = self.len.wrapping_add((!self.vectors.contains(vector)).into());
        self.vectors.set(vector, true);
        self.highest = self.highest.max(vector);
    }

    /// Says whether `vector` was there.
    #[inline]
    pub fn remove(&mut self, vector: Vector) -> bool {
        if !self.vectors.contains(vector) {
            return false;
        }
        self.vectors.set(vector, false);
        self.len = self.len.wrapping_sub(1);
        self.highest = if self.len == 0 { Vector(0) } else { self.vectors.highest() };
        true
    }
}

impl Snapshot for VectorSet {
    fn visit(&mut self, archive: &mut Archive) {
        self.0.visit(archive);
    }
}

impl Snapshot for PrioritySet {
    fn visit(&mut self, archive: &mut Archive) {
        self.vectors.visit(archive);
        archive.require(self.vectors.0[0] & 0xffff == 0);
        self.len = low8(self.vectors.0.iter().map(|word| u64::from(word.count_ones())).sum());
        self.highest = self.vectors.highest();
    }
}
