//! Random bytes from a seed.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// The ChaCha20 key stream: as unpredictable as its seed.
pub struct Random(ChaCha20Rng);

impl Random {
    /// The stream whose key is `seed`.
    pub fn new(seed: [u8; 32]) -> Self {
        Self(ChaCha20Rng::from_seed(seed))
    }

    /// Fills `bytes` with the next bytes of the stream.
    // The cipher is large, and this keeps it to one copy.
    #[inline(never)]
    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }

    /// The next `N` bytes.
    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        bytes
    }

    /// The next eight bytes, as a number.
    pub fn number(&mut self) -> u64 {
        u64::from_le_bytes(self.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// RFC 8439, A.1, test vector 1.
    #[test]
    fn the_generator_is_chacha20() {
        let start = u128::from_be_bytes(Random::new([0; 32]).bytes());
        assert_eq!(start, 0x76b8_e0ad_a0f1_3d90_405d_6ae5_5386_bd28);
    }
}
