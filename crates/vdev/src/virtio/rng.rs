//! The entropy device (5.4), and a generator to feed it.

use hardtack_types::GuestRam;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng as _, SeedableRng};

use super::{Device, Fault, Id, Pass};

/// The most bytes that one request gets. A device may fill less than it is offered (5.4.6.2).
const REQUEST_LIMIT: usize = 256;
/// Making a random byte takes about as long as copying this many.
const BYTE_COST: usize = 16;

/// A source of bytes that a guest cannot predict.
pub trait Entropy {
    /// Fills all of `bytes`.
    fn fill(&mut self, bytes: &mut [u8]);
}

/// The ChaCha20 key stream: as unpredictable as its seed.
pub struct ChaCha20(ChaCha20Rng);

impl ChaCha20 {
    /// The stream whose key is `seed`.
    pub fn new(seed: [u8; 32]) -> Self {
        Self(ChaCha20Rng::from_seed(seed))
    }

    /// A generator seeded from this one, whose state tells nothing of this one's.
    #[must_use]
    pub fn fork(&mut self) -> Self {
        Self(ChaCha20Rng::from_rng(&mut self.0))
    }
}

impl Entropy for ChaCha20 {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }
}

/// virtio-rng. A reset does not rewind its source, so each boot gets fresh bytes.
pub struct Rng<E> {
    entropy: E,
}

impl<E: Entropy> Rng<E> {
    /// A device that hands out `entropy`'s bytes.
    pub fn new(entropy: E) -> Self {
        Self { entropy }
    }
}

impl<E: Entropy> Device for Rng<E> {
    const ID: Id = Id::Rng;
    const QUEUES: u16 = 1;

    fn serve(&mut self, _queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let mut buffer = [0; REQUEST_LIMIT];
        while let Some(mut chain) = pass.pop()? {
            let (bytes, _) = buffer.split_at_mut(chain.writable().min(REQUEST_LIMIT));
            self.entropy.fill(bytes);
            pass.budget.spend(bytes.len().saturating_mul(BYTE_COST));
            chain.write(pass.ram, bytes)?;
            pass.complete(chain)?;
        }
        Ok(())
    }
}
